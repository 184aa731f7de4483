package main

import (
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"oprof/internal/sample"
	"oprof/report/query"
	"oprof/report/text"
	"oprof/store"
)

// compilerSession stores half a minute at 999 Hz of a program shaped like a
// compiler: 30-frame stacks that are nearly all distinct.
func compilerSession(b *testing.B) string {
	const functionSize, functions = 256, 8000
	rng := rand.New(rand.NewPCG(1, 2))
	batch := sample.NewBuilder(sample.Host{CPUs: 2})
	event := batch.Event(sample.Event{Name: "cpu-clock", Measure: sample.CPUTime, Unit: sample.Nanoseconds, Frequency: 999, Unwinder: "bpf"})
	image := batch.Image(sample.Image{Key: "cc1cc1cc1cc1cc1c", Path: "/opt/compiler"})
	for second := range int32(30) {
		task := batch.Task(sample.Task{PID: 100 + second/3, TID: 100 + second/3, Comm: "compiler", Exe: "/opt/compiler"})
		slice := sample.Slice{Start: time.Now().Unix() - 60 + int64(second), Width: 1}
		for range 999 {
			stack, function := sample.NoStack, uint64(0)
			for depth := range 30 {
				call := uint64(0)
				if depth > 8 {
					call = rng.Uint64N(3)
				}
				stack = batch.Push(stack, sample.Frame{Image: image, Offset: function*functionSize + 8*call})
				function = (function*31 + 1 + call*977) % functions
			}
			slice.Counts = append(slice.Counts, sample.Count{Samples: 1, Weight: 1001001, Task: task, Stack: stack, CPU: rng.Int32N(2)})
		}
		slice.Ledger(event).Taken = 999
		batch.Slices = append(batch.Slices, slice)
	}
	name := func(_ sample.Image, offsets []uint64, _ []sample.Name) []sample.Name {
		names := make([]sample.Name, len(offsets))
		for i, offset := range offsets {
			line := sample.Line{Function: fmt.Sprintf("pass_%d(tree_node*, int)", offset/functionSize)}
			names[i] = sample.Name{Address: offset, Entry: offset - offset%functionSize, Lines: []sample.Line{line}}
		}
		return names
	}
	dir, quiet := b.TempDir(), slog.New(slog.DiscardHandler)
	w, err := store.OpenWriter(dir, store.Options{Log: quiet})
	if err != nil {
		b.Fatal(err)
	}
	for _, err := range []error{w.Append(&batch.Batch), w.Close(), store.Maintain(dir, store.Policy{}, name, quiet)} {
		if err != nil {
			b.Fatal(err)
		}
	}
	return dir
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkReports measures each report from a sealed session to its output.
func BenchmarkReports(b *testing.B) {
	r := &query.Request{Dir: compilerSession(b), Warn: func(string) {}}
	functions := func(detail text.FunctionDetail) error {
		p, err := r.Load(query.Symbols, store.Stacks)
		if err != nil {
			return err
		}
		return text.Functions(io.Discard, p, nil, detail, text.Options{})
	}
	for _, c := range []struct {
		name string
		run  func() error
	}{
		{"symbols", func() error { return functions(text.NoDetail) }},
		{"callgraph", func() error { return functions(text.Calls) }},
		{"tree", func() error { return writeTree(io.Discard, r, false, text.Options{Threshold: 0.5}) }},
		{"folded", func() error { return writeFolded(io.Discard, r, text.FoldedOptions{}) }},
		{"pprof", func() error { return writePprof(io.Discard, r) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			began := cpuTime(b)
			for b.Loop() {
				if err := c.run(); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric((cpuTime(b)-began).Seconds()*1000/float64(b.N), "cpu-ms/op")
		})
	}
}
