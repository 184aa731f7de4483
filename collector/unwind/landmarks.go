package unwind

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"oprof/internal/ehframe"
)

// Some code does with the stack what no description says and no reading of
// its instructions would show: it begins a coroutine, returns from a signal, or
// lands an exception. This file knows it by its bytes.

// landmark gives the addresses from start up to end a rule that overrides any other.
type landmark struct {
	start, end uint64
	kind       ruleKind
}

const (
	// minLandmarkGap is the shortest stretch between functions that is searched.
	minLandmarkGap = 16
	// The search reads a block at a time, within these totals.
	landmarkBlock    = 64 << 10
	maxLandmarkReads = 16 << 10
	maxLandmarkBytes = 16 << 20
	maxLandmarks     = 256
)

// signature is the code of a landmark.
type signature struct {
	code string
	// The landmark begins from bytes into the code, and has this size.
	from, size int
	kind       ruleKind
	// then, if set, must lie that many bytes after the code.
	then  string
	after int
}

const endbr64 = "\xf3\x0f\x1e\xfa"

// The size of a signal trampoline includes a byte more: a thread in the system
// call stands just past it.
var (
	signaturesX86 = []signature{
		// mov $15,%rax; syscall, and the same with %eax
		{code: "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05", size: 10, kind: signalReturn},
		{code: "\xb8\x0f\x00\x00\x00\x0f\x05", size: 8, kind: signalReturn},
		// The end of Boost's make_fcontext: xor %rdi,%rdi; call _exit; hlt
		{code: "\x48\x31\xff\xe8", after: 4, then: "\xf4", size: 9, kind: planted},
	}
	signaturesARM = []signature{
		// mov x8, #139; svc #0
		{code: "\x68\x11\x80\xd2\x01\x00\x00\xd4", size: 9, kind: signalReturn},
		// The end of Boost's make_fcontext: str x1, [x0, #0x98]; ret; mov x0, #0
		{code: "\x01\x4c\x00\xf9\xc0\x03\x5f\xd6\x00\x00\x80\xd2", from: 8, size: 8, kind: planted},
	}
)

// applyTo returns the rule that takes the place of r.
func (l landmark) applyTo(r rule) rule {
	if l.kind != landing {
		return rule{Kind: l.kind}
	}
	if r.Kind != offsets {
		return rule{Kind: switching}
	}
	return rule{Kind: landing, Base: r.Base, CFA: r.CFA, RA: r.RA, Flags: r.Flags & raInRegister, FP: lostFP, BX: lostBX}
}

func (c *compiler) addLandmark(l landmark) {
	// A caller's rule is sought a byte before its return address.
	if l.kind == signalReturn || l.kind == planted {
		l.start--
	}
	at, found := slices.BinarySearchFunc(c.landmarks, l, func(a, b landmark) int { return cmp.Compare(a.start, b.start) })
	if !found && len(c.landmarks) < maxLandmarks {
		c.landmarks = slices.Insert(c.landmarks, at, l)
	}
}

// codeAt returns up to size bytes of the current segment, or none once the
// allowance is spent. They are valid until the next call.
func (c *compiler) codeAt(address, size uint64) []byte {
	if address >= c.end || c.landmarkReads >= maxLandmarkReads || c.landmarkBytes >= maxLandmarkBytes {
		return nil
	}
	size = min(size, c.end-address, landmarkBlock)
	c.landmarkReads++
	c.landmarkBytes += int(size)
	c.block = slices.Grow(c.block[:0], int(size))[:size]
	n, _ := c.file.Reader.ReadAt(c.block, int64(address+c.shift)) // a short read leaves less to recognise
	return c.block[:n]
}

// findLandmarks searches the parts of the current segment that neither
// .eh_frame nor Go's table describes.
func (c *compiler) findLandmarks() {
	at, frames, goStart, goEnd := c.at, c.frames, c.goStart, c.goEnd
	searchUpTo := func(end uint64) {
		if at <= goStart && goEnd <= end && goStart < goEnd {
			c.searchGap(at, goStart)
			at = goEnd
		}
		c.searchGap(at, end)
	}
	for _, fde := range frames.all {
		if fde.End() <= at || fde.Start >= c.end {
			continue
		}
		searchUpTo(fde.Start)
		at = fde.End()
		if c.isStartContext(fde) {
			c.addLandmark(landmark{fde.Start, fde.End(), planted})
		}
	}
	searchUpTo(c.end)
}

func (c *compiler) searchGap(start, end uint64) {
	const overlap = 32 // a signature may straddle two blocks
	if end < start+minLandmarkGap {
		return
	}
	signatures := signaturesX86
	if c.arch.arm {
		signatures = signaturesARM
	}
	for at := start; at < end; at += landmarkBlock - overlap {
		code := c.codeAt(at, end-at)
		if len(code) == 0 {
			return
		}
		for _, s := range signatures {
			c.searchBlock(code, at, s, end)
		}
	}
}

