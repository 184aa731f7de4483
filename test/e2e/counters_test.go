package e2e

import (
	"bufio"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"oprof/events/doctor"
	"oprof/events/stat"
	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

// It is static and at a fixed address, so that its start-up varies little and a
// breakpoint can be aimed at it.
var countersFaults = workloads.Program{Name: "faults", Source: "counters/faults.c", Flags: []string{"-O1", "-static", "-no-pie", "-pthread"}}

// countersSession returns a session whose user may count their own processes.
func countersSession(t *testing.T) *harness.Session {
	t.Helper()
	if os.Geteuid() != 0 && harness.Paranoid(t) > 2 {
		testenv.Missing(t, "kernel.perf_event_paranoid forbids perf events")
	}
	return harness.NewSession(t)
}

func countersDecode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

func countersStat(t *testing.T, s *harness.Session, args ...string) stat.Report {
	t.Helper()
	return countersDecode[stat.Report](t, s.Oprof(append([]string{"stat", "--json"}, args...)...))
}

func countersNear(t *testing.T, what string, got, want, margin int64) {
	t.Helper()
	if t.Logf("%s: %d", what, got); got < want-margin || got > want+margin {
		t.Errorf("want %d to within %d", want, margin)
	}
}

func countersDoctor(t *testing.T, s *harness.Session) map[string]doctor.Check {
	t.Helper()
	checks := map[string]doctor.Check{}
	for _, c := range countersDecode[doctor.Report](t, s.Try("oprof", "doctor", "--json").Stdout).Checks {
		checks[c.Name] = c
	}
	return checks
}

func TestCountersPageFaults(t *testing.T) {
	s, faults := countersSession(t), countersFaults.Path(t)
	count := func(n string, flags ...string) stat.Row {
		return countersStat(t, s, slices.Concat(flags, []string{"-e", "{page-faults,task-clock}", "--", faults, n})...).Events[0]
	}
	startUp := int64(count("0").Count)
	countersNear(t, "faults alone, less those of starting", int64(count("50000").Count)-startUp, 50_000, 10)

	harness.Start(t, exec.Command(faults, "1000000000"))
	row := count("50000", "--per-cpu")
	countersNear(t, "faults beside a busy process", int64(row.Count)-startUp, 50_000, 10)
	var sum uint64
	for _, part := range row.Parts {
		sum += part.Count
	}
	if sum != row.Count || row.Running == 0 || row.Running != row.Enabled {
		t.Errorf("the CPUs add up to %d in %+v", sum, row)
	}
}

func TestCountersSamplePageFaults(t *testing.T) {
	s, faults := countersSession(t), countersFaults.Path(t)
	// Each CPU has a counter of its own, which could stop short of a period.
	s.Must(testenv.NeedTool(t, "taskset"), "-c", "0", harness.Bin("oprof"), "record", "-e", "page-faults:100", "--", faults, "50000")
	countersNear(t, "samples in take_faults", harness.ByLeaf(s.Pprof())["take_faults"], 500, 1)
}

func TestCountersBreakpoint(t *testing.T) {
	s, faults := countersSession(t), countersFaults.Path(t)
	file, err := elf.Open(faults)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	symbols, _ := file.Symbols()
	spec := fmt.Sprintf("mem:%#x:w", symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "tally" })].Value)
	if r := s.Try("oprof", "stat", "-e", spec, "true"); r.Code != 0 {
		testenv.Missing(t, "%s", r.Stderr)
	}
	countersNear(t, "writes", int64(countersStat(t, s, "-e", spec+":u", faults, "300").Events[0].Count), 300, 0)
	// Without root each sample would carry a stack copy, and the burst would overflow the ring.
	s.Oprof("record", "--callgraph", "0", "-e", spec+":1:u", faults, "300")
	countersNear(t, "samples of writes", harness.ByLeaf(s.Pprof())["take_faults"], 300, 0)
}

