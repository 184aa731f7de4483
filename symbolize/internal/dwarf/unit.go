package dwarf

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"oprof/internal/elffile"
)

const (
	// maxUnits bounds the index of a file's units. The largest programs have
	// about a hundred thousand.
	maxUnits = 1 << 22
	// maxCached bounds the units, and the abbreviations, that are kept parsed.
	maxCached = 1 << 16
)

// file is the DWARF in one ELF file.
type file struct {
	info, abbrev, line, str, lineStr, strOffsets, addr, ranges, rnglists, aranges, cuIndex section

	work      *budget
	shared    *file  // what dwz moved out, or nil
	skeleton  *unit  // in the image, if this file is a .dwo or part of a .dwp
	firstCode uint64 // the lowest address of code

	starts []uint64 // of the units seen so far, and of the next one
	units  map[uint64]*unit
	tables map[tableKey]abbreviations
	cached int // units and abbreviations
}

type tableKey struct {
	offset uint64
	encoding
}

// sectionNames is parallel to what [file.sections] returns.
var sectionNames = []string{
	"info", "abbrev", "line", "str", "line_str", "str_offsets", "addr", "ranges", "rnglists", "aranges", "cu_index",
}

// dwoSuffix ends the names of the sections in a .dwo or .dwp file, but for the index.
const dwoSuffix = ".dwo"

func (f *file) sections() []*section {
	return []*section{
		&f.info, &f.abbrev, &f.line, &f.str, &f.lineStr, &f.strOffsets,
		&f.addr, &f.ranges, &f.rnglists, &f.aranges, &f.cuIndex,
	}
}

func newFile(work *budget) *file {
	return &file{
		work: work, firstCode: math.MaxUint64, starts: []uint64{0},
		units: map[uint64]*unit{}, tables: map[tableKey]abbreviations{},
	}
}

func openFile(from *elffile.File, suffix string, work *budget) (*file, error) {
	if from.ByteOrder != binary.LittleEndian {
		return nil, errors.New("big-endian files are not supported")
	}
	f := newFile(work)
	for i, s := range f.sections() {
		name := sectionNames[i]
		if s != &f.cuIndex {
			name += suffix
		}
		if err := s.open(from, name); err != nil {
			return nil, err
		}
	}
	if err := checkExpansion(f.sections()); err != nil {
		return nil, err
	}
	for _, s := range f.sections() {
		work.allow(s.size)
	}
	for _, s := range from.Sections {
		if s.Flags&elf.SHF_EXECINSTR != 0 {
			f.firstCode = min(f.firstCode, s.Addr)
		}
	}
	return f, nil
}

// close frees what was decompressed, and returns what went wrong with that.
func (f *file) close() (err error) {
	for _, s := range f.sections() {
		s.close()
		err = cmp.Or(err, s.err)
	}
	return err
}

// indexThrough extends starts to beyond an offset, or as far as units go.
func (f *file) indexThrough(offset uint64) error {
	for last := f.starts[len(f.starts)-1]; last <= offset && last < f.info.size; {
		c, _ := f.info.piece(last)
		if c.Failed || !c.More() {
			return errors.New("a unit has an impossible length")
		}
		if len(f.starts) > maxUnits {
			return errors.New("there are too many units")
		}
		last = uint64(len(c.Data))
		f.starts = append(f.starts, last)
	}
	return nil
}

// unitHolding returns the unit that holds an offset in .debug_info.
func (f *file) unitHolding(offset uint64) (*unit, error) {
	if err := f.indexThrough(offset); err != nil {
		return nil, err
	}
	i, exact := slices.BinarySearch(f.starts, offset)
	if !exact {
		i--
	}
	return f.unitAt(f.starts[i])
}

// unit is a compilation unit, or a partial one that others refer to.
type unit struct {
	*file
	encoding
	start         uint64
	entries       cursor // at the root entry
	abbreviations abbreviations
	root          entry
	base          uint64 // for range lists
	id            uint64 // the dwo ID of a skeleton or split unit
}

// The kinds of unit whose headers have more fields.
const (
	unitType         = 2
	unitSkeleton     = 4
	unitSplitCompile = 5
	unitSplitType    = 6
)

var errEntry = errors.New("an entry is malformed")

