package events

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"oprof/collector/perf"
	"oprof/events/internal/pmu/pmutest"
	"oprof/events/internal/table"
	"oprof/internal/testenv"
	"oprof/internal/testenv/property"
)

const (
	userOnly   = unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv
	kernelOnly = unix.PerfBitExcludeUser | unix.PerfBitExcludeHv
	p1, p2     = unix.PerfBitPreciseIPBit1, unix.PerfBitPreciseIPBit2
	raw        = unix.PERF_TYPE_RAW
)

type attr = unix.PerfEventAttr

func on(f *pmutest.Fixture) *Resolver { return NewResolverOn(f.Machine(), Options{}) }

func forType(cpuType string) *Resolver {
	return NewResolverOn(pmutest.NoPMU().Machine(), Options{CPUType: cpuType})
}

func skylake() *Resolver { return on(pmutest.Intel(0x5e, 3).WithTracepoints()) }

func parse(t *testing.T, r *Resolver, spec string) Event {
	t.Helper()
	e, err := r.Parse(spec)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func wantError(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("the error does not say %q: %v", phrase, err)
		}
	}
}

func TestAttributes(t *testing.T) {
	intel, ppro, core2, atom := skylake(), forType("i386/ppro"), forType("i386/core_2"), forType("i386/atom")
	zen4, oldZen, a9 := on(pmutest.Zen(0x19, 0x61, true)), on(pmutest.Zen(0x17, 0x71, false)), on(pmutest.CortexA9())
	for _, c := range []struct {
		r          *Resolver
		spec, name string
		period     uint64
		attr       attr
	}{
		{intel, "cycles", "cycles", 0, attr{}},
		{intel, " Page-Faults:100 ", "page-faults", 100, attr{Type: 1, Config: 2}},
		{intel, "cs:0", "cs", 0, attr{Type: 1, Config: 3}},
		{intel, "cpu-clock:0x10000:0:1:1", "cpu-clock", 65536, attr{Type: 1}},
		{intel, "instructions:u", "instructions:u", 0, attr{Config: 1, Bits: userOnly}},
		{intel, "instructions:k", "instructions:k", 0, attr{Config: 1, Bits: kernelOnly}},
		{intel, "instructions:uk", "instructions:uk", 0, attr{Config: 1}},
		{intel, "cycles:HID", "cycles:HID", 0, attr{Bits: unix.PerfBitExcludeGuest | unix.PerfBitExcludeIdle | unix.PerfBitPinned}},
		{intel, "cycles:100000:upp", "cycles:upp", 100000, attr{Bits: userOnly | p2}},
		{intel, "cycles:P", "cycles:P", 0, attr{Bits: p1 | p2}},
		{intel, "l1-dcache-load-misses", "L1-dcache-load-misses", 0, attr{Type: 3, Config: 0x10000}},
		{intel, "LLC-stores", "LLC-stores", 0, attr{Type: 3, Config: 0x102}},
		{intel, "r00C0:u", "r00c0:u", 0, attr{Type: raw, Config: 0xc0, Bits: userOnly}},
		{intel, "cpu/event=0xc0,inv=1,cmask=16/", "cpu/event=0xc0,inv=1,cmask=16/", 0, attr{Type: raw, Config: 0x108000c0}},
		{intel, "cpu/event=0x3c, edge, period=5000, name=mine/k", "mine", 5000, attr{Type: raw, Config: 0x4003c, Bits: kernelOnly}},
		{intel, "cpu/mem-loads,ldlat=30/:pp", "cpu/mem-loads,ldlat=30/pp", 0, attr{Type: raw, Config: 0x1cd, Ext1: 30, Bits: p2}},
		{intel, "mem-loads", "mem-loads", 0, attr{Type: raw, Config: 0x1cd, Ext1: 3}},
		{intel, "cycles/period=7000/", "cycles/period=7000/", 7000, attr{}},
		{intel, "instructions/cmask=2,inv/", "instructions/cmask=2,inv/", 0, attr{Type: raw, Config: 0x28000c0}},
		{intel, "cpu/r1c2/", "cpu/r1c2/", 0, attr{Type: raw, Config: 0x1c2}},
		{intel, "llc_misses:6000", "LLC_MISSES", 6000, attr{Type: raw, Config: 0x412e}},
		{intel, "LLC_MISSES:6000:0:0:1", "LLC_MISSES", 6000, attr{Type: raw, Config: 0x412e, Bits: userOnly}},
		{intel, "Sched:Sched_Switch", "sched:sched_switch", 0, attr{Type: 2, Config: 316}},
		{intel, "sched:sched_switch:10:k", "sched:sched_switch:k", 10, attr{Type: 2, Config: 316, Bits: kernelOnly}},
		{intel, "9p:9p_client_req", "9p:9p_client_req", 0, attr{Type: 2, Config: 1700}},
		{intel, "mem:0x1000", "mem:0x1000", 0, attr{Type: 5, Bp_type: 3, Ext1: 0x1000, Ext2: 4}},
		{intel, "mem:0x1000/8:w:5:u", "mem:0x1000/8:w:u", 5, attr{Type: 5, Bp_type: 2, Ext1: 0x1000, Ext2: 8, Bits: userOnly}},
		{ppro, "INST_RETIRED:6000:0:1:0", "INST_RETIRED", 6000, attr{Type: raw, Config: 0xc0, Bits: kernelOnly}},
		{ppro, "0xC0:6000", "0xc0", 6000, attr{Type: raw, Config: 0xc0}},
		{ppro, "0x29:500:0x8", "0x29", 500, attr{Type: raw, Config: 0x829}},
		{ppro, "L2_LD", "L2_LD", 0, attr{Type: raw, Config: 0xf29}},
		{ppro, "L2_LD:500:0x09", "L2_LD", 500, attr{Type: raw, Config: 0x929}},
		{ppro, "L2_LD::M_STATE+e_state", "L2_LD", 0, attr{Type: raw, Config: 0xc29}},
		{ppro, "BUS_TRAN_ANY:500:0", "BUS_TRAN_ANY", 500, attr{Type: raw, Config: 0x70}},
		{ppro, "cpu/L2_LD,umask=1,edge/", "cpu/L2_LD,umask=1,edge/", 0, attr{Type: raw, Config: 0x40129}},
		{core2, "L2_LD:i_state", "L2_LD", 0, attr{Type: raw, Config: 0x7129}},
		{core2, "l2_ld.both_cores.demand.i_state:u", "L2_LD.BOTH_CORES.DEMAND.I_STATE:u", 0, attr{Type: raw, Config: 0xc129, Bits: userOnly}},
		{core2, "RS_UOPS_DISPATCHED_NONE", "RS_UOPS_DISPATCHED_NONE", 0, attr{Type: raw, Config: 0x18000a0}},
		{atom, "PAGE_WALKS", "PAGE_WALKS", 0, attr{Type: raw, Config: 0x4030c}},
		{atom, "PAGE_WALKS:6000:cycles", "PAGE_WALKS", 6000, attr{Type: raw, Config: 0x30c}},
		{zen4, "0x120", "0x120", 0, attr{Type: raw, Config: 0x100000020}},
		{zen4, "cpu/event=0x28f,umask=4/", "cpu/event=0x28f,umask=4/", 0, attr{Type: raw, Config: 0x20000048f}},
		{zen4, "OP_CACHE_HIT_MISS.OC_MISS", "OP_CACHE_HIT_MISS.OC_MISS", 0, attr{Type: raw, Config: 0x20000048f}},
		{zen4, "cycles:P", "cycles:P", 0, attr{Bits: p2}},
		{zen4, "instructions:P", "instructions:P", 0, attr{Config: 1}},
		{zen4, "r0c1:160000:up", "r0c1:up", 160000, attr{Type: raw, Config: 0xc1, Ext2: 1, Bits: userOnly | p1}},
		{zen4, "ibs_op/cnt_ctl=1/u", "ibs_op/cnt_ctl=1/u", 0, attr{Type: 11, Config: 1 << 19, Ext2: 1, Bits: userOnly}},
		{oldZen, "cycles:uP", "cycles:uP", 0, attr{Bits: userOnly}},
		{a9, "CO_LF_MISS:500", "CO_LF_MISS", 500, attr{Type: 6, Config: 0x50}},
		{a9, "CPU_CYCLES:100000:0:1:1", "CPU_CYCLES", 100000, attr{Type: 6, Config: 0xff}},
		{a9, "cycles:P", "cycles:P", 0, attr{}},
		{a9, "l2c_310/drreq/", "l2c_310/drreq/", 0, attr{Type: 7, Config: 3}},
		{a9, "L2C_310/EPFRCVD/", "L2C_310/EPFRCVD/", 0, attr{Type: 7, Config: 0xf}},
		{a9, "drhit", "drhit", 0, attr{Type: 7, Config: 2}},
		{a9, "l2c_310/co/", "l2c_310/co/", 0, attr{Type: 7, Config: 1}},
		{on(pmutest.NoPMU()), "msr/tsc/", "msr/tsc/", 0, attr{Type: 9}},
	} {
		t.Run(c.spec, func(t *testing.T) {
			e := parse(t, c.r, c.spec)
			if len(e.Sources) != 1 || e.Name != c.name || e.Period != c.period {
				t.Fatalf("%q with period %d on %d PMUs, want %q with %d on one", e.Name, e.Period, len(e.Sources), c.name, c.period)
			}
			if diff := cmp.Diff(c.attr, e.Sources[0].Attr); diff != "" {
				t.Error(diff)
			}
		})
	}
}

