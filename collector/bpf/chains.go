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

type chainStore struct {
	chains     []chain
	chainsRead []uint64 // by ring
}

// Chain appends to dst the frame-pointer chain that the program kept for a
// stack copy, if it kept one; see unwind.Regs.Chain. Call it for each of a
// ring's copies in turn, as they are drained.
func (u *Unwinder) Chain(dst []uint64, event, cpu int, regs *unwind.Regs) []uint64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	ring := event*u.cpus + cpu
	if ring >= len(u.chainsRead) {
		return dst
	}
	// The program may be writing the slot after the last, which is the oldest.
	written := u.ringCounter(ring, chained)
	end := atomic.LoadUint64(written)
	for i := max(u.chainsRead[ring], end-min(end, chainsPerRing-1)); i < end; i++ {
		c := &u.chains[ring*chainsPerRing+int(i%chainsPerRing)]
		if c.sp != regs.SP() || c.addresses[0] != regs.PC {
			continue
		}
		u.chainsRead[ring] = i + 1
		found := append(dst, c.addresses[:min(c.count, chainDepth)]...)
		// The addition is a barrier: the count is read again only after the chain.
		if atomic.AddUint64(&u.chainsRead[ring], 0); atomic.LoadUint64(written)-i < chainsPerRing {
			return found
		}
		break
	}
	return dst
}
