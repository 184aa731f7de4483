package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"oprof/daemon/control"
	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

var (
	controlSplit = workloads.Program{Name: "split", Source: "control/split.c", Flags: []string{"-O1", "-g", "-fno-omit-frame-pointer"}}
	controlTouch = workloads.Program{Name: "touch", Source: "control/touch.c", Flags: []string{"-O1"}}
)

// controlRig is a session whose daemon keeps only the samples of a workload
// that takes page faults. Every hundredth is sampled, so counts are all but exact.
type controlRig struct {
	*harness.Session
	t        *testing.T
	program  string
	settings []string
}

// controlBurst is the number of samples in one run of the rig's workload.
const controlBurst = 200

func newControlRig(t *testing.T) *controlRig {
	testenv.NeedRoot(t)
	program := controlTouch.Path(t)
	return &controlRig{harness.NewSession(t), t, program, []string{"-e", "page-faults:100", "--image", program, "--flush-interval", "1h"}}
}

func (r *controlRig) start(more ...string) { r.Start(slices.Concat(r.settings, more)...) }
func (r *controlRig) work()                { r.Must(r.program, strconv.Itoa(100*controlBurst)) }

// holds checks how many runs of the workload a session has on disk. The margin
// is for other programs' faults, which share the counters.
func (r *controlRig) holds(session string, runs int) {
	r.t.Helper()
	got, want := int(r.OnDisk(session).ByComm["touch"]), runs*controlBurst
	if got < want*8/10 || got > want*12/10 {
		r.t.Errorf("session %s holds %d samples of the workload, want about %d", session, got, want)
	}
}

func (r *controlRig) is(want control.State) *control.Report {
	r.t.Helper()
	status := r.Status()
	if status.State != want {
		r.t.Fatalf("the state is %s, want %s", status.State, want)
	}
	return status
}

// kill signals the daemon, and waits until it has gone.
func (r *controlRig) kill(sig unix.Signal) {
	r.t.Helper()
	pid := r.Status().PID
	if pid == 0 {
		r.t.Fatal("there is no daemon to signal")
	}
	if err := unix.Kill(pid, sig); err != nil {
		r.t.Fatal(err)
	}
	harness.Eventually(r.t, "the daemon has gone", func() bool { return controlGone(pid) })
}

func controlGone(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err != nil || strings.Contains(string(status), "(zombie)") && strings.Contains(string(status), "Threads:\t1\n")
}

func TestControlLifeCycle(t *testing.T) {
	r := newControlRig(t)
	r.start()
	pid := r.is(control.Running).PID
	r.work()
	r.Oprof("dump")
	r.holds("current", 1)

	r.work()
	r.Oprof("stop")
	r.is(control.Paused)
	r.holds("current", 2)
	r.work()
	r.Oprof("stop")
	r.Oprof("dump")
	r.holds("current", 2)

	r.Oprof("start")
	if status := r.is(control.Running); status.PID != pid || status.Events[0].Period != 100 {
		t.Errorf("resumed as %+v, want pid %d with the same event", status, pid)
	}
	r.work()
	r.Oprof("save", "three runs")
	r.holds("three runs", 3)
	r.holds("current", 0)
	r.work()
	r.Try("oprof", "save", "three runs").Fails(t, 1, "exists")
	r.Try("oprof", "save", "../outside").Fails(t, 1, "../outside")
	r.holds("current", 1)

	r.work() // still in flight
	r.Oprof("reset")
	r.Oprof("dump")
	r.holds("current", 0)
	r.holds("three runs", 3)
	r.work()
	r.CheckLedger()

	r.work()
	r.Oprof("shutdown")
	if !controlGone(pid) {
		t.Error("shutdown returned before the daemon had exited")
	}
	r.holds("current", 2)
	r.CheckSealed()

	// Sealed sessions need neither the binary nor its copy.
	for _, path := range []string{filepath.Join(r.Dir, "images"), r.program} {
		if os.Getenv(workloads.PrebuiltEnv) == "" {
			if err := os.RemoveAll(path); err != nil {
				t.Fatal(err)
			}
		}
	}
	harness.Contains(t, r.Report("-l", "session:three runs"), "touch_pages")
	r.Oprof("save", "later")
	r.holds("later", 2)
	r.Try("oprof", "save", "again").Fails(t, 1, "nothing to save")
}

