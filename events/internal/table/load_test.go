package table

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"oprof/events/internal/pmu"
	"oprof/internal/safefile"
	"oprof/internal/testenv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func cpu(id string) pmu.CPU {
	c, _ := pmu.ParseCPUID(id)
	return c
}

func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestEveryOProfileTableLoadsWhole(t *testing.T) {
	root := testenv.VendorData(t, "oprofile-events")
	var count func(cpuType string) int
	count = func(cpuType string) (events int) {
		text := string(must(os.ReadFile(filepath.Join(root, cpuType, "events"))))
		for _, include := range regexp.MustCompile(`(?m)^include:(\S+)`).FindAllStringSubmatch(text, -1) {
			events += count(include[1])
		}
		return events + len(regexp.MustCompile(`(?m)^[^#\n]*\bevent:0[xX]`).FindAllString(text, -1))
	}
	found := glob(root, "*/*/events")
	for _, file := range found {
		cpuType := filepath.Dir(file)
		for path, chosen := range map[string]string{root: cpuType, filepath.Join(root, cpuType): ""} {
			table, err := Load(path, chosen, pmu.CPU{})
			if err != nil {
				t.Fatal(err)
			}
			if want := count(cpuType); len(table.Events) != want || table.Model.Layout == Unknown {
				t.Errorf("%s: %d events of %d, in layout %q", cpuType, len(table.Events), want, table.Model.Layout)
			}
		}
	}
	if len(found) == 0 {
		t.Error("no table was found")
	}
}

func TestEveryJSONTableLoadsWhole(t *testing.T) {
	root := testenv.VendorData(t)
	rows := func(files ...string) (n int) {
		for _, name := range files {
			var file struct{ Events []any }
			if err := json.Unmarshal(must(os.ReadFile(filepath.Join(root, name))), &file); err != nil {
				t.Fatal(err)
			}
			n += len(file.Events)
		}
		return n
	}
	files := append(glob(root, "perfmon/*/events/*.json"), glob(root, "arm/pmu/*.json")...)
	for _, file := range files {
		if table := must(Load(filepath.Join(root, file), "", cpu("AuthenticAMD-25-1"))); len(table.Events) != rows(file) {
			t.Errorf("%s: %d events of %d", file, len(table.Events), rows(file))
		}
	}
	for _, c := range []struct{ dir, cpuType, host, model, files string }{
		{"perfmon", "", "GenuineIntel-6-9E-A", "i386/skylake", "perfmon/SKL/*/*.json"},
		{"perfmon", "skl", "", "i386/skylake", "perfmon/SKL/*/*.json"},
		{"perfmon", "i386/atom", "", "i386/atom", "perfmon/BNL/*/*.json"},
		{"perfmon", "GenuineIntel-6-97", "", "i386/arch_perfmon", "perfmon/ADL/*/*.json"},
		{"perfmon/ADL", "", "", "i386/arch_perfmon", "perfmon/ADL/*/*.json"},
		{"perfmon/BNL/events", "", "", "i386/atom", "perfmon/BNL/*/*.json"},
		{"arm", "", "0x413fd0c1", "arm/armv8-pmuv3-common", "arm/pmu/neoverse-n1.json"},
		{"arm/pmu", "arm/armv7-ca9", "", "arm/armv7-ca9", "arm/pmu/cortex-a9.json"},
		{"arm/pmu", "Neoverse-N1", "", "arm/armv8-pmuv3-common", "arm/pmu/neoverse-n1.json"},
	} {
		table, err := Load(filepath.Join(root, c.dir), c.cpuType, cpu(c.host))
		if err != nil {
			t.Errorf("%+v: %v", c, err)
		} else if want := rows(glob(root, c.files)...); len(table.Events) != want || table.Model.Type != c.model {
			t.Errorf("%+v: %d events of %d, for %s", c, len(table.Events), want, table.Model.Type)
		}
	}
	if _, err := Load(filepath.Join(root, "perfmon"), "", cpu("AuthenticAMD-25-1")); err == nil || !strings.Contains(err.Error(), "--cpu-type: ADL, BNL, SKL") {
		t.Errorf("for a CPU that has no table: %v", err)
	}
}

