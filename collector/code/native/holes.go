package native

import (
	"os"

	"oprof/collector/code"
	"oprof/collector/machine"
	"oprof/collector/record"
)

// The kernel ends a copy of a stack at the first page that is not present, and
// a large buffer that is seldom filled, as in musl's printf, leaves such a page
// in the middle of a frame. Reading the page once has the kernel map its shared
// page of zeros there, so that later copies go past it.

// holes reads such pages, one at a time.
type holes struct {
	request machine.Request
	// last is not read again: held samples from before the read end there too.
	last hole
}

type hole struct {
	pid     int32
	address uint64
}

// fill reads the page after a copy that was too short, if the copy ends where a page does.
func (h *holes) fill(env *code.Env, s *code.Sample, stack *record.StackCopy) {
	p, tid := s.Thread.Process, s.Thread.TID
	next := hole{p.PID, stack.Regs.SP() + uint64(len(stack.Stack))}
	// An empty copy was taken as the stack was about to grow.
	if len(stack.Stack) == 0 || next.address%uint64(os.Getpagesize()) != 0 {
		return
	}
	if next == h.last || h.request.InFlight() || p.PID <= 0 || p.Exited() {
		return
	}
	h.last = next
	m := env.Machine
	machine.Ask(env.Queue, &h.request, machine.Lane{PID: next.pid}, func() error {
		memory, err := m.Memory(next.pid, tid)
		if err != nil {
			return err
		}
		defer memory.Close()
		_, err = memory.ReadAt(make([]byte, 1), int64(next.address))
		return err
	}, func(error) {}) // after a failure, stacks stay cut and say so
}
