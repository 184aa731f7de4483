package doctor

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"oprof/collector"
	"oprof/collector/live"
	"oprof/collector/perf"
	"oprof/events"
	"oprof/events/internal/pmu"
	"oprof/internal/kallsyms"
)

// checkPrivileges opens events of growing reach until one is refused.
func checkPrivileges(r *events.Resolver) Check {
	cpus, err := perf.OnlineCPUs()
	if err != nil {
		return Check{Status: Failed, Code: "no-sysfs", Detail: err.Error(), Fix: "mount /sys"}
	}
	for _, step := range []struct {
		spec     string
		pid, cpu int
		refusal  Check
	}{
		{"cpu-clock:u", 0, -1, Check{Status: Failed, Code: "denied", Detail: "this user may not open any event"}},
		{"cpu-clock:uk", 0, -1, warning("user-only", "this user can profile only their own processes, in user mode", "")},
		{"cpu-clock:uk", -1, cpus[0], warning("own-processes", "this user can profile only their own processes", "")},
	} {
		e, err := r.Parse(step.spec)
		var fd int
		if err == nil {
			fd, err = e.Open(&e.Sources[0].Attr, step.pid, step.cpu)
		}
		if err != nil {
			step.refusal.Fix = errors.Unwrap(err).Error()
			return step.refusal
		}
		unix.Close(fd)
	}
	return fine("the whole machine can be sampled, the kernel included")
}

// noImages tells a collector that every file is kept already, so that it copies none.
type noImages struct{}

func (noImages) Has(string) bool               { return true }
func (noImages) Read(string, int64) []byte     { return nil }
func (noImages) KeepFile(_ string, f *os.File) { f.Close() }
func (noImages) Keep(string, io.Reader) error  { return nil }
func (noImages) Append(string, []byte) error   { return nil }

// checkCollector starts a real collector for a moment, and asks what it chose.
func checkCollector(access Check) Check {
	if access.Status == Failed {
		return skipped("it needs perf events")
	}
	clock, err := events.Parse(events.Default, events.Options{})
	cfg := collector.Config{Cache: noImages{}}
	cfg.Config = live.Config{Events: []events.Event{clock}, Frequency: 1, Depth: 128}
	if access.Status != OK {
		cfg.PID = os.Getpid()
	}
	var c *collector.Collector
	if err == nil {
		c, err = collector.Start(cfg)
	}
	if err != nil {
		return warning("no-collector", "sampling does not start: "+err.Error(), "")
	}
	status := c.Status()
	c.Stop()
	if status.Unwinder == string(live.UnwindBPF) {
		return fine("the eBPF unwinder loads and attaches")
	}
	return warning("unavailable",
		fmt.Sprintf("stacks are unwound without eBPF (%s): %s", status.Unwinder, status.UnwinderReason),
		"none is needed, but eBPF is cheaper and follows deeper stacks; "+
			"it takes root (or CAP_BPF and CAP_PERFMON) and a 64-bit Linux 5.17 or later with CONFIG_DEBUG_INFO_BTF")
}

func checkKernelSymbols(m *pmu.Machine, path string) Check {
	f, err := os.Open(path)
	if err != nil {
		return warning("absent", "kernel frames will have no names: "+err.Error(),
			"use a kernel with CONFIG_KALLSYMS, and do not mask /proc/kallsyms in a container")
	}
	defer f.Close()
	if kallsyms.Check(f) == nil {
		return fine("kernel functions can be named")
	}
	restrict, _ := m.Sysctl("kptr_restrict")
	fix := "run as root or with CAP_SYSLOG, or set kernel.kptr_restrict to 0 and kernel.perf_event_paranoid to 1"
	if restrict >= 2 {
		fix = "set kernel.kptr_restrict to 1, and run as root or with CAP_SYSLOG"
	}
	return warning("hidden", fmt.Sprintf("the kernel hides its addresses (kernel.kptr_restrict is %d), "+
		"so its frames will be one [kernel] row", restrict), fix)
}

func checkTracepoints(r *events.Resolver) Check {
	names, err := r.Tracepoints()
	if err != nil {
		return warning("unavailable", "tracepoints cannot be used; nothing else needs them", err.Error())
	}
	return fine("%d tracepoints can be used", len(names))
}
