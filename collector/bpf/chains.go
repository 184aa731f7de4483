package bpf

import (
	"sync/atomic"

	"oprof/collector/unwind"
)

const chainsPerRing, chainDepth = 64, 126

// chain is an element of the map "chains"; see program/shared.h.
type chain struct {
	sp, count uint64
	addresses [chainDepth]uint64
}

// Chain appends to dst the frame-pointer chain that the program kept for a
// stack copy, if it kept one; see unwind.Regs.Chain. Call it for each of a
// ring's copies in turn, as they are drained.
func (u *Unwinder) Chain(dst []uint64, event, cpu int, regs *unwind.Regs) []uint64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	r := u.ringOf(event, cpu)
	if r == nil {
		return dst
	}
	// The program may be writing the slot after the last, which is the oldest.
	end := atomic.LoadUint64(&r.counts.chained)
	for i := max(r.chainsRead, end-min(end, chainsPerRing-1)); i < end; i++ {
		c := &r.chains[i%chainsPerRing]
		if c.sp != regs.SP() || c.addresses[0] != regs.PC {
			continue
		}
		found := append(dst, c.addresses[:min(c.count, chainDepth)]...)
		// The swap is a barrier: the count is read again only after the chain.
		atomic.SwapUint64(&r.chainsRead, i+1)
		if atomic.LoadUint64(&r.counts.chained)-i < chainsPerRing {
			return found
		}
		break
	}
	return dst
}
