package bench

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"oprof/internal/sample"
	"oprof/internal/testenv"
	"oprof/store"
	"oprof/test/harness"
	"oprof/test/workloads"
)

// BenchmarkWaitingAccuracy has the daemon record half a minute of known waits.
func BenchmarkWaitingAccuracy(b *testing.B) {
	s := harness.NewSession(b)
	s.Start()
	program := workloads.Waits.Path(b)
	output := s.Must(program, costScale("30", "5"), s.Work).Stdout
	b.ReportMetric(0, "ns/op")
	for _, w := range harness.KnownWaits(b, output, s.Pprof("event:wall", "exe:"+program)) {
		target := map[bool]string{true: "target: within 3", false: "target: within 5"}[w.Kind == "wall"]
		costFigure(b, 100*w.Error(), w.Thread+"-"+w.Kind+"-%error", target)
	}
}

func waitingSwitches(b *testing.B) float64 {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		b.Fatal(err)
	}
	stat, err := proc.Stat()
	if err != nil {
		b.Fatal(err)
	}
	return float64(stat.ContextSwitches)
}

// startFromCopy starts a daemon from its own copy of the binaries, and returns its PID. A daemon
// gives back the code that it needed only to start, but not the pages that are dirty or that another has mapped.
func startFromCopy(b *testing.B, settings ...string) int {
	dir := testenv.PublicDir(b)
	testenv.Run(b, "cp", harness.Bin("oprof"), harness.Bin("oprofd"), dir)
	testenv.Run(b, "sync", filepath.Join(dir, "oprofd"))
	s := harness.NewSession(b)
	s.Must(filepath.Join(dir, "oprof"), append([]string{"start"}, settings...)...)
	return s.Status().PID
}

// BenchmarkWaitingCost compares two daemons, side by side, of which one records waiting,
// with 2,000 idle threads and 20,000 switches a second. The sweeps run on the daemon's
// threads, so their kernel time is in its CPU time. The timer's is not: it runs only
// for threads that wait in several ways, which the workload has none of.
func BenchmarkWaitingCost(b *testing.B) {
	testenv.NeedRoot(b)
	harness.StartCrowd(b, workloads.Crowd.Path(b), 2000, 20000)
	pid, otherPID := startFromCopy(b, "--waiting=true"), startFromCopy(b, "--waiting=false")
	time.Sleep(12 * time.Second) // past the first flush and the first copies of images

	length := costScale(30*time.Second, 10*time.Second)
	more := func() time.Duration { return costCPU(b, pid) - costCPU(b, otherPID) }
	before, switches := more(), waitingSwitches(b)
	time.Sleep(length)
	b.ReportMetric(0, "ns/op")
	costFigure(b, 100*float64(more()-before)/float64(length), "%core", "target: at most 0.3")
	costFigure(b, (waitingSwitches(b)-switches)/length.Seconds(), "switches/s", "")
	_, memory := costMemory(b, pid)
	_, otherMemory := costMemory(b, otherPID)
	costFigure(b, memory-otherMemory, "MB", "target: at most 8")
}

// BenchmarkWaitingStore repeats a recorded second of 2,000 idle threads and 25 idle
// processes for an hour, with flushes that divide seconds as the daemon's do. It seals
// that, and the same hour without its waiting.
func BenchmarkWaitingStore(b *testing.B) {
	testenv.NeedRoot(b)
	crowd := workloads.Crowd.Path(b)
	harness.StartCrowd(b, crowd, 2000, 0)
	for range 25 {
		harness.StartCrowd(b, crowd, 1, 0)
	}
	s := harness.NewSession(b)
	s.Start("--image", crowd)
	time.Sleep(15 * time.Second)
	s.Oprof("shutdown")
	batches, _, _ := historyScan(b, s.Dir, store.Query{Step: time.Second, Keep: store.Stacks | store.Threads | store.CPUs})
	recorded, batch := batches[0].Slices[len(batches[0].Slices)-3], sample.NewBuilder(batches[0].Host)
	merger := sample.NewMerger(batch, batches[0], sample.Keep{Stacks: true, Threads: true, CPUs: true})
	second := sample.Slice{Start: recorded.Start}
	for _, ledger := range recorded.Ledgers {
		merger.AddLedger(&second, &ledger)
	}
	for _, count := range recorded.Counts {
		second.Counts = append(second.Counts, merger.Count(&count))
	}
	size := func(counts []sample.Count) float64 {
		dir := filepath.Join(b.TempDir(), "store")
		writer, err := store.OpenWriter(dir, store.Options{})
		historyCheck(b, err)
		add := func(start int64, milliseconds uint64) {
			slice := sample.Slice{Start: start, Width: 1, Ledgers: slices.Clone(second.Ledgers)}
			for _, c := range counts {
				c.Samples = max(c.Samples*milliseconds/1000, 1)
				c.Weight = c.Samples * sample.WaitPeriod
				slice.Counts = append(slice.Counts, c)
			}
			batch.Slices = append(batch.Slices, slice)
		}
		for flush, early := int64(0), uint64(0); flush < 360; flush++ {
			start := second.Start - 3600 + 10*flush
			batch.Slices = nil
			add(start, 1000-early)
			for i := range int64(9) {
				add(start+1+i, 1000)
			}
			early = 1 + rand.Uint64N(998)
			add(start+10, early)
			historyCheck(b, writer.Append(&batch.Batch))
		}
		historyCheck(b, writer.Close())
		names := func(_ sample.Image, offsets []uint64, _ []sample.Name) []sample.Name {
			return make([]sample.Name, len(offsets))
		}
		historyCheck(b, store.Maintain(dir, store.Policy{}, names, nil))
		return historyBytes(b, dir)
	}
	b.ReportMetric(0, "ns/op")
	costFigure(b, float64(len(second.Counts)), "counts/s", "")
	costFigure(b, 24*(size(second.Counts)-size(nil))/1e6, "MB/day", "target: under 1")
}

