package derive

import "encoding/binary"

// This file splits an x86-64 instruction into its fields. It goes by the
// opcode maps of Intel's and AMD's manuals and needs no list of mnemonics, so
// vector instructions that are added later have the right length too.

// What follows each opcode, sixteen to a line:
//
//	.  nothing     m  ModRM             x  invalid
//	b  1 byte      B  ModRM, 1 byte     p  a prefix
//	z  2 or 4      Z  ModRM, 2 or 4     v  2, 4 or 8
//	w  2 bytes     e  3 bytes           d  4 bytes
//	o  an address  t  ModRM, and an immediate if it is a TEST
const (
	oneByteFormats = "" +
		"mmmmbzxxmmmmbzx." + "mmmmbzxxmmmmbzxx" + "mmmmbzpxmmmmbzpx" + "mmmmbzpxmmmmbzpx" +
		"pppppppppppppppp" + "................" + "xx.mppppzZbB...." + "bbbbbbbbbbbbbbbb" +
		"BZxBmmmmmmmmmmmm" + "..........x....." + "oooo....bz......" + "bbbbbbbbvvvvvvvv" +
		"BBw...BZe.w..bx." + "mmmmxxx.mmmmmmmm" + "bbbbbbbbddxb...." + "p.pp..tt......mm"
	twoByteFormats = "" +
		"mmmmx.....x.xm.B" + "mmmmmmmmmmmmmmmm" + "mmmmxxxxmmmmmmmm" + "......x..x.xxxxx" +
		"mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm" + "BBBBmmm.mmxxmmmm" +
		"dddddddddddddddd" + "mmmmmmmmmmmmmmmm" + "...mBmmm...mBmmm" + "mmmmmmmmmmBmmmmm" +
		"mmBmBBBm........" + "mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm"
)

// The opcode maps, numbered as VEX does.
const (
	mapOneByte = iota
	map0F
	map0F38
	map0F3A
)

const (
	maxX86Size             = 15
	rexB, rexX, rexR, rexW = 1, 2, 4, 8
)

// x86Fields holds one instruction's parts. Registers are numbered as the encoding does.
type x86Fields struct {
	code []byte
	size int

	opcodeMap, opcode byte
	rex               byte // with 0x40 set if there was such a prefix
	repeat            byte // the prefix F2 or F3
	narrow            bool // the prefix 66
	oddAddress        bool // a prefix for 32-bit addresses, FS or GS
	vex               bool // VEX, EVEX or XOP
	vvvv              byte

	reg, rm      byte // for memory, rm is the base
	memory       bool
	based        bool // the address is rm plus displacement
	pcRelative   bool
	displacement int32
	immediate    int32
}

// next reads on into zeros at the end of the code, which parse then notices.
func (x *x86Fields) next() byte {
	x.size++
	if x.size > len(x.code) {
		return 0
	}
	return x.code[x.size-1]
}

// signed reads n bytes and returns the value of a field of one or four.
func (x *x86Fields) signed(n int) int32 {
	x.size += n
	switch {
	case x.size > len(x.code):
	case n == 1:
		return int32(int8(x.code[x.size-1]))
	case n == 4:
		return int32(binary.LittleEndian.Uint32(x.code[x.size-4:]))
	}
	return 0
}

func (x *x86Fields) wide() bool { return x.rex&rexW != 0 }

// digit returns the part of the opcode that ModRM holds.
func (x *x86Fields) digit() byte { return x.reg & 7 }

// parse reports whether x.code begins with a whole instruction.
func (x *x86Fields) parse() bool {
	format := x.parseOpcode(x.parsePrefixes())
	operand := 4
	if x.narrow && !x.wide() {
		operand = 2
	}
	switch format {
	case 'm', 'B', 'Z', 't':
		x.parseModRM()
	case 'x', 'p':
		return false
	}
	length := 0
	switch format {
	case 'b', 'B':
		length = 1
	case 'w':
		length = 2
	case 'e':
		length = 3
	case 'd':
		length = 4
	case 'z', 'Z', 'v':
		length = operand
		if format == 'v' && x.wide() {
			length = 8
		}
	case 'o':
		length = 8
	case 't':
		if x.digit() < 2 {
			length = [2]int{1, operand}[x.opcode&1]
		}
	}
	x.immediate = x.signed(length)
	return x.size <= min(len(x.code), maxX86Size)
}

// parsePrefixes returns the first byte after them.
func (x *x86Fields) parsePrefixes() byte {
	for {
		b := x.next()
		if oneByteFormats[b] != 'p' || x.size > maxX86Size {
			return b
		}
		x.rex = 0 // it counts only as the last prefix
		switch {
		case b&0xf0 == 0x40:
			x.rex = b
		case b == 0x66:
			x.narrow = true
		case b == 0xf2, b == 0xf3:
			x.repeat = b
		case b == 0x64, b == 0x65, b == 0x67:
			x.oddAddress = true
		}
	}
}

// parseOpcode returns the format of what follows the opcode.
func (x *x86Fields) parseOpcode(first byte) byte {
	const vex2, vex3, evex, xop = 0xc5, 0xc4, 0x62, 0x8f
	switch {
	case first == 0x0f:
		x.opcodeMap, x.opcode = map0F, x.next()
		switch x.opcode {
		case 0x38:
			x.opcodeMap, x.opcode = map0F38, x.next()
		case 0x3a:
			x.opcodeMap, x.opcode = map0F3A, x.next()
		}
	case first == vex2:
		b := x.next()
		x.opcodeMap, x.rex = map0F, ^b>>5&rexR
		x.parseVEXTail(b &^ 0x80)
		x.opcode = x.next()
	case first == vex3, first == evex, first == xop && x.size < len(x.code) && x.code[x.size]&0x1f >= 8:
		b := x.next()
		x.opcodeMap, x.rex = b&0x1f, ^b>>5
		x.parseVEXTail(x.next())
		if first == evex {
			x.opcodeMap &= 7
			x.next()
		}
		x.opcode = x.next()
	default:
		x.opcode = first
		return oneByteFormats[first]
	}
	switch x.opcodeMap {
	case map0F:
		if x.vex && x.opcode&0xfe == 0x7a {
			return 'm'
		}
		return twoByteFormats[x.opcode]
	case map0F38, 5, 6, 9: // 5 and 6 are AVX512-FP16's; 8 to 10 are XOP's
		return 'm'
	case map0F3A, 8:
		return 'B'
	case 10:
		return 'Z'
	}
	return 'x'
}

// parseVEXTail reads the byte that holds W, vvvv and pp.
func (x *x86Fields) parseVEXTail(b byte) {
	x.vex, x.vvvv = true, ^b>>3&15
	x.rex |= b >> 4 & rexW
	x.repeat = [4]byte{0, 0, 0xf3, 0xf2}[b&3]
}

func (x *x86Fields) parseModRM() {
	b := x.next()
	mod, rm := b>>6, b&7
	x.reg = b>>3&7 | x.rex&rexR<<1
	x.memory = mod != 3
	x.based = x.memory && !x.oddAddress
	x.pcRelative = mod == 0 && rm == 5
	if x.memory && rm == 4 {
		sib := x.next()
		rm = sib & 7
		x.based = x.based && sib>>3&7 == 4 && x.rex&rexX == 0
	}
	x.rm = rm | x.rex&rexB<<3
	switch {
	case mod == 0 && rm == 5:
		x.based, x.displacement = false, x.signed(4)
	case mod == 1:
		x.displacement = x.signed(1)
	case mod == 2:
		x.displacement = x.signed(4)
	}
}
