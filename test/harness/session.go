package harness

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"oprof/daemon/control"
	"oprof/internal/testenv"
)

// Session is a session directory and the commands that work on it.
type Session struct {
	// Dir is the session directory. It does not exist until a command makes
	// it, and a test may change it before that.
	Dir string
	// Work is the commands' working and home directory, which holds Dir.
	Work string
	// Env is added to the commands' environment.
	Env []string

	t            testing.TB
	unprivileged bool
}

// NewSession returns a session in a temporary folder. When the test ends, its
// daemon is shut down and, after a failure, the daemon's log is shown.
func NewSession(t testing.TB) *Session {
	t.Helper()
	work := testenv.PublicDir(t)
	s := &Session{Dir: filepath.Join(work, "session"), Work: work, t: t}
	t.Cleanup(func() {
		if _, err := os.Stat(filepath.Join(s.Dir, control.SocketName)); err == nil {
			if out, err := s.Command("oprof", "shutdown", "--session-dir", s.Dir).CombinedOutput(); err != nil {
				t.Errorf("shutting down: %v\n%s", err, out)
			}
		}
		if log, _ := os.ReadFile(filepath.Join(s.Dir, "oprofd.log")); t.Failed() && len(log) > 0 {
			t.Logf("the daemon's log:\n%s", log)
		}
	})
	return s
}

// NewUserSession is [NewSession] for commands without privileges: under root,
// they run as [Nobody].
func NewUserSession(t testing.TB) *Session {
	t.Helper()
	s := NewSession(t)
	s.unprivileged = os.Geteuid() == 0
	if s.unprivileged {
		if err := os.Chown(s.Work, Nobody, Nobody); err != nil {
			t.Fatal(err)
		}
	}
	if level := Paranoid(t); level > 2 {
		testenv.Missing(t, "kernel.perf_event_paranoid is %d, so only root may sample", level)
	}
	return s
}

// Paranoid returns kernel.perf_event_paranoid.
func Paranoid(t testing.TB) int {
	t.Helper()
	text, err := os.ReadFile("/proc/sys/kernel/perf_event_paranoid")
	if err != nil {
		testenv.Missing(t, "the kernel has no perf events: %v", err)
	}
	level, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		t.Fatal(err)
	}
	return level
}

// Command prepares a program to work on the session. program is the name of
// one of the three binaries, or a path.
func (s *Session) Command(program string, args ...string) *exec.Cmd {
	if !strings.Contains(program, "/") {
		program = Bin(program)
	}
	cmd := exec.Command(program, args...)
	cmd.Dir = s.Work
	cmd.Env = append(os.Environ(), "OPROF_SESSION_DIR="+s.Dir, "HOME="+s.Work)
	cmd.Env = append(cmd.Env, "XDG_CONFIG_HOME=", "XDG_CACHE_HOME=", "XDG_STATE_HOME=")
	cmd.Env = append(cmd.Env, s.Env...)
	if s.unprivileged {
		As(cmd, Nobody)
	}
	return cmd
}

// Try runs a [Session.Command], whatever its exit code.
func (s *Session) Try(program string, args ...string) Result {
	s.t.Helper()
	return Try(s.t, s.Command(program, args...))
}

// Must runs a [Session.Command], which must exit 0.
func (s *Session) Must(program string, args ...string) Result {
	s.t.Helper()
	return Must(s.t, s.Command(program, args...))
}

// Oprof runs oprof, which must exit 0, and returns its standard output.
func (s *Session) Oprof(args ...string) string {
	s.t.Helper()
	return s.Must("oprof", args...).Stdout
}

// Report runs oprof-report, which must exit 0, and returns its standard output.
func (s *Session) Report(args ...string) string {
	s.t.Helper()
	return s.Must("oprof-report", args...).Stdout
}

// Opreport is [Session.Report] in OProfile's layouts, whose columns never change.
func (s *Session) Opreport(args ...string) string {
	s.t.Helper()
	return s.Report(append([]string{"--layout", "oprofile"}, args...)...)
}

// Start starts the daemon with the given settings. It skips the test without root.
func (s *Session) Start(settings ...string) {
	s.t.Helper()
	testenv.NeedRoot(s.t)
	s.Oprof(append([]string{"start"}, settings...)...)
}

// Status returns the output of "oprof status --json", with or without a daemon.
func (s *Session) Status() *control.Report {
	s.t.Helper()
	r := s.Try("oprof", "status", "--json", "--session-dir", s.Dir)
	var report control.Report
	if err := json.Unmarshal([]byte(r.Stdout), &report); err != nil {
		s.t.Fatalf("oprof status --json: %v\n%s%s", err, r.Stdout, r.Stderr)
	}
	return &report
}

// Pprof returns the checked profile that "oprof-report pprof" writes for the
// given selectors and flags.
func (s *Session) Pprof(selectors ...string) *profile.Profile {
	s.t.Helper()
	path := filepath.Join(s.Work, "harness.pb.gz")
	s.Report(append([]string{"pprof", "-o", path}, selectors...)...)
	data, err := os.ReadFile(path)
	if err != nil {
		s.t.Fatal(err)
	}
	p, err := profile.ParseData(data)
	if err != nil {
		s.t.Fatal(err)
	}
	return p
}

// CheckLedger checks that taken = stored + filtered + lost, and returns the
// figures. With a daemon they are its own, after a dump; without one they are
// those of the session "current".
func (s *Session) CheckLedger() control.Samples {
	s.t.Helper()
	var n control.Samples
	if s.Status().State != control.Stopped {
		s.Oprof("dump", "--session-dir", s.Dir)
		n = s.Status().Samples
	} else {
		disk := s.OnDisk("current")
		n.Stored = disk.Samples
		for _, l := range disk.Ledgers {
			n.Taken, n.Filtered, n.Lost = n.Taken+l.Taken, n.Filtered+l.Filtered, n.Lost+l.TotalLost()
		}
	}
	if n.Taken == 0 || n.Taken != n.Stored+n.Filtered+n.Lost {
		s.t.Errorf("the samples do not add up: %+v", n)
	}
	return n
}
