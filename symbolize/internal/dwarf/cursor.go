package dwarf

import (
	"bytes"

	"oprof/internal/bytereader"
)

// maxString is the longest name or path, in bytes.
const maxString = 64 << 10

// cursor reads debug data.
type cursor struct{ bytereader.Reader }

func cursorAt(data []byte, offset uint64) (c cursor) {
	c.Data, c.Padded = data, true
	c.Skip(offset)
	return c
}

// string reads up to a NUL. The result points into the data.
func (c *cursor) string() []byte {
	rest := c.Rest()
	n := bytes.IndexByte(rest, 0)
	if n < 0 {
		c.Fail()
		return nil
	}
	c.Pos += n + 1
	return rest[:n]
}