// sources spells each source as "PMU on CPUS: type, config".
func sources(e Event) []string {
	var list []string
	for _, s := range e.Sources {
		list = append(list, fmt.Sprintf("%s on %s: %d, %#x", s.pmu.Name, perf.FormatCPUList(s.pmu.CPUs), s.Attr.Type, s.Attr.Config))
	}
	return list
}

func TestOneEventOnSeveralPMUs(t *testing.T) {
	hybrid, arm := on(pmutest.AlderLake()), on(pmutest.BigLittle())
	for _, c := range []struct {
		r    *Resolver
		spec string
		want []string
	}{
		{hybrid, "cycles", []string{"cpu_core on 0-1: 0, 0x400000000", "cpu_atom on 2-3: 0, 0xa00000000"}},
		{hybrid, "LLC-load-misses", []string{"cpu_core on 0-1: 3, 0x400010002", "cpu_atom on 2-3: 3, 0xa00010002"}},
		{hybrid, "INST_RETIRED", []string{"cpu_core on 0-1: 4, 0xc0", "cpu_atom on 2-3: 10, 0xc0"}},
		{hybrid, "cpu/event=0xc4/", []string{"cpu_core on 0-1: 4, 0xc4", "cpu_atom on 2-3: 10, 0xc4"}},
		{hybrid, "cpu_atom/instructions/", []string{"cpu_atom on 2-3: 0, 0xa00000001"}},
		{hybrid, "slots", []string{"cpu_core on 0-1: 4, 0x400"}},
		{arm, "cycles", []string{"armv8_cortex_a53 on 0-1: 8, 0x11", "armv8_neoverse_n1 on 2-3: 9, 0x11"}},
		{arm, "L1D_CACHE_REFILL", []string{"armv8_cortex_a53 on 0-1: 8, 0x3", "armv8_neoverse_n1 on 2-3: 9, 0x3"}},
		{skylake(), "imc/cas_count_read/", []string{"uncore_imc_0 on 0: 20, 0x304", "uncore_imc_1 on 0: 21, 0x304"}},
		{skylake(), "uncore_imc_1/cas_count_read/", []string{"uncore_imc_1 on 0: 21, 0x304"}},
		// The only core PMU also serves the CPUs that come online later.
		{on(pmutest.CortexA9()), "cycles", []string{"armv7_cortex_a9 on : 0, 0x0"}},
	} {
		if diff := cmp.Diff(c.want, sources(parse(t, c.r, c.spec))); diff != "" {
			t.Errorf("%s: %s", c.spec, diff)
		}
	}
	if e := parse(t, skylake(), "cas_count_read"); e.Scale != 6.103515625e-5 || e.ScaleUnit != "MiB" {
		t.Errorf("a count is %v %s", e.Scale, e.ScaleUnit)
	}
}

