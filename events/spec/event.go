package spec

import (
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"oprof/events/pmu"
)

// Kind tells where an event comes from.
type Kind string

// The kinds of event.
const (
	Core       Kind = "hardware"
	Software   Kind = "software"
	Tracepoint Kind = "tracepoint"
	Breakpoint Kind = "breakpoint"
	Other      Kind = "pmu" // any other PMU in sysfs
)

// Event is a spec as one machine understands it.
type Event struct {
	Spec, Name, Description string
	Kind                    Kind
	// Role is the usual name of the generic event that this one equals, if any.
	Role     string
	UnitMask uint64
	Period   uint64 // 0: the spec gives none
	Minimum  uint64 // the table's least period
	// Scale is how many ScaleUnits one count stands for; 0 if it stands for itself.
	Scale     float64
	ScaleUnit string
	Sources   []Source
	// Unavailable, if not empty, says why the event can only be explained.
	Unavailable string

	resolver    *Resolver
	notes       []string
	counters    string // the only ones that can count it
	labelled    bool   // the user chose Name
	namesKernel bool   // the spec asks for the kernel in so many words
	highest     bool   // :P
}

// Source is an event on one PMU.
type Source struct {
	PMU  *pmu.PMU
	Attr unix.PerfEventAttr

	raw      pmu.Config // in the PMU's own terms, which a generic event's Attr is not
	rawKnown bool
}

// IsClock reports whether the event counts nanoseconds.
func (e *Event) IsClock() bool { return e.Role == "cpu-clock" || e.Role == "task-clock" }

// clockResolution is the least period of the kernel's sampling timer, which
// lengthens a shorter one without saying so.
const clockResolution = 10_000

// CheckPeriod says why the event cannot be sampled once in period.
func (e *Event) CheckPeriod(period uint64) error {
	if problem := e.periodProblem(period); problem != "" {
		return fmt.Errorf("event %s: %s", e.Name, problem)
	}
	return nil
}

func (e *Event) periodProblem(period uint64) string {
	switch {
	case period == 0 || period > math.MaxInt64:
		return fmt.Sprintf("count %d is out of range: %d to %d", period, max(e.Minimum, 1), int64(math.MaxInt64))
	case period < e.Minimum:
		return fmt.Sprintf("count %d is below the event's minimum of %d", period, e.Minimum)
	case e.IsClock() && period < clockResolution:
		return fmt.Sprintf("count %d is below the minimum of %d: the clocks count nanoseconds, and the kernel's timer is no finer", period, clockResolution)
	case period%ibsStep != 0 && slices.ContainsFunc(e.Sources, e.usesIBS):
		return fmt.Sprintf("count %d is not a multiple of %d, as AMD's IBS requires; use %d", period, ibsStep, (period/ibsStep+1)*ibsStep)
	}
	return ""
}

// OnSomeCores reports whether the event is confined to some of a hybrid CPU's
// kinds of core, so that a task can run where it does not count.
func (e *Event) OnSomeCores() bool {
	return e.Kind == Core && len(e.Sources) < len(e.resolver.machine.Cores())
}
