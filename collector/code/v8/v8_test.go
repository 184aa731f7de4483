package v8

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"oprof/collector/bpf"
)

func latin1(text string) []byte { return append([]byte{byte(len(text)), 0}, text...) }

func at(offset, inlining int) position { return position(offset+1)<<1 | position(inlining+1)<<31 }

// table encodes positions for the instructions 0, 10, 20 and so on.
func table(positions ...position) (data []byte) {
	var last position
	for i, p := range positions {
		data = binary.AppendVarint(data, min(1+9*int64(i), 10))
		data = binary.AppendVarint(data, int64(p-last))
		last = p
	}
	return data
}

func words(values ...uint64) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, values)
	return data
}

func describe(n *notes, id uint64, instruction int32) string {
	var calls []string
	for f, offset := range n.calls(id, instruction, true) {
		if f == nil {
			f = &function{name: "?"}
		}
		calls = append(calls, fmt.Sprint(f.name, ":", offset))
	}
	return strings.Join(calls, " ")
}

func TestInlinedCalls(t *testing.T) {
	var n notes
	for i, name := range []string{"outer", "middle", ""} {
		n.addFunction(&bpf.FunctionNote{ID: uint64(i + 1), Name: latin1(name)})
	}
	note := bpf.PositionsNote{
		ID: 10, Function: 1, Inlined: words(2, 0, 3),
		Inlinings: words(uint64(at(5, -1)), 0, uint64(at(7, 2)), 2, uint64(at(6, 0)), 1),
		Positions: table(at(1, -1), at(2, 0), at(3, 1), at(4, 9), at(4, -1)),
	}
	n.addPositions(&note)
	note.ID, note.Truncated = 11, true
	n.addPositions(&note)
	note.ID, note.Truncated, note.Exits = 13, false, 40
	n.addPositions(&note)
	for _, c := range []struct {
		id          uint64
		instruction int32
		want        string
	}{
		{1, 15, "outer:-1"},
		{1, unknownInlining, "?:-2 outer:-1"},
		{10, -1, "outer:-1"},
		{10, 9, "outer:1"},
		{10, 10, "middle:2 outer:5"},
		{10, 25, "(anonymous):3 middle:6 outer:5"}, // through a builtin
		{10, 35, "?:-1 outer:-1"},
		{10, 45, "outer:4"},
		{11, 45, "?:-2 outer:-1"},
		{13, 38, "?:-1 outer:-1"},
		{13, 39, "?:-2 outer:-1"}, // deoptimized
		{12, 0, "?:-1"},
	} {
		if got := describe(&n, c.id, c.instruction); got != c.want {
			t.Errorf("code %d at %d: got %q, want %q", c.id, c.instruction, got, c.want)
		}
	}
}

func TestNotesAreBoundedAndOutlastOneRenewal(t *testing.T) {
	var n notes
	for id, renewals := uint64(1), 0; renewals < 2; id++ {
		n.addFunction(&bpf.FunctionNote{ID: id, Name: latin1("f")})
		if n.renew() {
			renewals++
			if kept := n.find(1) != nil; kept != (renewals == 1) {
				t.Errorf("after %d renewals, the first note is kept: %v", renewals, kept)
			}
		}
	}
}

func TestScriptNames(t *testing.T) {
	for pieces, want := range map[string]string{
		"":                                    "[eval]",
		"\x02\x00/\xe9\x02\x80\x0d\x54":       "/é名",
		string(latin1("file:///a%20b.mjs")):   "/a b.mjs",
		string(latin1("data:text/js,secret")): "[data URL]",
	} {
		if got := scriptName(decodePieces([]byte(pieces))); got != want {
			t.Errorf("%q gives %q, want %q", pieces, got, want)
		}
	}
}

// testHeap holds a script, with the ID 7 and the type 167, at the address 1.
type testHeap struct{ data []byte }

func (h *testHeap) object(kind uint64, fields []byte) uint64 {
	m := uint64(len(h.data)) + 1
	h.data = append(append(h.data, words(0, kind<<32, m)...), fields...)
	h.data = append(h.data, make([]byte, 8-len(h.data)%8)...)
	return m + 16
}

func scriptWithThreePieces() []byte {
	h := testHeap{make([]byte, 72)}
	narrow := h.object(oneByte, append(words(4<<32), "a\nb\r"...))
	wide, _ := binary.Append(words(4<<32), binary.LittleEndian, utf16.Encode([]rune("\nc\u2028d")))
	slice := h.object(sliced|oneByte, words(2<<32, narrow, 1<<32))
	source := h.object(cons, words(10<<32, h.object(cons, words(8<<32, narrow, h.object(0, wide))), slice))
	copy(h.data, words(h.object(167, nil)-16, source, 0, 10<<32, 0, 0, 0, 0, 7<<32))
	return h.data
}

func TestCountLines(t *testing.T) {
	h := heap{bytes.NewReader(scriptWithThreePieces())}
	l := h.countLines(1, 7, 167)
	for position, want := range []int32{11, 11, 12, 12, 12, 13, 13, 14, 14, 15, 15, 0} {
		if got := l.at(int32(position)); got != want {
			t.Errorf("position %d is on line %d, want %d", position, got, want)
		}
	}
	if h.countLines(1, 8, 167) != nil || h.countLines(1, 7, 168) != nil {
		t.Error("another object at the script's address passes for it")
	}
}

func FuzzHeap(f *testing.F) {
	f.Add(scriptWithThreePieces())
	f.Fuzz(func(t *testing.T, data []byte) {
		if l := (heap{bytes.NewReader(data)}).countLines(1, 7, 167); l != nil && len(l.starts) > int(l.length) {
			t.Fatalf("%d lines in %d characters", len(l.starts), l.length)
		}
	})
}

func FuzzNotes(f *testing.F) {
	f.Add(append(words(0xfffffffe, 1, 2, 3, 3<<48, 6)[:44], "\x01\x00f\x01\x00s"...), int32(0))
	f.Add(append(words(26<<32|0xfffffffd, 1, 2, 1<<32|16, 0, 0, 0, 0), append([]byte{2, 4}, words(1)...)...), int32(1))
	f.Fuzz(func(t *testing.T, raw []byte, instruction int32) {
		var k Kind
		k.Apply(bpf.DecodeV8Note(raw))
		if describe(&k.notes, 1, instruction) == "" {
			t.Fatal("a frame has no function")
		}
	})
}