func TestVendorsTablesOnTheirMachines(t *testing.T) {
	with := func(f *pmutest.Fixture, dir ...string) *Resolver {
		return NewResolverOn(f.Machine(), Options{EventsDir: testenv.VendorData(t, dir...)})
	}
	hybrid, skl := with(pmutest.AlderLake(), "perfmon"), with(pmutest.Intel(0x5e, 3), "perfmon")
	haswell := with(pmutest.Intel(0x3c, 3), "oprofile-events")
	for _, c := range []struct {
		r    *Resolver
		spec string
		want []string
	}{
		{hybrid, "INST_RETIRED.ANY", []string{"cpu_atom on 2-3: 10, 0xc0", "cpu_core on 0-1: 4, 0xc0"}},
		{hybrid, "topdown.slots", []string{"cpu_core on 0-1: 4, 0x400"}},
		{hybrid, "cpu_atom/BR_MISP_RETIRED.COND/", []string{"cpu_atom on 2-3: 10, 0x7ec5"}},
		{hybrid, "cpu_core/BR_MISP_RETIRED.COND/", []string{"cpu_core on 0-1: 4, 0x11c5"}},
		{skl, "UOPS_RETIRED.TOTAL_CYCLES", []string{"cpu on : 4, 0x108002c2"}},
		{skl, "UOPS_RETIRED:100000:total_cycles", []string{"cpu on : 4, 0x108002c2"}},
		{skl, "CPU_CLK_UNHALTED.THREAD_ANY", []string{"cpu on : 4, 0x20003c"}},
		{haswell, "uops_issued:2000003:stall_cycles", []string{"cpu on : 4, 0x180010e"}},
		{haswell, "uops_retired::total_cycles", []string{"cpu on : 4, 0xa8001c2"}},
		{haswell, "br_inst_retired::conditional", []string{"cpu on : 4, 0x1c4"}},
		{with(pmutest.Intel(0x1c, 2), "oprofile-events"), "L2_LD", []string{"cpu on : 4, 0xef29"}},
		{with(pmutest.BigLittle(), "arm", "pmu", "neoverse-n1.json"), "LD_SPEC", []string{"armv8_neoverse_n1 on 2-3: 9, 0x70"}},
		{with(pmutest.CortexA9(), "arm"), "0x50:500", []string{"armv7_cortex_a9 on : 6, 0x50"}},
	} {
		if diff := cmp.Diff(c.want, sources(parse(t, c.r, c.spec))); diff != "" {
			t.Errorf("%s: %s", c.spec, diff)
		}
	}
	want := attr{Type: raw, Config: 0x1cd, Ext1: 4, Bits: p1}
	if diff := cmp.Diff(want, parse(t, skl, "MEM_TRANS_RETIRED.LOAD_LATENCY_GT_4").Sources[0].Attr); diff != "" {
		t.Errorf("an event with a second register, which counts only under PEBS: %s", diff)
	}
	_, err := haswell.Parse("uops_issued:2000003:0x1")
	wantError(t, err, "several settings", "stall_cycles")
}

