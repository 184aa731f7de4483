package derive

import "math/bits"

// value is what is known of a register, or the address of a stack slot: an
// offset from one of the bases below. The zero value is unknown.
type value struct {
	base   uint32
	offset int32
}

const (
	unknown     = iota
	constant    // the offset itself
	callers     // the caller's value of preserved[offset]
	cfa         // the canonical frame address
	firstAnchor // plus a position in the code: whatever the stack pointer became there
)

var returnAddress = value{callers, 0}

func (v value) onStack() bool { return v.base >= cfa }

func (v value) plus(n int32) value {
	const maxOffset = 1 << 28
	sum := int64(v.offset) + int64(n)
	switch {
	case n == 0:
		return v
	case v.base == unknown, v.base == callers, sum < -maxOffset, sum > maxOffset:
		return value{}
	}
	return value{v.base, int32(sum)}
}

// overlaps reports whether a store at v may change the word at slot. Stores
// through any other base are taken to leave the slot alone, as they do in a
// program that works.
func (v value) overlaps(slot value) bool {
	return v.base == slot.base && uint32(v.offset-slot.offset) < 8
}

// state is what holds before an instruction, on every path that reaches it.
type state struct {
	registers [registerCount]value
	// saved has the slots that hold the caller's values, in the order of preserved.
	saved [maxPreserved]value
	// A frame that has realigned the stack may keep the way back in a slot:
	// the one at spillAt holds spilled.
	spillAt, spilled value
	// outermost is set in code that has no caller.
	outermost bool
}

func (a *architecture) entryState() state {
	var s state
	for i, register := range a.preserved {
		s.registers[register] = value{callers, int32(i)}
	}
	s.registers[a.sp] = value{cfa, -a.pushed}
	if a.pushed != 0 {
		s.registers[a.preserved[0]], s.saved[0] = value{}, s.registers[a.sp]
	}
	return s
}

// frameless reports whether the stack pointer is as it was on entry.
func (a *architecture) frameless(s *state) bool { return s.registers[a.sp] == value{cfa, -a.pushed} }

// keepsFramePointer reports whether the frame pointer points at its own saved value.
func (a *architecture) keepsFramePointer(s *state) bool {
	return s.saved[1].onStack() && s.registers[a.fp] == s.saved[1]
}

func (s *state) load(address value) value {
	if !address.onStack() {
		return value{}
	}
	if address == s.spillAt {
		return s.spilled
	}
	for i, slot := range s.saved {
		if slot == address {
			return value{callers, int32(i)}
		}
	}
	return value{}
}

// store reports whether it changed the state.
func (s *state) store(address, v value) (changed bool) {
	if !address.onStack() {
		return false
	}
	for i, slot := range s.saved {
		if address.overlaps(slot) {
			s.saved[i], changed = value{}, true
		}
	}
	if address.overlaps(s.spillAt) {
		s.spillAt, s.spilled, changed = value{}, value{}, true
	}
	switch {
	case v.base == callers && s.saved[v.offset].base == unknown:
		s.saved[v.offset] = address
	case v.base == cfa && address.base != cfa && s.spillAt.base == unknown:
		s.spillAt, s.spilled = address, v
	default:
		return changed
	}
	return true
}

// holder returns a register that holds v, or noRegister.
func (s *state) holder(v value) uint8 {
	for register, held := range s.registers {
		if held == v {
			return uint8(register)
		}
	}
	return noRegister
}

