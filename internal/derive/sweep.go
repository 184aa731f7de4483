package derive

import (
	"debug/elf"
	"encoding/binary"
	"io"
	"math/bits"
	"sort"

	"oprof/internal/elffile"
)

// This file gathers what can be seen without following control: where
// functions start, which addresses are taken, and which calls return.

const (
	// Symbols and data are read up to this multiple of the code's size, so
	// that the few bytes without rules that every file has cost next to nothing.
	dataPerCodeByte = 64
	maxData         = 64 << 20
	// maxPadding is the longest run of no-ops that is taken for alignment.
	maxPadding = 128
)

// eachRecord visits the records of the wanted sections, as far as the allowance goes.
func (a *analysis) eachRecord(f *elffile.File, size int, wanted func(*elf.Section) bool, visit func([]byte)) {
	left := uint64(min(dataPerCodeByte*len(a.code), maxData))
	var buffer []byte
	for _, s := range f.Sections {
		if !wanted(s) || s.FileSize > left {
			continue
		}
		left -= s.FileSize
		if buffer == nil {
			buffer = make([]byte, 1024*size)
		}
		r := io.NewSectionReader(f.Reader, int64(s.Offset), int64(s.FileSize))
		for n := len(buffer); n == len(buffer); {
			n, _ = io.ReadFull(r, buffer) // a short read only leaves fewer hints
			for i := 0; i+size <= n; i += size {
				visit(buffer[i:])
			}
		}
	}
}

// markSymbols marks the exported functions. Local symbols would not do: they name cold parts too.
func (a *analysis) markSymbols(f *elffile.File) {
	isDynamic := func(s *elf.Section) bool { return s.Type == elf.SHT_DYNSYM }
	a.eachRecord(f, elf.Sym64Size, isDynamic, func(symbol []byte) {
		kind, defined := elf.ST_TYPE(symbol[4]), binary.LittleEndian.Uint16(symbol[6:]) != 0
		pos, ok := a.position(binary.LittleEndian.Uint64(symbol[8:]))
		if ok && defined && (kind == elf.STT_FUNC || kind == elf.STT_GNU_IFUNC) {
			a.marks[pos] |= markEntry
		}
	})
}

// markPointers marks the code that writable data and relocations point at.
func (a *analysis) markPointers(f *elffile.File) {
	holdsPointers := func(s *elf.Section) bool {
		switch s.Type {
		case elf.SHT_RELA, elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY: //nolint:misspell // ELF's name
			return s.Flags&elf.SHF_ALLOC != 0
		case elf.SHT_PROGBITS:
			// A program that is not moved has no relocations, and packed ones leave the address in place.
			fixed := f.Type == elf.ET_EXEC && s.Flags&elf.SHF_WRITE != 0 && s.Name != ".got.plt"
			return fixed || s.Name == ".data.rel.ro"
		}
		return false
	}
	a.eachRecord(f, 8, holdsPointers, func(word []byte) { a.mark(binary.LittleEndian.Uint64(word), markTaken) })
}

func (a *analysis) mark(address uint64, mark uint8) {
	if pos, ok := a.position(address); ok {
		a.marks[pos] |= mark
	}
}

// evidence counts what follows the calls to one function.
type evidence struct {
	returns uint32 // code that nothing else leads to
	stops   uint32 // another function
	doubts  uint32 // what may be another function, or its cold part
}

// A landing pad or a case of a switch looks like code that only the call leads
// to, so it takes many of those to outweigh one stop.
func (e evidence) neverReturns() bool  { return e.stops*8 > e.returns }
func (e evidence) surelyReturns() bool { return e.returns > e.doubts && e.stops == 0 }

// transfer is a direct jump or a call, from the instruction before end.
type transfer struct {
	target uint64
	end    uint32
	flow   flow
}

