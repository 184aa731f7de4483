package bench

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

var (
	costSpinner = workloads.Program{Name: "cost-spinner", Source: "control/split.c", Flags: []string{"-O1", "-fno-omit-frame-pointer"}}
	costRepeat  = workloads.Program{Name: "repeat", Source: "cost/repeat.c", Flags: []string{"-O1"}}
)

// costScale returns the full or the -short size of a benchmark.
func costScale[T any](full, short T) T {
	if testing.Short() {
		return short
	}
	return full
}

// costFigure reports a figure and prints its target beside it.
func costFigure(b *testing.B, value float64, unit, target string) {
	b.ReportMetric(value, unit)
	fmt.Printf("    %-36s %10.4g   %s\n", unit, value, target)
}

// costPrinted returns the CPU time that a workload printed.
func costPrinted(b *testing.B, r harness.Result) time.Duration {
	ns, err := strconv.ParseInt(strings.TrimSpace(r.Stdout), 10, 64)
	if err != nil {
		b.Fatalf("%v: %+v", err, r)
	}
	return time.Duration(ns)
}

// costCompiles returns a command that runs g++ -O2 for about that long, and
// prints its CPU time.
func costCompiles(b *testing.B, length time.Duration) []string {
	command := []string{costRepeat.Path(b), "1", testenv.NeedTool(b, "g++"), "-O2", "-c", "-o", "/dev/null", testenv.Source("test", "workloads", "cost", "compiled.cc")}
	once := costPrinted(b, harness.Must(b, exec.Command(command[0], command[1:]...)))
	command[1] = strconv.Itoa(int(math.Ceil(float64(length) / float64(once))))
	return command
}

// BenchmarkCostAt20kHz samples every CPU at 20,000 Hz while all are busy. The
// samples due are the rate times the CPU time of the busy processes.
func BenchmarkCostAt20kHz(b *testing.B) {
	const rate = 20000
	testenv.NeedRoot(b)
	perf, spinner := testenv.NeedTool(b, "perf"), costSpinner.Path(b)
	script := strings.Repeat(fmt.Sprintf("%s %d & ", spinner, costScale(8000, 1000)), runtime.NumCPU()) + "wait"
	due := func(r harness.Result) (samples float64) {
		for line := range strings.Lines(r.Stdout) {
			samples += rate * costPrinted(b, harness.Result{Stdout: line}).Seconds()
		}
		return samples
	}
	b.ReportMetric(0, "ns/op")

	s := harness.NewSession(b)
	r := s.Must(perf, "record", "-N", "-q", "-a", "-g", "-e", "cpu-clock", "-F", strconv.Itoa(rate), "-o", "perf.data", "--", "sh", "-c", script)
	table := s.Must(perf, "report", "-i", "perf.data", "--stdio", "--no-children", "-g", "none", "-F", "sample,comm").Stdout
	row := regexp.MustCompile(`(\d+) +` + costSpinner.Name).FindStringSubmatch(table)
	if row == nil {
		b.Fatalf("perf saw no workload:\n%s", table)
	}
	kept, _ := strconv.ParseFloat(row[1], 64)
	costFigure(b, 100*kept/due(r), "perf-stored-%", "")

	for _, unwind := range []string{"fp", "auto"} {
		s := harness.NewSession(b)
		s.Start("-e", "cpu-clock", "-F", strconv.Itoa(rate), "--unwind", unwind)
		r := s.Must("/bin/sh", "-c", script)
		s.Oprof("stop")
		status := s.Status()
		costFigure(b, 100*float64(s.OnDisk("current").ByComm[costSpinner.Name])/due(r), status.Unwinder+"-stored-%", "target: at least 99")
		costFigure(b, float64(status.Losses["ring"]), status.Unwinder+"-ring-losses", "target: 0")
		s.Oprof("shutdown")
	}
}

