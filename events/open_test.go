package events

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"oprof/events/internal/pmu"
	"oprof/events/internal/pmu/pmutest"
)

const self, machine = 0, -1

// openSampling opens a spec for sampling, and returns the attributes obtained.
func openSampling(t *testing.T, r *Resolver, spec string, pid int, change func(*attr)) (attr, error) {
	t.Helper()
	e := parse(t, r, spec)
	a := e.Sources[0].Attr
	a.Sample = 160_000
	if change != nil {
		change(&a)
	}
	fd, err := e.Open(&a, pid, 0)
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
		got, err := openSampling(t, on(c.f), c.spec, self, nil)
		if diff := cmp.Diff(c.want, got); err != nil || diff != "" {
			t.Errorf("%s: %v %s", c.spec, err, diff)
		}
	}
	got, _ := openSampling(t, on(pmutest.NoPMU().Unprivileged()), "cpu-clock", self, func(a *attr) { a.Sample_type = unix.PERF_SAMPLE_CALLCHAIN })
	if got.Bits != userOnly|unix.PerfBitExcludeCallchainKernel {
		t.Errorf("a user's event asks for kernel call chains: %#x", got.Bits)
	}
}

func TestGuestsAreExcludedWhereVMsNeedIt(t *testing.T) {
	const noGuests = unix.PerfBitExcludeGuest
	kvm := func(f *pmutest.Fixture, module, parameter, value string) *pmutest.Fixture {
		return f.Write("sys/module/"+module+"/parameters/"+parameter, value)
	}
	intel := func() *pmutest.Fixture { return pmutest.Intel(0x5e, 3) }
	mediated := func() *pmutest.Fixture { return kvm(intel(), "kvm_intel", "enable_mediated_pmu", "Y") }
	capable := func() *pmutest.Fixture {
		f := intel()
		return f.Write("proc/cpuinfo", strings.ReplaceAll(string(f.Files["proc/cpuinfo"].Data), "pebs", "pebs vmx"))
	}
	zen := kvm(pmutest.Zen(0x19, 1, true), "kvm_amd", "enable_mediated_pmu", "Y")
	for _, c := range []struct {
		what string
		f    *pmutest.Fixture
		spec string
		want uint64
	}{
		{"mediated PMUs are on", mediated(), "cycles", noGuests},
		{"and the user is unprivileged", mediated().Unprivileged(), "r00c0", noGuests | userOnly},
		{"and a VM has one", mediated().RequiringExcludeGuest(), "cycles:pp", noGuests | p2},
		{"a timer is no part of the PMU", mediated(), "cpu-clock", 0},
		{"guests were asked for", mediated(), "cycles:GH", 0},
		{"mediated PMUs are off", kvm(capable(), "kvm_intel", "enable_mediated_pmu", "N"), "cycles", 0},
		{"KVM is too old for them", kvm(capable(), "kvm_intel", "nested", "Y"), "cycles", 0},
		{"KVM may yet be loaded", capable(), "cycles", noGuests},
		{"the PMU requires the bit", intel().RequiringExcludeGuest(), "cycles", noGuests},
		{"AMD's counters take the bit", zen, "cycles", noGuests},
		{"IBS refuses it", zen, "cycles:P", p2},
	} {
		if got, err := openSampling(t, on(c.f), c.spec, self, nil); err != nil || got.Bits != c.want {
			t.Errorf("%s: %s has the bits %#x, %v; want %#x", c.what, c.spec, got.Bits, err, c.want)
		}
	}
	_, err := openSampling(t, on(mediated().RequiringExcludeGuest()), "cycles:G", self, nil)
	wantError(t, err, "mediated PMU", "leave out G")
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
		_, err := openSampling(t, c.r, c.spec, c.pid, func(a *attr) { a.Sample, a.Bits = 999, a.Bits|unix.PerfBitFreq })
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
