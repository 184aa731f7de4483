// Package storetest writes invented samples to a real store, for tests.
package storetest

import (
	"cmp"
	"log/slog"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"oprof/internal/sample"
	"oprof/store"
)

// Start is when second 0 of a recording begins, in Unix time. It is on the hour.
const Start = 1772334000

// Period is the weight of one sample: a hundred of them fill a CPU for a second.
const Period = 10_000_000

// Recording gathers samples of cpu-clock.
type Recording struct {
	*sample.Builder
	functions []string // by offset
}

// NewRecording returns a recording on a machine with four CPUs.
func NewRecording() *Recording {
	r := &Recording{Builder: sample.NewBuilder(sample.Host{Name: "web1", Arch: "amd64", CPUs: 4})}
	r.Event(sample.Event{Name: "cpu-clock", Measure: sample.CPUTime, Unit: sample.Nanoseconds, Frequency: 100, Unwinder: "bpf"})
	return r
}

// Second begins a second, which must be later than the last, and returns its slice.
func (r *Recording) Second(n int64) *sample.Slice {
	r.Slices = append(r.Slices, sample.Slice{Start: Start + n, Width: 1, Ledgers: []sample.Ledger{{}}})
	return &r.Slices[len(r.Slices)-1]
}

// Add counts samples in the latest second. The stack's functions are separated
// by semicolons, outermost first. One called "?" is of code that cannot be read,
// and FUNCTION@PATH is in a library, or in a source file of Python, Java or JavaScript.
func (r *Recording) Add(samples uint64, task sample.Task, stack string) {
	task.Comm = path.Base(task.Exe)
	id := sample.NoStack
	for function := range strings.SplitSeq(stack, ";") {
		function, file, _ := strings.Cut(function, "@")
		img := sample.Image{Key: "0123456789abcdef" + file, Path: cmp.Or(file, task.Exe), Kind: kindOf(file)}
		offset := slices.Index(r.functions, function)
		if offset < 0 {
			offset, r.functions = len(r.functions), append(r.functions, function)
		}
		id = r.Push(id, sample.Frame{Image: r.Image(img), Kind: img.Kind, Offset: uint64(offset)})
	}
	slice := &r.Slices[len(r.Slices)-1]
	slice.Counts = append(slice.Counts, sample.Count{Samples: samples, Weight: samples * Period, Task: r.Task(task), Stack: id})
	slice.Ledger(0).Taken += samples
}

func kindOf(file string) sample.Kind {
	switch {
	case path.Ext(file) == ".py":
		return sample.Python
	case path.Ext(file) == ".java", file == sample.JVMPath:
		return sample.Java
	case strings.HasPrefix(file, "node:"), path.Ext(file) == ".js":
		return sample.JavaScript
	}
	return sample.Native
}

// Write adds the recording to the current session in dir, and seals it with its names.
func (r *Recording) Write(t testing.TB, dir string) {
	t.Helper()
	quiet := slog.New(slog.DiscardHandler)
	w, err := store.OpenWriter(dir, store.Options{Log: quiet})
	if err != nil {
		t.Fatal(err)
	}
	name := func(_ sample.Image, offsets []uint64, stored []sample.Name) []sample.Name {
		names := make([]sample.Name, len(offsets))
		for i, offset := range offsets {
			if stored != nil && len(stored[i].Lines) > 0 {
				names[i] = stored[i]
			} else if r.functions[offset] != "?" {
				names[i] = sample.Name{Address: offset, Entry: offset, Lines: []sample.Line{{Function: r.functions[offset]}}}
			}
		}
		return names
	}
	for _, err := range []error{w.Append(&r.Batch), w.Close(), store.Maintain(dir, store.Policy{Now: time.Unix(Start, 0)}, name, quiet)} {
		if err != nil {
			t.Fatal(err)
		}
	}
}
