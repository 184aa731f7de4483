package derive

const rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r11, rip = 0, 1, 2, 3, 4, 5, 6, 7, 11, 16

var amd64 = architecture{
	sp:        rsp,
	fp:        rbp,
	preserved: []uint8{rip, rbp, rbx, 12, 13, 14, 15},
	scratch:   1<<rax | 1<<rdx | 1<<rcx | 1<<rsi | 1<<rdi | 0xf<<8,
	pushed:    8,
	unit:      1,
	decode:    decodeX86,
}

// x86Registers gives the DWARF number of each register as instructions encode it.
var x86Registers = [16]uint8{rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, 8, 9, 10, 11, 12, 13, 14, 15}

// What each opcode writes, sixteen to a line. Capitals write a byte.
//
//	r  ModRM's reg    m  ModRM's r/m    x  both    o  the register in the opcode
//	a  rax            d  rdx            s  as string instructions do
//	*  it depends on more than the opcode
const (
	oneByteWrites = "" +
		"M*R*aa..MmRraa.." + "MmRraa..MmRraa.." + "MmRraa..M*R*aa.." + "MmRraa...*.*...." +
		"................" + "****************" + "...r....*r*rssss" + "****************" +
		"**.*..XxM*R*m*.*" + "********ad..**.a" + "aa..ssss..ssssss" + "OOOOOOOO********" +
		"Mm**..M*******.*" + "MmMm...a.......*" + "****aa..**.*aa.." + ".*..*.**......M*"
	twoByteWrites = "" +
		"m*rr.*.....*...." + "..............**" + "............**.." + ".***............" +
		"rrrrrrrrrrrrrrrr" + "r..............." + "................" + "........**....*." +
		"****************" + "MMMMMMMMMMMMMMMM" + "***.mm..**.mmm*r" + "**rmrrrrr**mrrrr" +
		"Xx.m.r.*oooooooo" + ".......r........" + "................" + "...............*"
)

func decodeX86(in *instruction, code []byte, pc uint64) {
	*in = instruction{}
	x := x86Decoder{x86Fields: x86Fields{code: code}, in: in}
	if !x.parse() {
		in.size, in.flow = 1, undecodable
		return
	}
	in.size, x.end = x.size, pc+uint64(x.size)
	switch {
	case code[0] == 0 && code[1] == 0: // zeros are fill, though they decode
		in.flow, in.padding = trap, true
	case x.opcodeMap == mapOneByte:
		if !x.write(oneByteWrites[x.opcode]) && !x.oneByteControl() && !x.oneByteStack() {
			x.oneByteData()
		}
	case x.opcodeMap != map0F:
		x.threeByte()
	case x.vex:
		x.vector()
	case !x.write(twoByteWrites[x.opcode]):
		x.twoByte()
	}
}

type x86Decoder struct {
	x86Fields
	in  *instruction
	end uint64 // the address of the next instruction
}

// write applies a letter of the tables, and reports whether that says it all.
func (x *x86Decoder) write(letter byte) bool {
	isByte := letter >= 'A' && letter <= 'Z'
	switch letter {
	case 'r', 'R':
		x.writeRegister(x.reg, isByte)
	case 'x', 'X':
		x.writeRegister(x.reg, isByte)
		fallthrough
	case 'm', 'M':
		if !x.memory {
			x.writeRegister(x.rm, isByte)
		} else if x.based {
			x.in.add(opStore, noRegister, x86Registers[x.rm], x.displacement)
		}
	case 'o', 'O':
		x.writeRegister(x.inOpcode(), isByte)
	case 'a':
		x.in.clobber(rax)
	case 'd':
		x.in.clobber(rdx)
	case 's':
		x.in.clobbers |= 1<<rax | 1<<rcx | 1<<rsi | 1<<rdi
	}
	return letter != '*'
}

func (x *x86Decoder) writeRegister(encoded byte, isByte bool) {
	if isByte && x.rex == 0 {
		encoded &= 3 // ah, ch, dh and bh
	}
	x.in.clobber(x86Registers[encoded])
}

