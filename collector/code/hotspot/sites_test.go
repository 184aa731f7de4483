package hotspot

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"oprof/collector/bpf"
	"oprof/collector/machine/machinetest"
)

// The parts of a small JVM, which lies in one page.
const (
	origin            = 0x10000
	poolAt, classAt   = origin + 0x100, origin + 0x180
	symbolsAt         = origin + 0x200
	totalAt, priceAt  = origin + 0x400, origin + 0x500
	blockAt, blobAt   = origin + 0x800, origin + 0x810
	scopesAt, compile = origin + 0xa00, 77
)

var testLayout = layout{
	JVM: bpf.JVM{
		Start: origin, SymbolMask: ^uint64(0xffff), BlockSize: 16, NMethodSize: 96, Used: 8, HeaderSize: 16, CompileID: 20,
		ConstMethodSize: 24, TotalSize: 8, CodeSize: 12, NameIndex: 14,
		PoolSize: 16, SymbolLength: 4, SymbolBody: 6,
	},
	version: 17, method: 8, code: 16, scopes: 24, pcs: 32, pcsEnd: 36, metadata: 40,
	pcDescSize: 8, pcScope: 4, flags: 18, signature: 16, sourceFile: 8,
}

type image []byte

func (m image) put(address uint64, values ...any) {
	at := m[address-origin:][:0]
	for _, v := range values {
		at, _ = binary.Append(at, binary.LittleEndian, v) // each has a fixed size
	}
}

func (m image) symbol(index uint64, text string) {
	m.put(symbolsAt+64*index, uint16(1), uint16(index), uint16(len(text)), []byte(text))
	m.put(poolAt+16+8*index, symbolsAt+64*index)
}

// newImage has Cart.total compiled, with Cart.price inlined at its call that returns to offset 0x120.
func newImage() image {
	m := make(image, pageSize)
	for i, text := range []string{"com/shop/Cart", "total", "price", "()J", "Cart.java"} {
		m.symbol(uint64(i), text)
	}
	m.put(poolAt, uint64(classAt), uint16(4))
	m.put(classAt, uint64(symbolsAt))
	for i, at := range []uint64{totalAt, priceAt} {
		m.put(at, at+16)
		m.put(at+16, uint64(poolAt), uint32(8), uint16(16), uint16(i+1), uint16(3), uint16(1))
		// Line 10 or 20 from the start, and two more from bytecode 5.
		m.put(at+16+24+16, []byte{0xff, 0, byte(20 * (i + 1)), 5<<3 | 2, 0})
	}
	m.put(blockAt+8, uint8(1))
	m.put(blobAt, uint32(96), uint32(compile), uint64(totalAt), uint64(blobAt+0x100), uint64(scopesAt))
	m.put(blobAt+32, []uint32{0x60, 0x78, 0x80})
	m.put(blobAt+0x60, []int32{-1, 0, 0x20, 4, 0x1000, 0})
	m.put(blobAt+0x80, []uint64{totalAt, priceAt})
	m.put(scopesAt, []byte{0, 0, 1, 7, 1, 2, 1})
	return m
}

func (m image) read(l layout, k key) string {
	s := readSites(&l, newMemory(machinetest.Memory{origin: m}), []key{l.keyOf(k.id, k.instruction)})[0]
	if s.interpreted != nil {
		s.positions = []position{{s.interpreted.function, s.interpreted.line(int32(k.instruction & 0xffff))}}
	}
	var frames []string
	for _, p := range s.positions {
		frames = append(frames, fmt.Sprintf("%s %s:%d", p.function.Value().name, p.function.Value().file, p.line))
	}
	return strings.Join(frames, ", ")
}

func compiledKey(form, offset uint32) key {
	return key{(blobAt-origin)<<32 | compile, form<<formShift | offset}
}

func interpretedKey(m image, bci uint32) key {
	r := reader{&testLayout, newMemory(machinetest.Memory{origin: m}), map[uint64]*method{}}
	stamp := r.readMethod(priceAt).stamp
	return key{uint64(stamp)<<48 | priceAt, formInterpreted<<formShift | stamp&^0xffff | bci}
}

