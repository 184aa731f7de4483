// Package symtab finds the functions that hold a set of addresses, in ELF
// symbol tables, PLTs and the kernel's kallsyms text.
//
// A profile touches few of a table's symbols, so no index is built: a table is
// read once, in the order it has, against the sorted addresses.
package symtab

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"

	"oprof/internal/elffile"
)

const (
	// maxName is the longest symbol, in bytes. Longer ones are ignored.
	maxName = 64 << 10
	// maxTable is the largest table of symbols or relocations, in bytes: some
	// 20 million entries.
	maxTable = 512 << 20
)

// Symbol is a function. The zero Symbol stands for none.
type Symbol struct {
	// Name points into the table that it came from, and has no version suffix.
	Name  []byte
	Start uint64
	// Size is zero for a label in assembly code, which says nothing of where
	// the function ends.
	Size uint64
	// Exported says that the symbol came from the dynamic table, which
	// leaves out most functions.
	Exported bool
	// Aliases holds every symbol with this Start and Size, this one last. It is
	// nil if there is no other.
	Aliases []Symbol

	index      int // in its table
	binding    elf.SymBind
	indirect   bool // STT_GNU_IFUNC: the code is its resolver
	oldVersion bool // kept for old programs
}

// table is one ELF symbol table.
type table struct {
	file             *elffile.File
	entries, strings []byte
	versions         []byte // .gnu.version, parallel to the dynamic table
	exported         bool
}

// entry is a symbol whose name has not been read yet.
type entry struct {
	index       int
	name        uint32
	info        uint8
	section     elf.SectionIndex
	value, size uint64
}

func openTable(f *elffile.File, kind elf.SectionType) (table, error) {
	s := f.SectionByType(kind)
	if s == nil {
		return table{}, nil
	}
	if f.ByteOrder != binary.LittleEndian {
		return table{}, errors.New("big-endian files are not supported")
	}
	if uint64(s.Link) >= uint64(len(f.Sections)) {
		return table{}, fmt.Errorf("section %s has no string table", s.Name)
	}
	if s.FileSize > maxTable {
		return table{}, fmt.Errorf("section %s is larger than %d MiB", s.Name, maxTable>>20)
	}
	entries, err := f.Bytes(s.Offset, s.FileSize)
	if err != nil {
		return table{}, fmt.Errorf("section %s: %w", s.Name, err)
	}
	names := f.Sections[s.Link]
	strings, err := f.Bytes(names.Offset, names.FileSize)
	if err != nil {
		return table{}, fmt.Errorf("section %s: %w", names.Name, err)
	}
	t := table{file: f, entries: entries, strings: strings, exported: kind == elf.SHT_DYNSYM}
	if versions := f.SectionByType(elf.SHT_GNU_VERSYM); t.exported && versions != nil && versions.FileSize <= maxTable {
		t.versions, _ = f.Bytes(versions.Offset, versions.FileSize) // without them, no symbol is an old version
	}
	return t, nil
}

func (t *table) len() int {
	switch {
	case t.file == nil:
		return 0
	case t.file.Class == elf.ELFCLASS32:
		return len(t.entries) / elf.Sym32Size
	}
	return len(t.entries) / elf.Sym64Size
}

func (t *table) entry(i int) entry {
	le := binary.LittleEndian
	if t.file.Class == elf.ELFCLASS32 {
		b := t.entries[i*elf.Sym32Size:][:elf.Sym32Size]
		return entry{
			index: i, name: le.Uint32(b), value: uint64(le.Uint32(b[4:])), size: uint64(le.Uint32(b[8:])),
			info: b[12], section: elf.SectionIndex(le.Uint16(b[14:])),
		}
	}
	b := t.entries[i*elf.Sym64Size:][:elf.Sym64Size]
	return entry{
		index: i, name: le.Uint32(b), info: b[4], section: elf.SectionIndex(le.Uint16(b[6:])),
		value: le.Uint64(b[8:]), size: le.Uint64(b[16:]),
	}
}

// code yields the entries that mark code, with the end of their sections.
func (t *table) code() iter.Seq2[entry, uint64] {
	return func(yield func(entry, uint64) bool) {
		for i := range t.len() {
			e := t.entry(i)
			kind := elf.ST_TYPE(e.info)
			mayBeCode := kind == elf.STT_FUNC || kind == elf.STT_GNU_IFUNC || kind == elf.STT_NOTYPE
			if !mayBeCode || int(e.section) >= len(t.file.Sections) {
				continue
			}
			s := t.file.Sections[e.section]
			if t.file.Machine == elf.EM_ARM {
				e.value &^= 1 // the bit says that the function is Thumb code
			}
			if s.Flags&elf.SHF_EXECINSTR != 0 && e.value-s.Addr < s.Size && !yield(e, s.Addr+s.Size) {
				return
			}
		}
	}
}

