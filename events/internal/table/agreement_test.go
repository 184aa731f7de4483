package table

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"oprof/events/internal/pmu"
	"oprof/internal/testenv"
)

// encoding is an event as its code and all the bits that its unit masks can set.
type encoding struct{ code, maskBits uint64 }

// reference is another's table, by event name in upper case.
type reference map[string]encoding

// add folds Intel's NAME.MASK rows into one event, as far as they share a code.
func (r reference) add(name string, code, mask uint64) {
	name = strings.ToUpper(name)
	if stem, _, _ := strings.Cut(name, "."); r[stem] == (encoding{}) || r[stem].code == code {
		name = stem
	}
	r[name] = encoding{code, r[name].maskBits | mask&0xff}
}

func referenceOf(t *Table) reference {
	r := reference{}
	for _, e := range t.Events {
		if strings.HasPrefix(e.Counters, "Fixed") {
			continue
		}
		r.add(e.Name, e.Code, 0)
		for _, mask := range e.Masks {
			for _, entry := range mask.Entries {
				r.add(e.Name, e.Code, entry.Value)
			}
		}
	}
	return r
}

// differences lists our events that a reference contradicts or lacks. One of the
// same name must have our code and offer every unit mask bit that we do; one
// that is named otherwise there must at least have its code and those bits there.
func differences(ours, theirs reference) []string {
	var list []string
	for name, own := range ours {
		other, found := theirs[name]
		if !found {
			for _, e := range theirs {
				if e.code == own.code {
					other, found = encoding{e.code, other.maskBits | e.maskBits}, true
				}
			}
		}
		if !found || other.code != own.code || own.maskBits&^other.maskBits != 0 {
			list = append(list, name)
		}
	}
	slices.Sort(list)
	return list
}

// agree checks that the differences are exactly those for which a reason is given.
func agree(t *testing.T, ours *Table, theirs reference, reasons map[string]string) {
	t.Helper()
	own := referenceOf(ours)
	explained := strings.Fields(strings.Join(slices.Collect(maps.Keys(reasons)), " "))
	for _, e := range ours.Events {
		if e.Unconfirmed {
			explained = append(explained, e.Name)
		}
	}
	found := differences(own, theirs)
	for _, name := range found {
		if !slices.Contains(explained, name) {
			t.Errorf("%s is %#x here and %#x there", name, own[name], theirs[name])
		}
	}
	for _, name := range explained {
		if !slices.Contains(found, name) {
			t.Errorf("%s is explained, but does not differ", name)
		}
	}
	t.Logf("%d of %d events agree", len(own)-len(found), len(own))
}

func builtin(cpuType string) *Table {
	model, _ := ModelNamed(cpuType)
	return must(Builtin(model))
}

