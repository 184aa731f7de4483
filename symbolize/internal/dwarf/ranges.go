package dwarf

import (
	"errors"
	"math"
)

// span is a range of code addresses.
type span struct{ start, end uint64 }

// live says whether a span describes code that is in the image. For code that
// they discard, linkers leave spans at or just above zero, which would
// otherwise cover the first functions of a position-independent image.
func (f *file) live(s span) bool { return s.start >= f.firstCode && s.start < s.end }

var errRanges = errors.New("a range list is malformed")

// The kinds of entry in a DWARF 5 range list.
const (
	rangeEnd = iota
	rangeBaseIndex
	rangeIndexIndex
	rangeIndexLength
	rangeOffsets
	rangeBase
	rangeStartEnd
	rangeStartLength
)

// eachSpan calls visit for each live span of an entry's code.
func (u *unit) eachSpan(e *entry, visit func(span)) error {
	if e[ranges].form == 0 {
		s := span{u.address(e[lowPC]), u.address(e[highPC])}
		if !isAddress(e[highPC].form) {
			s.end += s.start
		}
		if u.live(s) {
			visit(s)
		}
		return nil
	}
	list, offset := &u.ranges, e[ranges].n
	if u.version >= 5 {
		list = &u.rnglists
	} else if u.skeleton != nil {
		list, offset = &u.skeleton.ranges, offset+u.skeleton.root[rangesBase].n
	}
	if e[ranges].form == formRnglistx {
		relative, ok := indexed(list, u.root[rnglistsBase].n, offset, u.offsetSize)
		if !ok {
			return errRanges
		}
		offset = u.root[rnglistsBase].n + relative
	}
	r := rangeList{cursorAt(list.all(), offset), u.base}
	for {
		s, more := u.nextRange(&r)
		switch {
		case r.Failed || !u.work.spend(1):
			return errRanges
		case !more:
			return nil
		case u.live(s):
			visit(s)
		}
	}
}

// rangeList is a position in a range list.
type rangeList struct {
	cursor
	base uint64
}

// setBase starts a run of offsets. A base of 0 or 1 is a linker's mark for
// discarded code.
func (r *rangeList) setBase(base uint64) {
	r.base = base
	if base <= 1 {
		r.base = math.MaxUint64
	}
}

// offsets returns the span between two offsets from the base. It is empty for
// discarded code, whose base makes them wrap around.
func (r *rangeList) offsets(start, end uint64) span {
	if r.base+start < r.base {
		return span{}
	}
	return span{r.base + start, r.base + end}
}

// nextOldRange reads an entry of .debug_ranges.
func (u *unit) nextOldRange(r *rangeList) (s span, more bool) {
	start, end := r.Uint(u.addressSize), r.Uint(u.addressSize)
	if start == 1<<(8*u.addressSize)-1 {
		r.base = end // zero is in use here, to return to absolute addresses
		return span{}, true
	}
	return r.offsets(start, end), start != 0 || end != 0
}

// nextRange reads an entry of the unit's kind of range list.
func (u *unit) nextRange(r *rangeList) (s span, more bool) {
	if u.version < 5 {
		return u.nextOldRange(r)
	}
	indexed := func() uint64 { return u.address(value{formAddrx, r.ULEB()}) }
	switch r.Byte() {
	case rangeEnd:
		return span{}, false
	case rangeBaseIndex:
		r.setBase(indexed())
	case rangeBase:
		r.setBase(r.Uint(u.addressSize))
	case rangeOffsets:
		s = r.offsets(r.ULEB(), r.ULEB())
	case rangeIndexIndex:
		s = span{indexed(), indexed()}
	case rangeStartEnd:
		s = span{r.Uint(u.addressSize), r.Uint(u.addressSize)}
	case rangeIndexLength:
		s.start = indexed()
		s.end = s.start + r.ULEB()
	case rangeStartLength:
		s.start = r.Uint(u.addressSize)
		s.end = s.start + r.ULEB()
	default:
		r.Fail()
	}
	return s, true
}

// maxListed is the largest .debug_aranges that is read, in bytes.
const maxListed = 256 << 20

// eachListed calls visit for each span in .debug_aranges, with its unit's
// offset. It returns false if the section is malformed.
func (f *file) eachListed(visit func(unit uint64, s span)) bool {
	if f.aranges.size > maxListed {
		return false
	}
	for offset := uint64(0); offset < f.aranges.size; {
		c, offsetSize := f.aranges.piece(offset)
		version, unit, size, segmentSize := c.Uint(2), c.Uint(offsetSize), c.Byte(), c.Byte()
		if c.Failed || version != 2 || size != 4 && size != 8 || segmentSize != 0 || unit >= f.info.size {
			return false
		}
		pair := 2 * uint64(size)
		c.Skip((offset - uint64(c.Pos)) % pair)
		for c.More() {
			s := span{start: c.Uint(size)}
			s.end = s.start + c.Uint(size)
			if f.live(s) {
				visit(unit, s)
			}
		}
		offset = uint64(len(c.Data))
	}
	return true
}
