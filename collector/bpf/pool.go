package bpf

import (
	"cmp"
	"slices"
)

// span is a run of an array's elements.
type span struct{ start, size uint32 }

// pool holds the free parts of an array in order, no two of them adjacent.
type pool []span

func newPool(size uint32) pool { return pool{{0, size}} }

// take removes size elements from the smallest part that has them, which keeps
// large parts for large tables.
func (p *pool) take(size int) (span, bool) {
	best := -1
	for i, free := range *p {
		if int(free.size) >= size && (best < 0 || free.size < (*p)[best].size) {
			best = i
		}
	}
	if best < 0 {
		return span{}, false
	}
	free := &(*p)[best]
	taken := span{free.start, uint32(size)}
	*free = span{free.start + taken.size, free.size - taken.size}
	if free.size == 0 {
		*p = slices.Delete(*p, best, best+1)
	}
	return taken, true
}

func (p *pool) give(s span) {
	first, _ := slices.BinarySearchFunc(*p, s, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	last := first
	if last < len(*p) && (*p)[last].start == s.start+s.size {
		s.size += (*p)[last].size
		last++
	}
	if first > 0 && (*p)[first-1].start+(*p)[first-1].size == s.start {
		first--
		s = span{(*p)[first].start, (*p)[first].size + s.size}
	}
	*p = slices.Replace(*p, first, last, s)
}
