package debuginfod

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"oprof/internal/testenv"
)

// A real debuginfod is exercised in test/e2e. These servers misbehave.

const id = "00112233445566778899"

func program(t *testing.T) []byte {
	data, err := os.ReadFile(testenv.Compile(t, "gcc", "mill", "-Wl,--build-id=0x"+id, testenv.Source("symbolize", "testdata", "mill.c")))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// serve returns a server's URL and its count of requests.
func serve(t *testing.T, handler http.HandlerFunc) (string, *atomic.Int32) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL, &requests
}

func TestWithoutServers(t *testing.T) {
	t.Setenv("DEBUGINFOD_URLS", " ")
	if FromEnvironment() != nil {
		t.Error("there is a client")
	}
}

func TestServersAreAskedInTurnAndOnce(t *testing.T) {
	data := program(t)
	empty, _ := serve(t, http.NotFound)
	full, requests := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/prefix/buildid/"+id+"/debuginfo" {
			http.NotFound(w, r)
			return
		}
		_, _ = w.Write(data)
	})
	t.Setenv("DEBUGINFOD_URLS", strings.TrimPrefix(empty, "http://")+"  "+full+"/prefix/")
	t.Setenv("DEBUGINFOD_CACHE_PATH", t.TempDir())
	for range 2 {
		f, err := FromEnvironment()(id, "debuginfo")
		if err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(f); err != nil || f.Close() != nil || !bytes.Equal(got, data) {
			t.Errorf("got %d bytes, %v", len(got), err)
		}
		for _, absent := range []string{"ffff", "../" + id} {
			if _, err := FromEnvironment()(absent, "debuginfo"); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("%s: got %v", absent, err)
			}
		}
	}
	if n := requests.Load(); n != 2 {
		t.Errorf("the server was asked %d times for two files", n)
	}
}

func TestBadAnswersAreNotKept(t *testing.T) {
	data := program(t)
	for want, c := range map[string]struct {
		handler  http.HandlerFunc
		requests int32
	}{
		"503":                    {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }, 1},
		"sent nothing for 1s":    {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, 1},
		"does not have build ID": {func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<html>Log in")) }, 2},
		"DEBUGINFOD_MAXSIZE":     {func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(append(data, make([]byte, 1<<20)...)) }, 2},
		"unexpected EOF": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "500000")
			_, _ = w.Write(data)
		}, 1},
	} {
		t.Run(want, func(t *testing.T) {
			url, requests := serve(t, c.handler)
			cache := t.TempDir()
			t.Setenv("DEBUGINFOD_URLS", url)
			t.Setenv("DEBUGINFOD_CACHE_PATH", cache)
			t.Setenv("DEBUGINFOD_MAXSIZE", "1000000")
			if strings.HasPrefix(want, "sent nothing") {
				t.Setenv("DEBUGINFOD_TIMEOUT", "1")
			}
			open := FromEnvironment()
			if _, err := open(id, "debuginfo"); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
			if _, err := open(id, "debuginfo"); err == nil || requests.Load() > c.requests {
				t.Errorf("again: got %v after %d requests", err, requests.Load())
			}
			if left, _ := filepath.Glob(filepath.Join(cache, id, "*")); len(left) != 0 {
				t.Errorf("the cache holds %q", left)
			}
		})
	}
}

func TestUnusedDownloadsArePruned(t *testing.T) {
	server, _ := serve(t, http.NotFound)
	t.Setenv("DEBUGINFOD_URLS", server)
	const day = 24 * time.Hour
	for _, c := range []struct {
		setting, value string
		pruned         bool
	}{
		{"unrelated", "", true},
		{maxUnusedFile, "2592000\n", false},
		{intervalFile, "86400", false}, // it was pruned just now
		{intervalFile, "0", true},
	} {
		cache := t.TempDir()
		t.Setenv("DEBUGINFOD_CACHE_PATH", cache)
		put := func(name, text string, unused time.Duration) {
			path, used := filepath.Join(cache, name), time.Now().Add(-unused)
			err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600))
			if err := errors.Join(err, os.Chtimes(path, used, used)); err != nil {
				t.Fatal(err)
			}
		}
		put(c.setting, c.value, 0)
		put("aa/debuginfo", "x", 8*day)
		put("bb/debuginfo", "x", 6*day)
		kept := []string{"cc/notes", "mine/debuginfo", id + "/debuginfo"}
		for _, name := range kept {
			put(name, "x", 100*day)
		}
		f, err := FromEnvironment()(id, "debuginfo")
		if err != nil {
			t.Fatal(err)
		}
		f.Close()
		if _, err := os.Stat(filepath.Join(cache, "aa")); (err != nil) != c.pruned {
			t.Errorf("%+v: the unused download: %v", c, err)
		}
		for _, name := range append(kept, "bb/debuginfo") {
			if _, err := os.Stat(filepath.Join(cache, name)); err != nil {
				t.Errorf("%+v: %v", c, err)
			}
		}
	}
}
