package live

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"oprof/collector/bpf"
	"oprof/collector/perf"
	"oprof/collector/unwind"
)

// Unwind is a way to obtain user stacks.
type Unwind string

// The ways to unwind.
const (
	UnwindAuto Unwind = "auto" // the best that works here
	UnwindBPF  Unwind = "bpf"  // in the kernel, with copies where it cannot
	UnwindCopy Unwind = "copy" // in the collector, from a copy of the stack
	UnwindFP   Unwind = "fp"   // the kernel's frame-pointer chain
	unwindNone Unwind = "none"
)

// NeedsTables reports whether stacks are found with unwind tables. Samples may
// then carry a copy of the stack.
func (u Unwind) NeedsTables() bool { return u == UnwindBPF || u == UnwindCopy }

func (s *Source) chooseUnwinder(cpus int) error {
	asked := cmp.Or(s.cfg.Unwind, UnwindAuto)
	sampled := s.streams[:len(s.cfg.Events)]
	var cannot error
	switch {
	case !slices.Contains([]Unwind{UnwindAuto, UnwindBPF, UnwindCopy, UnwindFP}, asked):
		return fmt.Errorf("%q is no way to unwind; use auto, bpf, copy or fp", asked)
	case s.cfg.Depth == 0:
		s.setUnwinder(unwindNone, "--callgraph is 0", cpus)
	case unwind.Native.RegsMask == 0 && asked == UnwindAuto:
		s.setUnwinder(UnwindFP, "32-bit Arm has frame pointers only", cpus)
	case unwind.Native.RegsMask == 0 && asked != UnwindFP:
		return fmt.Errorf("32-bit Arm cannot unwind by %s; use --unwind fp", asked)
	case asked == UnwindFP, asked == UnwindCopy:
		s.setUnwinder(asked, "as asked", cpus)
	case !slices.ContainsFunc(sampled, (*stream).takesBPF):
		cannot = errors.New("tracepoints and precise events cannot run the BPF unwinder")
	default:
		s.setUnwinder(UnwindBPF, "the kernel accepted the BPF unwinder", cpus)
		cannot = s.loadBPF(sampled, cpus, asked == UnwindBPF)
	}
	if cannot != nil && asked == UnwindBPF {
		return fmt.Errorf("cannot unwind in the kernel: %w; use --unwind auto or copy", cannot)
	}
	if cannot != nil {
		s.setUnwinder(UnwindCopy, cannot.Error(), cpus)
	}
	return nil
}

func (s *Source) setUnwinder(way Unwind, reason string, cpus int) {
	s.unwinder, s.unwinderReason = way, reason
	maxChain, _ := perf.Sysctl("perf_event_max_stack")
	for _, st := range s.streams[:len(s.cfg.Events)] {
		st.unwinder, st.maxChain = way, cmp.Or(maxChain, unix.PERF_MAX_STACK_DEPTH)
		if way == UnwindBPF && !st.takesBPF() {
			st.unwinder = UnwindCopy
		}
	}
	s.sizeRings(cpus)
}

func (s *Source) loadBPF(sampled []*stream, cpus int, force bool) (err error) {
	smallest := slices.MinFunc(sampled, func(a, b *stream) int { return a.ringSize - b.ringSize })
	s.rings.bpf, err = bpf.Load(bpf.Config{
		Events: len(sampled), OnlineCPUs: cpus, Depth: s.cfg.Depth, Force: force,
		TableBudget: s.cfg.TableBudget, Waiting: s.waitingTarget(),
		// The rest of the ring is for the stacks that the program emits itself.
		CopiesPerRing: smallest.ringSize * 7 / 8 / (smallest.copySize() + 1024),
		CopySize:      smallest.copySize(),
	})
	if err != nil {
		return err
	}
	if err := s.pacer.waiter.Watch(s.rings.bpf.WakeupFD()); err != nil {
		s.closeBPF()
		return fmt.Errorf("waiting for the BPF unwinder: %w", err)
	}
	return nil
}

// takeBPFWakeups reports whether the BPF unwinder has asked for a round since the last call.
func (s *Source) takeBPFWakeups() bool { return s.rings.bpf != nil && s.rings.bpf.TakeWakeups() }

func (s *Source) closeBPF() {
	if s.rings.bpf != nil {
		_ = s.rings.bpf.Close()
		s.rings.bpf = nil
	}
}
