package part

import (
	"errors"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"oprof/internal/sample"
	"oprof/internal/testenv/property"
)

type values map[string][]byte

func (v values) Get(name string) ([]byte, error) {
	if data, ok := v[name]; ok {
		return data, nil
	}
	return nil, errors.New("missing")
}

func valuesOf(p *Part) values {
	v := values{}
	for _, value := range p.Values {
		v[value.Name] = value.Data
	}
	return v
}

// spelled is a count with nothing left to look up.
type spelled struct {
	Start           int64
	Samples, Weight uint64
	CPU             int32
	Event           sample.Event
	Task            sample.Task
	Frames          []spelledFrame
}

type spelledFrame struct {
	Offset uint64
	Image  sample.Image
	Name   sample.Name
}

func spell(b *sample.Batch) (counts []spelled, ledgers [][]sample.Ledger) {
	for _, s := range b.Slices {
		for _, c := range s.Counts {
			count := spelled{s.Start, c.Samples, c.Weight, c.CPU, b.Events[c.Event], b.Tasks[c.Task], nil}
			for _, f := range b.Frames(nil, c.Stack) {
				frame := spelledFrame{Offset: f.Offset, Name: b.Names[f]}
				if f.Kind != sample.Marker {
					frame.Image = b.Images[f.Image]
				}
				count.Frames = append(count.Frames, frame)
			}
			counts = append(counts, count)
		}
		ledgers = append(ledgers, s.Ledgers)
	}
	return counts, ledgers
}

// spellOut gives a batch Stacks in place of numbered ones.
func spellOut(b *sample.Batch) {
	for id := range b.Nodes() {
		b.Stacks = append(b.Stacks, b.Node(sample.StackID(id)))
	}
	b.Numbered = nil
}

// decodeAll reads everything in a part.
func decodeAll(v values) (*sample.Batch, error) {
	r, err := Open(Extent{}, v)
	for _, load := range []func() error{r.LoadPrograms, r.LoadThreads, r.LoadStacks} {
		if err == nil {
			err = load()
		}
	}
	if err != nil {
		return nil, err
	}
	b := &sample.Batch{Host: r.Host, Events: r.Events, Images: r.Images, Tasks: r.Tasks, Numbered: r.Stacks(), Names: map[sample.Frame]sample.Name{}}
	spellOut(b)
	blocks, err := r.Blocks()
	if err == nil {
		err = r.Names(func(sample.StackID) bool { return true }, func(f sample.Frame, name sample.Name) { b.Names[f] = name })
	}
	for i := 0; i < len(blocks) && err == nil; i++ {
		err = r.Counts(blocks[i], nil, func(s *Slice, counts []sample.Count) {
			b.Slices = append(b.Slices, sample.Slice{Start: s.Start, Width: s.Width, Ledgers: s.Ledgers, Counts: slices.Clone(counts)})
		})
	}
	return b, err
}

// batches gives batches with any value in every field. The CPUs of a slice
// ascend and it has one task and event, so its counts come back in order.
var batches = rapid.Custom(func(t *rapid.T) *sample.Batch {
	b := sample.NewBuilder(rapid.Make[sample.Host]().Draw(t, "host"))
	b.Names = map[sample.Frame]sample.Name{}
	stacks := []sample.StackID{sample.NoStack}
	for _, img := range rapid.SliceOfN(rapid.Make[sample.Image](), 1, 3).Draw(t, "images") {
		for _, offset := range rapid.SliceOfN(rapid.Uint64(), 1, 5).Draw(t, "offsets") {
			f := sample.Frame{Kind: sample.Marker, Offset: offset}
			if img.Kind != sample.Marker {
				f = sample.Frame{Kind: img.Kind, Image: b.Image(img), Offset: offset}
				b.Names[f] = sample.Name{Address: rapid.Uint64().Draw(t, "address"), Entry: rapid.Uint64().Draw(t, "entry"),
					Lines: append([]sample.Line(nil), rapid.SliceOfN(rapid.Make[sample.Line](), 0, 2).Draw(t, "lines")...)}
				if name := b.Names[f]; name.Lines != nil {
					name.Callee = rapid.SampledFrom([]*sample.Callee{nil, nil, {Function: "f"}, {Function: "g()", SystemName: "_Z1gv", Entry: 9}}).Draw(t, "callee")
					name.Exports = rapid.SampledFrom([][]string{nil, nil, {"f", "_Z1gv"}}).Draw(t, "exports")
					b.Names[f] = name
				}
			}
			for range 2 {
				stacks = append(stacks, b.Push(rapid.SampledFrom(stacks).Draw(t, "parent"), f))
			}
		}
	}
	for range rapid.IntRange(1, 3).Draw(t, "slices") {
		ledger, thread := rapid.Make[sample.Ledger]().Draw(t, "ledger"), rapid.Make[sample.Task]().Draw(t, "task")
		thread.Wait.Kind = 0 // which reports work out
		task := b.Task(thread)
		ledger.Event = b.Event(rapid.Make[sample.Event]().Draw(t, "event"))
		ledger.Sampled = ledger.Sampled.Truncate(time.Millisecond)
		s := sample.Slice{Start: rapid.Int64Range(1-MaxTime, MaxTime-1).Draw(t, "start"), Width: 1, Ledgers: []sample.Ledger{ledger}}
		for cpu := range rapid.Int32Range(0, 8).Draw(t, "counts") {
			s.Counts = append(s.Counts, sample.Count{Samples: rapid.Uint64().Draw(t, "samples"), Weight: rapid.Uint64().Draw(t, "weight"),
				Task: task, Stack: rapid.SampledFrom(stacks).Draw(t, "stack"), CPU: cpu - 1, Event: ledger.Event})
		}
		b.Slices = append(b.Slices, s)
	}
	return &b.Batch
})

