// Package bytereader reads the little-endian and LEB128 numbers of which DWARF
// and call-frame data are made.
package bytereader

import "encoding/binary"

// Reader reads Data from Pos. Past the end it reads zeros and sets Failed, so
// that callers check once they have read a whole record.
type Reader struct {
	Data   []byte
	Pos    int
	Failed bool
	// Padded admits LEB128 numbers of up to 19 bytes, where 10 hold any value.
	Padded bool
}

// More reports whether any bytes are left.
func (r *Reader) More() bool { return r.Pos < len(r.Data) }

// Rest returns the bytes that are left.
func (r *Reader) Rest() []byte { return r.Data[r.Pos:] }

// Fail marks the data as malformed, and moves to its end.
func (r *Reader) Fail() { r.Pos, r.Failed = len(r.Data), true }

// Skip moves past n bytes.
func (r *Reader) Skip(n uint64) {
	if n > uint64(len(r.Data)-r.Pos) {
		r.Fail()
		return
	}
	r.Pos += int(n)
}

// Take returns the next n bytes, which are part of Data, or nil if there are fewer.
func (r *Reader) Take(n uint64) []byte {
	from := r.Pos
	if r.Skip(n); uint64(r.Pos-from) != n {
		return nil
	}
	return r.Data[from:r.Pos]
}

// Byte reads one byte.
func (r *Reader) Byte() uint8 {
	if r.Pos >= len(r.Data) {
		r.Failed = true
		return 0
	}
	r.Pos++
	return r.Data[r.Pos-1]
}

// Uint reads a number of up to eight bytes.
func (r *Reader) Uint(size uint8) uint64 {
	rest := r.Rest()
	if len(rest) >= 8 && size <= 8 {
		r.Pos += int(size)
		return binary.LittleEndian.Uint64(rest) & (1<<(8*size) - 1)
	}
	if int(size) > len(rest) || size > 8 {
		r.Fail()
		return 0
	}
	var word [8]byte
	r.Pos += copy(word[:], rest[:size])
	return binary.LittleEndian.Uint64(word[:])
}

// UnitLength reads the length that begins a unit, and tells from it whether
// offsets in that unit have four bytes or eight.
func (r *Reader) UnitLength() (length uint64, offsetSize uint8) {
	length = r.Uint(4)
	if length == 0xffffffff {
		return r.Uint(8), 8
	}
	return length, 4
}

// ULEB reads an unsigned LEB128 number.
func (r *Reader) ULEB() uint64 {
	if r.Pos < len(r.Data) && r.Data[r.Pos] < 0x80 {
		r.Pos++
		return uint64(r.Data[r.Pos-1])
	}
	value, _ := r.leb()
	return value
}

// SLEB reads a signed LEB128 number.
func (r *Reader) SLEB() int64 {
	value, bits := r.leb()
	unused := 64 - min(bits, 64)
	return int64(value) << unused >> unused
}

// leb also says how many bits the number was written in.
func (r *Reader) leb() (value uint64, bits uint) {
	for bits < 70 || r.Padded && bits < 128 {
		b := r.Byte()
		value |= uint64(b&0x7f) << bits
		bits += 7
		if b < 0x80 {
			return value, bits
		}
	}
	r.Fail()
	return 0, bits
}
