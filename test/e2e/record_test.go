package e2e

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"oprof/daemon/control"
	"oprof/internal/testenv"
	"oprof/test/harness"
)

// recordShell records a script that prints a line when it is ready, and returns
// once it has. The script's input stays open.
func recordShell(t *testing.T, s *harness.Session, script string) *harness.Process {
	cmd := s.Command("oprof", "record", "--", "sh", "-c", script)
	if _, err := cmd.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	p := harness.Start(t, cmd)
	if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
		t.Fatalf("%v: %+v", err, p.Result())
	}
	return p
}

func TestRecordWithoutRoot(t *testing.T) {
	s := harness.NewUserSession(t)
	s.Env, s.Dir = []string{"OPROF_SESSION_DIR="}, filepath.Join(s.Work, "oprof_data")
	split, touch := controlSplit.Path(t), controlTouch.Path(t)
	s.Oprof("record", split, "200")
	s.CheckLedger()
	s.CheckSealed()
	harness.Contains(t, s.Report("-l"), "sixty", "thirty")

	s.Oprof("record", "-e", "page-faults:100", touch, "5000")
	harness.Contains(t, s.Report("-l"), "touch_pages")
	harness.Contains(t, s.Report("-l", "session:previous"), "sixty")
	if n := s.OnDisk("current").ByComm["split"]; n != 0 {
		t.Errorf("the new profile holds %d samples of the earlier one", n)
	}
	if harness.Paranoid(t) > 0 {
		s.Try("oprof", "record", "-a", "true").Fails(t, 1, "perf_event_paranoid")
		s.Try("oprof", "start", "--session-dir", "mine").Fails(t, 1, "perf_event_paranoid")
	}
	s.Try("oprof", "record", "--session-dir", "/usr/oprof_data", "true").Fails(t, 1, "--session-dir")
}

func TestRecordThatFailsKeepsEarlierProfiles(t *testing.T) {
	s := harness.NewUserSession(t)
	split := controlSplit.Path(t)
	s.Oprof("record", split, "30")
	s.Oprof("record", split, "60")
	previous, current := s.OnDisk("previous").Samples, s.OnDisk("current").Samples

	garbage, ran := filepath.Join(s.Work, "garbage"), filepath.Join(s.Work, "ran")
	if err := os.WriteFile(garbage, []byte("\x00 no program"), 0o755); err != nil {
		t.Fatal(err)
	}
	for args, says := range map[string]string{
		"no-such-program":          "not on PATH",
		"./garbage":                "exec format error",
		"-e cpu-clok touch ran":    "cpu-clok",
		"--cpus 4000 touch ran":    "4000",
		"-p 2147483647 touch ran":  "no process",
		"--unwind bpf touch ran":   "bpf",
		"-F 900,000,000 touch ran": "perf_event_max_sample_rate",
	} {
		r := s.Try("oprof", append([]string{"record"}, strings.Fields(args)...)...)
		r.Stderr = strings.ReplaceAll(r.Stderr, "BPF", "bpf")
		r.Fails(t, 1, says)
	}
	for _, args := range []string{"", "-a -p 1", "-p 0", "--duration never -a"} {
		s.Try("oprof", append([]string{"record"}, strings.Fields(args)...)...).Fails(t, 2)
	}
	if _, err := os.Stat(ran); err == nil {
		t.Error("a command ran though it could not be profiled")
	}
	if p, c := s.OnDisk("previous").Samples, s.OnDisk("current").Samples; p != previous || c != current || p == 0 {
		t.Errorf("failed recordings turned %d and %d samples into %d and %d", previous, current, p, c)
	}
}

