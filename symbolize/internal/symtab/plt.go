package symtab

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"math/bits"
	"slices"

	"oprof/internal/elffile"
)

// Stubs is [Find] for the stubs in f's procedure linkage tables, which have no
// symbols. A stub gets the name of the function that it jumps to, found by
// decoding the jump: linkers order stubs and relocations differently. The
// symbol tables of described name the targets that f itself defines.
func Stubs(addresses []uint64, f *elffile.File, described ...*elffile.File) []Symbol {
	found := make([]Symbol, len(addresses))
	bySlot := map[uint64][]int{}
	for i, stub := range findStubs(addresses, f) {
		if stub.slot != 0 {
			found[i].Start = stub.start
			bySlot[stub.slot] = append(bySlot[stub.slot], i)
		}
	}
	slots := readSlots(f, bySlot)
	indirect := indirectFunctions(slots, described)
	for slot, content := range slots {
		for _, i := range bySlot[slot] {
			found[i].Name = content.Import
			if content.Import == nil {
				found[i].Name = indirect[content.Target].Name
			}
		}
	}
	return found
}

// stub is an entry of a PLT, and the slot of the GOT through which it jumps.
type stub struct{ start, slot uint64 }

// findStubs returns the stub that holds each of the ascending addresses, or the zero stub.
func findStubs(addresses []uint64, f *elffile.File) []stub {
	found := make([]stub, len(addresses))
	format, ok := stubFormatOf(f)
	if !ok {
		return found
	}
	for _, name := range []string{".plt", ".plt.sec", ".plt.got", ".iplt"} {
		s := f.Section(name)
		if s == nil || s.Type != elf.SHT_PROGBITS {
			continue
		}
		code, err := f.Bytes(s.Offset, s.FileSize)
		if err != nil {
			continue
		}
		first, _ := slices.BinarySearch(addresses, s.Addr)
		for i := first; i < len(addresses) && addresses[i]-s.Addr < uint64(len(code)); i++ {
			if start, slot, ok := format.stubAt(code, s.Addr, addresses[i]); ok {
				found[i] = stub{start, slot}
			}
		}
	}
	return found
}

// stubFormat is what one machine's stubs look like.
type stubFormat struct {
	// decode returns the slot through which the stub at pc jumps, if one starts there.
	decode         func(code []byte, pc uint64) (slot uint64, ok bool)
	align, longest uint64
}

func stubFormatOf(f *elffile.File) (stubFormat, bool) {
	switch f.Machine {
	case elf.EM_X86_64, elf.EM_386:
		return stubFormat{x86Jump(f), 8, 16}, true
	case elf.EM_AARCH64:
		return stubFormat{arm64Jump, 4, 24}, true
	case elf.EM_ARM:
		return stubFormat{armJump, 4, 16}, true
	}
	return stubFormat{}, false
}

// stubAt returns the start and the slot of the stub that holds an address.
func (s stubFormat) stubAt(code []byte, base, address uint64) (start, slot uint64, ok bool) {
	offset := address - base
	for at := offset &^ (s.align - 1); at <= offset && offset-at < s.longest; at -= s.align {
		// A stub also decodes from after its landing pad, so go on while the slot is the same.
		earlier, isStub := s.decode(code[at:], base+at)
		if ok && (!isStub || earlier != slot) {
			break
		}
		start, slot, ok = base+at, earlier, isStub
	}
	return start, slot, ok
}

// x86Jump returns a decoder of an indirect jmp, perhaps after endbr and bnd.
func x86Jump(f *elffile.File) func([]byte, uint64) (uint64, bool) {
	got := cmp.Or(f.Section(".got.plt"), f.Section(".got"))
	return func(code []byte, pc uint64) (uint64, bool) {
		jump := code
		for _, prefix := range []string{"\xf3\x0f\x1e\xfa", "\xf3\x0f\x1e\xfb", "\xf2"} {
			jump = bytes.TrimPrefix(jump, []byte(prefix))
		}
		if len(jump) < 6 || jump[0] != 0xff {
			return 0, false
		}
		operand := binary.LittleEndian.Uint32(jump[2:])
		switch {
		case jump[1] == 0x25 && f.Machine == elf.EM_X86_64:
			return pc + uint64(len(code)-len(jump)+6) + uint64(int32(operand)), true
		case jump[1] == 0x25:
			return uint64(operand), true
		case jump[1] == 0xa3 && got != nil: // relative to %ebx, which holds the address of the GOT
			return uint64(uint32(got.Addr) + operand), true
		}
		return 0, false
	}
}

// arm64Jump decodes "adrp x16, page; ldr x17, [x16, #offset]".
func arm64Jump(code []byte, pc uint64) (uint64, bool) {
	const landingPad = 0xd503245f // bti c
	le := binary.LittleEndian
	if len(code) >= 4 && le.Uint32(code) == landingPad {
		code, pc = code[4:], pc+4
	}
	if len(code) < 8 {
		return 0, false
	}
	adrp, ldr := le.Uint32(code), le.Uint32(code[4:])
	pages := int32(adrp>>5&0x7ffff<<13|adrp>>29&3<<11) >> 11
	slot := pc&^0xfff + uint64(pages)<<12 + uint64(ldr>>10&0xfff)*8
	return slot, adrp&0x9f00001f == 0x90000010 && ldr&0xffc003ff == 0xf9400211
}

