package daemon

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"oprof/internal/sample"
	"oprof/internal/testenv"
	"oprof/store"
	"oprof/store/sessiondir"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scripted returns a maintainer whose sealing child is a script, which finds its
// job in $job. Each start of one adds a line to the file "runs".
func scripted(t *testing.T, path, script string) *maintainer {
	dir, err := sessiondir.Open(path)
	check(t, err)
	t.Cleanup(func() { dir.Close() })
	m := newMaintainer(dir, store.Policy{}, func(uint64) {}, slog.New(slog.DiscardHandler))
	m.program = filepath.Join(t.TempDir(), "child")
	script = "#!" + testenv.NeedTool(t, "sh") + `
		job=$(cat)
		case $job in *'"RetainOnly":true'*) exit 1;; esac
		echo >> runs
		` + script
	check(t, os.WriteFile(m.program, []byte(script), 0o700))
	return m
}

func newStore(t *testing.T) string {
	path := t.TempDir()
	check(t, os.WriteFile(filepath.Join(path, sessiondir.WriterLock), nil, 0o600))
	return path
}

func runs(path string) int {
	lines, _ := os.ReadFile(filepath.Join(path, "runs"))
	return len(lines)
}

const naming = `echo '{"Key":"abc","Path":"/bin/huge"}'; `

// exitIf ends a script well if its job holds some text.
func exitIf(text string) string { return fmt.Sprintf("case $job in *'%s'*) exit;; esac; ", text) }

func TestMaintainerOutlivesItsChild(t *testing.T) {
	for _, c := range []struct {
		name, script string
		runs         int
		warning      string
	}{
		{"DWARF is too much", exitIf(`"Deaths":1`) + naming + `kill -9 $$`, 2, ""},
		{"symbols are too", exitIf(`"Deaths":2`) + naming + `kill -9 $$`, 3, "/bin/huge"},
		{"a file does not answer", exitIf(`"Stalled":true,"Deaths":0`) + naming + `exec sleep 1000`, 2, ""},
		{"naming never ends", exitIf(`"Stalled":false,"Deaths":1`) + naming + `while :; do :; done`, 2, ""},
		{"every attempt dies", naming + `printf 'fatal error: out of memory\ngoroutine 1' >&2; exit 2`,
			maxAttempts, "exit status 2 fatal error: out of memory"},
		{"no image is to blame", naming + `echo '{}'; kill -9 $$`, 1, "killed"},
		{"it is stopped", `echo '{}'; kill -STOP $$`, 1, "blocked"},
		{"the store fails", `echo '{"Error":"no space left"}'; exit 1`, 1, "no space left"},
	} {
		t.Run(c.name, func(t *testing.T) {
			path := newStore(t)
			m := scripted(t, path, "echo '{}'; "+c.script)
			limits := childLimits{perImage: time.Minute, stall: time.Second}
			if c.name == "naming never ends" {
				limits.perImage = time.Millisecond
			}
			_ = m.run(context.Background(), 0, limits)
			warnings := strings.Join(m.warnings(), "\n")
			if runs(path) != c.runs || (warnings == "") != (c.warning == "") || !strings.Contains(warnings, c.warning) {
				t.Errorf("%d runs ended in %q; want %d and %q", runs(path), warnings, c.runs, c.warning)
			}
		})
	}
}

func TestChildsLogKeepsItsLevelAndAttributes(t *testing.T) {
	var sent, logged strings.Builder
	child := slog.New(parentLog{slog.NewTextHandler(io.Discard, nil), &messageWriter{out: json.NewEncoder(&sent)}})
	child.Warn("cannot seal", "path", "a b", "error", io.EOF)

	m := scripted(t, newStore(t), "echo '"+strings.TrimSpace(sent.String())+"'")
	m.log = slog.New(slog.NewTextHandler(&logged, nil))
	m.finish()
	if want := `level=WARN msg="cannot seal" path="a b" error=EOF`; !strings.Contains(logged.String(), want) {
		t.Errorf("the log is %q, want %q", logged.String(), want)
	}
}

func TestFailuresOutliveTheDaemon(t *testing.T) {
	path := newStore(t)
	script := exitIf(`"Deaths":2`) + naming + `kill -9 $$`
	// The first daemon is killed together with its child.
	scripted(t, path, script).failures.setNaming(message{Key: "abc"})
	for _, want := range []int{2, 3} {
		scripted(t, path, script).finish()
		if runs(path) != want {
			t.Errorf("there have been %d runs, want %d", runs(path), want)
		}
	}
}

func TestSizeLimitHoldsWhenNoChildWorks(t *testing.T) {
	const limit = 200 << 10
	path := t.TempDir()
	w, err := store.OpenWriter(path, store.Options{})
	check(t, err)
	for n := range int64(20) {
		check(t, w.Append(&sample.Batch{Slices: []sample.Slice{{Start: time.Now().Unix() + n, Width: 1}}}))
		w.CloseSegment()
	}
	check(t, w.Close())
	m := scripted(t, path, "kill -9 $$")
	m.policy.MaxSize = limit
	m.finish()
	s, err := store.Open(path)
	check(t, err)
	sessions, err := s.Sessions()
	check(t, err)
	if size := sessions[0].Bytes; size > limit || size < limit/2 {
		t.Errorf("the session has %d bytes, with a limit of %d", size, limit)
	}
}

func TestRoomInCgroup(t *testing.T) {
	root := fstest.MapFS{}
	for name, text := range map[string]string{
		"cgroup.controllers":          "memory",
		"cgroup.procs":                "1\n",
		"pods/memory.max":             "10000\n",
		"pods/memory.current":         "9000\n",
		"pods/memory.stat":            "anon 6000\ninactive_file 2000\nactive_file 1000\n",
		"pods/oprof/cgroup.procs":     "7\n42\n",
		"pods/oprof/memory.max":       "max\n",
		"pods/oprof/memory.current":   "100\n",
		"pods/another/cgroup.procs":   "420\n",
		"pods/another/memory.max":     "500\n",
		"pods/another/memory.current": "100\n",
	} {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	for _, claimed := range []string{"/pods/oprof", "/"} { // the second is in a cgroup namespace
		if room := cgroupRoom(root, findCgroup(root, claimed, 42)); room != 4000 {
			t.Errorf("in %s there is room for %d bytes, want 4000", claimed, room)
		}
	}
	if room := cgroupRoom(root, "pods/another"); room != 400 {
		t.Errorf("there is room for %d bytes, want 400", room)
	}
}
