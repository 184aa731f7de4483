package events

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"oprof/events/internal/pmu/pmutest"
)

func explain(t *testing.T, r *Resolver, specs ...string) []Explanation {
	t.Helper()
	var events []Event
	for _, spec := range specs {
		events = append(events, parse(t, r, spec))
	}
	return Explain(events)
}

func TestRegisters(t *testing.T) {
	for _, c := range []struct {
		cpuType, spec string
		register      Hex
	}{
		{"i386/ppro", "INST_RETIRED:6000:0:1:0", 0x5200c0},
		{"i386/ppro", "cycles:u", 0x510079},
		{"i386/ppro", "r5300c0:u", 0x5100c0},
		{"i386/athlon", "DATA_CACHE_WRITEBACKS", 0x531f44},
		{"i386/core_2", "cpu/event=0xc0,inv=1,cmask=16,edge/", 0x10d700c0},
		{"i386/atom", "cycles:pp", 0x10c300c0},
		{"i386/p5", "cpu/event=0x19,duration/k", 0x159},
		{"x86-64/zen2", "0x120", 0x100530020},
		{"x86-64/zen4", "cycles:G", 0x10000530076},
		{"x86-64/zen3", "RETIRED_UOPS:0x200000:p", 0x2a0000},
		{"arm/armv7-ca9", "instructions", 0x68},
		{"arm/armv7-ca9", "l2c_310/drreq/", 0xc},
		{"arm/armv8-ca57", "INST_RETIRED:u", 0x80000008},
		{"arm/armv8-ca57", "cycles:k", 0x40000011},
	} {
		if x := explain(t, forType(c.cpuType), c.spec)[0]; x.Register == nil || *x.Register != c.register {
			t.Errorf("%s %s: the register is %v, want %v", c.cpuType, c.spec, x.Register, c.register)
		}
	}
}

func TestPentiumCountersShareARegister(t *testing.T) {
	xs := explain(t, forType("i386/p5"), "0x17:0:0:0:1", "INSTRUCTIONS:u", "FLOPS")
	if *xs[0].Register != 0x00960097 || *xs[1].Register != 0x00960097 || *xs[2].Register != 0xe2 {
		t.Errorf("the registers are %v, %v and %v", xs[0].Register, xs[1].Register, xs[2].Register)
	}
	if diff := cmp.Diff(Field{"event", "21:16", 0x16, meansEvent}, xs[1].Fields[0]); diff != "" {
		t.Error(diff)
	}
	if notes := strings.Join(xs[0].Notes, " "); !strings.Contains(notes, "no perf_events driver") {
		t.Errorf("the notes are %q", notes)
	}
}

func TestZenEventHasHighBits(t *testing.T) {
	x := explain(t, forType("x86-64/zen4"), "0x120")[0]
	if diff := cmp.Diff(Field{"event", "35:32,7:0", 0x120, meansEvent}, x.Fields[0]); diff != "" || x.Config != 0x100000020 {
		t.Errorf("config %v: %s", x.Config, diff)
	}
}

func TestKernelAliases(t *testing.T) {
	const same = ""
	for _, c := range []struct {
		r          *Resolver
		spec, want string
	}{
		{forType("i386/atom"), "cycles:pp", "0x108000c0"},
		{forType("i386/atom"), "cycles", same},
		{forType("i386/atom"), "instructions:pp", same},
		{forType("i386/core_2"), "CPU_CLK_UNHALTED:p", "0x108000c0"},
		{on(pmutest.Intel(0x1c, 2)), "cycles:P", "0x108000c0"},
		{on(pmutest.Intel(0x2a, 2)), "cycles:pp", "0x108001c2"},
		{on(pmutest.Intel(0x3c, 3)), "r3c:pp", "0x108001c2"},
		{on(pmutest.Intel(0x3c, 3)), "cycles:ppp", "0x108001c0"},
		{skylake(), "cycles:pp", "0x108000c0"},
		{skylake(), "cycles:ppp", "0x108001c0"},
		{on(pmutest.Intel(0x5c, 3)), "cycles:ppp", same},
		{on(pmutest.AlderLake()), "cycles:pp", same},
		{on(pmutest.Zen(0x17, 0x31, false)), "cycles:pp", "ibs_op0x0"},
		{on(pmutest.Zen(0x17, 0x31, false)), "rc1:p", "ibs_op0x80000"},
	} {
		x, got := explain(t, c.r, c.spec)[0], same
		if x.KernelAlias != nil {
			got = x.KernelPMU + x.KernelAlias.String()
		}
		if got != c.want {
			t.Errorf("%s on %s becomes %q, want %q", c.spec, c.r.model().Title, got, c.want)
		}
	}
}

func names(t *testing.T, r *Resolver, pattern string) []string {
	t.Helper()
	list, err := r.List(pattern)
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, l := range list.Events {
		names = append(names, l.Name)
	}
	return names
}

func TestListHoldsWhatOpens(t *testing.T) {
	for _, c := range []struct {
		r             *Resolver
		pattern       string
		with, without string
	}{
		{on(pmutest.NoPMU()), "", "cpu-clock msr/tsc/", "cycles RETIRED_INSTRUCTIONS"},
		{on(pmutest.NoPMU().Unprivileged()), "", "page-faults", "msr/tsc/"},
		{on(pmutest.Pentium()), "", "cpu-clock", "DATA_READ"},
		{on(pmutest.CortexA9()), "", "cycles CO_LF_MISS l2c_310/drreq/", "drreq"},
		{on(pmutest.BigLittle()), "", "INST_RETIRED", "L3D_CACHE"},
		{skylake(), "", "LLC_MISSES cpu/mem-loads/ uncore_imc/cas_count_read/", "sched:sched_switch cpu/instructions/"},
		{skylake(), "SCHED:*", "sched:sched_switch", "cycles 9p:9p_client_req"},
		{skylake(), "*cas*", "uncore_imc/cas_count_read/", "cycles"},
		{forType("i386/p5"), "tlb", "DTLB_MISS ITLB_MISS", "dTLB-loads FLOPS"},
	} {
		listed := names(t, c.r, c.pattern)
		for name := range strings.FieldsSeq(c.with) {
			if !slices.Contains(listed, name) {
				t.Errorf("%s lacks %s", c.r.model().Title, name)
			}
		}
		for name := range strings.FieldsSeq(c.without) {
			if slices.Contains(listed, name) {
				t.Errorf("%s lists %s", c.r.model().Title, name)
			}
		}
	}
	if p5, p6 := len(names(t, forType("i386/p5"), "")), len(names(t, forType("i386/piii"), "")); p5 != 38 || p6 != 100 {
		t.Errorf("the Pentium has %d events and the Pentium III %d", p5, p6)
	}
}
