package spec

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"oprof/events/pmu"
	"oprof/events/pmu/pmutest"
)

const self, machine = 0, -1

// sample opens a spec for sampling, and returns the attributes obtained.
func sample(t *testing.T, r *Resolver, spec string, pid int, change func(*attr)) (attr, error) {
	t.Helper()
	e := parse(t, r, spec)
	a := e.Sources[0].Attr
	a.Sample = 160_000
	if change != nil {
		change(&a)
	}
	fd, err := e.Open(&a, pid, 0, -1)
	if err == nil {
		unix.Close(fd)
	}
	a.Sample = 0
	return a, err
}

func TestOpenWritesBackWhatItObtained(t *testing.T) {
	for _, c := range []struct {
		f    *pmutest.Fixture
		spec string
		want attr
	}{
		{pmutest.Intel(0x5e, 3), "cycles:P", attr{Bits: p1 | p2}},
		{pmutest.Intel(0x5e, 3), "branches:P", attr{Config: 4, Bits: p2}},
		{pmutest.Intel(0x5e, 0), "cycles:P", attr{}},
		{pmutest.Intel(0x5e, 3).Unprivileged(), "cycles", attr{Bits: userOnly}},
		{pmutest.Intel(0x5e, 3).Unprivileged(), "branches:P", attr{Config: 4, Bits: userOnly | p2}},
		{pmutest.Zen(0x19, 1, true).Unprivileged(), "cycles:P", attr{Ext2: 1, Bits: userOnly | p2}},
		{pmutest.Zen(0x19, 1, false).Unprivileged(), "cycles:P", attr{Bits: userOnly}},
	} {
		got, err := sample(t, on(c.f), c.spec, self, nil)
		if diff := cmp.Diff(c.want, got); err != nil || diff != "" {
			t.Errorf("%s: %v %s", c.spec, err, diff)
		}
	}
	got, _ := sample(t, on(pmutest.NoPMU().Unprivileged()), "cpu-clock", self, func(a *attr) { a.Sample_type = unix.PERF_SAMPLE_CALLCHAIN })
	if got.Bits != userOnly|unix.PerfBitExcludeCallchainKernel {
		t.Errorf("a user's event asks for kernel call chains: %#x", got.Bits)
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	missing := pmutest.Intel(0x5e, 3)
	missing.Refuse = func(*attr, int, int) unix.Errno { return unix.ENOENT }
	tooFast := pmutest.Intel(0x5e, 3).Write("proc/sys/kernel/perf_event_max_sample_rate", "250")
	tooFast.Refuse = func(*attr, int, int) unix.Errno { return unix.EINVAL }
	for _, c := range []struct {
		r     *Resolver
		spec  string
		pid   int
		errno unix.Errno
		says  string
	}{
		{on(pmutest.NoPMU()), "cycles", self, unix.ENOENT, "virtual machine, and the hypervisor offers none; use cpu-clock"},
		{on(pmutest.NoPMU()), "RETIRED_INSTRUCTIONS", self, unix.ENOENT, "no hardware PMU"},
		{on(pmutest.NoPMU()), "msr/tsc/", machine, unix.EINVAL, "can count it but not sample it"},
		{on(pmutest.NoPMU()), "l2c_310/drreq/", machine, unix.ENOENT, "CONFIG_CACHE_L2X0_PMU"},
		{on(pmutest.Pentium()), "DATA_READ", self, unix.ENOENT, "no driver for the Pentium"},
		{forType("i386/p5"), "DATA_READ", self, unix.ENOENT, "explained but not opened"},
		{forType("arm/armv7-ca9"), "CO_LF_MISS", self, unix.ENOENT, "another CPU"},
		{on(pmutest.PentiumIIIWithoutAPIC()), "cycles", self, unix.EOPNOTSUPP, "no local APIC"},
		{on(pmutest.CortexA9()), "cycles:u", self, unix.EINVAL, "cannot tell user from kernel"},
		{on(pmutest.CortexA9().Unprivileged()), "cycles", self, unix.EACCES, "will not count it in user mode alone"},
		{on(pmutest.CortexA9()), "l2c_310/drreq/", machine, unix.EINVAL, "--count"},
		{on(pmutest.CortexA9()), "l2c_310/drreq/", self, unix.EINVAL, "knows nothing of tasks"},
		{skylake(), "branches:ppp", self, unix.EINVAL, "precise level 3"},
		{on(pmutest.Intel(0x5e, 3).Unprivileged()), "cycles:k", self, unix.EACCES, "PERFMON"},
		{on(pmutest.Intel(0x5e, 3).Unprivileged()), "cycles:100000:0:1:1", self, unix.EACCES, "PERFMON"},
		{on(missing), "bus-cycles", self, unix.ENOENT, "does not have this event"},
		{on(tooFast), "cycles", self, unix.EINVAL, "perf_event_max_sample_rate, which is 250"},
	} {
		_, err := sample(t, c.r, c.spec, c.pid, func(a *attr) { a.Sample, a.Bits = 999, a.Bits|unix.PerfBitFreq })
		wantError(t, err, "event "+parse(t, c.r, c.spec).Name+": ", c.says)
		if !errors.Is(err, c.errno) {
			t.Errorf("%s: %v does not wrap %v", c.spec, err, c.errno)
		}
	}
}

func TestTrialWhereSamplingIsRefused(t *testing.T) {
	for f, want := range map[*pmutest.Fixture]pmu.Code{pmutest.NoPMU(): pmu.Absent, pmutest.PentiumIIIWithoutAPIC(): pmu.NeverInterrupts} {
		for _, spec := range []string{"cycles", "branches:u"} {
			if v, _ := errors.AsType[pmu.Verdict](parse(t, on(f), spec).Trial()); v.Code != want {
				t.Errorf("%s: the verdict is %+v, want %s", spec, v, want)
			}
		}
		if err := parse(t, on(f), "page-faults").Trial(); err != nil {
			t.Errorf("a software event needs no PMU: %v", err)
		}
	}
}

func TestCheckPeriod(t *testing.T) {
	zen := on(pmutest.Zen(0x19, 1, false))
	wantError(t, parse(t, zen, "cycles:pp").CheckPeriod(100_001), "multiple of 16")
	wantError(t, parse(t, forType("ppro"), "INST_RETIRED").CheckPeriod(5999), "minimum of 6000")
	wantError(t, parse(t, zen, "page-faults").CheckPeriod(0), "out of range")
	if err := errors.Join(parse(t, zen, "cycles").CheckPeriod(100_001), parse(t, zen, "cycles:pp").CheckPeriod(100_000)); err != nil {
		t.Error(err)
	}
}
