package record

import "oprof/internal/sample"

// Wait reports on one thread: the scheduler's totals for it, and where it waits.
// A blocked thread is reported again when it has run or changed its state, and
// otherwise about once a minute. It comes as a pointer.
type Wait struct {
	// Sample has the thread's numbers and cgroup, and with HasStack its stack.
	Sample
	HasStack bool
	// Provisional says that a better stack may follow for the same wait.
	Provisional bool
	Ended       bool

	ID      uint64 // of the thread, through exec and never reused
	Started uint64
	// The totals since the thread started. The times are nanoseconds.
	Ran, Queued      uint64
	Sleeps, Switches uint64

	Sign WaitSign
	// Since is when a blocked thread left its CPU or a queued one joined its queue, or 0 if that is not known.
	Since uint64
	// Seen holds how often a timer has found each sign since the last report.
	Seen []SignCount
}

// WaitSign is what can be told of a wait without its stack: the facts, and the
// place of the system call. program/scheduler.h in package bpf gives the layout.
type WaitSign uint64

// SignOf returns the sign of a wait whose system call is at pc.
func SignOf(w sample.Wait, pc uint64) WaitSign {
	sign := WaitSign(w.State) | WaitSign(w.Call)<<16 | WaitSign(pc)<<32
	if w.IO {
		sign |= 1 << 8
	}
	return sign
}

// State returns the thread's state.
func (s WaitSign) State() sample.WaitState { return sample.WaitState(s) }

// Facts returns the part of the sign that is stored.
func (s WaitSign) Facts() sample.Wait {
	return sample.Wait{State: s.State(), IO: s>>8&1 != 0, Call: uint16(s >> 16)}
}

// SignCount is how often a sign was seen.
type SignCount struct {
	Sign  WaitSign
	Count uint32
}

// Sweep ends a visit to all threads. Those that had no [Wait] since Begun were
// then as they were last reported.
type Sweep struct{ Begun uint64 }
