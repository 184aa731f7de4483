// Package gotable reads the function table that Go's linker puts in every
// program for the runtime's own use, and that stripping therefore leaves: the
// functions, their frame sizes, their lines and the calls inlined into them.
// It knows the layouts of Go 1.18 and later.
//
// Unlike debug/gosym it builds nothing in advance, and gives frame sizes and
// inlined calls. No method panics or loops on a malformed table; it returns less.
package gotable

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math"
	"sort"

	"oprof/internal/elffile"
)

const (
	magic118 = 0xfffffff0
	magic120 = 0xfffffff1 // adds each function's start line

	// MaxSize is the largest table that Open reads. A table is about a quarter
	// of its stripped program.
	MaxSize = 512 << 20

	maxNameBytes = 64 << 10
)

// Table is one program's function table. Addresses are link-time addresses.
type Table struct {
	file       *elffile.File
	order      binary.ByteOrder
	startLines bool   // the layout of Go 1.20 and later
	quantum    uint64 // the unit of steps in pc
	text       uint64 // runtime.text, which C code may precede in .text
	count      int

	names, units, files, values, funcs []byte

	module  []uint64 // the leading words of runtime.firstmoduledata
	inlines *inlines // found on first use

	// What Frames may yet spend. Without limits, a small table could have
	// every address walk its longest list and copy its longest names.
	steps, textBytes int64
	texts            map[*byte]string
}

// Open returns f's table, or nil if f holds no Go code. The Table reads from f
// for as long as it is in use.
func Open(f *elffile.File) (*Table, error) {
	address, data, err := locate(f)
	if data == nil || err != nil {
		return nil, wrap(err)
	}
	t, err := parse(f, data)
	if err != nil {
		return nil, wrap(err)
	}
	if err := t.findText(address, uint64(len(data)-len(t.names))); err != nil {
		return nil, wrap(err)
	}
	return t, nil
}

// HasSection reports, without reading it, whether f has a section with a table that [Open] knows.
func HasSection(f *elffile.File) bool {
	var magic uint32
	s := f.Section(".gopclntab")
	return s != nil && binary.Read(s.Open(), f.ByteOrder, &magic) == nil && (magic == magic118 || magic == magic120)
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the Go function table: %w", err)
}

// parse reads the header at the start of data.
func parse(f *elffile.File, data []byte) (*Table, error) {
	size := wordSize(f)
	if len(data) < 8+8*size {
		return nil, errors.New("it is truncated")
	}
	magic := f.ByteOrder.Uint32(data)
	if magic != magic118 && magic != magic120 {
		return nil, fmt.Errorf("layout %#x is not that of Go 1.18 to 1.26", magic)
	}
	header := words(f, data[8:8+8*size])
	count, offsets := header[0], header[3:]
	t := &Table{
		file: f, order: f.ByteOrder, startLines: magic == magic120, quantum: uint64(data[6]), texts: map[*byte]string{},
	}
	for i, part := range []*[]byte{&t.names, &t.units, &t.files, &t.values, &t.funcs} {
		if offsets[i] == 0 || offsets[i] > uint64(len(data)) {
			return nil, errors.New("its header is malformed")
		}
		*part = data[offsets[i]:]
	}
	if int(data[7]) != size || t.quantum == 0 || count == 0 || count >= uint64(len(t.funcs))/8 {
		return nil, errors.New("its header is malformed")
	}
	t.count = int(count)
	t.steps, t.textBytes = 16*int64(len(data)), int64(len(data))
	return t, nil
}

// Flags are the runtime's notes on how a function treats the stack.
type Flags uint8

// The flags, with the runtime's values.
const (
	TopFrame Flags = 1 << iota // the outermost frame of a stack, such as runtime.goexit
	SPWrite                    // writes the stack pointer in a way that its deltas do not describe
	Assembly
)