// linuxTree is in the layout of Linux's tools/perf/pmu-events.
var linuxTree = map[string]string{
	"arch/x86/mapfile.csv": "Family-model,Version,Filename,EventType\nGenuineIntel-6-55-[01234],v1,old,core\nGenuineIntel-6-55-[56789ABCDEF],v1,new,core\nAuthenticAMD-26-[[:xdigit:]]+,v1,amdzen5,core\n",
	"arch/x86/old/a.json":  `[{"EventName": "OLD", "EventCode": "0x1"}]`,
	"arch/x86/new/a.json": `[{"EventName": "OCR.X", "EventCode": "0xB7, 0xBB", "UMask": "0x1", "MSRIndex": "0x1a6,0x1a7", "MSRValue": "0x10001", "CounterMask": "16", "Invert": "1"},
		{"EventName": "UNC_M.READS", "EventCode": "0x4", "Unit": "iMC"}]`,
	"arch/x86/new/counter.json":        `[{"Unit": "core", "CountersNumFixed": "3"}]`,
	"arch/x86/new/metricgroups.json":   `{"Backend": "A group"}`,
	"arch/x86/amdzen5/a.json":          `[{"EventName": "wide", "EventCode": "0x18e", "BriefDescription": "Words"}, {"MetricName": "ratio", "MetricExpr": "a / b"}]`,
	"arch/arm64/mapfile.csv":           "# A comment\n0x00000000410fd080,v1,arm/cortex-a72,core\n",
	"arch/arm64/common.json":           `[{"EventName": "CPU_CYCLES", "EventCode": "0x11", "BriefDescription": "General"}]`,
	"arch/arm64/arm/cortex-a72/a.json": `[{"ArchStdEvent": "CPU_CYCLES", "BriefDescription": "Particular"}]`,
}

func TestLinuxTables(t *testing.T) {
	root := tree(t, linuxTree)
	arm := []Event{{Name: "CPU_CYCLES", Description: "Particular", Code: 0x11}}
	amd := []Event{{Name: "wide", Description: "Words", Code: 0x18e}}
	for _, c := range []struct {
		dir, host string
		layout    Layout
		want      []Event
	}{
		{"", "GenuineIntel-6-55-4", Intel, []Event{{Name: "OLD", Code: 1}}},
		{"arch/x86", "GenuineIntel-6-55-7", Intel, []Event{
			{Name: "OCR.X", Code: 0xb7, Masks: fixedMask(1), Terms: []Term{{"cmask", 16}, {"inv", 1}, {"offcore_rsp", 0x10001}}},
			{Name: "UNC_M.READS", Code: 4, PMU: "uncore_imc"},
		}},
		{"arch", "AuthenticAMD-26-44", AMD, amd},
		{"arch/x86/amdzen5", "GenuineIntel-6-55-4", AMD, amd},
		{"", "0x411fd083", Armv8, arm},
		{"arch/arm64/arm/cortex-a72/a.json", "GenuineIntel-6-55-4", Armv8, arm},
	} {
		table, err := Load(filepath.Join(root, c.dir), "", cpu(c.host))
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(c.want, table.Events); diff != "" || table.Model.Layout != c.layout {
			t.Errorf("%s for %s, in layout %s: %s", c.dir, c.host, table.Model.Layout, diff)
		}
	}
}

const (
	sampleEvents = "# A comment\n\nname:A\tevent:0X1F counters:cpuid um:pick,bits minimum:500 :Glued # not a comment\nevent:0x18000a0 um:pick name:b :"
	sampleMasks  = "name:pick type:exclusive default:two\n\t0x1 extra:cmask=10,inv one First\n\t0x1 extra:pebs two\nname:bits type:bitmask default:0x30\n\t0x10 Low\n\t0x20 extra: high High"
)

func TestOProfileOddities(t *testing.T) {
	two := Entry{Name: "two", Value: 1, Terms: []Term{{"precise", 2}}}
	pick := Mask{Default: two, Entries: []Entry{{"one", "First", 1, []Term{{"cmask", 16}, {"inv", 1}}}, two}}
	bits := Mask{Combines: true, Default: Entry{Value: 0x30}, Entries: []Entry{{Description: "Low", Value: 0x10}, {Name: "high", Description: "High", Value: 0x20}}}
	want := []Event{
		{Name: "A", Description: "Glued # not a comment", Code: 0x1f, Minimum: 500, Masks: []Mask{pick, bits}},
		{Name: "b", Code: 0xa0, Terms: []Term{{"config", 0x1800000}}, Masks: []Mask{pick}},
	}
	windows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", " \r\n") }
	for _, save := range []func(string) string{strings.Clone, windows} {
		root := tree(t, map[string]string{"i386/x/events": save(sampleEvents), "i386/x/unit_masks": save(sampleMasks)})
		if diff := cmp.Diff(want, must(Load(root, "i386/x", pmu.CPU{})).Events); diff != "" {
			t.Error(diff)
		}
	}
}