func TestMistakes(t *testing.T) {
	intel, ppro, zen := skylake(), forType("i386/ppro"), on(pmutest.Zen(0x19, 0x21, false))
	for _, c := range []struct {
		r      *Resolver
		spec   string
		column int
		says   string
	}{
		{intel, "", 1, "no name"},
		{intel, "cycels", 1, "did you mean cycles?"},
		{intel, "zzzzzz:100", 1, "'oprof events' lists"},
		{intel, "cycles,instructions", 7, "repeat -e"},
		{intel, "cycles:1e6", 8, "not a number"},
		{intel, "cycles:-5", 8, "neither a count nor modifiers"},
		{intel, "cycles:99999999999999999999", 8, "0 to 9223372036854775807"},
		{intel, "cycles:x", 8, "u (user)"},
		{intel, "cycles:pppp", 8, "p, pp and ppp"},
		{intel, "cycles:100000:1", 15, "no unit mask"},
		{intel, "cycles:100000:0:2", 17, "0 to 1"},
		{intel, "cycles:100000:0:0:0", 17, "nothing would be counted"},
		{intel, "cycles:100000:0:1:1:1", 21, "too many fields"},
		{intel, "cycles:100000:0:1:0:u", 21, "already"},
		{intel, "cpu-clock:5000", 11, "minimum of 10000"},
		{intel, "cpu/event=0xc0", 15, "closing /"},
		{intel, "cpu/event=0x1c0/", 5, "0 to 255"},
		{intel, "cpu/event=0xc0,cmsk=1/", 16, "it has any, cmask, edge"},
		{intel, "cpu/mem-load/", 5, "did you mean mem-loads?"},
		{intel, "cpu/event=1,freq=99/", 13, "-F"},
		{intel, "/drreq/", 1, "neither an event nor one of this machine's PMUs"},
		{intel, "cpx/event=1/", 1, "did you mean cpu"},
		{intel, "sched:sched_swich", 1, "did you mean sched:sched_switch?"},
		{intel, "mem:main", 5, "not a number"},
		{intel, "mem:0x10/3", 10, "1, 2, 4 or 8"},
		{intel, "mem:0x10:rx", 10, "r, w, rw or x"},
		{ppro, "INST_RETIRED:5999", 14, "minimum of 6000"},
		{ppro, "0xc0:5999:0:1:0", 6, "minimum of 6000"},
		{ppro, "INST_RETIRD:6000", 1, "did you mean INST_RETIRED"},
		{ppro, "INST_RETIRED:6000:1", 19, "takes only 0"},
		{ppro, "L2_LD:500:0x10", 11, "any of i_state (0x1)"},
		{ppro, "L2_LD:500:modified", 11, "m_state (0x8)"},
		{ppro, "BUS_TRAN_ANY:500:self+any", 18, "exclude each other"},
		{ppro, "0x1c0", 1, "0 to 255"},
		{ppro, "cycles:p", 8, "no precise sampling"},
		{forType("i386/p5"), "0x40", 1, "0 to 63"},
		{forType("i386/atom"), "cycles:ppp", 8, "up to :pp"},
		{forType("i386/atom"), "PAGE_WALKS:6000:3", 17, "walks (0x3), cycles (0x3)"},
		{on(pmutest.Intel(0x0f, 0)), "cycles:p", 8, "erratum"},
		{on(pmutest.CortexA9()), "cycles:pp", 8, "no precise sampling"},
		{zen, "instructions:p", 14, "only cycles (0x76) and retired ops (0xc1)"},
		{zen, "cycles:ppp", 8, "up to :pp"},
		{zen, "cycles:upp", 8, "cannot tell user from kernel"},
		{zen, "cycles:100001:p", 8, "multiple of 16, as AMD's IBS requires; use 100016"},
		{zen, "ibs_op/period=1001/", 15, "multiple of 16"},
	} {
		_, err := c.r.Parse(c.spec)
		if m, ok := errors.AsType[*SpecError](err); !ok || m.Column != c.column || m.Spec != c.spec || !strings.Contains(m.Problem, c.says) {
			t.Errorf("%q: want %q at column %d, got %v", c.spec, c.says, c.column, err)
		}
	}
	_, err := on(pmutest.NoPMU()).Parse("sched:sched_switch")
	wantError(t, err, "mount -t tracefs")
	_, err = forType("i386/core2").Parse("cycles")
	wantError(t, err, "did you mean i386/core_2", "--events-dir")
}