func TestControlWithoutDaemon(t *testing.T) {
	s := harness.NewSession(t)
	for command, code := range map[string]int{"status": 3, "dump": 1, "stop": 1, "shutdown": 0, "reset": 0, "save": 2, "setup": 2, "begin": 2} {
		s.Try("oprof", command).Fails(t, code)
	}
	s.Try("oprof", "dump").Fails(t, 1, "no daemon", s.Dir, "oprof start")
	s.Try("oprof", "start", "--max-size", "lots").Fails(t, 2, "--max-size", "500MiB")
	s.Try("oprof", "start", "-F", "99", "--period", "5").Fails(t, 2, "not both")
	if state := s.Status().State; state != control.Stopped {
		t.Errorf("the state is %q", state)
	}
	if _, err := os.Stat(s.Dir); err == nil {
		t.Error("a command that had nothing to do created the session directory")
	}
	for _, args := range [][]string{{"--session-dir", "/elsewhere", "status"}, {"status", "--session-dir=/elsewhere"}} {
		harness.Contains(t, s.Try("oprof", args...).Stdout, "/elsewhere")
	}
}

func TestControlHelp(t *testing.T) {
	s := harness.NewSession(t)
	for _, command := range strings.Fields("start stop dump save reset shutdown setup status record") {
		harness.Contains(t, s.Oprof(command, "--help"), "Examples:", "oprof "+command)
	}
	harness.Contains(t, s.Oprof("-h"), "Available Commands:")
	for _, program := range []string{"oprof", "oprofd"} {
		harness.Contains(t, s.Must(program, "--help").Stdout, "Examples:")
		harness.Contains(t, s.Must(program, "--version").Stdout, program+" version")
		harness.Contains(t, s.Must(program, "completion", "bash").Stdout, "__start_"+program)
	}
}

func TestControlManyAtOnce(t *testing.T) {
	r := newControlRig(t)
	r.Dir = filepath.Join(r.Work, strings.Repeat("a very long name/", 40), "session")
	together := func(commands ...[]string) (stderr string) {
		var running []*harness.Process
		for _, args := range commands {
			running = append(running, harness.Start(t, r.Command("oprof", args...)))
		}
		for _, p := range running {
			result := p.Result()
			result.Fails(t, 0)
			stderr += result.Stderr
		}
		return stderr
	}
	said := together(slices.Repeat([][]string{append([]string{"start"}, r.settings...)}, 4)...)
	if strings.Count(said, "has started") != 1 || strings.Count(said, "already running") != 3 {
		t.Errorf("four starts at once said:\n%s", said)
	}
	r.Try("oprofd").Fails(t, 1, "another oprofd")
	r.Try("oprof", "record", "true").Fails(t, 1, "another oprofd")

	r.work()
	together([]string{"dump"}, []string{"save", "one"}, []string{"status"}, []string{"stop"}, []string{"dump"}, []string{"start"})
	r.holds("one", 1)
	r.holds("current", 0)
	r.CheckLedger()
	together([]string{"shutdown"}, []string{"shutdown"})
	r.is(control.Stopped)
}

func TestControlFailedStartGivesTheReason(t *testing.T) {
	r := newControlRig(t)
	r.Try("oprof", "start", "-e", "cpu-clok").Fails(t, 1, "cpu-clok")
	r.Try("oprof", "start", "--cpus", "4000").Fails(t, 1, "4000")
	r.Try("oprof", "start", "--cgroup", "/no/such/group").Fails(t, 1, "/no/such/group")
	r.Try("oprof", "start", "--events-dir", "absent").Fails(t, 1, filepath.Join(r.Work, "absent"))
	r.Try("oprof", "start", "--session-dir", r.program).Fails(t, 1, r.program, "--session-dir")
	r.is(control.Stopped)
}

