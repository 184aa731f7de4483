package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/pprof/profile"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/internal/testenv"
	"oprof/test/harness"
)

// The tests here sample at 999 Hz, so a millisecond of CPU time is one sample.

func processesSource(name string) string {
	return testenv.Source("test", "workloads", "processes", name)
}

// processesProgram builds a program whose working function is NAME_work.
func processesProgram(t *testing.T, name string, flags ...string) string {
	return testenv.Compile(t, "cc", name, append([]string{"-O1", "-pthread", "-DWORK=" + name + "_work", processesSource("lives.c")}, flags...)...)
}

func processesSession(t *testing.T, settings ...string) *harness.Session {
	s := harness.NewSession(t)
	s.Start(append([]string{"-e", "cpu-clock", "-F", "999"}, settings...)...)
	return s
}

// processesExpect checks that about millis samples have function as their leaf,
// all of them in the program exe.
func processesExpect(t *testing.T, p *profile.Profile, exe, function string, millis int64) {
	t.Helper()
	byProgram := harness.SumBy(p, func(s *profile.Sample) string {
		if harness.Leaf(s) != function {
			return "elsewhere"
		}
		return harness.Label(s, "exe")
	})
	delete(byProgram, "elsewhere")
	// The rest is the workload's look at its clock, and ticks that a host steals.
	if got := byProgram[exe]; len(byProgram) != 1 || got < millis*75/100 || got > millis*120/100 {
		t.Errorf("samples in %s: %v; want about %d, all in %s", function, byProgram, millis, exe)
	}
}

// processesAwait starts a workload and waits until it is ready. The function
// returned lets it work to its end.
func processesAwait(t *testing.T, cmd *exec.Cmd) (pid int, finish func()) {
	in, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	process := harness.Start(t, cmd)
	if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, process.Result().Stderr)
	}
	return process.Pid, func() {
		_, _ = io.WriteString(in, "\n")
		if r := process.Result(); r.Code != 0 {
			t.Fatalf("%s: %+v", cmd, r)
		}
	}
}

func TestProcessesThatLiveTwoMilliseconds(t *testing.T) {
	parent, child := processesProgram(t, "parent"), processesProgram(t, "brief")
	s := processesSession(t)
	s.Must(parent, "repeat", "500", child, "work", "2")
	s.CheckLedger()
	p := s.Pprof("comm:brief")
	processesExpect(t, p, child, "brief_work", 1000)
	if byProgram := harness.ByLabel(p, "exe"); len(byProgram) != 1 {
		t.Errorf("samples by program: %v", byProgram)
	}
}

func TestProcessesThatExec(t *testing.T) {
	before, after, last := processesProgram(t, "before", "-no-pie"), processesProgram(t, "after", "-no-pie"), processesProgram(t, "last")
	s := processesSession(t)
	// The two programs have their code at the same addresses.
	s.Must(before, "thread-exec", "200", after, "work", "300")
	shell := harness.Start(t, exec.Command("sh", "-c", `i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done; exec "$0" work 200`, last))
	shellTime := shell.Result().CPU.Milliseconds() - 200
	s.CheckLedger()

	p := s.Pprof(before, after)
	processesExpect(t, p, before, "before_work", 200)
	processesExpect(t, p, after, "after_work", 300)
	p = s.Pprof(fmt.Sprint("tgid:", shell.Pid))
	processesExpect(t, p, last, "last_work", 200)
	sh, _ := filepath.EvalSymlinks(testenv.NeedTool(t, "sh"))
	if got := harness.ByLabel(p, "exe")[sh]; got < shellTime*7/10 || got > shellTime*13/10+5 {
		t.Errorf("%d samples in the shell, which took %d ms", got, shellTime)
	}
}