var vendorsTables = []struct {
	cpuType, path string
	reasons       map[string]string
}{
	{"i386/ppro", "oprofile-events/i386/ppro", nil},
	{"i386/athlon", "oprofile-events/i386/athlon", nil},
	{"i386/arch_perfmon", "oprofile-events/i386/arch_perfmon", nil},
	{"i386/core_2", "oprofile-events/i386/core_2", map[string]string{
		"L1D_ALL_REF": "OProfile has unit mask 0x10; libpfm4 has our 0x01",
	}},
	{"i386/atom", "oprofile-events/i386/atom", map[string]string{
		`BUSQ_EMPTY BUS_BNR_DRV BUS_DATA_RCV BUS_DRDY_CLOCKS BUS_HITM_DRV BUS_HIT_DRV BUS_IO_WAIT BUS_LOCK_CLOCKS
		BUS_REQUEST_OUTSTANDING BUS_TRANS_ANY BUS_TRANS_BRD BUS_TRANS_BURST BUS_TRANS_DEF BUS_TRANS_IFETCH BUS_TRANS_INVAL
		BUS_TRANS_IO BUS_TRANS_MEM BUS_TRANS_P BUS_TRANS_PWR BUS_TRANS_RFO BUS_TRANS_WB EXT_SNOOP L2_ADS L2_DBUS_BUSY L2_IFETCH
		L2_LD L2_LINES_IN L2_LINES_OUT L2_LOCK L2_M_LINES_IN L2_M_LINES_OUT L2_NO_REQ L2_REJECT_BUSQ L2_RQSTS L2_ST
		SNOOP_STALL_DRV`: "OProfile has the bits for core, agent and prefetch one place too high; Intel and libpfm4 have ours",
		"BOGUS_BR BR_INST_DECODED L1D_CACHE PREFETCH SEGMENT_REG_LOADS STORE_FORWARDS": "we follow Intel's newer unit masks",
		"L2_DBUS_BUSY_RD MISALIGN_MEM_REF":                                             "OProfile lacks them; Intel has them",
	}},
	{"i386/atom", "perfmon/BNL", map[string]string{
		`BUSQ_EMPTY BUS_DATA_RCV BUS_IO_WAIT L2_ADS L2_DBUS_BUSY L2_DBUS_BUSY_RD L2_IFETCH L2_LD L2_LINES_IN L2_LINES_OUT L2_LOCK
		L2_M_LINES_IN L2_M_LINES_OUT L2_NO_REQ L2_REJECT_BUSQ L2_RQSTS L2_ST`: "Intel lists no both_cores mask; libpfm4 does",
		"CPU_CLK_UNHALTED SIMD_COMP_INST_RETIRED SIMD_INST_RETIRED": "Intel lists no no_other or packed_double mask; OProfile and libpfm4 do",
	}},
	{"x86-64/family10", "oprofile-events/x86-64/family10", nil},
	{"arm/armv7-common", "oprofile-events/arm/armv7-common", nil},
	{"arm/armv7-ca9", "oprofile-events/arm/armv7-ca9", map[string]string{
		"CLK_NEON_EN DATA_LINEFILL DTLB_ALLOCATE ITLB_ALLOCATE PREFETCH_HIT PREFETCH_LINEFILL": "OProfile lacks them; Arm has them",
	}},
	{"arm/armv7-ca9", "arm/pmu/cortex-a9.json", map[string]string{
		"CPU_CYCLES": "0xff is no event of Arm's, but Linux's and OProfile's code for the cycle counter",
	}},
	{"arm/armv8-pmuv3-common", "oprofile-events/arm/armv8-pmuv3-common", map[string]string{
		`BR_MIS_PRED_RETIRED BR_RETIRED DTLB_WALK ITLB_WALK L1D_TLB L1I_TLB L2D_TLB L2D_TLB_REFILL L3D_CACHE L3D_CACHE_ALLOCATE
		L3D_CACHE_REFILL LL_CACHE_MISS_RD LL_CACHE_RD REMOTE_ACCESS STALL_BACKEND STALL_FRONTEND`: "they are newer than OProfile's table; Arm has them",
	}},
	{"arm/armv8-pmuv3-common", "arm/pmu/neoverse-n1.json", map[string]string{
		`BR_IMMED_RETIRED BR_RETURN_RETIRED L1D_CACHE_ALLOCATE LD_RETIRED PC_WRITE_RETIRED ST_RETIRED
		UNALIGNED_LDST_RETIRED`: "they are optional, and this core lacks them; OProfile has them",
	}},
}

func TestAgreementWithVendorsTables(t *testing.T) {
	for _, c := range vendorsTables {
		t.Run(c.path, func(t *testing.T) {
			agree(t, builtin(c.cpuType), referenceOf(must(Load(testenv.VendorData(t, c.path), "", pmu.CPU{}))), c.reasons)
		})
	}
}