func TestControlSettings(t *testing.T) {
	r := newControlRig(t)
	r.Oprof("setup", "-F", "0.25 kHz", "--image", r.program)
	r.Oprof("setup", "--unwind", "FP", "--max-age", "2 weeks", "-e", "cpu-clock")
	r.Try("oprof", "setup", "-e", "cpu-clok").Fails(t, 1, "cpu-clok")
	rate := func(frequency, period uint64) {
		t.Helper()
		status := r.is(control.Running)
		if e := status.Events[0]; e.Frequency != frequency || e.Period != period || status.Unwinder != "fp" {
			t.Errorf("sampling %+v with %s, want frequency %d, period %d and fp", e, status.Unwinder, frequency, period)
		}
	}
	r.Start("--period", "5M")
	rate(0, 5_000_000)

	harness.Contains(t, r.Must("oprof", "start", "-F", "50").Stderr, "new settings")
	rate(50, 0)
	harness.Contains(t, r.Must("oprof", "start", "-F", "50Hz", "--max-age", "14d").Stderr, "already running")
	r.Try("oprof", "start", "-F", "60", "--max-size", "1T").Fails(t, 1, "--max-size", "shut it down")
	r.Try("oprof", "start", "-F", "60", "--cpus", "4000").Fails(t, 1, "4000", "earlier settings")
	harness.Contains(t, r.Must("oprof", "setup", "--callgraph", "0", "--callgraph", "64").Stderr, "until a restart")
	rate(50, 0)

	r.Oprof("shutdown")
	r.Start()
	rate(250, 0)
	r.Oprof("setup", "--clear")
	if saved := r.Oprof("setup", "--show"); saved != "\n" {
		t.Errorf("after --clear the saved settings are %q", saved)
	}
}

func TestControlCountsAndFlushesUnasked(t *testing.T) {
	r := newControlRig(t)
	r.start("--count", "minor-faults", "--flush-interval", "10ms")
	if e := r.Status().Events; len(e) != 2 || e[0].Counted || !e[1].Counted {
		t.Errorf("the events are %+v, want one sampled and one counted", e)
	}
	r.work()
	harness.Eventually(t, "the samples and counts reach the disk", func() bool {
		disk := r.OnDisk("current")
		counted := disk.Ledgers["minor-faults"]
		return disk.ByComm["touch"] > controlBurst*8/10 && counted != nil && counted.Value >= 100*controlBurst
	})
	r.CheckLedger()
}

func TestControlRetention(t *testing.T) {
	r := newControlRig(t)
	r.start()
	r.work()
	r.Oprof("save", "kept")
	r.Oprof("shutdown")

	r.start("--max-age", "1s", "--flush-interval", "100ms")
	r.work()
	if n := r.CheckLedger(); n.Stored < controlBurst/2 {
		t.Fatalf("there is nothing to drop: %+v", n)
	}
	harness.Eventually(t, "the old samples are dropped", func() bool { return r.OnDisk("current").ByComm["touch"] == 0 })
	r.holds("kept", 1)
}

func TestControlGroupReadsButDoesNotControl(t *testing.T) {
	const readers = 4711
	r := newControlRig(t)
	as := func(group uint32, program string, args ...string) harness.Result {
		return harness.Try(t, harness.As(r.Command(program, args...), harness.Nobody, group))
	}
	r.start()
	as(readers, "oprof", "status").Fails(t, 1, "permission denied")
	r.Oprof("shutdown")

	r.start("--group", strconv.Itoa(readers))
	r.work()
	r.Oprof("dump")
	harness.Contains(t, as(readers, "oprof", "status").Stdout, "running")
	harness.Contains(t, as(readers, "oprof-report", "-l").Stdout, "touch_pages")
	for _, command := range []string{"start", "stop", "dump", "reset", "shutdown", "save x", "setup -F 5"} {
		as(readers, "oprof", strings.Fields(command)...).Fails(t, 1, "permission denied", "sudo")
	}
	as(readers+1, "oprof", "status").Fails(t, 1, "permission denied")
	as(readers+1, "oprof-report", "-l").Fails(t, 1)
	r.is(control.Running)

	r.Oprof("shutdown")
	r.Oprof("save", "offline")
	harness.Contains(t, as(readers, "oprof-report", "-l", "session:offline").Stdout, "touch_pages")
}

