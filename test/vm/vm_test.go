// Package vm boots Debian's Linux 6.1 under QEMU and runs tests there against
// the real binaries: the stack tests of test/e2e, and those of test/vm/guest,
// which need an Arm PMU or change the whole machine. "make test-vm" runs it.
package vm

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

// stackTests are the stack tests that need no program but our workloads.
var stackTests = []string{"bpf/TestUnwindersAgree", "e2e/TestStacksOfKnownShape", "e2e/TestStacksOfShortProcesses",
	"bpf/TestWalkOnRequest", "e2e/TestStacksThroughUnusualRules", "e2e/TestStacksOfGrowingGoroutines",
	"e2e/TestWaitingOfBriefThreads"}

// Without -icount, QEMU's PMU has no instruction counter, and its cycles follow
// the host's clock. With it, instructions of all CPUs go to every counter, so
// the machines that count them have one CPU.
const icount = " -icount shift=1"

const (
	a57 = "-M virt -cpu cortex-a57"
	a15 = "-M virt -cpu cortex-a15"
)

// The PMU's interrupt is PPI 7. Nothing ever raises PPI 6.
var (
	a15PMU         = []string{"-p -t s /pmu compatible arm,cortex-a15-pmu", "-t x /pmu interrupts 1 7 304"}
	wrongInterrupt = "-t x /pmu interrupts 1 6 304"
)

func TestMain(m *testing.M) {
	_ = os.Setenv("OPROF_TEST_BIN", filepath.Join(os.Getenv("OPROF_TEST_BUILD"), runtime.GOARCH, "bin")) // a valid name
	harness.Main(m)
}

func TestMachines(t *testing.T) {
	build := os.Getenv("OPROF_TEST_BUILD")
	if build == "" {
		t.Skip("run by 'make test-vm'")
	}
	images := map[string]*image{}
	for _, goarch := range []string{"amd64", "arm64", "arm"} {
		images[goarch] = &image{goarch: goarch, build: build, dir: t.TempDir()}
	}
	run := func(name string, boots ...machine) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, m := range boots {
				m.run(t, images[m.goarch])
			}
		})
	}

	// Both boots begin at the same wall-clock time, as on a board with no clock battery.
	disk := filepath.Join(t.TempDir(), "disk")
	testenv.Run(t, "mkfs.ext4", "-q", disk, "256M")
	rebooted := []string{"-drive", "if=virtio,format=raw,file=" + strings.ReplaceAll(disk, ",", ",,"),
		"-rtc", "base=2030-01-01T12:00:00"}

	run("x86-64",
		machine{goarch: "amd64", qemu: "-cpu qemu64 -smp 2", extra: rebooted, env: "PMU=absent",
			tests: guest("TestPMUVerdict", "TestHiddenKernelAddresses", "TestParanoidLevels", "TestModuleNames",
				"TestWallClockSteps", "TestNoBTF", "TestBeforePowerCut")},
		machine{goarch: "amd64", qemu: "-cpu qemu64 -smp 2", extra: rebooted, env: "SYSTEMD=1",
			tests: guest("TestAfterPowerCut", "TestUnits", "TestVerifierRefuses")})
	t.Run("x86-64-containers-and-power", func(t *testing.T) {
		t.Parallel()
		testPowerCuts(t, images["amd64"], guest("TestCgroupWithoutControllers", "TestContainersWithLimits"))
	})
	// By the host's clock, translating a new process's code would count as its
	// CPU time, and a busy host would starve the daemon.
	const steady = " -smp 1 -icount shift=1,sleep=off"
	run("x86-64-stacks", machine{goarch: "amd64", qemu: "-cpu max" + steady, tests: stackTests})
	run("arm64-stacks", machine{goarch: "arm64", qemu: "-M virt -cpu max,pauth-impdef=on" + steady,
		tests: append(slices.Clone(stackTests), "e2e/TestPythonShares")})
	run("arm64-pmu", machine{goarch: "arm64", qemu: a57 + " -smp 1" + icount, env: "PMU=ok",
		tests: guest("TestPMUVerdict", "TestCyclesAndInstructions", "TestStatCountsInstructions", "TestThrottledVerdict")})
	// With -icount QEMU runs one CPU at a time, and Go's collector would spin for seconds on a thread of another.
	run("arm64-16-cpus", machine{goarch: "arm64", qemu: a57 + " -M gic-version=3 -smp 16" + icount, env: "GOMAXPROCS=1",
		tests: guest("TestEveryCPU", "TestHotplug")})
	run("arm64-wrong-interrupt", machine{goarch: "arm64", qemu: a57 + " -smp 2" + icount, tree: []string{wrongInterrupt},
		env: "PMU=never-interrupts", tests: guest("TestPMUVerdict")})
	run("arm-pmu", machine{goarch: "arm", qemu: a15 + " -smp 1" + icount, tree: a15PMU, env: "PMU=ok",
		tests: guest("TestPMUVerdict", "TestCyclesAndInstructions")})
	run("arm-cortex-a9", machine{goarch: "arm", qemu: "-M vexpress-a9 -smp 2 -audiodev none,id=silent",
		extra: []string{"-dtb", filepath.Join(build, "guests", "arm", "vexpress-v2p-ca9.dtb")},
		env:   "PMU=never-counts", tests: guest("TestPMUVerdict")})
}
