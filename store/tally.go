package store

import (
	"math/bits"

	"oprof/internal/sample"
)

// tally adds up counts that differ only in their figures.
type tally struct {
	counts []sample.Count
	// index is open-addressed and at most half full. It holds positions in
	// counts, plus one. A map takes three times as long, for every count read.
	index []uint32
}

const minTallyIndex = 64

func (t *tally) add(c *sample.Count) {
	if 2*len(t.counts) >= len(t.index) {
		t.index = make([]uint32, max(4*len(t.index), minTallyIndex))
		for i := range t.counts {
			*t.slot(&t.counts[i]) = uint32(i + 1)
		}
	}
	slot := t.slot(c)
	if *slot == 0 {
		t.counts = append(t.counts, *c)
		*slot = uint32(len(t.counts))
		return
	}
	sum := &t.counts[*slot-1]
	sum.Samples += c.Samples
	sum.Weight += c.Weight
}

func (t *tally) slot(c *sample.Count) *uint32 {
	hi, lo := bits.Mul64((uint64(c.Task)<<32|uint64(c.Stack))^0x9e3779b97f4a7c15, (uint64(uint32(c.CPU))<<16|uint64(c.Event))^0xd6e8feb86659fd93)
	mask := uint64(len(t.index) - 1)
	for i := hi ^ lo; ; i++ {
		slot := &t.index[i&mask]
		if *slot == 0 {
			return slot
		}
		if o := &t.counts[*slot-1]; o.Stack == c.Stack && o.Task == c.Task && o.CPU == c.CPU && o.Event == c.Event {
			return slot
		}
	}
}

// reset empties the tally, and reuses the memory of its counts.
func (t *tally) reset() {
	if len(t.index) > 16*len(t.counts)+minTallyIndex {
		t.index = nil // clearing it each time would cost more than growing it again
	}
	clear(t.index)
	t.counts = t.counts[:0]
}
