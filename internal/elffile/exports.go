package elffile

import (
	"debug/elf"
	"encoding/binary"
)

// maxDynamic and maxChain bound the dynamic section and a hash chain. Real ones
// have a few dozen entries and a handful.
const maxDynamic, maxChain = 1 << 10, 1 << 8

// Exports finds a file's dynamic symbols by name, with a few small reads and no
// section headers, as the dynamic linker does.
type Exports struct {
	file *File
	// The addresses of DT_GNU_HASH, DT_SYMTAB and DT_STRTAB.
	hash, symbols, names uint64
}

// Exports returns the exports of a 64-bit little-endian file. Any other has none.
func (f *File) Exports() Exports {
	e := Exports{file: f}
	for _, p := range f.Progs {
		if p.Type != elf.PT_DYNAMIC || f.Class != elf.ELFCLASS64 || f.Data != elf.ELFDATA2LSB {
			continue
		}
		entries, _ := f.Bytes(p.Off, min(p.Filesz, 16*maxDynamic)) // none if they cannot be read
		for ; len(entries) >= 16; entries = entries[16:] {
			switch value := binary.LittleEndian.Uint64(entries[8:]); elf.DynTag(binary.LittleEndian.Uint64(entries)) {
			case elf.DT_GNU_HASH:
				e.hash = value
			case elf.DT_SYMTAB:
				e.symbols = value
			case elf.DT_STRTAB:
				e.names = value
			}
		}
		break
	}
	return e
}

// read gives zeros for what is not in the file.
func (e Exports) read(address, size uint64) []byte {
	if offset, ok := e.file.Offset(address); ok {
		if data, err := e.file.Bytes(offset, size); err == nil {
			return data
		}
	}
	return make([]byte, size)
}

func (e Exports) word(address uint64) uint64 {
	return uint64(binary.LittleEndian.Uint32(e.read(address, 4)))
}

// Lookup returns the symbol of that name, if the file defines one.
func (e Exports) Lookup(name string) (elf.Sym64, bool) {
	if e.hash == 0 {
		return elf.Sym64{}, false
	}
	hash := uint32(5381)
	for _, c := range []byte(name) {
		hash = hash*33 + uint32(c)
	}
	// The header has the number of buckets, the first hashed symbol, and the
	// words of a Bloom filter. The buckets follow that, then each symbol's hash.
	count, first, buckets := e.word(e.hash), e.word(e.hash+4), e.hash+16+8*e.word(e.hash+8)
	if count == 0 {
		return elf.Sym64{}, false
	}
	start := e.word(buckets + 4*(uint64(hash)%count))
	for i := start; start != 0 && i >= first && i < start+maxChain; i++ {
		stored := uint32(e.word(buckets + 4*count + 4*(i-first)))
		if stored|1 == hash|1 {
			var symbol elf.Sym64
			_, _ = binary.Decode(e.read(e.symbols+i*elf.Sym64Size, elf.Sym64Size), binary.LittleEndian, &symbol) // it has the size
			if symbol.Shndx != 0 && string(e.read(e.names+uint64(symbol.Name), uint64(len(name))+1)) == name+"\x00" {
				return symbol, true
			}
		}
		if stored&1 != 0 { // the end of the chain
			break
		}
	}
	return elf.Sym64{}, false
}
