package cpython

import (
	"bytes"

	"oprof/collector/machine"
	"oprof/collector/process"
	"oprof/collector/unwind"
)

// With -X perf, each Python function is called through a copy of a few
// instructions in anonymous memory. Some of them keep no frame pointer.

// arenaSize is the unit in which that memory is mapped.
const arenaSize = 64 << 10

// maxArenas bounds the anonymous mappings that are looked at in one process.
const maxArenas = 256

// arena is an anonymous mapping that may hold trampolines.
type arena struct {
	read machine.Request
	// kind is how to unwind through it, and trampolines whether it holds them.
	kind        unwind.CodeKind
	trampolines bool
}

var (
	endbr64 = []byte{0xf3, 0x0f, 0x1e, 0xfa}
	// sub $8,%rsp; call *%rcx; add $8,%rsp; ret
	withoutFramePointer = []byte{0x48, 0x83, 0xec, 0x08, 0xff, 0xd1, 0x48, 0x83, 0xc4, 0x08, 0xc3}
	// push %rbp; mov %rsp,%rbp; call *%rcx; pop %rbp; ret
	withFramePointer = []byte{0x55, 0x48, 0x89, 0xe5, 0xff, 0xd1, 0x5d, 0xc3}
	// blr x3; ldp x29, x30, [sp], #16
	arm64Call = []byte{0x60, 0x00, 0x3f, 0xd6, 0xfd, 0x7b, 0xc1, 0xa8}
)

// anonymousCode says how to unwind through an anonymous mapping.
func (k *Kind) anonymousCode(thread *process.Thread, m *process.Mapping) unwind.CodeKind {
	a := k.arenaOf(thread, m)
	switch {
	case a == nil:
		return unwind.Anonymous
	case k.env.Queue.Pending(&a.read):
		return unwind.Pending
	}
	return a.kind
}

func (k *Kind) isArena(thread *process.Thread, m *process.Mapping) bool {
	a := k.arenaOf(thread, m)
	return a != nil && a.trampolines
}

// arenaOf returns nil for a mapping that cannot hold trampolines.
func (k *Kind) arenaOf(thread *process.Thread, m *process.Mapping) *arena {
	if len(k.interpreters) == 0 || (m.End-m.Start)%arenaSize != 0 {
		return nil
	}
	p := k.attach(thread.Process)
	if a := p.arenas[m.Start]; a != nil || p.mapping == nil || len(p.arenas) == maxArenas {
		return a
	}
	if p.arenas == nil {
		p.arenas = map[uint64]*arena{}
	}
	a := &arena{kind: unwind.Anonymous}
	p.arenas[m.Start] = a

	host, pid, tid, start := k.env.Machine, thread.Process.PID, thread.TID, m.Start
	read := func() []byte {
		memory, err := host.Memory(pid, tid)
		if err != nil {
			return nil
		}
		defer memory.Close()
		code := make([]byte, 32)
		n, _ := memory.ReadAt(code, int64(start)) // too little matches nothing
		return bytes.TrimPrefix(code[:n], endbr64)
	}
	machine.Ask(k.env.Queue, &a.read, machine.Lane{PID: pid}, read, func(code []byte) {
		if bytes.HasPrefix(code, withoutFramePointer) {
			a.kind = unwind.Trampoline
		}
		a.trampolines = a.kind == unwind.Trampoline || bytes.HasPrefix(code, withFramePointer) || bytes.Contains(code, arm64Call)
	})
	return a
}