func TestControlUnderSystemd(t *testing.T) {
	r := newControlRig(t)
	systemd, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: filepath.Join(r.Work, "notify")})
	if err != nil {
		t.Fatal(err)
	}
	defer systemd.Close()
	if err := systemd.SetDeadline(time.Now().Add(harness.Patience)); err != nil {
		t.Fatal(err)
	}
	hear := func(want string) {
		t.Helper()
		for news := make([]byte, 256); ; {
			n, err := systemd.Read(news)
			if err != nil {
				t.Fatalf("waiting for %s: %v", want, err)
			}
			if strings.Contains(string(news[:n]), want) {
				return
			}
		}
	}
	cmd := r.Command("oprofd", r.settings...)
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+systemd.LocalAddr().String(), "WATCHDOG_USEC=900000")
	daemon := harness.Start(t, cmd)
	hear("READY=1")
	r.work() // ready means sampling
	hear("WATCHDOG=1")
	harness.Contains(t, r.Must("oprof", "stop").Stderr, "systemd")
	hear("WATCHDOG=1")
	harness.Contains(t, r.Must("oprof", "start").Stderr, "systemd")
	if status := r.is(control.Running); status.PID != daemon.Pid || status.Launcher != control.BySystemd {
		t.Errorf("the daemon is %+v, want systemd's, pid %d", status, daemon.Pid)
	}
	shutdown := harness.Start(t, r.Command("oprof", "shutdown"))
	hear("STOPPING=1")
	shutdown.Result().Fails(t, 0, "systemctl start")
	daemon.Result().Fails(t, 0)
	r.holds("current", 1)
}

func TestControlStartWaitsForTheServiceToRestart(t *testing.T) {
	r := newControlRig(t)
	r.Oprof("setup", "--max-age", "1d") // makes the directory
	asked := filepath.Join(r.Work, "asked")
	systemctl := "#!/bin/sh\n: >'" + asked + "'\necho ActiveState=activating\n" +
		"echo 'ExecStart={ path=/usr/bin/oprofd ; argv[]=/usr/bin/oprofd --session-dir " + r.Dir + " ; pid=0 }'\n"
	if err := os.WriteFile(filepath.Join(r.Work, "systemctl"), []byte(systemctl), 0o755); err != nil {
		t.Fatal(err)
	}
	cmd := r.Command("oprof", "start")
	cmd.Env = append(cmd.Env, "PATH="+r.Work)
	start := harness.Start(t, cmd)
	for deadline := time.Now().Add(harness.Patience); ; time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(asked); err == nil {
			break
		} else if time.Now().After(deadline) {
			t.Fatal("start did not ask systemd")
		}
	}
	time.Sleep(500 * time.Millisecond) // the restart delay
	service := harness.Start(t, r.Command("oprofd", r.settings...))
	start.Result().Fails(t, 0)
	if status := r.is(control.Running); status.PID != service.Pid {
		t.Errorf("the daemon is %+v, want the service's, pid %d", status, service.Pid)
	}
	r.Oprof("shutdown")
}

func TestControlClassicScript(t *testing.T) {
	testenv.NeedRoot(t)
	s := harness.NewSession(t)
	opcontrol, opreport := harness.Link(t, "oprof", "opcontrol"), harness.Link(t, "oprof-report", "opreport")
	if err := os.Symlink(controlSplit.Path(t), filepath.Join(s.Work, "prog")); err != nil {
		t.Fatal(err)
	}
	s.Env = []string{"PATH=" + filepath.Dir(opcontrol) + ":" + filepath.Dir(opreport) + ":" + os.Getenv("PATH")}
	out := s.Must(testenv.NeedTool(t, "sh"), "-ec", `
		opcontrol --init
		opcontrol --no-vmlinux --separate=kernel --callgraph=8
		opcontrol --reset
		opcontrol --start
		./prog 600
		opcontrol --dump
		opcontrol --stop
		opcontrol --status
		opcontrol --shutdown
		opreport -l ./prog`).Stdout
	harness.Contains(t, out, "Daemon started.\nProfiler running.\n", "Stopping profiling.\nDaemon paused: pid ",
		"Separate options: kernel\n", "Call-graph depth: 8\nKilling daemon.\n", "sixty", "thirty")
}

