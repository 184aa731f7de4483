package e2e

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"oprof/internal/sample"
	"oprof/store"
	"oprof/test/harness"
)

// These tests report on invented samples, whose true figures are exact.

var (
	inventedStart = time.Date(2026, 3, 1, 3, 0, 0, 0, time.UTC)
	inventedClock = sample.Event{
		Name: "cpu-clock", Measure: sample.CPUTime, Unit: sample.Nanoseconds, Frequency: 100, Unwinder: "bpf",
	}
	inventedFaults = sample.Event{Name: "page-faults", Unit: "count", Period: 1, Unwinder: "bpf"}
)

// invented is a batch in the making. Offset N of any image is in function fN.
type invented struct{ *sample.Builder }

func invent() invented { return invented{sample.NewBuilder(sample.Host{CPUs: 2, BootID: "boot"})} }

// second begins a second in which the events are sampled. A time of 0 leaves it
// unsaid, as the first release did.
func (b invented) second(n int64, sampled time.Duration, events ...sample.Event) {
	slice := sample.Slice{Start: inventedStart.Unix() + n, Width: 1}
	for _, e := range events {
		slice.Ledger(b.Event(e)).Sampled = sampled
	}
	b.Slices = append(b.Slices, slice)
}

func (b invented) add(e sample.Event, task sample.Task, function, samples, period uint64) {
	image := b.Image(sample.Image{Key: "0123456789abcdef", Path: task.Exe})
	b.addStack(e, task, b.Push(sample.NoStack, sample.Frame{Image: image, Offset: function}), samples, period)
}

func (b invented) addStack(e sample.Event, task sample.Task, stack sample.StackID, samples, period uint64) {
	slice := &b.Slices[len(b.Slices)-1]
	slice.Counts = append(slice.Counts,
		sample.Count{Samples: samples, Weight: samples * period, Task: b.Task(task), Stack: stack, Event: b.Event(e)})
	slice.Ledger(b.Event(e)).Taken += samples
}

// run adds a task's use of a CPU, in percent, to the latest second.
func (b invented) run(task sample.Task, percent uint64) { b.add(inventedClock, task, 1, percent, 1e7) }