func TestSites(t *testing.T) {
	const (
		inlined = "com.shop.Cart.price com/shop/Cart.java:20, com.shop.Cart.total com/shop/Cart.java:12"
		alone   = "com.shop.Cart.total com/shop/Cart.java:0"
		later   = "com.shop.Cart.price com/shop/Cart.java:22"
	)
	call, price := compiledKey(formCaller, 0x120), interpretedKey(newImage(), 9)
	between := compiledKey(formInterrupted, 0x11f)
	for name, c := range map[string]struct {
		key    key
		change func(image, *layout)
		want   string
	}{
		"a call":                     {key: call, want: inlined},
		"an undescribed call":        {key: compiledKey(formCaller, 0x11f), want: alone},
		"between safepoints":         {key: between, want: alone},
		"DebugNonSafepoints":         {between, func(_ image, l *layout) { l.everyInstruction = true }, inlined},
		"freed code":                 {call, func(m image, _ *layout) { m.put(blockAt+8, uint8(0)) }, ""},
		"replaced code":              {call, func(m image, _ *layout) { m.put(blobAt+4, uint32(compile+1)) }, ""},
		"unloaded code":              {call, func(m image, _ *layout) { m.put(blobAt+8, uint64(0)) }, ""},
		"scopes in a circle":         {call, func(m image, _ *layout) { m.put(scopesAt+1, uint8(4)) }, ""},
		"another's scopes":           {call, func(m image, _ *layout) { m.put(scopesAt+2, uint8(2)) }, ""},
		"interpreted":                {key: price, want: later},
		"a new reference":            {price, func(m image, _ *layout) { m.put(symbolsAt, uint16(9)) }, later},
		"another class in its place": {price, func(m image, _ *layout) { m.symbol(0, "com/shop/Card") }, ""},
		"another name in its place":  {price, func(m image, _ *layout) { m.symbol(2, "pay") }, ""},
	} {
		m, l := newImage(), testLayout
		if c.change != nil {
			c.change(m, &l)
		}
		if got := m.read(l, c.key); got != c.want {
			t.Errorf("%s: %q, not %q", name, got, c.want)
		}
	}
}

func TestNamesAreTheSameInEachRun(t *testing.T) {
	for class, want := range map[string]string{
		"a/B$$Lambda$17+0x0000000800c01000":   "a.B$$Lambda.run",
		"a/B$$Lambda$3":                       "a.B$$Lambda.run",
		"a/B$$Lambda+0x00007f3c10000a00":      "a.B$$Lambda.run",
		"a/B$1":                               "a.B$1.run",
		"Caf\xc3\xa9\xed\xa0\xbd\xed\xb8\x80": "Café😀.run",
	} {
		if got := newFunction(decodeName([]byte(class)), "run", "()V", "", nil).name; got != want {
			t.Errorf("%q is %q, not %q", class, got, want)
		}
	}
}

func TestUnsigned5(t *testing.T) {
	for _, c := range []struct {
		version uint64
		data    []byte
		want    uint32
	}{
		{17, []byte{191}, 191}, {17, []byte{192, 0}, 192}, {17, []byte{255, 2}, 383},
		{21, []byte{1}, 0}, {21, []byte{191}, 190}, {21, []byte{192, 1}, 191}, {21, []byte{255, 3}, 382},
	} {
		s := (&layout{version: c.version}).stream(c.data)
		if got := s.unsigned(); got != c.want || s.short || len(s.data) > 0 {
			t.Errorf("%d: % x is %d, not %d", c.version, c.data, got, c.want)
		}
	}
}

// leave; pop %r13; mov %rbx,%rsp; jmp *%r13
var testExit = []byte{0x90, 0xc9, 0x41, 0x5d, 0x48, 0x8b, 0xe3, 0x41, 0xff, 0xe5, 0x90}

