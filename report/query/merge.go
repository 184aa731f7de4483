package query

import (
	"errors"
	"fmt"

	"oprof/internal/sample"
)

// The most that one profile holds. A count takes about 60 bytes here and 600
// as a pprof sample, and a node of the stack tree about 40.
const (
	maxCounts = 4 << 20
	maxNodes  = 16 << 20
)

// errTooDetailed ends a scan that has outgrown the counts allowed to it.
var errTooDetailed = errors.New(
	"the selection holds too many distinct samples for one report: choose a shorter window or one program")

// total adds the batches of a scan into one batch with one slice.
type total struct {
	keep      sample.Keep
	maxCounts int
	begun     bool
	// first waits unmerged: if no other batch follows, it is the total, and its
	// stacks need no copying.
	first *sample.Batch

	out   *sample.Builder
	slice sample.Slice
	sum   sample.Sum
}

func newTotal(keep sample.Keep, maxCounts int) *total {
	return &total{keep: keep, maxCounts: maxCounts, out: sample.NewBuilder(sample.Host{})}
}

// add takes a batch from a scan with no step, whose one slice has each count
// once. exact says that it has no more detail than is kept, and no unused stack.
func (t *total) add(b *sample.Batch, exact bool) error {
	waits := exact && !t.begun && len(b.Slices[0].Counts) <= t.maxCounts
	t.begun = true
	if waits {
		t.first = b
		return nil
	}
	if first := t.first; first != nil {
		t.first = nil
		if err := t.merge(first); err != nil {
			return err
		}
	}
	return t.merge(b)
}

// begin adds a batch's time and ledgers, and returns the merger for the rest.
func (t *total) begin(b *sample.Batch) *sample.Merger {
	t.out.Host = b.Host
	m := sample.NewMerger(t.out, b, t.keep)
	slice := &b.Slices[0]
	t.slice.Cover(slice)
	for i := range slice.Ledgers {
		m.AddLedger(&t.slice, &slice.Ledgers[i])
	}
	return m
}

func (t *total) merge(b *sample.Batch) error {
	m := t.begin(b)
	first := len(t.out.Images) == 0
	if first {
		// Its images keep their IDs, so its names need no copying.
		for id := range b.Images {
			m.Image(sample.ImageID(id))
		}
		t.out.Names = b.Names
	}
	counts := b.Slices[0].Counts
	for i := range counts {
		m.AddCount(&t.sum, &counts[i])
		if len(t.sum.Counts) > t.maxCounts {
			return errTooDetailed
		}
	}
	if len(t.out.Stacks) > maxNodes {
		return fmt.Errorf("the selected stacks hold more than %d million distinct calls: "+
			"choose a shorter window or one program, or use -l, which needs no stacks", maxNodes>>20)
	}
	if !first {
		for frame, name := range b.Names {
			m.AddName(frame, name)
		}
	}
	return nil
}

// finish returns the total. It has only the events that have a ledger or a count.
func (t *total) finish() *sample.Batch {
	t.slice.Counts = t.sum.Counts
	if b := t.first; b != nil {
		m := t.begin(&sample.Batch{Host: b.Host, Events: b.Events, Slices: b.Slices})
		t.slice.Counts = b.Slices[0].Counts
		for i := range t.slice.Counts {
			c := &t.slice.Counts[i]
			c.Event = m.Event(c.Event)
		}
		t.out.Images, t.out.Tasks, t.out.Stacks, t.out.Names = b.Images, b.Tasks, b.Stacks, b.Names
	}
	b := t.out.Batch // without the builder's indexes
	b.Slices = []sample.Slice{t.slice}
	return &b
}
