package hotspot

import (
	"encoding/binary"
	"slices"

	"oprof/collector/bpf"
)

const x9, x20, lr = 9, 20, 30

// Whole instructions.
const (
	a64SetFP      = 0x910143fd // add x29, sp, #80
	a64PushRecord = 0xa9bf7bfd // stp x29, x30, [sp, #-16]!
	a64PopRecord  = 0xa8c17bfd // ldp x29, x30, [sp], #16
	a64AlignSP    = 0x927cee9f // and sp, x20, #-16
	a64MoveSP     = 0x9100029f // mov sp, x20
	a64MoveX9     = 0xaa0903f4 // mov x20, x9
)

func arm64Instructions(code []byte) []uint32 {
	words := make([]uint32, len(code)/4)
	for i := range words {
		words[i] = binary.LittleEndian.Uint32(code[4*i:])
	}
	return words
}

// arm64Jumps reports whether an instruction is ret or br.
func arm64Jumps(word uint32) bool { return word&0xffbffc1f == 0xd61f0000 }

// arm64Entry goes by the last two steps that make a frame: it gets its frame
// pointer, and then the caller's stack pointer, whose register differs by version.
func arm64Entry(code []byte) []bpf.Span {
	const storeSender, secondRegister = 0xa90403ff, 31 << 10 // stp xzr, xN, [sp, #64]
	words := arm64Instructions(code)
	set := slices.Index(words, a64SetFP)
	store := slices.IndexFunc(words, func(word uint32) bool { return word&^secondRegister == storeSender })
	if set < 0 || store < set {
		return nil
	}
	sender := uint8(words[store] >> 10 & 31)
	return []bpf.Span{
		{Kind: bpf.SpanEntering, RA: lr, SP: sender},
		{Offset: 4 * uint32(set+1), Kind: bpf.SpanPushedFP, RA: lr, SP: sender},
		{Offset: 4 * uint32(store+1)},
	}
}

// arm64Exits finds each removal of a frame, up to the jump that follows. It also
// finds the collectors' barriers that make a frame of their own on top of the method's.
func arm64Exits(code []byte) (spans []bpf.Span) {
	const nearby = 6
	words := arm64Instructions(code)
	for at := 0; at < len(words); at++ {
		rest := words[at+1:]
		span, length := bpf.Span{Offset: 4 * uint32(at+1), Kind: bpf.SpanUnknown}, 0
		switch words[at] {
		case a64PushRecord:
			length = slices.Index(rest, a64PopRecord) + 1
		case a64PopRecord:
			near := rest[:min(len(rest), nearby)]
			if !slices.Contains(near, a64AlignSP) && !slices.Contains(near, a64MoveSP) {
				continue
			}
			length = slices.IndexFunc(rest, arm64Jumps) + 1
			if 0 < length && length <= nearby {
				span.Kind, span.RA, span.SP = bpf.SpanLeaving, lr, x20
			}
			if slices.Contains(near, a64MoveX9) {
				span.SP = x9
			}
		default:
			continue
		}
		if length == 0 {
			length = len(rest)
		}
		spans = append(spans, span, bpf.Span{Offset: span.Offset + 4*uint32(length)})
		at += length
	}
	return spans
}
