// Package events turns event specs into perf_event_open attributes.
package events

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"oprof/internal/perfevent"
	"oprof/internal/sample"
)

// Options chooses the event tables. The zero value means this machine's.
type Options struct{ CPUType, EventsDir string }

// Event is a parsed spec.
type Event struct {
	Spec                    string // as it was given
	Name, Description, Unit string
	UnitMask                uint64
	Period                  uint64   // 0: the spec leaves the rate to the caller
	Sources                 []Source // one per PMU: two on a hybrid CPU
}

// Source is an event as one PMU knows it.
type Source struct {
	PMU  string
	Attr unix.PerfEventAttr // type, config*, exclude_*, precise_ip and bp_*
	CPUs []int              // nil: every online CPU
}

// Parse reads one event spec.
func Parse(spec string, _ Options) (Event, error) {
	name, rest, _ := strings.Cut(strings.ToLower(spec), ":")
	e := Event{Spec: spec, Name: name, Description: name, Unit: "count"}
	source := Source{PMU: "software", Attr: unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE}}
	switch name {
	case "cpu-clock":
		e.Unit = sample.Nanoseconds
	case "task-clock":
		e.Unit, source.Attr.Config = sample.Nanoseconds, unix.PERF_COUNT_SW_TASK_CLOCK
	case "page-faults":
		source.Attr.Config = unix.PERF_COUNT_SW_PAGE_FAULTS
	case "context-switches":
		source.Attr.Config = unix.PERF_COUNT_SW_CONTEXT_SWITCHES
	case "dummy":
		source.Attr.Config = unix.PERF_COUNT_SW_DUMMY
	case "cycles":
		source = Source{PMU: "cpu"}
	case "instructions":
		source = Source{PMU: "cpu", Attr: unix.PerfEventAttr{Config: unix.PERF_COUNT_HW_INSTRUCTIONS}}
	default:
		return Event{}, fmt.Errorf("unknown event %q", name)
	}
	if rest == "u" {
		e.Name += ":u"
		source.Attr.Bits |= unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv
	} else if rest != "" {
		var err error
		if e.Period, err = strconv.ParseUint(rest, 0, 63); err != nil {
			return Event{}, fmt.Errorf("event %q: %q is not a count", spec, rest)
		}
	}
	e.Sources = []Source{source}
	return e, nil
}

// Default returns cycles if it works here, else cpu-clock and the reason.
func Default() (e Event, why string) {
	e, _ = Parse("cycles", Options{})
	if err := e.Trial(); err != nil {
		e, _ = Parse("cpu-clock", Options{})
		return e, err.Error()
	}
	return e, ""
}

// Open is perf_event_open with an attr derived from a Source's.
func (e Event) Open(attr *unix.PerfEventAttr, pid, cpu int) (fd int, err error) {
	fd, err = perfevent.Open(attr, pid, cpu, -1)
	if perfevent.Denied(err) {
		attr.Bits |= unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv
		fd, err = perfevent.Open(attr, pid, cpu, -1)
	}
	if errors.Is(err, unix.ENOENT) {
		err = perfevent.Because(err, "this machine has no PMU that counts it; use cpu-clock")
	}
	if err != nil {
		return -1, fmt.Errorf("event %s: %w", e.Name, perfevent.Explain(err))
	}
	return fd, nil
}

// CheckPeriod reports whether the event can be sampled once in period.
func (e Event) CheckPeriod(period uint64) error {
	if period == 0 || period >= 1<<63 {
		return fmt.Errorf("event %s: a period of %d is out of range", e.Name, period)
	}
	return nil
}

// Trial reports why a core PMU cannot sample the event.
func (e Event) Trial() error {
	attr := e.Sources[0].Attr
	if attr.Type != unix.PERF_TYPE_HARDWARE {
		return nil
	}
	fd, err := e.Open(&attr, 0, -1)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}
