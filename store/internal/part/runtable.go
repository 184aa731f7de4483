package part

import "oprof/internal/sample"

// runTable finds a stack among the totals of one run, for every count that is
// encoded. A table for each run keeps those of busy programs in the CPU's cache,
// where one for all would scatter them among those of short-lived containers.
type runTable struct {
	slots  []runSlot // open-addressed, and at most half full
	totals []runTotal
}

type runSlot struct {
	stack   sample.StackID // plus one; 0 in a free slot
	rank    uint32         // until the run has been ranked, an index into totals
	summary uint32         // the index of the total in the summary that it goes into
}

type runTotal struct {
	samples, weight uint64
	stack           sample.StackID
}

// slot returns the entry for a stack, or the free one where it belongs.
func (t *runTable) slot(stack sample.StackID) *runSlot {
	mask := uint64(len(t.slots) - 1)
	for i := sample.Hash(uint64(stack), 0); ; i++ {
		if s := &t.slots[i&mask]; s.stack == 0 || s.stack == stack+1 {
			return s
		}
	}
}

func (t *runTable) add(c *sample.Count) {
	if old := t.slots; 2*len(t.totals) >= len(old) {
		t.slots = make([]runSlot, max(2*len(old), 4))
		for _, s := range old {
			if s.stack != 0 {
				*t.slot(s.stack - 1) = s
			}
		}
	}
	slot := t.slot(c.Stack)
	if slot.stack == 0 {
		slot.stack, slot.rank = c.Stack+1, uint32(len(t.totals))
		t.totals = append(t.totals, runTotal{stack: c.Stack})
	}
	total := &t.totals[slot.rank]
	total.samples += c.Samples
	total.weight += c.Weight
}
