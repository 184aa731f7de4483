package hotspot

import (
	"bytes"

	"oprof/collector/bpf"
)

// The DWARF numbers of x86-64's registers, in the order of their encoding.
var amd64Registers = [16]uint8{0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15}

const rax, rsp, r13 = 0, 7, 13

// amd64Entry follows the return address, which waits in rax while the locals are pushed.
func amd64Entry(code []byte) []bpf.Span {
	pop := bytes.Index(code, []byte{0x58, 0x4c, 0x8d, 0x74, 0xcc, 0xf8})        // pop %rax; lea -8(%rsp,%rcx,8),%r14
	push := bytes.Index(code, []byte{0x50, 0x55, 0x48, 0x8b, 0xec, 0x41, 0x55}) // push %rax; enter; push %r13
	if pop < 0 || push < pop {
		return nil
	}
	return []bpf.Span{
		{Kind: bpf.SpanEntering, RA: rsp, SP: r13},
		{Offset: uint32(pop + 1), Kind: bpf.SpanEntering, RA: rax, SP: r13},
		{Offset: uint32(push + 1), Kind: bpf.SpanEntering, RA: rsp, SP: r13},
		{Offset: uint32(push + 2), Kind: bpf.SpanPushedFP, RA: rsp, SP: r13},
		{Offset: uint32(push + 5)},
	}
}

// amd64Exits finds each "leave; pop RA; mov SP,%rsp" and the jump that follows.
func amd64Exits(code []byte) (spans []bpf.Span) {
	const leave, rexB, pop, nearby = 0xc9, 0x41, 0x58, 48
	storeInThread := []byte{0x41, 0xc6, 0x87} // movb $0,disp32(%r15), which 25 puts after leave
	for at := 1; at+5 <= len(code); at++ {
		if code[at-1] != leave {
			continue
		}
		next, ra := at, byte(0)
		if bytes.HasPrefix(code[at:], storeInThread) && at+8+5 <= len(code) {
			next += 8
		}
		if code[next] == rexB {
			next, ra = next+1, 8
		}
		move := code[next+1:]
		if code[next]&^7 != pop || move[0]&^1 != 0x48 || move[1] != 0x8b || move[2]&^7 != 0xe0 {
			continue
		}
		ra |= code[next] & 7
		sp := amd64Registers[move[0]&1<<3|move[2]&7]
		moved := bpf.Span{Offset: uint32(next + 4), Kind: bpf.SpanUnknown}
		length, direct := amd64Jump(code[moved.Offset:], ra)
		if direct && length <= nearby {
			moved.Kind, moved.RA, moved.SP = bpf.SpanLeaving, amd64Registers[ra], rsp
		}
		spans = append(spans,
			bpf.Span{Offset: uint32(at), Kind: bpf.SpanLeaving, RA: rsp, SP: sp},
			bpf.Span{Offset: uint32(next + 1), Kind: bpf.SpanLeaving, RA: amd64Registers[ra], SP: sp},
			moved, bpf.Span{Offset: moved.Offset + uint32(length)})
		at = int(moved.Offset) + length
	}
	return spans
}

// amd64Jump returns the length of code up to the end of its first jump through a
// register or to an nmethod's entry, and whether that goes through ra.
func amd64Jump(code []byte, ra byte) (length int, throughRA bool) {
	for at := 1; at < len(code); at++ {
		switch {
		case code[at-1] != 0xff:
		case code[at]&^7 == 0xe0: // jmp *%reg
			return at + 1, code[at]&7 == ra&7
		case code[at]&^7 == 0xa0: // jmp *disp32(%reg)
			return min(at+5, len(code)), false
		}
	}
	return len(code), false
}