func TestControlOpcontrolExitCodes(t *testing.T) {
	s := harness.NewSession(t)
	opcontrol := harness.Link(t, "oprof", "opcontrol")
	for _, c := range []struct {
		args string
		code int
		says string
	}{
		{"", 0, "Usage:"}, {"-?", 0, "Usage:"}, {"-v", 0, "version"}, {"--init", 0, ""}, {"-l", 0, "cpu-clock"},
		{"--dump", 1, "no daemon"}, {"--stop", 0, "Daemon not running"}, {"-h", 0, "Daemon not running"}, {"--deinit", 0, ""},
		{"--status", 0, "Daemon not running"}, {"--save=x", 0, ""}, {"--reset", 0, ""},
		{"--setup", 1, "settings"}, {"--start --stop", 1, "one action"}, {"--stop -c 4", 1, "--stop"},
		{"--xen=/boot/xen", 1, "Xen"}, {"--separate=colour", 1, "colour"}, {"--event=NO_SUCH:1000", 1, "NO_SUCH"}, {"--bogus", 1, "bogus"},
		{"--vmlinux /boot/vmlinux --buffer-size=65536 -p lib,thread -e page-faults:100 -e cpu-clock:1000000", 0, ""},
		{"--status", 0, "Event 1: cpu-clock:1000000\nSeparate options: lib thread\nvmlinux file: /boot/vmlinux\n"},
		{"--event=default", 0, ""}, {"--status", 0, "Event 0: default\nSeparate"},
	} {
		r := s.Try(opcontrol, strings.Fields(c.args)...)
		if r.Code != c.code || !strings.Contains(r.Stdout+r.Stderr, c.says) {
			t.Errorf("opcontrol %s exited %d, want %d and %q:\n%s%s", c.args, r.Code, c.code, c.says, r.Stdout, r.Stderr)
		}
	}

	s.Env = []string{"OPROF_SESSION_DIR="}
	s.Must(opcontrol, "--session-dir=sticky")
	harness.Contains(t, s.Must(opcontrol, "--status").Stdout, "Session-dir: "+filepath.Join(s.Work, "sticky"))
}

func TestControlLongForms(t *testing.T) {
	r := newControlRig(t)
	harness.Contains(t, r.Oprof(append([]string{"--start-daemon"}, r.settings...)...), "Daemon started.")
	r.is(control.Paused)
	r.work()
	harness.Contains(t, r.Oprof("--session-dir", r.Dir, "--start"), "Profiler running.")
	r.work()
	r.Oprof("--save=run")
	r.holds("run", 1)
	harness.Contains(t, r.Oprof("--status"), "Daemon running: pid ", "Event 0: page-faults:100")
	r.Oprof("--shutdown")
	r.is(control.Stopped)
}

func TestControlDaemonLetsGoOfItsLauncher(t *testing.T) {
	r := newControlRig(t)
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	start := r.Command("oprof", append([]string{"start"}, r.settings...)...)
	start.ExtraFiles = []*os.File{writer}
	harness.Must(t, start)
	writer.Close()
	if err := reader.SetDeadline(time.Now().Add(harness.Patience)); err != nil {
		t.Fatal(err)
	}
	if _, err := reader.Read(make([]byte, 1)); err != io.EOF {
		t.Errorf("the daemon holds a pipe of its launcher's: %v", err)
	}
	if cwd, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", r.Status().PID)); cwd != "/" {
		t.Errorf("the daemon keeps %q busy", cwd)
	}
}