func TestRecordIsTransparent(t *testing.T) {
	s := harness.NewUserSession(t)
	testenv.NeedTool(t, "sh")
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	cmd := s.Command("oprof", "record", "sh", "-c", `cat; echo "$0" "$1"; echo third >&3; exit 2`, "--help", "two words")
	cmd.Stdin, cmd.ExtraFiles = strings.NewReader("input\n"), []*os.File{writer}
	r := harness.Try(t, cmd)
	writer.Close()
	third, _ := io.ReadAll(reader)
	if r.Code != 2 || r.Stdout != "input\n--help two words\n" || string(third) != "third\n" || strings.Contains(r.Stderr, "usage") {
		t.Errorf("got %+v, and %q on descriptor 3", r, third)
	}

	for sig, code := range map[unix.Signal]int{unix.SIGINT: 40, unix.SIGUSR1: 41, unix.SIGTERM: 128 + 15} {
		// Not "read": dash would block in it with a trap pending that came just before.
		p := recordShell(t, s, `trap 'exit 40' INT; trap 'exit 41' USR1; echo ready; while sleep 0.05; do :; done`)
		if err := p.Signal(sig); err != nil {
			t.Fatal(err)
		}
		p.Result().Fails(t, code, "Recorded in")
	}
	s.Try("oprof", "record", "--duration", "50ms", "sleep", "1000").Fails(t, 0, "Recorded in")
}

func TestRecordIsNoDaemon(t *testing.T) {
	s := harness.NewUserSession(t)
	p := recordShell(t, s, controlSplit.Path(t)+" 100; read line")
	harness.Contains(t, s.Report("-l"), "sixty") // it dumps for a report
	if status := s.Status(); status.Launcher != control.ByRecord {
		t.Errorf("the status is %+v", status)
	}
	for _, command := range []string{"start", "reset", "shutdown"} {
		s.Try("oprof", command).Fails(t, 1, "oprof record (pid "+strconv.Itoa(p.Pid))
	}
	if err := p.Signal(unix.SIGTERM); err != nil {
		t.Fatal(err)
	}
	p.Result()
}

func TestRecordAttaches(t *testing.T) {
	s := harness.NewUserSession(t)
	split := controlSplit.Path(t)
	target := harness.Start(t, s.Command(split, "600000"))
	pid := strconv.Itoa(target.Pid)
	s.Oprof("record", "-p", pid, "--duration", "0.1")

	for _, ending := range []string{"SIGINT", "the process's exit"} {
		s.Oprof("reset")
		p := harness.Start(t, s.Command("oprof", "record", "-p", pid, "--flush-interval", "20ms"))
		harness.Eventually(t, "there are samples", func() bool { return s.OnDisk("current").ByComm["split"] > 20 })
		if ending == "SIGINT" {
			_ = p.Signal(unix.SIGINT)
		} else {
			_ = target.Kill()
		}
		p.Result().Fails(t, 0, "Recorded in")
		s.CheckLedger()
		if profile := s.Pprof(); harness.Under(profile, "sixty") < harness.Total(profile)*8/10 {
			t.Errorf("ended by %s, the profile has %v", ending, harness.ByLeaf(profile))
		}
	}
}

func TestRecordWholeMachine(t *testing.T) {
	testenv.NeedRoot(t)
	s := harness.NewSession(t)
	bystander := exec.Command(controlSplit.Path(t), "600000")
	harness.Start(t, bystander)
	s.Oprof("record", "-a", "--image", bystander.Path, controlSplit.Path(t), "200")
	if n := s.CheckLedger(); n.Filtered == 0 {
		t.Errorf("--image filtered nothing: %+v", n)
	}
	byPID := harness.ByLabel(s.Pprof(), "pid")
	if len(byPID) != 1 || byPID[strconv.Itoa(bystander.Process.Pid)] == 0 {
		t.Errorf("the samples by PID are %v, want those of %d alone", byPID, bystander.Process.Pid)
	}
}

func TestRecordAsOperf(t *testing.T) {
	s := harness.NewUserSession(t)
	s.Env = []string{"OPROF_SESSION_DIR=elsewhere"}
	operf, touch := harness.Link(t, "oprof", "operf"), controlTouch.Path(t)
	for _, args := range [][]string{{"-gtc"}, {"--append"}} {
		s.Try(operf, append(args, "-d", s.Dir, "-e", "page-faults:100,cpu-clock:1000000", touch, "10000")...).
			Fails(t, 0, "operf: Profiler started", "Profiling done.")
	}
	if ledgers := s.OnDisk("current").Ledgers; len(ledgers) != 2 || ledgers["page-faults"].Taken < 190 {
		t.Errorf("two runs on two events left %+v", ledgers)
	}
	s.Try(operf).Fails(t, 1, "exactly one")
	s.Try(operf, "-s", touch).Fails(t, 1, "exactly one")
	s.Try(operf, "sh", "-c", "exit 2").Fails(t, 2)
}
