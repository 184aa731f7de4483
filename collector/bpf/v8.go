package bpf

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync/atomic"
)

// V8Layout says where one version of V8 keeps what program/v8.h reads.
type V8Layout struct {
	// Instance types. The deoptimization data is an array of one kind or another.
	SharedType, ScriptType, ScopeType, StreamType, CodeType       uint16
	BytecodeType, DeoptimizationType, BytesType, TrustedBytesType uint16

	// Offsets in JSFunction, and in SharedFunctionInfo.
	Shared, NameOrScope, Script, LiteralID uint8
	// Offsets in ScopeInfo. ScopeStart is 0 if the position follows the names.
	// ModuleScope is the type of scope that has one more word before its locals.
	ScopeFlags, ScopeLocals, ScopeStart, ModuleScope uint8
	// The size of an InstructionStream's header, and offsets in Code.
	StreamHeader, Deoptimization, InstructionSize uint8
	// Offsets in DeoptimizationData, of the literals and of the optimized function.
	Literals, Optimized uint8
	WrapsFunction       bool // in a SharedFunctionInfoWrapper
	// Offsets in BytecodeArray, of its source positions and its first instruction.
	BytecodePositions, BytecodeHeader uint8
	// MaglevKind is the CodeKind of Maglev's code, or 0 if its tables are not to be read.
	MaglevKind uint8
}

// v8s is the element of the map of that name; see program/shared.h.
type v8s struct {
	seed, notesEpoch uint64
	programs         programs
	layouts          [maxLayouts]V8Layout
}

func (u *Unwinder) mapV8s() error {
	elements, err := mapArray[v8s](u, u.shared["v8s"])
	if err == nil {
		u.v8s = &elements[0]
		u.v8s.seed = rand.Uint64()
	}
	return err
}

// SetV8 is as [Unwinder.SetPython], for a program that has V8.
func (u *Unwinder) SetV8(inode uint64, layout V8Layout) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.v8s == nil { // closed
		return
	}
	layouts := u.v8s.layouts[1:] // 0 means none
	if i := slices.IndexFunc(layouts, func(l V8Layout) bool { return l == layout || l == V8Layout{} }); i >= 0 {
		layouts[i] = layout
		u.v8s.programs.set(inode, i+1)
	}
}

// ResendV8Notes has each of V8's notes sent again before the next sample that needs it.
func (u *Unwinder) ResendV8Notes() { atomic.AddUint64(&u.v8s.notesEpoch, 1) }

// FunctionNote describes a JavaScript function. Like a [CodeNote] it precedes the
// first sample that needs it, and its bytes may be anything.
type FunctionNote struct {
	ID uint64
	// Start is its position in its script's source.
	Start int32
	// Name and File are runs of pieces. A piece has its size in 15 bits, a bit that
	// is set for UTF-16 and clear for Latin-1, and then its characters.
	Name, File []byte
	// ScriptKey tells the script from all others. Script is where it was.
	ScriptKey, Script uint64
	ScriptID          int32
	ScriptType        uint16
}

// PositionsNote describes the bytecode or the optimized code of a JavaScript
// function. It follows the notes of the functions that it refers to.
type PositionsNote struct {
	ID, Function uint64
	Inlinings    []byte // V8's InliningPosition array
	Positions    []byte // V8's source position table
	Truncated    bool   // Positions is only its beginning
	Inlined      []byte // the IDs of the inlined functions; 0 for a builtin
	// Exits is the offset of optimized code's deoptimization exits, which come last.
	Exits uint32
	// MaglevSize is the size of Maglev's code with its metadata and relocations, or else 0.
	// The metadata begins at InstructionSize, and the relocations at BodySize.
	InstructionSize, BodySize, MaglevSize uint32
}

// MaglevNote is a part of some code that Maglev has compiled, which has no position
// table. The parts come in order, before the [PositionsNote] with the same ID.
type MaglevNote struct {
	ID, Offset uint64
	Bytes      []byte
}

const (
	functionMark, functionHeader   = 0xfffffffe, 44
	positionsMark, positionsHeader = 0xfffffffd, 48
	maglevMark, maglevHeader       = 0xfffffffc, 24
)

// DecodeV8Note reads the PERF_SAMPLE_RAW data of an output event. It returns a
// *FunctionNote, *PositionsNote or *MaglevNote whose slices point into raw, or else nil.
func DecodeV8Note(raw []byte) any {
	order := binary.LittleEndian
	switch {
	case len(raw) >= functionHeader && order.Uint32(raw) == functionMark:
		name, size, text := int(order.Uint16(raw[38:])), int(order.Uint32(raw[40:])), raw[functionHeader:]
		if name > size || size > len(text) {
			return nil
		}
		return &FunctionNote{
			ID: order.Uint64(raw[8:]), Start: int32(order.Uint32(raw[4:])), Name: text[:name], File: text[name:size],
			ScriptKey: order.Uint64(raw[16:]), Script: order.Uint64(raw[24:]),
			ScriptID: int32(order.Uint32(raw[32:])), ScriptType: order.Uint16(raw[36:]),
		}
	case len(raw) >= positionsHeader && order.Uint32(raw) == positionsMark:
		size, inlinings := uint64(order.Uint32(raw[4:])), uint64(order.Uint32(raw[24:]))
		inlined, data := 8*uint64(order.Uint16(raw[28:])), raw[positionsHeader:]
		if inlinings+inlined > size || size > uint64(len(data)) {
			return nil
		}
		return &PositionsNote{
			ID: order.Uint64(raw[8:]), Function: order.Uint64(raw[16:]), Truncated: raw[30] != 0,
			Inlinings: data[:inlinings], Positions: data[inlinings : size-inlined], Inlined: data[size-inlined : size],
			Exits: order.Uint32(raw[32:]), InstructionSize: order.Uint32(raw[36:]),
			BodySize: order.Uint32(raw[40:]), MaglevSize: order.Uint32(raw[44:]),
		}
	case len(raw) >= maglevHeader && order.Uint32(raw) == maglevMark:
		size, data := uint64(order.Uint32(raw[4:])), raw[maglevHeader:]
		if size > uint64(len(data)) {
			return nil
		}
		return &MaglevNote{ID: order.Uint64(raw[8:]), Offset: order.Uint64(raw[16:]), Bytes: data[:size]}
	}
	return nil
}
