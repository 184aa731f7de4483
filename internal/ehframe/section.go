// Package ehframe reads the call-frame information in .eh_frame and
// .debug_frame: which addresses each function covers, and where its caller's
// registers are at each of them. The input may be hostile.
package ehframe

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"math"
	"slices"

	"oprof/internal/elffile"
)

const (
	// MaxSectionSize is the most call-frame data that is read from one section.
	MaxSectionSize = 128 << 20
	// MaxFunctions is the most frame descriptions that a section may hold.
	MaxFunctions = 2 << 20

	maxCIESize    = 256 // compilers write about 30 bytes
	maxCachedCIEs = 256
)

// Section is the content of .eh_frame or .debug_frame. The zero value is empty.
// It is not safe for concurrent use.
type Section struct {
	data     []byte
	address  uint64 // of data[0]
	wordSize int
	debug    bool // .debug_frame, which links its entries differently
	cies     map[int]*cie
	machine  machine
}

// FDE is a frame description entry: the rules for one stretch of code.
type FDE struct {
	Start  uint64 // link-time address
	Size   uint32
	offset uint32
}

// End returns the first address past the code.
func (f FDE) End() uint64 { return f.Start + uint64(f.Size) }

// cie is a common information entry: what several FDEs share.
type cie struct {
	codeAlign      uint64
	dataAlign      int64
	returnRegister uint64
	encoding       byte
	augmented      bool
	signal         bool
	program        cursor
}

// Open reads a file's .eh_frame, by its section header or, failing that, by
// its program header. A file with neither gives an empty Section.
func Open(f *elffile.File) (*Section, error) {
	s, err := open(f, ".eh_frame")
	if err != nil || s.data != nil {
		return s, err
	}
	for _, p := range f.Progs {
		if p.Type == elf.PT_GNU_EH_FRAME && len(f.Sections) == 0 {
			return s, s.readThroughHeader(f, p)
		}
	}
	return s, nil
}

// OpenDebug reads a file's .debug_frame. A file without gives an empty Section.
func OpenDebug(f *elffile.File) (*Section, error) {
	s, err := open(f, ".debug_frame")
	if err == nil {
		s.debug = true
	}
	return s, err
}

func open(f *elffile.File, name string) (*Section, error) {
	if f.Data != elf.ELFDATA2LSB {
		return nil, errors.New("big-endian call-frame data is not supported")
	}
	data, err := f.SectionData(name, MaxSectionSize)
	if err != nil {
		return nil, err
	}
	s := &Section{data: data, wordSize: 8}
	if f.Class == elf.ELFCLASS32 {
		s.wordSize = 4
	}
	if data != nil {
		s.address = f.Section(name).Addr
	}
	return s, nil
}

// readThroughHeader follows .eh_frame_hdr to the data. Nothing gives its
// length, so it reads to the end of the segment; a zero entry ends it sooner.
func (s *Section) readThroughHeader(f *elffile.File, header *elf.Prog) error {
	var head [12]byte
	n, _ := header.ReadAt(head[:], 0) // a short read fails the cursor
	c := cursorAt(head[:n], 0)
	prefix := c.Uint(4)
	s.address = c.pointer(byte(prefix>>8), s.wordSize, header.Vaddr)
	for _, p := range f.Progs {
		skip := s.address - p.Vaddr
		if !c.Failed && p.Type == elf.PT_LOAD && skip < p.Filesz {
			s.data = make([]byte, min(p.Filesz-skip, uint64(f.Size), MaxSectionSize))
			_, err := p.ReadAt(s.data, int64(skip))
			return err
		}
	}
	return fmt.Errorf(".eh_frame_hdr: %w", errMalformed)
}

// Size returns the length of the section in bytes.
func (s *Section) Size() int { return len(s.data) }

// entry returns a cursor over the body of the entry at offset, and the offset
// of its CIE, which is -1 if it is one. The cursor has failed if there is no entry.
func (s *Section) entry(offset int) (body cursor, cieOffset int) {
	c := cursorAt(s.data, offset)
	length, idSize := c.UnitLength()
	if !s.debug {
		idSize = 4 // in .eh_frame, even after a long length
	}
	start := c.Pos
	if c.Skip(length); c.Failed {
		return c, -1
	}
	body = cursorAt(s.data[:c.Pos], start)
	id := body.Uint(idSize)
	switch {
	case s.debug && id == math.MaxUint64>>(64-8*idSize), !s.debug && id == 0:
		return body, -1
	case !s.debug:
		id = uint64(start) - id
	}
	return body, int(min(id, uint64(len(s.data))))
}

