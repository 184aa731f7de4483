package daemon

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"oprof/internal/sample"
	"oprof/store"
	"oprof/symbolize"
)

// childName is argv[0] of this executable when it runs as a maintainer's child.
const childName = "oprof-maintain"

// childMemory is the most that the child can allocate. Files that it maps do
// not count.
const childMemory = 1 << 30

// job is what the child reads from its standard input.
type job struct {
	Dir     string
	MaxSize int64
	MaxAge  time.Duration
	// Heavy holds the keys of the images whose DWARF is to be left alone.
	Heavy []string
}

// news is what the child writes on its standard output: the image that it now
// names, a line for the log, its failure, or nothing once an image is done.
type news struct {
	Key, Path string     `json:",omitempty"`
	Message   string     `json:",omitempty"`
	Level     slog.Level `json:",omitempty"`
	Failure   string     `json:",omitempty"`
}

// Every program that can run a daemon must be able to be its child, so this is
// not left to main.
func init() {
	if len(os.Args) == 0 || os.Args[0] != childName {
		return
	}
	parent := &reporter{out: json.NewEncoder(os.Stdout)}
	if err := maintain(parent); err != nil {
		parent.tell(news{Failure: err.Error()})
		os.Exit(1)
	}
	os.Exit(0)
}

func maintain(parent *reporter) error {
	if err := confine(); err != nil {
		return err
	}
	var j job
	if err := json.NewDecoder(os.Stdin).Decode(&j); err != nil {
		return err
	}
	s, err := store.Open(j.Dir)
	if err != nil {
		return err
	}
	defer s.Close()

	log := slog.New(slog.NewTextHandler(parent, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
	warn := func(message string) { parent.tell(news{Message: message, Level: slog.LevelWarn}) }
	thorough := symbolize.New(s.OpenImage, symbolize.Options{Warn: warn})
	light := symbolize.New(s.OpenImage, symbolize.Options{Warn: warn, SymbolsOnly: true})
	name := func(img sample.Image, offsets []uint64, stored []sample.Name) []sample.Name {
		namer := thorough
		if slices.Contains(j.Heavy, img.Key) {
			namer = light
		}
		parent.tell(news{Key: img.Key, Path: img.Path})
		names := namer.Name(img, offsets, stored)
		parent.tell(news{}) // not deferred: a panic must find the image to blame
		return names
	}
	return store.Maintain(j.Dir, store.Policy{MaxSize: j.MaxSize, MaxAge: j.MaxAge}, name, log)
}

// confine limits this process, and makes it the first to go when the machine or
// the service runs out of memory.
func confine() error {
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 2))
	debug.SetMemoryLimit(childMemory / 4)
	// Neither is essential, and /proc may be read-only.
	_ = os.WriteFile("/proc/self/comm", []byte(childName), 0)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_DATA, &limit); err != nil {
		return err
	}
	limit.Cur = min(limit.Cur, childMemory)
	return unix.Setrlimit(unix.RLIMIT_DATA, &limit)
}

func withoutTime(_ []string, a slog.Attr) slog.Attr {
	if a.Key == slog.TimeKey || a.Key == slog.LevelKey {
		return slog.Attr{}
	}
	return a
}

// reporter sends news to the parent.
type reporter struct {
	mu  sync.Mutex
	out *json.Encoder
}

func (r *reporter) tell(n news) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = r.out.Encode(n) // without a parent, the child is being killed
}

// Write passes on a line of the store's log.
func (r *reporter) Write(line []byte) (int, error) {
	r.tell(news{Message: string(bytes.TrimSpace(line))})
	return len(line), nil
}
