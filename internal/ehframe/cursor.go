package ehframe

import (
	"errors"

	"oprof/internal/bytereader"
)

var errMalformed = errors.New("malformed call-frame data")

// cursor reads call-frame data.
type cursor struct{ bytereader.Reader }

func cursorAt(data []byte, offset int) cursor {
	return cursor{bytereader.Reader{Data: data, Pos: offset}}
}

// The DW_EH_PE pointer encodings: a format in the low bits, a base in the high.
const (
	formatNative  = 0x00
	formatULEB    = 0x01
	formatU16     = 0x02
	formatU32     = 0x03
	formatU64     = 0x04
	formatSLEB    = 0x09
	formatS16     = 0x0a
	formatS32     = 0x0b
	formatS64     = 0x0c
	formatMask    = 0x0f
	basePC        = 0x10
	encodingOmits = 0xff
)

// number reads a value in an encoding's format and ignores its base.
func (c *cursor) number(encoding byte, wordSize int) uint64 {
	switch encoding & formatMask {
	case formatNative:
		return c.Uint(uint8(wordSize))
	case formatULEB:
		return c.ULEB()
	case formatU16:
		return c.Uint(2)
	case formatU32:
		return c.Uint(4)
	case formatU64, formatS64:
		return c.Uint(8)
	case formatSLEB:
		return uint64(c.SLEB())
	case formatS16:
		return uint64(int16(c.Uint(2)))
	case formatS32:
		return uint64(int32(c.Uint(4)))
	}
	c.Fail()
	return 0
}

// pointer reads an address, given the address of data[0].
func (c *cursor) pointer(encoding byte, wordSize int, origin uint64) uint64 {
	here := origin + uint64(c.Pos)
	value := c.number(encoding, wordSize)
	switch encoding &^ formatMask {
	case 0:
	case basePC:
		value += here
	default:
		c.Fail()
	}
	if wordSize == 4 {
		return uint64(uint32(value))
	}
	return value
}
