package bench

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/pprof/profile"

	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

// BenchmarkGap measures the time that one sample takes from the profiled
// thread, as the gaps that the thread sees in the cycle counter.
func BenchmarkGap(b *testing.B) {
	testenv.NeedRoot(b)
	perf := testenv.NeedTool(b, "perf")
	program := workloads.Program{Name: "gaps", Source: "stacks/gaps.c", Flags: []string{"-O2", "-fomit-frame-pointer"}}.Path(b)
	const frames = 28
	// Samples must far outnumber the kernel's own ticks for the median gap to be one.
	rate, workload := []string{"-e", "cpu-clock", "-F", "4999"}, []string{"--", program, "400", "500"}
	s := harness.NewSession(b)
	profilers := []struct {
		name, program string
		options       []string
	}{
		{"perf", perf, []string{"-N", "-B", "-o", "perf.data"}},
		{"bpf", "oprof", []string{"--unwind", "bpf"}},
		{"copy", "oprof", []string{"--unwind", "copy"}},
		{"perf-dwarf", perf, []string{"-N", "-B", "-o", "perf.data", "--call-graph", "dwarf"}},
	}

	// Taking turns puts each beside a bare sample from the same few seconds.
	gaps, ratios := map[string][]float64{}, map[string][]float64{}
	for round := range costScale(9, 3) {
		for _, p := range profilers {
			result := s.Must(p.program, slices.Concat([]string{"record"}, rate, p.options, workload)...)
			var gap float64
			if _, err := fmt.Sscan(result.Stdout, &gap); err != nil || gap == 0 {
				b.Fatalf("the workload printed %.100q", result.Stdout)
			}
			gaps[p.name] = append(gaps[p.name], gap)
			ratios[p.name] = append(ratios[p.name], gap/gaps["perf"][round])
			if p.name == "bpf" && round == 0 {
				recorded := s.Pprof()
				whole := harness.Count(recorded, func(s *profile.Sample) bool { return len(s.Location) == frames })
				if whole < harness.Total(recorded)*8/10 {
					b.Fatalf("only %d of %d stacks have %d frames", whole, harness.Total(recorded), frames)
				}
			}
		}
	}
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	for _, p := range profilers {
		b.ReportMetric(median(gaps[p.name]), p.name+"-ns/sample")
	}
	b.ReportMetric(median(ratios["copy"]), "copy/perf")
	b.ReportMetric(median(ratios["perf-dwarf"]), "perf-dwarf/perf")
	costFigure(b, median(ratios["bpf"]), "bpf/perf", "at most 1.3")
	b.Logf("bpf/perf by round: %.2f", ratios["bpf"])
}
