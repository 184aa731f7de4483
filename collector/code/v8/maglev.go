package v8

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"oprof/collector/bpf"
)

// maglevTable stands in for the position table that Maglev's code lacks. V8 records
// a position for each deoptimization exit. The safepoint table ties an exit to a
// call, and a branch ties one to a check.
type maglevTable struct {
	// calls is by the last byte before a return address, which is an exit once the code is deoptimized.
	calls []point
	// points holds the calls, the checks and the returns.
	points []point
}

type point struct {
	instruction uint32
	position    position
}

func byInstruction(a, b point) int { return cmp.Compare(a.instruction, b.instruction) }

func (t *maglevTable) size() int {
	if t == nil {
		return 0
	}
	return 16 * (len(t.calls) + len(t.points))
}

// readMaglev makes the table for a note from the parts that preceded it. It is
// empty if they are incomplete or malformed.
func readMaglev(note *bpf.PositionsNote, code []byte, arm bool) *maglevTable {
	t := &maglevTable{}
	if uint64(len(code)) != uint64(note.MaglevSize) || note.BodySize > note.MaglevSize ||
		note.InstructionSize > note.BodySize || note.Exits > note.InstructionSize {
		return t
	}
	exits := exitPositions(code[note.BodySize:])
	for _, s := range safepoints(code[note.InstructionSize:note.BodySize]) {
		if at := exits[s.exit]; at != 0 {
			t.calls = append(t.calls, point{s.returns - 1, at}, point{s.exit - 1, at})
			t.points = append(t.points, point{s.returns - 1, at})
		}
	}
	decode := decodeX86
	if arm {
		decode = decodeARM
	}
	for i := range note.Exits {
		distance, returns := decode(code[i:note.Exits], i)
		if at := exits[i+uint32(distance)]; returns {
			t.points = append(t.points, point{i, 0})
		} else if distance > 0 && at != 0 {
			t.points = append(t.points, point{i, at})
		}
	}
	slices.SortFunc(t.calls, byInstruction)
	slices.SortFunc(t.points, byInstruction)
	return t
}

// at returns the position of an instruction, which is exact at a call.
//
// Maglev lays an inlined call's code out in one piece. So an instruction between two
// points belongs to the innermost inlined call that holds both, or to one within that.
func (t *maglevTable) at(instruction uint32, inlinings []byte) (at position, exact bool) {
	if i, found := slices.BinarySearchFunc(t.calls, point{instruction: instruction}, byInstruction); found {
		return t.calls[i].position, true
	}
	i, _ := slices.BinarySearchFunc(t.points, point{instruction: instruction}, byInstruction)
	if i == 0 || i == len(t.points) {
		return 0, false
	}
	// A call is numbered after the one that it is inlined in.
	before, after := t.points[i-1].position, t.points[i].position
	for before.inlining() != after.inlining() {
		inner := &before
		if after.inlining() > before.inlining() {
			inner = &after
		}
		if inner.inlining() >= len(inlinings)/inliningSize {
			return 0, false
		}
		caller, _ := inliningAt(inlinings, inner.inlining())
		if caller.inlining() >= inner.inlining() {
			return 0, false
		}
		*inner = caller
	}
	return before, false
}

// exitPositions reads V8's RelocInfo, which is written backwards, and returns the
// position of each deoptimization exit that has one.
func exitPositions(relocations []byte) map[uint32]position {
	// RelocInfo::Mode, as of Node 24.
	const constPool, scriptOffset, inliningID, reason, nodeID, pcJump = 15, 17, 18, 19, 21, 22
	const longForm = 3

	data := slices.Clone(relocations)
	slices.Reverse(data)
	exits := map[uint32]position{}
	pc, offset := uint32(0), int32(-1)
	for len(data) >= 2 {
		size := 2
		switch mode := data[0] >> 2; {
		case data[0]%4 != longForm:
			pc, size = pc+uint32(data[0]>>2), 1
		case mode == pcJump:
			jump, n := binary.Uvarint(data[1:])
			if n <= 0 {
				return nil
			}
			pc, size = pc+uint32(jump)<<6, 1+n
		case mode > pcJump:
			return nil
		case mode == reason:
			pc, size = pc+uint32(data[1]), 3
		case constPool <= mode && mode <= nodeID:
			if len(data) < 6 {
				return nil
			}
			pc, size = pc+uint32(data[1]), 6
			value := int32(binary.LittleEndian.Uint32(data[2:]))
			switch mode {
			case scriptOffset:
				offset = value
			case inliningID:
				exits[pc] = newPosition(offset, int(value))
			}
		default:
			pc += uint32(data[1])
		}
		data = data[min(size, len(data)):]
	}
	return exits
}

// safepoint is a call that has a deoptimization exit.
type safepoint struct{ returns, exit uint32 }

// safepoints reads a MaglevSafepointTable.
func safepoints(table []byte) (calls []safepoint) {
	const headerSize = 16
	if len(table) < headerSize {
		return nil
	}
	count, sizes := binary.LittleEndian.Uint32(table[4:]), binary.LittleEndian.Uint32(table[8:])
	hasExits, registers, pc, index := sizes&1 != 0, int(sizes>>1&7), int(sizes>>4&7), int(sizes>>7&7)
	number := func(data []byte) uint32 {
		var word [4]byte
		copy(word[:], data[:pc])
		return binary.LittleEndian.Uint32(word[:])
	}
	entrySize := pc + index + pc + 1 + registers
	for rest := table[headerSize:]; hasExits && count > 0 && len(rest) >= entrySize; rest = rest[entrySize:] {
		count--
		if exit := number(rest[pc+index:]); exit != 0 {
			calls = append(calls, safepoint{number(rest), exit - 1})
		}
	}
	return calls
}

// decodeX86 says how far the code at an offset jumps, or whether it leaves the frame.
// It is tried at every byte: others are most unlikely to give the distance to an exit.
func decodeX86(code []byte, _ uint32) (distance int32, returns bool) {
	switch {
	case len(code) >= 6 && code[0] == 0x0f && code[1]&0xf0 == 0x80: // jcc
		return 6 + int32(binary.LittleEndian.Uint32(code[2:])), false
	case len(code) >= 5 && code[0] == 0xe9: // jmp
		return 5 + int32(binary.LittleEndian.Uint32(code[1:])), false
	}
	return 0, bytes.HasPrefix(code, []byte{0x48, 0x8b, 0xe5, 0x5d}) // mov rsp, rbp; pop rbp
}

// decodeARM is decodeX86 for arm64.
func decodeARM(code []byte, offset uint32) (distance int32, returns bool) {
	if offset%4 != 0 || len(code) < 4 {
		return 0, false
	}
	word := binary.LittleEndian.Uint32(code)
	switch {
	case word&0xff000010 == 0x54000000, word&0x7e000000 == 0x34000000: // b.cond; cbz, cbnz
		return int32(word) << 8 >> 13 * 4, false
	case word&0x7e000000 == 0x36000000: // tbz, tbnz
		return int32(word) << 13 >> 18 * 4, false
	case word&0xfc000000 == 0x14000000: // b
		return int32(word) << 6 >> 6 * 4, false
	}
	return 0, word == 0x910003bf // mov sp, x29
}
