package unwind

import (
	"math"
	"math/bits"

	"oprof/internal/ehframe"
)

// translator turns one function's rows of call-frame information into rules.
type translator struct {
	arch  *Arch
	table *tableBuilder
	// deepest is how far below the CFA the stack pointer has been so far.
	deepest int64
	scratch []byte
	// last is the last list of registers' columns, which most rows repeat.
	last struct {
		registers, position uint32
		saved               [ehframe.Registers]ehframe.Location
	}
}

func fits(offset int64) bool { return offset > math.MinInt32 && offset <= math.MaxInt32 }

// isLazyBinding recognises the rows of glibc's _dl_runtime_resolve on arm64,
// which leave out the 16 bytes that the linkage table pushed.
func (a *Arch) isLazyBinding(row *ehframe.Row) bool {
	return a.arm && row.Return == ehframe.Location{How: ehframe.AtCFA, Offset: 8} &&
		row.Saved[armFP].How == ehframe.Unchanged
}

// ruleFor translates the function's next row. For a linkage table it gives the
// rule at the start of a stub.
func (t *translator) ruleFor(row *ehframe.Row) rule {
	a := t.arch
	switch {
	case row.Return.How == ehframe.Undefined:
		return rule{Kind: outermost}
	case row.Signal && row.CFA.How == ehframe.AtRegister:
		return rule{Kind: signalReturn}
	case row.CFA.How == ehframe.Undefined:
		return rule{}
	}
	r, ok := a.fieldsFor(row)
	if row.Signal {
		r.Flags |= interrupted
	}
	if !ok {
		return t.withRest(rule{Kind: expressions, Flags: r.Flags & interrupted}, row, row.Changed)
	}
	if a.isLazyBinding(row) {
		r.CFA, r.RA = r.CFA+16, -8
		if r.CFA == 0 {
			return a.entry
		}
	}
	if t.usesRedZone(r) {
		r.Kind = redZone
	}

	rest := row.Changed & a.others()
	if rest == 0 {
		r.Flags |= keepsOthers
	}
	if r.FP == lostFP {
		rest |= 1 << a.fp
	}
	if !a.arm && (r.BX == lostBX || r.Kind == loadedCFA) {
		rest |= row.Changed & (1 << x86BX)
	}
	if rest == 0 {
		return r
	}
	return t.withRest(r, row, rest)
}

// returnLocation says where the return address is, also while it is in its own register.
func returnLocation(row *ehframe.Row) ehframe.Location {
	if row.Return.How == ehframe.Unchanged && row.ReturnRegister < ehframe.Registers {
		return ehframe.Location{How: ehframe.InRegister, Register: uint8(row.ReturnRegister)}
	}
	return row.Return
}

// fieldsFor puts a row into the fields of a rule, if they can hold its CFA and
// its return address.
func (a *Arch) fieldsFor(row *ehframe.Row) (rule, bool) {
	cfa, ra := row.CFA, returnLocation(row)
	r := rule{Kind: offsets, Base: cfa.Register, CFA: int32(cfa.Offset)}
	// longjmp and its kind say where the stack pointer is, apart from the CFA.
	sp := row.Saved[a.sp]
	spIsCFA := sp.How == ehframe.Unchanged || sp == ehframe.Location{How: ehframe.FromCFA}
	if !spIsCFA || !a.general(cfa.Register) || !fits(cfa.Offset) {
		return r, false
	}
	switch {
	case ra.How == ehframe.AtCFA && fits(ra.Offset):
		r.RA = int32(ra.Offset)
	case ra.How == ehframe.InRegister && ra.Offset == 0 && a.general(ra.Register):
		r.RA, r.Flags = int32(ra.Register), raInRegister
	default:
		return r, false
	}
	switch fp := row.Saved[a.fp]; {
	case fp.How == ehframe.Unchanged:
	case fp.How == ehframe.AtCFA && fp.Offset != 0 && fits(fp.Offset):
		r.FP = int32(fp.Offset)
	case fp == ehframe.Location{How: ehframe.AtRegister, Register: a.fp}:
		r.Flags |= fpAtFP
	default:
		r.FP = lostFP
	}
	switch bx := row.Saved[x86BX]; {
	case a.arm, bx.How == ehframe.Unchanged:
	case bx.How == ehframe.AtCFA && bx.Offset != 0 && bx.Offset == int64(int8(bx.Offset/8))*8:
		r.BX = int8(bx.Offset / 8)
	default:
		r.BX = lostBX
	}
	switch {
	case cfa.How == ehframe.InRegister, cfa.How == ehframe.LinkageTable:
	case cfa.How == ehframe.AtRegister && cfa.Addend%8 == 0 && cfa.Addend/8 <= math.MaxInt8:
		r.Kind, r.BX = loadedCFA, int8(cfa.Addend/8)
	default:
		return r, false
	}
	return r, true
}

// usesRedZone reports whether a rule names a slot that the stack pointer has
// never reached, and so cannot have popped.
func (t *translator) usesRedZone(r rule) bool {
	if r.Kind != offsets || r.Base != x86SP || t.arch.arm {
		t.deepest = math.MaxInt64
		return false
	}
	t.deepest = max(t.deepest, int64(r.CFA))
	return r.FP != lostFP && -int64(r.FP) > t.deepest || r.BX != lostBX && -8*int64(r.BX) > t.deepest
}

// The columns that are not registers.
const cfaColumn, returnColumn = 0xff, 0xfe

// withRest adds to a rule the columns of some registers; see Table.columns.
func (t *translator) withRest(r rule, row *ehframe.Row, registers uint32) rule {
	if r.Kind != expressions && t.repeats(row, registers) {
		r.Rest = t.last.position
		return r
	}
	t.last.registers = 0
	if r.Kind != expressions {
		t.last.registers = registers
	}
	list := append(t.scratch[:0], 0)
	add := func(column uint8, l ehframe.Location) {
		start := len(list) + 2
		list = row.AppendExpression(append(list, column, 0), l)
		list[start-1] = byte(len(list) - start)
		list[0]++
	}
	if r.Kind == expressions {
		add(cfaColumn, row.CFA)
		add(returnColumn, returnLocation(row))
	}
	for ; registers != 0; registers &= registers - 1 {
		register := uint8(bits.TrailingZeros32(registers))
		t.last.saved[register] = row.Saved[register]
		if t.arch.general(register) {
			add(register, row.Saved[register])
		}
	}
	t.scratch = list
	r.Rest = t.table.addColumns(list)
	t.last.position = r.Rest
	if r.Rest == 0 && r.Kind == expressions {
		return rule{}
	}
	return r
}

// repeats reports whether some registers' columns are those of the last list.
func (t *translator) repeats(row *ehframe.Row, registers uint32) bool {
	same := registers == t.last.registers
	for ; same && registers != 0; registers &= registers - 1 {
		register := bits.TrailingZeros32(registers)
		same = row.Saved[register] == t.last.saved[register]
	}
	return same
}
