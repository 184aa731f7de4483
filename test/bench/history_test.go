package bench

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"oprof/internal/sample"
	"oprof/internal/testenv"
	"oprof/store"
	"oprof/test/harness"
)

func historyCheck(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// historyScan returns what a query selects from a session directory.
func historyScan(b *testing.B, dir string, q store.Query) (batches []*sample.Batch, samples float64, result store.Result) {
	s, err := store.Open(dir)
	historyCheck(b, err)
	defer s.Close()
	result, err = s.Scan(q, func(batch *sample.Batch) error {
		batches = append(batches, batch)
		for _, slice := range batch.Slices {
			for _, c := range slice.Counts {
				samples += float64(c.Samples)
			}
		}
		return nil
	})
	if err != nil || result.Problems != nil {
		b.Fatal(err, result.Problems)
	}
	return batches, samples, result
}

// historyBytes returns the size of every session's files in a directory.
func historyBytes(b *testing.B, dir string) (size float64) {
	historyCheck(b, filepath.WalkDir(filepath.Join(dir, "sessions"), func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			size += float64(info.Size())
		}
		return err
	}))
	return size
}

// historyRecord records a command, and returns the session directory.
func historyRecord(b *testing.B, hz int, command ...string) string {
	s := harness.NewSession(b)
	s.Must("oprof", slices.Concat([]string{"record", "--waiting=false", "-e", "cpu-clock", "-F", strconv.Itoa(hz), "--"}, command)...)
	return s.Dir
}

func historyBytesPerSample(b *testing.B, command ...string) float64 {
	dir := historyRecord(b, 999, command...)
	_, samples, _ := historyScan(b, dir, store.Query{})
	return historyBytes(b, dir) / samples
}

// historyFor returns a shell command that runs another until a time is up.
func historyFor(length time.Duration, command string) string {
	return fmt.Sprintf("timeout %g sh -c 'while %s; do :; done' >/dev/null; [ $? = 124 ]", length.Seconds(), command)
}

func historySQLite(b *testing.B) string {
	return fmt.Sprintf("%q :memory: <%q", testenv.NeedTool(b, "sqlite3"), testenv.Source("test", "workloads", "history", "job.sql"))
}

// BenchmarkHistorySizeOfCompiler compares the bytes per sample of half a minute
// of g++ at 999 Hz, with whole stacks. Ours include names; perf's do not.
func BenchmarkHistorySizeOfCompiler(b *testing.B) {
	testenv.NeedRoot(b)
	perf := testenv.NeedTool(b, "perf")
	compiles := costCompiles(b, costScale(30*time.Second, time.Second))
	b.ReportMetric(0, "ns/op")
	ours := historyBytesPerSample(b, compiles...)

	s := harness.NewSession(b)
	s.Must(perf, slices.Concat([]string{"record", "-N", "-q", "-e", "cpu-clock", "-F", "999", "--call-graph", "dwarf", "-z", "-o", "perf.data", "--"}, compiles)...)
	stats := s.Must(perf, "report", "-i", "perf.data", "--stats").Stdout
	found := regexp.MustCompile(`SAMPLE events: *(\d+)`).FindStringSubmatch(stats)
	if found == nil {
		b.Fatalf("perf counted no samples:\n%s", stats)
	}
	samples, _ := strconv.ParseFloat(found[1], 64)
	info, err := os.Stat(filepath.Join(s.Work, "perf.data"))
	historyCheck(b, err)
	theirs := float64(info.Size()) / samples
	costFigure(b, ours, "B/sample", "")
	costFigure(b, theirs, "perf-B/sample", "")
	costFigure(b, ours/theirs, "oprof/perf", "target: at most 0.05, for the full length")
}

// BenchmarkHistorySizeOfSteadyWork records five minutes of sqlite3 repeating
// one job, at 999 Hz.
func BenchmarkHistorySizeOfSteadyWork(b *testing.B) {
	testenv.NeedRoot(b)
	job := historyFor(costScale(5*time.Minute, 3*time.Second), historySQLite(b))
	b.ReportMetric(0, "ns/op")
	costFigure(b, historyBytesPerSample(b, "sh", "-c", job), "B/sample", "target: at most 4, for the full length")
}

// historyReport runs oprof-report a few times, and returns its least wall time
// in seconds and its greatest resident memory in MB.
func historyReport(b *testing.B, dir string, runs int, args ...string) (seconds, megabytes float64) {
	var times []float64
	for range runs {
		cmd := exec.Command(harness.Bin("oprof-report"), append(args, "--session-dir", dir)...)
		var stderr bytes.Buffer
		cmd.Stderr = &stderr
		began := time.Now()
		historyCheck(b, cmd.Start())
		done := make(chan error)
		go func() { done <- cmd.Wait() }()
		// The child's rusage would include this process's own peak, from before the exec.
		for running := true; running; {
			select {
			case err := <-done:
				if running = false; err != nil {
					b.Fatalf("%s: %v\n%s", cmd, err, &stderr)
				}
			case <-time.After(5 * time.Millisecond):
				if proc, err := procfs.NewProc(cmd.Process.Pid); err == nil {
					status, _ := proc.NewStatus() // it may have just ended
					megabytes = max(megabytes, float64(status.VmHWM)/1e6)
				}
			}
		}
		times = append(times, time.Since(began).Seconds())
	}
	return slices.Min(times), megabytes
}