// BenchmarkCostOfRecordAndReport compares the CPU time of recording half a
// minute of g++ at 999 Hz and printing its call graph. Each profiler starts with
// an empty cache of binaries, and the workload's own time is taken off.
func BenchmarkCostOfRecordAndReport(b *testing.B) {
	testenv.NeedRoot(b)
	perf := testenv.NeedTool(b, "perf")
	compiles := costCompiles(b, costScale(30*time.Second, time.Second))
	b.ReportMetric(0, "ns/op")
	measure := func(name, recorder, recordFlags, reporter, reportFlags string) float64 {
		s := harness.NewSession(b)
		r := s.Must(recorder, slices.Concat(strings.Fields("record -e cpu-clock -F 999 "+recordFlags+" --"), compiles)...)
		recording, reporting := r.CPU-costPrinted(b, r), s.Must(reporter, strings.Fields(reportFlags)...).CPU
		costFigure(b, (recording + reporting).Seconds(), name+"-cpu-s", fmt.Sprintf("%.2f to record %.0f s, %.2f to report", recording.Seconds(), costPrinted(b, r).Seconds(), reporting.Seconds()))
		return (recording + reporting).Seconds()
	}
	perfFP := measure("perf-g", perf, "-q -g -o perf.data", perf, "report --stdio -i perf.data")
	perfDWARF := measure("perf-dwarf", perf, "-q --call-graph dwarf -z -o perf.data", perf, "report --stdio --no-inline -i perf.data")
	fp := measure("fp", "oprof", "--unwind fp --waiting=false", "oprof-report", "-c")
	whole := measure("auto", "oprof", "", "oprof-report", "-c")
	costFigure(b, fp/perfFP, "fp/perf-g", "target: under 1")
	costFigure(b, whole/perfFP, "auto/perf-g", "whole stacks against none")
	costFigure(b, whole/perfDWARF, "auto/perf-dwarf", "target: at most 0.06")
}

// costWatched is a profiler that runs in the background.
type costWatched struct {
	name string
	pid  int
}

// costPerf starts perf at the daemon's default rate.
func costPerf(b *testing.B) costWatched {
	s := harness.NewSession(b)
	p := harness.Start(b, s.Command(testenv.NeedTool(b, "perf"), "record", "-N", "-B", "-q", "-a", "-g", "-F", "99", "-o", "perf.data"))
	b.Cleanup(func() {
		_ = p.Signal(unix.SIGINT)
		p.Result()
	})
	harness.Eventually(b, "perf records", func() bool {
		info, err := os.Stat(filepath.Join(s.Work, "perf.data"))
		return err == nil && info.Size() > 0
	})
	return costWatched{"perf", p.Pid}
}

// BenchmarkCostOfDaemon runs two daemons at their defaults, one with --unwind
// fp, and perf record -a -g, all at once, so that they see the same work: one
// busy core, then g++, then 100,000 short processes. Other work on the machine
// raises every figure.
func BenchmarkCostOfDaemon(b *testing.B) {
	testenv.NeedRoot(b)
	spinner, repeat, short := costSpinner.Path(b), costRepeat.Path(b), testenv.NeedTool(b, "true")
	compiles := costCompiles(b, time.Second)
	b.ReportMetric(0, "ns/op")
	watched := []costWatched{costPerf(b)}
	for _, unwind := range []string{"fp", "auto"} {
		s := harness.NewSession(b)
		s.Start("--unwind", unwind)
		status := s.Status()
		watched = append(watched, costWatched{status.Unwinder, status.PID})
	}
	// spent reports the CPU time that each profiler used during work, in a unit.
	spent := func(unit, target string, work func() (units float64)) {
		var used []time.Duration
		for _, w := range watched {
			used = append(used, -costCPU(b, w.pid))
		}
		units := work()
		for i, w := range watched {
			used[i] += costCPU(b, w.pid)
			note := fmt.Sprintf("%s; %.2f of perf's", target, float64(used[i])/float64(used[0]))
			if i == 0 {
				note = ""
			}
			costFigure(b, used[i].Seconds()/units, w.name+"-"+unit, note)
		}
	}
	memory := func(when string) {
		for _, w := range watched {
			resident, all := costMemory(b, w.pid)
			costFigure(b, resident, w.name+"-resident-MB-"+when, map[string]string{"fp": "target: at most 24"}[w.name])
			costFigure(b, all, w.name+"-all-MB-"+when, map[string]string{"bpf": "target: at most 48"}[w.name])
		}
	}

	busy := harness.Start(b, exec.Command(spinner, "3600000"))
	time.Sleep(costScale(12*time.Second, 2*time.Second)) // past the first flush and the first copies of images
	spent("%core", "target: at most 0.1", func() float64 {
		length := costScale(60*time.Second, 10*time.Second)
		time.Sleep(length)
		return length.Seconds() / 100
	})
	memory("busy")
	_ = busy.Kill()

	harness.Must(b, exec.Command(compiles[0], compiles[1:]...))
	memory("after-g++")

	processes := costScale(100_000, 5_000)
	spent("ms/process", "target: at most 0.2", func() float64 {
		harness.Must(b, exec.Command(repeat, strconv.Itoa(processes/5), short))
		memory("after-" + strconv.Itoa(processes/5))
		harness.Must(b, exec.Command(repeat, strconv.Itoa(processes*4/5), short))
		return float64(processes) / 1000
	})
	memory("after-" + strconv.Itoa(processes))
}