// set writes a register in the instruction at pos, and reports whether that changed it.
func (a *architecture) set(s *state, register uint8, v value, pos int) bool {
	old := s.registers[register]
	if register != a.sp {
		s.registers[register] = v
		return v != old
	}
	// Code that has popped its return address may go on to pop its arguments, as V8's does.
	dropsArguments := a.pushed != 0 && v.base == cfa && v.offset > 0 && s.holder(returnAddress) != noRegister
	if !v.onStack() || dropsArguments {
		v = value{base: firstAnchor + uint32(pos)}
	}
	s.registers[register] = v
	if v.base == old.base && v.offset <= old.offset {
		return true
	}
	// A slot that an epilogue has popped may be overwritten by a signal handler.
	for i, slot := range s.saved {
		popped := slot.base == v.base && slot.offset < v.offset || slot.base > cfa && v.base == cfa
		if popped && s.holder(value{callers, int32(i)}) != noRegister {
			s.saved[i] = value{}
		}
	}
	popped := s.spillAt.base == v.base && s.spillAt.offset < v.offset && s.holder(s.spilled) != noRegister
	if popped || v.base == cfa {
		s.spillAt, s.spilled = value{}, value{}
	}
	return true
}

// execute applies the instruction at pos, and reports whether it changed the state.
func (a *architecture) execute(s *state, in *instruction, pos int) (changed bool) {
	for _, e := range in.effects[:in.count] {
		var v value
		base := s.registers[e.base]
		switch e.op {
		case opCompareSP:
			continue
		case opStore:
			if e.register != noRegister {
				v = s.registers[e.register]
			}
			changed = s.store(base.plus(e.offset), v) || changed
			continue
		case opSet:
			v = base.plus(e.offset)
		case opLoad:
			v = s.load(base.plus(e.offset))
		case opConstant:
			v = value{constant, e.offset}
		case opSetHigh:
			if low := s.registers[e.register]; low.base == constant {
				v = value{constant, e.offset<<16 | low.offset&0xffff}
			}
		case opAddRegister, opSubRegister:
			if n := s.registers[e.offset]; n.base == constant && e.op == opAddRegister {
				v = base.plus(n.offset)
			} else if n.base == constant {
				v = base.plus(-n.offset)
			}
		}
		changed = a.set(s, e.register, v, pos) || changed
	}
	clobbers := in.clobbers
	if in.flow.calls() {
		clobbers |= a.lostInCall(s)
	}
	for ; clobbers != 0; clobbers &= clobbers - 1 {
		changed = a.set(s, uint8(bits.TrailingZeros32(clobbers)), value{}, pos) || changed
	}
	return changed
}

// lostInCall returns the registers that a call is taken to overwrite. Assembly
// calls its own subroutines with its only way back in a scratch register, which
// they must then leave alone.
func (a *architecture) lostInCall(s *state) uint32 {
	lost := a.scratch
	needsReturn := s.saved[0].base == unknown
	needsCFA := s.registers[a.sp].base != cfa && s.registers[a.fp].base != cfa && s.spillAt.base == unknown
	if !needsReturn && !needsCFA {
		return lost
	}
	for register, v := range s.registers {
		if uint8(register) != a.preserved[0] && (needsReturn && v == returnAddress || needsCFA && v.base == cfa) {
			lost &^= 1 << register
		}
	}
	return lost
}

// agree reports whether two paths that meet can be in the same frame.
func (a *architecture) agree(s, other *state) bool {
	sp, otherSP := s.registers[a.sp], other.registers[a.sp]
	if sp == otherSP || sp.base != cfa || otherSP.base != cfa {
		return true
	}
	// Only alloca explains the difference.
	return a.keepsFramePointer(s) && s.registers[a.fp] == other.registers[a.fp]
}

// meet keeps in s, the state at pos, what holds in other too, and reports whether s changed.
func (a *architecture) meet(s, other *state, pos int) bool {
	old := *s
	for i, v := range other.registers {
		if s.registers[i] != v {
			s.registers[i] = value{}
		}
	}
	if s.registers[a.sp].base == unknown {
		s.registers[a.sp] = value{base: firstAnchor + uint32(pos)}
	}
	for i, slot := range other.saved {
		if s.saved[i] != slot {
			s.saved[i] = value{}
		}
	}
	if s.spillAt != other.spillAt || s.spilled != other.spilled {
		s.spillAt, s.spilled = value{}, value{}
	}
	s.outermost = s.outermost && other.outermost
	return *s != old
}
