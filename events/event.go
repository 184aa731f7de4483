// Package events turns event specs into perf_event_open attributes, and counts
// events over a block of code.
//
// A spec is OProfile's NAME:count[:unitmask[:kernel[:user]]], or perf's:
// "cycles:pp", "instructions:u", "r00c0", "cpu/event=0xc0,inv=1,cmask=16/",
// "sched:sched_switch", "mem:0x1000:w". Names ignore case. docs/events.md has
// the whole syntax.
package events

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"oprof/events/pmu"
	"oprof/events/spec"
	"oprof/internal/sample"
)

// Options chooses the event table. The zero value means this machine's, which
// is read only if a name needs it.
type Options struct {
	CPUType   string // as OProfile spells it: "i386/core_2"
	EventsDir string // OProfile's, Intel's, Linux's or Arm's event files
}

// Event is a parsed spec. Only [Parse] makes usable ones.
type Event struct {
	Spec              string // as it was given
	Name, Description string
	Unit              string // "count", or "nanoseconds" for the clocks
	Measure           sample.Measure
	UnitMask          uint64
	Period            uint64   // 0: the spec leaves the rate to the caller
	Sources           []Source // one per PMU: two on a hybrid CPU

	parsed *spec.Event
}

// Source is an event as one PMU knows it.
type Source struct {
	PMU  string
	Attr unix.PerfEventAttr // type, config*, exclude_*, precise_ip and bp_*
	CPUs []int              // nil: every online CPU
}

// Parse reads one spec. The error for a mistake gives its column, and the
// nearest names or the allowed range.
func Parse(text string, opts Options) (Event, error) {
	parsed, err := spec.New(pmu.Host(), spec.Options(opts)).Parse(text)
	if err != nil {
		return Event{}, err
	}
	return publish(parsed), nil
}

// Split cuts a list such as "cycles,cpu/event=0xc0,inv=1/" into its specs.
func Split(list string) []string { return spec.Split(list) }

// Default is the event that is sampled when none is named. It works on every
// machine and measures CPU time, whereas cycles at a frequency oversamples
// whatever runs after a CPU has been idle.
const Default = "cpu-clock"

func publish(p *spec.Event) Event {
	e := Event{Spec: p.Spec, Name: p.Name, Description: p.Description, Unit: "count", UnitMask: p.UnitMask, Period: p.Period, parsed: p}
	if p.IsClock() {
		e.Unit, e.Measure = sample.Nanoseconds, sample.CPUTime
	}
	for _, s := range p.Sources {
		e.Sources = append(e.Sources, Source{PMU: s.PMU.Name, Attr: s.Attr, CPUs: slices.Clone(s.PMU.CPUs)})
	}
	return e
}

var errNotParsed = errors.New("events: the Event did not come from Parse")

// Open is perf_event_open, with close-on-exec, for an attr that the caller
// derived from a Source's. For :P it lowers precise_ip until the event opens,
// and for an unprivileged user it leaves out the kernel unless the spec names
// it; attr then holds what was obtained. The error names the event, the cause
// and the cure, and wraps the errno.
func (e Event) Open(attr *unix.PerfEventAttr, pid, cpu int) (fd int, err error) {
	if e.parsed == nil {
		return -1, errNotParsed
	}
	return e.parsed.Open(attr, pid, cpu, -1)
}

// CheckPeriod says why the event cannot be sampled once in period: the table's
// minimum count, or the multiple of 16 that AMD's IBS needs.
func (e Event) CheckPeriod(period uint64) error {
	if e.parsed == nil {
		return errNotParsed
	}
	return e.parsed.CheckPeriod(period)
}

// Trial samples a busy loop, and says why and what to do if the core PMU is
// absent, never counts, or never or no longer interrupts. That takes tens of
// milliseconds on a healthy PMU and under two seconds on a dead one. For an
// event of any other PMU it is nil at once.
func (e Event) Trial() error {
	if e.parsed == nil {
		return errNotParsed
	}
	return e.parsed.Trial()
}
