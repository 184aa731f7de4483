package ehframe

import "fmt"

// How says in which way a value is recovered.
type How uint8

// The ways to recover a caller's register, or the CFA (the stack pointer at
// the call).
const (
	Unchanged    How = iota // the register still holds it
	Undefined               // it is gone; for a return address, there is no caller
	AtCFA                   // in memory at the CFA plus Offset
	FromCFA                 // the CFA plus Offset
	InRegister              // Register plus Offset
	AtRegister              // in memory at Register plus Offset; then add Addend
	LinkageTable            // Register plus Offset, and 8 more from byte Addend of each 16-byte stub
	Computed                // by an expression: the Addend bytes at Offset in the section
	AtComputed              // in memory at the address that such an expression gives
	Unsupported             // in a register or by an expression that is past our limits
)

// Location says where one value is.
type Location struct {
	Offset   int64
	Addend   uint16
	Register uint8 // by its DWARF number
	How      How
}

// Row holds the rules for the addresses from Start up to End.
type Row struct {
	Start, End uint64
	Frame
	// Signal is set if the caller was interrupted and made no call.
	Signal bool
	// ReturnRegister is the column that Return stands for.
	ReturnRegister uint64

	section []byte
}

// Registers is the number of DWARF registers that are followed. They include
// the general registers of x86-64 and arm64.
const Registers = 32

// Frame is what a row says of the caller.
type Frame struct {
	CFA    Location
	Return Location
	Saved  [Registers]Location
	// Changed has a bit for each register in Saved that is not Unchanged.
	Changed uint32
}

// maxRemembered is the depth of DW_CFA_remember_state. Compilers use one level.
const maxRemembered = 16

// machine runs call-frame instructions.
type machine struct {
	*cie
	row        Row
	initial    Frame
	remembered [maxRemembered]Frame
	depth      int
	// The register and offset outlast an expression, which
	// DW_CFA_def_cfa_register ends.
	cfaOffset, initialOffset int64
}

// begin runs the instructions of a CIE, which neighbouring FDEs mostly share.
func (m *machine) begin(common *cie, s *Section) bool {
	m.cie, m.depth, m.cfaOffset = common, 0, 0
	m.initial = Frame{CFA: Location{How: Undefined}}
	m.row.Frame = m.initial
	m.row.Signal, m.row.ReturnRegister, m.row.section = m.signal, m.returnRegister, s.data
	for program := m.program; program.More(); {
		m.run(&program, s)
		if program.Failed {
			m.cie = nil
			return false
		}
	}
	m.initial, m.initialOffset = m.row.Frame, m.cfaOffset
	return true
}

// Rows calls visit for each row of fde in order of address. The row is valid
// during the call, which must not call Rows. After an error, the rows already
// visited still hold.
func (s *Section) Rows(fde FDE, visit func(*Row)) error {
	c, cieOffset := s.entry(int(fde.offset))
	m := &s.machine
	if common := s.cie(max(cieOffset, 0)); common == nil || common != m.cie && !m.begin(common, s) {
		return errMalformed
	}
	s.header(&c, m.cie)
	m.row.Start, m.row.Frame, m.depth, m.cfaOffset = fde.Start, m.initial, 0, m.initialOffset
	for m.row.Start < fde.End() {
		next := m.run(&c, s)
		if c.Failed || next < m.row.Start {
			return fmt.Errorf("%w at %#x", errMalformed, m.row.Start)
		}
		m.row.End = min(next, fde.End())
		if m.row.End > m.row.Start {
			visit(&m.row)
		}
		m.row.Start = m.row.End
	}
	return nil
}

// The DW_CFA instructions. The first three carry an operand in their low six bits.
const (
	opAdvance = 0x40
	opOffset  = 0x80
	opRestore = 0xc0

	opNop                    = 0x00
	opSetLoc                 = 0x01
	opAdvance1               = 0x02
	opAdvance2               = 0x03
	opAdvance4               = 0x04
	opOffsetExtended         = 0x05
	opRestoreExtended        = 0x06
	opUndefined              = 0x07
	opSameValue              = 0x08
	opRegister               = 0x09
	opRememberState          = 0x0a
	opRestoreState           = 0x0b
	opDefCFA                 = 0x0c
	opDefCFARegister         = 0x0d
	opDefCFAOffset           = 0x0e
	opDefCFAExpression       = 0x0f
	opExpression             = 0x10
	opOffsetExtendedSigned   = 0x11
	opDefCFASigned           = 0x12
	opDefCFAOffsetSigned     = 0x13
	opValOffset              = 0x14
	opValOffsetSigned        = 0x15
	opValExpression          = 0x16
	opNegateSigningWithPC    = 0x2c
	opNegateSigning          = 0x2d
	opArgsSize               = 0x2e
	opNegativeOffsetExtended = 0x2f
)

