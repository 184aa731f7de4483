package bench

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"oprof/internal/sample"
	"oprof/internal/testenv"
	"oprof/store"
	"oprof/test/harness"
)

var (
	historyFolder = flag.String("history", "", "keep the simulated host's recordings and stores in `DIR`, and use those that are there")
	historyDays   = flag.Int("history-days", 30, "simulate so many days")
)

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
				running = false
				if err != nil {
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

// historyWrite writes some days of the simulated host through the real store. The
// last minutes stay unsealed, as under a running daemon.
func historyWrite(b *testing.B, recordings, dir string, length time.Duration) {
	var (
		// This is the detail that retention can afford. It also decides, should there be too much.
		minutes = 6 * time.Hour
		seconds = costScale(150*time.Minute, 20*time.Minute)
		flushed = costScale(10*time.Minute, time.Minute)
		end     = time.Now().Truncate(10 * time.Minute)
		host    = newHistoryHost(b, recordings, end)
		s       = host.newStore(b, dir)
	)
	// Older time is generated in parts of the size that merging gives, already rolled up.
	write := func(since, until, perBatch time.Duration, batch func(from, until time.Time) *sample.Batch) {
		for from := end.Add(-since); from.Before(end.Add(-until)); {
			next := from.Truncate(perBatch).Add(perBatch)
			if next.After(end.Add(-until)) {
				next = end.Add(-until)
			}
			s.append(batch(from, next))
			from = next
		}
	}
	rolledUp := func(width time.Duration) func(from, until time.Time) *sample.Batch {
		return func(from, until time.Time) *sample.Batch { return host.rolledUp(from, until, width) }
	}
	write(length, minutes, 12*time.Hour, rolledUp(10*time.Minute))
	write(minutes, seconds, 6*time.Hour, rolledUp(time.Minute))
	write(seconds, flushed, 30*time.Minute, host.flush)
	s.seal()

	// The last minutes are flushed as the daemon does it. The first half is sealed.
	s.appending, s.maintaining = 0, 0
	s.policy.MaxSize = 0 // the figure for sealing leaves out rolling up
	heap := historyLiveHeap()
	write(flushed, flushed/2, historyFlush, host.flush)
	s.seal()
	write(flushed/2, 0, historyFlush, host.flush)
	heap = historyLiveHeap() - heap
	historyCheck(b, s.writer.Close())
	if _, samples, _ := historyScan(b, dir, store.Query{}); samples != s.samples {
		b.Errorf("the store holds %.0f of %.0f samples", samples, s.samples)
	}
	costFigure(b, heap, "writer-growth-MB", "target: flat")
	costFigure(b, 100*s.appending.Seconds()/flushed.Seconds(), "writing-%-of-a-core", "")
	costFigure(b, 100*s.maintaining.Seconds()/(flushed/2).Seconds(), "sealing-%-of-a-core", "with names ready")
}

// BenchmarkHistoryOfLargeHost writes a month of a simulated 64-CPU host, and reports on it.
func BenchmarkHistoryOfLargeHost(b *testing.B) {
	testenv.NeedRoot(b)
	b.ReportMetric(0, "ns/op")
	days := costScale(*historyDays, 2)
	folder := cmp.Or(*historyFolder, b.TempDir())
	dir, month := filepath.Join(folder, fmt.Sprint(days, "-days")), time.Duration(days)*historyDay
	if _, err := os.Stat(dir); err != nil {
		historyWrite(b, filepath.Join(folder, "recordings"), dir, month)
	}
	_, _, all := historyScan(b, dir, store.Query{})
	costFigure(b, historyBytes(b, dir)/(1<<20), "MiB", "target: at most 512")
	costFigure(b, all.Observed.Hours()/24, "days-kept", fmt.Sprint("target: ", days))
	costFigure(b, all.End.Sub(all.RolledUp[len(all.RolledUp)-1].End).Hours(), "hours-at-one-second", "")

	// Each window ends 7 minutes early, so that it cuts parts and their summaries at both ends.
	window := func(before, length time.Duration) []string {
		until := all.End.Add(-before - 7*time.Minute)
		return []string{"--since", until.Add(-length).Format(time.RFC3339), "--until", until.Format(time.RFC3339)}
	}
	measure := func(name, target string, args ...string) {
		seconds, megabytes := historyReport(b, dir, 2, args...)
		costFigure(b, seconds, name+"-s", fmt.Sprintf("%4.0f MB; target: %s", megabytes, target))
	}
	for _, w := range []struct {
		name   string
		length time.Duration
		stacks string
	}{{"5min", 5 * time.Minute, "0.3 s"}, {"day", historyDay, "1 s"}, {"month", month - time.Hour, "5 s"}} {
		for _, report := range []string{"-l", "--group-by container", "--group-by process", "timeline", "why"} {
			name := w.name + "-" + strings.Join(strings.Fields(strings.Trim(report, "-")), "-")
			measure(name, "1 s and 300 MB", append(strings.Fields(report), window(0, w.length)...)...)
		}
		halves := slices.Concat([]string{"diff", "{"}, window(w.length/2, w.length/2), []string{"}", "{"}, window(0, w.length/2))
		measure(w.name+"-diff", "1 s and 300 MB", append(halves, "}")...)
		measure(w.name+"-tree", w.stacks, append(window(0, w.length), "tree")...)
		measure(w.name+"-pprof", w.stacks, append(window(0, w.length), "pprof", "-o", filepath.Join(b.TempDir(), "out.pb.gz"))...)
	}
	measure("unsealed-l", "1 s and 300 MB", "-l", "--since", all.End.Add(-5*time.Minute).Format(time.RFC3339))
	serveFigures(b, dir)
}
