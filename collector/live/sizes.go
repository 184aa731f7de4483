package live

import (
	"cmp"
	"math/bits"
	"os"
	"time"
)

const (
	// A stack copy takes its full size in a ring however little of it is used.
	// The smaller holds 99.4% of a C++ compiler's stacks and serves beside the
	// BPF unwinder; the larger holds 99.7%.
	occasionalCopy = 32 << 10
	constantCopy   = 48 << 10
	// chainBytes is a generous size for a sample without a copy.
	chainBytes = 320
	// unknownRate is assumed for an event with a period that is not a clock's.
	unknownRate = 4000

	// maxRingBytes bounds all rings together, unless each is as small as it can be.
	maxRingBytes = 256 << 20
	minRing      = 32 << 10
)

// sizeRings gives each event the ring that it wants, within maxRingBytes.
func (s *Source) sizeRings(cpus int) {
	s.sidebandSize = 512 << 10
	if cpus > 16 {
		s.sidebandSize /= 2
	}
	for _, st := range s.streams[:len(s.cfg.Events)] {
		st.ringSize = st.wantedRing()
	}
	for s.ringBytes(cpus) > maxRingBytes && s.shrinkRings() {
	}
}

func (s *Source) ringBytes(cpus int) int64 {
	sampledCPUs := cpus
	if s.cfg.CPUs != nil {
		sampledCPUs = len(s.cfg.CPUs)
	}
	total := int64(cpus) * int64(s.sidebandSize)
	for _, st := range s.streams {
		total += int64(sampledCPUs) * int64(st.ringSize)
	}
	return total
}

// shrinkRings halves the ring that can best spare it, or returns false.
func (s *Source) shrinkRings() bool {
	smallest := max(minRing, os.Getpagesize())
	largest := &s.sidebandSize
	for _, st := range s.streams {
		// Samples need more room than side-band records.
		if st.ringSize > max(*largest, 2*s.sidebandSize) || *largest <= smallest && st.ringSize > smallest {
			largest = &st.ringSize
		}
	}
	if *largest <= smallest {
		return false
	}
	*largest /= 2
	return true
}

// wantedRing returns a ring size that lasts through a pause of the collector:
// a few seconds of chains, or a quarter of a second of copies.
func (s *stream) wantedRing() int {
	rate := cmp.Or(s.frequency, unknownRate)
	if s.isClock() {
		rate = max(1, uint64(time.Second)/s.period)
	}
	size, limit := 3*rate*chainBytes, uint64(4<<20)
	if s.unwinder.NeedsTables() {
		size, limit = max(rate/4, 32)*occasionalCopy, 8<<20
	}
	// A tracepoint or a breakpoint can fire hundreds of times before the
	// collector has had a turn on a CPU.
	if s.unwinder == UnwindCopy && s.frequency == 0 && !s.isClock() {
		limit = 16 << 20
	}
	return max(1<<bits.Len64(min(size, limit)-1), 64<<10, os.Getpagesize())
}

// copySize leaves room for sixteen copies in a ring that had to be small.
func (s *stream) copySize() int {
	size := constantCopy
	if s.unwinder == UnwindBPF {
		size = occasionalCopy
	}
	return min(size, max(s.ringSize/16, 8<<10))
}
