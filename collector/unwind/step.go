package unwind

import (
	"encoding/binary"
	"math"

	"oprof/internal/sample"
)

const (
	// maxFrame is the largest step that a frame pointer is believed to make.
	maxFrame = 16 << 20
	// redZoneSize is how far below the stack pointer x86-64 code may keep data.
	redZoneSize = 128
)

func (w *walker) has(register uint8) bool { return w.known>>register&1 != 0 }

func (w *walker) sp() uint64 { return w.values[w.arch.sp] }

func (w *walker) load(address uint64) (uint64, bool) {
	at := address - w.base
	if at < uint64(len(w.stack)) && at+8 <= uint64(len(w.stack)) {
		return binary.LittleEndian.Uint64(w.stack[at:]), true
	}
	return 0, false
}

// unreadable says why an address that a rule led to is not in the copy.
func (w *walker) unreadable(address uint64, r rule) sample.Cut {
	elsewhere := r.Flags&switchesStack != 0 || r.Kind == signalReturn || w.sp()-w.base > maxFrame
	if elsewhere || address-w.base < maxFrame || w.base-address <= redZoneSize {
		return sample.CutCopy
	}
	return sample.CutBadStack
}

// miss notes that a rule needs an unknown register, and says how the stack ends.
func (w *walker) miss() sample.Cut {
	w.missed = true
	return w.lacking
}

func isCode(space Space, address uint64) bool {
	_, _, kind := space.Code(address)
	return kind != Unmapped
}

// stepPlain does what step would for the commonest rule, if all its slots are
// in the frame and in the copy. Otherwise it changes nothing and returns false.
func (w *walker) stepPlain(r *rule) bool {
	a := w.arch
	if r.Kind != offsets || r.Flags&^keepsOthers != 0 || w.thorough || !w.has(r.Base) {
		return false
	}
	sp, cfa := w.sp(), w.values[r.Base]+uint64(r.CFA)
	lowest, highest := int64(min(r.RA, r.FP, 8*int32(r.BX))), max(r.FP, int32(r.BX))
	lost := r.FP == lostFP || r.BX == lostBX
	inCopy := sp >= w.base && cfa > sp && cfa-w.base <= uint64(len(w.stack))
	if lost || !inCopy || r.RA > -8 || highest > 0 || r.FP%8 != 0 || int64(cfa-sp)+lowest < 0 {
		return false
	}
	frame := w.stack[:cfa-w.base]
	slot := func(offset int32) uint64 { return binary.LittleEndian.Uint64(frame[len(frame)+int(offset):]) }
	ra := slot(r.RA) & a.AddressMask
	if ra == 0 {
		return false
	}
	keep := uint32(1<<a.fp | 1<<a.bx)
	if r.Flags != 0 {
		keep |= a.others()
	}
	w.known = w.known&keep | 1<<a.sp
	if r.FP != 0 {
		w.values[a.fp] = slot(r.FP)
		w.known |= 1 << a.fp
	}
	if r.BX != 0 && !a.arm {
		w.values[x86BX] = slot(8 * int32(r.BX))
		w.known |= 1 << x86BX
	}
	w.values[a.sp], w.PC, w.exact = cfa, ra, false
	return true
}

// step moves to the caller, or says that there is none to move to and why.
func (w *walker) step(r rule, table *Table, space Space) (cut sample.Cut, done bool) {
	if w.Narrow {
		return w.stepNarrow()
	}
	switch r.Kind {
	case noRule:
		if w.inV8Builtin() {
			w.exact = false
			return w.stepFramePointer(r, space)
		}
		return sample.CutNoRule, true
	case outermost, planted:
		return sample.Whole, true
	case switching:
		return sample.CutSwitching, true
	case goMcall, goMorestack:
		return w.endOfGoSystemStack(r), true
	case signalReturn:
		return w.stepSignal(r)
	case framePointer:
		return w.stepFramePointer(r, space)
	case expressions:
		return w.stepExpressions(r, table)
	case landing:
		w.landingAfter, w.unsure = w.frames, true
	case goScheduler:
		w.inScheduler = true
	}
	if r.Flags&childIfZero != 0 && w.exact && w.values[resultRegister] == 0 {
		return sample.Whole, true
	}
	return w.stepOffsets(r, table, space)
}

