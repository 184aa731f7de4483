package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

const (
	// maxSegments is about what the kernel will load. Programs have a dozen.
	maxSegments = 1 << 10
	// maxSections is far above the few dozen of a linked file, and above the
	// thousands of a kernel module built with a section for each function.
	maxSections = 1 << 15
)

// checkHeaders refuses what debug/elf would turn into gigabytes: a compressed
// table of section names, or thousands of sections that share one long name.
// It leaves any other fault for debug/elf to describe.
func checkHeaders(r io.ReaderAt) error {
	var header [64]byte
	if n, _ := r.ReadAt(header[:], 0); n < 52 || string(header[:4]) != elf.ELFMAG {
		return nil
	}
	var order binary.ByteOrder = binary.LittleEndian
	if elf.Data(header[elf.EI_DATA]) == elf.ELFDATA2MSB {
		order = binary.BigEndian
	}
	size, word := 8, order.Uint64
	if elf.Class(header[elf.EI_CLASS]) == elf.ELFCLASS32 {
		size, word = 4, func(b []byte) uint64 { return uint64(order.Uint32(b)) }
	}
	// Three words follow e_version, and e_phnum lies ten bytes after them.
	table, counts := word(header[24+2*size:]), header[32+3*size:]
	segments := order.Uint16(counts)       // e_phnum
	entrySize := order.Uint16(counts[2:])  // e_shentsize
	sections := order.Uint16(counts[4:])   // e_shnum
	namesIndex := order.Uint16(counts[6:]) // e_shstrndx
	switch {
	case segments > maxSegments:
		return fmt.Errorf("it has more than %d segments", maxSegments)
	case sections > maxSections || sections == 0 && table != 0: // 0: the count did not fit
		return fmt.Errorf("it has more than %d sections", maxSections)
	case namesIndex == 0 || namesIndex >= sections:
		return nil
	}

	var names [64]byte
	_, _ = r.ReadAt(names[:], int64(table+uint64(namesIndex)*uint64(entrySize))) // debug/elf reports a short read
	flags, offset, length := word(names[8:]), word(names[8+2*size:]), word(names[8+3*size:])
	if elf.SectionFlag(flags)&elf.SHF_COMPRESSED != 0 {
		return errors.New("its section names are compressed")
	}
	text := make([]byte, min(length, maxHeaderBytes))
	n, _ := r.ReadAt(text, int64(offset))
	for name := range bytes.SplitSeq(text[:n], []byte{0}) {
		if uint64(len(name))*uint64(sections) > maxHeaderBytes {
			return fmt.Errorf("its section names may exceed %d MiB", maxHeaderBytes>>20)
		}
	}
	return nil
}
