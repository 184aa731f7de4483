// Package doctor tries out each thing that profiling depends on, and says why
// it does not work and what to do about it.
package doctor

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"oprof/events"
	"oprof/events/internal/pmu"
	"oprof/internal/kallsyms"
	"oprof/internal/printable"
)

// Status is how much a finding matters.
type Status string

// A Warning costs some feature; after a failure, nothing can be sampled.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Failed  Status = "failed"
	Skipped Status = "skipped"
)

// Check is one finding. Name and Code are for scripts, and do not change.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Code   string `json:"code"`
	Detail string `json:"detail"`
	Fix    string `json:"cure,omitempty"`
}

func fine(format string, args ...any) Check {
	return Check{Status: OK, Code: "ok", Detail: fmt.Sprintf(format, args...)}
}

func skipped(why string) Check { return Check{Status: Skipped, Code: "skipped", Detail: why} }

func warning(code, detail, fix string) Check {
	return Check{Status: Warning, Code: code, Detail: detail, Fix: fix}
}

// Report is all the findings.
type Report struct {
	Kernel  string `json:"kernel"`
	CPU     string `json:"cpu"`
	CPUType string `json:"cpu_type"`
	// DefaultEvent is what would be sampled; it is empty if that does not work.
	DefaultEvent string  `json:"default_event"`
	Checks       []Check `json:"checks"`
}

// Examine tries out the machine that the program runs on.
func Examine() *Report {
	r := events.NewResolver(events.Options{})
	model, _ := r.Model() // Only a table of the user's can fail to load.
	var name unix.Utsname
	_ = unix.Uname(&name)
	report := &Report{
		Kernel:  unix.ByteSliceToString(name.Release[:]),
		CPU:     cmp.Or(r.Machine().CPU(nil).Name, model.Title),
		CPUType: model.Type,
	}
	add := func(name string, c Check) Check {
		c.Name = name
		report.Checks = append(report.Checks, c)
		return c
	}

	access := add("privileges", checkPrivileges(r))
	if add("clock", checkClock(r)).Status == OK {
		report.DefaultEvent = events.Default
	}
	counters := add("pmu", checkPMU(r, events.Event.Try))
	add("pmu-modes", checkModes(r, pmu.Code(counters.Code)))
	add("precise", checkPrecise(r, pmu.Code(counters.Code)))
	add("sample-rate", checkRate(r.Machine()))
	add("bpf", checkCollector(access))
	add("kernel-symbols", checkKernelSymbols(r.Machine(), kallsyms.Path))
	add("tracepoints", checkTracepoints(r))
	return report
}

// CanSample reports whether the default event or the PMU gives samples.
func (r *Report) CanSample() bool {
	return r.DefaultEvent != "" || slices.ContainsFunc(r.Checks, func(c Check) bool {
		return c.Name == "pmu" && pmu.Code(c.Code).Samples()
	})
}

// WriteText prints a line for each check, and one for its fix.
func (r *Report) WriteText(w io.Writer) error {
	var b strings.Builder
	fmt.Fprintf(&b, "%s (%s), Linux %s\n\n", printable.Text(r.CPU), r.CPUType, printable.Text(r.Kernel))
	for _, c := range r.Checks {
		fmt.Fprintf(&b, "%-8s %-15s %s\n", c.Status, c.Name, printable.Text(c.Detail))
		if c.Fix != "" {
			fmt.Fprintf(&b, "%-8s %-15s fix: %s\n", "", "", printable.Text(c.Fix))
		}
	}
	if r.DefaultEvent != "" {
		fmt.Fprintf(&b, "\nThe default event is %s.\n", r.DefaultEvent)
	}
	_, err := io.WriteString(w, b.String())
	return err
}
