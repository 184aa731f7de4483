package bpf

import (
	"encoding/binary"
	"unsafe"

	"golang.org/x/sys/unix"

	"oprof/collector/record"
	"oprof/internal/sample"
)

// Sample is a stack that the program walked.
type Sample struct {
	Period uint64
	Cgroup uint64 // as PERF_SAMPLE_CGROUP gives it
	// Generation is that of the mappings used, or 0 if there were none. User
	// then holds at most the sampled address.
	Generation uint32
	Cut        sample.Cut
	// LacksTable says that the walk ended for want of the mapping or the table of
	// its last address, further up than a stack copy would reach.
	LacksTable bool
	// Kernel is the kernel's call chain as perf gives it, without context
	// markers: the sampled address, then return addresses.
	Kernel []uint64
	// User is as unwind.Walk gives it, and empty without user context.
	User []uint64
	// Runtime holds the frames of the thread's interpreter, if it has one.
	Runtime record.Runtime
	// PrecedesCopy says that this is no sample, but holds Runtime for the stack
	// copy that comes next in its ring.
	PrecedesCopy bool
}

// recordHeader is the size of what precedes the addresses; see program/shared.h.
const recordHeader = 36

// Decode reads the PERF_SAMPLE_RAW data of an output event, without its size,
// and reports whether it is well formed. The slices in s point into raw.
func Decode(raw []byte, s *Sample) bool {
	if len(raw) < recordHeader {
		return false
	}
	order := binary.LittleEndian
	kernel, user := int(order.Uint16(raw[20:])), int(order.Uint16(raw[22:]))
	frames, end := int(order.Uint16(raw[28:])), recordHeader+8*(kernel+user)
	if len(raw) < end || frames > 0 && len(raw) < end+16*frames+4*user {
		return false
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
	s.Cut, s.LacksTable = sample.Cut(order.Uint16(raw[24:])), raw[26] != 0
	s.Kernel, s.User = addresses[:kernel:kernel], addresses[kernel:]
	return true
}
