package collector

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"oprof/collector/bpf"
	"oprof/collector/internal/process"
	"oprof/collector/perf"
	"oprof/collector/unwind"
)

// sampler owns the perf events, on the CPUs as they come and go.
type sampler struct {
	cfg        Config
	waiter     *perf.Waiter
	warnings   *warnings
	features   features
	namespaced bool
	streams    []*stream
	targets    []int // thread IDs, or -1 for the whole machine

	unwinder       Unwind
	unwinderReason string
	kernelUnwinder *bpf.Unwinder

	sidebandSize int
	cpus         []*cpuEvents
	feeds        []*feed
	listening    bool
	tending      tending
}

// errRing marks a ring that the limit on locked memory has no room for.
var errRing = errors.New("mapping a ring")

func newSampler(cfg Config, waiter *perf.Waiter, w *warnings) (_ *sampler, err error) {
	s := &sampler{cfg: cfg, waiter: waiter, warnings: w, namespaced: inPIDNamespace(), targets: []int{-1}}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	if s.streams, err = newStreams(cfg); err != nil {
		return nil, err
	}
	online, err := s.tending.open()
	if err != nil {
		return nil, err
	}
	for _, cpu := range cfg.CPUs {
		if !slices.Contains(online, cpu) {
			if _, err := os.Stat(fmt.Sprintf("/sys/devices/system/cpu/cpu%d", cpu)); err != nil {
				return nil, fmt.Errorf("there is no CPU %d; CPUs %s are online", cpu, perf.FormatCPUList(online))
			}
			w.add("CPU %d is offline, and is sampled once it comes online", cpu)
		}
	}
	if cfg.PID != 0 {
		tids, err := process.Threads(int32(cfg.PID))
		if err != nil {
			return nil, fmt.Errorf("there is no process %d", cfg.PID)
		}
		s.targets = s.targets[:0]
		for _, tid := range tids {
			s.targets = append(s.targets, int(tid))
		}
	}
	s.features = probeFeatures(cmp.Or(cfg.PID, -1), online[0])

	s.sidebandSize = 512 << 10
	if len(online) > 16 {
		s.sidebandSize /= 2
	}
	if err := s.chooseUnwinder(len(online)); err != nil {
		return nil, err
	}
	err = s.openAll(online)
	if errors.Is(err, errAttach) && cfg.Unwind != UnwindBPF {
		s.closeKernelUnwinder()
		s.setUnwinder(UnwindCopy, err.Error(), len(online))
		err = s.openAll(online)
	}
	if err != nil {
		return nil, err
	}
	for _, st := range s.streams {
		if st.opened.Bits&^st.Sources[0].Attr.Bits&unix.PerfBitExcludeKernel != 0 {
			w.add("%s leaves out the kernel, which this user may not sample", st.Name)
		}
	}
	return s, nil
}

func (s *sampler) setUnwinder(way Unwind, reason string, cpus int) {
	s.unwinder, s.unwinderReason = way, reason
	maxChain, _ := perf.Sysctl("perf_event_max_stack")
	for _, st := range s.streams {
		if st.counted {
			continue
		}
		if st.unwinder = way; way == UnwindBPF && !st.takesBPF() {
			st.unwinder = UnwindCopy
		}
		st.ringSize, st.maxChain = st.wantedRing(cpus), cmp.Or(maxChain, unix.PERF_MAX_STACK_DEPTH)
	}
}

func (s *sampler) chooseUnwinder(cpus int) error {
	asked := cmp.Or(s.cfg.Unwind, UnwindAuto)
	sampled := s.streams[:len(s.cfg.Events)]
	var cannot error
	switch {
	case !slices.Contains([]Unwind{UnwindAuto, UnwindBPF, UnwindCopy, UnwindFP}, asked):
		return fmt.Errorf("%q is no way to unwind; use auto, bpf, copy or fp", asked)
	case s.cfg.Depth == 0:
		s.setUnwinder(unwindNone, "--callgraph is 0", cpus)
		return nil
	case unwind.Native.RegsMask == 0 && asked == UnwindAuto:
		s.setUnwinder(UnwindFP, "32-bit Arm has frame pointers only", cpus)
		return nil
	case unwind.Native.RegsMask == 0 && asked != UnwindFP:
		return fmt.Errorf("32-bit Arm cannot unwind by %s; use --unwind fp", asked)
	case asked == UnwindFP, asked == UnwindCopy:
		s.setUnwinder(asked, "as asked", cpus)
		return nil
	case !slices.ContainsFunc(sampled, (*stream).takesBPF):
		cannot = errors.New("tracepoints and precise events cannot run the BPF unwinder")
	default:
		s.setUnwinder(UnwindBPF, "the kernel accepted the BPF unwinder", cpus)
		cannot = s.loadKernelUnwinder(sampled, cpus, asked == UnwindBPF)
	}
	if cannot != nil && asked == UnwindBPF {
		return fmt.Errorf("cannot unwind in the kernel: %w; use --unwind auto or copy", cannot)
	}
	if cannot != nil {
		s.setUnwinder(UnwindCopy, cannot.Error(), cpus)
	}
	return nil
}

