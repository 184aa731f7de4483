package unwind

import (
	"bytes"
	"cmp"
	"debug/elf"
	"slices"

	"oprof/internal/elffile"
)

// Some code that every program runs has no description: linkage tables, the C
// runtime's start and finish, signal trampolines. This file recognises it.

const (
	// maxPadding is the longest gap that is taken for alignment and not read.
	maxPadding = 31
	// Of each longer gap the first gapSample bytes are read, within these totals.
	gapSample   = 64 << 10
	maxGapReads = 16 << 10
	maxGapBytes = 16 << 20
	// maxEntryCode is how far past a program's entry point its outermost frame may reach.
	maxEntryCode = 128
)

// findStubSections notes the sections that the linker fills by itself.
func (c *compiler) findStubSections() {
	for _, name := range []string{".init", ".fini", ".plt", ".iplt", ".plt.got", ".plt.sec"} {
		if s := c.file.Section(name); s != nil && s.Size > 0 && s.Addr+s.Size > s.Addr {
			c.stubs = append(c.stubs, s)
		}
	}
	slices.SortFunc(c.stubs, func(a, b *elf.Section) int { return cmp.Compare(a.Addr, b.Addr) })
}

// fillGap emits what can be known of the undescribed code up to end.
func (c *compiler) fillGap(end uint64) {
	end = min(end, c.end)
	for len(c.stubs) > 0 && c.stubs[0].Addr < end {
		s := c.stubs[0]
		c.stubs = c.stubs[1:]
		if s.Addr >= c.at {
			c.fillText(s.Addr)
			c.fillStubs(s, min(s.Addr+s.Size, end))
		}
	}
	if entry := c.entry; entry != 0 && entry >= c.at && entry < end {
		c.fillText(entry)
		c.emit(entry, min(entry+maxEntryCode, end), rule{Kind: outermost})
	}
	c.fillText(end)
}

// entryPoint returns where a program or the dynamic linker begins, or 0 for a
// library, whose entry point old linkers set to whatever code comes first.
func entryPoint(f *elffile.File) uint64 {
	interpreted := slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	if text := f.Section(".text"); f.Type != elf.ET_EXEC && !interpreted && text != nil && text.Addr == f.Entry {
		return 0
	}
	return f.Entry
}

// read returns the start of the code from c.at up to end, or less once the
// allowance is spent. It is valid until the next call.
func (c *compiler) read(end uint64) []byte {
	size := int(min(end-c.at, gapSample))
	if c.gapReads == 0 || size > c.gapBytes {
		return nil
	}
	c.gapReads, c.gapBytes = c.gapReads-1, c.gapBytes-size
	c.code = slices.Grow(c.code[:0], size)[:size]
	n, _ := c.file.Reader.ReadAt(c.code, int64(c.at+c.shift)) // a short read leaves less to recognise
	return c.code[:n]
}

func (c *compiler) fillText(end uint64) {
	switch {
	case end <= c.at:
	case end-c.at <= maxPadding:
		// The usual rule on both sides, so padding costs no row.
		c.emit(c.at, end, c.arch.entry)
	case c.arch == &amd64:
		c.fillTextX86(c.read(end), end)
	default:
		c.fillTextARM(c.read(end), end)
	}
}

func (c *compiler) fillStubs(s *elf.Section, end uint64) {
	start, code := c.at, c.read(end)
	switch {
	case c.arch == &arm64 && s.Name == ".plt":
		c.traceARM(code[:min(len(code), 32)])
	case c.arch == &arm64 && (s.Name == ".init" || s.Name == ".fini"):
		c.traceARM(code)
	case s.Name == ".init" || s.Name == ".fini":
		// sub $8,%rsp; ...; add $8,%rsp; ret
		if i := bytes.Index(code, []byte{0x48, 0x83, 0xec, 0x08}); i >= 0 {
			c.emit(start, start+uint64(i)+4, amd64.entry)
			c.emit(start, end-1, pushed(1))
		} else {
			c.emit(start, end, rule{})
		}
	case s.Name == ".plt" && bytes.HasPrefix(code, []byte{0xff, 0x35}) && len(code) >= 32:
		// The first stub is entered with one word pushed, and pushes another.
		c.emit(start, start+6, pushed(1))
		c.emit(start, start+16, pushed(2))
		pushedFrom := uint64(11)
		if code[16] == 0xf3 { // endbr64; push
			pushedFrom = 9
		}
		c.emitLazyStubs(start+16, end, amd64.entry, pushedFrom)
	}
	c.emit(start, end, c.arch.entry)
}

