package part

import "oprof/internal/sample"

// Tally adds up counts that differ only in their figures.
type Tally struct {
	Counts []sample.Count
	// index is open-addressed and at most half full. It holds positions in
	// Counts, plus one. A map takes three times as long, for every count read.
	index []uint32
}

const minTallyIndex = 64

// Add adds c to an equal count, or appends it.
func (t *Tally) Add(c *sample.Count) {
	if 2*len(t.Counts) >= len(t.index) {
		t.index = make([]uint32, max(4*len(t.index), minTallyIndex))
		for i := range t.Counts {
			*t.slot(&t.Counts[i]) = uint32(i + 1)
		}
	}
	slot := t.slot(c)
	if *slot == 0 {
		t.Counts = append(t.Counts, *c)
		*slot = uint32(len(t.Counts))
		return
	}
	sum := &t.Counts[*slot-1]
	sum.Samples += c.Samples
	sum.Weight += c.Weight
}

func (t *Tally) slot(c *sample.Count) *uint32 {
	mask := uint64(len(t.index) - 1)
	for i := mix(uint64(c.Task)<<32|uint64(c.Stack), uint64(uint32(c.CPU))<<16|uint64(c.Event)); ; i++ {
		slot := &t.index[i&mask]
		if *slot == 0 {
			return slot
		}
		if o := &t.Counts[*slot-1]; o.Stack == c.Stack && o.Task == c.Task && o.CPU == c.CPU && o.Event == c.Event {
			return slot
		}
	}
}

// Reset empties the tally, and reuses the memory of its counts.
func (t *Tally) Reset() {
	if len(t.index) > 16*len(t.Counts)+minTallyIndex {
		t.index = nil // clearing it each time would cost more than growing it again
	}
	clear(t.index)
	t.Counts = t.Counts[:0]
}
