package derive

// Kind says what a [Rule] is.
type Kind uint8

// The kinds of rule.
const (
	None      Kind = iota // nothing is known
	Frame                 // the locations say where the caller is
	Outermost             // a program or a thread begins here
)

// How says in which way a value is recovered.
type How uint8

// The ways to recover a value.
const (
	Lost       How = iota
	InRegister     // Register plus Offset
	AtCFA          // in memory at the CFA plus Offset
	AtRegister     // in memory at Register plus Offset
)

// Location says where one value is. Registers go by their DWARF numbers.
type Location struct {
	Offset   int32
	Register uint8
	How      How
}

// Rule says how to get from a frame to its caller.
type Rule struct {
	Kind Kind
	// NeverReturns is set in a function that has no way out. A thread may have begun there.
	NeverReturns bool
	// CFA, with Addend added, is the stack pointer from before the call.
	CFA    Location
	Addend int32
	// Saved has the caller's registers in the order of [Result.Preserved]:
	// the return address, the frame pointer, then the other callee-saved ones.
	Saved [maxPreserved]Location
}

// addressOf returns how to reach a stack slot.
func (a *architecture) addressOf(s *state, slot value) Location {
	switch slot.base {
	case unknown:
		return Location{}
	case cfa:
		return Location{How: AtCFA, Offset: slot.offset}
	}
	for _, register := range [...]uint8{a.fp, a.sp} {
		if v := s.registers[register]; v.base == slot.base {
			return Location{How: AtRegister, Register: register, Offset: slot.offset - v.offset}
		}
	}
	return Location{}
}

// findCFA prefers what every walk has at hand, then what survives a call.
func (a *architecture) findCFA(s *state) (at Location, addend int32) {
	in := func(register uint8) Location {
		return Location{How: InRegister, Register: register, Offset: -s.registers[register].offset}
	}
	bySP, byFP := s.registers[a.sp].base == cfa, s.registers[a.fp].base == cfa
	// A frame pointer makes fewer rows, and holds even if code that is traced later calls alloca.
	if byFP && (!bySP || a.keepsFramePointer(s)) {
		return in(a.fp), 0
	}
	if bySP {
		return in(a.sp), 0
	}
	at = a.addressOf(s, s.spillAt)
	if at.How == AtRegister {
		return at, -s.spilled.offset
	}
	for register, v := range s.registers {
		if v.base == cfa && (at.How == Lost || a.scratch>>register&1 == 0) {
			at = in(uint8(register))
		}
	}
	return at, 0
}

func (a *architecture) ruleOf(s *state) Rule {
	if s.outermost {
		return Rule{Kind: Outermost}
	}
	r := Rule{Kind: Frame}
	r.CFA, r.Addend = a.findCFA(s)
	sp := s.registers[a.sp]
	for i, register := range a.preserved {
		want, slot := value{callers, int32(i)}, s.saved[i]
		r.Saved[i] = a.addressOf(s, slot)
		// A copy of the stack does not hold the red zone.
		if inRedZone := slot.base == sp.base && slot.offset < sp.offset; r.Saved[i].How != Lost && !inRedZone {
			continue
		}
		if s.registers[register] != want {
			register = s.holder(want)
		}
		if register != noRegister {
			r.Saved[i] = Location{How: InRegister, Register: register}
		}
	}
	if r.CFA.How == Lost || r.Saved[0].How == Lost {
		return Rule{}
	}
	return r
}

func (s *state) evaluate(at Location) value {
	switch at.How {
	case InRegister:
		return s.registers[at.Register].plus(at.Offset)
	case AtCFA:
		return s.load(value{cfa, at.Offset})
	case AtRegister:
		return s.load(s.registers[at.Register].plus(at.Offset))
	}
	return value{}
}

// satisfies reports whether r finds the right CFA and return address in s.
func (s *state) satisfies(r *Rule) bool {
	return s.evaluate(r.CFA).plus(r.Addend) == value{cfa, 0} && s.evaluate(r.Saved[0]) == returnAddress
}