func TestCountless(t *testing.T) {
	e, err := forType("ppro").ParseCountless("L2_LD:0x8:0:1")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(attr{Type: raw, Config: 0x829, Bits: userOnly}, e.Sources[0].Attr); diff != "" || e.Period != 0 {
		t.Errorf("period %d: %s", e.Period, diff)
	}
}

func TestLists(t *testing.T) {
	groups, err := skylake().ParseList("{cycles, cpu/event=0xc0,inv/,branches:p}:u,mem:0x10/8:w,page-faults,{cs}")
	if err != nil {
		t.Fatal(err)
	}
	var got [][]string
	for _, group := range groups {
		var names []string
		for _, e := range group {
			names = append(names, e.Name)
		}
		got = append(got, names)
	}
	want := [][]string{{"cycles:u", "cpu/event=0xc0,inv/u", "branches:pu"}, {"mem:0x10/8:w"}, {"page-faults"}, {"cs"}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	for _, list := range []string{"{cycles", "{cycles}x", "{}", "cycles,", "{{cycles}}"} {
		if _, err := skylake().ParseList(list); err == nil {
			t.Errorf("%q was accepted", list)
		}
	}
}

func TestEveryBuiltInEventEncodes(t *testing.T) {
	for _, model := range table.Models() {
		r := forType(model.Type)
		list, err := r.List("")
		if err != nil {
			t.Fatal(err)
		}
		for _, l := range list.Events {
			e := parse(t, r, strings.ToLower(l.Name))
			if code, _ := e.Code(); code != uint64(*l.Code) || Explain([]Event{e})[0].Register == nil {
				t.Errorf("%s %s has code %#x, want %v, and a register", model.Type, l.Name, code, l.Code)
			}
			for _, mask := range l.UnitMasks {
				if e := parse(t, r, l.Name+"::"+mask.Name); e.UnitMask&uint64(mask.Value) != uint64(mask.Value) {
					t.Errorf("%s %s has unit mask %#x", model.Type, e.Spec, e.UnitMask)
				}
			}
		}
	}
}

func TestEveryVendorsEventEncodes(t *testing.T) {
	for _, pattern := range []string{"oprofile-events/*/*", "perfmon/*/events", "arm/pmu/*"} {
		paths, _ := filepath.Glob(testenv.VendorData(t, pattern))
		for _, path := range paths {
			r := NewResolverOn(pmutest.NoPMU().Machine(), Options{EventsDir: path})
			for _, name := range names(t, r, "") {
				if explain(t, r, name)[0].Register == nil {
					t.Errorf("%s of %s has no register", name, path)
				}
			}
		}
		if paths == nil {
			t.Errorf("nothing matches %s", pattern)
		}
	}
}

// The three ways to spell an event's fields give one encoding, on AMD's split
// event field too.
func TestSyntaxesAgree(t *testing.T) {
	r := on(pmutest.Zen(0x19, 0x61, true))
	property.Check(t, func(t *rapid.T) {
		code, mask := rapid.Uint64Range(0, 0xfff).Draw(t, "code"), rapid.Uint64Range(0, 0xff).Draw(t, "mask")
		period := rapid.Uint64Range(50_000, 1<<40).Draw(t, "period")
		mode := rapid.SampledFrom([][2]string{{"0:1", "u"}, {"1:0", "k"}, {"1:1", "uk"}}).Draw(t, "mode")
		var first *Event
		for _, spec := range []string{
			fmt.Sprintf("r%x:%d:%s", code&0xff|mask<<8|code>>8<<32, period, mode[1]),
			fmt.Sprintf("%#x:%d:%d:%s", code, period, mask, mode[0]),
			fmt.Sprintf("cpu/event=%d,umask=%#x,period=%d/%s", code, mask, period, mode[1]),
		} {
			e, err := r.Parse(spec)
			if err != nil {
				t.Fatal(err)
			}
			if first == nil {
				first = &e
			}
			if e.Sources[0].Attr != first.Sources[0].Attr || e.Period != period {
				t.Fatalf("%s is %+v, but %s is %+v", spec, e.Sources[0].Attr, first.Spec, first.Sources[0].Attr)
			}
		}
	})
}

func everyKindOfMachine() []*Resolver {
	return []*Resolver{skylake(), forType("core_2"), forType("p5"), on(pmutest.CortexA9()), on(pmutest.Zen(0x19, 1, true)), on(pmutest.AlderLake())}
}

// checkList holds any text to an explanation, or to a mistake inside the spec.
func checkList(t rapid.TB, r *Resolver, list string) {
	groups, err := r.ParseList(list)
	if m, ok := errors.AsType[*SpecError](err); ok && (m.Column < 1 || m.Column > len(m.Spec)+1 && m.Column <= maxSpec) {
		t.Errorf("the column is outside the spec: %v", err)
	}
	for _, group := range groups {
		if len(Explain(group)) < len(group) || group[0].Name == "" {
			t.Errorf("%q has no name or no explanation", list)
		}
	}
}

// Words and separators in any order reach corners that random bytes seldom do.
func TestJumbledSpecs(t *testing.T) {
	resolvers := everyKindOfMachine()
	words := rapid.SampledFrom([]string{"", "", "cycles", "cpu", "mem", "L2_LD", "self", "l2c_310", "drreq", "sched", "0x17", "r1", "0", "1", "6000", "u", "P", "w", "event", "name", "inv"})
	separators := rapid.SampledFrom([]string{":", ":", ":", "/", "/", ",", "=", ".", "+", " ", "{", "}"})
	property.Check(t, func(t *rapid.T) {
		list := words.Draw(t, "word")
		for range rapid.IntRange(0, 5).Draw(t, "length") {
			list += separators.Draw(t, "separator") + words.Draw(t, "word")
		}
		checkList(t, resolvers[rapid.IntRange(0, len(resolvers)-1).Draw(t, "machine")], list)
	})
}

func FuzzParseList(f *testing.F) {
	for i, spec := range []string{
		"cycles:pp", "INST_RETIRED:6000:0:1:0", "cpu/event=0xc0,inv=1,cmask=16/u", "l2c_310/drreq/", "sched:sched_switch:1",
		"mem:0x1000/8:w", "{r00c0,0x17}:u", "L2_LD.SELF:500:i_state+demand", "imc/cas_count_read/", "cycles/name=x/",
	} {
		f.Add(spec, uint8(i))
	}
	resolvers := everyKindOfMachine()
	f.Fuzz(func(t *testing.T, list string, machine uint8) {
		checkList(t, resolvers[int(machine)%len(resolvers)], list)
	})
}