func TestCountersTracepoint(t *testing.T) {
	testenv.NeedRoot(t)
	s, faults := harness.NewSession(t), countersFaults.Path(t)
	withTracefs := func(args ...string) harness.Result {
		const script = `mountpoint -q /sys/kernel/tracing || mount -t tracefs nodev /sys/kernel/tracing || exit 99; exec "$@"`
		return s.Try(testenv.NeedTool(t, "unshare"), append([]string{"--mount", "sh", "-c", script, "sh", harness.Bin("oprof")}, args...)...)
	}
	const madvise = "syscalls:sys_enter_madvise"
	if r := withTracefs("events", "*madvise"); !strings.Contains(r.Stdout, madvise) {
		testenv.Missing(t, "there is no tracepoint %s: %s", madvise, r.Stderr)
	}
	r := countersDecode[stat.Report](t, withTracefs("stat", "--json", "-e", strings.ToUpper(madvise), faults, "2000").Stdout)
	countersNear(t, "calls", int64(r.Events[0].Count), 2000, 0)
	withTracefs("record", "-e", madvise+":1", faults, "200").Fails(t, 0)
	countersNear(t, "samples of calls", harness.Under(s.Pprof(), "take_faults"), 200, 0)
	// A burst that no ring could hold is still counted to the last sample.
	withTracefs("record", "-e", madvise+":1", faults, "20000").Fails(t, 0)
	countersNear(t, "samples taken in a burst", int64(s.CheckLedger().Taken), 20000, 0)
	withTracefs("stat", "-e", "sched:sched_swich", "true").Fails(t, 2, "did you mean sched:sched_switch")
}

func TestCountersAttachInIntervals(t *testing.T) {
	s := countersSession(t)
	pipe := func(cmd *exec.Cmd) *bufio.Scanner {
		r, w, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		defer w.Close()
		t.Cleanup(func() { r.Close() })
		cmd.Stdout = w
		harness.Start(t, cmd)
		return bufio.NewScanner(r)
	}
	work := exec.Command(countersFaults.Path(t), "wait", "5000")
	gate, err := work.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	pipe(work).Scan()
	reports := pipe(s.Command("oprof", "stat", "--json", "-I", "20", "--per-thread", "-e", "page-faults", "-p", strconv.Itoa(work.Process.Pid)))
	byThread := map[bool]int64{} // by whether it is the main one
	for first := true; reports.Scan(); first = false {
		if first {
			_, _ = io.WriteString(gate, "\n")
		}
		for _, part := range countersDecode[stat.Report](t, reports.Text()).Events[0].Parts {
			byThread[*part.Thread == work.Process.Pid] += int64(part.Count)
		}
	}
	countersNear(t, "faults of the thread that was there", byThread[false], 5000, 10)
	countersNear(t, "faults of the main thread and its new child", byThread[true], 5000, 60)
}

func TestCountersWholeMachine(t *testing.T) {
	testenv.NeedRoot(t)
	s := harness.NewSession(t)
	r := countersStat(t, s, "-C", "0", "-e", "cpu-clock", "--duration", "300ms")
	if row := r.Events[0]; r.Elapsed.Seconds() < 0.3 || row.Count < 0.29e9 || row.Count > row.Enabled*11/10 {
		t.Errorf("in %v one CPU's clock gave %+v", r.Elapsed, row)
	}
	if n := countersStat(t, s, "-a", "-e", "page-faults", countersFaults.Path(t), "20000").Events[0].Count; n < 20000 {
		t.Errorf("the machine took %d faults, fewer than one of its processes", n)
	}
}

func TestCountersStatIsTransparent(t *testing.T) {
	s := countersSession(t)
	out := filepath.Join(s.Work, "counts")
	r := s.Try("oprof", "stat", "-o", out, "sh", "-c", "echo mine; exit 7")
	if r.Code != 7 || r.Stdout != "mine\n" {
		t.Errorf("exit code %d, output %q", r.Code, r.Stdout)
	}
	for _, c := range []struct {
		args string
		code int
		says string
	}{
		{"./absent", 1, "cannot run ./absent"},
		{"-e page-falts true", 2, "did you mean page-faults"},
		{"-p 2147483647", 1, "no process 2147483647"},
		{"-C 60000 true", 1, "online"},
		{"-I 1 true", 2, "shortest interval"},
		{"--per-thread true", 2, "attach"},
		{"", 2, "say what to count"},
	} {
		s.Try("oprof", append([]string{"stat", "-o", out}, strings.Fields(c.args)...)...).Fails(t, c.code, c.says)
	}
	text, _ := os.ReadFile(out)
	harness.Contains(t, string(text), "ms  task-clock", "page-faults") // The failures have left it alone.
	s.Oprof("stat", "--duration", "50ms", "sleep", "1000")
}

func TestCountersOutputReplacesAPlantedLink(t *testing.T) {
	s := countersSession(t)
	out, victim := filepath.Join(s.Work, "counts"), filepath.Join(s.Work, "victim")
	if err := errors.Join(os.WriteFile(victim, []byte("precious"), 0o666), os.Symlink(victim, out)); err != nil {
		t.Fatal(err)
	}
	// The command ends once it has seen two intervals under the file's name.
	const script = `until [ "$(grep -c task-clock "$0")" -ge 2 ]; do sleep 0.01; done`
	s.Oprof("stat", "-o", out, "-e", "task-clock", "-I", "20ms", "--duration", "1m", "sh", "-c", script, out)
	if text, _ := os.ReadFile(victim); string(text) != "precious" {
		t.Errorf("the link's target now holds %q", text)
	}
	if text, _ := os.ReadFile(out); strings.Count(string(text), "task-clock") < 3 {
		t.Errorf("the output holds %q", text)
	}
	harness.Contains(t, s.Oprof("stat", "-o", "/dev/stdout", "-e", "task-clock", "true"), "task-clock")
}

