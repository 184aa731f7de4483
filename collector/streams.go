package collector

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/collector/unwind"
	"oprof/events"
	"oprof/internal/sample"
)

const (
	// A copy takes its full size in a ring however little of it is used. The
	// smaller holds 99.4% of a C++ compiler's stacks and serves beside the BPF
	// unwinder; the larger holds 99.7%.
	occasionalCopy = 32 << 10
	constantCopy   = 48 << 10
	// chainBytes is a generous size for a sample without a copy.
	chainBytes = 320
	// unknownRate is assumed for an event with a period that is not a clock's.
	unknownRate = 4000
	maxEvents   = 32
)

// stream is one event across all CPUs.
type stream struct {
	events.Event
	id        sample.EventID
	counted   bool
	period    uint64 // 0 at a frequency
	frequency uint64
	unwinder  Unwind
	layout    perf.Layout
	maxChain  int
	ringSize  int
	precise   bool
	// opened is the attribute that the kernel last accepted.
	opened unix.PerfEventAttr
}

// features are the parts of perf_event_open that older kernels lack.
type features struct{ lost, cgroups, ksymbols bool }

func (f features) readFormat() uint64 {
	if f.lost {
		return perf.TimedFormat | unix.PERF_FORMAT_LOST
	}
	return perf.TimedFormat
}

// Attribute bits that x/sys/unix has no names for.
const (
	bitKsymbol = unix.CBitFieldMaskBit29
	bitCgroup  = unix.CBitFieldMaskBit32
)

func isClock(e events.Event) bool {
	a := e.Sources[0].Attr
	return a.Type == unix.PERF_TYPE_SOFTWARE && (a.Config == unix.PERF_COUNT_SW_CPU_CLOCK || a.Config == unix.PERF_COUNT_SW_TASK_CLOCK)
}

// newStreams settles each event's rate. The sampled ones come first.
func newStreams(cfg Config) ([]*stream, error) {
	if len(cfg.Events)+len(cfg.Counted) > maxEvents {
		return nil, fmt.Errorf("%d events were given; the limit is %d", len(cfg.Events)+len(cfg.Counted), maxEvents)
	}
	var streams []*stream
	for i, e := range slices.Concat(cfg.Events, cfg.Counted) {
		s := &stream{Event: e, id: sample.EventID(i), counted: i >= len(cfg.Events)}
		if !s.counted {
			if err := s.setRate(cfg); err != nil {
				return nil, err
			}
		}
		if slices.ContainsFunc(streams, func(o *stream) bool { return o.describe() == s.describe() }) {
			return nil, fmt.Errorf("event %s is given twice; give it once", e.Name)
		}
		streams = append(streams, s)
	}
	return streams, nil
}

func (s *stream) setRate(cfg Config) error {
	const shortestTick = uint64(10 * time.Microsecond) // the kernel silently lengthens shorter ones
	if s.period = cmp.Or(s.Period, cfg.Period); s.period != 0 {
		if isClock(s.Event) && s.period < shortestTick {
			return fmt.Errorf("%s: a period of %d ns is too short; the least is %d", s.Name, s.period, shortestTick)
		}
		return s.CheckPeriod(s.period)
	}
	if s.frequency = cfg.Frequency; s.frequency == 0 {
		return fmt.Errorf("%s has neither a period nor a frequency", s.Name)
	}
	if limit, ok := perf.Sysctl("perf_event_max_sample_rate"); ok && s.frequency > uint64(limit) {
		return fmt.Errorf("%d Hz is above this kernel's limit of %d; lower --frequency or raise kernel.perf_event_max_sample_rate", s.frequency, limit)
	}
	if isClock(s.Event) {
		s.period = uint64(time.Second) / s.frequency
	}
	return nil
}

func (s *stream) describe() sample.Event {
	e := sample.Event{
		Name: s.Name, Description: s.Description, Unit: s.Unit, UnitMask: s.UnitMask, Counted: s.counted,
		Frequency: s.frequency, Precise: perf.Precise(&s.opened), Unwinder: string(s.unwinder),
	}
	if s.frequency == 0 {
		e.Period = s.period
	}
	if isClock(s.Event) {
		e.Measure = sample.CPUTime
	}
	e.KernelDenied = s.opened.Bits&^s.Sources[0].Attr.Bits&unix.PerfBitExcludeKernel != 0
	return e
}

// takesBPF reports whether the kernel lets the unwinder run on the event.
func (s *stream) takesBPF() bool {
	return !slices.ContainsFunc(s.Sources, func(source events.Source) bool {
		return source.Attr.Type == unix.PERF_TYPE_TRACEPOINT || perf.Precise(&source.Attr) > 0
	})
}

func (s *stream) copies() bool { return s.unwinder == UnwindBPF || s.unwinder == UnwindCopy }

