package bpf

import (
	"encoding/binary"
	"unsafe"
)

// JVM says where one HotSpot process keeps what program/hotspot.h reads.
type JVM struct {
	Start, Size                  uint64 // of the code cache
	Interpreter, InterpreterSize uint64
	Shared, SharedSize           uint64 // the class data archive
	CallStubReturn               uint64
	SymbolMask                   uint64 // the bits of a Symbol's first word that never change
	OopBase                      uint64
	Heaps                        [3]struct{ Start, Segmap uint64 }

	spans                  uint16
	BlockSize, NMethodSize uint16
	// Offsets from the start of a HeapBlock, which its CodeBlob or nmethod follows.
	Used, BlobSize, HeaderSize, FrameSize, BlobName, CompileID, OrigPC, Deopt, DeoptMH, Stubs uint16

	// ConstMethod is an offset in Method. ConstMethod's size and offsets in it follow.
	ConstMethod, ConstMethodSize, Constants, TotalSize, CodeSize, NameIndex uint8
	// ConstantPool's size, and offsets in it, in Klass and in Symbol.
	PoolSize, PoolHolder, ClassName, SymbolLength, SymbolBody uint8

	SegmentShift uint8
	// RelativeHandlers says that Deopt and DeoptMH lead to offsets, not addresses.
	RelativeHandlers bool
	Barriers         Barriers
	// SenderSP is the register in which the interpreter is given its caller's stack pointer.
	SenderSP uint8

	NarrowOops bool
	OopShift   uint8
	// Tail is an offset in Continuation, or 0 if those cannot be walked. Offsets in StackChunk follow.
	Tail, ChunkParent, ChunkSP, ChunkBottom, ChunkStack uint8
}

// Barriers says which calls of native code a compiled method may push registers around.
type Barriers uint8

// The kinds of barriers.
const (
	BarriersNone       Barriers = iota
	BarriersPassThread          // those that pass the thread as their second argument
	BarriersAny
)

// Span says how to find the caller from an offset in the interpreter, up to the next span.
type Span struct {
	Offset uint32
	Kind   SpanKind
	// Without a frame, these registers hold the return address and the caller's stack
	// pointer. RA is the stack pointer for an address on top of the stack.
	RA, SP uint8
}

// SpanKind says how much there is of an interpreted method's frame.
type SpanKind uint8

// The kinds of span.
const (
	SpanFramed   SpanKind = iota
	SpanUnknown           // the caller cannot be found
	SpanEntering          // there is no frame yet
	SpanPushedFP          // the caller's frame pointer has been saved, but not its stack pointer
	SpanLeaving           // the frame is gone
)

// The limits of the interpreter that the program can be told of.
const (
	spanShift          = 13
	MaxInterpreterSize = 1 << (32 - spanShift)
	MaxSpans           = 2048
)

// noJVM is the table of a code cache that the program cannot step through.
const noJVM = 1<<31 - 1

// AddJVM copies a description into the kernel, as the Table of a [unwind.HotSpot]
// mapping, or reports that there is no room. The spans are in order, and begin at 0.
func (u *Unwinder) AddJVM(vm JVM, spans []Span) (TableRef, bool) {
	vm.spans = uint16(len(spans))
	const size = int(unsafe.Sizeof(vm))
	return u.addCells(size+4*len(spans), func(dst []byte) {
		*(*JVM)(unsafe.Pointer(&dst[0])) = vm
		for i, s := range spans {
			word := s.Offset<<spanShift | uint32(s.Kind)<<10 | uint32(s.RA)<<5 | uint32(s.SP)
			binary.LittleEndian.PutUint32(dst[size+4*i:], word)
		}
	})
}
