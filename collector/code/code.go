// Package code is the seam between the resolver and the kinds of code that a
// stack can pass through. Each kind is a package below this one: native ELF
// code, the kernel, CPython, HotSpot, and JIT code that a perf map or jitdump describes.
//
// A kind has up to three lifetimes:
//
//   - A file. To learn from ELF files, register a [files.Reader] with
//     [Env.Files]. It is asked once for each distinct content, on a worker.
//   - A process. Keep state by [process.Process] from its first frame on, and
//     free it in Detach.
//   - A frame. Resolve turns one frame of one sample into stored frames.
//
// Every method runs on the resolver's goroutine, and none may block. Whatever
// needs the machine goes through [machine.Ask]; until the answer has come,
// Resolve returns [Wait] and the resolver holds the sample.
//
// The resolver caches whole stacks. A kind keeps that cache right by answering
// [Volatile] for a frame whose meaning depends on the sample's time, and by
// changing its Version when earlier [Resolved] answers may no longer hold.
//
// To add a kind, embed [Base], write Resolve, and add its constructor to the
// list in collector/kinds.go. toy_test.go has a whole one, with its test.
package code

import (
	"oprof/collector/bpf"
	"oprof/collector/files"
	"oprof/collector/machine"
	"oprof/collector/process"
	"oprof/collector/record"
	"oprof/collector/unwind"
	"oprof/collector/warnings"
	"oprof/internal/sample"
)

// Kind is one kind of code.
type Kind interface {
	// Resolve adds to out the frames that f stands for, innermost first: usually
	// one, several for inlined code. The kinds are asked in turn until one does
	// not answer [Declined].
	Resolve(s *Sample, f *Frame, out *Stack) Result
	// Version changes whenever a frame that was Resolved may now mean something else.
	Version() uint64
	// Apply shows the kind each side-band record, note and [record.Gap], after the
	// process table has seen it.
	Apply(record any)
	// Detach says that a process has exited or called exec, and that none of its
	// samples is still held.
	Detach(p *process.Process)
	// EndRound follows each round of records. It returns true to have the next
	// round come soon, because the kind polls for something.
	EndRound() (polling bool)
	// Flushed reports whether the image cache has all that names the samples
	// taken up to time t. If not, the kind sees to it, and is asked again.
	Flushed(t uint64) bool
	// Close frees what the kind holds.
	Close()
}

// Result is a kind's answer for one frame.
type Result uint8

// The results. From Resolved on each is less lasting than the one before, so the
// greatest of a stack's results is the stack's.
const (
	Declined Result = iota // the frame is not of this kind
	Resolved               // the same frame in the same address space will mean the same
	Volatile               // it may mean something else in the next sample
	Wait                   // an answer is on its way; not allowed for an overdue sample
)

// Base does nothing for every method of [Kind] but Resolve.
type Base struct{}

// Version implements [Kind].
func (Base) Version() uint64 { return 0 }

// Apply implements [Kind].
func (Base) Apply(any) {}

// Detach implements [Kind].
func (Base) Detach(*process.Process) {}

// EndRound implements [Kind].
func (Base) EndRound() bool { return false }

// Flushed implements [Kind].
func (Base) Flushed(uint64) bool { return true }

// Close implements [Kind].
func (Base) Close() {}

// Env is what a kind is given to work with.
type Env struct {
	Machine  machine.Machine
	Queue    *machine.Queue
	Files    *files.Set
	Cache    machine.ImageCache
	Warnings *warnings.List
	Unwinding
	// Anonymous says how to unwind through anonymous code: by frame pointers, unless
	// a kind that knows better has replaced this.
	Anonymous func(thread *process.Thread, m *process.Mapping) unwind.CodeKind
	// CodeCache, unless nil, gives the range that a process's JVM has reserved for
	// code, if BPF can walk it. It is published in place of the mappings within it.
	CodeCache func(p *process.Process) (bpf.Mapping, bool)
}

// Unwinding says how user stacks are obtained.
type Unwinding struct {
	// Depth is the most frames in a stack; 0 for the sampled address alone.
	Depth int
	// TableBudget is the bytes of unwind tables to hold; 0 if none are needed.
	TableBudget int
	// BPF is the unwinder in the kernel, or nil.
	BPF *bpf.Unwinder
}

// Awaits reports whether s should be held for the answer to r.
func (e *Env) Awaits(s *Sample, r *machine.Request) bool { return !s.Overdue && e.Queue.Pending(r) }

