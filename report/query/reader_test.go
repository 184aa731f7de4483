package query

import (
	"fmt"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"oprof/internal/sample"
	"oprof/internal/testenv/property"
	"oprof/store"
	"oprof/symbolize"
)

// randomBatch draws counts from a small world, so that batches overlap in
// content while their dictionaries differ in order.
func randomBatch(rng *rand.Rand, second int64, counts, depth int) *sample.Batch {
	b := sample.NewBuilder(sample.Host{CPUs: 4})
	slice := sample.Slice{Start: now.Unix() + second, Width: 1}
	for range counts {
		event := b.Event(sample.Event{Name: []string{"cycles", "faults"}[rng.IntN(2)], Unit: "count", Frequency: 99})
		stack := sample.NoStack
		for range 1 + rng.IntN(depth) {
			image := b.Image(sample.Image{Path: fmt.Sprint("/lib/", rng.IntN(3))})
			stack = b.Push(stack, sample.Frame{Image: image, Offset: rng.Uint64N(4)})
		}
		pid := 1 + rng.Int32N(8)
		task := b.Task(sample.Task{PID: pid, TID: pid, Comm: fmt.Sprint("job", pid%2), Exe: "/bin/job"})
		samples := 1 + rng.Uint64N(3)
		slice.Counts = append(slice.Counts, sample.Count{Samples: samples, Weight: samples * (1 + rng.Uint64N(9)), Task: task, Stack: stack, CPU: rng.Int32N(4), Event: event})
		slice.Ledger(event).Taken += samples
	}
	b.Slices = []sample.Slice{slice}
	return &b.Batch
}

// totals spells each count out, so that it means the same in any batch.
func totals(leaves bool, batches ...*sample.Batch) map[string][2]uint64 {
	sums := map[string][2]uint64{}
	for _, b := range batches {
		for _, c := range b.Slices[0].Counts {
			key, frames := fmt.Sprint(b.Events[c.Event].Name, b.Tasks[c.Task], c.CPU), b.Frames(nil, c.Stack)
			if leaves {
				frames = frames[:1]
			}
			for _, f := range frames {
				key += fmt.Sprint(" ", b.Images[f.Image].Path, "+", f.Offset)
			}
			sums[key] = [2]uint64{sums[key][0] + c.Samples, sums[key][1] + c.Weight}
		}
	}
	return sums
}

// withFrames returns a profile's batch, with its stacks.
func withFrames(p *Profile) *sample.Batch {
	b := *p.Batch
	b.Stacks = nil
	for _, stack := range p.Stacks {
		b.Stacks = append(b.Stacks, sample.Node{Parent: stack.Parent, Frame: p.Sites[stack.Site].Frame})
	}
	return &b
}

func TestMergingKeepsEveryTotal(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		rng, leaves := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)), rapid.Bool().Draw(t, "leaves")
		var batches []*sample.Batch
		for second := range rapid.Int64Range(1, 4).Draw(t, "batches") {
			batches = append(batches, randomBatch(rng, second, 60, 3))
		}
		want, sum := totals(leaves, batches...), newTotal(sample.Keep{Stacks: !leaves, Threads: true, CPUs: true}, false, maxCounts)
		for _, b := range batches {
			b.Numbered = numberedStacks(b)
			sum.add(b)
		}
		merged := withFrames(sum.finish())
		if got := totals(false, merged); !maps.Equal(got, want) || len(merged.Slices[0].Counts) != len(want) {
			t.Fatalf("got %v\nwant %v", got, want)
		}
	})
}

