package bytereader

import (
	"bytes"
	"encoding/binary"
	"math"
	"testing"

	"pgregory.net/rapid"

	"oprof/internal/testenv/property"
)

func TestNumbers(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		unsigned, signed, size := rapid.Uint64().Draw(t, "unsigned"), rapid.Int64().Draw(t, "signed"), rapid.Uint8Range(0, 8).Draw(t, "size")
		data := binary.AppendUvarint(nil, unsigned)
		n := signed
		for ; n < -64 || n > 63; n >>= 7 {
			data = append(data, byte(n)|0x80)
		}
		data = append(data, byte(n)&0x7f)
		data = binary.LittleEndian.AppendUint64(data, unsigned)[:len(data)+int(size)]

		c := Reader{Data: data}
		if c.ULEB() != unsigned || c.SLEB() != signed || c.Uint(size) != unsigned&(math.MaxUint64>>(64-8*size)) || c.More() || c.Failed {
			t.Fatalf("%x is misread", data)
		}
		if c.Byte(); !c.Failed {
			t.Fatal("reading past the end went unnoticed")
		}
	})
}

func TestLongestLEB(t *testing.T) {
	for padded, longest := range map[bool]int{false: 10, true: 19} {
		for _, size := range []int{longest, longest + 1} {
			r := Reader{Data: append(bytes.Repeat([]byte{0x80}, size-1), 0), Padded: padded}
			if r.ULEB(); r.Failed != (size > longest) {
				t.Errorf("%d bytes with Padded %v: Failed is %v", size, padded, r.Failed)
			}
		}
	}
}