func TestInterpreterExit(t *testing.T) {
	const rbx = 3
	want := []bpf.Span{
		{Offset: 2, Kind: bpf.SpanLeaving, RA: rsp, SP: rbx}, {Offset: 4, Kind: bpf.SpanLeaving, RA: r13, SP: rbx},
		{Offset: 7, Kind: bpf.SpanLeaving, RA: r13, SP: rsp}, {Offset: 10},
	}
	if got := amd64Exits(testExit); !slices.Equal(got, want) {
		t.Errorf("the spans are %v", got)
	}
}

// arm64Codelet makes a frame as 21 does, has a barrier, and returns as 25 does.
var arm64Codelet, _ = binary.Append(nil, binary.LittleEndian, []uint32{
	0, a64SetFP, 0, 0xa9044fff, // stp xzr, x19, [sp, #64]
	a64PushRecord, 0, a64PopRecord,
	0, a64PopRecord, 0, a64MoveX9, a64AlignSP, 0xd65f03c0, // ret
	0,
})

func TestArm64Spans(t *testing.T) {
	want := []bpf.Span{
		{Kind: bpf.SpanEntering, RA: lr, SP: 19}, {Offset: 8, Kind: bpf.SpanPushedFP, RA: lr, SP: 19}, {Offset: 16},
		{Offset: 20, Kind: bpf.SpanUnknown}, {Offset: 28},
		{Offset: 36, Kind: bpf.SpanLeaving, RA: lr, SP: x9}, {Offset: 52},
	}
	if got := append(arm64Entry(arm64Codelet), arm64Exits(arm64Codelet)...); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func FuzzSites(f *testing.F) {
	stub := key{symbolsAt + 6, formStub << formShift}
	for _, k := range []key{compiledKey(formCaller, 0x120), interpretedKey(newImage(), 9), stub} {
		f.Add([]byte(newImage()), k.id, k.instruction, uint8(0))
	}
	f.Fuzz(func(_ *testing.T, data []byte, id uint64, instruction uint32, version uint8) {
		l := testLayout
		l.version, l.everyInstruction = versions[int(version)%len(versions)], version > 127
		image(data).read(l, key{id, instruction})
	})
}

func FuzzInterpreter(f *testing.F) {
	f.Add(testExit)
	f.Add(arm64Codelet)
	f.Add([]byte{0x58, 0x4c, 0x8d, 0x74, 0xcc, 0xf8, 0x50, 0x55, 0x48, 0x8b, 0xec, 0x41, 0x55, 0xc9, 0x41, 0xc6, 0x87})
	f.Fuzz(func(t *testing.T, code []byte) {
		for name, arch := range architectures {
			l := layout{spans: []bpf.Span{{}}}
			l.addSpans(0, uint64(len(code)), append(arch.entry(code), arch.exits(code)...))
			for i, s := range l.spans {
				if int(s.Offset) > len(code) || i > 0 && s.Offset <= l.spans[i-1].Offset {
					t.Fatalf("on %s the spans of %d bytes are %v", name, len(code), l.spans)
				}
			}
		}
	})
}

// FuzzLayout takes the JVM's tables from the input, and has each offset that they lack be a byte of it.
func FuzzLayout(f *testing.F) {
	f.Add([]byte(newImage()))
	f.Fuzz(func(_ *testing.T, data []byte) {
		lib := &library{exports: map[string]uint64{}}
		for i, name := range exportNames {
			lib.exports[name] = 8 * uint64(i)
		}
		m := newMemory(machinetest.Memory{0: data})
		s := readStructs(m, lib, 0)
		for i := range uint64(100) {
			m.failed, s.missing = false, ""
			l := &layout{version: 17}
			l.takeBlobOffsets(s)
			l.takeMethodOffsets(s)
			_, _ = l.readCodeCache(m, s), l.readInterpreter(m, s, architectures["amd64"])
			l.readContinuations(m, s)
			if s.missing == "" {
				break
			}
			s.values[s.missing] = m.u8(128 + i)
		}
		_, _, _ = readLayout(m, s, architectures["amd64"])
	})
}
