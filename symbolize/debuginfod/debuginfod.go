// Package debuginfod fetches debug files and executables by build ID. It shares
// its settings and its cache with elfutils' client, which gdb and perf use.
package debuginfod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"oprof/internal/elffile"
)

const (
	defaultTimeout = 90 * time.Second // elfutils' default
	defaultMaxSize = 8 << 30
	// retryAfter is how long a server that failed, or a file that no server
	// had, is not asked for again.
	retryAfter = 10 * time.Minute
)

type client struct {
	servers []string
	cache   string
	timeout time.Duration // without progress
	maxSize int64

	mu     sync.Mutex
	failed map[string]time.Time // by server
}

// FromEnvironment returns a function that opens the "debuginfo" or the
// "executable" with a build ID, or nil if DEBUGINFOD_URLS names no server. The
// function's error is fs.ErrNotExist when no server has the file. A server that
// fails causes one error and is then left alone for a while.
func FromEnvironment() func(buildID, artifact string) (*os.File, error) {
	servers := strings.Fields(os.Getenv("DEBUGINFOD_URLS"))
	if len(servers) == 0 {
		return nil
	}
	c := &client{
		servers: servers, cache: os.Getenv("DEBUGINFOD_CACHE_PATH"),
		timeout: defaultTimeout, maxSize: defaultMaxSize, failed: map[string]time.Time{},
	}
	if dir, err := os.UserCacheDir(); c.cache == "" && err == nil {
		c.cache = filepath.Join(dir, "debuginfod_client")
	}
	if seconds, err := strconv.ParseInt(os.Getenv("DEBUGINFOD_TIMEOUT"), 10, 32); err == nil && seconds > 0 {
		c.timeout = time.Duration(seconds) * time.Second
	}
	if size, err := strconv.ParseInt(os.Getenv("DEBUGINFOD_MAXSIZE"), 10, 63); err == nil && size > 0 {
		c.maxSize = size
	}
	return c.open
}

func (c *client) open(buildID, artifact string) (*os.File, error) {
	if !isBuildID(buildID) {
		return nil, fs.ErrNotExist
	}
	if c.cache == "" {
		return nil, errors.New("debuginfod has no folder for its cache; set DEBUGINFOD_CACHE_PATH")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	defer prune(c.cache) // last, so that what is asked for counts as used
	path := filepath.Join(c.cache, buildID, artifact)
	// An empty file records that no server had it.
	if info, err := os.Stat(path); err == nil && info.Size() > 0 {
		return openCached(path)
	} else if err == nil && time.Since(info.ModTime()) < retryAfter {
		return nil, fs.ErrNotExist
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, fmt.Errorf("debuginfod's cache: %v; set DEBUGINFOD_CACHE_PATH to a folder you can write", err)
	}
	var failure error
	denials := 0
	for _, server := range c.servers {
		if time.Since(c.failed[server]) < retryAfter {
			continue
		}
		switch err := c.download(server, buildID, artifact, path); {
		case err == nil:
			return os.Open(path)
		case errors.Is(err, errNotFound):
			denials++
		default:
			if !errors.Is(err, errBadFile) {
				c.failed[server] = time.Now()
			}
			failure = cmp.Or(failure, fmt.Errorf("debuginfod: %v; check DEBUGINFOD_URLS", err))
		}
	}
	if denials == len(c.servers) {
		_ = renameio.WriteFile(path, nil, 0o600) // without it, the servers are merely asked again
	}
	return nil, cmp.Or(failure, fs.ErrNotExist)
}

var (
	errNotFound = errors.New("not found")
	errBadFile  = errors.New("the file was refused")
)

func (c *client) download(server, buildID, artifact, path string) error {
	if !strings.Contains(server, "://") {
		server = "http://" + server // as curl, and so elfutils, takes it
	}
	base, err := url.Parse(server)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which may hold a password
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	stall := time.AfterFunc(c.timeout, func() { cancel(fmt.Errorf("%s sent nothing for %v", base.Host, c.timeout)) })
	defer stall.Stop()
	address := base.JoinPath("buildid", buildID, artifact)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	tooLarge := fmt.Errorf("%w: it has more than %d bytes (DEBUGINFOD_MAXSIZE)", errBadFile, c.maxSize)
	switch {
	case response.StatusCode == http.StatusNotFound:
		return errNotFound
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("%s answered %s", base.Host, response.Status)
	case response.ContentLength > c.maxSize:
		return tooLarge
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // a leftover temporary file harms nothing
	size, err := io.Copy(file, io.LimitReader(watched{response.Body, func() { stall.Reset(c.timeout) }}, c.maxSize+1))
	if err != nil {
		return err
	}
	if size > c.maxSize {
		return tooLarge
	}
	// A proxy's error page must not stay in the cache for good.
	if f, err := elffile.New(file, size); err != nil || f.BuildID() != buildID {
		return fmt.Errorf("%w: what %s sent does not have build ID %s", errBadFile, base.Host, buildID)
	}
	return file.CloseAtomicallyReplace()
}

// watched tells of each read that returns.
type watched struct {
	io.Reader
	progress func()
}

func (w watched) Read(p []byte) (int, error) {
	defer w.progress()
	return w.Reader.Read(p)
}