// pushed returns x86-64's rule for a function that has pushed n words.
func pushed(n int32) rule {
	r := amd64.entry
	r.CFA += 8 * n
	return r
}

// emitLazyStubs covers 16-byte stubs that have pushed a word from byte pushedFrom on.
func (c *compiler) emitLazyStubs(start, end uint64, r rule, pushedFrom uint64) {
	after := r
	after.CFA += 8
	end = min(end, c.end)
	for stub := max(start, c.at) &^ 15; stub < end && c.table.err == nil; stub += 16 {
		c.emit(start, min(stub+pushedFrom, end), r)
		c.emit(start, min(stub+16, end), after)
	}
}

// fillCloneTail covers the end of glibc's clone and clone3, before the new
// thread's first function at end. Its description stops short of the system
// call, after which it would be wrong for the child.
func (c *compiler) fillCloneTail(end uint64) {
	if c.arch == &amd64 && end > c.at && end-c.at <= maxPadding &&
		bytes.HasPrefix(c.read(end), []byte{0x0f, 0x05, 0x48, 0x85, 0xc0}) { // syscall; test %rax,%rax
		r := amd64.entry
		r.Flags |= childIfZero
		c.emit(c.at, end, r)
	}
}

func (c *compiler) fillTextX86(code []byte, end uint64) {
	start := c.at
	var rest rule
	if bytes.Contains(code, []byte{0x55, 0x48, 0x89, 0xe5}) { // push %rbp; mov %rsp,%rbp
		rest.Kind = framePointer
	}
	if push, pop, ok := findDestructorRunner(code); ok {
		// Two leaves come before it, and frame_dummy after.
		const before, after = 0x88, 0x20
		upTo := func(i int, r rule) { c.emit(start, min(start+uint64(i), end), r) }
		framed := pushed(1)
		framed.FP = -16
		upTo(max(push-before, 0), rest)
		upTo(push+1, amd64.entry)
		upTo(pop+1, framed)
		// In a static program that has a frame too: "je; push %rbp" to "pop %rbp; jmp".
		next := code[pop:min(pop+2*after, len(code))]
		if i, j := bytes.Index(next, []byte{0x85, 0xc0, 0x74}), bytes.Index(next, []byte{0x5d, 0xe9}); i >= 0 && j > i+4 && next[i+4] == 0x55 {
			upTo(pop+i+5, amd64.entry)
			upTo(pop+j+1, framed)
			pop += j
		}
		upTo(pop+after, amd64.entry)
	}
	// mov $15,%rax; syscall: musl's signal trampoline, and a byte on each side.
	if i := bytes.Index(code, []byte{0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05}); i > 0 {
		c.emit(start, start+uint64(i)-1, rest)
		c.emit(start, min(start+uint64(i)+10, end), rule{Kind: signalReturn})
	}
	c.emit(start, end, rest)
}

// findDestructorRunner finds GCC's __do_global_dtors_aux, which begins
// "cmpb $0,completed(%rip); jne; push %rbp" and ends "pop %rbp; ret", and
// returns the positions of that push and pop.
func findDestructorRunner(code []byte) (push, pop int, ok bool) {
	const maxBody = 64
	for at := 0; ; at++ {
		i := bytes.Index(code[at:], []byte{0x80, 0x3d})
		if at += i; i < 0 || at+10 > len(code) {
			return 0, 0, false
		}
		if push = at + 9; code[at+6] == 0 && code[at+7] == 0x75 && code[push] == 0x55 {
			if n := bytes.Index(code[push:min(push+maxBody, len(code))], []byte{0x01, 0x5d, 0xc3}); n > 0 {
				return push, push + n + 1, true
			}
		}
	}
}
