package live

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/events"
)

// cpuEvents is all that is open on one CPU.
type cpuEvents struct {
	cpu      int
	onlining uint64 // see the function of that name
	sideband *counter
	counters []*counter // the streams'
	wakeup   *counter   // see pacer
}

// counter is one event on one CPU: a descriptor for each target, all of which
// write to one ring.
type counter struct {
	stream *stream // nil for side-band
	fds    []int
	output int   // the PERF_COUNT_SW_BPF_OUTPUT event of the BPF unwinder, or -1
	ring   *ring // nil if the event is only counted
	// perTask says that the targets are threads.
	perTask, atExec bool

	read, accounted perf.Reading
	// skipped counts the samples that the count shows and the kernel never reported.
	skipped uint64
	// At the last health check that found it alive, it had given checkedSamples.
	// silentSince is its reading at the first check after that.
	checkedSamples uint64
	silentSince    perf.Reading
}

var (
	errAttach = errors.New("the BPF unwinder cannot be attached")
	// errRing marks a ring that the limit on locked memory has no room for.
	errRing = errors.New("mapping a ring")
)

// openCPU opens the events of one CPU. Side-band records flow at once; the
// streams wait to be enabled. With atExec, all wait for the target's exec.
func (s *Source) openCPU(cpu int, atExec bool) error {
	c := &cpuEvents{cpu: cpu, onlining: onlining(cpu)}
	c.sideband, c.wakeup = &counter{output: -1, atExec: atExec}, &counter{output: -1, atExec: atExec}
	// The streams come first, as their errors name the event that the user chose.
	err := s.openStreams(c, atExec)
	if err == nil {
		err = s.openSideband(c)
	}
	if err != nil {
		c.close()
		return err
	}
	s.setCPUs(append(s.cpus, c))
	return nil
}

func (s *Source) setCPUs(cpus []*cpuEvents) {
	s.cpus, s.rings.all = cpus, nil
	for k := range s.counters {
		if k.ring != nil {
			s.rings.all = append(s.rings.all, k.ring)
		}
	}
}

func (s *Source) counters(yield func(*counter) bool) {
	for _, c := range s.cpus {
		if !yield(c.sideband) {
			return
		}
		for _, k := range c.counters {
			if !yield(k) {
				return
			}
		}
	}
}

