package stat

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"oprof/events/counter"
	"oprof/events/spec"
)

// Report is the counts of a whole run or of one interval. It is what
// "oprof stat --json" prints.
type Report struct {
	Subject string `json:"subject"`
	// Time is when the report ends, from the start; Elapsed is how long it covers.
	Time    time.Duration `json:"time_ns"`
	Elapsed time.Duration `json:"elapsed_ns"`
	Events  []Row         `json:"events"`

	// Warnings are the reasons to doubt a count.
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

	event *spec.Event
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

func figure(v counter.Value) Figure {
	return Figure{Count: v.Estimate, Raw: v.Count, Enabled: v.Enabled, Running: v.Running, Share: v.Share()}
}

// starved reports whether the event never had a counter, so that its zero says nothing.
func (f Figure) starved() bool { return f.Running == 0 && f.Enabled > 0 }

func (cfg *Config) report(totals []counter.Total, at, elapsed time.Duration) *Report {
	r := &Report{Subject: cfg.subject(), Time: at, Elapsed: elapsed}
	places := make([]map[counter.Place]counter.Value, len(totals))
	for i, t := range totals {
		places[i] = cfg.regroup(t.ByPlace)
	}
	for i, t := range totals {
		e := t.Event
		row := Row{Name: e.Name, Spec: e.Spec, Figure: figure(t.Value), UserOnly: t.UserOnly, WholeMachine: e.Sources[0].PMU.Shared && !cfg.Machine, event: e}
		row.Value, row.Unit = row.scaled(row.Count)
		row.Metric = metric(totals, i, elapsed, func(j int) counter.Value { return totals[j].Value })
		for _, place := range slices.SortedFunc(maps.Keys(places[i]), func(a, b counter.Place) int { return cmp.Or(a.Thread-b.Thread, a.CPU-b.CPU) }) {
			part := Part{CPU: known(place.CPU), Thread: known(place.Thread), Figure: figure(places[i][place])}
			part.Metric = metric(totals, i, elapsed, func(j int) counter.Value { return places[j][place] })
			row.Parts = append(row.Parts, part)
		}
		r.Events = append(r.Events, row)
		if warning := row.doubt(); warning != "" && !slices.Contains(r.Warnings, warning) {
			r.Warnings = append(r.Warnings, warning)
		}
	}
	return r
}

func known(id int) *int {
	if id == counter.Any {
		return nil
	}
	return &id
}

// regroup merges the places that the user did not ask to tell apart.
func (cfg *Config) regroup(values map[counter.Place]counter.Value) map[counter.Place]counter.Value {
	merged := map[counter.Place]counter.Value{}
	for place, value := range values {
		if !cfg.PerCPU {
			place.CPU = counter.Any
		}
		if !cfg.PerThread {
			place.Thread = counter.Any
		}
		merged[place] = merged[place].Add(value)
	}
	delete(merged, counter.Place{Thread: counter.Any, CPU: counter.Any})
	return merged
}

// scaled returns a count in the event's own unit, if it has one.
func (r *Row) scaled(count uint64) (float64, string) {
	switch {
	case r.event.IsClock():
		return float64(count) / float64(time.Millisecond), "ms"
	case r.event.Scale != 0:
		return float64(count) * r.event.Scale, cmp.Or(r.event.ScaleUnit, "units")
	}
	return 0, ""
}

func (r *Row) doubt() string {
	role := r.event.Role
	unfiltered := r.event.Sources[0].Attr.Bits&(unix.PerfBitExcludeUser|unix.PerfBitExcludeHost) == 0
	switch {
	case r.starved():
		return r.Name + " never had a counter: count for longer, make its group smaller, or free one with 'sysctl kernel.nmi_watchdog=0'"
	case (role == "cycles" || role == "instructions") && unfiltered && !r.UserOnly && r.Raw == 0 && r.Running > 0:
		return r.Name + " stayed at 0 while code ran, so the PMU is not counting it; 'oprof doctor' says more"
	case r.UserOnly:
		return "events marked :u leave out the kernel, where context switches and tracepoints happen; to include it, run as root or set kernel.perf_event_paranoid to 1"
	}
	return ""
}

// metric relates event i to the one that gives it meaning, if that was counted
// in the same modes, and else to the time.
func metric(totals []counter.Total, i int, elapsed time.Duration, value func(int) counter.Value) *Metric {
	e, own := totals[i].Event, value(i)
	if own.Running == 0 {
		return nil
	}
	count := float64(own.Estimate)
	per := func(role string, factor float64, unit string) *Metric {
		for j, other := range totals {
			const modes = unix.PerfBitExcludeUser | unix.PerfBitExcludeKernel
			a, b := e.Sources[0], other.Event.Sources[0]
			alike := a.Attr.Bits&modes == b.Attr.Bits&modes && a.PMU.Name == b.PMU.Name && len(e.Sources) == len(other.Event.Sources)
			if base := value(j).Estimate; other.Event.Role == role && base > 0 && (alike || other.Event.IsClock()) {
				return &Metric{factor * count / float64(base), unit}
			}
		}
		return nil
	}
	percentOf := func(role string) *Metric { return per(role, 100, "% of "+role) }
	var m *Metric
	switch role := e.Role; {
	case e.IsClock():
		m = &Metric{count / float64(elapsed), "CPUs"}
	case role == "cycles":
		m = cmp.Or(per("task-clock", 1, "GHz"), per("cpu-clock", 1, "GHz"))
	case role == "instructions":
		m = per("cycles", 1, "instructions per cycle")
	case role == "branch-misses":
		m = percentOf("branches")
	case role == "cache-misses":
		m = percentOf("cache-references")
	case strings.HasPrefix(role, "stalled-"):
		m = percentOf("cycles")
	case strings.HasSuffix(role, "-misses"):
		stem := strings.TrimSuffix(role, "-misses")
		m = cmp.Or(percentOf(stem+"s"), percentOf(stem+"es"))
	case e.Scale != 0:
		m = &Metric{count * e.Scale / elapsed.Seconds(), fmt.Sprintf("%s per second", e.ScaleUnit)}
	}
	return cmp.Or(m, &Metric{count / elapsed.Seconds(), "per second"})
}