// Whatever PMU this machine has, the doctor and a request for cycles agree about
// it, and the default event is the same.
func TestCountersDoctorAgreesWithRecord(t *testing.T) {
	s := countersSession(t)
	checks := countersDoctor(t, s)
	if checks["clock"].Code != "ok" || checks["bpf"].Code == "no-collector" {
		t.Errorf("%+v", checks)
	}
	byDefault := s.Must("oprof", "record", "true").Stderr
	if !strings.Contains(byDefault, "Sampling cpu-clock at") || strings.Contains(byDefault, "cycles") {
		t.Errorf("by default: %s", byDefault)
	}
	named := s.Try("oprof", "record", "-e", "cycles", "true")
	listed := strings.Contains(s.Oprof("events"), "\n  cycles ")
	if pmu := checks["pmu"]; pmu.Code == "ok" || pmu.Code == "throttled" {
		if named.Code != 0 || !listed || !strings.Contains(named.Stderr, "Sampling cycles") {
			t.Errorf("the PMU works, but: %s", named.Stderr)
		}
	} else {
		named.Fails(t, 1, "cycles")
		if pmu.Code == "absent" {
			harness.Contains(t, named.Stderr, pmu.Detail, pmu.Fix)
			s.Try("oprof", "stat", "-e", "cycles", "true").Fails(t, 1, pmu.Detail)
		}
		if pmu.Fix == "" || pmu.Code == "absent" && listed {
			t.Errorf("cycles is listed: %v; %+v", listed, pmu)
		}
	}
}

func TestCountersWithoutPrivileges(t *testing.T) {
	if harness.Paranoid(t) != 2 {
		t.Skip("the test is about kernel.perf_event_paranoid 2")
	}
	s, faults := harness.NewUserSession(t), countersFaults.Path(t)
	row := countersStat(t, s, "-e", "page-faults", faults, "5000").Events[0]
	if countersNear(t, "faults", int64(row.Count), 5000, 100); !row.UserOnly {
		t.Errorf("%+v is not marked as leaving out the kernel", row)
	}
	for _, args := range []string{"stat -a true", "stat -e page-faults:k true", "record -e page-faults:100:0:1:1 true"} {
		s.Try("oprof", strings.Fields(args)...).Fails(t, 1, "perf_event_paranoid is 2", "sysctl")
	}
	checks := countersDoctor(t, s)
	if checks["privileges"].Code != "user-only" || checks["clock"].Code != "ok" || checks["bpf"].Code != "unavailable" {
		t.Errorf("%+v", checks)
	}

	limited := func(limit string, args ...string) harness.Result {
		return s.Try(testenv.NeedTool(t, "sh"), append([]string{"-c", "ulimit " + limit + ` && exec "$@"`, "sh", harness.Bin("oprof")}, args...)...)
	}
	many := strings.TrimSuffix(strings.Repeat("page-faults,", 40), ",")
	limited("-n 32", "stat", "-e", many, "true").Fails(t, 1, "ulimit -n is 32")
	// The allowance for rings is shared by all of a user's processes, so other tests may have used it up.
	if r := limited("-l 64", "record", "-e", "page-faults:100", faults, "5000"); r.Code != 0 {
		r.Fails(t, 1, "ulimit -l is 64", "perf_event_mlock_kb")
	} else if ledger := s.CheckLedger(); ledger.Taken < 45 || ledger.Stored == 0 {
		t.Errorf("with little locked memory: %+v", ledger)
	}
}

