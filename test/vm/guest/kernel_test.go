package guest

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"
	"golang.org/x/sys/unix"

	"oprof/test/harness"
	"oprof/test/workloads"
)

// self selects the test's own process.
var self = "tgid:" + strconv.Itoa(os.Getpid())

// repeat calls work until the process has used half a second of CPU time.
func repeat(t *testing.T, work func()) {
	used := func() time.Duration {
		var now unix.Timespec
		check(t, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now))
		return time.Duration(now.Nano())
	}
	for began := used(); used()-began < 500*time.Millisecond; {
		work()
	}
}

// readZeros spends time in the kernel's read_zero.
func readZeros(t *testing.T) {
	zero, err := os.Open("/dev/zero")
	check(t, err)
	defer zero.Close()
	buffer := make([]byte, 1<<20)
	repeat(t, func() {
		_, err := zero.Read(buffer)
		check(t, err)
	})
}

// checkUnder checks that a function of the kernel has samples, and that no sample in the kernel lacks a name.
func checkUnder(t *testing.T, p *profile.Profile, function string) {
	t.Helper()
	if n := harness.Under(p, function); n < fewestSamples || harness.ByLeaf(p)["[kernel]"] > 0 {
		t.Errorf("%d of %d samples under %s; the leaves are %v", n, harness.Total(p), function, harness.ByLeaf(p))
	}
}

func TestHiddenKernelAddresses(t *testing.T) {
	sysctl(t, "kptr_restrict", "2")
	s := newSession(t)
	s.Start("--waiting=false")
	readZeros(t)
	report := s.Must("oprof-report", "-l", self)
	harness.Contains(t, report.Stderr, "kptr_restrict")
	var rows []string
	for row := range strings.Lines(report.Stdout) {
		if strings.Contains(row, "[kernel]") {
			rows = append(rows, row)
		}
	}
	if len(rows) != 1 || strings.Contains(report.Stdout, "read_zero") {
		t.Errorf("want one row for the kernel:\n%s", report.Stdout)
	}
	harness.Contains(t, doctor(t, s)["kernel-symbols"].Cure, "kptr_restrict")
}

func TestParanoidLevels(t *testing.T) {
	sysctl(t, "perf_event_paranoid", "2")
	s := harness.NewUserSession(t)
	command := []string{"--", workloads.Shares.Path(t), "300ms"}
	s.Oprof(append([]string{"record"}, command...)...)
	checkSampled(t, s.Pprof())
	s.Try("oprof", append([]string{"record", "-a"}, command...)...).Fails(t, 1, "perf_event_paranoid")

	// Debian's default, which leaves nothing to ordinary users.
	sysctl(t, "perf_event_paranoid", "3")
	for _, verb := range []string{"record", "stat"} {
		s.Try("oprof", append([]string{verb}, command...)...).Fails(t, 1, "perf_event_paranoid", "sysctl")
	}
	harness.Contains(t, doctor(t, s)["privileges"].Cure, "perf_event_paranoid")
	// The refused recordings must have left the good one alone.
	checkSampled(t, s.Pprof())
}

// The module is loaded after sampling began, and gone before the report.
func TestModuleNames(t *testing.T) {
	s := newSession(t)
	s.Start("--waiting=false")
	loadModules(t, "af_alg", "algif_hash", "wp512")
	socket, err := unix.Socket(unix.AF_ALG, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	check(t, unix.Bind(socket, &unix.SockaddrALG{Type: "hash", Name: "wp512"}))
	// unix.Accept asks for the peer's address, which AF_ALG refuses.
	hash, _, errno := unix.Syscall6(unix.SYS_ACCEPT4, uintptr(socket), 0, 0, unix.SOCK_CLOEXEC, 0, 0)
	if errno != 0 {
		t.Fatal(errno)
	}
	buffer := make([]byte, 1<<16)
	repeat(t, func() {
		_, err := unix.Write(int(hash), buffer)
		check(t, err)
	})
	s.CheckLedger()
	check(t, unix.Close(int(hash)))
	check(t, unix.Close(socket))
	check(t, unix.DeleteModule("wp512", 0))
	checkUnder(t, s.Pprof(self), "wp512_process_buffer")
	if report := s.Opreport("-l", self); !regexp.MustCompile(`\[wp512\] .*wp512_process_buffer`).MatchString(report) {
		t.Errorf("the function is not listed under its module:\n%s", report)
	}
}

func TestWallClockSteps(t *testing.T) {
	step := func(by time.Duration) {
		to := unix.NsecToTimeval(time.Now().Add(by).UnixNano())
		check(t, unix.Settimeofday(&to))
	}
	s := newSession(t)
	s.Start(sharesAlone(t, "--flush-interval", "500ms")...)
	const work = 400 * time.Millisecond
	began := time.Now().Round(0) // the wall clock alone
	runs := []run{shares(t, work)}
	s.Oprof("dump")
	firstSamples := runs[0].samples(s.Pprof("comm:shares"))

	// Onto seconds that are already stored, then to before the session, then far ahead.
	for _, offset := range []time.Duration{0, -time.Hour, 2 * time.Hour} {
		step(time.Until(began.Add(offset)))
		runs = append(runs, shares(t, work))
	}
	stored := s.CheckLedger().Stored
	ahead := s.Pprof("comm:shares", "--since", "10m")
	s.Oprof("shutdown")
	s.Report("check")

	p := s.Pprof()
	if total := harness.Total(p); total < int64(stored) {
		t.Errorf("%d samples were stored, and %d are there", stored, total)
	}
	if n := runs[0].samples(p); n != firstSamples {
		t.Errorf("the run before the steps had %d samples, and now has %d", firstSamples, n)
	}
	for i, r := range runs {
		if r.samples(p) < fewestSamples {
			t.Errorf("run %d has %d named samples", i, r.samples(p))
		}
	}
	if runs[0].samples(ahead) != 0 || runs[3].samples(ahead) == 0 {
		t.Errorf("the last ten minutes hold %v, want only process %d", harness.ByLabel(ahead, "pid"), runs[3].pid)
	}
}

// checkFallsBackToCopies checks that stacks are whole without BPF, and that status gives the cause.
func checkFallsBackToCopies(t *testing.T, cause string) {
	s := newSession(t)
	s.Try("oprof", "start", "--unwind", "bpf").Fails(t, 1, cause)
	s.Start(sharesAlone(t)...)
	status := s.Status()
	t.Log(status.UnwinderReason)
	if status.Unwinder != "copy" {
		t.Errorf("the unwinder is %s", status.Unwinder)
	}
	harness.Contains(t, status.UnwinderReason, cause)
	r := shares(t, 500*time.Millisecond)
	s.CheckLedger()
	checkSampled(t, s.Pprof(r.selector()))
}

func TestNoBTF(t *testing.T) {
	const btf = "/sys/kernel/btf"
	check(t, unix.Mount("none", btf, "tmpfs", 0, ""))
	t.Cleanup(func() { check(t, unix.Unmount(btf, 0)) })
	checkFallsBackToCopies(t, "BTF")
}

// Lockdown withdraws the helpers that read kernel memory. It lasts until power-off.
func TestVerifierRefuses(t *testing.T) {
	write(t, "/sys/kernel/security/lockdown", "confidentiality")
	checkFallsBackToCopies(t, "verifier")
}