// endOfGoSystemStack says how a stack ends at runtime.mcall or
// runtime.morestack. A copy does not hold the goroutine whose stack is growing.
func (w *walker) endOfGoSystemStack(r rule) sample.Cut {
	switch {
	case w.exact:
		return sample.CutSwitching
	case r.Kind == goMcall || w.inScheduler:
		return sample.Whole
	}
	return sample.CutCopy
}

func (w *walker) stepOffsets(r rule, table *Table, space Space) (sample.Cut, bool) {
	a := w.arch
	cfa, cut := w.frameAddress(r, space)
	if cut != sample.Whole {
		return cut, true
	}
	if r.Flags&switchesStack == 0 && !w.climbs(cfa) {
		return sample.CutBadStack, true
	}

	var ra uint64
	switch {
	case r.Flags&raInRegister == 0:
		var ok bool
		ra, ok = w.load(cfa + uint64(r.RA))
		if !ok {
			return w.unreadable(cfa+uint64(r.RA), r), true
		}
	case w.has(uint8(r.RA)):
		ra = w.values[r.RA]
	default:
		return w.miss(), true
	}
	ra &= a.AddressMask
	if r.Flags&checked != 0 && (ra != 0 || r.Kind != noReturn) && !isCode(space, ra-1) {
		return sample.CutNoRule, true
	}
	if ra == 0 {
		return w.endAtZero(cfa), true
	}

	if w.thorough && r.Rest != 0 {
		rest := w.evaluateColumns(table.columnsAt(r.Rest), cfa, r)
		w.restoreFields(r, cfa, a.others())
		w.take(&rest)
	} else if r.Flags&keepsOthers != 0 {
		w.restoreFields(r, cfa, a.others())
	} else {
		w.restoreFields(r, cfa, 0)
	}
	w.values[a.sp] = cfa
	w.known |= 1 << a.sp
	w.PC, w.exact = ra, r.Flags&interrupted != 0
	return sample.Whole, false
}

// climbs reports whether a caller's stack pointer lies above this frame's.
// Only a frame that has made no call may be empty.
func (w *walker) climbs(sp uint64) bool { return sp > w.sp() || (sp == w.sp() && w.exact) }

// endAtZero says how a stack ends at a return address of zero. That is how the
// ABI marks an entry, and many coroutine libraries do; but a walk that has gone
// astray meets zeros too. An entry has the alignment of a call.
func (w *walker) endAtZero(cfa uint64) sample.Cut {
	if w.unsure || cfa%16 != 0 {
		return sample.CutBadStack
	}
	return sample.Whole
}

// restoreFields recovers the registers that have a field in the rule, and
// forgets all others but those in keep.
func (w *walker) restoreFields(r rule, cfa uint64, keep uint32) {
	a := w.arch
	w.known &= keep | 1<<a.fp | 1<<a.bx
	switch {
	case r.Flags&fpAtFP != 0:
		w.restore(a.fp, w.values[a.fp], r)
	case r.FP == lostFP:
		w.known &^= 1 << a.fp
	case r.FP != 0:
		w.restore(a.fp, cfa+uint64(r.FP), r)
	}
	switch {
	case a.arm && r.Flags&interrupted != 0 && r.BX != 0:
		w.restore(armLR, cfa+8*uint64(r.BX), r)
	case a.arm:
	case r.BX == lostBX || r.Kind == loadedCFA:
		w.known &^= 1 << x86BX
	case r.BX != 0:
		w.restore(x86BX, cfa+8*uint64(r.BX), r)
	}
}

// popped reports whether a slot is one that an epilogue has popped. x86-64's
// descriptions go on naming it, but the register has the caller's value.
func (w *walker) popped(address uint64, r rule) bool {
	return !w.arch.arm && r.Flags&switchesStack == 0 && r.Kind != redZone && address < w.sp()
}

