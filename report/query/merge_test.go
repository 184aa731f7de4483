package query

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"oprof/internal/sample"
	"oprof/internal/testenv/property"
	"oprof/store"
	"oprof/symbolize"
)

func TestMergingKeepsTheBetterName(t *testing.T) {
	symbol := sample.Name{Lines: []sample.Line{{Function: "work"}}}
	source := sample.Name{Lines: []sample.Line{{Function: "work", File: "a.c"}}}
	for _, coarse := range []bool{false, true} {
		for _, names := range [][]sample.Name{{symbol, source}, {source, symbol}} {
			sum := newTotal(sample.Keep{}, coarse, maxCounts)
			for _, name := range names {
				b := randomBatch(rand.New(rand.NewPCG(1, 1)), 0, 1, 1)
				b.Names = map[sample.Frame]sample.Name{b.Stacks[1].Frame: name}
				b.Numbered = numberedStacks(b)
				sum.add(b)
			}
			if sites := sum.finish().Sites[1:]; len(sites) != 1 || sites[0].Lines[0].File != "a.c" {
				t.Errorf("%v became %v", names, sites)
			}
		}
	}
}

// deployedBatch is ten minutes of one build of a service, in one container. Each
// build has its functions at other offsets.
func deployedBatch(rng *rand.Rand, build int, start int64) *sample.Batch {
	b := sample.NewBuilder(sample.Host{CPUs: 4})
	event := b.Event(sample.Event{Name: "cycles", Unit: "count", Frequency: 99})
	image := b.Image(sample.Image{Key: fmt.Sprint(build), Path: "/bin/shop"})
	for minute := range int64(10) {
		slice := sample.Slice{Start: start + 60*minute, Width: 1}
		for range 20 {
			stack := sample.NoStack
			for range 1 + rng.IntN(4) {
				stack = b.Push(stack, sample.Frame{Image: image, Offset: 1000*uint64(build) + rng.Uint64N(12)})
			}
			task := sample.Task{PID: 7, TID: 7, Comm: fmt.Sprint("worker", rng.IntN(2)), Exe: "/bin/shop", Container: fmt.Sprint(build)}
			n := 1000 + rng.Uint64N(1000)
			slice.Counts = append(slice.Counts, sample.Count{Samples: n, Weight: 3 * n, Task: b.Task(task), Stack: stack, Event: event})
			slice.Ledger(event).Taken += n
		}
		b.Slices = append(b.Slices, slice)
	}
	return &b.Batch
}

// nameDeployed gives a function four offsets, and inlines another at the last of them.
func nameDeployed(_ sample.Image, offsets []uint64, _ []sample.Name) (names []sample.Name) {
	for _, offset := range offsets {
		lines := []sample.Line{{Function: fmt.Sprint("f", offset%1000/4), File: "shop.c", Line: int32(offset)}}
		if offset%4 == 3 {
			lines = append([]sample.Line{{Function: "inlined", File: "shop.h"}}, lines...)
		}
		names = append(names, sample.Name{Address: offset, Entry: offset &^ 3, Lines: lines})
	}
	return names
}

// deployedReader returns a reader of some builds, each sealed on its own, a day apart.
func deployedReader(t *testing.T, builds int) *Reader {
	dir, rng := t.TempDir(), rand.New(rand.NewPCG(1, 1))
	w, err := store.OpenWriter(dir, store.Options{})
	for build := 0; build < builds && err == nil; build++ {
		err = w.Append(deployedBatch(rng, build, now.Unix()+int64(build)*86400))
	}
	if err != nil || w.Close() != nil || store.Maintain(dir, store.Policy{Now: now}, nameDeployed, nil) != nil {
		t.Fatal("the store could not be written: ", err)
	}
	reader, err := Open(dir, symbolize.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return reader
}

// byCallPath spells a profile by group and by the functions on each stack.
func byCallPath(p *Profile, keys Keys) map[string][2]uint64 {
	sums := map[string][2]uint64{}
	groups, groupOf := p.GroupBy(keys)
	for c := range p.Counts {
		key := groups[groupOf(c)].Name()
		for _, site := range p.Path(nil, c.Stack) {
			for _, line := range p.Sites[site].Lines {
				key += " " + line.Function
			}
		}
		sums[key] = [2]uint64{sums[key][0] + c.Samples, sums[key][1] + c.Weight}
	}
	return sums
}

func TestCoarseProfilesEqualFineOnesByFunction(t *testing.T) {
	reader := deployedReader(t, 3)
	property.Check(t, func(t *rapid.T) {
		seconds := func(label string) time.Duration {
			return time.Duration(rapid.IntRange(0, 600).Draw(t, label)) * time.Second
		}
		sel := Selection{
			Since: now.Add(seconds("since")), Until: now.Add(48*time.Hour + seconds("until")),
			GroupBy: rapid.SampledFrom([]Keys{nil, {ByContainer}, {ByThread}, {ByImage}}).Draw(t, "keys"),
			Comms:   rapid.SampledFrom([][]string{nil, nil, {"worker1"}}).Draw(t, "comms"),
		}
		keep := rapid.SampledFrom([]store.Detail{0, store.Stacks}).Draw(t, "keep")
		fine, err1 := reader.Load(sel, keep)
		sel.Coarse = true
		coarse, err2 := reader.Load(sel, keep)
		if err1 != nil || err2 != nil {
			t.Fatal(err1, err2)
		}
		if got, want := byCallPath(coarse, sel.GroupBy), byCallPath(fine, sel.GroupBy); !maps.Equal(got, want) {
			t.Fatalf("got %v\nwant %v", got, want)
		}
		if len(coarse.Sites) > 1+3*2 || coarse.Series[0] != fine.Series[0] {
			t.Fatalf("3 functions have %d sites, and the series is %+v, not %+v", len(coarse.Sites), coarse.Series, fine.Series)
		}
	})
}

func TestBoundedLoadOfManyBuildsGivesUpAddresses(t *testing.T) {
	reader := deployedReader(t, 4)
	fine, err1 := reader.Load(Selection{}, store.Stacks)
	bounded, err2 := reader.loadBounded(&Selection{}, 300)
	if err1 != nil || err2 != nil {
		t.Fatal(err1, err2)
	}
	if got, want := byCallPath(bounded, nil), byCallPath(fine, nil); !maps.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
	if notes := strings.Join(bounded.Notes, "\n"); !strings.Contains(notes, "addresses, line numbers and all labels but exe were dropped") {
		t.Errorf("the notes are %q", notes)
	}
}