func (x *x86Decoder) inOpcode() byte { return x.opcode&7 | x.rex&rexB<<3 }

func (x *x86Decoder) relative(f flow) {
	x.in.flow, x.in.target = f, x.end+uint64(x.immediate)
}

func (x *x86Decoder) oneByteControl() bool {
	switch op := x.opcode; {
	case op&0xf0 == 0x70, op == 0xe3:
		x.relative(branch)
	case op&0xfc == 0xe0: // loop
		x.in.clobber(rcx)
		x.relative(branch)
	case op == 0xe8:
		x.relative(call)
	case op == 0xe9, op == 0xeb:
		x.relative(jump)
	case op == 0xc3, op == 0xc2:
		x.in.flow = ret
	case op == 0xff && x.digit() == 2:
		x.in.flow = indirectCall
		if x.pcRelative {
			x.in.target = x.end + uint64(x.displacement)
		}
	case op == 0xff && x.digit() == 4:
		x.in.flow = indirectJump
	case op == 0xcc: // int3
		x.in.flow, x.in.padding = trap, true
	case op == 0xf4, op == 0xf1:
		x.in.flow = trap
	case op == 0xcd: // int
		x.in.clobber(rax)
	case op == 0xc8, op == 0xca, op == 0xcb, op == 0xcf, op == 0xff && (x.digit() == 3 || x.digit() == 5):
		// Only data decodes to enter or to a far transfer.
		x.in.flow = undecodable
	default:
		return false
	}
	return true
}

func (x *x86Decoder) push(register uint8) {
	x.in.add(opStore, register, rsp, -8)
	x.moveSP(-8)
}

func (x *x86Decoder) pop(register uint8) {
	x.in.add(opLoad, register, rsp, 0)
	if register != rsp {
		x.moveSP(8)
	}
}

func (x *x86Decoder) moveSP(by int32) {
	if x.narrow && !x.wide() {
		x.in.flow = undecodable
	}
	x.in.add(opSet, rsp, rsp, by)
}

func (x *x86Decoder) oneByteStack() bool {
	switch op := x.opcode; {
	case op&0xf8 == 0x50:
		x.push(x86Registers[x.inOpcode()])
	case op&0xf8 == 0x58:
		x.pop(x86Registers[x.inOpcode()])
	case op == 0x68, op == 0x6a, op == 0x9c, op == 0xff && x.digit() == 6:
		x.push(noRegister)
	case op == 0x9d:
		x.moveSP(8)
	case op == 0x8f:
		x.moveSP(8)
		x.write('m')
	case op == 0xc9: // leave
		x.in.add(opSet, rsp, rbp, 0)
		x.pop(rbp)
	default:
		return false
	}
	return true
}

func (x *x86Decoder) oneByteData() {
	const add, sub, compare = 0, 5, 7 // the digits of opcodes 80 to 83
	in, reg, rm := x.in, x86Registers[x.reg], x86Registers[x.rm]
	registers := x.wide() && !x.memory
	switch op := x.opcode; {
	case op == 0x89 && registers:
		in.add(opSet, rm, reg, 0)
	case op == 0x8b && registers:
		in.add(opSet, reg, rm, 0)
	case op == 0x89 && x.wide() && x.based:
		in.add(opStore, reg, rm, x.displacement)
	case op == 0x8b && x.wide() && x.based:
		in.add(opLoad, reg, rm, x.displacement)
	case op == 0x8d && x.wide() && x.based:
		in.add(opSet, reg, rm, x.displacement)
	case op == 0x8d && x.pcRelative:
		in.reference = x.end + uint64(x.displacement)
		x.write('r')
	case op == 0x03, op == 0x2b, op == 0x8b, op == 0x8d:
		x.write('r')
	case op == 0x39, op == 0x3b:
		if registers && (reg == rsp || rm == rsp) {
			in.add(opCompareSP, reg+rm-rsp, 0, 0)
		}
	case op&0xfc == 0x80 && x.digit() == compare:
	case op&0xfd == 0x81 && registers && x.digit() == add:
		in.add(opSet, rm, rm, x.immediate)
	case op&0xfd == 0x81 && registers && x.digit() == sub:
		in.add(opSet, rm, rm, -x.immediate)
	case op&0xfd == 0x81 && x.memory && x.immediate == 0: // a fence or a stack probe
	case op == 0x80:
		x.write('M')
	case op == 0x90 && x.rex&rexB == 0:
		in.padding, in.pause = x.repeat == 0, x.repeat != 0
	case op&0xf8 == 0x90: // xchg
		x.write('a')
		x.write('o')
	case op&0xf8 == 0xb8:
		in.reference, in.immediate = uint64(x.immediate), true
		x.write('o')
	case op == 0xc7 && x.digit() == 7: // xbegin
		x.write('a')
		x.relative(branch)
	case op == 0xc7:
		in.reference, in.immediate = uint64(x.immediate), true
		x.write('m')
	case op == 0xdf: // fnstsw among others
		x.write('a')
	case op&0xfe == 0xf6 && x.digit() >= 4: // mul, div
		in.clobbers |= 1<<rax | 1<<rdx
	case op&0xfe == 0xf6 && x.digit() < 2: // test
	case op == 0xf6:
		x.write('M')
	default:
		x.write('m')
	}
}

