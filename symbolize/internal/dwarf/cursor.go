package dwarf

import (
	"bytes"
	"encoding/binary"
)

// maxString is the longest name or path, in bytes.
const maxString = 64 << 10

// cursor reads little-endian values. Past the end it reads zeros and is
// overrun, which callers check once they have read a whole record.
type cursor struct {
	data    []byte
	pos     int
	overrun bool
}

func cursorAt(data []byte, offset uint64) cursor {
	c := cursor{data: data}
	c.skip(offset)
	return c
}

func (c *cursor) more() bool { return c.pos < len(c.data) }

func (c *cursor) fail() { c.pos, c.overrun = len(c.data), true }

func (c *cursor) skip(n uint64) {
	if n > uint64(len(c.data)-c.pos) {
		c.fail()
		return
	}
	c.pos += int(n)
}

func (c *cursor) byte() uint8 {
	if c.pos >= len(c.data) {
		c.overrun = true
		return 0
	}
	c.pos++
	return c.data[c.pos-1]
}

// uint reads a number of up to eight bytes.
func (c *cursor) uint(size uint8) uint64 {
	rest := c.data[c.pos:]
	if len(rest) >= 8 && size <= 8 {
		c.pos += int(size)
		return binary.LittleEndian.Uint64(rest) & (1<<(8*size) - 1)
	}
	if int(size) > len(rest) || size > 8 {
		c.fail()
		return 0
	}
	var word [8]byte
	c.pos += copy(word[:], rest[:size])
	return binary.LittleEndian.Uint64(word[:])
}

func (c *cursor) uleb() uint64 {
	if c.pos < len(c.data) && c.data[c.pos] < 0x80 {
		c.pos++
		return uint64(c.data[c.pos-1])
	}
	value, _ := c.leb()
	return value
}

func (c *cursor) sleb() int64 {
	value, bits := c.leb()
	unused := 64 - min(bits, 64)
	return int64(value) << unused >> unused
}

func (c *cursor) leb() (value uint64, bits uint) {
	for bits < 128 {
		b := c.byte()
		value |= uint64(b&0x7f) << bits
		if bits += 7; b < 0x80 {
			return value, bits
		}
	}
	c.fail()
	return 0, bits
}

// string reads up to a NUL. The result points into the data.
func (c *cursor) string() []byte {
	rest := c.data[c.pos:]
	n := bytes.IndexByte(rest, 0)
	if n < 0 {
		c.fail()
		return nil
	}
	c.pos += n + 1
	return rest[:n]
}

// length reads the length that begins a unit, and tells from it whether
// offsets in that unit have four bytes or eight.
func (c *cursor) length() (length uint64, offsetSize uint8) {
	if length = c.uint(4); length == 0xffffffff {
		return c.uint(8), 8
	}
	return length, 4
}
