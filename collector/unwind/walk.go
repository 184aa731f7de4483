package unwind

import (
	"encoding/binary"

	"oprof/internal/sample"
)

// CodeKind says what is known of the code at an address. The BPF program uses
// the same numbers.
type CodeKind uint8

// The kinds of code.
const (
	Unmapped  CodeKind = iota
	Tabled             // in a file that has a table
	Untabled           // in a file that has none
	Anonymous          // written by a JIT compiler
	Pending            // in a file whose table is not ready
)

// Space is a process's executable memory.
type Space interface {
	// Code describes the code at pc. For Tabled code it gives the table and
	// pc's offset in the file.
	Code(pc uint64) (table *Table, offset uint64, kind CodeKind)
}

// maxFrame is the largest step that a frame pointer is believed to make.
const maxFrame = 16 << 20

// Walk appends to dst the addresses of at most depth frames, innermost first:
// the exact pc for the leaf, for a signal trampoline and for the frame that a
// signal interrupted, and the return address less one for callers. stack is the
// memory from the stack pointer up, as far as the kernel could copy it.
//
// It appends nothing for a thread without user registers. On meeting Pending
// code it stops with ok false. It allocates only to grow dst.
func Walk(dst []uint64, regs Regs, stack []byte, space Space, depth int) (pcs []uint64, cut sample.Cut, ok bool) {
	if regs.PC == 0 && regs.SP() == 0 {
		return dst, sample.Whole, true
	}
	w := walker{Regs: regs, known: allKnown, exact: true, lacking: sample.CutNoRule, stack: stack, base: regs.SP(), mask: AddressMask()}
	for n := 0; ; n++ {
		pc := w.PC
		if !w.exact {
			pc--
		}
		table, offset, kind := space.Code(pc)
		r := rule{Kind: framePointer}
		switch {
		case kind == Unmapped:
			if n == 0 {
				dst = append(dst, pc)
			}
			return dst, sample.CutNoMapping, true
		case w.Narrow:
		case kind == Pending:
			return dst, sample.Whole, false
		case kind == Tabled:
			r = table.lookup(offset)
		case kind == Untabled:
			w.doubt = sample.CutNoTable
		}
		if n == depth {
			return dst, sample.CutDepth, true
		}
		if r.Kind == signalReturn {
			pc = w.PC
		}
		dst = append(dst, pc)
		fp, knewFP := w.values[native.fp], w.has(native.fp)
		if cut, done := w.step(r); done {
			if cut == sample.CutCopy && r.Flags&switchesStack != 0 {
				rest := w.chainBeyond(regs.values[native.fp], fp, knewFP)
				if dst, cut, ok = followChain(dst, rest, space, depth-n-1); !ok {
					return dst, cut, false
				}
			}
			if w.doubt != sample.Whole {
				cut = w.doubt
			}
			return dst, cut, true
		}
	}
}

const allKnown = 1<<armPC - 1

// walker holds the registers of the frame that a walk has reached. Its steps
// and those of the BPF program must stay the same.
type walker struct {
	Regs
	known uint32 // a bit for each register that holds this frame's value
	exact bool   // PC is not a return address
	// doubt ends the stack in place of any other reason, once a frame may have been skipped.
	doubt sample.Cut
	// lacking is the reason to give when a rule needs an unknown register.
	lacking sample.Cut
	stack   []byte
	base    uint64 // the address of stack[0]
	mask    uint64
}

func (w *walker) has(register uint8) bool { return w.known>>register&1 != 0 }

func (w *walker) load(address uint64) (uint64, bool) {
	if at := address - w.base; at < uint64(len(w.stack)) && at+8 <= uint64(len(w.stack)) {
		return binary.LittleEndian.Uint64(w.stack[at:]), true
	}
	return 0, false
}

