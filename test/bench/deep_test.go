package bench

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"oprof/internal/sample"
	"oprof/store"
)

// deepBatch returns a second of stacks that wander among a few mutually recursive
// functions, and so share only their outermost frames.
func deepBatch(rng *rand.Rand, at int64, stacks, depth int) *sample.Batch {
	const functions = 16
	b := sample.NewBuilder(sample.Host{CPUs: 2})
	event := b.Event(sample.Event{Name: "cpu-clock", Measure: sample.CPUTime, Unit: sample.Nanoseconds, Frequency: 999})
	image := b.Image(sample.Image{Key: "dee9", Path: "/bin/deep"})
	task := b.Task(sample.Task{PID: 1, TID: 1, Comm: "deep", Exe: "/bin/deep"})
	slice := sample.Slice{Start: at, Width: 1}
	for range stacks {
		stack := sample.NoStack
		for range depth {
			stack = b.Push(stack, sample.Frame{Image: image, Offset: 64 * rng.Uint64N(functions)})
		}
		slice.Counts = append(slice.Counts, sample.Count{Samples: 1, Weight: 1e6, Task: task, Stack: stack, Event: event})
	}
	slice.Ledger(event).Taken = uint64(stacks)
	b.Slices = []sample.Slice{slice}
	return &b.Batch
}

func deepNames(_ sample.Image, offsets []uint64, _ []sample.Name) (names []sample.Name) {
	for _, offset := range offsets {
		line := sample.Line{Function: fmt.Sprint("visit", offset/64), File: "deep.c", Line: 1}
		names = append(names, sample.Name{Address: offset, Entry: offset, Lines: []sample.Line{line}})
	}
	return names
}

// BenchmarkHistoryOfDeepStacks reports on 41,000 distinct stacks of 450 frames.
func BenchmarkHistoryOfDeepStacks(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	dir := filepath.Join(cmp.Or(*historyFolder, b.TempDir()), "deep")
	if _, err := os.Stat(dir); err != nil {
		w, err := store.OpenWriter(dir, store.Options{Recording: true})
		historyCheck(b, err)
		rng, start := rand.New(rand.NewPCG(1, 1)), time.Now().Unix()-60
		for second := range costScale[int64](41, 2) {
			historyCheck(b, w.Append(deepBatch(rng, start+second, 1000, 450)))
		}
		historyCheck(b, w.Close())
		historyCheck(b, store.Maintain(dir, store.Policy{}, deepNames, nil))
	}
	for _, args := range [][]string{{"-l"}, {"-c"}, {"tree"}, {"folded"}, {"pprof", "-o", filepath.Join(b.TempDir(), "out")}} {
		seconds, megabytes := historyReport(b, dir, 1, args...)
		costFigure(b, seconds, "deep-"+args[0]+"-s", fmt.Sprintf("%4.0f MB; target: 3 s and 400 MB", megabytes))
	}
}
