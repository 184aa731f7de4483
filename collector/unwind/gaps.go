package unwind

import (
	"bytes"
	"cmp"
	"debug/elf"
	"slices"

	"oprof/internal/derive"
)

// This file fills the gaps between described functions: with derived rules, or
// for linkage tables with the rules that their layout implies.

// findStubSections notes the linkage tables.
func (c *compiler) findStubSections() {
	for _, name := range derive.LinkageTables {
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
	c.fillText(end)
}

func (c *compiler) fillText(end uint64) {
	start := c.at
	for ; len(c.derived) > 0 && c.derived[0].Start < end; c.derived = c.derived[1:] {
		row := c.derived[0]
		c.fillUnknown(row.Start)
		c.emit(row.Start, min(row.End, end), c.derivedRules[row.Rule])
		if row.End > end {
			break
		}
	}
	if c.at == start && end-start <= derive.MaxAlignment {
		// The usual rule on both sides, so padding costs no row.
		c.emit(start, end, c.arch.entry)
	}
	c.fillUnknown(end)
}

func (c *compiler) fillUnknown(end uint64) {
	for len(c.framePointers) > 0 && c.framePointers[0].End <= c.at {
		c.framePointers = c.framePointers[1:]
	}
	if len(c.framePointers) > 0 && c.framePointers[0].Start <= c.at {
		c.emit(c.at, min(end, c.framePointers[0].End), rule{Kind: framePointer, Flags: checked})
	}
	c.emit(c.at, end, rule{})
}

// peek returns the next bytes that have no rule yet.
func (c *compiler) peek(size uint64) []byte {
	code := make([]byte, size)
	n, _ := c.file.Reader.ReadAt(code, int64(c.at+c.shift)) // a short read leaves less to recognise
	return code[:n]
}

func (c *compiler) fillStubs(s *elf.Section, end uint64) {
	const firstStubs = 32
	start, code := c.at, c.peek(min(end-c.at, firstStubs))
	switch {
	case c.arch.arm && s.Name == ".plt":
		// The first stub pushes two words: stp x16, x30, [sp, #-16]!
		if i := bytes.Index(code, []byte{0xf0, 0x7b, 0xbf, 0xa9}); i >= 0 {
			pushing := c.arch.entry
			pushing.CFA += 16
			c.emit(start, start+uint64(i)+4, c.arch.entry)
			c.emit(start, min(start+firstStubs, end), pushing)
		}
	case s.Name == ".plt" && bytes.HasPrefix(code, []byte{0xff, 0x35}) && len(code) == firstStubs:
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
	const longestTail = 31
	if c.arch == &amd64 && end > c.at && end-c.at <= longestTail &&
		bytes.HasPrefix(c.peek(end-c.at), []byte{0x0f, 0x05, 0x48, 0x85, 0xc0}) { // syscall; test %rax,%rax
		r := amd64.entry
		r.Flags |= childIfZero
		c.emit(c.at, end, r)
	}
}
