package bpf

import (
	"encoding/binary"
	"unsafe"

	"golang.org/x/sys/unix"

	"oprof/collector/record"
	"oprof/collector/unwind"
	"oprof/internal/sample"
)

// Sample is a stack that the program walked.
type Sample struct {
	Period uint64
	Cgroup uint64 // as PERF_SAMPLE_CGROUP gives it
	UID    uint32 // the real one
	// Generation is that of the mappings used, or 0 if there were none. User
	// then holds at most the sampled address.
	Generation uint32
	Cut        sample.Cut
	// Kernel is the kernel's call chain as perf gives it, without context
	// markers: the sampled address, then return addresses.
	Kernel []uint64
	// User is as unwind.Walk gives it, and empty without user context.
	User []uint64
	// Rest is nil unless the walk stopped, for want of a table or at a rare rule,
	// in a stack too deep for the kernel's copy. It is then the memory from the
	// next frame up, and RestRegs that frame's registers, for unwind.Walk to go on
	// with. Cut is Whole unless a caller may have been skipped already.
	Rest     []byte
	RestRegs unwind.Regs
	// Runtime holds the frames of the thread's interpreter, if it has one.
	Runtime record.Runtime
	// PrecedesCopy says that this is no sample, but holds UID and Runtime for the stack
	// copy that comes next in its ring.
	PrecedesCopy bool
}

// Fill gives a record the stack. rest is where it may keep its Copy.
func (s *Sample) Fill(into *record.Sample, rest *record.StackCopy) {
	into.Kernel, into.User, into.Runtime = s.Kernel, s.User, s.Runtime
	into.Origin, into.Cut, into.Serial = record.BPF, s.Cut, s.Generation
	if s.Rest != nil {
		rest.Regs, rest.Stack = s.RestRegs, s.Rest
		into.Copy = rest
	}
}

// RestCopies is the number of stack copies that a Sample with a Rest counts as.
const RestCopies = 2

// restHeader is the size of a struct rest.
const restHeader = 8 * (2 + 32)

// recordHeader is the size of what precedes the addresses; see program/shared.h.
const recordHeader = 44

// Decode reads the PERF_SAMPLE_RAW data of an output event, without its size,
// and reports whether it is well formed. The slices in s point into raw.
func Decode(raw []byte, s *Sample) bool {
	if len(raw) < recordHeader {
		return false
	}
	order := binary.LittleEndian
	kernel, user := int(order.Uint16(raw[20:])), int(order.Uint16(raw[22:]))
	frames, end := int(order.Uint16(raw[28:])), recordHeader+8*(kernel+user)
	restAt, restSize := end, 8*int(order.Uint16(raw[26:]))
	if frames > 0 {
		restAt += 16*frames + 8*((user+1)/2)
	}
	if len(raw) < restAt+restSize || restSize > 0 && restSize < restHeader {
		return false
	}
	s.Rest = nil
	if restSize > 0 {
		rest := raw[restAt:][:restSize]
		s.Rest = rest[restHeader:]
		s.RestRegs = unwind.Native.Resume(order.Uint64(rest), rest[12] != 0, order.Uint32(rest[8:]), rest[16:restHeader])
	}
	s.Runtime, s.PrecedesCopy = record.Runtime{}, raw[34] != 0
	if frames > 0 {
		s.Runtime.Cut, s.Runtime.Language = sample.Cut(order.Uint16(raw[30:])), sample.Kind(raw[32])
		s.Runtime.Frames = unsafe.Slice((*record.RuntimeFrame)(unsafe.Pointer(&raw[end])), frames)
		s.Runtime.SPs = unsafe.Slice((*uint32)(unsafe.Pointer(unsafe.SliceData(raw[end+16*frames:]))), user)
	}
	var addresses []uint64
	if kernel+user > 0 {
		addresses = unsafe.Slice((*uint64)(unsafe.Pointer(&raw[recordHeader])), kernel+user)
	}
	// The chain has markers if the event asks for one of its own.
	const firstMarker = 1<<64 + unix.PERF_CONTEXT_MAX
	for kernel > 0 && addresses[0] >= firstMarker {
		addresses, kernel = addresses[1:], kernel-1
	}
	s.Generation, s.Period, s.Cgroup = order.Uint32(raw), order.Uint64(raw[4:]), order.Uint64(raw[12:])
	s.Cut, s.UID = sample.Cut(order.Uint16(raw[24:])), order.Uint32(raw[36:])
	s.Kernel, s.User = addresses[:kernel:kernel], addresses[kernel:]
	return true
}
