package store

import (
	"bytes"
	"hash/maphash"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"oprof/internal/sample"
	"oprof/internal/testenv/property"
	"oprof/store/internal/segment"
)

// heavyBatch returns a batch with enough samples to be summarized, in slices
// some seconds apart. Its program runs in a busy cgroup and in two quiet ones, and one thread waits.
func heavyBatch(seed uint64, start int64, slices int, apart int64) *sample.Batch {
	b := makeBatch(seed, start, slices, 12)
	for id := range b.Tasks {
		switch task := &b.Tasks[id]; task.PID {
		case 1:
			task.Exe = "" // a kernel thread
		case 2:
			task.Cgroup = "/quiet"
		case 3:
			if task.TID != task.PID {
				task.Wait.State = sample.Interruptible
			}
		}
	}
	for i := range b.Slices {
		s := &b.Slices[i]
		s.Start = start + int64(i)*apart
		for j := range s.Counts {
			if c := &s.Counts[j]; b.Tasks[c.Task].Cgroup == "" {
				c.Samples, c.Weight = c.Samples*20_000, c.Weight*20_000
			}
		}
	}
	return b
}

var functionSeed = maphash.MakeSeed()

// byFunction leaves of some batches what a coarse query may rely on. named gives a frame's name.
func byFunction(batches []*sample.Batch, q Query, named func(*sample.Batch, sample.StackID) sample.Name) (all []*sample.Batch) {
	for _, from := range batches {
		b := *from
		b.Stacks, b.Tasks = slices.Clone(b.Stacks), slices.Clone(b.Tasks)
		for id := 1; id < len(b.Stacks); id++ {
			f := &b.Stacks[id].Frame
			if name := named(from, sample.StackID(id)); len(name.Lines) > 0 {
				f.Offset = maphash.Bytes(functionSeed, name.AppendFunctions(nil))
			}
		}
		for id := range b.Tasks {
			b.Tasks[id] = q.Coarse(&b.Tasks[id])
		}
		all = append(all, &b)
	}
	return all
}

var storedName = (*sample.Batch).Name

func trueName(b *sample.Batch, id sample.StackID) sample.Name {
	f := b.Stacks[id].Frame
	if f.Kind == sample.Marker || b.Images[f.Image].Key == "" {
		return sample.Name{}
	}
	return testName(b.Images[f.Image], f.Offset)
}

func programOnly(t *sample.Task) sample.Task {
	return sample.Task{PID: t.PID, TID: t.TID, Exe: t.Exe, Idle: t.Idle}
}

func TestSummariesAgreeWithTheCounts(t *testing.T) {
	parent := quickDir(t)
	fromSummaries, ofWaiting := 0, 0
	property.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(parent, "")
		check(t, err)
		var batches []*sample.Batch
		for range rapid.IntRange(1, 3).Draw(t, "batches") { // the clock may go back between them
			start, apart := epoch+rapid.Int64Range(0, 2000).Draw(t, "start"), rapid.SampledFrom([]int64{1, 70, 900}).Draw(t, "apart")
			batches = append(batches, heavyBatch(rapid.Uint64().Draw(t, "seed"), start, rapid.IntRange(1, 20).Draw(t, "slices"), apart))
		}
		writeSegment(t, dir, batches...)
		s := openStore(t, dir)
		for _, stage := range []struct {
			after time.Duration
			width int64
		}{{0, 1}, {3 * day, 60}, {9 * day, 600}} {
			maintainAt(t, dir, stage.after, Policy{})
			wantHealthy(t, dir)
			for range 6 {
				v := view{Stacks, rapid.SampledFrom([]int64{0, 0, 600, 1800, 21600}).Draw(t, "step")}
				if stage.width == 1 {
					v.keep = rapid.SampledFrom([]Detail{Stacks, Stacks, Threads, CPUs, Threads | CPUs}).Draw(t, "keep")
				}
				q := Query{Since: at(0), Until: at(30000), Keep: v.keep, Step: time.Duration(v.step) * time.Second, Coarse: programOnly}
				if rapid.Bool().Draw(t, "window") {
					q.Since = at(rapid.Int64Range(0, 2400/stage.width).Draw(t, "since") * stage.width)
					q.Until = q.Since.Add(time.Duration(rapid.Int64Range(1, 12000/stage.width).Draw(t, "length")*stage.width) * time.Second)
				}
				if v.step > 600 && rapid.Bool().Draw(t, "probe") {
					q.Probe = 10 * time.Minute
				}
				waits := false
				switch rapid.IntRange(0, 6).Draw(t, "tasks") {
				case 0:
					q.Tasks = func(t *sample.Task) bool { return t.Comm == "p0" }
				case 1:
					q.Tasks = func(t *sample.Task) bool { return t.Cgroup == "" && !t.Idle }
				case 2:
					q.Tasks = func(t *sample.Task) bool { return t.Cgroup == "/quiet" }
				case 3:
					q.Coarse = func(t *sample.Task) sample.Task { return sample.Task{Exe: t.Exe, Cgroup: t.Cgroup} }
				case 4:
					q.Tasks, waits = (*sample.Task).Waits, true
				}
				got, result := scanAll(t, s, q)
				if result.Problems != nil {
					t.Fatal(result.Problems)
				}
				want := byFunction(filter(batches, q), q, trueName)
				wantSame(t, profileOf(v, byFunction(got, q, storedName)...), profileOf(v, want...))
				if slices.ContainsFunc(got, func(b *sample.Batch) bool { return b.Coarse }) {
					fromSummaries++
					if waits {
						ofWaiting++
					}
				}
			}
		}
	})
	if fromSummaries < 20 || ofWaiting < 3 {
		t.Errorf("only %d answers came from summaries, and %d of those for waiting", fromSummaries, ofWaiting)
	}
}