func historyLiveHeap() float64 {
	runtime.GC()
	runtime.GC() // the first only retires pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / 1e6
}

// BenchmarkHistoryOfLargeHost writes a month of a simulated 64-CPU host through
// the real store, at its default limits, and then reports on it.
func BenchmarkHistoryOfLargeHost(b *testing.B) {
	testenv.NeedRoot(b)
	const day = 24 * time.Hour
	var (
		month   = costScale(30*day, 2*day)
		week    = costScale(7*day, 4*time.Hour)
		seconds = costScale(6*time.Hour, 20*time.Minute)
		hour    = costScale(time.Hour, 10*time.Minute)
		end     = time.Now().Truncate(10 * time.Minute)
	)
	host := newHistoryHost(b, costScale(50_000, 3000))
	b.ReportMetric(0, "ns/op")
	whole, recent := host.newStore(b), host.newStore(b)

	// The older days are generated already rolled up, as their age demands, and in
	// segments of the size that merging would give them.
	host.rolledUp(whole, end.Add(-month), end.Add(-week), 10*time.Minute, 2*day)
	host.rolledUp(whole, end.Add(-week), end.Add(-seconds), time.Minute, 8*time.Hour)
	var heap []float64
	for at := end.Add(-seconds); at.Before(end); at = at.Add(historyFlush) {
		if end.Sub(at)%(seconds/4) == 0 && at.After(end.Add(-seconds)) {
			heap = append(heap, historyLiveHeap())
		}
		batch := host.flush(at)
		if whole.append(batch); end.Sub(at) <= hour {
			recent.append(batch)
		}
	}
	heap = append(heap, historyLiveHeap())
	window := func(length, before time.Duration, args ...string) []string {
		return append(args, "--since", end.Add(-before-length).Format(time.RFC3339), "--until", end.Add(-before).Format(time.RFC3339))
	}
	live, _ := historyReport(b, whole.dir, 2, window(5*time.Minute, 0, "-l")...)
	whole.close()
	recent.close()

	_, samples, all := historyScan(b, whole.dir, store.Query{})
	if samples != whole.samples {
		b.Errorf("the store holds %.0f of %.0f samples", samples, whole.samples)
	}
	fine := all.End.Sub(all.RolledUp[len(all.RolledUp)-1].End)
	costFigure(b, historyBytes(b, whole.dir)/(1<<20), "MiB", "target: at most 1024")
	costFigure(b, all.Observed.Hours()/24, "days-kept", fmt.Sprintf("target: %g", month.Hours()/24))
	costFigure(b, fine.Hours(), "hours-at-one-second", fmt.Sprintf("target: %.3g", seconds.Hours()))
	costFigure(b, historyBytes(b, recent.dir)/recent.samples, "B/sample-at-one-second", "")
	costFigure(b, slices.Max(heap)-heap[0], "writer-growth-MB", "target: flat")
	costFigure(b, 100*recent.appending.Seconds()/hour.Seconds(), "writing-%-of-a-core", "")
	costFigure(b, 100*recent.maintaining.Seconds()/hour.Seconds(), "sealing-%-of-a-core", "with names ready")

	short := window(5*time.Minute, hour/2-150*time.Second, "-l")
	alone, _ := historyReport(b, recent.dir, 5, short...)
	five, _ := historyReport(b, whole.dir, 5, short...)
	costFigure(b, five, "5min-s", "target: under 1")
	costFigure(b, five/alone, "5min/5min-of-one-hour", "target: at most 1.5")
	costFigure(b, live, "5min-unsealed-s", "")
	pprof, _ := historyReport(b, whole.dir, 1, window(5*time.Minute, hour/2-150*time.Second, "pprof", "-o", filepath.Join(b.TempDir(), "5min.pb.gz"))...)
	costFigure(b, pprof, "5min-pprof-s", "")

	// Both windows end inside segments, so that neither is answered from totals alone.
	tenth, _ := historyReport(b, whole.dir, 2, window(day/10, 7*time.Minute, "-l")...)
	full, memory := historyReport(b, whole.dir, 2, window(day, 7*time.Minute, "-l")...)
	costFigure(b, full, "day-s", "target: under 10")
	costFigure(b, memory, "day-MB", "target: under 500")
	costFigure(b, full/tenth, "day/tenth-of-a-day", "target: at most 10")
	pprof, memory = historyReport(b, whole.dir, 1, window(day, 7*time.Minute, "pprof", "-o", filepath.Join(b.TempDir(), "day.pb.gz"))...)
	costFigure(b, pprof, "day-pprof-s", "target: under 10")
	costFigure(b, memory, "day-pprof-MB", "target: under 500")
	timeline, _ := historyReport(b, whole.dir, 3, window(month, 0, "timeline")...)
	costFigure(b, timeline, "timeline-s", "target: under 1")
	serveFigures(b, whole.dir)
}