func TestAgreementWithLibpfm4(t *testing.T) {
	if _, err := os.Stat("/usr/include/perfmon/pfmlib.h"); err != nil {
		testenv.Missing(t, "libpfm4-dev is not installed")
	}
	dump := testenv.Compile(t, "gcc", "pfmdump", "testdata/pfmdump.c", "-lpfm")
	for _, c := range []struct {
		cpuType, name string
		reasons       map[string]string
	}{
		{"i386/athlon", "amd64_k7", nil},
		{"i386/arch_perfmon", "ix86arch", nil},
		{"i386/core_2", "core", map[string]string{
			"BUSQ_EMPTY":                               "libpfm4 gives it the masks for the agent, and OProfile ours, for the core",
			"CYCLES_INT_MASKED STORE_BLOCK":            "libpfm4 makes one of the unit masks an event of its own",
			"L1D_CACHE_LOCK_DURATION MISALIGN_MEM_REF": "libpfm4 lacks them; OProfile has them",
		}},
		{"i386/atom", "atom", map[string]string{
			"BOGUS_BR CYCLES_DIV_BUSY EXT_SNOOP L1D_CACHE PREFETCH STORE_FORWARDS": "we follow Intel's newer unit masks",
			"L2_DBUS_BUSY_RD MISALIGN_MEM_REF":                                     "libpfm4 lacks them; Intel has them",
			"UNHALTED_REFERENCE_CYCLES":                                            "libpfm4 means the fixed counter, and OProfile and we the event of the general ones",
		}},
		{"x86-64/zen2", "amd64_fam17h_zen2", nil},
		{"x86-64/zen3", "amd64_fam19h_zen3", nil},
		{"x86-64/zen4", "amd64_fam19h_zen4", nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			cmd := exec.Command(dump)
			cmd.Env = []string{"LIBPFM_FORCE_PMU=" + c.name}
			theirs := reference{}
			for line := range strings.Lines(testenv.Output(t, cmd)) {
				fields := append(strings.Fields(line), "", "0")
				code, mask := must(strconv.ParseUint(fields[1], 0, 64)), must(strconv.ParseUint(fields[3], 0, 64))
				if !strings.HasPrefix(c.name, "amd64") {
					code, mask = code&0xff, mask|code>>8 // For Intel the code is a config.
				}
				theirs.add(fields[0], code, mask)
			}
			if len(theirs) == 0 {
				t.Skipf("this build of libpfm4 has no table %s", c.name)
			}
			agree(t, builtin(c.cpuType), theirs, c.reasons)
		})
	}
}

// Whoever has a script for OProfile finds its event names here, with its minimum
// counts, and its words nowhere.
func TestOProfilesNamesAreKeptAndItsWordsAreNot(t *testing.T) {
	for _, c := range vendorsTables {
		ours, theirs := builtin(c.cpuType), must(Load(testenv.VendorData(t, c.path), "", pmu.CPU{}))
		words := map[string]bool{}
		for _, text := range descriptions(theirs) {
			words[text] = true
		}
		for _, text := range descriptions(ours) {
			if words[text] && len(strings.Fields(text)) > 3 {
				t.Errorf("%s has the description %q too", c.path, text)
			}
		}
		if c.cpuType != "i386/ppro" && c.cpuType != "i386/athlon" && c.cpuType != "i386/core_2" && c.cpuType != "i386/arch_perfmon" {
			continue
		}
		for _, e := range theirs.Events {
			if own := ours.Find(e.Name); len(own) != 1 || own[0].Minimum != e.Minimum {
				t.Errorf("%s: %s, with its minimum of %d, is missing", c.cpuType, e.Name, e.Minimum)
			}
		}
	}
}

func descriptions(t *Table) (all []string) {
	add := func(text string) { all = append(all, strings.ToLower(strings.TrimRight(text, "."))) }
	for _, e := range t.Events {
		add(e.Description)
		for _, mask := range e.Masks {
			for _, entry := range mask.Entries {
				add(entry.Description)
			}
		}
	}
	return all
}

func TestBuiltInTablesAreWellFormed(t *testing.T) {
	tables := []*Table{must(L2Controller("l2c_310"))}
	for _, model := range Models() {
		tables = append(tables, must(Builtin(model)))
	}
	for _, table := range tables {
		seen := map[string]bool{}
		for _, e := range table.Events {
			name := fmt.Sprint(table.Model.Title, " ", strings.ToUpper(e.Name))
			if seen[name] || e.Description == "" || e.Code > table.Model.Layout.Format()["event"].Max() {
				t.Errorf("%s is repeated, undescribed or too wide", name)
			}
			seen[name] = true
			fallback := must(e.Select())
			if _, err := e.SelectValue(fallback.Value); err != nil && len(fallback.Terms) == 0 {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}