// restore loads a register that the frame saved.
func (w *walker) restore(register uint8, address uint64, r rule) {
	if w.popped(address, r) {
		return
	}
	value, ok := w.load(address)
	w.values[register] = value
	if ok {
		w.known |= 1 << register
	} else {
		w.known &^= 1 << register
		w.lacking = sample.CutCopy
	}
}

// frameAddress returns the CFA, or the reason why it cannot be found.
func (w *walker) frameAddress(r rule, space Space) (uint64, sample.Cut) {
	a := w.arch
	fp := w.values[a.fp]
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
		if _, ok := w.load(fp); w.has(a.fp) && ok {
			return byFP, sample.Whole
		}
		if r.Kind == goCgoCall || w.exact {
			return 0, sample.CutCopy
		}
		w.skipped = sample.CutCopy
	case w.has(r.Base):
	case r.Base == a.sp:
		// A step by frame pointer on arm64 gave only the stack pointer's least
		// value, which is exact if the record topped the frame, as JITs have it.
		if w.has(a.fp) && r.FP != 0 && r.FP != lostFP && byFP-w.sp() <= maxFrame {
			return byFP, sample.Whole
		}
	case r.Flags&switchesStack != 0:
		return 0, sample.CutCopy
	default:
		return 0, w.miss()
	}
	address := w.values[r.Base] + uint64(r.CFA)
	if r.Kind != loadedCFA {
		return address, sample.Whole
	}
	saved, ok := w.load(address)
	if !ok && w.base-address <= redZoneSize {
		saved, ok = w.guessSavedSP(r, space)
	}
	if !ok {
		return 0, w.unreadable(address, r)
	}
	return saved + 8*uint64(r.BX), sample.Whole
}

// guessSavedSP stands in for a saved stack pointer in the red zone, which lies
// below the copy. Code that slides its stack pointer, as OpenSSL's SHA-2 does,
// keeps the word there for unwinders, and again in its frame for itself: it is
// the first word of the frame that points up at a return address. Walk keeps the
// frames beyond only if they lead to a root.
func (w *walker) guessSavedSP(r rule, space Space) (uint64, bool) {
	const largestFrame = 4096
	for slot := w.base; slot < w.base+largestFrame && r.Flags&raInRegister == 0; slot += 8 {
		saved, ok := w.load(slot)
		if !ok {
			break
		}
		if saved <= slot || saved-slot > largestFrame || saved%8 != 0 {
			continue
		}
		if ra, ok := w.load(saved + 8*uint64(r.BX) + uint64(r.RA)); ok && isCode(space, ra&w.arch.AddressMask-1) {
			w.guessedAfter, w.unsure = w.frames, true
			return saved, true
		}
	}
	return 0, false
}

// goroutineSP returns the stack pointer that runtime.asmcgocall will go back
// to. It saved the goroutine, whose second word is the top of its stack, and a
// depth below that; or, if it did not switch, zero and the pointer itself.
func (w *walker) goroutineSP() (uint64, bool) {
	depth, ok1 := w.load(w.sp())
	g, ok2 := w.load(w.sp() + 8)
	if w.arch.arm {
		g, depth = depth, g
	}
	if g == 0 {
		return depth, ok1 && ok2
	}
	top, ok3 := w.load(g + 8)
	return top - depth, ok1 && ok2 && ok3
}

func (w *walker) stepFramePointer(r rule, space Space) (sample.Cut, bool) {
	a := w.arch
	fp := w.values[a.fp]
	if !w.has(a.fp) || fp%8 != 0 || fp-w.sp() > maxFrame {
		return sample.CutFramePointers, true
	}
	next, ok1 := w.load(fp)
	ra, ok2 := w.load(fp + 8)
	if !ok1 || !ok2 {
		return w.unreadable(fp, r), true
	}
	ra &= a.AddressMask
	if w.exact && w.skipped == sample.Whole && w.lacksFrameRecord(ra, space) && !w.inV8Frame(r) {
		w.skipped = sample.CutFramePointers
	}
	// arm64 keeps the record anywhere in the frame, so this only bounds the stack pointer.
	w.values[a.fp], w.values[a.sp], w.known = next, fp+16, 1<<a.fp
	if !a.arm {
		w.known |= 1 << x86SP
	}
	w.PC, w.exact, w.unsure = ra, false, true
	return sample.CutFramePointers, ra == 0
}

