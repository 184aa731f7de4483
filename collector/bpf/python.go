package bpf

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync/atomic"
)

// PythonLayout says where one version of CPython keeps what program/python.h
// reads. Each field is an offset in a structure unless it says otherwise.
type PythonLayout struct {
	Minor uint8 // the version is 3.Minor

	// In PyThreadState. CFrame is 0 if it has no such field. Frame leads to the
	// innermost frame, and lies in the _PyCFrame if FrameInCFrame is set.
	ThreadID, CFrame, Frame uint8
	FrameInCFrame           bool
	CFramePrevious          uint8

	// In a frame, of which FrameSize bytes are read. Entry is is_entry in 3.11 and
	// owner later. Copy is tlbc_index, or 0.
	FrameSize, Previous, Code, Instruction, Entry, Copy uint8

	// In PyCodeObject, of which CodeSize bytes are read. Version is co_version,
	// or 0; Copies is co_tlbc.
	CodeSize, FirstLine, Version, File, Name, Lines, Copies, Bytecode uint8

	// The sizes of PyObject, PyASCIIObject and PyCompactUnicodeObject, and the
	// position of kind among the bits of a string's state.
	ObjectSize, ASCIISize, CompactSize, KindShift uint8
}

const programBuckets, programWays, maxLayouts = 256, 4, 16

// programs holds the number of a runtime's layout for each executable that has it.
type programs [programBuckets][programWays]uint64

func (p *programs) set(inode uint64, number int) {
	bucket := p[inode%programBuckets][:]
	way := slices.IndexFunc(bucket, func(slot uint64) bool { return slot == 0 || slot>>8 == inode<<8>>8 })
	if way < 0 {
		way = rand.IntN(programWays) // it is set again while its processes are sampled
	}
	atomic.StoreUint64(&bucket[way], inode<<8|uint64(number))
}

// pythons is the element of the map of that name; see program/shared.h.
type pythons struct {
	seed, notesEpoch uint64
	programs         programs
	layouts          [maxLayouts]PythonLayout
}

func (u *Unwinder) mapPythons() error {
	elements, err := mapArray[pythons](u, u.shared["pythons"])
	if err == nil {
		u.pythons = &elements[0]
		u.pythons.seed = rand.Uint64()
	}
	return err
}

// SetPython has the program walk Python frames in every process that executed
// the file with this inode number, from its first sample on. The program checks
// what it finds, so another file with the same number only costs it time.
func (u *Unwinder) SetPython(inode uint64, layout PythonLayout) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.pythons == nil { // closed
		return
	}
	layouts := u.pythons.layouts[1:] // 0 means none
	number := slices.IndexFunc(layouts, func(l PythonLayout) bool { return l == layout || l.Minor == 0 })
	if number < 0 {
		return
	}
	layouts[number] = layout
	u.pythons.programs.set(inode, number+1)
}

// ResendNotes has each [CodeNote] sent again before the next sample that needs it.
func (u *Unwinder) ResendNotes() { atomic.AddUint64(&u.pythons.notesEpoch, 1) }

// CodeNote describes a Python code object. It precedes, in each ring, the first
// sample with a frame of that ID. Its bytes come from the process, and may be anything.
type CodeNote struct {
	ID         uint64
	Minor      uint8
	FirstLine  int32
	Name, File Text
	Lines      []byte // co_linetable or co_lnotab, perhaps cut short
}

// Text is the characters of a Python string, each Width bytes wide.
type Text struct {
	Bytes []byte
	Width uint8
}

const noteMark, noteHeader = 0xffffffff, 24

// DecodeNote reads the PERF_SAMPLE_RAW data of an output event, and reports
// whether it is a well-formed note. The slices in n point into raw.
func DecodeNote(raw []byte, n *CodeNote) bool {
	order := binary.LittleEndian
	if len(raw) < noteHeader || order.Uint32(raw) != noteMark {
		return false
	}
	name, file, lines := int(order.Uint16(raw[16:])), int(order.Uint16(raw[18:])), int(order.Uint16(raw[20:]))
	text := raw[noteHeader:]
	if len(text) < name+file+lines {
		return false
	}
	*n = CodeNote{
		ID: order.Uint64(raw[8:]), Minor: raw[23], FirstLine: int32(order.Uint32(raw[4:])),
		Name:  Text{text[:name], raw[22] & 0xf},
		File:  Text{text[name:][:file], raw[22] >> 4},
		Lines: text[name+file:][:lines],
	}
	return true
}
