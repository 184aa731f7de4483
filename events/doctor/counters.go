package doctor

import (
	"fmt"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/events"
	"oprof/events/internal/pmu"
)

// The PMU's trial is longer than that of "oprof start", to catch more of the
// interrupts that stop after a while.
const (
	clockSamples = 10
	pmuSamples   = 100
)

func checkClock(r *events.Resolver) Check {
	clock, err := r.Parse("cpu-clock")
	var verdict pmu.Verdict
	if err == nil {
		verdict, err = clock.Try(clock.Sources[0], -1, clockSamples)
	}
	switch {
	case err != nil:
		return Check{Status: Failed, Code: "refused", Detail: err.Error()}
	case !verdict.Code.Samples():
		return Check{
			Status: Failed, Code: "silent", Detail: "cpu-clock opens but gives no samples",
			Fix: "use a kernel with CONFIG_HIGH_RES_TIMERS, outside any sandbox that emulates system calls",
		}
	}
	return fine("cpu-clock gives samples")
}

// trial is [events.Event.Try].
type trial func(e events.Event, s events.Source, cpu int, want uint64) (pmu.Verdict, error)

// checkPMU tries every CPU, since a wrong interrupt often spares the first.
func checkPMU(r *events.Resolver, try trial) Check {
	cycles, err := r.Parse("cycles")
	if err != nil {
		return warning("refused", err.Error(), "")
	}
	type outcome struct {
		source  events.Source
		cpu     int
		verdict pmu.Verdict
	}
	var outcomes []outcome
	var names []string
	for _, s := range cycles.Sources {
		names = append(names, s.PMU)
		for _, cpu := range s.AllowedCPUs() {
			outcomes = append(outcomes, outcome{source: s, cpu: cpu})
		}
	}
	if outcomes == nil {
		outcomes = []outcome{{source: cycles.Sources[0], cpu: -1}}
	}
	var trials errgroup.Group
	trials.SetLimit(runtime.GOMAXPROCS(0))
	for i := range outcomes {
		o := &outcomes[i]
		trials.Go(func() (err error) {
			o.verdict, err = try(cycles, o.source, o.cpu, pmuSamples)
			return err
		})
	}
	if err := trials.Wait(); perf.Denied(err) {
		return warning(string(pmu.Denied), err.Error(), "run as root")
	} else if err != nil {
		return warning("refused", err.Error(), "use cpu-clock")
	}

	// A dead CPU matters more than a throttled one.
	worst := slices.IndexFunc(outcomes, func(o outcome) bool { return !o.verdict.Code.Samples() })
	if worst < 0 {
		worst = max(0, slices.IndexFunc(outcomes, func(o outcome) bool { return o.verdict.Code != pmu.OK }))
	}
	v := outcomes[worst].verdict
	var cpus []int
	for _, o := range outcomes {
		if o.verdict.Code == v.Code {
			cpus = append(cpus, o.cpu)
		}
	}
	slices.Sort(cpus)
	switch {
	case v.Code == pmu.OK:
		return fine("%s counts and interrupts on CPU %s", strings.Join(names, " and "), perf.FormatCPUList(cpus))
	case len(cpus) < len(outcomes):
		v.Cause = fmt.Sprintf("on CPU %s, %s", perf.FormatCPUList(cpus), v.Cause)
	}
	return warning(string(v.Code), v.Cause, v.Fix)
}

func checkModes(r *events.Resolver, state pmu.Code) Check {
	if state == pmu.Absent || state == pmu.Denied {
		return skipped("there is no PMU to try")
	}
	user, err := r.Parse("cycles:u")
	if err == nil {
		err = user.Probe()
	}
	if err != nil {
		return warning("no-mode-filter", "the PMU cannot tell user from kernel",
			"leave out :u and :k, and run as root, since every count includes the kernel; "+
				"reports still tell the samples apart by address")
	}
	return fine("user and kernel can be counted apart")
}

func checkPrecise(r *events.Resolver, state pmu.Code) Check {
	if !state.Samples() {
		return skipped("it needs a PMU that gives samples")
	}
	best, err := r.Parse("cycles:P")
	if err != nil {
		return warning("imprecise", err.Error(), "")
	}
	s := best.Sources[0]
	s.Attr.Sample = pmu.TrialPeriod
	s.Attr.Bits |= unix.PerfBitDisabled
	pid, cpu := 0, -1
	if allowed := s.AllowedCPUs(); perf.Privileged() && allowed != nil {
		pid, cpu = -1, allowed[0] // Older kernels offer IBS only for a whole CPU.
	}
	fd, err := best.Open(&s.Attr, pid, cpu)
	if err != nil {
		return warning("imprecise", err.Error(), "")
	}
	unix.Close(fd)
	if level := perf.Precise(&s.Attr); level > 0 {
		return fine("cycles can be sampled precisely, up to :%s", strings.Repeat("p", int(level)))
	}
	return Check{
		Status: OK, Code: "imprecise",
		Detail: "there is no precise sampling here, so a sample lands some instructions after its cause",
	}
}

// recordRate is the default of "oprof record".
const recordRate = 999

func checkRate(m *pmu.Machine) Check {
	rate, ok := m.Sysctl("perf_event_max_sample_rate")
	switch {
	case !ok:
		return skipped("the kernel does not show its limit")
	case rate <= recordRate:
		detail := fmt.Sprintf("the kernel allows only %d samples a second; it lowers that limit itself "+
			"when interrupts take long, and the default rates then keep to half of it", rate)
		return warning(string(pmu.Throttled), detail,
			"keep -F below that, or raise kernel.perf_event_max_sample_rate and kernel.perf_cpu_time_max_percent")
	}
	return fine("the kernel allows %d samples a second on each CPU", rate)
}