// inV8Frame reports whether a frame-pointer step skips no JavaScript function,
// because those have been found by their frames and not by return addresses.
func (w *walker) inV8Frame(r rule) bool {
	if r.Flags&checked != 0 {
		return w.inV8Builtin()
	}
	return w.IsJavaScript != nil && w.IsJavaScript(w.values[w.arch.fp])
}

// inV8Builtin reports whether the frame pointer leads to a JavaScript function's
// frame, or to one that such a function has called.
func (w *walker) inV8Builtin() bool {
	if w.IsJavaScript == nil || !w.has(w.arch.fp) {
		return false
	}
	fp := w.values[w.arch.fp]
	next, _ := w.load(fp)
	return w.IsJavaScript(fp) || w.IsJavaScript(next)
}

// lacksFrameRecord reports whether an interrupted function seems not to have
// pointed the frame pointer at a record of its own: it is in its prologue or
// epilogue, or has none. The record, which gave ra, is then its caller's.
func (w *walker) lacksFrameRecord(ra uint64, space Space) bool {
	if w.arch.arm {
		// Once a function has made a call, the link register points into it.
		lr := w.values[armLR] & w.arch.AddressMask
		_, _, kind := space.Code(lr)
		_, _, own := space.Code(w.PC)
		return w.has(armLR) && lr != ra && kind != Unmapped && kind != own
	}
	// A call leaves the return address in an odd word.
	slot, fp := w.sp(), w.values[x86BP]
	if slot%16 == 0 {
		if pushed, _ := w.load(slot); pushed != fp {
			return false
		}
		slot += 8
	}
	top, ok := w.load(slot)
	return ok && slot < fp && isCode(space, top)
}

// stepNarrow follows a 32-bit process's frame pointers as the kernel does.
func (w *walker) stepNarrow() (sample.Cut, bool) {
	const arm32FP = 11
	register, record, raAt := uint8(x86BP), w.values[x86BP], uint64(4)
	if w.arch.arm {
		register, record, raAt = arm32FP, w.values[arm32FP]-12, 8
	}
	if record%4 != 0 || record-w.sp() > maxFrame {
		return sample.CutFramePointers, true
	}
	// Each word is one half of a load, so that none reaches past the record.
	next, ok1 := w.load(record)
	ra, ok2 := w.load(record + raAt - 4)
	if !ok1 || !ok2 {
		return sample.CutFramePointers, true
	}
	w.values[register], w.values[w.arch.sp] = uint64(uint32(next)), record+raAt+4
	w.PC, w.exact = ra>>32, false
	return sample.CutFramePointers, w.PC == 0
}

// contextOrderX86 lists the DWARF numbers of x86-64's registers in the order of a sigcontext.
var contextOrderX86 = [...]uint8{8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7}

// stepSignal moves to the frame that a signal interrupted, whose registers the
// kernel saved in its signal frame.
func (w *walker) stepSignal(r rule) (sample.Cut, bool) {
	at, count := w.sp()+40, len(contextOrderX86)
	if w.arch.arm {
		at, count = w.sp()+312, armPC
	}
	pc, ok := w.load(at + 8*uint64(count))
	if _, first := w.load(at); !first || !ok {
		return w.unreadable(at, r), true
	}
	for i := range count {
		register := uint8(i)
		if !w.arch.arm {
			register = contextOrderX86[i]
		}
		w.values[register], _ = w.load(at + 8*uint64(i))
	}
	w.PC, w.exact, w.known = pc, true, math.MaxUint32
	return sample.Whole, false
}
