package bench

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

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
