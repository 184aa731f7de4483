package cpython

// lineOf returns the source line of an instruction as the frame holds it: in
// code units for 3.10, and in bytes otherwise. It returns 0 for an instruction
// that has no line, or that lies beyond the table.
func lineOf(minor uint8, table []byte, firstLine, instruction int32) int32 {
	switch {
	case instruction < 0: // the frame has not begun
		return firstLine
	case minor <= 9:
		return lineInLnotab(table, firstLine, instruction)
	case minor == 10:
		return lineInRanges(table, firstLine, 2*instruction)
	}
	return lineInLocations(table, firstLine, instruction/2)
}

// lineInLnotab reads co_lnotab: pairs of a step in bytes and a signed step in lines.
func lineInLnotab(table []byte, line, offset int32) int32 {
	for ; len(table) >= 2; table = table[2:] {
		offset -= int32(table[0])
		if offset < 0 {
			break
		}
		line += int32(int8(table[1]))
	}
	return line
}

// lineInRanges reads 3.10's co_linetable: pairs of a length in bytes and the
// signed step in lines that precedes it.
func lineInRanges(table []byte, line, offset int32) int32 {
	const noLine = -128
	for ; len(table) >= 2; table = table[2:] {
		step := int8(table[1])
		if step != noLine {
			line += int32(step)
		}
		offset -= int32(table[0])
		switch {
		case offset >= 0:
		case step == noLine:
			return 0
		default:
			return line
		}
	}
	return 0
}

// lineInLocations reads co_linetable from 3.11 on. Only an entry's first byte has
// its top bit set; it holds a form in four bits, and the code units less one in three.
func lineInLocations(table []byte, line, unit int32) int32 {
	const firstOneLine, noColumns, long, noLocation = 10, 13, 14, 15
	for i, b := range table {
		if b&0x80 == 0 {
			continue
		}
		form := b >> 3 & 0xf
		switch {
		case form == noColumns || form == long:
			line += signedVarint(table[i+1:])
		case form >= firstOneLine && form < noColumns:
			line += int32(form - firstOneLine)
		}
		unit -= int32(b&7) + 1
		switch {
		case unit >= 0:
		case form == noLocation:
			return 0
		default:
			return line
		}
	}
	return 0
}

// signedVarint reads six bits a byte, lowest first, while bit 6 is set. The
// number's lowest bit is its sign.
func signedVarint(data []byte) int32 {
	var n uint32
	for i, b := range data[:min(len(data), 6)] {
		n |= uint32(b&0x3f) << (6 * i)
		if b&0x40 == 0 {
			break
		}
	}
	if n&1 != 0 {
		return -int32(n >> 1)
	}
	return int32(n >> 1)
}