// Sample is the sample that a frame belongs to.
type Sample struct {
	Time   uint64
	Thread *process.Thread
	// Space is the process's mappings as they were at Time.
	Space *process.Space
	// Overdue says that the sample can be held no longer.
	Overdue bool
	// NotBefore may be set by a kind that answers [Wait] because time must pass. While
	// its process lives, the sample is not tried again until then.
	NotBefore uint64
}

// Frame is one entry of a sampled stack.
type Frame struct {
	// Address is the sampled instruction, or in a caller lies inside the call.
	Address uint64
	// Kernel is set for a kernel address.
	Kernel bool
	// Mapping holds a user address, and is nil otherwise. View is what it held.
	Mapping *process.Mapping
	files.View
	// Language is not 0 for a frame that is no address. ID and Instruction are
	// then those of its [record.RuntimeFrame].
	Language    sample.Kind
	ID          uint64
	Instruction int32
}

// Stack collects the frames of one sample, innermost first.
type Stack struct {
	Frames []sample.Frame

	// Uncounted holds the positions of the frames that do not count towards the depth limit.
	Uncounted []int

	batch *sample.Builder
	kinds uint32 // a bit for each sample.Kind among the frames
	// Neighbouring frames mostly share their image.
	image   sample.Image
	imageID sample.ImageID
}

// Reset empties the stack. Its images go into batch; with nil, frames are discarded.
func (s *Stack) Reset(batch *sample.Builder) {
	*s = Stack{Frames: s.Frames[:0], Uncounted: s.Uncounted[:0], batch: batch}
}

// Add appends a frame at an offset in an image.
func (s *Stack) Add(image sample.Image, offset uint64) {
	if s.batch == nil {
		s.image = image
		return
	}
	if len(s.Frames) == 0 || image != s.image {
		s.image, s.imageID = image, s.batch.Image(image)
	}
	s.kinds |= 1 << image.Kind
	s.Frames = append(s.Frames, sample.Frame{Kind: image.Kind, Image: s.imageID, Offset: offset})
}

// AddNamed appends a frame whose name is known already, and is stored with it.
func (s *Stack) AddNamed(image sample.Image, offset uint64, line sample.Line) {
	s.Add(image, offset)
	if s.batch == nil {
		return
	}
	if s.batch.Names == nil {
		s.batch.Names = map[sample.Frame]sample.Name{}
	}
	frame := s.Frames[len(s.Frames)-1]
	if _, ok := s.batch.Names[frame]; !ok {
		s.batch.Names[frame] = sample.Name{Lines: []sample.Line{line}}
	}
}

// LastImage returns the image of the frame that was added last.
func (s *Stack) LastImage() sample.Image { return s.image }

// EndsIn reports whether the frame that was added last is in an image.
func (s *Stack) EndsIn(image sample.Image) bool { return len(s.Frames) > 0 && image == s.image }

// Has reports whether some frame is of a kind.
func (s *Stack) Has(kind sample.Kind) bool { return s.kinds>>kind&1 != 0 }

// Unwinder is the kind that can walk a copy of a user stack.
type Unwinder interface {
	// Unwind appends the stack's addresses to dst. It returns false if s must be held.
	Unwind(dst []uint64, s *Sample, stack *record.StackCopy) (addresses []uint64, cut sample.Cut, ok bool)
	// Derived reports whether a frame's caller was found by a rule derived from machine code.
	Derived(f *Frame) bool
	// Called reports whether caller made a call that can have led to callee.
	Called(s *Sample, caller, callee *Frame) (bool, Result)
}

// Preparer is a kind that must know a process before its first sample, as a stack copy would not do.
type Preparer interface {
	// Prepare is called before sampling begins, for each running process and in each
	// round, until it reports that it is ready.
	Prepare(p *process.Process) (ready bool)
}

// Interpreter is a kind whose frames BPF reads beside the native stack.
type Interpreter interface {
	// Mark gives markers to runtime frames that came with none. user is the native
	// stack. It returns false if s must be held.
	Mark(s *Sample, user []uint64, runtime *record.Runtime) bool
}

// Inspector is the kind that can tell from a kernel call chain what a CPU was doing.
type Inspector interface {
	// Inspect returns false if s must be held.
	Inspect(s *Sample, chain []uint64) (c Context, ok bool)
}

// Context is what a CPU was doing in the kernel.
type Context uint8

// The contexts.
const (
	Unknown   Context = iota // the kernel's symbols are not to be had
	InThread                 // a system call, a fault or an interrupt, on a thread's time
	InTransit                // exec or exit: the user registers belong to a program that is no more
	Idle                     // the idle loop
	Interrupt                // an interrupt or softirq that broke into the idle loop
)
