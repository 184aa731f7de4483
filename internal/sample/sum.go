package sample

import "math/bits"

// Sum adds up the counts that have the same event, task, stack and CPU. The
// zero value is empty.
type Sum struct {
	Counts []Count // in order of first appearance
	// index is open-addressed and at most half full. It holds positions in
	// Counts, plus one. A map takes three times as long, for every count read.
	index []uint32
	// next is where to look first: counts mostly come in the order that they did before.
	next int
}

const minSumIndex = 64

// Add adds c to its like, or appends it, and returns its index in Counts.
func (s *Sum) Add(c *Count) int {
	if s.next >= len(s.Counts) || !alike(&s.Counts[s.next], c) {
		s.next = s.find(c)
	}
	total := &s.Counts[s.next]
	total.Samples += c.Samples
	total.Weight += c.Weight
	s.next++
	return s.next - 1
}

func alike(a, b *Count) bool {
	return a.Stack == b.Stack && a.Task == b.Task && a.CPU == b.CPU && a.Event == b.Event
}

// find returns the index of c's like, which it appends without samples if there is none.
func (s *Sum) find(c *Count) int {
	if 2*len(s.Counts) >= len(s.index) {
		s.index = make([]uint32, max(4*len(s.index), minSumIndex))
		for i := range s.Counts {
			*s.slot(&s.Counts[i]) = uint32(i + 1)
		}
	}
	slot := s.slot(c)
	if *slot == 0 {
		s.Counts = append(s.Counts, Count{Task: c.Task, Stack: c.Stack, CPU: c.CPU, Event: c.Event})
		*slot = uint32(len(s.Counts))
	}
	return int(*slot - 1)
}

// slot returns the index's entry for c, or the free one where it belongs.
func (s *Sum) slot(c *Count) *uint32 {
	mask := uint64(len(s.index) - 1)
	for i := Hash(uint64(c.Task)<<32|uint64(c.Stack), uint64(uint32(c.CPU))<<16|uint64(c.Event)); ; i++ {
		slot := &s.index[i&mask]
		if *slot == 0 || alike(&s.Counts[*slot-1], c) {
			return slot
		}
	}
}

// Reset empties the sum, and reuses the memory of its counts.
func (s *Sum) Reset() {
	if len(s.index) > 16*len(s.Counts)+minSumIndex {
		s.index = nil // clearing it each time would cost more than growing it again
	}
	clear(s.index)
	s.Counts = s.Counts[:0]
}

// Hash mixes two words for an open-addressed table.
func Hash(a, b uint64) uint64 {
	hi, lo := bits.Mul64(a^0x9e3779b97f4a7c15, b^0xd6e8feb86659fd93)
	return hi ^ lo
}
