package unwind

import (
	"slices"

	"oprof/internal/sample"
)

// chainBeyond returns the part of the frame-pointer chain that lies past the
// current frame, or nothing if the chain does not pass through it. The chain
// began at the frame pointer first, and this frame's is fp.
func (w *walker) chainBeyond(first, fp uint64, knewFP bool) []uint64 {
	for i, link, ok := 1, first, knewFP; ok && i < len(w.Chain); i++ {
		if link == fp {
			return w.Chain[i:]
		}
		link, ok = w.load(link)
	}
	// On arm64 the first link lies just below the stack pointer, outside the copy.
	if w.arch.arm && first == w.base-8 {
		if i := slices.Index(w.Chain, w.PC); i > 0 {
			return w.Chain[i+1:]
		}
	}
	return nil
}

// followChain appends up to depth callers from a goroutine's frame-pointer
// chain, as Walk does. The stack is whole only if the tables say that the last
// is outermost.
func (w *walker) followChain(dst, chain []uint64, space Space, depth int) ([]uint64, sample.Cut, bool) {
	for n, ra := range chain {
		pc := ra&w.arch.AddressMask - 1
		table, offset, kind := space.Code(pc)
		switch {
		case kind == Pending:
			return dst, sample.Whole, false
		case kind != Tabled:
			return dst, sample.CutCopy, true
		case n == depth:
			return dst, sample.CutDepth, true
		}
		switch r := table.lookup(offset); {
		case r.Kind == outermost, r.Kind == goMcall:
			return append(dst, pc), sample.Whole, true
		case r.Kind != offsets || r.Flags&interrupted != 0:
			// Beyond a signal or a callback, frames may keep no pointer.
			return dst, sample.CutCopy, true
		}
		dst = append(dst, pc)
	}
	return dst, sample.CutCopy, true
}
