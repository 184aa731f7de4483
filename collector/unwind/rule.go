package unwind

import (
	"debug/elf"
	"math"

	"oprof/internal/ehframe"
)

// rule says how to get from one frame to its caller. The BPF program has the
// same layout and the same constants.
type rule struct {
	// CFA is added to the register Base to give the canonical frame address:
	// the caller's stack pointer.
	CFA int32
	// RA is where the return address is, in bytes from the CFA, or with
	// raInRegister the register that holds it.
	RA int32
	// FP is where the caller's frame pointer is, in bytes from the CFA. Zero
	// means that the register still holds it, unless fpAtFP is set.
	FP int32
	// BX is the same for x86-64's rbx, in words. The dynamic linker's lazy
	// binding keeps its frame there. On arm64 it is for the link register of
	// a caller that was interrupted.
	BX    int8
	Base  uint8
	Kind  ruleKind
	Flags ruleFlags
}

type ruleKind uint8

const (
	noRule       ruleKind = iota
	offsets               // the fields say it all
	outermost             // there is no caller
	signalReturn          // the kernel's saved context is on the stack
	framePointer          // no description, but the code keeps frame pointers
	// loadedCFA is offsets, but the CFA is loaded from Base+CFA, and BX
	// words are added to it. Such frames have realigned the stack.
	loadedCFA
	// goCgoCall is runtime.asmcgocall: the stack pointer that CFA is added to
	// is that of the goroutine, which may have moved since the call.
	goCgoCall
	// goCallback is runtime.cgocallback: its frame pointer leads to the C
	// caller. If that stack is out of reach, the goroutine's has a frame of
	// the same size that skips the C frames.
	goCallback
)

type ruleFlags uint8

const (
	raInRegister  ruleFlags = 1 << iota
	fpAtFP                  // the caller's frame pointer is where the frame pointer points
	interrupted             // the caller made no call: its address is exact
	switchesStack           // the caller's frame may be anywhere
	childIfZero             // just after clone: a result of zero marks a new thread, which has no caller
)

// The values of FP and BX for a register that cannot be recovered.
const (
	lostFP = math.MinInt32
	lostBX = math.MinInt8
)

// arch holds the DWARF numbers of a processor's registers.
type arch struct {
	machine    elf.Machine
	sp, fp, bx uint8
	entry      rule // at a function's first instruction
}

const (
	resultRegister             = 0 // of a system call, on both processors
	x86BX, x86BP, x86SP, x86PC = 3, 6, 7, 16
	armFP, armLR, armSP, armPC = 29, 30, 31, 32
	noRegister                 = 0xff
)

var (
	amd64 = arch{elf.EM_X86_64, x86SP, x86BP, x86BX, rule{Kind: offsets, Base: x86SP, CFA: 8, RA: -8}}
	arm64 = arch{elf.EM_AARCH64, armSP, armFP, noRegister, rule{Kind: offsets, Base: armSP, RA: armLR, Flags: raInRegister}}
)

// general reports whether a register is one that samples carry.
func (a *arch) general(register uint8) bool {
	return register < x86PC || (a == &arm64 && register < armPC)
}

func fits(offset int64) bool { return offset > math.MinInt32 && offset <= math.MaxInt32 }

// isLazyBinding recognises the rows of glibc's _dl_runtime_resolve on arm64,
// which leave out the 16 bytes that the linkage table pushed.
func (a *arch) isLazyBinding(row *ehframe.Row) bool {
	return a == &arm64 && row.Return == ehframe.Location{How: ehframe.AtCFA, Offset: 8} && row.Saved[0].How == ehframe.Unchanged
}

// ruleFor translates a row of call-frame information. For a linkage table it
// gives the rule at the start of a stub.
func (a *arch) ruleFor(row *ehframe.Row) rule {
	cfa, ra := row.CFA, row.Return
	switch {
	case ra.How == ehframe.Undefined:
		return rule{Kind: outermost}
	case row.Signal && cfa.How == ehframe.AtRegister:
		return rule{Kind: signalReturn}
	case !a.general(cfa.Register) || !fits(cfa.Offset):
		return rule{}
	}
	r := rule{Kind: offsets, Base: cfa.Register, CFA: int32(cfa.Offset)}
	switch {
	case ra.How == ehframe.AtCFA && fits(ra.Offset):
		r.RA = int32(ra.Offset)
	case ra.How == ehframe.InRegister && a.general(ra.Register):
		r.RA, r.Flags = int32(ra.Register), raInRegister
	case ra.How == ehframe.Unchanged && a == &arm64:
		r.RA, r.Flags = armLR, raInRegister
	default:
		return rule{}
	}
	if row.Signal {
		r.Flags |= interrupted
	}
	switch fp := row.Saved[0]; {
	case fp.How == ehframe.Unchanged:
	case fp.How == ehframe.AtCFA && fp.Offset != 0 && fits(fp.Offset):
		r.FP = int32(fp.Offset)
	case fp == ehframe.Location{How: ehframe.AtRegister, Register: a.fp}:
		r.Flags |= fpAtFP
	default:
		r.FP = lostFP
	}
	switch bx := row.Saved[1]; {
	case bx.How == ehframe.Unchanged:
	case bx.How == ehframe.AtCFA && bx.Offset != 0 && bx.Offset == int64(int8(bx.Offset/8))*8:
		r.BX = int8(bx.Offset / 8)
	default:
		r.BX = lostBX
	}
	if a.isLazyBinding(row) {
		if r.CFA, r.RA = r.CFA+16, -8; r.CFA == 0 {
			return a.entry
		}
	}
	switch {
	case cfa.How == ehframe.InRegister, cfa.How == ehframe.LinkageTable:
	case cfa.How == ehframe.AtRegister && cfa.Addend%8 == 0 && cfa.Addend/8 <= math.MaxInt8:
		r.Kind, r.BX = loadedCFA, int8(cfa.Addend/8)
	default:
		return rule{}
	}
	return r
}
