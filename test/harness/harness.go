// Package harness runs the real binaries for the end-to-end tests and the
// benchmarks.
package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"oprof/internal/testenv"
)

// Patience is how long a test waits for something that should happen at once.
// It allows for a loaded or emulated machine.
const Patience = 3 * time.Minute

// Nobody is an unprivileged user's ID, and that of its group.
const Nobody = 65534

var binDir string

// userSettings begin the names of variables that would send the binaries to the
// user's own store, settings, servers or service manager.
var userSettings = []string{
	"OPROF_SESSION_DIR", "OPROFILE_", "OBJDUMP", "OTEL_", "DEBUGINFOD_", "NOTIFY_SOCKET", "WATCHDOG_",
}

// Main runs a package's tests against the binaries in OPROF_TEST_BIN, or else
// against ones that it builds in a folder that every user can read. Those have a
// temporary folder in place of /var/lib/oprof.
func Main(m *testing.M) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if slices.ContainsFunc(userSettings, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			_ = os.Unsetenv(name) // never fails on Linux
		}
	}
	binDir = os.Getenv("OPROF_TEST_BIN")
	if binDir != "" {
		os.Exit(m.Run())
	}
	code, err := buildAndRun(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(code)
}

func buildAndRun(m *testing.M) (code int, err error) {
	binDir, err = os.MkdirTemp("", "oprof-bin-")
	if err != nil {
		return 1, err
	}
	defer os.RemoveAll(binDir)
	if err := os.Chmod(binDir, 0o755); err != nil {
		return 1, err
	}
	systemDir := filepath.Join(binDir, "system-store")
	redirect := fmt.Sprintf("-ldflags=-X 'oprof/cmd/internal/cli.SystemDir=%s'", systemDir)
	build := exec.Command("go", "build", "-buildvcs=false", redirect, "-o", binDir+"/", "./cmd/...")
	build.Dir = testenv.Source()
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return 1, fmt.Errorf("building the binaries: %w\n%s", err, out)
	}
	code = m.Run()
	if _, err := os.Stat(systemDir); err == nil {
		return 1, errors.New("a test wrote to the default session directory: give its commands one of their own")
	}
	return code, nil
}

// Bin returns the path of "oprof", "oprofd" or "oprof-report".
func Bin(name string) string { return filepath.Join(binDir, name) }

// Link returns the path of a new link called name to one of the binaries.
func Link(t testing.TB, binary, name string) string {
	t.Helper()
	path := filepath.Join(testenv.PublicDir(t), name)
	if err := os.Symlink(Bin(binary), path); err != nil {
		t.Fatal(err)
	}
	return path
}

// Result is how a program ended.
type Result struct {
	Stdout, Stderr string
	Code           int           // -1 if a signal ended it
	CPU            time.Duration // with that of the children it waited for
}

// Process is a program running beside the test.
type Process struct {
	*os.Process
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
	wait           func() error
}

// Start starts cmd, capturing the outputs that it has not redirected. The
// process is killed at the end of the test if it is still there.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, wait: sync.OnceValue(cmd.Wait)}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	cmd.WaitDelay = 10 * time.Second
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p.Process = cmd.Process
	t.Cleanup(func() {
		_ = p.Kill() // it has usually ended
		_ = p.wait()
	})
	return p
}

// Result waits for the process to end.
func (p *Process) Result() Result {
	p.t.Helper()
	err := p.wait()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		p.t.Fatalf("%s: %v\n%s", p.cmd, err, &p.stderr)
	}
	state := p.cmd.ProcessState
	cpu := state.UserTime() + state.SystemTime()
	return Result{Stdout: p.stdout.String(), Stderr: p.stderr.String(), Code: state.ExitCode(), CPU: cpu}
}

// Try runs cmd to its end, whatever its exit code.
func Try(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	return Start(t, cmd).Result()
}

// Must runs cmd and ends the test unless it exits 0.
func Must(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	r := Try(t, cmd)
	if r.Code != 0 {
		t.Fatalf("%s: exit code %d\n%s%s", cmd, r.Code, r.Stdout, r.Stderr)
	}
	return r
}

// Fails checks that the program exited with code and that its standard error
// holds each of the phrases.
func (r Result) Fails(t testing.TB, code int, phrases ...string) {
	t.Helper()
	if r.Code != code {
		t.Errorf("exit code %d, want %d\n%s%s", r.Code, code, r.Stdout, r.Stderr)
	}
	Contains(t, r.Stderr, phrases...)
}

// Contains checks that text holds each of the phrases.
func Contains(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is missing from:\n%s", phrase, text)
		}
	}
}

// As makes cmd run as another user, with the group of the same number and any
// further groups. It needs root.
func As(cmd *exec.Cmd, uid uint32, groups ...uint32) *exec.Cmd {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uid, Gid: uid, Groups: groups}
	return cmd
}

// Eventually polls until holds returns true, or ends the test after [Patience].
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	for pause := 5 * time.Millisecond; !holds(); pause = min(2*pause, 200*time.Millisecond) {
		select {
		case <-ctx.Done():
			t.Fatalf("gave up waiting until %s", what)
		case <-time.After(pause):
		}
	}
}