func (c *compiler) searchBlock(code []byte, address uint64, s signature, end uint64) {
	for i := 0; ; i++ {
		skip := bytes.Index(code[i:], []byte(s.code))
		if skip < 0 {
			return
		}
		i += skip
		start := address + uint64(i+s.from)
		then := code[min(i+len(s.code)+s.after, len(code)):]
		if !bytes.HasPrefix(then, []byte(s.then)) || (c.arch.arm && start%4 != 0) {
			continue
		}
		l := landmark{start, min(start+uint64(s.size), end), s.kind}
		if bytes.HasSuffix(code[:i], []byte(endbr64)) {
			l.start -= uint64(len(endbr64))
		}
		c.addLandmark(l)
	}
}

// isStartContext recognises glibc's __start_context, where the function that
// was given to makecontext returns. Its description is that of any function.
func (c *compiler) isStartContext(fde ehframe.FDE) bool {
	// mov %rbx,%rsp; mov (%rsp),%rdi; test %rdi,%rdi
	size, start := uint32(26), "\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff"
	if c.arch.arm { // mov x0, x19; cbnz x0, setcontext; b exit
		size, start = 12, "\xe0\x03\x13\xaa"
	}
	const landingPad = 4 // endbr64, or bti
	if fde.Size != size && fde.Size != size+landingPad {
		return false
	}
	code := c.codeAt(fde.End()-uint64(size), uint64(size))
	return len(code) == int(size) && bytes.HasPrefix(code, []byte(start)) && (!c.arch.arm || code[7] == 0xb5)
}

// savesExceptionRegisters reports whether a row saves the first two registers,
// in which a function that calls __builtin_eh_return passes an exception on.
func savesExceptionRegisters(row *ehframe.Row) bool {
	return row.Saved[0].How == ehframe.AtCFA && row.Saved[1].How == ehframe.AtCFA
}

// findLanding marks the end of libgcc's _Unwind_RaiseException and its like.
// Its call of uw_install_context_1 replaces the saved registers, and last the
// return address, by those of the frame that catches. That is the last call
// before the jump there, but for one to a debugger's empty hook.
func (s *frameSource) findLanding(c *compiler, fde ehframe.FDE) {
	const largestFunction, largestHook = 4096, 64
	if fde.Size > largestFunction {
		return
	}
	code := c.codeAt(fde.Start, uint64(fde.Size))
	end := c.arch.findExceptionJump(code)
	for i := end - 1; i >= 0; i-- {
		distance, ok := c.arch.callAt(code, i)
		if !ok {
			continue
		}
		callee, found := slices.BinarySearchFunc(s.all, fde.Start+uint64(i+distance),
			func(f ehframe.FDE, address uint64) int { return cmp.Compare(f.Start, address) })
		if found && s.all[callee].Size > largestHook {
			call, after := fde.Start+uint64(i), fde.Start+uint64(i+c.arch.callSize())
			c.addLandmark(landmark{call, after, landing})
			c.addLandmark(landmark{after, fde.Start + uint64(end), switching})
			return
		}
	}
}

// findExceptionJump returns the position after the instructions that move the
// stack pointer to the catching frame and jump there, or 0.
func (a *Arch) findExceptionJump(code []byte) int {
	if a.arm {
		const addToSP, anyRegister = 0x8b2063ff, 0x1f << 16 // add sp, sp, xN; then ret or br
		for i := 0; i+8 <= len(code); i += 4 {
			if binary.LittleEndian.Uint32(code[i:])&^anyRegister == addToSP && code[i+7] == 0xd6 {
				return i + 8
			}
		}
		return 0
	}
	// mov %rcx,%rsp; then ret, or with a shadow stack pop %rcx; jmp *%rcx
	for _, jump := range []string{"\x48\x89\xcc\xc3", "\x48\x89\xcc\x59\xff\xe1"} {
		if i := bytes.Index(code, []byte(jump)); i >= 0 {
			return i + len(jump)
		}
	}
	return 0
}

func (a *Arch) callSize() int {
	if a.arm {
		return 4
	}
	return 5
}

// callAt returns how far from code[i] a direct call there would lead.
func (a *Arch) callAt(code []byte, i int) (distance int, ok bool) {
	switch {
	case a.arm && i%4 == 0 && i+4 <= len(code) && code[i+3]&0xfc == 0x94: // bl
		return int(int32(binary.LittleEndian.Uint32(code[i:])<<6) >> 4), true
	case !a.arm && i+5 <= len(code) && code[i] == 0xe8:
		return 5 + int(int32(binary.LittleEndian.Uint32(code[i+1:]))), true
	}
	return 0, false
}
