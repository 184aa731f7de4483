package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"oprof/events"
	"oprof/events/internal/pmu"
	"oprof/events/internal/pmu/pmutest"
	"oprof/internal/testenv"
)

func resolver(f *pmutest.Fixture) *events.Resolver {
	return events.NewResolverOn(f.Machine(), events.Options{})
}

func want(t *testing.T, got Check, status Status, code string, says ...string) {
	t.Helper()
	if got.Status != status || got.Code != code {
		t.Errorf("want %s with code %s, got %+v", status, code, got)
	}
	for _, phrase := range says {
		if !strings.Contains(got.Detail+"; "+got.Fix, phrase) {
			t.Errorf("%+v does not say %q", got, phrase)
		}
	}
}

func TestPMUsThatRefuseToSample(t *testing.T) {
	check := func(f *pmutest.Fixture) Check { return checkPMU(resolver(f), events.Event.Try) }
	want(t, check(pmutest.NoPMU()), Warning, "absent", "virtual machine", "cpu-clock")
	want(t, check(pmutest.Pentium()), Warning, "absent", "no driver for the Pentium")
	want(t, check(pmutest.PentiumIIIWithoutAPIC()), Warning, "never-interrupts", "local APIC", "lapic")
	want(t, check(pmutest.CortexA9().Unprivileged()), Warning, "denied", "user mode alone")
}

// The first core's interrupt is often the only one that a board gets right.
func TestOneDeadCPU(t *testing.T) {
	r := resolver(pmutest.CortexA9())
	cpus := r.Machine().Cores()[0].AllowedCPUs()
	if len(cpus) < 2 {
		testenv.Missing(t, "the test needs two CPUs")
	}
	codes := map[int]pmu.Code{}
	try := func(_ events.Event, s events.Source, cpu int, _ uint64) (pmu.Verdict, error) {
		code, faulty := codes[cpu]
		if !faulty {
			code = pmu.OK
		}
		return r.Machine().Diagnose(r.Machine().Cores()[0], code, pmu.Progress{}), nil
	}
	want(t, checkPMU(r, try), OK, "ok", "armv7_cortex_a9 counts and interrupts")
	codes[cpus[0]] = pmu.Throttled
	want(t, checkPMU(r, try), Warning, "throttled", "perf_event_max_sample_rate")
	codes[cpus[1]] = pmu.NeverInterrupts
	want(t, checkPMU(r, try), Warning, "never-interrupts", "on CPU ", "CTI")
}

func TestModes(t *testing.T) {
	want(t, checkModes(resolver(pmutest.CortexA9()), pmu.NeverCounts), Warning, "no-mode-filter", "cannot tell user from kernel")
	want(t, checkModes(resolver(pmutest.AlderLake()), pmu.OK), OK, "ok")
	want(t, checkModes(resolver(pmutest.NoPMU()), pmu.Absent), Skipped, "skipped")
}

func TestPrecise(t *testing.T) {
	for f, says := range map[*pmutest.Fixture]string{pmutest.Intel(0x5e, 3): ":ppp;", pmutest.Intel(0x1c, 2): ":pp;", pmutest.Zen(0x19, 1, false): ":pp;"} {
		want(t, checkPrecise(resolver(f), pmu.OK), OK, "ok", says)
	}
	want(t, checkPrecise(resolver(pmutest.BigLittle()), pmu.OK), OK, "imprecise")
}

func TestPrivileges(t *testing.T) {
	want(t, checkPrivileges(resolver(pmutest.NoPMU())), OK, "ok")
	want(t, checkPrivileges(resolver(pmutest.NoPMU().Unprivileged())), Warning, "user-only", "PERFMON")
}

func TestRate(t *testing.T) {
	want(t, checkRate(pmutest.NoPMU().Machine()), OK, "ok", "100000")
	want(t, checkRate(pmutest.NoPMU().Write("proc/sys/kernel/perf_event_max_sample_rate", "250").Machine()), Warning, "throttled", "only 250")
}

func TestKernelSymbols(t *testing.T) {
	m := pmutest.NoPMU().Write("proc/sys/kernel/kptr_restrict", "2").Machine()
	path := filepath.Join(t.TempDir(), "kallsyms")
	want(t, checkKernelSymbols(m, path), Warning, "absent", "CONFIG_KALLSYMS")
	for address, code := range map[string]string{"ffffffff81000000": "ok", "0000000000000000": "hidden"} {
		if err := os.WriteFile(path, []byte("0000000000000000 A fixed_percpu_data\n"+address+" T _stext\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := checkKernelSymbols(m, path); got.Code != code || (code == "hidden") != strings.Contains(got.Fix, "kptr_restrict to 1") {
			t.Errorf("with _stext at %s: %+v", address, got)
		}
	}
}

func TestTracepoints(t *testing.T) {
	want(t, checkTracepoints(resolver(pmutest.NoPMU())), Warning, "unavailable", "mount -t tracefs")
	want(t, checkTracepoints(resolver(pmutest.NoPMU().WithTracepoints())), OK, "ok", "2 tracepoints")
}
