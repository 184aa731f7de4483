package e2e

import (
	"cmp"
	"maps"
	"math"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	pprof "github.com/google/pprof/profile"
	"golang.org/x/sys/unix"

	"oprof/internal/sample"
	"oprof/internal/testenv"
	"oprof/test/harness"
)

// accuracyRows reads a table with a pattern that has the groups "count" and "name".
func accuracyRows(table, pattern string) map[string]int64 {
	row := regexp.MustCompile("(?m)" + pattern)
	counts := map[string]int64{}
	for _, match := range row.FindAllStringSubmatch(table, -1) {
		n, _ := strconv.ParseInt(match[row.SubexpIndex("count")], 10, 64)
		counts[match[row.SubexpIndex("name")]] += n
	}
	return counts
}

// accuracyPriority keeps other work from preempting what the test starts from now on, if it may.
// At each preemption a thread's CPU clock misses some microseconds that cpu-clock samples, and
// counts some that cpu-clock:u does not. On a busy machine either can exceed 5%, for perf too.
// The thread, with its priority, ends with the test.
func accuracyPriority() {
	runtime.LockOSThread()
	_ = unix.Setpriority(unix.PRIO_PROCESS, unix.Gettid(), -20)
}

func TestAccuracyOfKnownShares(t *testing.T) {
	const rate = 999
	split := controlSplit.Path(t)
	check := func(t *testing.T, s *harness.Session, printed string) {
		used, err := strconv.ParseFloat(strings.TrimSpace(printed), 64)
		if err != nil {
			t.Fatal(err)
		}
		s.CheckLedger()
		profile := s.Pprof(split)
		total, due := float64(harness.Total(profile)), rate*used/1e9
		t.Logf("%.0f samples of %.0f due: %v", total, due, harness.ByLeaf(profile))
		if math.Abs(total/due-1) > 0.05 {
			t.Errorf("%.0f samples, want %.0f within 5%%", total, due)
		}
		ours := accuracyRows(s.Opreport("-l", split), `^(?P<count>\d+) .* (?P<name>\S+)$`)
		shares := map[string]float64{"sixty": 60, "thirty": 30, "ten": 10}
		for function, want := range shares {
			// The workload's clock runs on during the interrupts that strike a
			// function, and those are reported as kernel frames above it.
			interrupted := harness.Count(profile, func(s *pprof.Sample) bool {
				return s.Location[0].Mapping.File == sample.KernelPath && slices.Contains(harness.Stack(s), function)
			})
			if got := 100 * float64(ours[function]+interrupted) / total; math.Abs(got-want) > 2 || interrupted > ours[function]/10 {
				t.Errorf("%s has %.1f%%, %d samples of it in the kernel; want %.0f%% within 2 points", function, got, interrupted, want)
			}
		}

		file := filepath.Join(s.Work, "cpu.pb.gz")
		s.Report("pprof", "-o", file, split)
		top := testenv.Run(t, "go", "tool", "pprof", "-top", "-sample_index=samples", file)
		theirs := accuracyRows(top, `^ *(?P<count>\d+) +\S+% .* (?P<name>\S+)$`)
		for function := range shares {
			if theirs[function] != ours[function] {
				t.Errorf("go tool pprof gives %s %d samples, and our text %d:\n%s", function, theirs[function], ours[function], top)
			}
		}
	}
	t.Run("daemon", func(t *testing.T) {
		s := harness.NewSession(t)
		s.Start("-F", strconv.Itoa(rate), "--image", split)
		accuracyPriority()
		printed := s.Must(split, "3000").Stdout
		s.Oprof("stop")
		check(t, s, printed)
	})
	t.Run("record", func(t *testing.T) {
		s := harness.NewUserSession(t)
		accuracyPriority()
		check(t, s, s.Oprof("record", split, "3000"))
	})
}

// Both profilers watch the same run of sqlite3, whose library exports the
// functions that do most of the work. Unexported ones are left out: perf gives
// them a row for each address.
func TestAccuracyAgainstPerf(t *testing.T) {
	testenv.NeedRoot(t)
	perf, sqlite := testenv.NeedTool(t, "perf"), testenv.NeedTool(t, "sqlite3")
	s := harness.NewSession(t)
	const job = `create table t(a, b);
		with recursive n(i) as (select 1 union all select i+1 from n limit 500000) insert into t select i*7919 % 1000003, printf('%x', i*i) from n;
		create index i on t(b, a); select count(distinct a % 5000), max(length(b)) from t;`
	s.Must(perf, "record", "-N", "-q", "-e", "cpu-clock:u", "-F", "3001", "-o", "perf.data", "--",
		harness.Bin("oprof"), "record", "-e", "cpu-clock:u", "-F", "2999", "--unwind", "fp", "--", sqlite, ":memory:", job)
	s.CheckLedger()

	table := s.Must(perf, "report", "-i", "perf.data", "--stdio", "--comms", "sqlite3", "-F", "sample,dso,sym").Stdout
	theirs := accuracyRows(table, `^ *(?P<count>\d+) +libsqlite3\S* +\[\.\] (?P<name>[a-zA-Z]\w+)$`)
	var theirTotal float64
	for _, n := range accuracyRows(table, `^ *(?P<count>\d+) +(?P<name>\S+)`) {
		theirTotal += float64(n)
	}
	profile := s.Pprof()
	ours, ourTotal := harness.ByLeaf(profile), float64(harness.Total(profile))
	maps.DeleteFunc(ours, func(name string, _ int64) bool {
		return !strings.HasPrefix(name, "sqlite3") || strings.ContainsAny(name, "+@")
	})
	if len(theirs) < 10 || len(ours) < 10 {
		t.Fatalf("too few functions to compare: %v\n%s", ours, table)
	}
	for _, counts := range []map[string]int64{ours, theirs} {
		for _, name := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Compare(counts[b], counts[a]) })[:10] {
			a, b := float64(ours[name])/ourTotal, float64(theirs[name])/theirTotal
			pooled := float64(ours[name]+theirs[name]) / (ourTotal + theirTotal)
			deviations := math.Abs(a-b) / math.Sqrt(pooled*(1-pooled)*(1/ourTotal+1/theirTotal))
			t.Logf("%-32s %5.2f%%, perf %5.2f%%: %.1f standard errors apart", name, 100*a, 100*b, deviations)
			if deviations > 4.5 {
				t.Errorf("%s has %.2f%% of our samples and %.2f%% of perf's", name, 100*a, 100*b)
			}
		}
	}
}

func TestAccuracyOfFixedPeriod(t *testing.T) {
	const period = 100
	touch := controlTouch.Path(t)
	// Each CPU's counter may stop short of a period; a few events more fall
	// between the last reading and the end.
	check := func(t *testing.T, s *harness.Session) {
		s.CheckLedger()
		l := s.OnDisk("current").Ledgers["page-faults"]
		if l == nil || l.Value < 50000 || math.Abs(float64(l.Taken)-float64(l.Value)/period) > float64(runtime.NumCPU()+2) {
			t.Errorf("the ledger is %+v, want at least 50000 faults and one sample taken for every %d", l, period)
		}
	}
	t.Run("daemon", func(t *testing.T) {
		s := harness.NewSession(t)
		s.Start("-e", "page-faults", "--period", strconv.Itoa(period), "--image", touch)
		harness.Must(t, exec.Command(touch, "50000"))
		s.Oprof("stop")
		check(t, s)
	})
	t.Run("record", func(t *testing.T) {
		s := harness.NewUserSession(t)
		s.Oprof("record", "-e", "page-faults:"+strconv.Itoa(period), touch, "50000")
		check(t, s)
	})
}