func TestCountersListedEventsCanBeExplained(t *testing.T) {
	s := harness.NewSession(t)
	const name = "REPLY:ask=READ"
	for file, text := range map[string]string{
		"mapfile.csv": "GenuineIntel-6-5E,V1,core.json,core\nGenuineIntel-6-5E,V1,trial.json,uncore experimental\n",
		"core.json":   `[{"EventName": "` + name + `", "EventCode": "0xb7", "UMask": "0x1"}]`,
		"trial.json":  `[{"EventName": "UNC_M_TRIAL", "Unit": "iMC", "EventCode": "0x5"}]`,
	} {
		if err := os.WriteFile(filepath.Join(s.Work, file), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	events := []string{"events", "--events-dir", s.Work, "--cpu-type", "i386/skylake"}
	harness.Contains(t, s.Oprof(events...), name, "UNC_M_TRIAL")
	harness.Contains(t, s.Oprof(append(events, "explain", name+":5000:u")...), "0x1b7", "5000")
}

// The four encodings that users have asked about, as scripts see them.
func TestCountersExplain(t *testing.T) {
	s := harness.NewSession(t)
	for args, want := range map[string]map[string]any{
		"i386/ppro INST_RETIRED:6000:0:1:0": {"name": "INST_RETIRED", "config": "0xc0", "period": 6000.0, "register": "0x5200c0", "kernel_alias": nil},
		"i386/p5 0x17:0:0:0:1 0x16:0:0:0:1": {"config": "0x17", "register": "0x960097"},
		"i386/atom cycles:pp":               {"kernel_alias": "0x108000c0", "precise_ip": 2.0},
		"x86-64/zen4 0x120":                 {"config": "0x100000020"},
	} {
		command := append([]string{"events", "explain", "--cpu-type"}, strings.Fields(args)...)
		got := countersDecode[struct{ Events []map[string]any }](t, s.Oprof(append(command, "--json")...)).Events[0]
		for key, value := range want {
			if got[key] != value {
				t.Errorf("%s: %s is %v, want %v", args, key, got[key], value)
			}
		}
		harness.Contains(t, s.Oprof(command...), "register", "which event")
	}
	s.Try("oprof", "events", "explain", "--cpu-type", "i386/ppro", "INST_RETIRED:5999").Fails(t, 2, "column 14", "6000")
	s.Try("oprof", "events", "--events-dir", s.Work).Fails(t, 1, "holds no events")
	s.Try("oprof", "events", "nothing-like-it").Fails(t, 1, "no event matches")
	harness.Contains(t, s.Oprof("events", "--cpu-type", "i386/ppro", "L2_LOCK"), "0x2b", "(unconfirmed)", "m_state", "minimum count 500")
}

func TestCountersOphelp(t *testing.T) {
	s, ophelp := harness.NewSession(t), harness.Link(t, "oprof", "ophelp")
	for args, want := range map[string]string{
		"-c i386/ppro INST_RETIRED":                  "192",
		"--cpu-type=x86-64/zen4 OP_CACHE_HIT_MISS":   "655",
		"-c i386/ppro -u L2_LD":                      "15",
		"-c i386/atom -E PAGE_WALKS:6000:walks":      "262144",
		"-c i386/ppro -e INST_RETIRED:6000 DIV:1000": "0 1",
		"-c i386/ppro -e -i L2_LD:0x8 FLOPS":         "1 0",
		"-c i386/athlon -d":                          "CPU_CLK_UNHALTED:100000:0:1:1",
		"-c arm/armv7-ca9 -r":                        "Arm Cortex-A9",
	} {
		if got := s.Must(ophelp, strings.Fields(args)...).Stdout; got != want+"\n" {
			t.Errorf("ophelp %s printed %q, want %s", args, got, want)
		}
	}
	harness.Contains(t, s.Must(ophelp, "-c", "i386/ppro").Stdout, "\nFLOPS: (counter: 0)\n", "(min count: 6000)", "\t0x08: (name=m_state)")
	s.Try(ophelp, "-c", "i386/ppro", "-e", "INST_RETIRED:5999").Fails(t, 1, "6000")
	s.Try(ophelp, "-X").Fails(t, 1, "--xml is not offered")
	s.Try(ophelp, "--bogus").Fails(t, 1, "--bogus")
}

func TestCountersOcount(t *testing.T) {
	s, ocount, faults := countersSession(t), harness.Link(t, "oprof", "ocount"), countersFaults.Path(t)
	for pattern, args := range map[string][]string{
		`(?s)counted for .*Event counts \(actual\) for .*\n\tpage-faults\S* +5,0\d\d +100.00\n$`: {"-e", "page-faults", faults, "5000"},
		`^page-faults,50\d\d,100.00\n$`:                            {"-b", "--events=page-faults:0:0:1", faults, "5000"},
		`^(timestamp,\d+\.\d\n(\d+,task-clock,\d+,100.00\n)+){2}$`: {"-b", "-t", "-e", "task-clock", "-i", "50:2", "-p", strconv.Itoa(os.Getpid())},
	} {
		if out := s.Must(ocount, args...).Stdout; !regexp.MustCompile(pattern).MatchString(out) {
			t.Errorf("ocount %q printed:\n%s", args, out)
		}
	}
	s.Try(ocount, "sh", "-c", "exit 3").Fails(t, 3)
	s.Try(ocount, "-s", "true").Fails(t, 1, "exactly one")
}
