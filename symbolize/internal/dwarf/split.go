package dwarf

import (
	"cmp"
	"errors"
	"fmt"

	"oprof/internal/elffile"
)

// With -gsplit-dwarf, an image keeps a skeleton of each unit: its addresses,
// its line table and a dwo ID. The unit's functions are in the split unit with
// that ID, which is in a .dwo file or in a .dwp package of many.

// ErrNoSplitUnit says that a unit gave lines, but no functions or inlined calls.
var ErrNoSplitUnit = errors.New("it was built with split DWARF")

var errOtherBuild = errors.New("belongs to another build")

// splitUnits finds the split units of one image.
type splitUnits struct {
	Files
	work     *budget
	packages []*file
	searched bool
}

func (s *splitUnits) close() {
	for _, p := range s.packages {
		_ = p.close() // a unit that it spoilt has failed already
	}
}

// with calls use with a skeleton's split unit, and returns use's error or ErrNoSplitUnit.
func (s *splitUnits) with(skeleton *unit, use func(*unit) error) error {
	for _, p := range s.openPackages() {
		if u, err := p.contribution(skeleton.id).splitUnit(skeleton); err == nil {
			return use(u)
		}
	}
	if s.Object == nil {
		return ErrNoSplitUnit
	}
	dir := skeleton.text(skeleton.root[compDir], &skeleton.info)
	name := skeleton.text(skeleton.root[dwoName], &skeleton.info)
	var failure error
	err := s.Object(string(dir), string(name), func(object *elffile.File) error {
		f, err := openFile(object, dwoSuffix, s.work)
		if err != nil {
			return fmt.Errorf("is malformed: %w", err)
		}
		defer f.close() // a unit that it spoils fails
		u, err := f.splitUnit(skeleton)
		if err == nil {
			failure = use(u)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("%w, and %w", ErrNoSplitUnit, err)
	}
	return failure
}

func (s *splitUnits) openPackages() []*file {
	if !s.searched && s.Packages != nil {
		s.searched = true
		for _, p := range s.Packages() {
			if f, err := openFile(p, dwoSuffix, s.work); err == nil {
				s.packages = append(s.packages, f)
			}
		}
	}
	return s.packages
}

// splitUnit returns the unit in f that completes a skeleton.
func (f *file) splitUnit(skeleton *unit) (*unit, error) {
	f.skeleton, f.firstCode = skeleton, skeleton.firstCode
	failure := f.indexThrough(f.info.size)
	for _, start := range f.starts[:len(f.starts)-1] {
		u, err := f.unitAt(start)
		if err == nil && u.id == skeleton.id {
			return u, nil
		}
		failure = cmp.Or(failure, err)
		if !f.work.spend(1) {
			break
		}
	}
	if failure != nil {
		return nil, fmt.Errorf("is malformed: %w", failure)
	}
	return nil, errOtherBuild
}

// inherit gives a split unit the attributes that it leaves to its skeleton,
// and those that are implied: its tables begin right after their headers.
func (u *unit) inherit() {
	u.base = u.skeleton.base
	if u.version >= 5 {
		lengthSize := uint64(4)
		if u.offsetSize == 8 {
			lengthSize = 12
		}
		u.root[strOffsetsBase].n = lengthSize + 4
		u.root[rnglistsBase].n = lengthSize + 8
	}
}

// The columns of a package's index: DW_SECT_INFO and so on.
const (
	columnInfo       = 1
	columnAbbrev     = 3
	columnStrOffsets = 6
	columnRnglists   = 8 // only in version 5

	maxColumns = 16
)

// contribution returns the part of a package that came from the .dwo file with
// an ID. It is empty if .debug_cu_index does not list the ID.
func (f *file) contribution(id uint64) *file {
	part := newFile(f.work)
	c := cursorAt(f.cuIndex.all(), 0)
	version, columns, units, slots := c.Uint(4), c.Uint(4), c.Uint(4), c.Uint(4)
	if version != 2 && version != 5 || columns > maxColumns {
		return part
	}
	// A hash table of IDs is followed by each slot's row, a row that names the
	// columns, the rows of offsets and the rows of sizes.
	ids := uint64(c.Pos)
	rows := ids + 8*slots
	table := rows + 4*slots

	var row uint64
	slot, step := id, id>>32|1
	for range slots {
		slot &= slots - 1
		listed, _ := indexed(&f.cuIndex, ids, slot, 8)
		row, _ = indexed(&f.cuIndex, rows, slot, 4)
		if row == 0 || listed == id || !f.work.spend(1) {
			break
		}
		row, slot = 0, slot+step
	}
	if row == 0 || row > units {
		return part
	}

	cell := func(row, column uint64) uint64 {
		n, _ := indexed(&f.cuIndex, table, row*columns+column, 4) // beyond the end, an empty part
		return n
	}
	part.str = f.str.slice(0, f.str.size)
	for column := range columns {
		offset, size := cell(row, column), cell(units+row, column)
		switch kind := cell(0, column); {
		case kind == columnInfo:
			part.info = f.info.slice(offset, size)
		case kind == columnAbbrev:
			part.abbrev = f.abbrev.slice(offset, size)
		case kind == columnStrOffsets:
			part.strOffsets = f.strOffsets.slice(offset, size)
		case kind == columnRnglists && version == 5:
			part.rnglists = f.rnglists.slice(offset, size)
		}
	}
	return part
}