func (f *file) unitAt(start uint64) (*unit, error) {
	if u := f.units[start]; u != nil {
		return u, nil
	}
	c, offsetSize := f.info.piece(start)
	version := c.Uint(2)
	u := &unit{file: f, start: start, encoding: encoding{version: uint8(version), offsetSize: offsetSize}}
	var tableOffset uint64
	if version >= 5 {
		kind := c.Byte()
		u.addressSize, tableOffset = c.Byte(), c.Uint(offsetSize)
		switch kind {
		case unitSkeleton, unitSplitCompile:
			u.id = c.Uint(8)
		case unitType, unitSplitType:
			c.Skip(8 + uint64(offsetSize))
		}
	} else {
		tableOffset, u.addressSize = c.Uint(offsetSize), c.Byte()
	}
	if c.Failed || version < 2 || version > 5 || u.addressSize != 4 && u.addressSize != 8 {
		return nil, errors.New("a unit's header is not that of DWARF 2 to 5")
	}
	f.cached++
	if f.cached > maxCached {
		clear(f.units)
		clear(f.tables)
		f.cached = 0
	}
	key := tableKey{tableOffset, u.encoding}
	u.abbreviations = f.tables[key]
	if u.abbreviations == nil {
		table := cursorAt(f.abbrev.all(), tableOffset)
		from := table.Pos
		u.abbreviations = parseAbbreviations(&table, u.encoding)
		if !f.work.spend(table.Pos-from) || u.abbreviations == nil {
			return nil, errors.New("a table of abbreviations is malformed")
		}
		f.tables[key] = u.abbreviations
		f.cached += len(u.abbreviations)
	}
	u.entries = c
	if err := u.readEntry(uint64(c.Pos), &u.root); err != nil {
		return nil, err
	}
	u.id = cmp.Or(u.id, u.root[dwoID].n)
	u.base = u.address(u.root[lowPC])
	if f.skeleton != nil {
		u.inherit()
	}
	f.units[start] = u
	return u, nil
}

// readEntry decodes the entry at an offset in .debug_info.
func (u *unit) readEntry(offset uint64, into *entry) error {
	c := cursorAt(u.entries.Data, offset)
	from := c.Pos
	a := u.abbreviations.find(c.ULEB())
	if a == nil || from < u.entries.Pos {
		return errEntry
	}
	a.read(&c, u.encoding, into)
	if !u.work.spend(c.Pos-from) || c.Failed {
		return errEntry
	}
	return nil
}

// indexed returns item i of an array of numbers that starts at base.
func indexed(s *section, base, i uint64, size uint8) (uint64, bool) {
	c := cursorAt(s.all(), base+i*uint64(size))
	n := c.Uint(size)
	return n, !c.Failed
}

func isAddress(f form) bool {
	return f == formAddr || f == formAddrx || f >= formAddrx1 && f <= formAddrx4 || f == formGNUAddrIndex
}

// address returns an attribute's value as an address, or 0.
func (u *unit) address(v value) uint64 {
	if v.form == formAddr || !isAddress(v.form) {
		return v.n
	}
	owner := cmp.Or(u.skeleton, u)
	address, _ := indexed(&owner.addr, owner.root[addrBase].n, v.n, u.addressSize)
	return address
}

// text returns an attribute's value as a string, or nil. in is the section
// from which the attribute was read.
func (u *unit) text(v value, in *section) []byte {
	var data []byte
	switch v.form {
	case formString:
		data = in.data
	case formStrp:
		data = u.str.all()
	case formLineStrp:
		data = u.lineStr.all()
	case formGNUStrpAlt, formStrpSup:
		if u.shared != nil {
			data = u.shared.str.all()
		}
	case formStrx, formStrx1, formStrx2, formStrx3, formStrx4, formGNUStrIndex:
		if offset, ok := indexed(&u.strOffsets, u.root[strOffsetsBase].n, v.n, u.offsetSize); ok {
			data, v.n = u.str.all(), offset
		}
	}
	if v.n >= uint64(len(data)) || u.work.left < 0 {
		return nil
	}
	c := cursorAt(data[v.n:min(v.n+maxString+1, uint64(len(data)))], 0)
	s := c.string()
	u.work.spend(c.Pos)
	return s
}

// follow returns the unit and the offset that a reference leads to. The unit
// is nil if it lies in a file that is not at hand.
func (u *unit) follow(ref value) (*unit, uint64, error) {
	in := u.file
	switch ref.form {
	case formRef1, formRef2, formRef4, formRef8, formRefUdata:
		return u, u.start + ref.n, nil
	case formGNURefAlt, formRefSup4, formRefSup8:
		in = u.shared
	case formRefAddr:
	default:
		in = nil
	}
	if in == nil {
		return nil, 0, nil
	}
	target, err := in.unitHolding(ref.n)
	return target, ref.n, err
}

// describe returns the name and first line of the function whose entry is at
// an offset. Each may be on the entry, on its abstract instance or on that
// one's declaration.
func (u *unit) describe(offset uint64) (function []byte, line int32, err error) {
	const maxLinks = 16
	var e entry
	var linkage, plain []byte
	haveLine := false
	for range maxLinks {
		if err := u.readEntry(offset, &e); err != nil {
			return nil, 0, err
		}
		if linkage == nil {
			linkage = u.text(e[linkageName], &u.info)
		}
		if plain == nil && linkage == nil {
			plain = u.text(e[name], &u.info)
		}
		if !haveLine && e[declLine].form != 0 {
			line, haveLine = lineNumber(e[declLine].n), true
		}
		if linkage != nil && haveLine {
			break
		}
		u, offset, err = u.follow(e[origin])
		if u == nil {
			break
		}
	}
	if linkage != nil {
		return linkage, line, err
	}
	return plain, line, err
}

func lineNumber(n uint64) int32 {
	if n > math.MaxInt32 {
		return 0
	}
	return int32(n)
}
