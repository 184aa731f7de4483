package events

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/events/internal/pmu"
	"oprof/internal/sample"
)

// quickSamples keeps the trial of a healthy PMU within tens of milliseconds.
const quickSamples = 20

// Trial samples a busy loop, and says why and what to do if the core PMU is
// absent, never counts, or never or no longer interrupts. That takes tens of
// milliseconds on a healthy PMU and under two seconds on a dead one. For an
// event of any other PMU it is nil at once.
func (e Event) Trial() error {
	if e.resolver == nil {
		return errNotParsed
	}
	if e.Kind != Core {
		return nil
	}
	for _, s := range e.Sources {
		cpu := -1
		if s.pmu.CPUs != nil {
			allowed := s.pmu.AllowedCPUs()
			if allowed == nil {
				continue
			}
			cpu = allowed[0]
		}
		verdict, err := e.Try(s, cpu, quickSamples)
		if err != nil {
			return err
		}
		if !verdict.Code.Samples() {
			return fmt.Errorf("event %s: %w", e.Name, verdict)
		}
	}
	return nil
}

// Try samples a busy loop on one CPU, or on any if cpu is -1, until it has want
// samples or a verdict. A loop is sure to cause only cycles, instructions and
// clock ticks, so for other events the verdict is on the PMU's cycles.
func (e Event) Try(s Source, cpu int, want uint64) (pmu.Verdict, error) {
	// The loop runs in user mode, and IBS may not follow a thread.
	plain := e
	plain.namesKernel, plain.namesGuests, plain.highest = false, false, false
	attr := unix.PerfEventAttr{Type: s.Attr.Type, Config: s.Attr.Config, Ext1: s.Attr.Ext1}
	if e.Generic != "cycles" && e.Generic != "instructions" && e.Measure != sample.CPUTime {
		fd, err := plain.Open(&attr, 0, -1)
		if err != nil {
			return pmu.Verdict{}, err
		}
		unix.Close(fd)
		g, _, _ := findGeneric("cycles")
		cycles := e.resolver.genericPart(g, s.pmu)
		attr = unix.PerfEventAttr{Type: cycles.typ, Config: cycles.config[0]}
		plain.Sources = []Source{{PMU: s.PMU, Attr: attr, pmu: s.pmu}}
	}
	attr.Sample, attr.Read_format = pmu.TrialPeriod, perf.TimedFormat
	code, seen, err := pmu.Try(cpu, want, func() (int, error) { return plain.Open(&attr, 0, -1) })
	if verdict, ok := errors.AsType[pmu.Verdict](err); ok {
		return verdict, nil
	}
	if err != nil {
		return pmu.Verdict{}, err
	}
	return e.resolver.machine.Diagnose(s.pmu, code, seen), nil
}
