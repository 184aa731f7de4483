package unwind

import (
	"debug/elf"
	"math"
	"math/bits"
	"runtime"

	"golang.org/x/sys/unix"
)

// Arch is a processor architecture. Samples and files of either can be
// unwound on any machine.
type Arch struct {
	// RegsMask is the sample_regs_user that [Arch.ParseRegs] expects: the
	// general registers and the instruction pointer. It is zero for an
	// architecture that has only the kernel's frame-pointer chains.
	RegsMask uint64
	// AddressMask has the bits of a return address that are not its signature.
	AddressMask uint64

	machine    elf.Machine
	arm        bool
	sp, fp, bx uint8 // DWARF numbers
	entry      rule  // at a function's first instruction
}

// The DWARF numbers of registers.
const (
	resultRegister             = 0 // of a system call, on both architectures
	x86BX, x86BP, x86SP, x86PC = 3, 6, 7, 16
	armFP, armLR, armSP, armPC = 29, 30, 31, 32
	noRegister                 = 0xff
)

var (
	amd64 = Arch{
		RegsMask: 0xff01ff, AddressMask: math.MaxUint64,
		machine: elf.EM_X86_64, sp: x86SP, fp: x86BP, bx: x86BX,
		entry: rule{Kind: offsets, Base: x86SP, CFA: 8, RA: -8, Flags: keepsOthers},
	}
	arm64 = Arch{
		RegsMask: 1<<33 - 1, AddressMask: 1<<48 - 1,
		machine: elf.EM_AARCH64, arm: true, sp: armSP, fp: armFP, bx: noRegister,
		entry: rule{Kind: offsets, Base: armSP, RA: armLR, Flags: raInRegister | keepsOthers},
	}
)

// ArchOf returns the architecture of 64-bit files for a machine, or nil if
// they cannot be unwound. The caller must not change it.
func ArchOf(machine elf.Machine) *Arch {
	switch machine {
	case amd64.machine:
		return &amd64
	case arm64.machine:
		return &arm64
	}
	return nil
}

// Native is the architecture of the machine that this program runs on.
var Native = nativeArch()

func nativeArch() *Arch {
	switch runtime.GOARCH {
	case "amd64":
		return &amd64
	case "arm64":
		// A signature takes the bits above the kernel's address size, which the
		// place of this process's first stack shows.
		const atExecFn = 31 // AT_EXECFN, a string on that stack
		native := arm64
		vector, _ := unix.Auxv() // the usual size serves without it
		for _, entry := range vector {
			if entry[0] == atExecFn {
				native.AddressMask = 1<<bits.Len64(uint64(entry[1])) - 1
			}
		}
		return &native
	}
	return &Arch{}
}

// general reports whether a register is one that samples carry.
func (a *Arch) general(register uint8) bool {
	return register < x86PC || (a.arm && register < armPC)
}

// others has a bit for each general register that has no field in a rule.
func (a *Arch) others() uint32 {
	if a.arm {
		return 1<<armFP - 1
	}
	return (1<<x86PC - 1) &^ (1<<x86BX | 1<<x86BP | 1<<x86SP)
}
