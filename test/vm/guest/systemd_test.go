package guest

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"oprof/internal/cli"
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

// dropIn adds settings to the daemon's unit, or replaces the installed drop-in of that name.
func dropIn(t *testing.T, name, settings string) {
	const dir = "/etc/systemd/system/oprofd.service.d/"
	check(t, os.MkdirAll(dir, 0o755))
	write(t, dir+name, "[Service]\n"+settings+"\n")
	systemctl(t, "daemon-reload")
}

// The units as installed, sandbox and all, under the real systemd. The steps
// follow one another on one store.
func TestUnits(t *testing.T) {
	s := harness.NewSession(t)
	s.Dir = cli.SystemDir
	// Another user's process, which takes capabilities to look into.
	work := func(t *testing.T) run {
		return shares(t, 500*time.Millisecond, "start-stop-daemon", "-S", "-c", "65534:65534", "-n", "none", "-a", "/bin/env", "--")
	}
	checkMainJob := func(t *testing.T) {
		status := s.Status()
		if strconv.Itoa(status.PID) != daemonProperty(t, "MainPID") || status.Unwinder != "bpf" || len(status.Warnings) > 0 {
			t.Errorf("want systemd's daemon, with BPF and no warnings: %+v", status)
		}
		r := work(t)
		readZeros(t)
		s.CheckLedger()
		p := s.Pprof(r.selector())
		checkSampled(t, p)
		checkUnder(t, s.Pprof(self, "--since", "1h"), "read_zero")
	}

	t.Run("on Debian's defaults", func(t *testing.T) {
		if level := harness.Paranoid(t); level != 3 {
			t.Fatalf("perf_event_paranoid is %d", level)
		}
		systemctl(t, "start", "oprofd")
		checkMainJob(t)
	})

	t.Run("start and stop launch no rival", func(t *testing.T) {
		pid := s.Status().PID
		for _, verb := range []string{"stop", "start", "start"} {
			r := s.Must("oprof", verb)
			harness.Contains(t, r.Stdout+r.Stderr, "systemd")
		}
		if status := s.Status(); status.PID != pid || status.State != "running" {
			t.Errorf("process %d was running, and now: %+v", pid, status)
		}
	})

	t.Run("push", func(t *testing.T) {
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
	})

	t.Run("stopping seals", func(t *testing.T) {
		systemctl(t, "stop", "oprofd")
		if result := daemonProperty(t, "Result"); result != "success" {
			t.Errorf("the service ended with %s", result)
		}
		// Only sealing can have named the kernel's frames without its cached symbols.
		check(t, os.RemoveAll(s.Dir+"/images"))
		checkUnder(t, s.Pprof(self), "read_zero")
	})

	t.Run("CAP_SYS_ADMIN is only for Debian's paranoia", func(t *testing.T) {
		dropIn(t, "debian.conf", "Restart=no")
		if harness.Try(t, s.Command("/bin/systemctl", "start", "oprofd")).Code == 0 {
			t.Error("the daemon started without CAP_SYS_ADMIN, so debian.conf is not needed")
		}
		sysctl(t, "perf_event_paranoid", "2")
		dropIn(t, "debian.conf", "WatchdogSec=10s\nRestartSec=0\nTimeoutAbortSec=1s")
		systemctl(t, "start", "oprofd")
		s.Oprof("reset")
		checkMainJob(t)

		// A healthy daemon outlasts the watchdog's interval, and a hung one is replaced.
		status := s.Status()
		time.Sleep(time.Until(status.Started.Add(12 * time.Second)))
		if restarts := daemonProperty(t, "NRestarts"); restarts != "0" {
			t.Fatalf("%s restarts of a healthy daemon", restarts)
		}
		check(t, unix.Kill(status.PID, unix.SIGSTOP))
		harness.Eventually(t, "systemd has replaced the daemon", func() bool {
			time.Sleep(time.Second)
			return daemonProperty(t, "NRestarts") == "1" && daemonProperty(t, "SubState") == "running"
		})
		systemctl(t, "stop", "oprofd")
	})
}
