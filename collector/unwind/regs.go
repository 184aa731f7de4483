package unwind

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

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
	Chain []uint64
	// SPs, if not nil, is where Walk puts the low half of each frame's stack
	// pointer, after those of the frames that it was given.
	SPs *[]uint32
	// IsJavaScript, if not nil, reports whether BPF found a JavaScript function
	// in the frame that a frame pointer leads to.
	IsJavaScript func(fp uint64) bool

	arch    *Arch
	called  bool          // PC is a return address
	unknown uint32        // a bit for each register that the sample lacks
	values  [armPC]uint64 // by DWARF number
}

// perfOrderX86 lists the DWARF numbers of x86-64's registers in the order of a sample.
var perfOrderX86 = [...]uint8{0, 3, 2, 1, 4, 5, 6, 7, x86PC, 8, 9, 10, 11, 12, 13, 14, 15}

// unsavedX86 are the registers that perf_get_regs_user sets to -1 when a
// non-maskable interrupt samples the kernel: rbx, and r12 to r15.
var unsavedX86 = []uint8{x86BX, 12, 13, 14, 15}

// ParseRegs decodes the PERF_SAMPLE_REGS_USER part of a sample that was asked
// for a.RegsMask: its first word, and the words after it.
func (a *Arch) ParseRegs(abi uint64, words []byte) Regs {
	count := bits.OnesCount64(a.RegsMask)
	if abi == unix.PERF_SAMPLE_REGS_ABI_NONE || count == 0 || len(words) < 8*count {
		return Regs{}
	}
	r := Regs{arch: a, Narrow: abi == unix.PERF_SAMPLE_REGS_ABI_32}
	for i := range count {
		value := binary.LittleEndian.Uint64(words[8*i:])
		switch {
		case a.arm && i < armPC:
			r.values[i] = value
		case a.arm || perfOrderX86[i] == x86PC:
			r.PC = value
		default:
			r.values[perfOrderX86[i]] = value
		}
	}
	isReal := func(register uint8) bool { return r.values[register] != math.MaxUint64 }
	if !a.arm && !slices.ContainsFunc(unsavedX86, isReal) {
		for _, register := range unsavedX86 {
			r.unknown |= 1 << register
		}
	}
	return r
}

// Resume returns the registers of a frame at which the BPF program stopped. pc
// is a return address unless exact is set. words holds 32 registers by DWARF
// number, and known has a bit for each that has this frame's value.
func (a *Arch) Resume(pc uint64, exact bool, known uint32, words []byte) Regs {
	r := Regs{PC: pc, arch: a, called: !exact, unknown: ^known}
	for i := range r.values {
		r.values[i] = binary.LittleEndian.Uint64(words[8*i:])
	}
	return r
}

// InSystemCall returns the two registers that /proc shows of a blocked thread.
func (a *Arch) InSystemCall(pc, sp uint64) Regs {
	r := Regs{PC: pc, arch: a, unknown: ^(uint32(1) << a.sp)}
	r.values[a.sp] = sp
	return r
}

// SP returns the stack pointer, which is where a copy of the stack begins.
func (r *Regs) SP() uint64 {
	if r.arch == nil {
		return 0
	}
	return r.values[r.arch.sp]
}
