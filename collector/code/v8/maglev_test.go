package v8

import (
	"encoding/binary"
	"slices"
	"testing"

	"oprof/collector/bpf"
)

const testExits, testInstructions = 400, 424

// maglevCode returns code in which outer calls middle, which calls inner, and then outer calls inner.
// The exits are 4 bytes apart; the first five are for checks, and the last is for a call.
func maglevCode(arm bool) (bpf.PositionsNote, []byte) {
	code := make([]byte, testInstructions)
	for exit, check := range []uint32{20, 40, 60, 100, 200} {
		distance := testExits + 4*uint32(exit) - check
		switch words := distance / 4; {
		case arm:
			branches := []uint32{0x54000006 | words<<5, 0xb5000003 | words<<5, 0x37000003 | words<<5, 0x14000000 | words}
			binary.LittleEndian.PutUint32(code[check:], branches[exit%4])
		case exit%2 == 0:
			binary.LittleEndian.AppendUint32(append(code[:check], 0x0f, 0x80), distance-6)
		default:
			binary.LittleEndian.AppendUint32(append(code[:check], 0xe9), distance-5)
		}
	}
	copy(code[160:], map[bool]string{false: "\x48\x8b\xe5\x5d", true: "\xbf\x03\x00\x91"}[arm])

	code = append(code, words(2<<32, 1|2<<4|1<<7)...)
	code = append(code, 80, 0, 6, (testExits+21)%256, 1, 0, 90, 0, 0, 0, 0, 0) // the second call has no exit
	body := len(code)

	relocations := []byte{8 << 2, 14<<2 | 3, 8, 22<<2 | 3, testExits / 64}
	for exit, p := range []position{at(10, 0), at(20, 1), at(21, 1), at(22, 2), at(23, 2), at(11, 0)} {
		relocations = binary.LittleEndian.AppendUint32(append(relocations, 17<<2|3, byte(min(exit, 1)*4)), uint32(p.offset()))
		relocations = binary.LittleEndian.AppendUint32(append(relocations, 18<<2|3, 0), uint32(p.inlining()))
		relocations = append(relocations, 19<<2|3, 0, 1, 20<<2|3, 0, byte(exit), 0, 0, 0)
	}
	slices.Reverse(relocations)
	code = append(code, relocations...)
	return bpf.PositionsNote{
		ID: 10, Function: 1, Inlined: words(2, 3),
		Inlinings: words(uint64(at(1, -1)), 0, uint64(at(12, 0)), 1, uint64(at(2, -1)), 1),
		Exits:     testExits, InstructionSize: testInstructions, BodySize: uint32(body), MaglevSize: uint32(len(code)),
	}, code
}

func maglevNotes() *notes {
	var n notes
	for i, name := range []string{"outer", "middle", "inner"} {
		n.addFunction(&bpf.FunctionNote{ID: uint64(i + 1), Name: latin1(name)})
	}
	return &n
}

func TestMaglevInlining(t *testing.T) {
	for _, arm := range []bool{false, true} {
		n := maglevNotes()
		note, code := maglevCode(arm)
		n.addPositions(&note)
		n.find(10).maglev = readMaglev(&note, code, arm)
		for instruction, want := range map[int32]string{
			8:   "?:-2 outer:-1",
			32:  "?:-2 middle:10 outer:1",
			52:  "?:-2 inner:20 middle:12 outer:1",
			72:  "?:-2 middle:12 outer:1",
			79:  "middle:11 outer:1",
			419: "middle:11 outer:1", // deoptimized
			89:  "?:-2 outer:1",
			120: "?:-2 outer:2", // the function returns between two checks of one inlined call
			180: "?:-2 outer:-1",
			300: "?:-2 outer:-1",
		} {
			if got := describe(n, 10, instruction); got != want {
				t.Errorf("arm64 %v, at %d: got %q, want %q", arm, instruction, got, want)
			}
		}
	}
}

func TestMaglevPartsFromTwoRings(t *testing.T) {
	note, code := maglevCode(false)
	parts := map[uint64][]byte{0: code[:200], 200: code[200:400], 400: code[400:]}
	for want, offsets := range map[string][]uint64{
		"middle:11 outer:1": {0, 0, 200, 400, 200},
		"?:-2 outer:-1":     {0, 400}, // a part was lost
	} {
		n := maglevNotes()
		before := n.bytes
		for _, offset := range offsets {
			n.addMaglevPart(&bpf.MaglevNote{ID: 10, Offset: offset, Bytes: parts[offset]})
		}
		n.addPositions(&note)
		if got := describe(n, 10, 79); got != want || len(n.parts) > 0 || n.bytes-before > len(code) {
			t.Errorf("parts at %v give %q, and %d bytes are kept", offsets, got, n.bytes-before)
		}
	}
}

func FuzzMaglev(f *testing.F) {
	for _, arm := range []bool{false, true} {
		note, code := maglevCode(arm)
		f.Add(code, note.Inlinings, note.BodySize, arm, int32(52))
	}
	f.Fuzz(func(t *testing.T, code, inlinings []byte, body uint32, arm bool, instruction int32) {
		n := maglevNotes()
		note, _ := maglevCode(arm)
		note.Inlinings, note.BodySize, note.MaglevSize = inlinings, body, uint32(len(code))
		n.addPositions(&note)
		n.find(10).maglev = readMaglev(&note, code, arm)
		if describe(n, 10, instruction) == "" {
			t.Fatal("a frame has no function")
		}
	})
}
