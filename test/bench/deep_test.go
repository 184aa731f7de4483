package bench

import (
	"cmp"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"oprof/internal/sample"
	"oprof/store"
)

// deepWrite stores 41 seconds at 1000 Hz of a recursion that takes a random one of
// four functions at each of 450 levels, so that stacks share only their first few frames.
func deepWrite(b *testing.B, dir string) {
	const seconds, rate, depth, functions, size = 41, 1000, 450, 4, 256
	quiet := slog.New(slog.DiscardHandler)
	w, err := store.OpenWriter(dir, store.Options{Log: quiet})
	historyCheck(b, err)
	rng := rand.New(rand.NewPCG(1, 2))
	start := time.Now().Unix() - 2*seconds
	for second := range int64(seconds) {
		batch := sample.NewBuilder(sample.Host{CPUs: 2})
		event := batch.Event(sample.Event{
			Name: "cpu-clock", Measure: sample.CPUTime, Unit: sample.Nanoseconds, Frequency: rate, Unwinder: "bpf",
		})
		image := batch.Image(sample.Image{Key: "dee9dee9dee9dee9", Path: "/opt/parser"})
		task := batch.Task(sample.Task{PID: 100, TID: 100, Comm: "parser", Exe: "/opt/parser"})
		slice := sample.Slice{Start: start + second, Width: 1}
		for range rate {
			stack := sample.NoStack
			for range depth {
				stack = batch.Push(stack, sample.Frame{Image: image, Offset: size * rng.Uint64N(functions)})
			}
			slice.Counts = append(slice.Counts, sample.Count{Samples: 1, Weight: 1e9 / rate, Task: task, Stack: stack})
		}
		slice.Ledger(event).Taken = rate
		batch.Slices = []sample.Slice{slice}
		historyCheck(b, w.Append(&batch.Batch))
	}
	historyCheck(b, w.Close())
	name := func(_ sample.Image, offsets []uint64, _ []sample.Name) []sample.Name {
		names := make([]sample.Name, len(offsets))
		for i, offset := range offsets {
			line := sample.Line{Function: fmt.Sprint("parse_rule_", offset/size), File: "/src/parser.c", Line: 1}
			names[i] = sample.Name{Address: offset, Entry: offset, Lines: []sample.Line{line}}
		}
		return names
	}
	historyCheck(b, store.Maintain(dir, store.Policy{}, name, quiet))
}

// BenchmarkDeepStacks measures each report on 41,000 distinct stacks of 450 frames.
func BenchmarkDeepStacks(b *testing.B) {
	dir := filepath.Join(cmp.Or(*historyFolder, b.TempDir()), "deep")
	if _, err := os.Stat(dir); err != nil {
		deepWrite(b, dir)
	}
	for _, report := range []string{
		"--group-by program", "-l", "-c", "-c --layout oprofile", "tree", "tree --bottom-up", "diff { } { }",
		"folded", "pprof", "pprof { } { }",
	} {
		b.Run(report, func(b *testing.B) {
			seconds, megabytes := historyReport(b, dir, 2, strings.Fields(report)...)
			b.ReportMetric(seconds, "s")
			b.ReportMetric(megabytes, "MB")
		})
	}
}
