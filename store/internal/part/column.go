package part

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// A value is a run of columns, each holding one field of every row, so that
// each is compressed by its own statistics. A reader skips the columns that
// it does not know: that is how a format gains a field.

// How a column's bytes are stored.
const (
	storedRaw = iota
	storedZeros
	storedZstd
)

const (
	// maxRows bounds every list in a part.
	maxRows = 8 << 20
	// maxValueBytes bounds the columns of one value, decompressed.
	maxValueBytes = 128 << 20
	// Shorter columns gain nothing from compression.
	minCompressed = 64
)

// Effort is how hard to compress.
type Effort int

const (
	// Quick suits the daemon: its one encoder holds under a megabyte.
	Quick Effort = iota
	// Thorough suits what is written once and kept.
	Thorough
)

func lazyEncoder(level zstd.EncoderLevel, window int) func() *zstd.Encoder {
	return sync.OnceValue(func() *zstd.Encoder {
		// NewWriter fails only on invalid options.
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithWindowSize(window),
			zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true),
			zstd.WithEncoderCRC(false), zstd.WithAllLitEntropyCompression(true))
		return e
	})
}

var (
	encoders = [...]func() *zstd.Encoder{
		Quick:    lazyEncoder(zstd.SpeedFastest, 32<<10),
		Thorough: lazyEncoder(zstd.SpeedBetterCompression, 1<<20),
	}
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(maxValueBytes))
		return d
	})
)

// column is a column being written.
type column []byte

func (c *column) uint(v uint64) {
	if v < 0x80 {
		*c = append(*c, byte(v))
		return
	}
	*c = binary.AppendUvarint(*c, v)
}

func (c *column) int(v int64) { c.uint(uint64(v<<1) ^ uint64(v>>63)) }

// delta writes v as its distance from *last, which it updates.
func (c *column) delta(last *uint64, v uint64) {
	c.int(int64(v - *last))
	*last = v
}

func (c *column) string(s string) {
	c.uint(uint64(len(s)))
	*c = append(*c, s...)
}

func (c *column) bool(v bool) {
	if v {
		c.uint(1)
	} else {
		c.uint(0)
	}
}

// pack joins columns into a value.
func pack(columns []column, effort Effort) ([]byte, error) {
	var out column
	var scratch []byte
	total := 0
	for number, c := range columns {
		if len(c) == 0 {
			continue
		}
		total += len(c)
		if total > maxValueBytes {
			return nil, fmt.Errorf("a table is larger than %d MiB", maxValueBytes>>20)
		}
		storage, data := storedRaw, []byte(c)
		if !slices.ContainsFunc(c, func(b byte) bool { return b != 0 }) {
			storage, data = storedZeros, nil
		} else if len(c) >= minCompressed {
			scratch = encoders[effort]().EncodeAll(c, scratch[:0])
			if len(scratch) < len(c) {
				storage, data = storedZstd, scratch
			}
		}
		out.uint(uint64(number<<2 | storage))
		out.uint(uint64(len(c)))
		if storage == storedZstd {
			out.uint(uint64(len(data)))
		}
		out = append(out, data...)
	}
	return out, nil
}

var errMalformed = errors.New("malformed data")

// cursor is a column being read. Past a fault it gives zeros and has no more.
type cursor struct {
	data []byte
	at   int
	bad  bool
}

func (c *cursor) more() bool { return c.at < len(c.data) }

func (c *cursor) fail() { c.at, c.bad = len(c.data), true }

func (c *cursor) uint() uint64 {
	if v, ok := c.small(); ok {
		return v
	}
	return c.long()
}

// uints fills dst. It takes a third of the time of a call for each.
func (c *cursor) uints(dst []uint64) {
	const continued = 0x8080808080808080
	data, at := c.data, c.at
	for i := 0; i < len(dst); {
		if at+8 <= len(data) {
			word := binary.LittleEndian.Uint64(data[at:])
			if word&continued == 0 {
				n := min(len(dst)-i, 8)
				for j := range n {
					dst[i+j] = word >> (8 * j & 63) & 0xff
				}
				i, at = i+n, at+n
				continue
			}
			if word&0x8080 != 0x8080 { // one byte or two, without a branch to mispredict
				two := word >> 7 & 1
				dst[i] = word&0x7f | word>>1&0x3f80*two
				i, at = i+1, at+1+int(two)
				continue
			}
		}
		c.at = at
		dst[i] = c.long()
		i, at = i+1, c.at
	}
	c.at = at
}