func encodeNamed(t testing.TB, b *sample.Batch) values {
	e := NewEncoder(b, math.MinInt64, func(frames []sample.Frame) (names []sample.Name) {
		for _, f := range frames {
			names = append(names, b.Names[f])
		}
		return names
	}, Thorough)
	for i, s := range b.Slices {
		e.Add(&Slice{Slice: s, Position: uint64(i), Seconds: 1})
	}
	p, err := e.Finish()
	if err != nil {
		t.Fatal(err)
	}
	return valuesOf(p)
}

func wantDecoded(t *testing.T, v values, want *sample.Batch) {
	t.Helper()
	got, err := decodeAll(v)
	if err != nil {
		t.Fatal(err)
	}
	gotCounts, gotLedgers := spell(got)
	wantCounts, wantLedgers := spell(want)
	if diff := cmp.Diff([]any{want.Host, wantCounts, wantLedgers}, []any{got.Host, gotCounts, gotLedgers}); diff != "" {
		t.Fatal(diff)
	}
}

func TestEveryFieldSurvives(t *testing.T) {
	for seed := range 200 {
		b := batches.Example(seed)
		wantDecoded(t, encodeNamed(t, b), b)
	}
}

func TestLaterColumnsAreSkipped(t *testing.T) {
	b := batches.Example(1)
	later := make([]column, 100)
	later[90], later[91], later[92] = column("raw"), make(column, 50), slices.Repeat(column("compressed"), 50)
	extra, err := pack(later, Quick)
	if err != nil {
		t.Fatal(err)
	}
	v := encodeNamed(t, b)
	for name := range v {
		v[name] = append(v[name], extra...)
	}
	wantDecoded(t, v, b)
}

// FuzzPart replaces one value of a part. Whatever then decodes must be valid.
func FuzzPart(f *testing.F) {
	b := batches.Example(3)
	b.Events[0].Measure = sample.CPUTime
	b.Slices[0].Counts = append(b.Slices[0].Counts, sample.Count{Samples: 2 * minSummarySamples, Stack: 1})
	base := encodeNamed(f, b)
	if len(decodeSummaries(base)) < 2 {
		f.Fatal("the part has no summaries")
	}
	names := slices.Sorted(maps.Keys(base))
	for i, name := range names {
		f.Add(uint8(i), base[name])
	}
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		v := maps.Clone(base)
		v[names[int(which)%len(names)]] = data
		if b, err := decodeAll(v); err == nil {
			if err := validate(b); err != nil {
				t.Fatal(err)
			}
		}
		for _, b := range decodeSummaries(v) {
			if err := validate(b); err != nil {
				t.Fatal(err)
			}
		}
	})
}

// decodeSummaries returns a batch for each summary that can be read.
func decodeSummaries(v values) (all []*sample.Batch) {
	r, err := Open(Extent{}, v)
	if err != nil || r.LoadPrograms() != nil || r.LoadThreads() != nil {
		return nil
	}
	extract := func(r *Reader, counts []sample.Count) {
		b, _ := r.Extract([]sample.Slice{{Width: 1, Counts: counts}}) // it may lack names
		spellOut(b)
		all = append(all, b)
	}
	if sums, err := r.ThreadSums(); err == nil {
		extract(r, slices.Concat(sums...))
	}
	for _, which := range []Summary{Functions, Waits} {
		s, _, err := r.Summary(which)
		if err != nil || s.LoadStacks() != nil {
			continue
		}
		tally, err := s.NewTally()
		if err != nil {
			continue
		}
		blocks, _ := s.Blocks()
		for _, b := range blocks {
			_ = tally.Add(b, nil, func(*Slice) bool { return true }) // what came before the damage must be valid
		}
		extract(s, tally.Take(true))
	}
	return all
}

func TestNumbersInBulkAreThoseOneByOne(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		var c column
		want := make([]uint64, rapid.IntRange(0, 60).Draw(t, "numbers"))
		for i := range want {
			want[i] = rapid.Uint64().Draw(t, "number") & (1<<rapid.SampledFrom([]int{7, 7, 7, 8, 14, 15, 63}).Draw(t, "bits") - 1)
			c.uint(want[i])
		}
		in, got, split := cursor{data: c}, make([]uint64, len(want)), rapid.IntRange(0, len(want)).Draw(t, "split")
		in.uints(got[:split])
		in.uints(got[split:])
		if !slices.Equal(got, want) || in.bad || in.more() {
			t.Fatalf("got %v, want %v", got, want)
		}
		in.uints(make([]uint64, 1))
		if !in.bad {
			t.Fatal("it read past the end")
		}
	})
}
