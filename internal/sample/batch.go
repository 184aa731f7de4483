package sample

import "time"

// Indexes into the dictionaries of one [Batch]. They mean nothing in another.
type (
	EventID uint16
	ImageID uint32
	TaskID  uint32
	StackID uint32
)

// NoStack is the empty stack, the root of every prefix tree.
const NoStack StackID = 0

// Dropped stands for a PID, TID or CPU that was rolled up or not asked for.
const Dropped = -1

// Batch is a stretch of profile that stands alone: counts, and the
// dictionaries they refer to. The collector hands one over at each flush, and
// the store hands them back.
type Batch struct {
	Host   Host
	Events []Event
	Images []Image
	Tasks  []Task
	// Stacks is a prefix tree from the outermost frame inwards. Stacks[0] is
	// the root, and a parent always precedes its children.
	Stacks []Node
	Slices []Slice
	// Names holds the names written when the samples were sealed. Before that, it
	// has only those that the collector knows, and is nil if there are none.
	// Read it with [Batch.Name].
	Names map[Frame]Name
	// Numbered takes the place of Stacks and Names in a batch that was copied from one stored part.
	Numbered *NumberedStacks
	// Coarse says that each named frame stands for all that have its [Name.AppendFunctions].
	Coarse bool
}

// Node is the stack that Parent becomes when it calls Frame.
type Node struct {
	Frame  Frame
	Parent StackID
}

// NumberedStacks is a prefix tree that has each distinct frame once, with its name.
type NumberedStacks struct {
	Frames []Frame // the first is the root's, and means nothing
	Names  []Name  // parallel to Frames
	Nodes  []NumberedNode
}

// NumberedNode is a [Node] in a third of the space.
type NumberedNode struct {
	Frame  uint32 // an index into Frames
	Parent StackID
}

// Nodes returns the size of the tree, root included.
func (b *Batch) Nodes() int {
	if b.Numbered != nil {
		return len(b.Numbered.Nodes)
	}
	return len(b.Stacks)
}

// Node returns a stack's innermost frame and its parent.
func (b *Batch) Node(id StackID) Node {
	if n := b.Numbered; n != nil {
		return Node{n.Frames[n.Nodes[id].Frame], n.Nodes[id].Parent}
	}
	return b.Stacks[id]
}

// Name returns the stored name of a stack's innermost frame.
func (b *Batch) Name(id StackID) Name {
	if n := b.Numbered; n != nil {
		return n.Names[n.Nodes[id].Frame]
	}
	return b.Names[b.Stacks[id].Frame]
}

// Frames appends the frames of a stack to dst, innermost first.
func (b *Batch) Frames(dst []Frame, id StackID) []Frame {
	for ; id != NoStack; id = b.Node(id).Parent {
		dst = append(dst, b.Node(id).Frame)
	}
	return dst
}

// Host describes the sampled machine during one boot.
type Host struct {
	Name      string
	Arch      string // as GOARCH spells it
	Kernel    string // release
	BootID    string
	MachineID string // as in /etc/machine-id; empty if unknown
	CPUModel  string
	MHz       float64 // 0 if unknown
	CPUs      int
}

// Event is an event as it was really opened. A change of rate makes another.
type Event struct {
	Name        string // "cpu-clock", "INST_RETIRED", "instructions:u"
	Description string
	Measure     Measure
	Unit        string // of weights and readings: [Nanoseconds] or "count"
	UnitMask    uint64
	// Either Period or Frequency is set, unless the event is only counted.
	Period    uint64
	Frequency uint64
	Counted   bool   // has readings and no samples
	Precise   uint8  // the precise level obtained
	Unwinder  string // "bpf", "copy", "fp" or "none"; or one of [PerfChains] and its like
	// KernelDenied says that the kernel's share was asked for and is missing,
	// because the user was not allowed to sample it.
	KernelDenied bool
	// Pprof is set for a sample type of an imported pprof file. It is that file's
	// profile.proto without its samples.
	Pprof string
}

// The unwinders of the events in other profilers' files.
const (
	PerfChains = "perf fp"    // perf record -g
	PerfCopies = "perf dwarf" // perf record --call-graph dwarf
	PerfLeaves = "perf none"  // no callers
	AsImported = "imported"   // the stacks of a pprof or folded file
)

// HasCallers reports whether the event's samples were taken with their stacks.
func (e *Event) HasCallers() bool { return e.Unwinder != "none" && e.Unwinder != PerfLeaves }

// Measure is what an event's weights add up to.
type Measure uint8

// The measures.
const (
	Occurrences Measure = iota // cycles, faults, tracepoint hits
	CPUTime
	WaitTime
	WallTime // both together; only reports make it
)

// HasWaiting reports whether weights include waiting time.
func (m Measure) HasWaiting() bool { return m == WaitTime || m == WallTime }

// IsTime reports whether weights are nanoseconds of threads' time.
func (m Measure) IsTime() bool { return m != Occurrences }

// Nanoseconds is the unit of the clock events.
const Nanoseconds = "nanoseconds"

// Slice is what happened during Width from Start, by the wall clock. Several
// slices can cover one instant (two flushes in a second, a clock set back);
// they add up.
type Slice struct {
	Start   int64 // Unix seconds
	Width   int64 // seconds
	Counts  []Count
	Ledgers []Ledger
}

// Time returns the slice's start.
func (s *Slice) Time() time.Time { return time.Unix(s.Start, 0) }

// Cover widens the slice to take in another's time.
func (s *Slice) Cover(o *Slice) {
	start, end := o.Start, o.Start+o.Width
	if s.Width > 0 {
		start, end = min(start, s.Start), max(end, s.Start+s.Width)
	}
	s.Start, s.Width = start, end-start
}

// Count is the samples of one event in one stack of one task on one CPU.
type Count struct {
	Samples uint64
	Weight  uint64 // the sum of the samples' periods, in the event's unit
	Task    TaskID
	Stack   StackID
	CPU     int32 // or [Dropped]
	Event   EventID
}
