package unwind

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"strings"

	"oprof/internal/gotable"
)

// goSource is the rest of a Go function table.
type goSource struct {
	table *gotable.Table
	index int
}

func (s *goSource) next() uint64 {
	if s.index >= s.table.Len() {
		return math.MaxUint64
	}
	return s.table.Func(s.index).Entry
}

func (s *goSource) compile(c *compiler) {
	f := s.table.Func(s.index)
	s.index++
	role := goRole(f)
	if role == goSignalReturn {
		c.emit(f.Entry, f.End, rule{Kind: signalReturn})
		return
	}
	if role == goGrowsStack {
		c.fillGap(f.Entry)
		c.emit(f.Entry, f.End, s.morestackRule(c, f))
		return
	}
	described := false
	var frame int32 // what the prologue took
	for run := range f.SPDeltas() {
		if run.Start >= f.End || run.End <= c.at || c.table.err != nil {
			break
		}
		if !described {
			c.fillGap(f.Entry)
			described = true
		}
		frame = cmp.Or(frame, run.Value)
		r := c.arch.goRule(role, run.Value)
		if c.arch.arm && role == goOrdinary && r.Kind == offsets && run.Value > frame {
			// Assembly that calls C takes more stack, below its saved registers.
			r.RA, r.FP = -frame, -frame-8
		}
		c.emit(run.Start, min(run.End, f.End), r)
	}
	// Padding takes the rule of the next function's entry. That matters for
	// the signal trampoline, which is returned to without a call.
	if described && s.index < s.table.Len() && goRole(s.table.Func(s.index)) == goSignalReturn {
		c.emit(f.End-1, f.End, rule{Kind: signalReturn})
	}
}

// role is what a function of Go's runtime does with the stack, beyond what its
// frame sizes say.
type role uint8

const (
	goOrdinary     role = iota
	goOutermost         // begins a stack
	goSchedules         // leaves its goroutine for the scheduler's stack
	goGrowsStack        // the same, but the goroutine goes on unless it is to be preempted
	goPreempts          // gives up the goroutine
	goResumes           // jumps to a goroutine
	goSwitch            // moves to the thread's own stack and keeps its frame pointer
	goCallsC            // the same, but C may call back and the goroutine's stack may move
	goCalledBack        // moves from C's stack to a goroutine's
	goCalledFromC       // saves its registers as C does
	goInjected          // a signal handler made it look called
	goClone             // starts a thread
	goSignalReturn      // returns from a signal handler
)

func goRole(f gotable.Func) role {
	if f.Flags == 0 {
		if f.HasName("runtime.goschedImpl") || f.HasName("runtime.preemptPark") {
			return goPreempts
		}
		return goOrdinary
	}
	switch strings.TrimSuffix(f.Name(), ".abi0") {
	case "runtime.mcall":
		return goSchedules
	case "runtime.morestack":
		return goGrowsStack
	case "gogo":
		return goResumes
	case "runtime.asmcgocall":
		return goCallsC
	case "runtime.cgocallback":
		return goCalledBack
	case "runtime.clone":
		return goClone
	case "crosscall2":
		return goCalledFromC
	case "runtime.asyncPreempt":
		return goInjected
	case "runtime.sigreturn__sigaction", "runtime.sigreturn":
		return goSignalReturn
	case "runtime.sigtramp": // marked as a top frame, but the kernel's context lies beyond
		return goOrdinary
	}
	switch {
	case f.Flags&gotable.TopFrame != 0:
		return goOutermost
	case f.Flags&gotable.SPWrite != 0:
		return goSwitch
	}
	return goOrdinary
}

// goRule returns the rule where the stack pointer is delta bytes below its
// value on entry.
func (a *Arch) goRule(role role, delta int32) rule {
	switch {
	case role == goOutermost:
		return rule{Kind: outermost}
	case role == goSchedules:
		return rule{Kind: goMcall}
	case role == goResumes:
		return rule{Kind: switching}
	case delta < 0 || delta > math.MaxInt32/2:
		return rule{}
	}
	r := a.entry
	r.Flags &^= keepsOthers
	fpBelowCFA := int32(16)
	switch {
	case delta == 0:
	case !a.arm:
		r.CFA, r.FP = delta+8, -16
	case role == goCalledFromC:
		return rule{Kind: offsets, Base: armSP, CFA: delta, RA: -8, FP: -16}
	default:
		// The return address is at the stack pointer, the frame pointer below it.
		r = rule{Kind: offsets, Base: armSP, CFA: delta, RA: -delta, FP: -delta - 8}
		fpBelowCFA = delta + 8
	}
	switch {
	case role == goInjected:
		r.Flags |= interrupted
		if a.arm { // the handler pushed the link register
			r.CFA, r.BX = r.CFA+16, -2
			if delta > 0 {
				r.RA, r.FP = r.RA-16, r.FP-16
			}
		}
	case role == goPreempts:
		r.Kind = goScheduler
	case role == goClone:
		r.Flags |= childIfZero
	case delta == 0:
	case role == goSwitch:
		r.Base, r.CFA, r.Flags = a.fp, fpBelowCFA, switchesStack
	case role == goCallsC:
		r.Kind, r.Flags = goCgoCall, switchesStack
	case role == goCalledBack:
		r.Kind, r.Flags = goCallback, switchesStack
	}
	return r
}

// morestackRule returns the rule for runtime.morestack. The offsets that it
// needs differ between Go's releases, so they are read from instructions: the
// load of m.curg in runtime.systemstack, and on arm64 the store of g.sched.lr.
func (s *goSource) morestackRule(c *compiler, morestack gotable.Func) rule {
	const nearby = 16 // functions; both come from one assembly file
	r := rule{Kind: goMorestack}
	for i := max(s.index-nearby, 0); i < min(s.index+nearby, s.table.Len()); i++ {
		f := s.table.Func(i)
		if strings.TrimSuffix(f.Name(), ".abi0") != "runtime.systemstack" {
			continue
		}
		code := c.codeAt(f.Entry, f.End-f.Entry)
		if c.arch.arm {
			const ldrGFromX3, strX3ToG = 0xf940007c, 0xf9000383
			r.CFA = offsetInARM(code, ldrGFromX3)
			r.RA = offsetInARM(c.codeAt(morestack.Entry, morestack.End-morestack.Entry), strX3ToG)
		} else if _, after, _ := bytes.Cut(code, []byte{0x48, 0x3b, 0x83}); len(after) >= 4 { // cmp n(%rbx),%rax
			r.CFA = int32(binary.LittleEndian.Uint32(after))
		}
	}
	return r
}

// offsetInARM returns the last offset with which code makes a 64-bit load or store, or 0.
func offsetInARM(code []byte, instruction uint32) (offset int32) {
	const offsetBits = 0xfff << 10
	for ; len(code) >= 4; code = code[4:] {
		if word := binary.LittleEndian.Uint32(code); word&^offsetBits == instruction {
			offset = int32(word&offsetBits>>10) * 8
		}
	}
	return offset
}