func (x *x86Decoder) twoByte() {
	switch op := x.opcode; {
	case op&0xf0 == 0x80:
		x.relative(branch)
	case op == 0x1f:
		x.in.padding = true
	case op == 0x05:
		x.in.syscall = true
		x.in.clobbers = 1<<rax | 1<<rcx | 1<<r11
	case op == 0x0b, op == 0xb9, op == 0xff: // ud2, ud1, ud0
		x.in.flow = trap
	case op == 0xa0, op == 0xa8:
		x.push(noRegister)
	case op == 0xa1, op == 0xa9:
		x.moveSP(8)
	case op == 0xa2: // cpuid
		x.in.clobbers = 1<<rax | 1<<rbx | 1<<rcx | 1<<rdx
	case op == 0x01, op&0xfc == 0x30: // xgetbv, rdtsc and the like
		x.in.clobbers = 1<<rax | 1<<rcx | 1<<rdx
	case op == 0x1e, op == 0xae: // rdssp, rdfsbase, rdgsbase
		if x.repeat == 0xf3 && !x.memory && x.digit() < 2 {
			x.write('m')
		}
	case op == 0xba && x.digit() == 4: // bt
	case op == 0xba:
		x.write('m')
	case op == 0xb0, op == 0xb1, op == 0xc7: // cmpxchg, rdrand
		x.in.clobbers = 1<<rax | 1<<rdx
		x.write('m')
	default:
		x.vector()
	}
}

// vector handles the few vector instructions of map 0F that write a general register.
func (x *x86Decoder) vector() {
	switch x.opcode {
	case 0x2c, 0x2d, 0x78, 0x79: // conversions of a scalar
		if x.repeat != 0 {
			x.write('r')
		}
	case 0x50, 0x93, 0xc5, 0xd7: // movmsk, kmov, pextrw
		x.write('r')
	case 0x7e: // movd, movq
		if x.repeat == 0 && !x.memory {
			x.write('m')
		}
	}
}

func (x *x86Decoder) threeByte() {
	switch op := x.opcode; {
	case x.opcodeMap == map0F38 && x.vex && op == 0xf3: // blsr, blsmsk, blsi
		x.writeRegister(x.vvvv, false)
	case x.opcodeMap == map0F38 && x.vex && op == 0xf6: // mulx
		x.writeRegister(x.vvvv, false)
		x.write('r')
	case x.opcodeMap == map0F38 && op == 0xf1 && x.repeat == 0: // movbe to memory
	case x.opcodeMap <= map0F3A && op >= 0xf0: // crc32, adcx, BMI
		x.write('r')
	case x.opcodeMap == map0F3A && op&0xfc == 0x14 && !x.memory: // pextr
		x.write('m')
	case x.opcodeMap == map0F3A && op&0xfd == 0x61: // pcmpestri, pcmpistri
		x.in.clobber(rcx)
	}
}
