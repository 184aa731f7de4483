package images

import (
	"debug/elf"
	"encoding/binary"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"oprof/internal/elffile"
	"oprof/internal/gotable"
)

// Most of a large binary is debug data. Its copy is packed: an ELF file with the same
// key and names, without the DWARF that only debuggers read, and with the rest compressed.

const (
	// packFrom is the least debug data that is worth packing.
	packFrom = 4 << 20
	// maxPackRatio keeps within what package symbolize takes a section to expand to.
	// A section that shrinks further is padded.
	maxPackRatio = 45
)

// forDebuggers are the DWARF sections that say nothing of functions or lines.
var forDebuggers = []string{
	"loc", "loclists", "macro", "macinfo", "types", "names", "pubnames", "pubtypes", "gnu_pubnames", "gnu_pubtypes",
}

// dwarfName returns "info" for .debug_info, and "" for a section that is not DWARF.
func dwarfName(s *elf.Section) string {
	name, ok := strings.CutPrefix(strings.Replace(s.Name, ".zdebug_", ".debug_", 1), ".debug_")
	if !ok || s.Flags&elf.SHF_ALLOC != 0 || s.Type == elf.SHT_NOBITS {
		return ""
	}
	return name
}

// isPureGo reports whether Go's function table names all of a file's code.
func isPureGo(f *elffile.File) bool { return f.Section(".eh_frame") == nil && gotable.HasSection(f) }

// worthPacking is false for a file whose key is a hash of all its bytes.
func worthPacking(f *elffile.File, key string) bool {
	var debug, all uint64
	for _, s := range f.Sections {
		if s.Type == elf.SHT_NOBITS {
			continue
		}
		if s.Offset+s.FileSize > uint64(f.Size) {
			return false
		}
		all += s.FileSize
		if dwarfName(s) != "" {
			debug += s.FileSize
		}
	}
	// Sections that overlap could make a copy larger than the file.
	return debug >= packFrom && all <= uint64(f.Size) && f.Class == elf.ELFCLASS64 && elffile.KeyBuildID(key) != ""
}

// pack writes the packed copy of a file: what is loaded, in its place, then the
// other sections, then new section headers.
func (h *heldFile) pack(to *os.File, f *elffile.File) error {
	var header elf.Header64
	if err := binary.Read(io.NewSectionReader(h, 0, f.Size), f.ByteOrder, &header); err != nil {
		return err
	}
	sections := make([]elf.Section64, len(f.Sections))
	if err := binary.Read(io.NewSectionReader(h, int64(header.Shoff), f.Size), f.ByteOrder, sections); err != nil {
		return err
	}
	end := loadedEnd(f, &header)
	if err := h.copyRange(to, 0, 0, end); err != nil {
		return err
	}
	pureGo := isPureGo(f)
	for i, s := range f.Sections {
		copied, name := &sections[i], dwarfName(s)
		if s.Type == elf.SHT_NOBITS || s.Offset+s.FileSize <= uint64(end) {
			continue
		}
		end = (end + 7) &^ 7
		copied.Off = uint64(end)
		if name != "" && (pureGo || slices.Contains(forDebuggers, name)) || s.Name == ".gdb_index" {
			copied.Type, copied.Flags, copied.Size = uint32(elf.SHT_NOBITS), 0, 0
			continue
		}
		if name != "" && s.Name == ".debug_"+name && s.Flags&elf.SHF_COMPRESSED == 0 {
			size, err := h.compress(to, end, s, f.ByteOrder)
			if err != nil {
				return err
			}
			if size < s.FileSize {
				copied.Flags, copied.Size, copied.Addralign = copied.Flags|uint64(elf.SHF_COMPRESSED), size, 8
				end += int64(size)
				continue
			}
		}
		if err := h.copyRange(to, end, int64(s.Offset), int64(s.FileSize)); err != nil {
			return err
		}
		end += int64(s.FileSize)
	}

	end = (end + 7) &^ 7
	header.Shoff, header.Shentsize = uint64(end), uint16(binary.Size(sections[0]))
	if err := binary.Write(io.NewOffsetWriter(to, end), f.ByteOrder, sections); err != nil {
		return err
	}
	if err := binary.Write(io.NewOffsetWriter(to, 0), f.ByteOrder, header); err != nil {
		return err
	}
	return to.Truncate(end + int64(binary.Size(sections)))
}

// loadedEnd returns where the last of a file's segments and allocated sections ends.
func loadedEnd(f *elffile.File, header *elf.Header64) int64 {
	end := header.Phoff + uint64(header.Phnum)*uint64(header.Phentsize)
	for _, p := range f.Progs {
		end = max(end, p.Off+p.Filesz)
	}
	for _, s := range f.Sections {
		if s.Flags&elf.SHF_ALLOC != 0 && s.Type != elf.SHT_NOBITS {
			end = max(end, s.Offset+s.FileSize)
		}
	}
	return int64(min(end, uint64(f.Size)))
}

// compress writes a section in the form of SHF_COMPRESSED, and returns its size.
func (h *heldFile) compress(to *os.File, at int64, s *elf.Section, order binary.ByteOrder) (uint64, error) {
	out := io.NewOffsetWriter(to, at)
	header := elf.Chdr64{Type: uint32(elf.COMPRESS_ZSTD), Size: s.FileSize, Addralign: s.Addralign}
	if err := binary.Write(out, order, header); err != nil {
		return 0, err
	}
	encoder, err := zstd.NewWriter(out, zstd.WithEncoderLevel(zstd.SpeedDefault), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(1<<20))
	if err != nil {
		return 0, err
	}
	if _, err := encoder.ReadFrom(io.NewSectionReader(h, int64(s.Offset), int64(s.FileSize))); err != nil {
		return 0, err
	}
	if err := encoder.Close(); err != nil {
		return 0, err
	}
	size, err := out.Seek(0, io.SeekCurrent)
	if missing := int64(s.FileSize/maxPackRatio) - size; err == nil && missing > 0 {
		return pad(out, missing)
	}
	return uint64(size), err
}

// pad ends a section with a frame that decoders skip, and returns the section's size.
// The frame's body is a hole, which takes no space.
func pad(section *io.OffsetWriter, bytes int64) (uint64, error) {
	frame, err := (&zstd.Header{Skippable: true, SkippableSize: uint32(bytes)}).AppendTo(nil)
	if err != nil {
		return 0, err
	}
	if _, err := section.Write(frame); err != nil {
		return 0, err
	}
	size, err := section.Seek(bytes, io.SeekCurrent)
	return uint64(size), err
}
