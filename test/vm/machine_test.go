package vm

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"oprof/internal/testenv"
)

// bootLimit ends a guest that hangs. It allows for a very busy host.
const bootLimit = 15 * time.Minute

// A machine is one boot of an emulated computer, and the tests to run on it.
type machine struct {
	goarch string
	qemu   string   // options, split at spaces
	extra  []string // options that hold paths
	tree   []string // changes to QEMU's own device tree, as fdtput's arguments less the file
	env    string   // for init and the tests

	// tests are PACKAGE/NAME, and then any pattern for subtests, run in this order. Each must pass: a skip is a failure.
	tests []string
}

// guest names tests of test/vm/guest.
func guest(names ...string) []string {
	for i, name := range names {
		names[i] = "guest/" + name
	}
	return names
}

var emulators = map[string]struct{ program, console string }{
	"amd64": {"qemu-system-x86_64", "ttyS0"},
	"arm64": {"qemu-system-aarch64", "ttyAMA0"},
	"arm":   {"qemu-system-arm", "ttyAMA0"},
}

var kernelFault = regexp.MustCompile(`(?m)^\[ *[\d.]+\] (BUG:|Oops|Internal error|Kernel panic).*`)

func (m machine) run(t *testing.T, img *image) {
	emulator := emulators[m.goarch]
	const common = "-accel tcg -nic none -display none -monitor none -serial stdio -no-reboot -m 1G "
	args := slices.Concat(strings.Fields(common+m.qemu), m.extra)
	if m.tree != nil {
		args = append(args, "-dtb", m.deviceTree(t, args))
	}
	// The kernel's self-tests and mitigations only slow an emulated boot.
	args = append(args, "-kernel", img.fetched("kernel"), "-initrd", img.archive(t), "-append",
		fmt.Sprintf("console=%s quiet panic=-1 cryptomgr.notests mitigations=off oprof.guest TESTS=%s %s",
			emulator.console, strings.Join(m.tests, ","), m.env))

	ctx, cancel := context.WithTimeout(t.Context(), bootLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, testenv.NeedTool(t, emulator.program), args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.CombinedOutput()
	console := strings.ReplaceAll(string(out), "\r", "")
	t.Logf("the console:\n%s", console)

	// QEMU's exit code says nothing about the tests.
	if err != nil || !strings.Contains(console, "guest finished") {
		t.Fatalf("the guest did not finish: %v", err)
	}
	t.Logf("QEMU used %v of processor time", (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Round(time.Second))
	if fault := kernelFault.FindString(console); fault != "" {
		t.Errorf("the kernel failed: %s", fault)
	}
	for _, name := range m.tests {
		if !strings.Contains(console, "--- PASS: "+strings.Split(name, "/")[1]+" ") {
			t.Errorf("%s did not pass", name)
		}
	}
}

// deviceTree returns the tree that QEMU makes for args, with the machine's changes.
func (m machine) deviceTree(t *testing.T, args []string) string {
	path := filepath.Join(t.TempDir(), "machine.dtb")
	testenv.Run(t, emulators[m.goarch].program, append(slices.Clone(args), "-M", "dumpdtb="+path)...)
	for _, change := range m.tree {
		testenv.Run(t, "fdtput", append([]string{path}, strings.Fields(change)...)...)
	}
	return path
}