// armJump decodes "add ip, pc, #a; add ip, ip, #b; ...; ldr pc, [ip, #c]!".
func armJump(code []byte, pc uint64) (uint64, bool) {
	slot, add := uint32(pc)+8, uint32(0xe28fc000)
	for code = code[:min(len(code), 16)]; len(code) >= 4; code = code[4:] {
		switch word := binary.LittleEndian.Uint32(code); {
		case word&^0xfff == add:
			slot += bits.RotateLeft32(word&0xff, -2*int(word>>8&0xf))
			add = 0xe28cc000
		case word&^0xfff == 0xe5bcf000 && add == 0xe28cc000:
			return uint64(slot + word&0xfff), true
		default:
			return 0, false
		}
	}
	return 0, false
}

// readSlots returns what the loader puts in each of the slots that has a
// relocation: a symbol, or an address. An indirect function's is its resolver's.
func readSlots(f *elffile.File, slots map[uint64][]int) map[uint64]Call {
	found := map[uint64]Call{}
	dynamic, _ := openTable(f, elf.SHT_DYNSYM) // Find reports what is wrong with it
	for _, name := range []string{".rela.plt", ".rel.plt", ".rela.iplt", ".rel.iplt", ".rela.dyn", ".rel.dyn"} {
		s := f.Section(name)
		if s == nil || s.FileSize > maxTable {
			continue
		}
		data, _ := f.Bytes(s.Offset, s.FileSize) // without it, the slots stay unknown
		for len(data) > 0 && len(found) < len(slots) {
			var slot, symbol, addend uint64
			slot, symbol, addend, data = relocation(f, s.Type, data)
			switch {
			case slots[slot] == nil:
			case symbol == 0:
				found[slot] = Call{Target: addend}
			case symbol < uint64(dynamic.len()):
				found[slot] = Call{Import: dynamic.symbol(dynamic.entry(int(symbol))).Name}
			}
		}
	}
	return found
}

// relocation decodes the first relocation in data.
func relocation(f *elffile.File, kind elf.SectionType, data []byte) (slot, symbol, addend uint64, rest []byte) {
	le := binary.LittleEndian
	switch {
	case f.Class == elf.ELFCLASS64 && kind == elf.SHT_RELA && len(data) >= 24: //nolint:misspell // ELF's name
		return le.Uint64(data), le.Uint64(data[8:]) >> 32, le.Uint64(data[16:]), data[24:]
	case f.Class == elf.ELFCLASS32 && kind == elf.SHT_REL && len(data) >= 8:
		slot = uint64(le.Uint32(data))
		if offset, ok := f.Offset(slot); ok {
			if b, err := f.Bytes(offset, 4); err == nil {
				addend = uint64(le.Uint32(b))
			}
		}
		return slot, uint64(le.Uint32(data[4:]) >> 8), addend &^ uint64(count(f.Machine == elf.EM_ARM)), data[8:]
	}
	return 0, 0, 0, nil
}

// indirectFunctions returns the functions, such as memcpy, whose resolvers
// fill slots, by the resolver's address.
func indirectFunctions(slots map[uint64]Call, files []*elffile.File) map[uint64]Symbol {
	found := map[uint64]Symbol{}
	for _, content := range slots {
		if content.Target != 0 {
			found[content.Target] = Symbol{}
		}
	}
	if len(found) == 0 {
		return nil
	}
	for _, f := range files {
		for _, kind := range []elf.SectionType{elf.SHT_SYMTAB, elf.SHT_DYNSYM} {
			t, _ := openTable(f, kind) // Find reports what is wrong with it
			for e := range t.code() {
				if elf.ST_TYPE(e.info) != elf.STT_GNU_IFUNC {
					continue
				}
				best, wanted := found[e.value]
				if s := t.symbol(e); wanted && s.Name != nil && (best.Name == nil || prefer(s, best) < 0) {
					found[e.value] = s
				}
			}
		}
	}
	return found
}

// JumpTargets returns the exported x86 functions that consist of one jump, by
// its target. A target that two functions share has the zero Symbol.
func JumpTargets(f *elffile.File) map[uint64]Symbol {
	if f.Machine != elf.EM_X86_64 {
		return nil
	}
	found := map[uint64]Symbol{}
	t, _ := openTable(f, elf.SHT_DYNSYM) // Find reports what is wrong with it
	for e := range t.code() {
		offset, ok := f.Offset(e.value)
		if !ok || e.size > 9 {
			continue
		}
		code, _ := f.Bytes(offset, e.size)
		code = bytes.TrimPrefix(code, []byte("\xf3\x0f\x1e\xfa")) // endbr64
		if len(code) != 5 || code[0] != 0xe9 {
			continue
		}
		s, target := t.symbol(e), e.value+e.size+uint64(int32(binary.LittleEndian.Uint32(code[1:])))
		if other, taken := found[target]; taken && other.Start != s.Start {
			found[target] = Symbol{}
		} else if !taken || prefer(s, other) < 0 {
			found[target] = s
		}
	}
	return found
}