// damageValue changes a byte of one value in a session's only segment.
func damageValue(t *testing.T, dir, name string) {
	path := segmentPaths(t, dir, Current)[0]
	data, err := os.ReadFile(path)
	check(t, err)
	value, err := segment.Read(bytes.NewReader(data)).Records[0].Get(name)
	check(t, err)
	data[bytes.LastIndex(data, value)+len(value)/2]++
	check(t, os.WriteFile(path, data, 0o600))
}

func TestSummariesAndCountsStandInForEachOther(t *testing.T) {
	for value, c := range map[string]struct {
		keep    Detail
		noticed bool
	}{
		"summary/stacks": {Stacks, true}, "summary/counts000000": {Stacks, true}, "threadsums": {Threads | CPUs, true},
		"stacks": {Stacks, false}, "waits/stacks": {Stacks, false}, "counts000000": {Threads | CPUs, false},
	} {
		dir, b := quickDir(t), heavyBatch(1, epoch, 20, 70)
		writeSegment(t, dir, b)
		maintainAt(t, dir, 0, Policy{})
		damageValue(t, dir, value)
		s, v := openStore(t, dir), view{c.keep, 600}
		q := Query{Keep: v.keep, Step: 10 * time.Minute, Coarse: programOnly}
		got, result := scanAll(t, s, q)
		wantSame(t, profileOf(v, byFunction(got, q, storedName)...), profileOf(v, byFunction([]*sample.Batch{b}, q, trueName)...))
		if noticed := result.Problems != nil; noticed != c.noticed {
			t.Errorf("with %s damaged, a scan's problems are %v", value, result.Problems)
		}
		if checked, err := s.Check(true); err != nil || len(checked.Repairs) != 1 {
			t.Errorf("with %s damaged, a repair gives %+v, %v", value, checked, err)
		}
		if c.noticed {
			wantStored(t, s, Current, view{allDetail, 1}, b)
		}
	}
}

func TestLargeFlushesComeOneByOneToACallerThatMerges(t *testing.T) {
	dir := quickDir(t)
	batches := []*sample.Batch{makeBatch(1, epoch, 5, 9), heavyBatch(2, epoch+5, 5, 1), heavyBatch(3, epoch+10, 5, 1)}
	writeSegment(t, dir, batches...)
	q := Query{Since: at(2), Until: at(13), Keep: Stacks, Merging: true}
	got, _ := scanAll(t, openStore(t, dir), q)
	if len(got) != len(batches) {
		t.Errorf("%d batches", len(got))
	}
	wantSame(t, profileOf(view{keep: Stacks}, got...), profileOf(view{keep: Stacks}, filter(batches, q)...))
}