// symbol reads an entry's name. It returns the zero Symbol for an entry
// without one, for Arm's mapping symbols and for an assembler's local labels.
func (t *table) symbol(e entry) Symbol {
	if uint64(e.name) >= uint64(len(t.strings)) {
		return Symbol{}
	}
	name := t.strings[e.name:]
	name = name[:max(0, bytes.IndexByte(name[:min(len(name), maxName+1)], 0))]
	name, version, versioned := bytes.Cut(name, []byte("@"))
	if len(name) == 0 || e.size == 0 && (name[0] == '$' || name[0] == '.') {
		return Symbol{}
	}
	s := Symbol{Name: name, Start: e.value, Size: e.size, Exported: t.exported, index: e.index}
	s.binding, s.indirect = elf.ST_BIND(e.info), elf.ST_TYPE(e.info) == elf.STT_GNU_IFUNC
	s.oldVersion = versioned && !bytes.HasPrefix(version, []byte("@"))
	if 2*e.index+2 <= len(t.versions) {
		s.oldVersion = elf.VersionIndex(binary.LittleEndian.Uint16(t.versions[2*e.index:])).IsHidden()
	}
	return s
}

// Functions yields the functions in f's full symbol table. Their names are in
// a copy of the table, unless f is mapped.
func Functions(f *elffile.File) (iter.Seq[Symbol], error) {
	t, err := openTable(f, elf.SHT_SYMTAB)
	return func(yield func(Symbol) bool) {
		for e := range t.code() {
			if s := t.symbol(e); s.Name != nil && !yield(s) {
				return
			}
		}
	}, err
}

// Find returns, for each of the ascending addresses, the innermost function
// that holds it in the symbol tables of files, which all describe one image.
// Where there is none, but the last symbol before the address is a label in
// the same section, it returns the label. The tables that could be read are
// used even if there is an error.
func Find(addresses []uint64, files ...*elffile.File) ([]Symbol, error) {
	finder := finder{addresses: addresses, nearest: make([]nearby, len(addresses))}
	var failure error
	for _, f := range files {
		for _, kind := range []elf.SectionType{elf.SHT_SYMTAB, elf.SHT_DYNSYM} {
			t, err := openTable(f, kind)
			failure = cmp.Or(failure, err)
			finder.add(&t)
		}
	}
	return finder.result(), failure
}

type finder struct {
	addresses []uint64
	holders   []Symbol // functions that hold at least one address
	nearest   []nearby // the last symbol after the previous address and not after this one
}

type nearby struct {
	label      Symbol // zero if the symbol has a size
	start, end uint64 // of the symbol, and of its section
}

func (f *finder) add(t *table) {
	// Folding gives some functions thousands of aliases; the limit bounds memory.
	maxHolders := 1<<18 + 64*len(f.addresses)
	for e, sectionEnd := range t.code() {
		i, _ := slices.BinarySearch(f.addresses, e.value)
		if i == len(f.addresses) {
			continue
		}
		near := &f.nearest[i]
		if e.size != 0 {
			if e.value >= near.start {
				*near = nearby{start: e.value, end: sectionEnd}
			}
			if f.addresses[i]-e.value < e.size && len(f.holders) < maxHolders {
				if s := t.symbol(e); s.Name != nil {
					f.holders = append(f.holders, s)
				}
			}
		} else if e.value >= near.start {
			s := t.symbol(e)
			if s.Name == nil {
				continue
			}
			if e.value > near.start || near.end == 0 || near.label.Name != nil && prefer(s, near.label) < 0 {
				*near = nearby{s, e.value, sectionEnd}
			}
		}
	}
}

func (f *finder) result() []Symbol {
	// Inner functions come after outer ones, and the best of a function's aliases comes last.
	slices.SortFunc(f.holders, func(a, b Symbol) int {
		if a.Start != b.Start || a.Size != b.Size {
			return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(b.Size, a.Size))
		}
		return prefer(b, a)
	})
	found := make([]Symbol, len(f.addresses))
	var stack []Symbol
	var near nearby
	for i, address := range f.addresses {
		for len(f.holders) > 0 && f.holders[0].Start <= address {
			stack = append(stack, f.nextFunction())
		}
		for len(stack) > 0 && address-stack[len(stack)-1].Start >= stack[len(stack)-1].Size {
			stack = stack[:len(stack)-1]
		}
		if f.nearest[i].end != 0 {
			near = f.nearest[i]
		}
		if len(stack) > 0 {
			found[i] = stack[len(stack)-1]
		} else if address < near.end {
			found[i] = near.label
		}
	}
	return found
}

// nextFunction removes the first function's aliases from the sorted holders, and returns the best.
func (f *finder) nextFunction() Symbol {
	n := 1
	for n < len(f.holders) && f.holders[n].Start == f.holders[0].Start && f.holders[n].Size == f.holders[0].Size {
		n++
	}
	best := f.holders[n-1]
	if n > 1 {
		best.Aliases = f.holders[:n]
	}
	f.holders = f.holders[n:]
	return best
}
