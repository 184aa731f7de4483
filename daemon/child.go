package daemon

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"oprof/internal/sample"
	"oprof/store"
	"oprof/store/images"
	"oprof/symbolize"
)

// ChildName is argv[0] of the program when the daemon runs it as its sealing
// child. The main function of a program that calls [Run] or [Record] must then
// call [RunChild].
const ChildName = "oprof-maintain"

// job is what the child reads from its standard input. Its working directory is
// the session directory, wherever that has been moved.
type job struct {
	Policy store.Policy
	// RetainOnly asks for retention without sealing.
	RetainOnly bool
	// Failures holds, by key, the images that earlier children could not finish.
	Failures map[string]imageFailure
	// HungMounts are mount points under which no file is to be opened.
	HungMounts []string
}

// message is one line of the child's standard output. With no field set, it says
// that the child is at work, and not on an image.
type message struct {
	Key, Path string     `json:",omitempty"` // the image that it now names
	Log       string     `json:",omitempty"`
	Level     slog.Level `json:",omitempty"`
	Attrs     []any      `json:",omitempty"` // the log line's keys and values, in turn
	Error     string     `json:",omitempty"` // why it is about to exit
}

// RunChild is the sealing child. It returns the process's exit code.
func RunChild() int {
	parent := &messageWriter{out: json.NewEncoder(os.Stdout)}
	parent.send(message{})
	if err := runJob(parent); err != nil {
		parent.send(message{Error: err.Error()})
		return 1
	}
	return 0
}

func runJob(parent *messageWriter) error {
	if err := confine(); err != nil {
		return err
	}
	var j job
	if err := json.NewDecoder(os.Stdin).Decode(&j); err != nil {
		return fmt.Errorf("reading the job: %w", err)
	}
	log := slog.New(parentLog{slog.NewTextHandler(io.Discard, nil), parent})
	if j.RetainOnly {
		return store.Retain(".", j.Policy, log)
	}
	return store.Maintain(".", j.Policy, j.nameFunc(parent), log)
}

// nameFunc names each image as fully as its earlier failures allow.
func (j *job) nameFunc(parent *messageWriter) store.NameFunc {
	var warned []string
	warn := func(text string) {
		const maxWarnings = 100
		if len(warned) < maxWarnings && !slices.Contains(warned, text) {
			warned = append(warned, text)
			parent.send(message{Log: text, Level: slog.LevelWarn})
		}
	}
	return func(img sample.Image, offsets []uint64, stored []sample.Name) []sample.Name {
		failure := j.Failures[img.Key]
		if failure.skipped() {
			return nil
		}
		parent.send(message{Key: img.Key, Path: img.Path})
		open := images.Open
		isUnder := func(mount string) bool { return strings.HasPrefix(img.Path, mount+"/") }
		if failure.Stalled || slices.ContainsFunc(j.HungMounts, isUnder) {
			open = images.OpenCopy
			img.Path = filepath.Base(img.Path) // a relative path is not looked up
		}
		symbolizer := symbolize.New(
			func(key string) (*os.File, error) { return open(".", key) },
			symbolize.Options{Warn: warn, SymbolsOnly: failure.Deaths > 0},
		)
		names := symbolizer.Name(img, offsets, stored)
		images.DropFromPageCache(".", img.Key)
		parent.send(message{}) // not deferred: a panic must find the image to blame
		return names
	}
}

// confine limits this process, and makes it the first to go when the machine or
// the service runs out of memory.
func confine() error {
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 2))
	// Neither is essential, and /proc may be read-only.
	_ = os.WriteFile("/proc/self/comm", []byte(ChildName), 0)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)

	memory := childMemoryLimit()
	debug.SetMemoryLimit(int64(memory / 4))
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_DATA, &limit); err != nil {
		return err
	}
	limit.Cur = min(limit.Cur, memory)
	return unix.Setrlimit(unix.RLIMIT_DATA, &limit)
}

// messageWriter sends messages to the parent.
type messageWriter struct {
	mu  sync.Mutex
	out *json.Encoder
}

func (w *messageWriter) send(m message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = w.out.Encode(m) // without a parent, the child is being killed
}

// parentLog is a log handler whose records go to the parent's log.
type parentLog struct {
	slog.Handler
	parent *messageWriter
}

func (l parentLog) Handle(_ context.Context, r slog.Record) error {
	m := message{Log: r.Message, Level: r.Level}
	for a := range r.Attrs {
		m.Attrs = append(m.Attrs, a.Key, a.Value.String())
	}
	l.parent.send(m)
	return nil
}
