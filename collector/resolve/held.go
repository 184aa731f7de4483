package resolve

import (
	"slices"

	"oprof/collector/code"
	"oprof/collector/machine"
)

// maxHeldBytes bounds the held samples, stack copies included.
const maxHeldBytes = 64 << 20

// held is the samples that wait for the machine's answers, oldest first.
type held struct {
	samples []*pending
	bytes   int
}

func (s *pending) size() int {
	size := 256 + 8*(len(s.Kernel)+len(s.User)+2*len(s.Runtime.Frames))
	if s.Copy != nil {
		size += len(s.Copy.Stack)
	}
	return size
}

// clone returns a copy of s that points into no ring.
func (s *pending) clone() *pending {
	kept, rec := *s, *s.raw
	kept.raw = &rec
	rec.Kernel, rec.User = slices.Clone(s.Kernel), slices.Clone(s.User)
	rec.Runtime.Frames, rec.Runtime.SPs = slices.Clone(s.Runtime.Frames), slices.Clone(s.Runtime.SPs)
	if s.Copy != nil {
		stack := *s.Copy
		stack.Stack, stack.Regs.Chain = slices.Clone(stack.Stack), slices.Clone(stack.Regs.Chain)
		rec.Copy = &stack
	}
	kept.Space.Freeze()
	return &kept
}

// hold keeps s for a later try, or if there is no room counts it with what is known.
func (r *Resolver) hold(s *pending) {
	if s.site != nil {
		defer r.inBackground()()
	}
	if r.held.bytes+s.size() > maxHeldBytes {
		s.Overdue = true
		r.count(s)
		return
	}
	kept := s.clone()
	kept.heldSince = r.Now()
	r.held.samples = append(r.held.samples, kept)
	r.held.bytes += kept.size()

	// Whatever it waits for, its own code is asked for at once: the process may
	// be about to end. A sample that may yet be filtered causes no copy.
	if s.identity == certain && r.tasks.cgroups.only == "" && (r.images == nil || r.inImages(s)) {
		f := code.Frame{Address: s.userLeaf()}
		if r.locate(s, &f) {
			r.probe(s, &f)
		}
	}
}

// rests reports whether a held sample waits for a later time, and not for the machine.
func (s *pending) rests(now uint64) bool {
	return now < min(s.NotBefore, s.heldSince+machine.Timeout) && !s.Thread.Process.Exited()
}

func (r *Resolver) retryHeld() {
	now := r.Now()
	r.held.bytes = 0
	r.held.samples = slices.DeleteFunc(r.held.samples, func(s *pending) bool {
		s.Overdue = s.heldSince+machine.Timeout <= now
		if s.rests(now) {
			r.held.bytes += s.size()
			return false
		}
		s.NotBefore = 0
		hadCopy := s.Copy != nil
		if r.count(s) {
			return true
		}
		if hadCopy && s.Copy == nil {
			// It was unwound into the resolver's buffers.
			s.User, s.Runtime.SPs = slices.Clone(s.User), slices.Clone(s.Runtime.SPs)
		}
		r.held.bytes += s.size()
		return false
	})
	if len(r.held.samples) == 0 {
		r.held.samples = nil
	}
}
