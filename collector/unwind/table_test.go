package unwind

import (
	"debug/elf"
	"encoding/binary"
	"os"
	"testing"

	"pgregory.net/rapid"

	"oprof/internal/testenv"
	"oprof/internal/testenv/property"
)

func TestTableKeepsWhatWasAdded(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		distance := rapid.OneOf(rapid.Uint64Range(0, 3), rapid.Uint64Range(pageSize-2, pageSize+2), rapid.Uint64Range(0, 3*pageSize))
		b, want, at := newTableBuilder(), map[uint64]rule{}, uint64(0)
		for range rapid.IntRange(1, 30).Draw(t, "count") {
			start := at + distance.Draw(t, "gap")
			end := start + 1 + distance.Draw(t, "size")
			r := pushed(rapid.Int32Range(0, 2).Draw(t, "rule"))
			if start > at {
				want[start-1] = rule{}
			}
			want[start], want[(start+end)/2], want[end-1], want[end] = r, r, r, rule{}
			b.add(start, end, r)
			at = end
		}
		table := b.finish()
		for offset, r := range want {
			if got := table.lookup(offset); got != r {
				t.Fatalf("at %#x: %+v, want %+v", offset, got, r)
			}
		}
	})
}

func TestFileWithoutSectionHeaders(t *testing.T) {
	path := testenv.Compile(t, "gcc", "tour", "-O2", "testdata/tour.c")
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	clear(content[0x28:0x30]) // e_shoff
	clear(content[0x3c:0x40]) // e_shnum, e_shstrndx
	bare, err := compileBytes(content)
	if err != nil {
		t.Fatal(err)
	}
	f := openELF(t, path)
	full, text := compile(t, f), f.Section(".text")
	for offset := text.Offset; offset < text.Offset+text.Size; offset++ {
		if got, want := bare.lookup(offset), full.lookup(offset); got != want {
			t.Fatalf("at %#x: %+v, want %+v", offset, got, want)
		}
	}
}

// armFunctions is laid out like arm64's vDSO.
var armFunctions, _ = binary.Append(nil, binary.LittleEndian, []uint32{
	0xb40000c0, // 0: cbz x0, 6
	0xa9be7bfd, // 1: stp x29, x30, [sp, #-32]!
	0x910003fd, // 2: mov x29, sp
	0xb5000081, // 3: cbnz x1, 7
	0xa8c27bfd, // 4: ldp x29, x30, [sp], #32
	0xd503201f, // 5: nop
	0xd65f03c0, // 6: ret
	0x17fffffd, // 7: b 4
	0xd10043ff, // 8: sub sp, sp, #16
	0x910043ff, // 9: add sp, sp, #16
	0xd65f03c0, // 10: ret
	0xd503201f, // 11: nop
	0xd2801168, // 12: mov x8, #139
	0xd4000001, // 13: svc #0
})

func TestArmCodeWithoutDescriptions(t *testing.T) {
	table, err := compileBytes(craft(elf.EM_AARCH64, armFunctions, ".data", nil))
	if err != nil {
		t.Fatal(err)
	}
	entry, signal := arm64.entry, rule{Kind: signalReturn}
	entry.Flags |= checked
	leaf := entry
	leaf.CFA = 16
	saved := rule{Kind: offsets, Base: armSP, CFA: 32, FP: -32, RA: -24, Flags: keepsOthers | checked}
	framed := saved
	framed.Base = armFP
	rules := []rule{entry, entry, saved, framed, framed, entry, entry, framed, entry, leaf, entry, {}, signal, signal}
	for i, want := range rules {
		if got := table.lookup(textAddress + 4*uint64(i)); got != want {
			t.Errorf("instruction %d: %+v, want %+v", i, got, want)
		}
	}
	if !table.Derived(textAddress) || table.Derived(textAddress+48) || !table.Uncalled(textAddress+47) {
		t.Error("the functions must be derived, and the trampoline uncalled")
	}
}

func BenchmarkCompile(b *testing.B) {
	f := openELF(b, toolchainFile(b, "gcc", "cc1plus"))
	b.ReportAllocs()
	for b.Loop() {
		b.ReportMetric(float64(compile(b, f).Size()), "table-bytes")
	}
}
