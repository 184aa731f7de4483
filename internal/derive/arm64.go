package derive

import "encoding/binary"

const armFP, armLR, armSP = 29, 30, 31

var arm64 = architecture{
	sp:        armSP,
	fp:        armFP,
	preserved: []uint8{armLR, armFP, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28},
	scratch:   1<<19 - 1 | 1<<armLR,
	unit:      4,
	decode:    decodeARM,
}

// armWord is an A64 instruction.
type armWord uint32

func (w armWord) is(mask, bits armWord) bool  { return w&mask == bits }
func (w armWord) bit(n uint) bool             { return w>>n&1 != 0 }
func (w armWord) field(low, width uint) int32 { return int32(w >> low & (1<<width - 1)) }

func (w armWord) signed(low, width uint) int32 { return int32(w<<(32-low-width)) >> (32 - width) }

func (w armWord) rd() uint8 { return uint8(w & 31) }
func (w armWord) rn() uint8 { return uint8(w >> 5 & 31) }
func (w armWord) rm() uint8 { return uint8(w >> 16 & 31) }

// clobberData is clobber for an operand in which 31 means the zero register.
func (in *instruction) clobberData(register uint8) {
	if register != armSP {
		in.clobber(register)
	}
}

func decodeARM(in *instruction, code []byte, pc uint64) {
	*in = instruction{size: 4}
	if len(code) < 4 {
		in.size, in.flow = len(code), undecodable
		return
	}
	switch w := armWord(binary.LittleEndian.Uint32(code)); {
	case w.is(0x1c000000, 0x10000000):
		armImmediate(in, w, pc)
	case w.is(0x1c000000, 0x14000000):
		armControl(in, w, pc)
	case w.is(0x0a000000, 0x08000000):
		armMemory(in, w)
	case w.is(0x0e000000, 0x0a000000):
		armRegisters(in, w)
	case w.is(0x0e000000, 0x0e000000):
		armVector(in, w)
	case w.is(0x1e000000, 0x04000000):
		armScalable(in, w)
	case w>>16 == 0: // udf
		in.flow, in.padding = trap, w == 0
	default:
		in.flow = undecodable
	}
}

func armImmediate(in *instruction, w armWord, pc uint64) {
	// Compilers put the size of a large frame in one of these. Following
	// constants in the other registers would only cost time.
	const frameSizes = 1<<12 | 1<<13 | 1<<16 | 1<<17
	sizing := frameSizes>>w.rd()&1 != 0
	switch {
	case w.is(0x9f000000, 0x90000000): // adrp
		in.page, in.reference = true, pc&^0xfff+uint64(w.signed(5, 19)<<2|w.field(29, 2))<<12
		in.clobberData(w.rd())
	case w.is(0xbf800000, 0x91000000): // add, sub
		n := w.field(10, 12) << (12 * w.field(22, 1))
		if w.bit(30) {
			n = -n
		}
		in.add(opSet, w.rd(), w.rn(), n)
	case w.is(0x7fe00000, 0x52800000) && sizing: // movz
		in.add(opConstant, w.rd(), 0, w.field(5, 16))
	case w.is(0x7ff00000, 0x72a00000) && sizing: // movk, lsl #16
		in.add(opSetHigh, w.rd(), 0, w.field(5, 16))
	case w.is(0x3f000000, 0x11000000), w.is(0x1f800000, 0x12000000) && w.field(29, 2) != 3: // these can write sp
		in.clobber(w.rd())
	default:
		in.clobberData(w.rd())
	}
}

func armRegisters(in *instruction, w armWord) {
	switch {
	case w.is(0xffe0ffe0, 0xaa0003e0) && w.rd() != armSP && w.rm() != armSP: // mov
		in.add(opSet, w.rd(), w.rm(), 0)
	case w.is(0xffe0fc00, 0x8b206000) && w.rm() != armSP:
		in.add(opAddRegister, w.rd(), w.rn(), int32(w.rm()))
	case w.is(0xffe0fc00, 0xcb206000) && w.rm() != armSP:
		in.add(opSubRegister, w.rd(), w.rn(), int32(w.rm()))
	case w.is(0xffe0ffff, 0xeb2063ff): // cmp sp, xm
		in.add(opCompareSP, w.rm(), 0, 0)
	case w.is(0x3fe00000, 0x0b200000): // add or sub, extended
		in.clobber(w.rd())
	case w.is(0x1fe00000, 0x1a400000): // ccmp
	case w.is(0xffff8000, 0xdac10000): // pac, aut and xpac change only bits that the walk masks
	default:
		in.clobberData(w.rd())
	}
}

