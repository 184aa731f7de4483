package unwind

import (
	"encoding/binary"
	"math/bits"
	"sync"

	"golang.org/x/sys/unix"
)

// Regs is a thread's user registers when it was sampled. The zero value stands
// for a thread that has none.
type Regs struct {
	PC uint64
	// Narrow is set for a 32-bit process.
	Narrow bool
	// Chain is the thread's frame-pointer chain at that moment, if it was
	// taken: PC, then return addresses. A copy holds one stack, so only this
	// leads from Go's system stack back to the goroutine.
	Chain  []uint64
	values [armPC]uint64 // by DWARF number
}

// perfOrderX86 lists the DWARF numbers of x86-64's registers in the order of a sample.
var perfOrderX86 = [...]uint8{0, 3, 2, 1, 4, 5, 6, 7, x86PC, 8, 9, 10, 11, 12, 13, 14, 15}

// ParseRegs decodes the PERF_SAMPLE_REGS_USER part of a sample that was asked
// for [RegsMask]: its first word, and the words after it.
func ParseRegs(abi uint64, words []byte) Regs {
	var r Regs
	count := bits.OnesCount64(RegsMask)
	if abi == unix.PERF_SAMPLE_REGS_ABI_NONE || len(words) < 8*count {
		return r
	}
	r.Narrow = abi == unix.PERF_SAMPLE_REGS_ABI_32
	for i := range count {
		value := binary.LittleEndian.Uint64(words[8*i:])
		switch {
		case isARM && i < armPC:
			r.values[i] = value
		case isARM || perfOrderX86[i] == x86PC:
			r.PC = value
		default:
			r.values[perfOrderX86[i]] = value
		}
	}
	return r
}

// SP returns the stack pointer, which is where a copy of the stack begins.
func (r *Regs) SP() uint64 { return r.values[native.sp] }

// AddressMask returns the bits of a return address that are not its signature.
// On arm64 they depend on the kernel's address size, which the place of this
// process's first stack shows.
var AddressMask = sync.OnceValue(func() uint64 {
	if !isARM {
		return ^uint64(0)
	}
	const executableName = 31 // AT_EXECFN, a string on that stack
	width := 48
	vector, _ := unix.Auxv() // the usual size serves without it
	for _, entry := range vector {
		if entry[0] == executableName {
			width = bits.Len64(uint64(entry[1]))
		}
	}
	return 1<<width - 1
})
