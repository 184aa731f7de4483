package symtab

import (
	"debug/elf"
	"encoding/binary"
	"maps"
	"slices"

	"oprof/internal/elffile"
)

// Call is where a call instruction leads. At most one field is set.
type Call struct {
	// Target is an address in the caller's own file.
	Target uint64
	// Import is the symbol that the dynamic linker looks up for the call.
	Import []byte
}

// Calls decodes the x86 or arm64 call instruction whose last byte is at each
// address. It gives the zero Call for one through a pointer. At an address that
// is not a caller's it may mistake other bytes for a call.
func Calls(addresses []uint64, f *elffile.File) []Call {
	calls := make([]Call, len(addresses))
	byTarget := map[uint64][]int{}
	bySlot := map[uint64][]int{}
	code := window{file: f}
	for i, address := range addresses {
		target, slot := decodeCall(f.Machine, code.endingAt(address), address+1)
		if _, inFile := f.Offset(target); target != 0 && inFile {
			byTarget[target] = append(byTarget[target], i)
		} else if slot != 0 {
			bySlot[slot] = append(bySlot[slot], i)
		}
	}

	direct := slices.Sorted(maps.Keys(byTarget))
	for k, stub := range findStubs(direct, f) {
		callers := byTarget[direct[k]]
		if stub.slot != 0 {
			bySlot[stub.slot] = append(bySlot[stub.slot], callers...)
			continue
		}
		for _, i := range callers {
			calls[i].Target = direct[k]
		}
	}
	for slot, content := range readSlots(f, bySlot) {
		for _, i := range bySlot[slot] {
			calls[i] = content
		}
	}
	return calls
}

// callSize is the length of the longest call that is decoded.
const callSize = 6

// decodeCall returns the target of the call that returns to next, or the slot
// of the GOT that holds it. code is nil or the callSize bytes before next.
func decodeCall(machine elf.Machine, code []byte, next uint64) (target, slot uint64) {
	if code == nil {
		return 0, 0
	}
	word := binary.LittleEndian.Uint32(code[callSize-4:])
	relative := next + uint64(int32(word))
	switch {
	case machine == elf.EM_AARCH64 && next%4 == 0 && word>>26 == 0b100101: // bl
		return next - 4 + uint64(int32(word<<6)>>4), 0
	case (machine == elf.EM_X86_64 || machine == elf.EM_386) && code[1] == 0xe8: // call rel32
		return relative, 0
	case machine == elf.EM_X86_64 && code[0] == 0xff && code[1] == 0x15: // call *rel32(%rip)
		return 0, relative
	}
	return 0, 0
}

// window reads code near ascending addresses. It does not use the file's
// mapping, where scattered reads would bring all the code into this process.
type window struct {
	file   *elffile.File
	buffer [4 << 10]byte
	start  uint64 // the offset of data
	data   []byte
}

// endingAt returns the callSize bytes of which the last is at an address, or nil.
func (w *window) endingAt(address uint64) []byte {
	offset, ok := w.file.Offset(address - (callSize - 1))
	if !ok || offset > uint64(w.file.Size) {
		return nil
	}
	if offset < w.start || offset+callSize > w.start+uint64(len(w.data)) {
		n, _ := w.file.Reader.ReadAt(w.buffer[:], int64(offset)) // short at the end of the file
		w.start, w.data = offset, w.buffer[:n]
	}
	if code := w.data[offset-w.start:]; len(code) >= callSize {
		return code[:callSize]
	}
	return nil
}
