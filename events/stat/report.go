package stat

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"oprof/events"
	"oprof/internal/sample"
)

// Report is the counts of a whole run or of one interval. It is what
// "oprof stat --json" prints.
type Report struct {
	Subject string `json:"subject"`
	// Time is when the report ends, from the start; Elapsed is how long it covers.
	Time    time.Duration `json:"time_ns"`
	Elapsed time.Duration `json:"elapsed_ns"`
	Events  []Row         `json:"events"`

	// Warnings are the reasons not to trust a count.
	Warnings []string `json:"warnings,omitempty"`
}

// Row is one event's count.
type Row struct {
	Name string `json:"name"`
	Spec string `json:"spec"`
	Figure
	// Value is Count in Unit, for the clocks and for events that the kernel scales.
	Value float64 `json:"value,omitempty"`
	Unit  string  `json:"unit,omitempty"`
	// UserOnly is set if the kernel was left out for want of privilege.
	UserOnly bool `json:"user_only,omitempty"`
	// WholeMachine is set if the event's PMU knows nothing of tasks.
	WholeMachine bool   `json:"whole_machine,omitempty"`
	Parts        []Part `json:"parts,omitempty"`

	event events.Event
}

// Part is an event's count on one CPU, in one thread, or both.
type Part struct {
	CPU    *int `json:"cpu,omitempty"`
	Thread *int `json:"tid,omitempty"`
	Figure
}

// Figure is a count, corrected for multiplexing.
type Figure struct {
	Count   uint64  `json:"count"`
	Raw     uint64  `json:"raw_count"`
	Enabled uint64  `json:"enabled_ns"`
	Running uint64  `json:"running_ns"`
	Share   float64 `json:"share"` // Running over Enabled
	Metric  *Metric `json:"metric,omitempty"`
}

// Metric is a ratio derived from a count.
type Metric struct {
	Value float64 `json:"value"`
	Unit  string  `json:"unit"`
}

func figure(v events.Value) Figure {
	return Figure{Count: v.Estimate, Raw: v.Count, Enabled: v.Enabled, Running: v.Running, Share: v.Share()}
}

// starved reports whether the event never had a counter, so that its zero says nothing.
func (f Figure) starved() bool { return f.Running == 0 && f.Enabled > 0 }

func (cfg *Config) report(totals []events.Total, at, elapsed time.Duration) *Report {
	r := &Report{Subject: cfg.subject(), Time: at, Elapsed: elapsed}
	scopes := make([]map[events.Scope]events.Value, len(totals))
	for i, t := range totals {
		scopes[i] = cfg.regroup(t.ByScope)
	}
	for i, t := range totals {
		e := t.Event
		row := Row{
			Name: e.Name, Spec: e.Spec, Figure: figure(t.Value), UserOnly: t.UserOnly,
			WholeMachine: e.WholeMachine() && !cfg.Machine, event: e,
		}
		row.Value, row.Unit = row.scaled(row.Count)
		row.Metric = metric(totals, i, elapsed, func(j int) events.Value { return totals[j].Value })
		for _, scope := range slices.SortedFunc(maps.Keys(scopes[i]), compareScopes) {
			part := Part{CPU: known(scope.CPU), Thread: known(scope.Thread), Figure: figure(scopes[i][scope])}
			part.Metric = metric(totals, i, elapsed, func(j int) events.Value { return scopes[j][scope] })
			row.Parts = append(row.Parts, part)
		}
		r.Events = append(r.Events, row)
		if warning := row.warning(); warning != "" && !slices.Contains(r.Warnings, warning) {
			r.Warnings = append(r.Warnings, warning)
		}
	}
	return r
}

func compareScopes(a, b events.Scope) int { return cmp.Or(a.Thread-b.Thread, a.CPU-b.CPU) }

func known(id int) *int {
	if id == events.Any {
		return nil
	}
	return &id
}