// run executes instructions up to one that moves to another address, and
// returns that address; at the end of the program, the highest there is.
func (m *machine) run(c *cursor, s *Section) uint64 {
	for c.More() {
		op := c.Byte()
		operand := uint64(op & 0x3f)
		if op >= opAdvance {
			op &= 0xc0
		}
		switch op {
		case opAdvance:
			return m.row.Start + operand*m.codeAlign
		case opAdvance1, opAdvance2, opAdvance4:
			return m.row.Start + c.Uint(1<<(op-opAdvance1))*m.codeAlign
		case opSetLoc:
			return c.pointer(m.encoding, s.wordSize, s.address)
		case opOffset:
			m.set(operand, Location{How: AtCFA, Offset: int64(c.ULEB()) * m.dataAlign})
		case opRestore:
			m.restore(operand)
		case opRestoreExtended:
			m.restore(c.ULEB())
		case opRememberState, opRestoreState:
			if !m.shiftState(op) {
				c.Fail()
			}
		case opDefCFA, opDefCFASigned, opDefCFARegister, opDefCFAOffset, opDefCFAOffsetSigned, opDefCFAExpression:
			m.defineCFA(op, c)
		case opArgsSize:
			c.ULEB()
		case opNop, opNegateSigning, opNegateSigningWithPC:
			// The unwinders strip signatures from every return address.
		default:
			register := c.ULEB()
			m.set(register, m.location(op, c))
		}
	}
	return ^uint64(0)
}

func (m *machine) set(register uint64, l Location) {
	switch {
	case register == m.returnRegister:
		m.row.Return = l
	case register >= Registers:
	case l.How == Unchanged:
		m.row.Saved[register] = l
		m.row.Changed &^= 1 << register
	default:
		m.row.Saved[register] = l
		m.row.Changed |= 1 << register
	}
}

func (m *machine) restore(register uint64) {
	switch {
	case register == m.returnRegister:
		m.row.Return = m.initial.Return
	case register < Registers:
		m.set(register, m.initial.Saved[register])
	}
}

func (m *machine) shiftState(op byte) bool {
	switch {
	case op == opRememberState && m.depth < maxRemembered:
		m.remembered[m.depth] = m.row.Frame
		m.depth++
	case op == opRestoreState && m.depth > 0:
		m.depth--
		m.row.Frame = m.remembered[m.depth]
		if m.row.CFA.How == InRegister {
			m.cfaOffset = m.row.CFA.Offset
		}
	default:
		return false
	}
	return true
}

func (m *machine) defineCFA(op byte, c *cursor) {
	cfa := &m.row.CFA
	switch op {
	case opDefCFAExpression:
		*cfa = readExpression(c, Computed)
		return
	case opDefCFA, opDefCFASigned, opDefCFARegister:
		*cfa = inRegister(c.ULEB())
	}
	switch op {
	case opDefCFA, opDefCFAOffset:
		m.cfaOffset = int64(c.ULEB())
	case opDefCFASigned, opDefCFAOffsetSigned:
		m.cfaOffset = c.SLEB() * m.dataAlign
	}
	if cfa.How == InRegister {
		cfa.Offset = m.cfaOffset
	}
}

// location decodes the rest of an instruction that gives a register a rule.
func (m *machine) location(op byte, c *cursor) Location {
	switch op {
	case opOffsetExtended:
		return Location{How: AtCFA, Offset: int64(c.ULEB()) * m.dataAlign}
	case opOffsetExtendedSigned:
		return Location{How: AtCFA, Offset: c.SLEB() * m.dataAlign}
	case opNegativeOffsetExtended:
		return Location{How: AtCFA, Offset: -int64(c.ULEB()) * m.dataAlign}
	case opUndefined:
		return Location{How: Undefined}
	case opSameValue:
		return Location{How: Unchanged}
	case opRegister:
		return inRegister(c.ULEB())
	case opExpression:
		return readExpression(c, AtComputed)
	case opValExpression:
		return readExpression(c, Computed)
	case opValOffset:
		return Location{How: FromCFA, Offset: int64(c.ULEB()) * m.dataAlign}
	case opValOffsetSigned:
		return Location{How: FromCFA, Offset: c.SLEB() * m.dataAlign}
	default:
		c.Fail()
	}
	return Location{How: Unsupported}
}

func inRegister(register uint64) Location {
	if register > 0xff {
		return Location{How: Unsupported}
	}
	return Location{How: InRegister, Register: uint8(register)}
}