// wantedRing returns a ring size that lasts through a pause of the collector:
// a second of chains, or a quarter of a second of copies.
func (s *stream) wantedRing(cpus int) int {
	rate := cmp.Or(s.frequency, unknownRate)
	if isClock(s.Event) {
		rate = max(1, uint64(time.Second)/s.period)
	}
	size, limit := 3*rate*chainBytes, uint64(4<<20)
	if s.copies() {
		size, limit = max(rate/4, 32)*occasionalCopy, 8<<20
	}
	// A tracepoint or a breakpoint can fire hundreds of times before the
	// collector has had a turn on a CPU.
	if s.unwinder == UnwindCopy && s.frequency == 0 && !isClock(s.Event) {
		limit = 16 << 20
	}
	const allRings = 256 << 20
	size = min(size, limit, max(allRings/uint64(cpus), 1<<20)/2+1)
	return max(1<<bits.Len64(size-1), 64<<10, os.Getpagesize())
}

// copySize leaves room for sixteen copies in a ring that had to be small.
func (s *stream) copySize() int {
	size := constantCopy
	if s.unwinder == UnwindBPF {
		size = occasionalCopy
	}
	return min(size, max(s.ringSize/16, 8<<10))
}

// common sets what all events with a ring share.
func common(attr *unix.PerfEventAttr, f features, wakeAt int) {
	attr.Sample_type |= perf.CommonFields
	attr.Bits |= unix.PerfBitSampleIDAll | unix.PerfBitUseClockID | unix.PerfBitWatermark
	attr.Clockid = unix.CLOCK_MONOTONIC
	attr.Read_format = f.readFormat()
	attr.Wakeup = uint32(wakeAt)
}

// attr returns the attribute for one of the stream's sources.
func (s *stream) attr(source events.Source, f features, namespaced bool) unix.PerfEventAttr {
	attr := source.Attr
	attr.Bits |= unix.PerfBitDisabled
	if s.counted {
		attr.Read_format = perf.TimedFormat
		return attr
	}
	common(&attr, f, s.ringSize/2)
	if s.copies() {
		attr.Wakeup = uint32(s.ringSize / 4)
	}
	// With a fixed period, asking for the field makes software events sample
	// every occurrence.
	if attr.Sample = s.period; s.period == 0 {
		attr.Sample, attr.Bits = s.frequency, attr.Bits|unix.PerfBitFreq
		attr.Sample_type |= unix.PERF_SAMPLE_PERIOD
	}
	if f.cgroups {
		attr.Sample_type |= unix.PERF_SAMPLE_CGROUP
	}
	if s.unwinder != unwindNone {
		attr.Sample_type |= unix.PERF_SAMPLE_CALLCHAIN
	}
	if s.copies() {
		if s.unwinder == UnwindBPF { // else the chain leads off Go's system stack
			attr.Bits |= unix.PerfBitExcludeCallchainUser
		}
		attr.Sample_type |= unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER
		attr.Sample_regs_user, attr.Sample_stack_user = unwind.Native.RegsMask, uint32(s.copySize())
	}
	// In a PID namespace the idle loop looks like any outsider.
	if namespaced && isClock(s.Event) {
		attr.Bits |= unix.PerfBitExcludeIdle
	}
	s.layout = perf.Layout{Fields: attr.Sample_type, RegsMask: attr.Sample_regs_user}
	return attr
}

// softwareAttr returns the attribute of an event that only carries records.
func softwareAttr(config uint64, f features, wakeAt int) unix.PerfEventAttr {
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: config, Sample: 1}
	common(&attr, f, wakeAt)
	return attr
}

func sidebandAttr(f features, ringSize int) unix.PerfEventAttr {
	attr := softwareAttr(unix.PERF_COUNT_SW_DUMMY, f, ringSize/4)
	attr.Bits |= unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv |
		unix.PerfBitMmap | unix.PerfBitMmap2 | unix.PerfBitComm | unix.PerfBitCommExec | unix.PerfBitTask
	if f.cgroups {
		attr.Bits |= bitCgroup
		attr.Sample_type |= unix.PERF_SAMPLE_CGROUP
	}
	if f.ksymbols {
		attr.Bits |= bitKsymbol
	}
	return attr
}

// probeFeatures tries each feature on the target.
func probeFeatures(pid, cpu int) features {
	works := func(f features) bool {
		attr := sidebandAttr(f, 0)
		attr.Bits |= unix.PerfBitDisabled
		fd, err := perf.Open(&attr, pid, cpu, -1)
		if err == nil {
			_ = unix.Close(fd)
		}
		return !errors.Is(err, unix.EINVAL)
	}
	if all := (features{true, true, true}); works(all) {
		return all
	}
	return features{works(features{lost: true}), works(features{cgroups: true}), works(features{ksymbols: true})}
}