// Func is one function.
type Func struct {
	// Entry and End bound the function, with the padding after it.
	Entry, End uint64
	Flags      Flags

	table  *Table
	record []byte // a runtime._func and what follows; nil if malformed
}

// The offsets of fields in a runtime._func.
const (
	fieldName      = 4
	fieldSP        = 16
	fieldFile      = 20
	fieldLine      = 24
	fieldPCDatas   = 28
	fieldUnit      = 32
	fieldStartLine = 36
)

// recordSize is the size of a runtime._func. Its last four bytes are the
// function's ID, its flags, padding and the number of its funcdata.
func (t *Table) recordSize() int {
	if t.startLines {
		return 44
	}
	return 40
}

// Len returns the number of functions.
func (t *Table) Len() int { return t.count }

func (t *Table) entry(i int) uint64 { return t.text + uint64(t.order.Uint32(t.funcs[8*i:])) }

// Func returns function i, where 0 <= i < Len. They ascend by address unless
// the table is malformed.
func (t *Table) Func(i int) Func {
	f := Func{Entry: t.entry(i), End: t.entry(i + 1), table: t}
	if record := from(t.funcs, uint64(t.order.Uint32(t.funcs[8*i+4:]))); len(record) >= t.recordSize() {
		f.record = record
		f.Flags = Flags(record[t.recordSize()-3])
	}
	return f
}

// Find returns the function that holds pc.
func (t *Table) Find(pc uint64) (Func, bool) {
	i := sort.Search(t.count, func(i int) bool { return t.entry(i+1) > pc })
	if i == t.count || pc < t.entry(i) {
		return Func{}, false
	}
	return t.Func(i), true
}

// field returns the word at an offset in the function's record, or 0.
func (f Func) field(offset uint64) uint32 {
	if b := from(f.record, offset); len(b) >= 4 {
		return f.table.order.Uint32(b)
	}
	return 0
}

// Name returns the function's name as the linker knows it.
func (f Func) Name() string {
	if f.record == nil {
		return ""
	}
	return text(f.table.names, f.field(fieldName))
}

// HasName reports whether Name would return name, without making a string.
func (f Func) HasName(name string) bool {
	rest := from(f.table.names, uint64(f.field(fieldName)))
	return f.record != nil && len(rest) > len(name) && rest[len(name)] == 0 && string(rest[:len(name)]) == name
}

// Run is a stretch of instructions that share a value.
type Run struct {
	Start, End uint64
	Value      int32
}

// SPDeltas yields, in ascending order, how far the stack pointer stands below
// its value on entry. It yields nothing for C code that Go's linker placed.
func (f Func) SPDeltas() iter.Seq[Run] { return f.runs(f.field(fieldSP)) }

// runs decodes the pc-value table at an offset: pairs of a zigzag change of
// value and a step in pc.
func (f Func) runs(offset uint32) iter.Seq[Run] {
	return func(yield func(Run) bool) {
		if offset == 0 {
			return
		}
		data := from(f.table.values, uint64(offset))
		for run := (Run{End: f.Entry, Value: -1}); run.End < f.End; {
			change, n := binary.Varint(data)
			if n <= 0 || change == 0 && run.End != f.Entry {
				return
			}
			step, m := binary.Uvarint(data[n:])
			if m <= 0 || step == 0 || step > math.MaxUint32 {
				return
			}
			data = data[n+m:]
			run = Run{Start: run.End, End: min(run.End+step*f.table.quantum, f.End), Value: run.Value + int32(change)}
			if !yield(run) {
				return
			}
		}
	}
}

// from returns data[offset:], or nil if that is out of range.
func from(data []byte, offset uint64) []byte {
	if offset > uint64(len(data)) {
		return nil
	}
	return data[offset:]
}

// text returns a copy of the NUL-terminated string at an offset.
func text(data []byte, offset uint32) string {
	data = from(data, uint64(offset))
	return string(data[:max(0, bytes.IndexByte(data[:min(len(data), maxNameBytes)], 0))])
}
