package unwind

import (
	"slices"

	"oprof/internal/sample"
)

// CodeKind says what is known of the code at an address. The BPF program uses
// the same numbers.
type CodeKind uint8

// The kinds of code.
const (
	Unmapped   CodeKind = iota
	Tabled              // in a file that has a table
	Untabled            // in a file that has none
	Anonymous           // written by a JIT compiler
	Pending             // in a file whose table is not ready
	Trampoline          // in anonymous memory, with a frame of 16 bytes around one call
	HotSpot             // in a JVM's code cache, where only the BPF program finds callers
	Framed              // written by a JIT compiler that is known to keep frame pointers
)

// Space is a process's executable memory.
type Space interface {
	// Code describes the code at pc. For Tabled code it gives the table and
	// pc's offset in the file.
	Code(pc uint64) (table *Table, offset uint64, kind CodeKind)
}

// Walk appends to dst the addresses of at most depth frames, innermost first:
// the exact pc for the leaf, for a signal trampoline, for the frame that a
// signal interrupted and for a coroutine's entry, and the return address less
// one for callers. stack is the memory from the stack pointer up, as far as the
// kernel could copy it. The stack is whole only if it reaches the entry of a
// thread or a coroutine and no caller may have been skipped.
//
// It appends nothing for a thread without user registers. On meeting Pending
// code it stops with ok false. It allocates only to grow dst.
func Walk(dst []uint64, regs Regs, stack []byte, space Space, depth int) (pcs []uint64, cut sample.Cut, ok bool) {
	if regs.PC == 0 && regs.SP() == 0 {
		return dst, sample.Whole, true
	}
	// Nearly every stack needs only the registers that have a field in a rule.
	// The others are tracked in a second walk, if the first missed one.
	for thorough := false; ; thorough = true {
		w := walker{
			Regs: regs, known: ^regs.unknown, exact: !regs.called, unsure: regs.called, thorough: thorough,
			lacking: sample.CutNoRule, stack: stack, base: regs.SP(),
		}
		if regs.SPs != nil {
			*regs.SPs = (*regs.SPs)[:len(dst)]
		}
		pcs, cut, ok = w.walk(dst, space, depth)
		switch {
		case ok && w.missed && !thorough:
			continue
		case ok && w.landingAfter > 0 && (cut != sample.Whole || firstRecurs(pcs[len(dst)+w.landingAfter:])):
			return pcs[:len(dst)+w.landingAfter], sample.CutSwitching, true
		case ok && w.guessedAfter > 0 && cut != sample.Whole:
			return pcs[:len(dst)+w.guessedAfter], sample.CutCopy, true
		}
		return pcs, cut, ok
	}
}

// firstRecurs reports whether the first of some callers is there twice, as it is
// once an exception has copied its return address from further up the stack.
func firstRecurs(pcs []uint64) bool { return len(pcs) > 0 && slices.Contains(pcs[1:], pcs[0]) }

// walker holds the registers of the frame that a walk has reached. Its steps
// and those of the BPF program must stay the same.
type walker struct {
	Regs
	known  uint32 // a bit for each register that holds this frame's value
	exact  bool   // PC is not a return address
	frames int    // found so far, with this one

	stack []byte
	base  uint64 // the address of stack[0]

	thorough bool // every register is tracked
	missed   bool // a rule needed a register that is not known
	// lacking is the reason to give then.
	lacking sample.Cut
	// skipped ends the stack in place of any other reason, once a caller may have been skipped.
	skipped sample.Cut
	// unsure is set after a step that no description backs. A return address of
	// zero may then be any word of the stack.
	unsure bool
	// The numbers of frames up to one whose CFA had to be guessed, and up to
	// one with a landing rule; or 0. The callers beyond count only if they prove sound.
	guessedAfter, landingAfter int
	inScheduler                bool // a goScheduler frame has been passed
}

func (w *walker) walk(dst []uint64, space Space, depth int) ([]uint64, sample.Cut, bool) {
	firstFP := w.values[w.arch.fp]
	for {
		pc := w.PC
		if !w.exact {
			pc--
		}
		table, offset, kind := space.Code(pc)
		r := rule{Kind: framePointer}
		switch {
		case kind == Unmapped:
			if w.frames == 0 && w.exact {
				dst = append(dst, pc)
			}
			return dst, sample.CutNoMapping, true
		case w.Narrow:
		case kind == Pending:
			return dst, sample.Whole, false
		case kind == Tabled:
			r = table.lookup(offset)
		case kind == Trampoline && w.exact:
			r = rule{}
		case kind == Trampoline:
			r = rule{Kind: offsets, Base: w.arch.sp, CFA: 16, RA: -8, Flags: keepsOthers}
		case kind == HotSpot:
			r = rule{}
		case kind == Untabled:
			w.skipped = sample.CutNoTable
		case kind == Anonymous && w.skipped == sample.Whole && w.maySkipCallers(space):
			w.skipped = sample.CutFramePointers
		}
		if w.frames == depth {
			return dst, sample.CutDepth, true
		}
		if r.Kind == signalReturn || r.Kind == planted {
			pc = w.PC
		}
		dst = append(dst, pc)
		w.frames++
		if w.SPs != nil {
			*w.SPs = append(*w.SPs, uint32(w.SP()))
		}

		if w.stepPlain(&r) {
			continue
		}
		fp, knewFP := w.values[w.arch.fp], w.has(w.arch.fp)
		cut, done := w.step(r, table, space)
		if !done {
			continue
		}
		ok := true
		if cut == sample.CutCopy && r.Flags&switchesStack != 0 {
			dst, cut, ok = w.followChain(dst, w.chainBeyond(firstFP, fp, knewFP), space, depth-w.frames)
		}
		if w.skipped != sample.Whole {
			cut = w.skipped
		}
		return dst, cut, ok
	}
}