func armControl(in *instruction, w armWord, pc uint64) {
	relative := func(f flow, low, width uint) { in.flow, in.target = f, pc+4*uint64(w.signed(low, width)) }
	switch {
	case w.is(0xfc000000, 0x14000000):
		relative(jump, 0, 26)
	case w.is(0xfc000000, 0x94000000):
		relative(call, 0, 26)
	case w.is(0xff000000, 0x54000000), w.is(0x7e000000, 0x34000000): // b.cond, cbz, cbnz
		relative(branch, 5, 19)
	case w.is(0x7e000000, 0x36000000): // tbz, tbnz
		relative(branch, 5, 14)
	case w == 0xd65f0bff, w == 0xd65f0fff, w == 0xd61f03c0: // retaa, retab, br x30
		in.flow, in.link = ret, armLR
	case w.is(0xfffffc1f, 0xd65f0000):
		in.flow, in.link = ret, w.rn()
	case w.is(0xfefff000, 0xd61f0000):
		in.flow, in.link = indirectJump, w.rn()
	case w.is(0xfefff000, 0xd63f0000):
		in.flow = indirectCall
	case w == 0xd503201f:
		in.padding = true
	case w.is(0xffe0001f, 0xd4000001):
		in.syscall = true
		in.clobber(0)
	case w.is(0xff000000, 0xd4000000): // brk, hlt
		in.flow = trap
	case w.is(0xffe00000, 0xd5200000): // mrs, sysl
		in.clobberData(w.rd())
	case w.is(0xffc00000, 0xd5000000): // hints, barriers, msr
	default:
		in.flow = undecodable
	}
}

// armAccess is a load or store at a base register plus a constant.
type armAccess struct {
	base            uint8
	offset          int32
	post, writeBack bool
	load, whole     bool // whole: of 64 bits
}

// transfer adds the access of a general register, the given bytes further on.
func (a armAccess) transfer(in *instruction, register uint8, further int32) {
	if !a.post {
		further += a.offset
	}
	switch {
	case a.load && a.whole && register != armSP:
		in.add(opLoad, register, a.base, further)
	case a.load:
		in.clobberData(register)
	case a.whole && register != armSP:
		in.add(opStore, register, a.base, further)
	default:
		in.add(opStore, noRegister, a.base, further)
	}
}

func armMemory(in *instruction, w armWord) {
	a := armAccess{base: w.rn()}
	general, size := !w.bit(26), w.field(30, 2)
	switch class := w.field(27, 3); {
	case class == 5: // a pair
		scale := int32(4) << size
		if general {
			scale = 4 << (size / 2)
		}
		a.offset, a.post, a.writeBack = w.signed(15, 7)*scale, w.field(23, 2) == 1, w.bit(23)
		a.load, a.whole = w.bit(22), size == 2
		if second := uint8(w.field(10, 5)); general && w.rd() == a.base {
			a.transfer(in, second, scale)
			a.transfer(in, w.rd(), 0)
		} else if general {
			a.transfer(in, w.rd(), 0)
			a.transfer(in, second, scale)
		}
	case class == 7 && (w.bit(24) || !w.bit(21)): // one register
		a.offset = w.field(10, 12) << size
		if !w.bit(24) {
			a.offset, a.post, a.writeBack = w.signed(12, 9), w.field(10, 2) == 1, w.bit(10)
		}
		a.load, a.whole = w.field(22, 2) != 0, size == 3
		if prefetch := size == 3 && w.bit(23); general && !prefetch {
			a.transfer(in, w.rd(), 0)
		}
	case !general && class == 1 && w.bit(23): // ld1, st1 and so on, post-indexed
		registers := [16]int32{0: 4, 2: 4, 4: 3, 6: 3, 7: 1, 8: 2, 10: 2}[w.field(12, 4)]
		a.offset, a.writeBack = registers*8<<w.field(30, 1), !w.bit(24) && w.rm() == armSP
		if !a.writeBack {
			in.clobber(a.base)
		}
	case !general:
	case class == 1: // exclusive, ordered, compare and swap
		in.clobberData(w.rm())
		if w.bit(22) {
			in.clobberData(w.rd())
			in.clobberData(uint8(w.field(10, 5)))
		}
	case class == 7 && w.field(10, 2) == 2 && w.field(22, 2) == 0: // a store at an index
	default:
		in.clobberData(w.rd())
	}
	if a.writeBack {
		in.add(opSet, a.base, a.base, a.offset)
	}
}

func armVector(in *instruction, w armWord) {
	opcode := w.field(16, 3)
	converts := w.is(0x5f20fc00, 0x1e200000) || w.is(0x5f200000, 0x1e000000)
	if converts && opcode != 2 && opcode != 3 && opcode != 7 || w.is(0xbfe0ec00, 0x0e002c00) { // or umov, smov
		in.clobberData(w.rd())
	}
}

func armScalable(in *instruction, w armWord) {
	switch {
	case w.is(0xffa0f000, 0x04205000): // addvl, addpl
		in.clobber(w.rd())
	case w.is(0xfffff000, 0x04bf5000), w.is(0xff20e000, 0x0420e000), w.is(0xff30c000, 0x25208000): // rdvl, cnt, inc, dec
		in.clobberData(w.rd())
	}
}
