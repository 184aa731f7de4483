package ehframe

import (
	"bytes"
	"math"
)

// The DW_OP operations in the expressions that are recognised.
const (
	exprDeref      = 0x06
	exprAnd        = 0x1a
	exprPlus       = 0x22
	exprPlusConst  = 0x23
	exprShiftLeft  = 0x24
	exprAtLeast    = 0x2a
	exprLiteral    = 0x30 // plus a value below 32
	exprRegister   = 0x70 // plus a register below 32; an offset follows
	exprRegisterPC = exprRegister + 16
)

// matchExpression recognises the few DWARF expressions that toolchains write:
// a register plus an offset; a load from there, for realigned stacks and
// signal frames; and the formula for x86-64's procedure linkage table.
func matchExpression(expression []byte) Location {
	c := cursorAt(expression, 0)
	l := Location{Register: c.Byte() - exprRegister, Offset: c.SLEB()}
	rest := c.Rest()
	switch {
	case c.Failed || l.Register >= 32:
	case len(rest) == 0:
		l.How = InRegister
		return l
	case rest[0] == exprDeref:
		c.Byte()
		var addend uint64
		if c.More() {
			if c.Byte() != exprPlusConst {
				break
			}
			addend = c.ULEB()
		}
		if !c.Failed && !c.More() && addend <= math.MaxUint16 {
			l.How, l.Addend = AtRegister, uint16(addend)
			return l
		}
	case len(rest) == 9 && rest[4]-exprLiteral < 16:
		// + ((pc & 15) >= n) << 3
		if bytes.Equal(rest, []byte{exprRegisterPC, 0, exprLiteral + 15, exprAnd, rest[4], exprAtLeast, exprLiteral + 3, exprShiftLeft, exprPlus}) {
			l.How, l.Addend = LinkageTable, uint16(rest[4]-exprLiteral)
			return l
		}
	}
	return Location{How: Unsupported}
}
