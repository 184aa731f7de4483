package collector

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"oprof/collector/internal/clock"
	"oprof/collector/perf"
	"oprof/events"
)

// cpuEvents is all that is open on one CPU.
type cpuEvents struct {
	cpu      int
	sideband *counter
	counters []*counter // the streams'
	bell     *perf.Ring
	bellFD   int
}

// counter is one event on one CPU: a descriptor for each target, all of which
// write to one ring.
type counter struct {
	stream *stream // nil for side-band
	fds    []int
	output int   // the BPF unwinder's event, or -1
	feed   *feed // nil if the event is only counted
	// perTask says that the targets are threads.
	perTask, atExec bool

	read, accounted perf.Reading
	readAt          uint64
	skipped         uint64
	// The state when the counter was last tended.
	tended        perf.Reading
	tendedSamples uint64
}

var errAttach = errors.New("the BPF unwinder cannot be attached")

// openCPU opens the events of one CPU. Side-band records flow at once; the
// streams wait to be enabled. With atExec, all wait for the target's exec.
func (s *sampler) openCPU(cpu int, atExec bool) (err error) {
	c := &cpuEvents{cpu: cpu, sideband: &counter{output: -1, atExec: atExec}, bellFD: -1}
	defer func() {
		if err != nil {
			c.close()
		}
	}()
	// The streams come first, as their errors name the event that the user chose.
	for _, st := range s.streams {
		for _, source := range st.Sources {
			// A PMU that only counts has one CPU stand for all.
			wanted := s.cfg.CPUs == nil || slices.Contains(s.cfg.CPUs, cpu) || st.counted && source.CPUs != nil
			if wanted && (source.CPUs == nil || slices.Contains(source.CPUs, cpu)) {
				k := &counter{stream: st, output: -1, atExec: atExec}
				c.counters = append(c.counters, k)
				if err := s.openStream(k, source, cpu); err != nil {
					return err
				}
			}
		}
	}
	attr := sidebandAttr(s.features, s.sidebandSize)
	if err := s.openCounter(c.sideband, s.targets, &attr, cpu, openPlain); err != nil {
		return err
	}
	c.sideband.readAt = clock.Now()
	if err := s.mapRing(c.sideband, cpu, s.sidebandSize); err != nil {
		return err
	}
	if s.hasBells() {
		attr := softwareAttr(unix.PERF_COUNT_SW_DUMMY, s.features, 1)
		attr.Bits |= unix.PerfBitExcludeKernel | unix.PerfBitMmap
		if c.bellFD, err = openPlain(&attr, -1, cpu); err != nil {
			return err
		}
		if c.bell, err = perf.Map(c.bellFD, os.Getpagesize()); err != nil {
			return fmt.Errorf("%w: %w", errRing, perf.Explain(err))
		}
		if err := s.waiter.WatchBell(c.bellFD); err != nil {
			return err
		}
	}
	s.cpus = append(s.cpus, c)
	s.listFeeds()
	return nil
}

func (s *sampler) listFeeds() {
	s.feeds = nil
	for _, c := range s.cpus {
		s.feeds = append(s.feeds, c.sideband.feed)
		for _, k := range c.counters {
			if k.feed != nil {
				s.feeds = append(s.feeds, k.feed)
			}
		}
	}
}

func openPlain(attr *unix.PerfEventAttr, pid, cpu int) (int, error) {
	fd, err := perf.Open(attr, pid, cpu, -1)
	if err != nil {
		return -1, fmt.Errorf("following processes on CPU %d: %w", cpu, perf.Explain(err))
	}
	return fd, nil
}

func (s *sampler) openStream(k *counter, source events.Source, cpu int) error {
	st, targets := k.stream, s.targets
	attr := st.attr(source, s.features, s.namespaced)
	if st.counted && source.CPUs != nil && !slices.ContainsFunc(st.Sources, func(o events.Source) bool { return o.PMU != source.PMU }) {
		targets = []int{-1} // an uncore PMU knows no threads
	}
	if err := s.openCounter(k, targets, &attr, cpu, st.Open); err != nil {
		return err
	}
	st.opened, st.precise = attr, perf.Precise(&attr) > 0
	st.opened.Size = uint32(unsafe.Sizeof(attr))
	if st.counted {
		return nil
	}
	if err := s.mapRing(k, cpu, st.ringSize); err != nil {
		return err
	}
	if st.unwinder == UnwindBPF {
		if err := s.attach(k, cpu); err != nil {
			return fmt.Errorf("%w to %s: %w", errAttach, st.Name, err)
		}
	}
	return nil
}

func (s *sampler) openCounter(k *counter, targets []int, attr *unix.PerfEventAttr, cpu int, open func(*unix.PerfEventAttr, int, int) (int, error)) (err error) {
	if k.perTask = targets[0] != -1; k.perTask {
		attr.Bits |= unix.PerfBitInherit
	}
	if k.atExec = k.atExec && k.perTask; k.atExec {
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

func (s *sampler) mapRing(k *counter, cpu, size int) error {
	r, err := perf.Map(k.fds[0], size)
	if err != nil {
		return fmt.Errorf("%w: %w", errRing, perf.Explain(err))
	}
	k.feed = &feed{Ring: r, stream: k.stream, cpu: int32(cpu)}
	for _, fd := range k.fds[1:] {
		if err := unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_OUTPUT, k.fds[0]); err != nil {
			return fmt.Errorf("sharing a ring between threads: %w", err)
		}
	}
	return s.waiter.Watch(k.fds[0])
}

// attach runs the BPF unwinder on k. It can write only through an event of its
// own, which is joined to k's ring.
func (s *sampler) attach(k *counter, cpu int) (err error) {
	attr := softwareAttr(unix.PERF_COUNT_SW_BPF_OUTPUT, s.features, 0)
	attr.Sample_type |= walkedLayout.Fields
	if k.output, err = openPlain(&attr, -1, cpu); err != nil {
		return err
	}
	if err := unix.IoctlSetInt(k.output, unix.PERF_EVENT_IOC_SET_OUTPUT, k.fds[0]); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(k.output), unix.PERF_EVENT_IOC_ID, uintptr(unsafe.Pointer(&k.feed.walked))); errno != 0 {
		return errno
	}
	for _, fd := range k.fds {
		if err := s.kernelUnwinder.Attach(int(k.stream.id), cpu, fd, k.output); err != nil {
			return err
		}
	}
	return nil
}

// switchAll enables or disables the streams on c.
func (c *cpuEvents) switchAll(request uint) error {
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

// update reads the counter. A failed read leaves the last reading.
func (k *counter) update() {
	var sum perf.Reading
	for _, fd := range k.fds {
		r, err := perf.Read(fd)
		if err != nil {
			return
		}
		sum = sum.Add(r)
	}
	if k.output >= 0 {
		r, err := perf.Read(k.output)
		if err != nil {
			return
		}
		sum.Lost += r.Lost
	}
	k.read, k.readAt = sum, clock.Now()
}

func (c *cpuEvents) close() {
	_ = c.switchAll(unix.PERF_EVENT_IOC_DISABLE) // the BPF unwinder's links keep events alive
	for _, k := range append(c.counters, c.sideband) {
		if k.feed != nil {
			_ = k.feed.Close()
		}
		for _, fd := range append(k.fds, k.output) {
			_ = unix.Close(fd)
		}
	}
	if c.bell != nil {
		_ = c.bell.Close()
	}
	_ = unix.Close(c.bellFD)
}
