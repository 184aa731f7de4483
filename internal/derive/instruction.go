package derive

import (
	"debug/elf"
	"fmt"
)

// architecture holds all that the analysis knows of a processor. Registers go
// by their DWARF numbers.
type architecture struct {
	sp, fp uint8
	// preserved lists the return address's column, then the callee-saved registers.
	preserved []uint8
	// scratch has a bit for each register that a call may overwrite.
	scratch uint32
	// pushed is how many bytes a call pushes.
	pushed int32
	// unit divides every instruction's size and address.
	unit int
	// decode fills in the instruction that begins code, which lies at pc.
	decode func(in *instruction, code []byte, pc uint64)
}

func architectureOf(f *elf.File) (*architecture, error) {
	switch {
	case f.Class == elf.ELFCLASS64 && f.Machine == elf.EM_X86_64:
		return &amd64, nil
	case f.Class == elf.ELFCLASS64 && f.Machine == elf.EM_AARCH64:
		return &arm64, nil
	}
	return nil, fmt.Errorf("no rules are derived for %v, %v", f.Machine, f.Class)
}

const (
	registerCount = 32
	maxPreserved  = 12
	noRegister    = 0xff
)

// flow says where control goes after an instruction.
type flow uint8

const (
	onward       flow = iota
	call              // to target
	indirectCall      // through the pointer at target, if that is not zero
	jump              // to target
	indirectJump
	branch // to target, or onward
	ret    // on arm64, to the address in register link
	trap   // nowhere
	undecodable
)

// fallsThrough reports whether the next instruction is sure to be a successor.
func (f flow) fallsThrough() bool { return f == onward || f == branch }

func (f flow) calls() bool { return f == call || f == indirectCall }

// instruction is what an instruction does to control and to the general
// registers, whatever the processor.
type instruction struct {
	target uint64
	// reference is an address that it computes; with page set, only the 4 KiB page.
	reference uint64
	size      int
	// clobbers has a bit for each register that it writes in a way that effects does not tell.
	clobbers uint32
	effects  [3]effect
	count    uint8
	flow     flow
	link     uint8
	padding  bool
	syscall  bool
	pause    bool
	page     bool
	// immediate is set if reference is a plain number, and so an address only in a program that is not moved.
	immediate bool
}

// operation is a kind of effect. All work on 64 bits.
type operation uint8

const (
	opSet         operation = iota // register = base + offset
	opLoad                         // register = memory at base + offset
	opStore                        // memory at base + offset = register, or anything for noRegister
	opConstant                     // register = offset
	opSetHigh                      // the second 16 bits of register = offset
	opAddRegister                  // register = base + the register numbered offset
	opSubRegister                  // register = base - the register numbered offset
	opCompareSP                    // the flags tell whether the stack pointer equals register
)

type effect struct {
	op             operation
	register, base uint8
	offset         int32
}

func (in *instruction) add(op operation, register, base uint8, offset int32) {
	in.effects[in.count] = effect{op, register, base, offset}
	in.count++
}

func (in *instruction) clobber(register uint8) { in.clobbers |= 1 << register }
