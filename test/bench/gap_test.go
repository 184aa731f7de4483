package bench

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"testing"

	"github.com/google/pprof/profile"

	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

// gapSpinner is the gaps workload under one profiler.
type gapSpinner struct {
	name    string
	session *harness.Session
	process *harness.Process
	in      io.WriteCloser
	out     *bufio.Reader
	gaps    []float64 // each turn's median, in nanoseconds
}

func gapProgram(b *testing.B, flags ...string) []string {
	flags = append(flags, "-O2", "-fomit-frame-pointer", "-pthread")
	return []string{workloads.Program{Name: "gaps", Source: "stacks/gaps.c", Flags: flags}.Path(b)}
}

func gapStart(b *testing.B, name, profiler string, options ...string) *gapSpinner {
	return gapStartCommand(b, gapProgram(b), name, profiler, options...)
}

func gapStartCommand(b *testing.B, workload []string, name, profiler string, options ...string) *gapSpinner {
	s := &gapSpinner{name: name, session: harness.NewSession(b)}
	// Samples must far outnumber the kernel's own ticks for the median gap to be one.
	cmd := s.session.Command(profiler, slices.Concat([]string{"record", "-e", "cpu-clock", "-F", "4999"}, options, []string{"--"}, workload)...)
	out, err := cmd.StdoutPipe()
	if err == nil {
		s.in, err = cmd.StdinPipe()
	}
	if err != nil {
		b.Fatal(err)
	}
	s.out, s.process = bufio.NewReader(out), harness.Start(b, cmd)
	s.spin(b, 400) // until its tables are in the kernel
	return s
}

func (s *gapSpinner) spin(b *testing.B, millis int) (gap float64) {
	fmt.Fprintln(s.in, millis)
	if _, err := fmt.Fscanln(s.out, &gap); err != nil {
		b.Fatalf("the workload under %s: %v\n%s", s.name, err, s.process.Result().Stderr)
	}
	return gap
}

// gapQuartiles returns the quartiles of values, and the median between them.
func gapQuartiles(values []float64) (lower, median, upper float64) {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[len(sorted)/4], sorted[len(sorted)/2], sorted[len(sorted)*3/4]
}

// BenchmarkGap measures the time that one sample takes from the profiled
// thread, as the gaps that the thread sees in the cycle counter.
//
// On a virtual machine an interrupt's cost drifts by half within a second. So
// the profilers run at once, their workloads take short turns on one CPU, and
// each turn is compared with the bare sample's turn just before it.
func BenchmarkGap(b *testing.B) {
	testenv.NeedRoot(b)
	b.Run("one thread", func(b *testing.B) { gapCompare(b, gapProgram(b), "target: 1.15") })
	b.Run("eight in turn", func(b *testing.B) { gapCompare(b, gapProgram(b, "-DTHREADS=8"), "target: 1.3") })
}

func gapCompare(b *testing.B, program []string, target string) {
	const frames, turnMillis = 28, 20
	perf := testenv.NeedTool(b, "perf")
	bare := gapStartCommand(b, program, "perf", perf, "-N", "-B", "-o", "perf.data")
	bpf := gapStartCommand(b, program, "bpf", "oprof", "--unwind", "bpf")
	spinners := []*gapSpinner{
		bare, bpf,
		gapStartCommand(b, program, "copy", "oprof", "--unwind", "copy"),
		gapStartCommand(b, program, "perf-dwarf", perf, "-N", "-B", "-o", "perf.data", "--call-graph", "dwarf"),
	}
	for range costScale(300, 100) {
		for _, s := range spinners {
			s.gaps = append(s.gaps, s.spin(b, turnMillis))
		}
	}

	for _, s := range spinners {
		_ = s.in.Close()
		s.process.Result().Fails(b, 0)
		_, gap, _ := gapQuartiles(s.gaps)
		b.ReportMetric(gap, s.name+"-ns/sample")
		ratios := make([]float64, len(s.gaps))
		for turn, gap := range s.gaps {
			ratios[turn] = gap / bare.gaps[turn]
		}
		switch lower, ratio, upper := gapQuartiles(ratios); s {
		case bare:
		case bpf:
			costFigure(b, ratio, "bpf/perf", target)
			b.Logf("half of the turns were between %.2f and %.2f", lower, upper)
		default:
			b.ReportMetric(ratio, s.name+"/perf")
		}
	}
	recorded := bpf.session.Pprof()
	whole := harness.Count(recorded, func(s *profile.Sample) bool { return len(s.Location) == frames })
	if whole < harness.Total(recorded)*8/10 {
		b.Fatalf("only %d of %d stacks have %d frames", whole, harness.Total(recorded), frames)
	}
}
