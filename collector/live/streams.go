package live

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/collector/unwind"
	"oprof/events"
	"oprof/internal/sample"
)

const maxEvents = 32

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

// isClock reports whether the event is cpu-clock or task-clock, which a timer drives.
func (s *stream) isClock() bool { return s.Measure == sample.CPUTime }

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
	s.period = cmp.Or(s.Period, cfg.Period)
	if s.period != 0 {
		if s.isClock() && s.period < shortestTick {
			return fmt.Errorf("%s: a period of %d ns is too short; the least is %d", s.Name, s.period, shortestTick)
		}
		return s.CheckPeriod(s.period)
	}
	s.frequency = cfg.Frequency
	if s.frequency == 0 {
		return fmt.Errorf("%s has neither a period nor a frequency", s.Name)
	}
	if limit, ok := perf.Sysctl("perf_event_max_sample_rate"); ok && s.frequency > uint64(limit) {
		return fmt.Errorf("%d Hz is above this kernel's limit of %d; "+
			"lower --frequency or raise kernel.perf_event_max_sample_rate", s.frequency, limit)
	}
	if s.isClock() {
		s.period = uint64(time.Second) / s.frequency
	}
	return nil
}

func (s *stream) describe() sample.Event {
	e := sample.Event{
		Name: s.Name, Description: s.Description, Measure: s.Measure, Unit: s.Unit, UnitMask: s.UnitMask,
		Counted: s.counted, Frequency: s.frequency, Precise: perf.Precise(&s.opened), Unwinder: string(s.unwinder),
	}
	if s.frequency == 0 {
		e.Period = s.period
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

// setCommon sets what all events with a ring share.
func setCommon(attr *unix.PerfEventAttr, f features, wakeAt int) {
	attr.Sample_type |= perf.CommonFields
	attr.Bits |= unix.PerfBitSampleIDAll | unix.PerfBitUseClockID | unix.PerfBitWatermark
	attr.Clockid = unix.CLOCK_MONOTONIC
	attr.Read_format = f.readFormat()
	attr.Wakeup = uint32(wakeAt)
}

// attr returns the attribute for one of the stream's sources.
func (s *stream) attr(source events.Source, owner *Source) unix.PerfEventAttr {
	attr, f := source.Attr, owner.features
	attr.Bits |= unix.PerfBitDisabled
	if s.counted {
		attr.Read_format = perf.TimedFormat
		return attr
	}
	setCommon(&attr, f, s.ringSize/2)
	if s.unwinder.NeedsTables() {
		attr.Wakeup = uint32(s.ringSize / 4)
	}
	// With a fixed period, asking for the field makes software events sample
	// every occurrence.
	attr.Sample = s.period
	if s.period == 0 {
		attr.Sample, attr.Bits = s.frequency, attr.Bits|unix.PerfBitFreq
		attr.Sample_type |= unix.PERF_SAMPLE_PERIOD
	}
	if f.cgroups {
		attr.Sample_type |= unix.PERF_SAMPLE_CGROUP
	}
	switch {
	case s.unwinder != unwindNone:
		attr.Sample_type |= unix.PERF_SAMPLE_CALLCHAIN
	case owner.wholeMachine(): // only the kernel's chain tells an interrupt from the idle loop
		attr.Sample_type |= unix.PERF_SAMPLE_CALLCHAIN
		attr.Bits |= unix.PerfBitExcludeCallchainUser
	}
	if s.unwinder.NeedsTables() {
		if s.unwinder == UnwindBPF { // else the chain leads off Go's system stack
			attr.Bits |= unix.PerfBitExcludeCallchainUser
		}
		attr.Sample_type |= unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER
		attr.Sample_regs_user, attr.Sample_stack_user = unwind.Native.RegsMask, uint32(s.copySize())
	}
	// In a PID namespace, only the kernel's symbols tell the idle loop from an outsider.
	if owner.facts.PIDNamespace && owner.facts.KernelHidden && s.isClock() {
		attr.Bits |= unix.PerfBitExcludeIdle
	}
	s.layout = perf.Layout{Fields: attr.Sample_type, RegsMask: attr.Sample_regs_user}
	return attr
}

// softwareAttr returns the attribute of an event that only carries records.
func softwareAttr(config uint64, f features, wakeAt int) unix.PerfEventAttr {
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: config, Sample: 1}
	setCommon(&attr, f, wakeAt)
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
	return features{
		lost:     works(features{lost: true}),
		cgroups:  works(features{cgroups: true}),
		ksymbols: works(features{ksymbols: true}),
	}
}