// small reads a number of one byte, or returns false. Unlike [cursor.uint], it is inlined.
func (c *cursor) small() (uint64, bool) {
	if c.at >= len(c.data) || c.data[c.at] >= 0x80 {
		return 0, false
	}
	c.at++
	return uint64(c.data[c.at-1]), true
}

func (c *cursor) long() uint64 {
	v, n := binary.Uvarint(c.data[c.at:])
	if n <= 0 {
		c.fail()
		return 0
	}
	c.at += n
	return v
}

func (c *cursor) int() int64 { return unzigzag(c.uint()) }

func unzigzag(v uint64) int64 { return int64(v>>1) ^ -int64(v&1) }

func (c *cursor) delta(last *uint64) uint64 {
	*last += uint64(c.int())
	return *last
}

// count reads how many rows follow in the column rows, a byte or more each.
func (c *cursor) count(rows *cursor) int {
	n := c.uint()
	if n > uint64(min(len(rows.data)-rows.at, maxRows)) {
		c.fail()
		return 0
	}
	return int(n)
}

func (c *cursor) bytes(n uint64) []byte {
	if n > uint64(len(c.data)-c.at) {
		c.fail()
		return nil
	}
	c.at += int(n)
	return c.data[c.at-int(n) : c.at]
}

func (c *cursor) string() string { return string(c.bytes(c.uint())) }

// unpack splits a value into its first n columns. Those in unread stay empty.
func unpack(value []byte, n int, unread ...int) ([]cursor, error) {
	columns := make([]cursor, n)
	left := uint64(maxValueBytes)
	in := cursor{data: value}
	for in.more() {
		tag, size := in.uint(), in.uint()
		var data []byte
		switch tag & 3 {
		case storedRaw:
			data = in.bytes(size)
		case storedZeros:
		case storedZstd:
			data = in.bytes(in.uint())
		default:
			in.fail()
		}
		if tag>>2 >= uint64(n) || slices.Contains(unread, int(tag>>2)) {
			continue
		}
		if in.bad || size > left {
			return nil, errMalformed
		}
		left -= size
		switch tag & 3 {
		case storedZeros:
			data = make([]byte, size)
		case storedZstd:
			var err error
			const slack = 16 // lets the decoder copy in whole words
			data, err = decoder().DecodeAll(data, make([]byte, 0, size+slack))
			if err != nil || uint64(len(data)) != size {
				return nil, errMalformed
			}
		}
		columns[tag>>2].data = data
	}
	if in.bad {
		return nil, errMalformed
	}
	return columns, nil
}

// stringWriter writes a string in full the first time, and from then on as
// its number.
type stringWriter struct {
	references, text *column
	numbers          map[string]uint64
}

func newStringWriter(references, text *column) *stringWriter {
	return &stringWriter{references, text, map[string]uint64{"": 1}}
}

func (w *stringWriter) put(s string) {
	number := w.numbers[s]
	w.references.uint(number)
	if number == 0 {
		w.numbers[s] = uint64(len(w.numbers) + 1)
		w.text.string(s)
	}
}

type stringReader struct {
	references, text *cursor
	whole            string // the text, of which each string is a piece
	known            []string
}

func newStringReader(references, text *cursor) *stringReader {
	return &stringReader{references, text, string(text.data), []string{""}}
}

func (r *stringReader) get() string {
	number := r.references.uint()
	if number == 0 {
		length := len(r.text.bytes(r.text.uint()))
		r.known = append(r.known, r.whole[r.text.at-length:r.text.at])
		return r.known[len(r.known)-1]
	}
	if number > uint64(len(r.known)) {
		r.references.fail()
		return ""
	}
	return r.known[number-1]
}

// period predicts a count's weight from the last count's weight per sample,
// so that an event with a constant period spends nothing on weights.
type period uint64

func (p *period) put(c *column, samples, weight uint64) {
	miss := weight - samples*uint64(*p)
	c.int(int64(miss))
	p.learn(miss, samples, weight)
}

func (p *period) get(c *cursor, samples uint64) uint64 { return p.weigh(c.uint(), samples) }

// weigh is get for a number that has been read.
func (p *period) weigh(stored, samples uint64) uint64 {
	miss := uint64(unzigzag(stored))
	weight := samples*uint64(*p) + miss
	p.learn(miss, samples, weight)
	return weight
}

func (p *period) learn(miss, samples, weight uint64) {
	if miss != 0 && samples != 0 {
		*p = period(weight / samples)
	}
}

// tableSize returns a power of two that is at least twice n.
func tableSize(n int) int { return 2 << bits.Len(uint(n)) }
