package e2e

import (
	"fmt"
	"math"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

func waitingUnder(p *profile.Profile, function, kind string) time.Duration {
	return harness.TimeOf(p, func(s *profile.Sample) bool {
		return harness.Label(s, "wait") == kind && slices.Contains(harness.Stack(s), function)
	})
}

func waitingExpect(t *testing.T, what string, got, want time.Duration, tolerance float64) {
	t.Helper()
	if math.Abs(float64(got-want)) > tolerance*float64(want) {
		t.Errorf("%s: %v, want %v within %.0f%%", what, got, want, 100*tolerance)
	}
}

func TestWaitingOfKnownKinds(t *testing.T) {
	testenv.NeedRoot(t)
	s := harness.NewSession(t)
	output := s.Oprof("record", "--", workloads.Waits.Path(t), "6", s.Work)
	for _, w := range harness.KnownWaits(t, output, s.Pprof("event:wall")) {
		tolerance := 0.05
		switch {
		case w.Kind == "wall":
			tolerance = 0.03
		case w.Thread == "mixer": // shared out by a few hundred looks; the benchmark runs for longer
			tolerance = 0.15
		}
		waitingExpect(t, w.Thread+" "+w.Kind, w.Recorded, w.Truth, tolerance)
	}

	p := s.Pprof("wait:lock")
	if got := p.SampleType[1]; got.Type != "wait" || got.Unit != "nanoseconds" || len(harness.ByLabel(p, "wait")) != 1 {
		t.Errorf("wait:lock gives %v with the kinds %v", got, harness.ByLabel(p, "wait"))
	}
	folded := regexp.MustCompile(`(?m)^flocker;[^[].*;work;in_flock;.*sys_flock.* (\d{7,})$`)
	line := folded.FindStringSubmatch(s.Report("folded", "wait:lock"))
	if line == nil {
		t.Fatalf("no whole stack of the flock in:\n%s", s.Report("folded", "wait:lock"))
	}
	microseconds, _ := strconv.Atoi(line[1])
	waitingExpect(t, "the folded flock", time.Duration(microseconds)*time.Microsecond, waitingUnder(p, "in_flock", "lock"), 0.05)

	// What does not ask for waiting has none.
	for _, selectors := range [][]string{nil, {"event:*"}} {
		cpu := s.Pprof(selectors...)
		if len(cpu.SampleType) != 2 || harness.ByLabel(cpu, "wait")["lock"] > 0 ||
			harness.Total(cpu) != int64(s.CheckLedger().Stored) {
			t.Errorf("%v gives %v and %d samples", selectors, cpu.SampleType, harness.Total(cpu))
		}
	}
	s.Report("check")
	s.Report("archive", "-o", "kept.oprof")
	if got, want := s.Report("folded", "event:wait", "archive:kept.oprof"), s.Report("folded", "event:wait"); got != want {
		t.Errorf("the archive has:\n%s\nwant:\n%s", got, want)
	}
}

// On one CPU the sleepers preempt the hogs thousands of times a second. The scheduler and
// the samples disagree on whose those moments are, and they must not count twice.
func TestWallTimeOfPreemptedThreads(t *testing.T) {
	testenv.NeedRoot(t)
	s := harness.NewSession(t)
	output := s.Oprof("record", "--", testenv.NeedTool(t, "taskset"), "-c", "0", workloads.Waits.Path(t), "4", s.Work)
	for _, w := range harness.KnownWaits(t, output, s.Pprof("event:wall")) {
		if w.Kind == "wall" {
			waitingExpect(t, w.Thread, w.Recorded, w.Truth, 0.03)
		}
	}
}

func TestWaitingOfBriefThreads(t *testing.T) {
	testenv.NeedRoot(t)
	s := harness.NewSession(t)
	s.Oprof("record", "-e", "page-faults", "--unwind", "fp", "--", workloads.Crowd.Path(t), "brief", "100")
	waitingExpect(t, "100 sleeps of 20 ms", waitingUnder(s.Pprof("event:wait"), "nap", "sleep"), 2*time.Second, 0.1)
}

// A pool is parked before the daemon starts. Later eight threads wait for a lock, and never get it.
func TestWaitingIncidentComesFirst(t *testing.T) {
	testenv.NeedRoot(t)
	pid, input := harness.StartCrowd(t, workloads.Crowd.Path(t), 500, 0)
	s, crowd := harness.NewSession(t), "pid:"+strconv.Itoa(pid)
	s.Start()
	harness.Eventually(t, "the pool to be stored as one", func() bool {
		time.Sleep(time.Second)
		return harness.ByLabel(s.Pprof("event:wait", crowd), "comm")["pool-*"] > 0
	})
	time.Sleep(3 * time.Second)
	if _, err := input.Write([]byte{0}); err != nil {
		t.Fatal(err)
	}
	locked := time.Now()
	time.Sleep(4 * time.Second)
	at := func(seconds int64) string { return fmt.Sprintf("@%d", locked.Unix()+seconds) }
	during := []string{crowd, "since:" + at(1), "until:" + at(4)}

	p := s.Pprof(append(during, "event:wait")...)
	waitingExpect(t, "the lock", waitingUnder(p, "lock_table", "lock"), 8*3*time.Second, 0.05)
	waitingExpect(t, "the pool", waitingUnder(p, "await_work", "condition"), 500*3*time.Second, 0.05)

	firstRow := regexp.MustCompile(`(?s)^(?:[^\n]*\n){4,7}[ +\d.]+ lock +crowd +\w*pthread_mutex_lock < lock_table\n`)
	for _, args := range [][]string{
		{"event:wait", crowd},
		append(during, "event:wait"),
		slices.Concat([]string{"diff", "event:wait", "{", crowd, "since:" + at(-4), "until:" + at(-1), "}", "{"}, during, []string{"}"}),
		slices.Concat([]string{"diff", "wait:lock", "{", crowd, "since:" + at(-4), "until:" + at(-1), "}", "{"}, during, []string{"}"}),
	} {
		if report := s.Report(args...); !firstRow.MatchString(report) {
			t.Errorf("%v does not have the lock first:\n%s", args, report)
		}
	}
	harness.Contains(t, s.Report(append([]string{"timeline", "event:wait"}, during...)...), "crowd (lock) 8.00")
	if top := s.Oprof("top", "event:wait", crowd); !regexp.MustCompile(`WHERE\n +8.00 +\d+\.\ds +lock .*lock_table`).MatchString(top) {
		t.Errorf("top does not have the lock first:\n%s", top)
	}
	if status := s.Status(); !status.Waiting || len(status.Events) != 1 {
		t.Errorf("the status is %+v", status)
	}
	s.CheckLedger()
}

func TestWaitingInPython(t *testing.T) {
	testenv.NeedRoot(t)
	cmd := exec.Command(testenv.NeedTool(t, "/usr/bin/python3"), "-c", `
import queue, threading, time
lock = threading.Lock()
lock.acquire()
def take(): lock.acquire()
def idle(): queue.Queue().get()
def nap(): time.sleep(600)
for f in take, idle: threading.Thread(target=f, daemon=True).start()
nap()`)
	harness.Start(t, cmd)
	s := harness.NewSession(t)
	s.Start()
	harness.Eventually(t, "each wait to show under its Python function", func() bool {
		time.Sleep(time.Second)
		p := s.Pprof("event:wait", "pid:"+strconv.Itoa(cmd.Process.Pid))
		return min(waitingUnder(p, "take", "lock"), waitingUnder(p, "idle", "condition"), waitingUnder(p, "nap", "sleep")) > 0
	})
}

func TestWaitingTurnedOff(t *testing.T) {
	s := harness.NewSession(t)
	s.Oprof("record", "--waiting=false", "--", workloads.Shares.Path(t), "100ms")
	s.Try("oprof-report", "event:wait").Fails(t, 1, "waiting was not recorded")
	harness.Contains(t, s.Must("oprof-report", "event:wall").Stderr, "CPU time alone")
	s.Try("oprof-report", "wait:lokc").Fails(t, 2, "runqueue")
}

func TestWaitingWithoutBPF(t *testing.T) {
	s := harness.NewUserSession(t)
	r := s.Must("oprof", "record", "--", workloads.Waits.Path(t), "3", s.Work)
	harness.Contains(t, r.Stderr, "recorded from /proc", "loading BPF is not permitted")
	wall := s.Pprof("event:wall")
	for _, w := range harness.KnownWaits(t, r.Stdout, wall) {
		// A thread's first and last moments fall between sweeps, and one on a run queue has no stack.
		if slices.Contains([]string{"locker", "flocker", "sleeper", "stopped"}, w.Thread) {
			waitingExpect(t, w.Thread+" "+w.Kind, w.Recorded, w.Truth, 0.2)
		}
	}
}