func TestProcessesWhoseMainThreadHasExited(t *testing.T) {
	early, late := processesProgram(t, "early"), processesProgram(t, "late")
	_, finishEarly := processesAwait(t, exec.Command(early, "orphan", "300"))
	s := processesSession(t)
	_, finishLate := processesAwait(t, exec.Command(late, "orphan", "300"))
	// Without their paths, the files can be reached only through the workers.
	for _, path := range []string{early, late} {
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
	}
	finishEarly()
	finishLate()
	s.CheckLedger()
	p := s.Pprof("comm:early,late")
	processesExpect(t, p, early, "early_work", 300)
	processesExpect(t, p, late, "late_work", 300)
}

func TestProcessesWhoseLibrariesTakeTurns(t *testing.T) {
	host := processesProgram(t, "host")
	library := func(name string) string {
		return testenv.Compile(t, "cc", name+".so", "-O1", "-shared", "-fPIC", "-DWORK="+name, processesSource("library.c"))
	}
	one, two := library("one"), library("two")
	s := processesSession(t)
	addresses := strings.Fields(s.Must(host, "turns", "20", one, "one", "10", two, "two", "30").Stdout)
	if addresses[0] != addresses[1] {
		t.Fatalf("the libraries were loaded at %s and %s", addresses[0], addresses[1])
	}
	s.CheckLedger()
	p := s.Pprof(host)
	processesExpect(t, p, host, "one", 200)
	processesExpect(t, p, host, "two", 600)
}

