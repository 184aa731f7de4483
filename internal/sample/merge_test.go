package sample

import (
	"fmt"
	"maps"
	"testing"

	"pgregory.net/rapid"

	"oprof/internal/testenv/property"
)

// drawBatch draws from a small world, so that batches overlap in content while
// their dictionaries differ in order.
func drawBatch(t *rapid.T) *Batch {
	b := NewBuilder(Host{})
	small := func(what string) int32 { return rapid.Int32Range(0, 2).Draw(t, what) }
	var slice Slice
	for range rapid.IntRange(0, 30).Draw(t, "counts") {
		stack := NoStack
		if small("cut") == 0 {
			stack = b.Push(stack, CutDepth.Frame())
		}
		for range small("depth") * 2 {
			image := b.Image(Image{Path: fmt.Sprint(small("image"))})
			stack = b.Push(stack, Frame{Image: image, Offset: uint64(small("offset"))})
		}
		slice.Counts = append(slice.Counts, Count{
			Samples: 1, Weight: uint64(small("weight")), Stack: stack, CPU: small("cpu"),
			Task:  b.Task(Task{PID: small("pid"), Comm: fmt.Sprint(small("comm"))}),
			Event: b.Event(Event{Name: fmt.Sprint(small("event"))}),
		})
	}
	b.Slices = []Slice{slice}
	return &b.Batch
}

// spell adds a batch's counts to sums, under keys that hold just what is kept.
func spell(sums map[string][2]uint64, b *Batch, keep Keep) {
	for _, c := range b.Slices[0].Counts {
		task, frames := b.Tasks[c.Task], b.Frames(nil, c.Stack)
		if !keep.Threads {
			task = task.WithoutIDs()
		}
		if !keep.CPUs {
			c.CPU = Dropped
		}
		key := fmt.Sprint(b.Events[c.Event].Name, task, c.CPU)
		for _, f := range frames {
			if keep.Stacks && f.Kind == Marker {
				key += " cut"
			} else if keep.Stacks {
				key += fmt.Sprint(" ", b.Images[f.Image].Path, "+", f.Offset)
			}
		}
		sums[key] = [2]uint64{sums[key][0] + c.Samples, sums[key][1] + c.Weight}
	}
}

func TestMergerKeepsEveryTotalOnce(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		keep := Keep{
			Stacks:  rapid.Bool().Draw(t, "stacks"),
			Threads: rapid.Bool().Draw(t, "threads"),
			CPUs:    rapid.Bool().Draw(t, "cpus"),
		}
		into := NewBuilder(Host{})
		var sum Sum
		want, got := map[string][2]uint64{}, map[string][2]uint64{}
		for range 3 {
			b := drawBatch(t)
			spell(want, b, keep)
			m := NewMerger(into, b, keep)
			for _, c := range b.Slices[0].Counts {
				m.AddCount(&sum, &c)
			}
		}
		into.Slices = []Slice{{Counts: sum.Counts}}
		spell(got, &into.Batch, Keep{Stacks: true, Threads: true, CPUs: true})
		if !maps.Equal(got, want) || len(sum.Counts) != len(want) {
			t.Fatalf("%d counts hold %v\nwant %v", len(sum.Counts), got, want)
		}
	})
}
