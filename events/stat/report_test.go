package stat

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"oprof/collector/perf"
	"oprof/events"
	"oprof/events/internal/pmu/pmutest"
)

// count is what one event counted on each CPU, for a share of two seconds.
type count struct {
	spec   string
	share  float64
	perCPU []uint64
}

func report(t *testing.T, cfg Config, counts ...count) *Report {
	t.Helper()
	const elapsed = 2 * time.Second
	r := events.NewResolverOn(pmutest.Intel(0x5e, 3).Machine(), events.Options{})
	var totals []events.Total
	for _, c := range counts {
		e, err := r.Parse(c.spec)
		if err != nil {
			t.Fatal(err)
		}
		total := events.Total{Event: e, ByScope: map[events.Scope]events.Value{}}
		for cpu, n := range c.perCPU {
			reading := perf.Reading{Count: n, Enabled: uint64(elapsed), Running: uint64(c.share * float64(elapsed))}
			value := events.Value{Reading: reading, Estimate: reading.Scaled()}
			total.ByScope[events.Scope{Thread: events.Any, CPU: cpu}], total.Value = value, total.Add(value)
		}
		totals = append(totals, total)
	}
	return cfg.report(totals, elapsed, elapsed)
}

func one(spec string, share float64, n uint64) count { return count{spec, share, []uint64{n}} }

func TestText(t *testing.T) {
	r := report(t, Config{Command: []string{"./prog", "\x1b[2J"}},
		one("task-clock", 1, 1e9), one("cycles", 0.5, 15e8), one("INST_RETIRED", 1, 6e9), one("instructions:u", 1, 5e9),
		one("branches", 1, 1000), one("branch-misses", 1, 25), one("L1-dcache-loads", 1, 400), one("L1-dcache-load-misses", 1, 4),
		one("cache-misses", 0, 0), one("imc/cas_count_read/", 1, 1<<20))
	var text strings.Builder
	if err := r.WriteText(&text, false); err != nil {
		t.Fatal(err)
	}
	want := `
Counts for ./prog \x1b[2J, over 2.000 s:

       1,000.00 ms  task-clock                      0.50 CPUs
     3,000,000,000  cycles                          3.00 GHz  (scaled from 50.0% of the time)
     6,000,000,000  INST_RETIRED                    2.00 instructions per cycle
     5,000,000,000  instructions:u         2,500,000,000 per second
             1,000  branches                      500.00 per second
                25  branch-misses                   2.50 % of branches
               400  L1-dcache-loads               200.00 per second
                 4  L1-dcache-load-misses           1.00 % of L1-dcache-loads
       not counted  cache-misses
         64.00 MiB  imc/cas_count_read/            32.00 MiB per second  (whole machine)
`
	if diff := cmp.Diff(want, text.String()); diff != "" {
		t.Error(diff)
	}
	if len(r.Warnings) != 1 || !strings.Contains(r.Warnings[0], "cache-misses never had a counter") {
		t.Errorf("the warnings are %q", r.Warnings)
	}
}

func TestADeadCounterIsNotBelieved(t *testing.T) {
	r := report(t, Config{}, one("cycles", 1, 0), one("cache-misses", 1, 0), one("instructions:k", 1, 0))
	if len(r.Warnings) != 1 || !strings.Contains(r.Warnings[0], "cycles stayed at 0") {
		t.Errorf("the warnings are %q", r.Warnings)
	}
}

func TestPerCPU(t *testing.T) {
	r := report(t, Config{Machine: true, PerCPU: true}, count{"cycles", 1, []uint64{100, 400}}, count{"instructions", 0.5, []uint64{150, 100}})
	var got []string
	lines, _ := r.Lines()
	for _, l := range lines {
		got = append(got, fmt.Sprint(l.Scope("%d ", ""), l.Label, " ", l.Count, l.Share))
	}
	want := []string{"0 cycles 100 1", "1 cycles 400 1", "0 instructions 300 0.5", "1 instructions 200 0.5"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if row := r.Events[1]; row.Metric.Value != 1 || row.Parts[0].Metric.Value != 3 || row.Parts[1].Metric.Value != 0.5 {
		t.Errorf("instructions per cycle: %v, of %v and %v", row.Metric, row.Parts[0].Metric, row.Parts[1].Metric)
	}
}