// BenchmarkWaitingPipe runs "perf bench sched pipe" on one CPU, with and without
// waiting in turn, and compares the least CPU time of each.
func BenchmarkWaitingPipe(b *testing.B) {
	testenv.NeedRoot(b)
	pipe := []string{"taskset", "-c", "0", testenv.NeedTool(b, "perf"), "bench", "sched", "pipe", "-T", "-l", "20000"}
	s := harness.NewSession(b)
	least := map[bool]float64{true: math.Inf(1), false: math.Inf(1)}
	for round := range 6 {
		waiting := round%2 == 1
		s.Start("--waiting=" + strconv.FormatBool(waiting))
		time.Sleep(500 * time.Millisecond)
		for range 8 {
			cmd := exec.Command(pipe[0], pipe[1:]...)
			harness.Must(b, cmd)
			least[waiting] = min(least[waiting], (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds())
		}
	}
	b.ReportMetric(0, "ns/op")
	costFigure(b, 100*(least[true]/least[false]-1), "%slower", "target: at most 2")
}

// BenchmarkWaitingPostgres locks a table for nine seconds under pgbench.
func BenchmarkWaitingPostgres(b *testing.B) {
	testenv.NeedRoot(b)
	servers, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	if len(servers) == 0 {
		testenv.Missing(b, "PostgreSQL is not installed")
	}
	dir := testenv.PublicDir(b)
	if err := os.Chown(dir, harness.Nobody, harness.Nobody); err != nil {
		b.Fatal(err)
	}
	tool := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(filepath.Dir(servers[0]), name), args...)
		cmd.Dir, cmd.Env = dir, []string{"PGHOST=" + dir, "PGDATA=" + dir + "/data", "PGDATABASE=postgres"}
		return harness.As(cmd, harness.Nobody)
	}
	harness.Must(b, tool("initdb", "--no-sync"))
	harness.Must(b, tool("pg_ctl", "start", "-l", "log", "-o", "-c listen_addresses= -k "+dir))
	b.Cleanup(func() { harness.Must(b, tool("pg_ctl", "stop", "-m", "immediate")) })
	harness.Must(b, tool("pgbench", "-i", "-s", "2"))
	s := harness.NewSession(b)
	s.Start()
	load := harness.Start(b, tool("pgbench", "-c", "8", "-T", "22"))
	time.Sleep(10 * time.Second)
	since := time.Now().Unix() + 1
	harness.Must(b, tool("psql", "-c", "begin; lock table pgbench_accounts; select pg_sleep(9); commit"))
	load.Result()

	report := s.Report("event:wait", "exe:"+filepath.Dir(servers[0])+"/*", fmt.Sprintf("since:@%d", since), "until:+8s")
	fmt.Print(report)
	rows := slices.DeleteFunc(strings.Split(report, "\n"), func(line string) bool {
		return !regexp.MustCompile(`^ +\d`).MatchString(line)
	})
	if !regexp.MustCompile(` lock +postgres .*ProcSleep`).MatchString(rows[0]) {
		b.Error("the lock is not first")
	}
	b.ReportMetric(0, "ns/op")
}