func (s *sampler) loadKernelUnwinder(sampled []*stream, cpus int, force bool) (err error) {
	smallest := slices.MinFunc(sampled, func(a, b *stream) int { return a.ringSize - b.ringSize })
	s.kernelUnwinder, err = bpf.Load(bpf.Config{
		Events: len(sampled), OnlineCPUs: cpus, Depth: s.cfg.Depth, Force: force,
		TableBudget: s.cfg.TableBudget,
		// The rest of the ring is for the stacks that the program emits itself.
		CopiesPerRing: smallest.ringSize * 7 / 8 / (smallest.copySize() + 1024),
	})
	return err
}

// openAll opens the events on every CPU, with smaller rings if it must.
func (s *sampler) openAll(online []int) (err error) {
	smallest := max(32<<10, os.Getpagesize())
	for {
		for _, cpu := range online {
			if err = s.openCPU(cpu, s.cfg.AtExec); err != nil {
				break
			}
		}
		if err == nil {
			break
		}
		s.closeCPUs()
		largest := &s.sidebandSize
		for _, st := range s.streams {
			// Samples need more room than side-band records.
			if st.ringSize > *largest && st.ringSize > 2*s.sidebandSize || *largest <= smallest && st.ringSize > smallest {
				largest = &st.ringSize
			}
		}
		if !errors.Is(err, errRing) || *largest <= smallest {
			return err
		}
		*largest /= 2
	}
	for _, st := range s.streams {
		if st.opened.Size == 0 && s.cfg.CPUs != nil && slices.ContainsFunc(s.cfg.CPUs, func(cpu int) bool { return slices.Contains(online, cpu) }) {
			return fmt.Errorf("%s cannot be counted on CPUs %s; leave out --cpus", st.Name, perf.FormatCPUList(s.cfg.CPUs))
		}
	}
	return nil
}

func (s *sampler) status() Status {
	status := Status{Unwinder: string(s.unwinder), UnwinderReason: s.unwinderReason}
	for _, st := range s.streams {
		status.Events = append(status.Events, st.describe())
	}
	return status
}

// enable starts sampling, unless the target's exec will.
func (s *sampler) enable() error {
	for _, c := range s.cpus {
		if err := c.switchAll(unix.PERF_EVENT_IOC_ENABLE); err != nil {
			return fmt.Errorf("starting the events on CPU %d: %w", c.cpu, err)
		}
	}
	return nil
}

func (s *sampler) disable() {
	for _, c := range s.cpus {
		_ = c.switchAll(unix.PERF_EVENT_IOC_DISABLE) // closing stops them too
	}
}

// due reports whether a ring has passed its wake-up mark or a bell has rung.
func (s *sampler) due() bool {
	return s.rung() || slices.ContainsFunc(s.feeds, func(f *feed) bool { return f.Refresh() >= f.Size()/4 })
}

func (s *sampler) hasBells() bool { return s.cfg.PID == 0 }

// listen says whether new code should end the collector's sleep.
//
// Each CPU has a bell: a one-page ring of mapping records that wakes at its
// first byte. It is emptied only when listening begins, so on a busy machine it
// stays full and costs the mapping processes no interrupts.
func (s *sampler) listen(on bool) {
	if !s.hasBells() || on == s.listening {
		return
	}
	if s.listening = on; on {
		for _, c := range s.cpus {
			c.bell.Refresh()
			c.bell.Discard()
			c.bell.Release()
		}
	}
	s.waiter.Listen(on)
}

func (s *sampler) rung() bool {
	return s.listening && slices.ContainsFunc(s.cpus, func(c *cpuEvents) bool { return c.bell.Refresh() > 0 })
}

func (s *sampler) closeCPUs() {
	for _, c := range s.cpus {
		c.close()
	}
	s.cpus, s.feeds = nil, nil
}

func (s *sampler) closeKernelUnwinder() {
	if s.kernelUnwinder != nil {
		_ = s.kernelUnwinder.Close()
		s.kernelUnwinder = nil
	}
}

func (s *sampler) close() {
	s.closeCPUs()
	s.closeKernelUnwinder()
	s.tending.close()
}
