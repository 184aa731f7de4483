// Package record is what a source of samples hands to the resolver.
//
// A source yields records in the order of their times, which are CLOCK_MONOTONIC
// nanoseconds. A record is a *Clock, *Sample, *Ledger or Gap; one of perf's
// side-band records (Mmap, Comm, Fork, Exit, Cgroup, Ksymbol); or a note from the
// BPF program, such as a *bpf.CodeNote. Samples keep their order against
// side-band records, but not against each other.
package record

import (
	"oprof/collector/unwind"
	"oprof/internal/sample"
)

// Handler takes one record. A record that is a pointer, and all that it points
// to, is valid only during the call. The handler may change the record's fields,
// but its slices may lie in a ring, which cannot be written.
type Handler func(time uint64, record any)

// Activity is what the resolver reports after a round of records, so that a live
// source knows how long it may sleep.
type Activity struct {
	// Holding says that samples wait for the machine's answers.
	Holding bool
	// Polling says that a kind of code looks for changes of which no record tells.
	Polling bool
	// NewCode is the last time that a living process mapped a file, or that a
	// file's content was learnt.
	NewCode uint64
	// Unread says that a living process has just mapped its program, or a file
	// with no name, and that no sample has touched that file yet. If the file may be
	// in that process's reach alone, earlier processes' samples do not count.
	Unread bool
	// ContainerStarting says that a container's cgroup has just been made.
	ContainerStarting bool
	// Fleeting says that programs may be gone as soon as they end, as some lately were.
	Fleeting bool
}

// Clock opens each round of records. Its time is the one up to which the
// source is about to read.
type Clock struct {
	// WallOffset turns a record's time into Unix nanoseconds.
	WallOffset int64
	// The events were enabled from Since until Until. No two rounds overlap.
	Since, Until uint64
}

// Gap says that side-band records may be missing up to a time.
type Gap struct{ Until uint64 }

// Ledger adds to an event's account whatever is not a sample in hand: losses,
// throttling and counter readings. Lost samples count as taken, too.
type Ledger = sample.Ledger

// Sample is a PERF_RECORD_SAMPLE, however its stack was obtained.
type Sample struct {
	Weight uint64 // the period that it stands for
	Cgroup uint64 // the ID from PERF_SAMPLE_CGROUP, or 0
	Owner  Owner
	// PID is 0 for the idle loop and for threads outside the PID namespace, and
	// negative for a process that has been reaped.
	PID, TID int32
	CPU      int32
	Event    sample.EventID

	// Guest says that the CPU was running a virtual machine.
	Guest bool
	// Kernel holds the sampled address and then return addresses.
	Kernel []uint64
	// User holds, innermost first, addresses that lie inside the calls.
	User   []uint64
	Origin Origin
	// Cut is the reason why User does not reach the thread's outermost frame.
	Cut sample.Cut
	// Serial is that of the process.Space with which BPF walked the stack, which
	// calls it the generation. It is 0 for a walk that used none.
	Serial uint32
	// Copy is set while the user stack is still to be unwound: all of it, or the
	// part beyond User.
	Copy    *StackCopy
	Runtime Runtime
	// PreciseIP, if not 0, replaces the innermost user address. A precise event
	// reports an earlier instruction than the one in its registers.
	PreciseIP uint64
}

// Owner is the real user of a thread. Only BPF tells it.
type Owner struct {
	UID   uint32
	Known bool
}

// Origin says what produced a sample's user addresses.
type Origin uint8

// The origins.
const (
	Unwound       Origin = iota // the collector's walker, or no walk at all
	BPF                         // the BPF program
	FramePointers               // PERF_SAMPLE_CALLCHAIN
)

// StackCopy is PERF_SAMPLE_REGS_USER and PERF_SAMPLE_STACK_USER.
type StackCopy struct {
	Regs  unwind.Regs
	Stack []byte
}

// Runtime is the frames of a thread's interpreter, which BPF reads beside its
// native stack.
type Runtime struct {
	Language sample.Kind
	Frames   []RuntimeFrame // innermost first
	// SPs holds the low half of the stack pointer of each frame in Sample.User.
	SPs []uint32
	// Cut is the reason why Frames does not reach the outermost.
	Cut sample.Cut
}

// RuntimeFrame is a frame that is no address.
type RuntimeFrame struct {
	// ID says which code it runs, to the kind of code that knows. It is 0 if that
	// could not be read.
	ID          uint64
	Instruction int32
	// Marker, unless 0, is the low half of an address in the native frame that
	// runs this frame and the unmarked ones before it.
	Marker uint32
}
