package unwind

import (
	"bytes"
	"encoding/binary"
)

// armSigreturn is "mov x8, #139; svc #0", the system call that ends a signal handler.
const armSigreturn = "\x68\x11\x80\xd2\x01\x00\x00\xd4"

func (c *compiler) fillTextARM(code []byte, end uint64) {
	start := c.at
	trampoline := bytes.Index(code, []byte(armSigreturn))
	var rest rule
	switch {
	case start%4 != 0:
	case trampoline >= 4 && !c.described && uint64(len(code)) == end-start:
		// The vDSO, which the kernel builds without call-frame information.
		var skip uint64
		if text := c.file.Section(".text"); text != nil && text.Addr%4 == 0 && text.Addr-start < uint64(trampoline) {
			skip = text.Addr - start
		}
		c.emit(start, start+skip, rest)
		c.traceARM(code[skip:])
	case bytes.Contains(code, []byte{0xfd, 0x03, 0x00, 0x91}): // mov x29, sp
		rest.Kind = framePointer
	}
	if trampoline >= 4 {
		c.emit(start, start+uint64(trampoline)-4, rest)
		c.emit(start, min(start+uint64(trampoline+len(armSigreturn))+4, end), rule{Kind: signalReturn})
	}
	c.emit(start, end, rest)
}

// traceARM emits rules for the code at c.at by following its branches and its
// changes to the stack pointer. Whatever no earlier code leads to begins a
// function, so it suits only small code without jump tables.
func (c *compiler) traceARM(code []byte) {
	rules := make([]rule, len(code)/4)
	type path struct {
		at int
		rule
	}
	var paths []path
	for entry := range rules {
		for paths = append(paths, path{entry, arm64.entry}); len(paths) > 0; {
			p := paths[len(paths)-1]
			paths = paths[:len(paths)-1]
			for goesOn := true; goesOn && p.at >= 0 && p.at < len(rules) && rules[p.at].Kind == noRule; p.at++ {
				rules[p.at] = p.rule
				instruction := binary.LittleEndian.Uint32(code[4*p.at:])
				p.rule = afterARM(instruction, p.rule)
				var jump int
				if jump, goesOn = branchARM(instruction); jump != 0 {
					paths = append(paths, path{p.at + jump, p.rule})
				}
			}
		}
	}
	if i := bytes.Index(code, []byte(armSigreturn)) / 4; i > 0 {
		// A caller's rule is sought before its return address, and a thread
		// in the system call stands after it.
		for j := i - 1; j <= i+2 && j < len(rules); j++ {
			rules[j] = rule{Kind: signalReturn}
		}
	}
	start := c.at
	for i, r := range rules {
		c.emit(start, start+4*uint64(i+1), r)
	}
}

// signedField returns the signed field of an instruction that begins at bit low.
func signedField(instruction uint32, low, width uint) int32 {
	return int32(instruction<<(32-low-width)) >> (32 - width)
}

// branchARM returns how many instructions away one may jump, and whether the
// next may follow it.
func branchARM(i uint32) (jump int, goesOn bool) {
	switch {
	case i&0xfc000000 == 0x14000000: // b
		return int(signedField(i, 0, 26)), false
	case i&0xff000000 == 0x54000000, i&0x7e000000 == 0x34000000: // b.cond, cbz, cbnz
		return int(signedField(i, 5, 19)), true
	case i&0x7e000000 == 0x36000000: // tbz, tbnz
		return int(signedField(i, 5, 14)), true
	}
	return 0, i&0xffbf0000 != 0xd61f0000 // br, ret and their signed forms
}

// afterARM returns the rule that holds once an instruction has run.
func afterARM(i uint32, r rule) rule {
	const fromSP, toSP = armSP << 5, armSP
	switch {
	case i&0xbf8003ff == 0x91000000|fromSP|toSP: // add or sub sp, sp, #n
		n := int32(i>>10&0xfff) << (12 * (i >> 22 & 1))
		if i>>30&1 == 0 {
			n = -n
		}
		r.CFA += n
	case i&0xfe0003e0 == 0xa8000000|fromSP: // stp or ldp at sp
		const postIndex, preIndex = 1, 3
		offset, mode, load := 8*signedField(i, 15, 7), i>>23&3, i>>22&1 == 1
		slot := offset - r.CFA
		if mode == postIndex || mode == preIndex {
			r.CFA -= offset
		}
		first, second := i&31, i>>10&31
		switch {
		case second != armLR:
		case load:
			r.RA, r.FP, r.Flags = armLR, 0, raInRegister
		case first == armFP:
			r.RA, r.FP, r.Flags = slot+8, slot, 0
		default:
			r.RA, r.Flags = slot+8, 0
		}
	}
	return r
}