// sweep decodes the code from end to end. With absolute set, immediates may be addresses.
func (a *analysis) sweep(absolute bool) {
	var transfers []transfer
	var in instruction
	a.prologues = make([]int, len(a.stretches))
	for index, s := range a.stretches {
		var pages [registerCount]uint64 // from adrp
		fallenInto := false
		for pos := s.pos; pos < s.endPos(); pos += in.size {
			a.decodeAt(&in, s, pos)
			for i := a.unit; i < in.size; i++ {
				if a.marks[pos+i]&markEntry != 0 { // data has led the sweep astray
					in = instruction{size: i, flow: undecodable}
				}
			}
			a.marks[pos] |= markInstruction
			if fallenInto {
				a.marks[pos] |= markFallenInto
			}
			if !in.padding || in.flow == trap {
				fallenInto = in.flow.fallsThrough()
			}
			a.markReference(&in, &pages, absolute)
			if a.marks[pos]&markEntry != 0 && !in.page {
				clear(pages[:])
			}
			if e := in.effects[0]; in.count == 1 && e.op == opSet && e.register == a.fp && e.base == a.sp {
				a.prologues[index]++
			}
			if in.target != 0 && len(transfers) < maxTransfers {
				transfers = append(transfers, transfer{in.target, uint32(pos + in.size), in.flow})
			} else if in.target != 0 && !in.flow.calls() {
				a.mark(in.target, markLabel) // blocks must still end at every label
			}
		}
	}
	a.markTargets(transfers)
	for _, t := range transfers {
		if t.flow.calls() {
			a.weigh(t)
		}
	}
}

// markReference marks the address that an instruction computes. On arm64 that takes two, and pages has the first halves.
func (a *analysis) markReference(in *instruction, pages *[registerCount]uint64, absolute bool) {
	written, page := in.clobbers, uint64(0)
	switch {
	case in.page:
		page = in.reference
	case in.reference != 0 && (absolute || !in.immediate):
		a.mark(in.reference, markTaken)
	case in.flow.calls():
		written |= a.scratch
	}
	for _, e := range in.effects[:in.count] {
		if e.op == opSet && e.offset >= 0 && pages[e.base] != 0 {
			a.mark(pages[e.base]+uint64(e.offset), markTaken)
		}
		if e.op != opStore {
			written |= 1 << e.register
		}
	}
	for ; written != 0; written &= written - 1 {
		pages[bits.TrailingZeros32(written)] = page
	}
}

func (a *analysis) markTargets(transfers []transfer) {
	for _, t := range transfers {
		// Data decodes to calls too, but they seldom land where a function could start.
		pos, ok := a.position(t.target)
		if ok && t.flow == call && a.marks[pos]&(markInstruction|markFallenInto) == markInstruction && !a.readsPC(t, pos) {
			a.marks[pos] |= markEntry
		}
	}
	var entries []int
	for pos, marks := range a.marks {
		if marks&markEntry != 0 {
			entries = append(entries, pos)
		}
	}
	for _, t := range transfers {
		if pos, ok := a.position(t.target); ok && !t.flow.calls() {
			a.marks[pos] |= markLabel
			if sort.SearchInts(entries, pos+1) != sort.SearchInts(entries, int(t.end)) {
				a.marks[pos] |= markFar
			}
		}
	}
}

// readsPC recognises a call to the next instruction, which pops the return address.
func (a *analysis) readsPC(t transfer, target int) bool {
	return target == int(t.end) && a.pushed != 0 && a.code[target]&0xf8 == 0x58
}

func (a *analysis) weigh(t transfer) {
	const maxCallees = 1 << 20
	e, known := a.callees[t.target]
	if !known && len(a.callees) >= maxCallees {
		return
	}
	switch next, ok := a.skipPadding(a.stretchAt(int(t.end)-1), int(t.end)); {
	case !ok || a.marks[next]&markEntry != 0:
		e.stops++
	case a.marks[next]&(markFar|markTaken) != 0:
		e.doubts++
	case next == int(t.end) && a.marks[next]&markLabel == 0:
		e.returns++
	}
	a.callees[t.target] = e
}

// skipPadding returns the first instruction from pos on that is no padding, if the stretch has one.
func (a *analysis) skipPadding(s stretch, pos int) (int, bool) {
	in := &a.trace.ahead
	for end := min(s.endPos(), pos+maxPadding); pos < end; pos += in.size {
		a.decodeAt(in, s, pos)
		if !in.padding || a.marks[pos]&(markEntry|markLabel) != 0 {
			return pos, true
		}
		if in.flow == trap {
			break
		}
	}
	return pos, false
}