func readerOf(t testing.TB, batches ...*sample.Batch) *Reader {
	t.Helper()
	dir := t.TempDir()
	w, err := store.OpenWriter(dir, store.Options{Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	for _, b := range batches {
		if err := w.Append(b); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	reader, err := Open(dir, symbolize.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { reader.Close() })
	return reader
}

func TestBoundedLoadDropsLabelsButNoSamples(t *testing.T) {
	// 2 events and 12 stacks, with 2 thread names, 8 processes and 4 CPUs.
	b := randomBatch(rand.New(rand.NewPCG(1, 2)), 0, 5000, 1)
	reader, taken := readerOf(t, b), b.Slices[0].Ledgers[0].Taken+b.Slices[0].Ledgers[1].Taken
	for _, c := range []struct {
		most         int
		labels, note string
	}{{768, "cpu pid tid", ""}, {192, "pid tid", "the cpu label was dropped"}, {191, "", "the pid, tid and cpu labels were dropped"}} {
		p, err := reader.loadBounded(&Selection{}, c.most)
		if err != nil {
			t.Fatal(err)
		}
		var samples uint64
		counts := p.Slices[0].Counts
		for _, count := range counts {
			samples += count.Samples
			task := p.Tasks[count.Task]
			kept := map[string]int32{"cpu": count.CPU, "pid": task.PID, "tid": task.TID}
			maps.DeleteFunc(kept, func(_ string, n int32) bool { return n == sample.Dropped })
			if labels := strings.Join(slices.Sorted(maps.Keys(kept)), " "); labels != c.labels || task.Comm == "" {
				t.Fatalf("within %d, a sample of %q has the labels %v", c.most, task.Comm, kept)
			}
		}
		if samples != taken || len(counts) > c.most {
			t.Errorf("within %d, %d entries hold %d samples of %d", c.most, len(counts), samples, taken)
		}
		if notes := strings.Join(p.Notes, "\n"); !strings.HasPrefix(notes, c.note) || (notes == "") != (c.note == "") {
			t.Errorf("within %d, the notes are %q", c.most, notes)
		}
	}
}

func TestWholeShareLeavesOutKernelOnlyStacks(t *testing.T) {
	for cut, want := range map[uint64]string{1: "", 2: "only 98.0% of stacks are whole"} {
		var c cuts
		c.add(ending{user: true}, 99)
		c.add(ending{}, 1000)
		c.add(ending{user: true, cut: sample.CutDepth}, cut)
		if got, _, _ := strings.Cut(strings.Join(c.note(), ""), ";"); got != want {
			t.Errorf("with %d cut: got %q, want %q", cut, got, want)
		}
	}
}

func TestWeightedSamplesFollowWeightsAndKeepTheTotal(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		steady := rapid.Bool().Draw(t, "steady")
		period := rapid.Uint64Range(1, 1<<40)
		var series Series
		rows := make([]sample.Count, rapid.IntRange(1, 50).Draw(t, "rows"))
		first := period.Draw(t, "period")
		for i := range rows {
			rows[i].Samples = rapid.Uint64Range(1, 1<<16).Draw(t, "samples")
			rows[i].Weight = rows[i].Samples * first
			if !steady {
				rows[i].Weight = rows[i].Samples * period.Draw(t, "period")
			}
			series.add(&rows[i])
		}
		weigh := series.WeightedSamples()
		var total uint64
		for _, row := range rows {
			got := weigh(row.Weight)
			exact := float64(row.Weight) / float64(series.Weight) * float64(series.Samples)
			if math.Abs(float64(got)-exact) > 1.001 || steady && got != row.Samples {
				t.Fatalf("%+v is worth %v samples, and got %d", row, exact, got)
			}
			total += got
		}
		if total != series.Samples {
			t.Fatalf("the rows have %d of %d samples", total, series.Samples)
		}
	})
}

func TestRatesAllowForMultiplexing(t *testing.T) {
	b := randomBatch(rand.New(rand.NewPCG(1, 2)), 0, 20, 1)
	for i := range b.Slices[0].Ledgers {
		ledger := &b.Slices[0].Ledgers[i]
		ledger.Sampled, ledger.Enabled, ledger.Running = time.Second/2, 4e9, 1e9
	}
	timeline, err := readerOf(t, b).Timeline(Selection{}, time.Second)
	if err != nil {
		t.Fatal(err)
	}
	if seconds, rate := timeline.Event.Seconds(), timeline.Rate(&timeline.Buckets[0], 100); seconds != 0.125 || rate != 800 {
		t.Errorf("a quarter of half a second is %vs, and 100 events in it are %v a second", seconds, rate)
	}
}
