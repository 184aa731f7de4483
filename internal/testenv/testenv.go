// Package testenv gives tests the privileges, tools and programs they need, or
// skips them with the reason.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// Missing skips the test for want of a privilege or tool. With
// OPROF_TEST_ALL=1 it fails the test instead.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("OPROF_TEST_ALL") == "1" {
		t.Fatalf("OPROF_TEST_ALL is set, but "+format, args...)
	}
	t.Skipf(format, args...)
}

// NeedRoot requires that the test runs as root.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "the test needs root")
	}
}

// NeedTool returns the path of the first of the named programs that is installed.
func NeedTool(t testing.TB, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	Missing(t, "%s is not installed", names[0])
	return ""
}

// VendorData returns a path inside the folder of other people's event tables
// and reports that OPROF_TEST_DATA names. They cannot be shipped with the
// project, so their absence always skips.
func VendorData(t testing.TB, elem ...string) string {
	t.Helper()
	dir := os.Getenv("OPROF_TEST_DATA")
	if dir == "" {
		t.Skip("OPROF_TEST_DATA does not name a folder of vendors' tables")
	}
	return filepath.Join(append([]string{dir}, elem...)...)
}

// Source returns a path inside the checkout.
func Source(elem ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(append([]string{filepath.Dir(file), "..", ".."}, elem...)...)
}

// PublicDir returns a temporary folder that every user can enter, which
// t.TempDir is not.
func PublicDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "oprof-test-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := os.RemoveAll(dir); err != nil {
			t.Error(err)
		}
	})
	if err := os.Chmod(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	return dir
}

// Output runs cmd and returns its standard output; a failure ends the test.
func Output(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.Output()
	if err != nil {
		if exit, ok := err.(*exec.ExitError); ok {
			err = fmt.Errorf("%w\n%s", err, exit.Stderr)
		}
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// Run runs an installed tool and returns its standard output.
func Run(t testing.TB, tool string, args ...string) string {
	t.Helper()
	return Output(t, exec.Command(NeedTool(t, tool), args...))
}

// Compile builds a program called name in a public temporary folder and
// returns its path. args holds the sources and flags.
func Compile(t testing.TB, compiler, name string, args ...string) string {
	t.Helper()
	path := filepath.Join(PublicDir(t), name)
	CompileTo(t, compiler, path, args...)
	return path
}

// CompileTo is [Compile] to a given path. If the toolchain lacks what a flag
// asks for, such as a 32-bit or static C library or a linker, that is [Missing].
func CompileTo(t testing.TB, compiler, path string, args ...string) {
	t.Helper()
	cmd := exec.Command(NeedTool(t, compiler), append([]string{"-o", path}, args...)...)
	out, err := cmd.CombinedOutput()
	if err == nil {
		return
	}
	optional := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return !optionalFlag.MatchString(arg) })
	if len(optional) > 0 {
		probe := exec.Command(cmd.Path, append([]string{"-o", path, "-xc", "-"}, optional...)...)
		probe.Stdin = strings.NewReader("#include <errno.h>\nint main(void) { return errno; }")
		if reason, err := probe.CombinedOutput(); err != nil {
			Missing(t, "%s cannot build with %s:\n%s", compiler, optional, reason)
		}
	}
	t.Fatalf("%s: %v\n%s", cmd, err, out)
}

// optionalFlag matches the flags of a C compiler that need more than it is
// always installed with, and -I, on which they may rely.
var optionalFlag = regexp.MustCompile(`^-(mx?32$|static|fuse-ld=|fsanitize=|gz|Wl,--compress-debug|flto|l\w|I.)`)
