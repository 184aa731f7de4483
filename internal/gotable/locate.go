package gotable

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"iter"

	"oprof/internal/elffile"
)

// Positions in runtime.moduledata, in words.
const (
	moduleNames = 1
	moduleMinPC = 20
	moduleMaxPC = 21
	moduleText  = 22
	moduleWords = 48 // enough to include gofunc, whose position changes between releases

	// maxCandidates bounds how many look-alikes a search examines.
	maxCandidates = 64
)

func wordSize(f *elffile.File) int {
	if f.Class == elf.ELFCLASS32 {
		return 4
	}
	return 8
}

func words(f *elffile.File, data []byte) []uint64 {
	out := make([]uint64, len(data)/wordSize(f))
	for i := range out {
		if wordSize(f) == 4 {
			out[i] = uint64(f.ByteOrder.Uint32(data[4*i:]))
		} else {
			out[i] = f.ByteOrder.Uint64(data[8*i:])
		}
	}
	return out
}

func encodeWord(f *elffile.File, word uint64) []byte {
	b := make([]byte, wordSize(f))
	if len(b) == 4 {
		f.ByteOrder.PutUint32(b, uint32(word))
	} else {
		f.ByteOrder.PutUint64(b, word)
	}
	return b
}

// section returns the address and bytes of the first of the named sections that f has.
func section(f *elffile.File, names ...string) (uint64, []byte, error) {
	for _, name := range names {
		s := f.Section(name)
		if s == nil || s.Type == elf.SHT_NOBITS {
			continue
		}
		if s.FileSize > MaxSize {
			return 0, nil, fmt.Errorf("section %s is larger than %d MiB", name, MaxSize>>20)
		}
		data, err := f.Bytes(s.Offset, s.FileSize)
		return s.Addr, data, err
	}
	return 0, nil, nil
}

// occurrences yields the first few positions of pattern in data.
func occurrences(data, pattern []byte) iter.Seq[int] {
	return func(yield func(int) bool) {
		at := 0
		for range maxCandidates {
			i := bytes.Index(data[at:], pattern)
			if i < 0 || !yield(at+i) {
				return
			}
			at += i + 1
		}
	}
}

// locate returns the table's address and the bytes from there on, or nil.
func locate(f *elffile.File) (uint64, []byte, error) {
	address, data, err := section(f, ".gopclntab", ".data.rel.ro.gopclntab")
	if data != nil || err != nil || f.Section(".go.buildinfo") == nil {
		return address, data, err
	}
	// Before Go 1.26, a C linker folds the table of a position-independent
	// program into a section with other data.
	address, data, err = section(f, ".data.rel.ro")
	for _, magic := range []uint32{magic120, magic118} {
		pattern := make([]byte, 6)
		f.ByteOrder.PutUint32(pattern, magic)
		for at := range occurrences(data, pattern) {
			if _, err := parse(f, data[at:]); err == nil {
				return address + uint64(at), data[at:], nil
			}
		}
	}
	return 0, nil, err
}

// findText finds the runtime's description of the module, which alone says
// where Go's code begins, by its first two words: the addresses of the table
// and of the names in it.
func (t *Table) findText(table, namesOffset uint64) error {
	for _, candidates := range []func(uint64) ([][]uint64, error){t.writtenModules, t.relocatedModules} {
		modules, err := candidates(table)
		if err != nil {
			return err
		}
		for _, module := range modules {
			if module[moduleNames] != table+namesOffset {
				continue
			}
			t.module, t.text = module, module[moduleText]
			if module[moduleMinPC] != t.entry(0) || module[moduleMaxPC] != t.entry(t.count) {
				return errors.New("it does not match the layout of the code")
			}
			return nil
		}
	}
	return errors.New("nothing says where its code begins")
}

// writtenModules returns the runs of words in the data that begin with first.
func (t *Table) writtenModules(first uint64) (modules [][]uint64, err error) {
	_, data, err := section(t.file, ".go.module", ".noptrdata")
	size := moduleWords * wordSize(t.file)
	for at := range occurrences(data, encodeWord(t.file, first)) {
		if at+size <= len(data) {
			modules = append(modules, words(t.file, data[at:at+size]))
		}
	}
	return modules, err
}

// relocatedModules is writtenModules for linkers, such as lld, that leave
// pointers zero in the file and give their values in relocations alone.
func (t *Table) relocatedModules(first uint64) (modules [][]uint64, err error) {
	if wordSize(t.file) != 8 {
		return nil, nil // 32-bit relocations have no addends
	}
	const size, addend = 24, 16
	_, relocations, err := section(t.file, ".rela.dyn", ".rela") //nolint:misspell // ELF's name
	for at := range occurrences(relocations, encodeWord(t.file, first)) {
		if at%size != addend {
			continue
		}
		start, module := t.order.Uint64(relocations[at-addend:]), make([]uint64, moduleWords)
		for r := relocations; len(r) >= size; r = r[size:] {
			if i := (t.order.Uint64(r) - start) / 8; i < moduleWords {
				module[i] = t.order.Uint64(r[addend:])
			}
		}
		modules = append(modules, module)
	}
	return modules, err
}