// store writes the batch to a new session, and maintains it as at a given age.
func (b invented) store(t *testing.T, age time.Duration) *harness.Session {
	t.Helper()
	s := harness.NewSession(t)
	s.Env = append(s.Env, "TZ=UTC")
	w := inventedWriter(t, s)
	name := func(_ sample.Image, offsets []uint64, _ []sample.Name) (names []sample.Name) {
		for _, offset := range offsets {
			line := sample.Line{Function: fmt.Sprint("f", offset), File: "f.c", Line: 1}
			names = append(names, sample.Name{Address: offset, Entry: offset, Lines: []sample.Line{line}})
		}
		return names
	}
	policy := store.Policy{Now: inventedStart.Add(age)}
	for _, err := range []error{w.Append(&b.Batch), w.Close(), store.Maintain(s.Dir, policy, name, nil)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	return s
}

func inventedWriter(t *testing.T, s *harness.Session) *store.Writer {
	t.Helper()
	w, err := store.OpenWriter(s.Dir, store.Options{Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func inventedTask(exe string, pid int32, started time.Duration) sample.Task {
	return sample.Task{PID: pid, TID: pid, Started: uint64(started), Comm: path.Base(exe), Exe: exe}
}

// inventedTime spells a second of the invented time.
func inventedTime(second int64) string { return fmt.Sprint("@", inventedStart.Unix()+second) }

// diffRow returns a function's figures in a diff, and whether they are marked as noise.
func diffRow(t *testing.T, diff, function string) (before, after float64, noise bool) {
	t.Helper()
	for line := range strings.Lines(diff) {
		if strings.HasSuffix(line, " "+function+"\n") {
			if _, err := fmt.Sscan(line, &before, &after); err != nil {
				t.Fatal(err)
			}
			return before, after, strings.Contains(line, "~")
		}
	}
	t.Fatalf("no row for %s in:\n%s", function, diff)
	return 0, 0, false
}

func wantRates(t *testing.T, s *harness.Session, sides string, wantBefore, wantAfter float64) {
	t.Helper()
	diff := s.Report(append([]string{"diff", "--by", "rate"}, strings.Fields(sides)...)...)
	before, after, _ := diffRow(t, diff, "f1")
	if math.Abs(before-wantBefore) > 0.01 || math.Abs(after-wantAfter) > 0.01 {
		t.Errorf("%s: want %v and %v in:\n%s", sides, wantBefore, wantAfter, diff)
	}
}

// wantTimeline checks each row's sampled seconds, and its weight for each of them.
func wantTimeline(t *testing.T, s *harness.Session, args string, rate float64, seconds ...float64) {
	t.Helper()
	var timeline struct {
		Rows []struct {
			Observed float64 `json:"observed_seconds"`
			Weight   float64
		}
	}
	text := s.Report(append([]string{"timeline", "--json"}, strings.Fields(args)...)...)
	if err := json.Unmarshal([]byte(text), &timeline); err != nil || len(timeline.Rows) != len(seconds) {
		t.Fatalf("%s: want %d rows, got %v in:\n%s", args, len(seconds), err, text)
	}
	for i, row := range timeline.Rows {
		if row.Observed != seconds[i] || row.Weight != rate*seconds[i] {
			t.Errorf("%s: row %d has %v in %vs, want %v in %vs", args, i, row.Weight, row.Observed, rate*seconds[i], seconds[i])
		}
	}
}

func TestRatesDivideByTheTimeSampled(t *testing.T) {
	// Two minutes at half a CPU, with a pause of 30 s in the first. Faults are
	// sampled only in the last 10 s of the first and all of the second.
	record := func(sampled time.Duration) invented {
		b, job := invent(), inventedTask("/bin/job", 7, time.Second)
		for n := range int64(120) {
			if n >= 10 && n < 40 {
				continue
			}
			b.second(n, sampled, inventedClock)
			b.run(job, 50)
			if n >= 50 {
				b.add(inventedFaults, job, 1, 20, 1)
				b.Slices[len(b.Slices)-1].Ledger(b.Event(inventedFaults)).Sampled = sampled
			}
		}
		return b
	}
	halves := fmt.Sprintf("{ until:%s } { since:%[1]s }", inventedTime(60))
	for name, s := range map[string]*harness.Session{
		"seconds":               record(time.Second).store(t, 0),
		"minutes":               record(time.Second).store(t, 48*time.Hour),
		"seconds without times": record(0).store(t, 0),
		"minutes without times": record(0).store(t, 48*time.Hour),
	} {
		t.Run(name, func(t *testing.T) {
			wantTimeline(t, s, "--step 1m event:cpu-clock", 5e8, 30, 60)
			wantTimeline(t, s, "--step 1m event:page-faults", 20, 10, 60)
			wantRates(t, s, "event:cpu-clock "+halves, 50, 50)
			wantRates(t, s, "event:page-faults "+halves, 20, 20)
			text := s.Report("timeline", "--step", "1m", "event:cpu-clock")
			if strings.Count(text, " 0.50 ") != 2 || strings.Count(text, "(sampled for 30s)") != 1 {
				t.Errorf("want half a CPU twice, and the pause marked, in:\n%s", text)
			}
		})
	}

	s := record(time.Second).store(t, 0)
	wantTimeline(t, s, "--step 20s event:page-faults", 20, 0, 0, 10, 20, 20, 20)
	harness.Contains(t, s.Report("timeline", "--step", "20s", "event:page-faults"), "not sampled for 40s")
}

func TestRatesOfShortRecordingsCountPartsOfSeconds(t *testing.T) {
	b, job := invent(), inventedTask("/bin/job", 7, time.Second)
	for n, percent := range []uint64{20, 100, 40} {
		b.second(int64(n), time.Duration(percent)*10*time.Millisecond, inventedClock)
		b.run(job, percent)
	}
	s := b.store(t, 0)
	wantTimeline(t, s, "--step 1s", 1e9, 0.2, 1, 0.4)
	wantRates(t, s, "{ } { since:"+inventedTime(1)+" }", 100, 100)
}

func TestProcessesAreMeasuredOverTheTimeTheyRan(t *testing.T) {
	first, second := inventedTask("/bin/old", 10, 20*time.Second), inventedTask("/bin/new", 11, 600*time.Second)
	again := inventedTask("/bin/old", 12, 300*time.Second)
	sleeper := inventedTask("/bin/sleeper", 13, time.Second)
	b := invent()
	for n := range int64(660) {
		b.second(n, time.Second, inventedClock)
		// Each runs for 8 s, from a quarter of the way into a second.
		for task, use := range map[sample.Task]uint64{first: 16, again: 16, second: 32} {
			switch age := n - int64(task.Started/1e9); {
			case age == 0:
				b.run(task, use*3/4)
			case age > 0 && age < 8:
				b.run(task, use)
			case age == 8:
				b.run(task, use/4)
			}
		}
		if n%100 == 0 {
			b.run(sleeper, 100)
		}
	}
	s := b.store(t, 0)
	for _, sides := range []string{
		"{ pid:10 } { pid:11 }", "{ tid:10,12 } { tid:11 }", "{ exe:old } { exe:new }", "{ comm:old } { /bin/new }",
	} {
		wantRates(t, s, sides, 16, 32)
	}
	window := func(since, until int64) string {
		return fmt.Sprintf(" { since:%s until:%s }", inventedTime(since), inventedTime(until))
	}
	// Asleep is still alive, and one program in two windows is a question about the machine.
	wantRates(t, s, "pid:13"+window(50, 150)+window(190, 210), 1, 5)
	wantRates(t, s, "exe:old"+window(0, 128)+window(290, 354), 1, 2)
}

func TestFloodOfShortPeriodsDoesNotMakeNoiseAChange(t *testing.T) {
	cycles := sample.Event{Name: "cycles", Unit: "count", Frequency: 99, Unwinder: "bpf"}
	b, job := invent(), inventedTask("/bin/job", 7, time.Second)
	for n, samples := range [][2]uint64{{20, 100}, {26, 400}} {
		b.second(int64(n), time.Second, cycles)
		b.add(cycles, job, 1, samples[0], 1e7)
		b.add(cycles, job, 2, samples[1], 1e7)
		b.add(cycles, job, 3, 30_000, 10)
	}
	diff := b.store(t, 0).Report("diff", "--by", "total", "{", "until:"+inventedTime(1), "}", "{", "since:"+inventedTime(1), "}")
	for function, want := range map[string]bool{"f1": true, "f2": false} {
		if _, _, noise := diffRow(t, diff, function); noise != want {
			t.Errorf("%s: marked as noise is %v in:\n%s", function, noise, diff)
		}
	}
}

func TestReusedPIDIsSaid(t *testing.T) {
	b := invent()
	b.second(0, time.Second, inventedClock)
	b.run(inventedTask("/bin/early", 7, time.Second), 30)
	// One process: it runs two programs, and its start is read again from /proc.
	b.run(inventedTask("/bin/sh", 8, 1004*time.Millisecond), 5)
	b.second(1, time.Second, inventedClock)
	b.run(inventedTask("/bin/late", 7, 2*time.Second), 40)
	b.run(inventedTask("/bin/job", 8, time.Second), 5)
	s := b.store(t, 0)
	for _, args := range []string{"pid:7", "-l tid:7", "folded pid:7,8", "timeline pid:7", "pprof -o p.gz pid:7", "--separate tgid"} {
		stderr := s.Must("oprof-report", strings.Fields(args)...).Stderr
		harness.Contains(t, stderr, "ID 7 was reused", "/bin/early (30 samples), /bin/late (40 samples)")
	}
	for _, args := range []string{"pid:8", "pid:7 exe:late", "pid:7 until:" + inventedTime(1), "-l"} {
		if stderr := s.Must("oprof-report", strings.Fields(args)...).Stderr; strings.Contains(stderr, "reused") {
			t.Errorf("%s: %s", args, stderr)
		}
	}
}

func TestWindowsAndSelectorsAsTyped(t *testing.T) {
	b, job := invent(), inventedTask("/bin/a-program-with-a-long-name", 7, time.Second)
	job.Comm, job.Cgroup = job.Comm[:15], "/system.slice/job.service"
	for n := range int64(30) {
		b.second(n, time.Second, inventedClock)
		b.run(job, 1)
	}
	s := b.store(t, 0)
	if got := s.Report("folded", "--since", "2026-03-01 03:00:08", "--until", "+12s"); !strings.HasSuffix(got, " 12\n") {
		t.Errorf("12 s from --since have: %s", got)
	}
	harness.Contains(t, s.Report("-l", "--since", inventedTime(8), "--until", "+12s"), "03:00:08", "03:00:20")
	s.Try("oprof-report", "--since", "1M").Fails(t, 2, "ambiguous")
	s.Try("oprof-report", "--until", "+12s").Fails(t, 2, "counts from since")
	s.Try("oprof-report", "--since", "2026-03-01 03:00:20", "--until", "03:00:08").Fails(t, 2, "swap them")
	s.Try("oprof-report", "comm:", "job").Fails(t, 2, "no space after the colon")

	for _, selector := range []string{
		"comm: a-program-with-", "comm:a-program-with-a-long-name", `comm:"a-program-with-"`, "'pid:7'", "pid=7",
		"pid: 7\r\n", "pid:6\n7", "event:\u00a0cpu-clock", "session: current", " /bin/a-program-with-a-long-name ",
		"cgroup:0::/system.slice/job.service",
	} {
		if got := s.Try("oprof-report", "folded", selector); !strings.HasSuffix(got.Stdout, " 30\n") {
			t.Errorf("%q selects: %s%s", selector, got.Stdout, got.Stderr)
		}
	}
}

func TestInterruptsAndGuestsReportWithoutWarnings(t *testing.T) {
	b := invent()
	b.second(0, time.Second, inventedClock)
	kernel := b.Image(sample.Image{Kind: sample.Kernel, Key: "kernel-1", Path: sample.KernelPath})
	softirq := b.Push(sample.NoStack, sample.Frame{Kind: sample.Kernel, Image: kernel, Offset: 1})
	b.addStack(inventedClock, sample.Task{Comm: sample.InterruptsComm, Exe: sample.InterruptsComm}, softirq, 30, 1e7)
	qemu := inventedTask("/bin/qemu", 7, time.Second)
	ioctl := b.Push(sample.NoStack, sample.Frame{Image: b.Image(sample.Image{Key: "9e30", Path: qemu.Exe}), Offset: 2})
	guest := sample.Frame{Kind: sample.Kernel, Image: b.Image(sample.Image{Kind: sample.Kernel, Path: sample.GuestPath})}
	b.addStack(inventedClock, qemu, b.Push(ioctl, guest), 70, 1e7)
	s := b.store(t, 0)
	for args, want := range map[string]string{
		"folded":                      "[interrupts];f1 30\nqemu;f2;[guest] 70\n",
		"folded exe:[interrupts]":     "[interrupts];f1 30\n",
		"folded pid:0":                "[interrupts];f1 30\n",
		"folded lib-image:[guest]":    "qemu;f2;[guest] 70\n",
		"-l":                          "[guest]\n",
		"timeline":                    "qemu 70%, [interrupts] 30%\n",
		"timeline image-exclude:qemu": "[interrupts] 100%\n",
	} {
		got := s.Must("oprof-report", strings.Fields(args)...)
		if !strings.Contains(got.Stdout, want) || got.Stderr != "" {
			t.Errorf("%s: want %q and no warning, got:\n%s%s", args, want, got.Stdout, got.Stderr)
		}
	}
}

func TestReportOnAllSessionsMissesNothingDuringSaves(t *testing.T) {
	const saves = 100
	s := harness.NewSession(t)
	w := inventedWriter(t, s)
	var acknowledged atomic.Int64
	appendJob := func(n int64) error {
		b := invent()
		b.second(n, time.Second, inventedClock)
		b.run(inventedTask(fmt.Sprintf("/bin/job%03d", n), 7, time.Second), 1)
		defer acknowledged.Add(1)
		return w.Append(&b.Batch)
	}
	if err := appendJob(0); err != nil {
		t.Fatal(err)
	}
	var saver sync.WaitGroup
	defer w.Close()
	defer saver.Wait()
	saver.Go(func() {
		defer acknowledged.Store(saves)
		for n := int64(1); n < saves; n++ {
			time.Sleep(10 * time.Millisecond)
			for _, err := range []error{w.Save(fmt.Sprint("saved", n)), appendJob(n)} {
				if err != nil {
					t.Error(err)
					return
				}
			}
		}
	})
	for least := int64(0); least < saves; {
		least = acknowledged.Load()
		jobs := strings.Split(strings.TrimSpace(s.Report("folded", "session:*")), "\n")
		for n, line := range jobs {
			if !strings.HasPrefix(line, fmt.Sprintf("job%03d;", n)) || !strings.HasSuffix(line, " 1") {
				t.Fatalf("job %d is missing or doubled: the line in its place is %q", n, line)
			}
		}
		if int64(len(jobs)) < least {
			t.Fatalf("%d jobs had been stored, and the report has %d", least, len(jobs))
		}
	}
}

func TestEveryReportSaysThatTheKernelWasLeftOut(t *testing.T) {
	s := harness.NewUserSession(t)
	if harness.Paranoid(t) < 2 {
		t.Skip("ordinary users may sample the kernel here")
	}
	const said = "the kernel was left out of cpu-clock"
	busy := []string{"--", "sh", "-c", "i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done"}
	s.Oprof(append([]string{"record"}, busy...)...)
	for _, args := range []string{"", "-l", "-c", "folded", "timeline", "pprof -o p.gz", "diff { } { }", "archive -o a.oprof", "archive:a.oprof"} {
		harness.Contains(t, s.Must("oprof-report", strings.Fields(args)...).Stderr, said)
	}
	harness.Contains(t, strings.Join(s.Pprof().Comments, "\n"), said)

	s.Oprof(append([]string{"record", "-e", "cpu-clock:u"}, busy...)...)
	if stderr := s.Must("oprof-report").Stderr; strings.Contains(stderr, "left out") {
		t.Errorf("the user asked for no kernel, and is told: %s", stderr)
	}
}