// cie returns the CIE at offset, or nil if there is no usable one.
func (s *Section) cie(offset int) *cie {
	found, ok := s.cies[offset]
	if !ok {
		if s.cies == nil || len(s.cies) >= maxCachedCIEs {
			s.cies = map[int]*cie{}
		}
		found = s.parseCIE(offset)
		s.cies[offset] = found
	}
	return found
}

func (s *Section) parseCIE(offset int) *cie {
	c, parent := s.entry(offset)
	if c.Failed || parent != -1 || len(c.Data)-c.Pos > maxCIESize {
		return nil
	}
	version := c.Byte()
	augmentation, _, _ := bytes.Cut(c.Rest(), []byte{0})
	c.Skip(uint64(len(augmentation)) + 1)
	if version == 4 {
		c.Skip(2) // the sizes of an address and of a segment selector
	}
	e := &cie{codeAlign: c.ULEB(), dataAlign: c.SLEB()}
	if version == 1 {
		e.returnRegister = uint64(c.Byte())
	} else {
		e.returnRegister = c.ULEB()
	}
	if len(augmentation) > 0 {
		e.augmented = true
		if augmentation[0] != 'z' || !e.augment(augmentation[1:], cursorAt(c.Take(c.ULEB()), 0), s.wordSize) {
			return nil
		}
	}
	if c.Failed || (version != 1 && version != 3 && version != 4) {
		return nil
	}
	e.program = c
	return e
}

func (e *cie) augment(letters []byte, c cursor, wordSize int) bool {
	for _, letter := range letters {
		switch letter {
		case 'R':
			e.encoding = c.Byte()
		case 'S':
			e.signal = true
		case 'L':
			c.Byte()
		case 'P':
			if encoding := c.Byte(); encoding != encodingOmits {
				c.number(encoding, wordSize)
			}
		case 'B', 'G': // arm64's second signing key and tagged stacks
		default:
			return false
		}
	}
	return !c.Failed
}

// header reads the FDE whose body is under c, and leaves c at its instructions.
func (s *Section) header(c *cursor, e *cie) (start, size uint64) {
	start = c.pointer(e.encoding, s.wordSize, s.address)
	size = c.number(e.encoding, s.wordSize)
	if e.augmented {
		c.Skip(c.ULEB())
	}
	return start, size
}

// FDEs lists the frame descriptions in order of address. It leaves out those
// that are unreadable or that the linker discarded, and stops at an entry
// whose length is wrong.
func (s *Section) FDEs() ([]FDE, error) {
	count := 0
	for c, _ := s.entry(0); !c.Failed; c, _ = s.entry(len(c.Data)) {
		count++
	}
	if count > MaxFunctions {
		return nil, fmt.Errorf("call-frame data has %d entries, over the limit of %d", count, MaxFunctions)
	}
	fdes := make([]FDE, 0, count)
	for offset := 0; count > 0; count-- {
		c, cieOffset := s.entry(offset)
		fde := FDE{offset: uint32(offset)}
		offset = len(c.Data)
		if cieOffset < 0 {
			continue
		}
		e := s.cie(cieOffset)
		if e == nil {
			continue
		}
		start, size := s.header(&c, e)
		if !c.Failed && start != 0 && size <= math.MaxUint32 && start+size > start {
			fde.Start, fde.Size = start, uint32(size)
			fdes = append(fdes, fde)
		}
	}
	slices.SortFunc(fdes, func(a, b FDE) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.offset, b.offset))
	})
	return fdes, nil
}

// Range is a stretch of link-time addresses; End is the first past it.
type Range struct{ Start, End uint64 }

// Ranges returns the extent of each function that .eh_frame describes or,
// if it describes none, .debug_frame, in order of address.
func Ranges(f *elffile.File) ([]Range, error) {
	for _, open := range []func(*elffile.File) (*Section, error){Open, OpenDebug} {
		s, err := open(f)
		if err != nil {
			return nil, err
		}
		fdes, err := s.FDEs()
		if err != nil {
			return nil, err
		}
		ranges := make([]Range, len(fdes))
		for i, fde := range fdes {
			ranges[i] = Range{fde.Start, fde.End()}
		}
		if len(ranges) > 0 {
			return ranges, nil
		}
	}
	return nil, nil
}
