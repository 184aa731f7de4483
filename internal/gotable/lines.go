package gotable

import (
	"math"
	"slices"
)

const (
	pcdataInlineIndex  = 2
	funcdataInlineTree = 3
	maxInlineDepth     = 256
	stepsPerAddress    = 1 << 17
)

// Frame is a position in one function, which may have been inlined.
type Frame struct {
	Function, File string
	Line           int32
	StartLine      int32 // 0 before Go 1.20
}

// Frames returns the functions at pc, innermost first, as runtime.CallersFrames
// would: a compiler-made wrapper is left out where what it wraps is inlined.
// It returns nil for padding, for C code that Go's linker placed, and once the
// table has taken far more work than its size warrants.
// It is not safe for concurrent use.
func (f Func) Frames(pc uint64) []Frame {
	t := f.table
	if t.steps >= 0 {
		t.steps += stepsPerAddress
	}
	if f.value(f.field(fieldLine), pc) < 0 {
		return nil
	}
	if t.inlines == nil {
		t.inlines = t.findInlines()
	}
	var frames []Frame
	add := func(c call) {
		if len(frames) == 0 || c.id != t.inlines.wrapperID || c.id == 0 {
			frames = append(frames, Frame{
				Function: t.sharedText(t.names, c.name), File: f.fileAt(pc),
				Line: max(0, f.value(f.field(fieldLine), pc)), StartLine: c.startLine,
			})
		}
	}
	for depth := 0; ; depth++ {
		index := f.value(f.pcdata(pcdataInlineIndex), pc)
		if index < 0 {
			break
		}
		c, ok := f.inlinedCall(t.inlines.base, index)
		if !ok || depth == maxInlineDepth {
			// The line belongs to a function that cannot be named.
			return []Frame{{Function: t.sharedText(t.names, f.field(fieldName))}}
		}
		add(c)
		pc = c.parentPC
	}
	self := call{id: f.id(), name: f.field(fieldName)}
	if t.startLines {
		self.startLine = int32(f.field(fieldStartLine))
	}
	add(self)
	if t.steps < 0 {
		return nil
	}
	return frames
}

// value returns what the pc-value table at an offset holds for pc, or -1.
func (f Func) value(offset uint32, pc uint64) int32 {
	for run := range f.runs(offset) {
		f.table.steps--
		if f.table.steps < 0 {
			break
		}
		if pc < run.End {
			return run.Value
		}
	}
	return -1
}

// sharedText is text, with one copy of each string.
func (t *Table) sharedText(data []byte, offset uint32) string {
	if uint64(offset) >= uint64(len(data)) {
		return ""
	}
	s, ok := t.texts[&data[offset]]
	if !ok && t.textBytes > 0 {
		s = text(data, offset)
		t.texts[&data[offset]] = s
		t.textBytes -= int64(len(s)) + 1
	}
	return s
}

func (f Func) id() uint8 {
	if f.record == nil {
		return 0
	}
	return f.record[f.table.recordSize()-4]
}

func (f Func) fileAt(pc uint64) string {
	index := f.value(f.field(fieldFile), pc)
	entry := from(f.table.units, 4*(uint64(f.field(fieldUnit))+uint64(index)))
	if index < 0 || len(entry) < 4 {
		return ""
	}
	return f.table.sharedText(f.table.files, f.table.order.Uint32(entry))
}

// pcdata returns the offset of one of the function's optional pc-value tables, or 0.
func (f Func) pcdata(i uint32) uint32 {
	if i >= f.field(fieldPCDatas) {
		return 0
	}
	return f.field(uint64(f.table.recordSize()) + 4*uint64(i))
}

// inlineTree returns the offset of the function's inlined calls from the
// runtime's gofunc symbol.
func (f Func) inlineTree() (uint32, bool) {
	size := f.table.recordSize()
	if f.record == nil || f.record[size-1] <= funcdataInlineTree {
		return 0, false
	}
	offset := f.field(uint64(size) + 4*(uint64(f.field(fieldPCDatas))+funcdataInlineTree))
	return offset, offset != math.MaxUint32
}

// call is a runtime.inlinedCall.
type call struct {
	id        uint8
	name      uint32
	parentPC  uint64 // an instruction whose position is the call site
	startLine int32
}

// inlinedCall reads one entry of the function's inline tree, given the address
// of gofunc, and checks that it is plausible.
func (f Func) inlinedCall(base uint64, index int32) (c call, ok bool) {
	t := f.table
	size := uint64(20)
	if t.startLines {
		size = 16
	}
	tree, found := f.inlineTree()
	offset, mapped := t.file.Offset(base + uint64(tree) + size*uint64(index))
	if base == 0 || !found || !mapped {
		return call{}, false
	}
	b, err := t.file.Bytes(offset, size)
	if err != nil {
		return call{}, false
	}
	if t.startLines {
		c = call{b[0], t.order.Uint32(b[4:]), f.Entry + uint64(t.order.Uint32(b[8:])), int32(t.order.Uint32(b[12:]))}
	} else {
		c = call{b[2], t.order.Uint32(b[12:]), f.Entry + uint64(t.order.Uint32(b[16:])), 0}
	}
	startsName := c.name == 0 || uint64(c.name) < uint64(len(t.names)) && t.names[c.name-1] == 0
	return c, startsName && c.parentPC < f.End
}

// inlines is what reading inline trees needs, and Go's releases do not keep
// in one place.
type inlines struct {
	base      uint64 // the address of gofunc; 0 if it was not found
	wrapperID uint8  // the function ID of wrappers, which is always the highest
}

// findInlines takes for gofunc the word of the module under which the inline
// trees of the first few functions make sense.
func (t *Table) findInlines() *inlines {
	const sampleSize, firstCandidate = 32, 38
	var found inlines
	candidates := slices.Clone(t.module[firstCandidate:])
	checked := 0
	for i := range t.count {
		f := t.Func(i)
		found.wrapperID = max(found.wrapperID, f.id())
		if _, ok := f.inlineTree(); ok && checked < sampleSize {
			checked++
			candidates = slices.DeleteFunc(candidates, func(base uint64) bool {
				// The first entry is called from the function itself.
				c, ok := f.inlinedCall(base, 0)
				blank := c.name == 0 && c.parentPC == f.Entry && c.startLine == 0
				return !ok || blank || f.value(f.pcdata(pcdataInlineIndex), c.parentPC) >= 0
			})
		}
	}
	if len(candidates) > 0 {
		found.base = candidates[0]
	}
	return &found
}
