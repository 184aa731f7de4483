package events

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"oprof/events/internal/pmu/pmutest"
)

func withFiles(t *testing.T, f *pmutest.Fixture, cpuType string, files map[string]string) *Resolver {
	t.Helper()
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return NewResolverOn(f.Machine(), Options{CPUType: cpuType, EventsDir: root})
}

// intelFiles is in the layout of Intel's perfmon.
var intelFiles = map[string]string{
	"mapfile.csv": `Family-model,Version,Filename,EventType
GenuineIntel-6-5E,V1,/X/events/core.json,core
GenuineIntel-6-5E,V1,/X/events/trial.json,uncore experimental
GenuineIntel-6-5E,V1,/X/events/gone.json,uncore
GenuineIntel-6-5E,V1,/X/events/novel.json,novel
GenuineIntel-6-5E,V1,/X/metrics/m.json,metrics
`,
	"X/events/novel.json": "{}",
	"X/events/core.json": `{"Header": {}, "Events": [
		{"EventName": "REPLY", "EventCode": "0xb7", "UMask": "0x1"},
		{"EventName": "REPLY:ask=READ:from=L3.ANY", "EventCode": "0xb7", "UMask": "0x1", "MSRIndex": "0x1a6", "MSRValue": "0x401"},
		{"EventName": "NEW_REGISTER", "EventCode": "0x2a", "MSRIndex": "0x123", "MSRValue": "1"},
		{"MetricName": "ratio", "MetricExpr": "a / b"}]}`,
	"X/events/trial.json": `{"Header": {}, "Events": [
		{"EventName": "UNC_M_TRIAL", "Unit": "iMC", "EventCode": "0x5", "UMask": "0x2"},
		{"EventName": "UNC_M_FILTERED", "Unit": "iMC", "EventCode": "0x6", "Filter": "Filter1", "FILTER_VALUE": "0x33"},
		{"EventName": "UNC_M_FREE", "Unit": "iMC", "EventCode": "0x0", "CounterType": "FREERUN"},
		{"EventName": "UNC_I_PORT", "Unit": "IIO", "EventCode": "0x7", "UMask": "0x4", "PortMask": "0x1", "UMaskExt": "0x10"},
		{"EventName": "UNC_Q_ELSEWHERE", "Unit": "UPI LL", "EventCode": "0x1"}]}`,
}

func TestNothingInATableIsDroppedInSilence(t *testing.T) {
	f := pmutest.Intel(0x5e, 3).PMU("uncore_iio_0", 30, "cpumask 0",
		"format/event config:0-7", "format/umask config:8-15", "format/ch_mask config:36-43")
	r := withFiles(t, f, "", intelFiles)
	list, err := r.List("")
	if err != nil || len(list.Events) != 8 {
		t.Fatalf("%+v, %v", list, err)
	}
	wantError(t, errors.New(strings.Join(list.Notes, "\n")), "gone.json", `"novel"`, "1 metrics", "has them: uncore_upi.")
	for spec, want := range map[string]attr{
		"UNC_M_TRIAL":                         {Type: 20, Config: 0x205},
		"UNC_M_FILTERED":                      {Type: 20, Config: 0x6, Ext1: 0x33 << 32},
		"UNC_I_PORT":                          {Type: 30, Config: 0x1000000407},
		"REPLY:5000":                          {Type: raw, Config: 0x1b7},
		"REPLY:ask=READ:from=L3.ANY":          {Type: raw, Config: 0x1b7, Ext1: 0x401},
		"reply:ask=read:from=l3.any:5000:u":   {Type: raw, Config: 0x1b7, Ext1: 0x401, Bits: userOnly},
		"REPLY:ask=READ:from=L3.ANY/cmask=1/": {Type: raw, Config: 0x10001b7, Ext1: 0x401},
	} {
		if diff := cmp.Diff(want, parse(t, r, spec).Sources[0].Attr); diff != "" {
			t.Errorf("%s: %s", spec, diff)
		}
	}
	for spec, says := range map[string]string{
		"NEW_REGISTER": "MSR 0x123", "UNC_M_FREE": "free-running", "UNC_Q_ELSEWHERE": "machine does not have",
	} {
		_, err := r.Parse(spec)
		wantError(t, err, says)
	}
}

func TestOProfileTablesOfOtherCPUs(t *testing.T) {
	files := map[string]string{}
	for _, cpuType := range []string{"i386/p4", "ppc64/power8", "mips/x"} {
		files[cpuType+"/events"] = "event:0x301 um:m name:A : text\nevent:0x302 um:m name:A : again"
		files[cpuType+"/unit_masks"] = "name:m type:mandatory default:0x67\n\t0x67 text"
	}
	x := explain(t, withFiles(t, pmutest.NoPMU(), "ppc64/power8", files), "A")[0]
	if x.Config != 0x67_00000301 || !strings.Contains(strings.Join(x.Notes, " "), "code 0x302") {
		t.Errorf("on POWER8: %+v", x)
	}
	for cpuType, says := range map[string]string{"i386/p4": "ESCR", "mips/x": "unit mask"} {
		r := withFiles(t, pmutest.NoPMU(), cpuType, files)
		_, err := r.Parse("A")
		wantError(t, err, "cannot be encoded", says)
		if list, _ := r.List(""); !strings.Contains(list.Events[0].Unsupported, says) {
			t.Errorf("%s lists %+v", cpuType, list.Events[0])
		}
	}
}
