package dwarf

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"oprof/internal/elffile"
)

const (
	// A file's compressed sections may together expand to maxRatio times their
	// size and spareBytes more, and never beyond maxExpanded. DWARF shrinks to
	// between a half and a tenth.
	maxRatio    = 50
	spareBytes  = 32 << 20
	maxExpanded = 4 << 30

	maxZstdWindow = 128 << 20
	// inflateStep is how far decompression runs ahead of what is asked for.
	inflateStep = 64 << 10
)

// section is a debug section. If it is compressed, only as much of it is
// decompressed as has been asked for.
type section struct {
	name string
	size uint64 // when decompressed
	data []byte // as far as it is known
	err  error  // why data will never be complete

	packed   []byte
	method   elf.CompressionType
	inflater io.ReadCloser
	buffer   []byte // mapped, so that it is given back at once and its refusal is an error
}

// open finds the section ".debug_"+name. An absent section is empty.
func (s *section) open(f *elffile.File, name string) (err error) {
	s.name = ".debug_" + name
	header, legacy := lastSection(f, s.name), false
	if header == nil {
		header, legacy = lastSection(f, ".zdebug_"+name), true
	}
	if header == nil || header.Type == elf.SHT_NOBITS {
		return nil
	}
	raw, err := f.Bytes(header.Offset, header.FileSize)
	if err != nil {
		return fmt.Errorf("section %s: %w", s.name, err)
	}
	switch {
	case header.Flags&elf.SHF_COMPRESSED != 0:
		c := cursorAt(raw, 0)
		word := uint8(8)
		if f.Class == elf.ELFCLASS32 {
			word = 4
		}
		s.method, s.size = elf.CompressionType(uint32(c.Uint(word))), c.Uint(word)
		c.Skip(uint64(word))
		s.packed = raw[c.Pos:]
	case legacy && len(raw) >= 12 && bytes.HasPrefix(raw, []byte("ZLIB")):
		s.method, s.size, s.packed = elf.COMPRESS_ZLIB, binary.BigEndian.Uint64(raw[4:]), raw[12:]
	default:
		s.data, s.size = raw, uint64(len(raw))
	}
	return nil
}

// lastSection returns the last section with a name, or nil. In a .dwo file,
// type units come before the compilation unit, each in a section of that name.
func lastSection(f *elffile.File, name string) *elf.Section {
	for _, s := range slices.Backward(f.Sections) {
		if s.Name == name {
			return s
		}
	}
	return nil
}

// slice returns a part of s as a section, which is empty unless all of it is readable.
func (s *section) slice(offset, size uint64) section {
	data := s.through(offset + size)
	if offset+size > uint64(len(data)) {
		return section{}
	}
	return section{name: s.name, size: size, data: data[offset : offset+size]}
}

// checkExpansion refuses sections that claim to expand beyond the limits.
func checkExpansion(sections []*section) error {
	var packed, expanded uint64
	for _, s := range sections {
		if s.packed != nil {
			packed, expanded = packed+uint64(len(s.packed)), expanded+min(s.size, maxExpanded+1)
		}
	}
	if limit := min(spareBytes+maxRatio*packed, maxExpanded, math.MaxInt); expanded > limit {
		return fmt.Errorf("%d compressed bytes claim to expand beyond their limit of %d MiB", packed, limit>>20)
	}
	return nil
}

// all returns the whole section, or as much as is readable.
func (s *section) all() []byte { return s.through(s.size) }

// through returns the section from its start to at least end, or as much as is readable.
func (s *section) through(end uint64) []byte {
	if uint64(len(s.data)) < min(end, s.size) && s.err == nil {
		if err := s.inflate(int(min(min(end, s.size)+inflateStep, s.size))); err != nil {
			// What came out before the error may be wrong as well.
			s.data, s.err = nil, fmt.Errorf("decompressing %s: %w", s.name, err)
		}
	}
	return s.data
}

func (s *section) inflate(end int) (err error) {
	if s.inflater == nil {
		s.buffer, err = unix.Mmap(-1, 0, int(s.size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		if err != nil {
			return err
		}
		s.inflater, err = newInflater(s.method, bytes.NewReader(s.packed))
		if err != nil {
			return err
		}
	}
	if _, err := io.ReadFull(s.inflater, s.buffer[len(s.data):end]); err != nil {
		return err
	}
	s.data = s.buffer[:end]
	if end == len(s.buffer) {
		// Reading on makes the decoder verify its checksum.
		if _, err := io.CopyN(io.Discard, s.inflater, 1); err == nil {
			return errors.New("it is longer than its header says")
		} else if err != io.EOF {
			return err
		}
	}
	return nil
}

func newInflater(method elf.CompressionType, packed io.Reader) (io.ReadCloser, error) {
	switch method {
	case elf.COMPRESS_ZLIB:
		return zlib.NewReader(packed)
	case elf.COMPRESS_ZSTD:
		d, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return d.IOReadCloser(), nil
	}
	return nil, fmt.Errorf("method %d is neither zlib nor zstd", method)
}

// piece returns a cursor for the unit or line table at an offset, placed after
// its length and ending where it ends.
func (s *section) piece(offset uint64) (c cursor, offsetSize uint8) {
	c = cursorAt(s.through(min(offset, s.size)+12), offset)
	length, offsetSize := c.UnitLength()
	if end := uint64(c.Pos) + length; !c.Failed && length <= s.size && uint64(len(s.through(end))) >= end {
		c.Data = s.data[:end]
	} else {
		c.Fail()
	}
	return c, offsetSize
}

func (s *section) close() {
	if s.inflater != nil {
		s.inflater.Close()
	}
	if s.buffer != nil {
		_ = unix.Munmap(s.buffer) // fails only for a range that is not ours
	}
}