// unreadable says why an address that a rule led to is not in the copy.
func (w *walker) unreadable(address uint64, r rule) (sample.Cut, bool) {
	if r.Flags&switchesStack != 0 || r.Kind == signalReturn || address-w.base < maxFrame || w.values[native.sp]-w.base > maxFrame {
		return sample.CutCopy, true
	}
	return sample.CutBadStack, true
}

// step moves to the caller, or says that there is none to move to and why.
func (w *walker) step(r rule) (cut sample.Cut, done bool) {
	switch {
	case w.Narrow:
		return w.stepNarrow()
	case r.Kind == noRule:
		return sample.CutNoRule, true
	case r.Kind == outermost, r.Flags&childIfZero != 0 && w.exact && w.values[resultRegister] == 0:
		return sample.Whole, true
	case r.Kind == signalReturn:
		return w.stepSignal(r)
	case r.Kind == framePointer:
		return w.stepFramePointer(r)
	}
	cfa, cut := w.frameAddress(r)
	if cut != sample.Whole {
		return cut, true
	}
	sp := w.values[native.sp]
	if r.Flags&switchesStack == 0 && (cfa < sp || (cfa == sp && !w.exact)) {
		return sample.CutBadStack, true
	}

	var ra uint64
	switch {
	case r.Flags&raInRegister == 0:
		var ok bool
		if ra, ok = w.load(cfa + uint64(r.RA)); !ok {
			return w.unreadable(cfa+uint64(r.RA), r)
		}
	case w.has(uint8(r.RA)):
		ra = w.values[r.RA]
	default:
		return w.lacking, true
	}

	if ra&w.mask == 0 {
		// Coroutine libraries end their stacks so; but so may a wrong guess.
		if w.has(native.sp) {
			return sample.Whole, true
		}
		return sample.CutFramePointers, true
	}

	w.known &= 1<<native.fp | 1<<native.bx
	switch {
	case r.Flags&fpAtFP != 0:
		w.restore(native.fp, w.values[native.fp], r)
	case r.FP == lostFP:
		w.known &^= 1 << native.fp
	case r.FP != 0:
		w.restore(native.fp, cfa+uint64(r.FP), r)
	}
	switch {
	case isARM && r.Flags&interrupted != 0 && r.BX != 0:
		w.restore(armLR, cfa+8*uint64(r.BX), r)
	case isARM:
	case r.BX == lostBX || r.Kind == loadedCFA:
		w.known &^= 1 << x86BX
	case r.BX != 0:
		w.restore(x86BX, cfa+8*uint64(r.BX), r)
	}
	w.values[native.sp], w.known = cfa, w.known|1<<native.sp
	w.PC, w.exact = ra&w.mask, r.Flags&interrupted != 0
	return sample.Whole, false
}

// restore loads a register that the frame saved.
func (w *walker) restore(register uint8, address uint64, r rule) {
	// x86-64's descriptions go on naming a slot after an epilogue has popped it.
	if !isARM && r.Flags&switchesStack == 0 && address < w.values[x86SP] {
		return
	}
	value, ok := w.load(address)
	w.values[register], w.known = value, w.known&^(1<<register)
	if ok {
		w.known |= 1 << register
	} else {
		w.lacking = sample.CutCopy
	}
}

// frameAddress returns the CFA, or the reason why it cannot be found.
func (w *walker) frameAddress(r rule) (uint64, sample.Cut) {
	fp := w.values[native.fp]
	// From a frame's own record of its caller's frame pointer.
	byFP := fp - uint64(r.FP)
	switch {
	case r.Kind == goCgoCall && !w.exact:
		sp, ok := w.goroutineSP()
		if !ok {
			return 0, sample.CutCopy
		}
		return sp + uint64(r.CFA), sample.Whole
	case r.Kind == goCgoCall, r.Kind == goCallback:
		if _, ok := w.load(fp); w.has(native.fp) && ok {
			return byFP, sample.Whole
		}
		if r.Kind == goCgoCall {
			return 0, sample.CutCopy
		}
	case w.has(r.Base):
	case r.Base == native.sp:
		// A step by frame pointer on arm64 gave only the stack pointer's least
		// value, which is exact if the record topped the frame, as JITs have it.
		if w.has(native.fp) && r.FP != 0 && r.FP != lostFP && byFP-w.values[native.sp] <= maxFrame {
			return byFP, sample.Whole
		}
	case r.Flags&switchesStack != 0:
		return 0, sample.CutCopy
	default:
		return 0, w.lacking
	}
	cfa := w.values[r.Base] + uint64(r.CFA)
	if r.Kind == loadedCFA {
		loaded, ok := w.load(cfa)
		if !ok {
			cut, _ := w.unreadable(cfa, r)
			return 0, cut
		}
		cfa = loaded + 8*uint64(r.BX)
	}
	return cfa, sample.Whole
}