func (s *Source) openStreams(c *cpuEvents, atExec bool) error {
	for _, st := range s.streams {
		for _, source := range st.Sources {
			// A PMU that only counts has one CPU stand for all.
			wanted := s.sampled(c.cpu) || st.counted && source.CPUs != nil
			if !wanted || source.CPUs != nil && !slices.Contains(source.CPUs, c.cpu) {
				continue
			}
			k := &counter{stream: st, output: -1, atExec: atExec}
			c.counters = append(c.counters, k)
			if err := s.openStream(k, source, c.cpu); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Source) openSideband(c *cpuEvents) error {
	attr := sidebandAttr(s.features, s.sidebandSize)
	if err := s.openCounter(c.sideband, s.targets, &attr, c.cpu, openPlain); err != nil {
		return err
	}
	if err := c.sideband.mapRing(c.cpu, s.sidebandSize, s.pacer.waiter.Watch); err != nil {
		return err
	}
	attr = softwareAttr(unix.PERF_COUNT_SW_DUMMY, s.features, 1)
	attr.Bits |= unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv | unix.PerfBitMmap
	if err := s.openCounter(c.wakeup, s.targets, &attr, c.cpu, openPlain); err != nil {
		return err
	}
	return c.wakeup.mapRing(c.cpu, os.Getpagesize(), s.pacer.waiter.WatchOptional)
}

func openPlain(attr *unix.PerfEventAttr, pid, cpu int) (int, error) {
	fd, err := perf.Open(attr, pid, cpu, -1)
	if err != nil {
		return -1, fmt.Errorf("following processes on CPU %d: %w", cpu, perf.Explain(err))
	}
	return fd, nil
}

func (s *Source) openStream(k *counter, source events.Source, cpu int) error {
	st, targets := k.stream, s.targets
	attr := st.attr(source, s)
	hybrid := slices.ContainsFunc(st.Sources, func(o events.Source) bool { return o.PMU != source.PMU })
	if st.counted && source.CPUs != nil && !hybrid {
		targets = []int{-1} // an uncore PMU knows no threads
	}
	if err := s.openCounter(k, targets, &attr, cpu, st.Open); err != nil {
		return err
	}
	st.opened = attr
	st.opened.Size = uint32(unsafe.Sizeof(attr))
	if st.counted {
		return nil
	}
	if err := k.mapRing(cpu, st.ringSize, s.pacer.waiter.Watch); err != nil {
		return err
	}
	if st.unwinder == UnwindBPF {
		if err := s.attach(k, cpu); err != nil {
			return fmt.Errorf("%w to %s: %w", errAttach, st.Name, err)
		}
	}
	return nil
}

type opener func(attr *unix.PerfEventAttr, pid, cpu int) (fd int, err error)

func (s *Source) openCounter(k *counter, targets []int, attr *unix.PerfEventAttr, cpu int, open opener) error {
	k.perTask = targets[0] != -1
	k.atExec = k.atExec && k.perTask
	if k.perTask {
		attr.Bits |= unix.PerfBitInherit
	}
	if k.atExec {
		attr.Bits |= unix.PerfBitDisabled | unix.PerfBitEnableOnExec
	}
	for _, target := range targets {
		fd, err := open(attr, target, cpu)
		if errors.Is(err, unix.ESRCH) {
			continue // the thread has ended since it was listed
		} else if err != nil {
			return err
		}
		k.fds = append(k.fds, fd)
	}
	if len(k.fds) == 0 {
		return fmt.Errorf("process %d has ended", s.cfg.PID)
	}
	return nil
}

func (k *counter) mapRing(cpu, size int, watch func(fd int) error) error {
	r, err := perf.Map(k.fds[0], size)
	if err != nil {
		return fmt.Errorf("%w: %w", errRing, perf.Explain(err))
	}
	k.ring = &ring{Ring: r, stream: k.stream, cpu: int32(cpu)}
	for _, fd := range k.fds[1:] {
		if err := unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_OUTPUT, k.fds[0]); err != nil {
			return fmt.Errorf("sharing a ring between threads: %w", err)
		}
	}
	return watch(k.fds[0])
}

// attach runs the BPF unwinder on k. It can write only through an event of its
// own, which is joined to k's ring.
func (s *Source) attach(k *counter, cpu int) (err error) {
	attr := softwareAttr(unix.PERF_COUNT_SW_BPF_OUTPUT, s.features, 0)
	attr.Sample_type |= bpfLayout.Fields
	if k.output, err = openPlain(&attr, -1, cpu); err != nil {
		return err
	}
	if err := unix.IoctlSetInt(k.output, unix.PERF_EVENT_IOC_SET_OUTPUT, k.fds[0]); err != nil {
		return err
	}
	if k.ring.bpfID, err = perf.ID(k.output); err != nil {
		return err
	}
	for _, fd := range k.fds {
		if err := s.rings.bpf.Attach(int(k.stream.id), cpu, fd, k.output); err != nil {
			return err
		}
	}
	return nil
}

// ioctl enables or disables the streams on c.
func (c *cpuEvents) ioctl(request uint) error {
	for _, k := range c.counters {
		if k.atExec && request == unix.PERF_EVENT_IOC_ENABLE {
			continue
		}
		for _, fd := range k.fds {
			if err := unix.IoctlSetInt(fd, request, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *cpuEvents) close() {
	_ = c.ioctl(unix.PERF_EVENT_IOC_DISABLE) // the BPF unwinder's links keep events alive
	for _, k := range append(c.counters, c.sideband, c.wakeup) {
		if k.ring != nil {
			_ = k.ring.Close()
		}
		for _, fd := range append(k.fds, k.output) {
			_ = unix.Close(fd)
		}
	}
}