func TestBadFiles(t *testing.T) {
	oprofile := func(events, masks string) map[string]string {
		return map[string]string{"i386/x/events": events, "i386/x/unit_masks": masks}
	}
	for says, files := range map[string]map[string]string{
		"events:2: \"evnt:1\" is not one of": oprofile("\nevnt:1", ""),
		"has no mask \"zero\"":               oprofile("event:1 name:A um:zero", ""),
		"include itself":                     oprofile("include:i386/x", ""),
		"is outside":                         oprofile("include:../../etc", ""),
		"default \"no\"":                     oprofile("", "name:m type:bitmask default:no"),
		"unit_masks:1: a value must follow":  oprofile("", "0x1 text"),
		"defines no events":                  oprofile("", ""),
		"a.json: line 2":                     {"a.json": "[\n{]"},
		"not a list of events":               {"a.json": "3"},
		"event 1 (A): eventcode is \"zz\"":   {"a.json": `[{"EventName": "A", "EventCode": "zz"}]`},
		"(A): it has no EventCode":           {"a.json": `[{"EventName": "A", "Event Code": "0x1"}]`},
		"ArchStdEvent X is not defined":      {"a.json": `[{"ArchStdEvent": "X"}]`},
		"comma-separated":                    {"mapfile.csv": "a;b;c;core"},
		"holds no events":                    {"README": ""},
	} {
		if _, err := Load(tree(t, files), "i386/x", pmu.CPU{}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("want %q, got %v", says, err)
		}
	}
	fifo, huge := filepath.Join(t.TempDir(), "a.json"), filepath.Join(tree(t, map[string]string{"a.json": ""}), "a.json")
	must(0, unix.Mkfifo(fifo, 0o600))
	must(0, os.Truncate(huge, maxFileSize+1))
	for path, want := range map[string]error{fifo: safefile.ErrNotRegular, huge: safefile.ErrTooLarge} {
		if _, err := Load(path, "", pmu.CPU{}); !errors.Is(err, want) {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestIdentify(t *testing.T) {
	for id, want := range map[string]string{
		"GenuineIntel-5-2": "i386/p5", "GenuineIntel-6-1": "i386/ppro", "GenuineIntel-6-B": "i386/piii", "GenuineIntel-6-F": "i386/core_2",
		"GenuineIntel-6-36": "i386/atom", "GenuineIntel-6-CF": "i386/arch_perfmon", "GenuineIntel-15-4": "timer",
		"AuthenticAMD-6-8": "i386/athlon", "AuthenticAMD-23-1": "x86-64/generic", "AuthenticAMD-23-71": "x86-64/zen2",
		"AuthenticAMD-25-1": "x86-64/zen3", "AuthenticAMD-25-50": "x86-64/zen3", "AuthenticAMD-25-11": "x86-64/zen4", "AuthenticAMD-25-61": "x86-64/zen4",
		"AuthenticAMD-26-2": "x86-64/generic", "0x413fc090": "arm/armv7-ca9", "0x610f0220": "arm/armv8-pmuv3-common",
	} {
		if got := Identify(cpu(id)).Type; got != want {
			t.Errorf("%s is %s, want %s", id, got, want)
		}
	}
}

// exercise uses what a reader accepted, as a spec would.
func exercise(t *testing.T, events []Event) {
	for _, e := range events {
		fallback, err := e.Select()
		if err != nil || e.Name == "" {
			t.Errorf("event %q has no default unit mask: %v", e.Name, err)
		}
		_, _ = e.SelectValue(fallback.Value + 1)
	}
}

func FuzzOProfile(f *testing.F) {
	f.Add(sampleEvents, sampleMasks)
	f.Add("include:i386/x", "include:i386/y")
	f.Fuzz(func(t *testing.T, events, masks string) {
		table, err := loadOProfile("/i386/x", func(path string) ([]byte, error) {
			return []byte(map[string]string{"events": events, "unit_masks": masks}[filepath.Base(path)]), nil
		})
		if err == nil {
			exercise(t, table.Events)
		}
	})
}

func FuzzJSON(f *testing.F) {
	for _, text := range linuxTree {
		f.Add([]byte(text))
	}
	f.Add([]byte(`{"cpuid": "0x41c09", "events": [{"code": 80}, {"name": "signal"}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if file, err := parseJSON(text); err == nil {
			events, _, _ := file.events(map[string]jsonEvent{"cpu_cycles": {"eventname": "CPU_CYCLES"}})
			exercise(t, events)
		}
	})
}