// goroutineSP returns the stack pointer that runtime.asmcgocall will go back
// to. It saved the goroutine, whose second word is the top of its stack, and a
// depth below that; or, if it did not switch, zero and the pointer itself.
func (w *walker) goroutineSP() (uint64, bool) {
	depth, ok1 := w.load(w.values[native.sp])
	g, ok2 := w.load(w.values[native.sp] + 8)
	if isARM {
		g, depth = depth, g
	}
	if g == 0 {
		return depth, ok1 && ok2
	}
	top, ok3 := w.load(g + 8)
	return top - depth, ok1 && ok2 && ok3
}

func (w *walker) stepFramePointer(r rule) (sample.Cut, bool) {
	fp := w.values[native.fp]
	if !w.has(native.fp) || fp%8 != 0 || fp-w.values[native.sp] > maxFrame {
		return sample.CutFramePointers, true
	}
	next, ok1 := w.load(fp)
	ra, ok2 := w.load(fp + 8)
	if !ok1 || !ok2 {
		return w.unreadable(fp, r)
	}
	// arm64 keeps the record anywhere in the frame, so this only bounds the stack pointer.
	w.values[native.fp], w.values[native.sp], w.known = next, fp+16, 1<<native.fp
	if !isARM {
		w.known |= 1 << x86SP
	}
	w.PC, w.exact = ra&w.mask, false
	return sample.CutFramePointers, w.PC == 0
}

// stepNarrow follows a 32-bit process's frame pointers as the kernel does.
func (w *walker) stepNarrow() (sample.Cut, bool) {
	const arm32FP = 11
	register, record, raAt := uint8(x86BP), w.values[x86BP], uint64(4)
	if isARM {
		register, record, raAt = arm32FP, w.values[arm32FP]-12, 8
	}
	if record%4 != 0 || record-w.values[native.sp] > maxFrame {
		return sample.CutFramePointers, true
	}
	// Each word is one half of a load, so that none reaches past the record.
	next, ok1 := w.load(record)
	ra, ok2 := w.load(record + raAt - 4)
	if !ok1 || !ok2 {
		return sample.CutFramePointers, true
	}
	w.values[register], w.values[native.sp] = uint64(uint32(next)), record+raAt+4
	w.PC, w.exact = ra>>32, false
	return sample.CutFramePointers, w.PC == 0
}

// contextOrderX86 lists the DWARF numbers of x86-64's registers in the order of a sigcontext.
var contextOrderX86 = [...]uint8{8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7}

// stepSignal moves to the frame that a signal interrupted, whose registers the
// kernel saved in its signal frame.
func (w *walker) stepSignal(r rule) (sample.Cut, bool) {
	at, count := w.values[native.sp]+40, len(contextOrderX86)
	if isARM {
		at, count = w.values[native.sp]+312, armPC
	}
	pc, ok := w.load(at + 8*uint64(count))
	if _, first := w.load(at); !first || !ok {
		return w.unreadable(at, r)
	}
	for i := range count {
		register := uint8(i)
		if !isARM {
			register = contextOrderX86[i]
		}
		w.values[register], _ = w.load(at + 8*uint64(i))
	}
	w.PC, w.exact, w.known = pc, true, allKnown
	return sample.Whole, false
}
