// Package elffile reads ELF files that any user may have crafted, within
// stated limits of size and memory.
package elffile

import (
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
)

const (
	// maxHeaderBytes bounds what parsing the program headers, the section
	// headers and their names may read.
	maxHeaderBytes = 8 << 20
	maxNoteBytes   = 64 << 10
	maxBuildID     = 64
)

// File is an ELF file whose headers have been read.
type File struct {
	*elf.File
	Reader io.ReaderAt // the file's bytes
	Size   int64

	data   []byte // the whole file, if it is in memory
	mapped bool
}

// meteredReader refuses reads once its allowance is spent.
type meteredReader struct {
	io.ReaderAt
	left   int64
	lifted bool
}

func (m *meteredReader) ReadAt(p []byte, off int64) (int, error) {
	if !m.lifted {
		m.left -= int64(len(p))
		if m.left < 0 {
			return 0, fmt.Errorf("headers are larger than %d MiB", maxHeaderBytes>>20)
		}
	}
	return m.ReaderAt.ReadAt(p, off)
}

// New reads the headers of the size bytes in r, which must stay open while
// the File is in use.
func New(r io.ReaderAt, size int64) (f *File, err error) {
	defer Recover(&err)
	whole := io.NewSectionReader(r, 0, size)
	if err := checkHeaders(whole); err != nil {
		return nil, fmt.Errorf("not a readable ELF file: %w", err)
	}
	metered := &meteredReader{ReaderAt: whole, left: maxHeaderBytes}
	parsed, err := elf.NewFile(metered)
	if err != nil {
		return nil, fmt.Errorf("not a readable ELF file: %w", err)
	}
	metered.lifted = true
	return &File{File: parsed, Reader: r, Size: size}, nil
}

// Recover, when deferred, turns a panic into an error. The standard library's
// ELF and DWARF readers are not hardened against malformed input.
func Recover(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("malformed file: %v", r)
	}
}

// SectionData returns a section's bytes, decompressed, or nil if the file has
// no such section or holds no bytes for it. It refuses more than limit bytes.
func (f *File) SectionData(name string, limit uint64) (data []byte, err error) {
	defer Recover(&err)
	s := f.Section(name)
	if s == nil || s.Type == elf.SHT_NOBITS {
		return nil, nil
	}
	r := s.Open() // sets Size for the legacy .zdebug form
	if s.Size > limit {
		return nil, fmt.Errorf("section %s has %d bytes, over the limit of %d", name, s.Size, limit)
	}
	if s.FileSize > uint64(f.Size) {
		return nil, fmt.Errorf("section %s is larger than its file", name)
	}
	data = make([]byte, s.Size)
	if _, err := io.ReadFull(r, data); err != nil {
		return nil, fmt.Errorf("section %s: %w", name, err)
	}
	return data, nil
}

// Address returns the link-time address of a file offset.
func (f *File) Address(offset uint64) (uint64, bool) {
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD && offset-p.Off < p.Filesz {
			return offset - p.Off + p.Vaddr, true
		}
	}
	return 0, false
}

// Offset returns the file offset of a link-time address.
func (f *File) Offset(address uint64) (uint64, bool) {
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD && address-p.Vaddr < p.Filesz {
			return address - p.Vaddr + p.Off, true
		}
	}
	return 0, false
}

// BuildID returns the GNU build ID in hex, or "".
func (f *File) BuildID() string {
	read := func(offset, size uint64) string {
		notes := make([]byte, min(size, maxNoteBytes))
		n, _ := f.Reader.ReadAt(notes, int64(offset)) // a short read leaves fewer notes
		return NotedBuildID(notes[:n], f.ByteOrder)
	}
	if s := f.Section(".note.gnu.build-id"); s != nil && s.Type == elf.SHT_NOTE {
		return read(s.Offset, s.FileSize)
	}
	for _, p := range f.Progs {
		if p.Type == elf.PT_NOTE {
			if id := read(p.Off, p.Filesz); id != "" {
				return id
			}
		}
	}
	return ""
}

// NotedBuildID returns the GNU build ID among a run of ELF notes in hex, or "".
func NotedBuildID(notes []byte, order binary.ByteOrder) string {
	const header, gnuBuildID = 12, 3
	for len(notes) >= header {
		nameSize, descSize := uint64(order.Uint32(notes)), uint64(order.Uint32(notes[4:]))
		desc := header + (nameSize+3)&^3
		if desc+descSize > uint64(len(notes)) {
			break
		}
		kind, name := order.Uint32(notes[8:]), notes[header:header+nameSize]
		if kind == gnuBuildID && string(name) == "GNU\x00" && descSize <= maxBuildID {
			return hex.EncodeToString(notes[desc : desc+descSize])
		}
		notes = notes[min(desc+(descSize+3)&^3, uint64(len(notes))):]
	}
	return ""
}