// regroup merges the scopes that the user did not ask to tell apart.
func (cfg *Config) regroup(values map[events.Scope]events.Value) map[events.Scope]events.Value {
	merged := map[events.Scope]events.Value{}
	for scope, value := range values {
		if !cfg.PerCPU {
			scope.CPU = events.Any
		}
		if !cfg.PerThread {
			scope.Thread = events.Any
		}
		merged[scope] = merged[scope].Add(value)
	}
	delete(merged, events.Scope{Thread: events.Any, CPU: events.Any})
	return merged
}

// scaled returns a count in the event's own unit, if it has one.
func (r *Row) scaled(count uint64) (float64, string) {
	switch {
	case r.event.Measure == sample.CPUTime:
		return float64(count) / float64(time.Millisecond), "ms"
	case r.event.Scale != 0:
		return float64(count) * r.event.Scale, cmp.Or(r.event.ScaleUnit, "units")
	}
	return 0, ""
}

func (r *Row) warning() string {
	name := r.event.Generic
	unfiltered := r.event.Sources[0].Attr.Bits&(unix.PerfBitExcludeUser|unix.PerfBitExcludeHost) == 0
	switch {
	case r.starved():
		return r.Name + " never had a counter: " +
			"count for longer, make its group smaller, or free one with 'sysctl kernel.nmi_watchdog=0'"
	case (name == "cycles" || name == "instructions") && unfiltered && !r.UserOnly && r.Raw == 0 && r.Running > 0:
		return r.Name + " stayed at 0 while code ran, so the PMU is not counting it; 'oprof doctor' says more"
	case r.UserOnly:
		return "events marked :u leave out the kernel, where context switches and tracepoints happen; " +
			"to include it, run as root or set kernel.perf_event_paranoid to 1"
	}
	return ""
}

// metric relates event i to the one that gives it meaning, if that was counted
// in the same modes, and else to the time.
func metric(totals []events.Total, i int, elapsed time.Duration, value func(int) events.Value) *Metric {
	e, own := totals[i].Event, value(i)
	if own.Running == 0 {
		return nil
	}
	count := float64(own.Estimate)
	per := func(name string, factor float64, unit string) *Metric {
		for j, other := range totals {
			const modes = unix.PerfBitExcludeUser | unix.PerfBitExcludeKernel
			a, b := e.Sources[0], other.Event.Sources[0]
			alike := a.Attr.Bits&modes == b.Attr.Bits&modes && a.PMU == b.PMU &&
				len(e.Sources) == len(other.Event.Sources)
			base := value(j).Estimate
			if other.Event.Generic == name && base > 0 && (alike || other.Event.Measure == sample.CPUTime) {
				return &Metric{factor * count / float64(base), unit}
			}
		}
		return nil
	}
	percentOf := func(name string) *Metric { return per(name, 100, "% of "+name) }
	var m *Metric
	switch name := e.Generic; {
	case e.Measure == sample.CPUTime:
		m = &Metric{count / float64(elapsed), "CPUs"}
	case name == "cycles":
		m = cmp.Or(per("task-clock", 1, "GHz"), per("cpu-clock", 1, "GHz"))
	case name == "instructions":
		m = per("cycles", 1, "instructions per cycle")
	case name == "branch-misses":
		m = percentOf("branches")
	case name == "cache-misses":
		m = percentOf("cache-references")
	case strings.HasPrefix(name, "stalled-"):
		m = percentOf("cycles")
	case strings.HasSuffix(name, "-misses"):
		stem := strings.TrimSuffix(name, "-misses")
		m = cmp.Or(percentOf(stem+"s"), percentOf(stem+"es"))
	case e.Scale != 0:
		m = &Metric{count * e.Scale / elapsed.Seconds(), fmt.Sprintf("%s per second", e.ScaleUnit)}
	}
	return cmp.Or(m, &Metric{count / elapsed.Seconds(), "per second"})
}
