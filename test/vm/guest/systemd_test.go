package guest

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

func systemctl(t *testing.T, args ...string) string {
	t.Helper()
	return strings.TrimSpace(testenv.Run(t, "systemctl", args...))
}

func daemonProperty(t *testing.T, name string) string {
	t.Helper()
	return systemctl(t, "show", "--value", "-p", name, "oprofd")
}

// The units as installed, sandbox and all, under the real systemd. The steps
// follow one another on one store.
func TestUnits(t *testing.T) {
	s := harness.NewSession(t)
	s.Dir = "/var/lib/oprof"
	if level := harness.Paranoid(t); level != 3 {
		t.Fatalf("perf_event_paranoid is %d, which is not Debian's default", level)
	}
	systemctl(t, "start", "oprofd")
	heartbeat := daemonProperty(t, "WatchdogTimestampMonotonic")
	checkMainJob(t, s)
	checkWaiting(t, s)
	checkPushes(t)
	harness.Eventually(t, "the watchdog has heard from the daemon", func() bool {
		return daemonProperty(t, "WatchdogTimestampMonotonic") != heartbeat
	})
	checkNoRival(t, s)
	checkStopSeals(t, s)

	// CAP_SYS_ADMIN is needed at Debian's level, and at no lower one.
	write(t, "/etc/systemd/system/oprofd.service.d/debian.conf", "[Service]\nRestart=no\n")
	systemctl(t, "daemon-reload")
	if s.Try("/bin/systemctl", "start", "oprofd").Code == 0 {
		t.Fatal("the daemon started without CAP_SYS_ADMIN, so debian.conf is not needed")
	}
	sysctl(t, "perf_event_paranoid", "2")
	check(t, os.RemoveAll(s.Dir+"/sessions"))
	systemctl(t, "start", "oprofd")
	checkMainJob(t, s)
	s.Oprof("reset")
	systemctl(t, "stop", "oprofd")
}

// checkMainJob profiles the kernel and another user's process, which takes capabilities to look into.
func checkMainJob(t *testing.T, s *harness.Session) {
	status := s.Status()
	if strconv.Itoa(status.PID) != daemonProperty(t, "MainPID") || status.Unwinder != "bpf" || len(status.Warnings) > 0 {
		t.Errorf("want systemd's daemon, with BPF and no warnings: %+v", status)
	}
	asNobody := []string{"start-stop-daemon", "-S", "-c", "nobody", "-n", "none", "-a", "/bin/env", "--"}
	// An emulated daemon that is still reading new files drains its rings too late for whole stacks.
	shares(t, 200*time.Millisecond, asNobody...)
	s.Oprof("dump")
	r := shares(t, 500*time.Millisecond, asNobody...)
	readZeros(t)
	s.CheckLedger()
	checkSampled(t, s.Pprof(r.selector()))
	checkUnder(t, s.Pprof(self), "read_zero")
}

// checkWaiting looks for the stack of another user's sleep, which only BPF gives with its kernel frames.
func checkWaiting(t *testing.T, s *harness.Session) {
	sleeper := harness.Start(t, harness.As(exec.Command("/bin/sleep", "600"), 65534))
	harness.Eventually(t, "a sleep has its stack", func() bool {
		time.Sleep(time.Second)
		r := s.Try("oprof-report", "folded", "wait:sleep", "pid:"+strconv.Itoa(sleeper.Pid))
		return strings.Contains(r.Stdout, "hrtimer_nanosleep")
	})
}

func checkNoRival(t *testing.T, s *harness.Session) {
	pid := s.Status().PID
	for _, verb := range []string{"start", "stop", "start"} {
		r := s.Must("oprof", verb)
		harness.Contains(t, r.Stdout+r.Stderr, "systemd")
	}
	if status := s.Status(); status.PID != pid || status.State != "running" {
		t.Errorf("process %d was running, and now: %+v", pid, status)
	}
}

func checkPushes(t *testing.T) {
	var received atomic.Int64
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		received.Add(n)
		w.Header().Set("Content-Type", "application/x-protobuf")
	}))
	defer backend.Close()
	check(t, os.MkdirAll("/etc/oprof", 0o700))
	write(t, "/etc/oprof/push.env", "OTEL_EXPORTER_OTLP_ENDPOINT="+backend.URL+"\n")
	systemctl(t, "start", "oprof-push")
	harness.Eventually(t, "profiles have arrived and the cursor is saved", func() bool {
		systemctl(t, "is-active", "oprof-push")
		_, err := os.Stat("/var/lib/oprof-push/cursor")
		return err == nil && received.Load() > 0
	})
	systemctl(t, "stop", "oprof-push")
}

func checkStopSeals(t *testing.T, s *harness.Session) {
	systemctl(t, "stop", "oprofd")
	if result := daemonProperty(t, "Result"); result != "success" {
		t.Errorf("the service ended with %s", result)
	}
	// Without the cached symbols, only sealing can have named the kernel's frames.
	check(t, os.RemoveAll(s.Dir+"/images"))
	checkUnder(t, s.Pprof(self), "read_zero")
}
