package e2e

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/pprof/profile"
	"github.com/prometheus/procfs"

	"oprof/internal/sample"
	"oprof/internal/testenv"
	"oprof/test/harness"
)

func machineWorkload(t *testing.T, name string) string {
	return testenv.Compile(t, "cc", name, "-O1", "-pthread", processesSource(name+".c"))
}

func softirqSeconds(t *testing.T, cpu int64) float64 {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		t.Fatal(err)
	}
	stat, err := proc.Stat()
	if err != nil {
		t.Fatal(err)
	}
	return stat.CPU[cpu].SoftIRQ
}

// CPU 1 receives what CPU 0 sends. It is idle but for that, unless other tests run.
func TestInterruptWorkShowsAtEveryStart(t *testing.T) {
	testenv.NeedRoot(t)
	steered := machineWorkload(t, "steered")
	if r := harness.Try(t, exec.Command(steered, "0")); r.Code != 0 {
		testenv.Missing(t, "cannot steer packets to another CPU: %s", r.Stderr)
	}
	inSoftirq := func(s *profile.Sample) bool {
		return slices.ContainsFunc(harness.Stack(s), func(f string) bool { return f == "handle_softirqs" || f == "__do_softirq" })
	}
	for range 4 {
		s := processesSession(t)
		before := softirqSeconds(t, 1)
		s.Must(steered, "500")
		due := 999 * (softirqSeconds(t, 1) - before)
		s.Oprof("shutdown")

		p := s.Pprof("cpu:1")
		// /proc/stat has ticks of 10 ms, and counts the ways into and out of a softirq too.
		if got := float64(harness.Count(p, inSoftirq)); got < 0.6*due-30 {
			t.Errorf("%.0f samples are in softirqs, where /proc/stat gives %.0f", got, due)
		}
		for _, stack := range s.Pprof("--idle", "cpu:1").Sample {
			if harness.Label(stack, "comm") == "swapper" && inSoftirq(stack) {
				t.Fatalf("a softirq is counted as idle: %v", harness.Stack(stack))
			}
		}
		for _, stack := range p.Sample {
			if harness.Label(stack, "exe") == sample.InterruptsComm && len(stack.Location) < 2 {
				t.Fatalf("an interrupt has no stack: %v", harness.Stack(stack))
			}
		}
	}
}

func TestAHungMountCostsOnlyItsOwnNames(t *testing.T) {
	obstacles, remote, local := machineWorkload(t, "obstacles"), processesProgram(t, "remote"), processesProgram(t, "local")
	s := processesSession(t)
	if _, err := os.Stat("/dev/fuse"); err != nil {
		testenv.Missing(t, "no FUSE: %v", err)
	}
	mount := t.TempDir()
	server := exec.Command(obstacles, "fuse", mount, remote, strconv.Itoa(s.Status().PID), "10", "work", "100")
	server.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	_, unmount := processesAwait(t, server)
	defer unmount()

	s.Must(local, "work", "300")
	harness.Eventually(t, "status names the mount", func() bool {
		return strings.Contains(strings.Join(s.Status().Warnings, "\n"), mount+" does not answer")
	})
	s.Oprof("stop")
	s.Oprof("shutdown")
	processesExpect(t, s.Pprof(), local, "local_work", 300)
	if n := harness.Total(s.Pprof("exe:" + mount + "/*")); n < 700 {
		t.Errorf("the programs on the mount have %d samples, want about 1000", n)
	}
}

func TestALeaseCostsNoName(t *testing.T) {
	source := filepath.Join(t.TempDir(), "leased.c")
	if err := os.WriteFile(source, []byte("void leased_work(void) { for (volatile int i = 0; i < 100000; i++) {} }"), 0o644); err != nil {
		t.Fatal(err)
	}
	library := testenv.Compile(t, "cc", "leased.so", "-O1", "-shared", "-fno-stack-protector", source)
	f, err := elf.Open(library)
	if err != nil {
		t.Fatal(err)
	}
	symbols, _ := f.Symbols()
	text := f.Section(".text")
	_ = f.Close() // nobody else may have it open when the lease is taken
	address := symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "leased_work" })].Value

	obstacles := machineWorkload(t, "obstacles")
	s := processesSession(t)
	s.Must(obstacles, "lease", library, strconv.FormatUint(address-text.Addr+text.Offset, 10))
	s.Oprof("shutdown")
	processesExpect(t, s.Pprof(), obstacles, "leased_work", 600)
}

// A container that shares the host's PIDs has a host name of its own.
func TestTheHostsNameIsStoredFromAContainer(t *testing.T) {
	testenv.NeedRoot(t)
	if _, err := os.Stat("/etc/hostname"); err != nil {
		testenv.Missing(t, "%v", err)
	}
	testenv.NeedTool(t, "hostname")
	testenv.NeedTool(t, "mount")
	s, names := harness.NewSession(t), t.TempDir()
	const rename = `echo $0 >"$1/$0"; mount --bind "$1/$0" /etc/hostname; hostname $0; shift; `
	// The outer namespaces stand for the host, and its shell for init.
	s.Must(testenv.NeedTool(t, "unshare"), "--pid", "--fork", "--mount-proc", "--uts", "sh", "-ec", rename+`"$@"; true`, "the-host", names,
		"unshare", "--mount", "--uts", "sh", "-ec", rename+`"$@"`, "the-container", names,
		harness.Bin("oprof"), "record", "--", processesProgram(t, "named"), "work", "50")
	if got := s.OnDisk("current").Host; got != "the-host" {
		t.Errorf("the host is stored as %q", got)
	}
}

func TestCodeThatIsNoPlainFile(t *testing.T) {
	moved := machineWorkload(t, "moved")
	whole := func(t *testing.T, p *profile.Profile, leaf string, least int64) {
		t.Helper()
		got := harness.Count(p, func(s *profile.Sample) bool {
			stack := harness.Stack(s)
			return len(stack) > 0 && stack[0] == leaf && slices.Contains(stack, "main") && !strings.HasPrefix(stack[len(stack)-1], "[cut")
		})
		if got < least {
			t.Errorf("%d whole stacks end in %s, want %d; the leaves are %v", got, leaf, least, harness.ByLeaf(p))
		}
	}
	for _, memory := range []string{"anonymous", "memfd"} {
		t.Run(memory, func(t *testing.T) {
			s := harness.NewSession(t)
			s.Oprof("record", "--", moved, memory, "300")
			whole(t, s.Pprof(), "moved_work", 240)
		})
		t.Run(memory+" before the daemon", func(t *testing.T) {
			_, finish := processesAwait(t, exec.Command(moved, memory, "300"))
			s := processesSession(t)
			finish()
			s.Oprof("shutdown")
			whole(t, s.Pprof("exe:"+moved), "moved_work", 240)
		})
	}
	t.Run("short programs from memfds", func(t *testing.T) {
		s := harness.NewSession(t)
		s.Oprof("record", "--", moved, "repeat", "20", processesProgram(t, "brief"), "work", "30")
		whole(t, s.Pprof(), "brief_work", 480)
	})
	t.Run("through the dynamic linker", func(t *testing.T) {
		program := processesProgram(t, "loaded")
		f, err := elf.Open(program)
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		linker, _ := f.Section(".interp").Data()
		s := harness.NewSession(t)
		s.Oprof("record", "--", strings.TrimRight(string(linker), "\x00"), program, "work", "300")
		processesExpect(t, s.Pprof(), program, "loaded_work", 300)
	})
}
