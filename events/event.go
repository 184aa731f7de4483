// Package events says what to sample or count. It turns event specs into
// perf_event_open attributes, opens them, and counts events over a block of code.
//
// A spec is OProfile's NAME:count[:unitmask[:kernel[:user]]], or perf's:
// "cycles:pp", "instructions:u", "r00c0", "cpu/event=0xc0,inv=1,cmask=16/",
// "sched:sched_switch", "mem:0x1000:w". Names ignore case. docs/events.md has
// the whole syntax.
//
// [Parse], [Count], [Options] and [Event] are for other programs, and are kept
// stable with what they return. The rest serves oprof's own commands: a
// [Resolver] parses, lists and explains events, and [Counters] counts them.
package events

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"oprof/events/internal/pmu"
	"oprof/internal/sample"
)

// Default is the event that is sampled when none is named. It works on every
// machine and measures CPU time, whereas cycles at a frequency oversamples
// whatever runs after a CPU has been idle.
const Default = "cpu-clock"

// Options chooses the event table. The zero value means this machine's, which
// is read only if a name needs it.
type Options struct {
	CPUType   string // as OProfile spells it: "i386/core_2"
	EventsDir string // OProfile's, Intel's, Linux's or Arm's event files
}

// Parse reads one spec. The error for a mistake in it is a [*SpecError], which
// gives the column, and the nearest names or the allowed range.
func Parse(spec string, opts Options) (Event, error) { return NewResolver(opts).Parse(spec) }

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

// Event is a spec as one machine understands it. Only parsing makes usable ones.
type Event struct {
	Spec              string // as it was given
	Name, Description string
	Kind              Kind
	Measure           sample.Measure
	Unit              string // "count", or "nanoseconds" for the clocks
	UnitMask          uint64
	Period            uint64   // 0: the spec leaves the rate to the caller
	Sources           []Source // one per PMU: two on a hybrid CPU

	// Generic is the usual name of the generic event that this one equals, if any.
	Generic string
	// Counters lists the only hardware counters that can count it; empty means any.
	Counters string
	// Scale is how many ScaleUnits one count stands for; 0 if it stands for itself.
	Scale     float64
	ScaleUnit string

	resolver    *Resolver
	minimum     uint64 // the table's least period
	unavailable string // if not empty, why the event can only be explained
	notes       []string
	labelled    bool // the user chose Name
	namesKernel bool // the spec asks for the kernel in so many words
	namesGuests bool // :G or :H
	highest     bool // :P
}

var errNotParsed = errors.New("events: the Event did not come from Parse")

// Source is an event as one PMU knows it.
type Source struct {
	PMU  string
	Attr unix.PerfEventAttr // type, config*, exclude_*, precise_ip and bp_*
	CPUs []int              // nil: every online CPU

	pmu      *pmu.PMU
	raw      pmu.Config // in the PMU's own terms, which a generic event's Attr is not
	rawKnown bool
}

// AllowedCPUs returns those of the source's CPUs that this thread may run on.
func (s Source) AllowedCPUs() []int { return s.pmu.AllowedCPUs() }

// WholeMachine reports whether the event's PMU belongs to a package or a cache,
// so that it counts for the whole machine whatever the target.
func (e Event) WholeMachine() bool { return e.Sources[0].pmu.Shared }

// clockResolution is the least period of the kernel's sampling timer, which
// lengthens a shorter one without saying so.
const clockResolution = 10_000

// CheckPeriod says why the event cannot be sampled once in period: the table's
// minimum count, the timer's resolution, or the multiple of 16 that AMD's IBS needs.
func (e Event) CheckPeriod(period uint64) error {
	if e.resolver == nil {
		return errNotParsed
	}
	if problem := e.periodProblem(period); problem != "" {
		return fmt.Errorf("event %s: %s", e.Name, problem)
	}
	return nil
}

func (e Event) periodProblem(period uint64) string {
	switch {
	case period == 0 || period > math.MaxInt64:
		return fmt.Sprintf("count %d is out of range: %d to %d", period, max(e.minimum, 1), int64(math.MaxInt64))
	case period < e.minimum:
		return fmt.Sprintf("count %d is below the event's minimum of %d", period, e.minimum)
	case e.Measure == sample.CPUTime && period < clockResolution:
		return fmt.Sprintf("count %d is below the minimum of %d: "+
			"the clocks count nanoseconds, and the kernel's timer is no finer", period, clockResolution)
	case period%ibsStep != 0 && slices.ContainsFunc(e.Sources, e.usesIBS):
		return fmt.Sprintf("count %d is not a multiple of %d, as AMD's IBS requires; use %d",
			period, ibsStep, (period/ibsStep+1)*ibsStep)
	}
	return ""
}

// onSomeCores reports whether the event is confined to some of a hybrid CPU's
// kinds of core, so that a task can run where it does not count.
func (e Event) onSomeCores() bool {
	return e.Kind == Core && len(e.Sources) < len(e.resolver.machine.Cores())
}
