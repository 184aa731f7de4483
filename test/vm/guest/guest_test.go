// Package guest holds the tests that run inside test/vm's machines. They change
// sysctls, the clock and the online CPUs, so they run nowhere else.
package guest

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

func TestMain(m *testing.M) {
	if line, _ := os.ReadFile("/proc/cmdline"); !slices.Contains(strings.Fields(string(line)), "oprof.guest") {
		fmt.Println("skipped: these tests run under QEMU, by 'make test-vm'")
		return
	}
	harness.Main(m)
}

// newSession returns a session that is erased before its daemon is shut down,
// as sealing is slow on an emulated machine.
func newSession(t *testing.T) *harness.Session {
	s := harness.NewSession(t)
	t.Cleanup(func() { s.Oprof("reset") })
	return s
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return strings.TrimSpace(string(text))
}

func write(t *testing.T, path, text string) {
	t.Helper()
	check(t, os.WriteFile(path, []byte(text), 0o644))
}

// sysctl sets kernel.name until the test ends.
func sysctl(t *testing.T, name, value string) {
	t.Helper()
	path := "/proc/sys/kernel/" + name
	old := read(t, path)
	write(t, path, value)
	t.Cleanup(func() { write(t, path, old) })
}

func loadModules(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		testenv.Run(t, "insmod", "/modules/"+name+".ko")
	}
}

// near checks that got is within a fraction of want.
func near(t *testing.T, what string, got, want, fraction float64) {
	t.Helper()
	t.Logf("%s: %.0f, expected %.0f", what, got, want)
	if math.Abs(got-want) > fraction*want {
		t.Errorf("%s is more than %g%% off", what, 100*fraction)
	}
}

// A run is one finished process of workloads.Shares.
type run struct {
	pid int
	cpu time.Duration // in its three functions
}

// shares runs workloads.Shares for some CPU time, behind a prefix such as taskset.
func shares(t *testing.T, cpu time.Duration, prefix ...string) run {
	t.Helper()
	args := append(prefix, workloads.Shares.Path(t), cpu.String())
	cmd := exec.Command(args[0], args[1:]...)
	nanoseconds, err := strconv.ParseInt(strings.TrimSpace(testenv.Output(t, cmd)), 10, 64)
	check(t, err)
	return run{cmd.Process.Pid, time.Duration(nanoseconds)}
}

// sharesAlone returns settings that sample only that workload, and only in user
// space. Reading the kernel's symbols takes a guest many seconds.
func sharesAlone(t *testing.T, more ...string) []string {
	return append(more, "-e", "cpu-clock:u", "--waiting=false", "--image", workloads.Shares.Path(t))
}

func (r run) selector() string { return "tgid:" + strconv.Itoa(r.pid) }

// samples counts the run's samples in the workload's three functions.
func (r run) samples(p *profile.Profile) int64 {
	return harness.Count(p, func(s *profile.Sample) bool {
		return harness.Label(s, "pid") == strconv.Itoa(r.pid) && slices.ContainsFunc(harness.Stack(s), func(name string) bool {
			return name == "main.sixty" || name == "main.thirty" || name == "main.ten"
		})
	})
}

// fewestSamples is what some tenths of a second must give at 99 Hz. It is low
// because a guest loses timer ticks while the host runs something else.
const fewestSamples = 5

// checkSampled checks that the workload is named in a profile, with whole stacks.
func checkSampled(t *testing.T, p *profile.Profile) {
	t.Helper()
	cut := harness.SumBy(p, func(s *profile.Sample) string {
		// A copy that was taken on Go's signal stack cannot hold the goroutine's too.
		stack := harness.Stack(s)
		onSignalStack := slices.Contains(stack, "runtime.sigtramp") && slices.Contains(stack, "[cut: stack copy too small]")
		if slices.Contains(stack, "main.sixty") && !slices.Contains(stack, "runtime.main") && !onSignalStack {
			return strings.Join(stack, " < ")
		}
		return ""
	})
	delete(cut, "")
	if n := harness.Under(p, "main.sixty"); n < fewestSamples || len(cut) > 0 {
		t.Errorf("%d samples in main.sixty, of which these are cut: %v\nthe leaves are %v", n, cut, harness.ByLeaf(p))
	}
}
