package ehframe

import (
	"encoding/binary"
	"errors"
)

var errMalformed = errors.New("malformed call-frame data")

// cursor reads little-endian values from data[at:]. A read past the end sets
// failed and gives zero, so that callers check once per entry.
type cursor struct {
	data   []byte
	at     int
	failed bool
}

func (c *cursor) more() bool { return c.at < len(c.data) }

func (c *cursor) fail() {
	c.failed, c.at = true, len(c.data)
}

func (c *cursor) take(n uint64) []byte {
	if n > uint64(len(c.data)-c.at) {
		c.fail()
		return nil
	}
	c.at += int(n)
	return c.data[c.at-int(n) : c.at]
}

func (c *cursor) byte() byte {
	if !c.more() {
		c.fail()
		return 0
	}
	c.at++
	return c.data[c.at-1]
}

// fixed reads an unsigned value of up to eight bytes.
func (c *cursor) fixed(size int) uint64 {
	var word [8]byte
	copy(word[:], c.take(uint64(size)))
	return binary.LittleEndian.Uint64(word[:])
}

// leb reads a LEB128 value and says how many bits it was written in.
func (c *cursor) leb() (value uint64, bits uint) {
	for bits < 70 {
		b := c.byte()
		value |= uint64(b&0x7f) << bits
		bits += 7
		if b < 0x80 {
			return value, bits
		}
	}
	c.fail()
	return 0, bits
}

func (c *cursor) uleb() uint64 {
	value, _ := c.leb()
	return value
}

func (c *cursor) sleb() int64 {
	value, bits := c.leb()
	unused := 64 - min(bits, 64)
	return int64(value) << unused >> unused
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
		return c.fixed(wordSize)
	case formatULEB:
		return c.uleb()
	case formatU16:
		return c.fixed(2)
	case formatU32:
		return c.fixed(4)
	case formatU64, formatS64:
		return c.fixed(8)
	case formatSLEB:
		return uint64(c.sleb())
	case formatS16:
		return uint64(int16(c.fixed(2)))
	case formatS32:
		return uint64(int32(c.fixed(4)))
	}
	c.fail()
	return 0
}

// pointer reads an address, given the address of data[0].
func (c *cursor) pointer(encoding byte, wordSize int, origin uint64) uint64 {
	here := origin + uint64(c.at)
	value := c.number(encoding, wordSize)
	switch encoding &^ formatMask {
	case 0:
	case basePC:
		value += here
	default:
		c.fail()
	}
	if wordSize == 4 {
		return uint64(uint32(value))
	}
	return value
}
