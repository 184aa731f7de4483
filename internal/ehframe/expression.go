package ehframe

import (
	"bytes"
	"encoding/binary"
	"math"
)

// MaxExpression is the length of the longest DWARF expression that is
// followed. Toolchains write a dozen bytes.
const MaxExpression = 200

// readExpression reads an expression that gives a value (Computed) or its
// address (AtComputed), and returns its simplest form.
func readExpression(c *cursor, how How) Location {
	size := c.ULEB()
	at := c.Pos
	l, ok := matchExpression(c.Take(size))
	switch {
	case ok && how == Computed:
		return l
	case ok && l.How == InRegister:
		l.How = AtRegister
		return l
	case size > MaxExpression:
		return Location{How: Unsupported}
	}
	return Location{How: how, Offset: int64(at), Addend: uint16(size)}
}

// matchExpression recognises the expressions that toolchains write most: a
// register plus an offset; a load from there, for realigned stacks and signal
// frames; and the formula for x86-64's procedure linkage table.
func matchExpression(expression []byte) (Location, bool) {
	c := cursorAt(expression, 0)
	l := Location{Register: c.Byte() - exprBreg0, Offset: c.SLEB()}
	rest := c.Rest()
	switch {
	case c.Failed || l.Register >= Registers:
		return l, false
	case len(rest) == 0:
		l.How = InRegister
		return l, true
	case rest[0] == exprDeref:
		c.Byte()
		var addend uint64
		if c.More() {
			if c.Byte() != exprPlusUconst {
				return l, false
			}
			addend = c.ULEB()
		}
		l.How, l.Addend = AtRegister, uint16(addend)
		return l, !c.Failed && !c.More() && addend <= math.MaxUint16
	case len(rest) == 9 && rest[4]-exprLit0 < 16:
		l.How, l.Addend = LinkageTable, uint16(rest[4]-exprLit0)
		return l, bytes.Equal(rest, appendStubFormula(nil, l.Addend))
	}
	return l, false
}

// appendStubFormula appends "+ ((pc & 15) >= pushedFrom) << 3".
func appendStubFormula(dst []byte, pushedFrom uint16) []byte {
	const pc = 16
	return append(dst, exprBreg0+pc, 0, exprLit0+15, exprAnd, exprLit0+byte(pushedFrom), exprGe,
		exprLit0+3, exprShl, exprPlus)
}

// AppendExpression appends an expression with which [Evaluate] gives the value
// at one of the row's locations. If there is no such value, Evaluate fails.
// It appends at most MaxExpression+1 bytes.
func (r *Row) AppendExpression(dst []byte, l Location) []byte {
	switch l.How {
	case AtCFA, FromCFA:
		dst = append(appendSLEB(append(dst, exprConsts), l.Offset), exprPlus)
	case InRegister, AtRegister, LinkageTable:
		dst = appendSLEB(binary.AppendUvarint(append(dst, exprBregx), uint64(l.Register)), l.Offset)
	case Computed, AtComputed:
		dst = append(dst, r.section[l.Offset:][:l.Addend]...)
	default:
		return append(dst, exprDrop)
	}
	switch l.How {
	case AtCFA, AtComputed:
		dst = append(dst, exprDeref)
	case AtRegister:
		dst = binary.AppendUvarint(append(dst, exprDeref, exprPlusUconst), uint64(l.Addend))
	case LinkageTable:
		dst = appendStubFormula(dst, l.Addend)
	}
	return dst
}

func appendSLEB(dst []byte, value int64) []byte {
	for value < -64 || value >= 64 {
		dst = append(dst, byte(value)|0x80)
		value >>= 7
	}
	return append(dst, byte(value)&0x7f)
}