// processesDaemonInNamespace runs script in a new PID namespace beside a daemon
// that lives there, and returns what it prints. $@ holds args.
func processesDaemonInNamespace(t *testing.T, s *harness.Session, script string, args ...string) string {
	testenv.NeedRoot(t)
	script = `set -e; "$0" start -e cpu-clock -F 999 >&2; ` + script + `; "$0" shutdown >&2`
	return s.Must(testenv.NeedTool(t, "unshare"), append([]string{"--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script, harness.Bin("oprof")}, args...)...).Stdout
}

func TestProcessesWithOnePID(t *testing.T) {
	first, second := processesProgram(t, "first", "-no-pie"), processesProgram(t, "second", "-no-pie")
	s := harness.NewSession(t)
	pids := strings.Fields(processesDaemonInNamespace(t, s, `"$1" reuse 150 "$1" "$2"`, first, second))
	if pids[0] != pids[1] {
		t.Fatalf("the PIDs were %v", pids)
	}
	s.CheckLedger()
	p := s.Pprof("tgid:" + pids[0])
	processesExpect(t, p, first, "first_work", 150)
	processesExpect(t, p, second, "second_work", 150)
}

func TestProcessesInNestedPIDNamespaces(t *testing.T) {
	nested, outsider := processesProgram(t, "nested"), processesProgram(t, "outsider")
	s := harness.NewSession(t)
	testenv.NeedRoot(t)
	harness.Start(t, exec.Command(outsider, "work", "600000"))
	// /proc is the daemon's, so /proc/self gives the PID that it should report.
	pid := strings.TrimSpace(processesDaemonInNamespace(t, s,
		`unshare --pid --fork sh -c 'read pid rest </proc/self/stat; echo $pid; exec "$0" work 500' "$1"`, nested))
	s.CheckLedger()
	p := s.Pprof("tgid:" + pid)
	processesExpect(t, p, nested, "nested_work", 500)
	if whole, all := harness.Under(p, "main"), harness.Under(p, "nested_work"); whole < all {
		t.Errorf("%d of %d stacks reach main", whole, all)
	}
	byName := harness.ByLabel(s.Pprof(), "comm")
	if byName["outsider"] > 0 || byName[sample.OutsiderComm] < 100 {
		t.Errorf("%d samples under the outsider's own name and %d under %s", byName["outsider"], byName[sample.OutsiderComm], sample.OutsiderComm)
	}
}

func TestProcessesWhileTheDaemonIsFrozen(t *testing.T) {
	storm, born, later := processesProgram(t, "storm", "-no-pie"), processesProgram(t, "born", "-no-pie"), processesProgram(t, "later")
	// Both lose side-band records. Stack copies overflow the samples' rings too,
	// which the BPF unwinder's budget prevents for much longer.
	auto, copies := processesSession(t), processesSession(t, "--unwind", "copy")
	daemons := []int{auto.Status().PID, copies.Status().PID}
	signal := func(sig syscall.Signal) {
		for _, pid := range daemons {
			if err := syscall.Kill(pid, sig); err != nil {
				t.Error(err)
			}
		}
	}
	defer signal(syscall.SIGCONT)
	signal(syscall.SIGSTOP)
	// On one CPU, so that its rings are surely full when "born" starts.
	taskset := testenv.NeedTool(t, "taskset")
	auto.Must(taskset, "-c", "0", storm, "repeat", "1200", storm, "work", "0")
	_, finish := processesAwait(t, exec.Command(taskset, "-c", "0", born, "await", "400"))
	signal(syscall.SIGCONT)
	auto.Oprof("dump")
	copies.Oprof("dump")
	finish()
	auto.Must(later, "work", "200")

	if samples := copies.CheckLedger(); samples.Lost == 0 {
		t.Errorf("no loss was counted: %+v", samples)
	}
	for _, s := range []*harness.Session{auto, copies} {
		s.CheckLedger()
		p := s.Pprof(born, later)
		processesExpect(t, p, born, "born_work", 400)
		processesExpect(t, p, later, "later_work", 200)
		harness.Contains(t, s.Must("oprof-report", "-l", later).Stderr, "lost")
	}
}

func TestProcessesOfEveryLayout(t *testing.T) {
	layouts := map[string][]string{
		"pie": {"-pie", "-fPIE"}, "fixed": {"-no-pie"}, "static": {"-static", "-DSTATIC"},
		"staticpie": {"-static-pie", "-DSTATIC"}, "gold": {"-fuse-ld=gold"}, "lld": {"-fuse-ld=lld"},
		"lldfixed": {"-fuse-ld=lld", "-no-pie"},
	}
	if runtime.GOARCH == "amd64" {
		layouts["narrow"] = []string{"-m32", "-I/usr/include/x86_64-linux-gnu"}
	}
	s := processesSession(t)
	for name, flags := range layouts {
		t.Run(name, func(t *testing.T) {
			path := processesProgram(t, name, flags...)
			harness.Must(t, exec.Command(path, "work", "150"))
			processesExpect(t, s.Pprof(path), path, name+"_work", 150)
		})
	}
	s.CheckLedger()
}

func TestProcessesWithAwkwardNames(t *testing.T) {
	const fileName, threadName = "a  b\n\xff;\x1b[31m<script>", "t; \n\xfe\x1b]0;<b>"
	built := processesProgram(t, "awkward")
	path := filepath.Join(filepath.Dir(built), fileName)
	if err := os.Rename(built, path); err != nil {
		t.Fatal(err)
	}
	// One is found through /proc, and one through the kernel's records.
	running, finish := processesAwait(t, exec.Command(path, "await", "150"))
	s := processesSession(t)
	finish()
	started := harness.Start(t, exec.Command(path, "work", "150", threadName))
	started.Result()
	s.CheckLedger()

	selector := fmt.Sprintf("tgid:%d,%d", running, started.Pid)
	p := s.Pprof(selector)
	processesExpect(t, p, printable.Text(path), "awkward_work", 300)
	if byName := harness.ByLabel(p, "comm"); byName[printable.Text(threadName)] < 100 {
		t.Errorf("samples by thread name: %v", byName)
	}
	for _, args := range [][]string{{}, {"-l", "-f"}, {"-c"}, {"-d"}, {"folded"}, {"timeline"}} {
		r := s.Must("oprof-report", append(args, selector)...)
		text := r.Stdout + r.Stderr
		if !utf8.ValidString(text) || strings.Contains(text, "b\n\\xff") ||
			strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
			t.Errorf("oprof-report %v printed raw bytes:\n%q", args, text)
		}
	}
	for line := range strings.Lines(s.Report("folded", selector)) {
		if strings.Contains(line, `\xff;`) || strings.HasPrefix(line, "t;") {
			t.Errorf("a name's semicolon splits a folded stack: %q", line)
		}
	}
}
