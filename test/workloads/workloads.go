// Package workloads builds the programs that tests profile both on the host
// and under QEMU. A guest has no compiler, so test/vm builds them beforehand.
package workloads

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"oprof/internal/testenv"
)

// PrebuiltEnv names the folder that holds the programs in a guest.
const PrebuiltEnv = "OPROF_TEST_WORKLOADS"

// A Program is a workload and the way to build it.
type Program struct {
	// Name is the executable's base name.
	Name string
	// Source is a C file or the folder of a Go command, below test/workloads.
	Source string
	// Flags go to the C compiler, after the source, or to "go build".
	Flags []string
	// Cgo builds a Go command with cgo.
	Cgo bool

	musl bool
}

// Path returns the program, built for this machine, in a folder that every user can read.
func (p Program) Path(t testing.TB) string {
	t.Helper()
	if dir := os.Getenv(PrebuiltEnv); dir != "" {
		return filepath.Join(dir, p.Name)
	}
	return p.Build(t, runtime.GOARCH, testenv.PublicDir(t))
}

// Build compiles the program for goarch into dir and returns its path. C for
// arm64 signs its return addresses.
func (p Program) Build(t testing.TB, goarch, dir string) string {
	t.Helper()
	path, source := filepath.Join(dir, p.Name), testenv.Source("test", "workloads", p.Source)
	if strings.HasSuffix(p.Source, ".c") {
		args := append([]string{source}, p.Flags...)
		if goarch == "arm64" {
			args = append(args, "-mbranch-protection=pac-ret")
		}
		compiler := Compiler(goarch)
		if p.musl {
			compiler = "musl-gcc"
		}
		testenv.CompileTo(t, compiler, path, args...)
		return path
	}
	cmd := exec.Command(testenv.NeedTool(t, "go"), append([]string{"build", "-o", path}, p.Flags...)...)
	cmd.Dir = source
	cmd.Env = append(os.Environ(), "GOARCH="+goarch, "CGO_ENABLED=0")
	if p.Cgo {
		cmd.Env = append(cmd.Env, "CGO_ENABLED=1", "CC="+testenv.NeedTool(t, Compiler(goarch)))
	}
	testenv.Output(t, cmd)
	return path
}

// Compiler names the C compiler that builds for goarch on this machine.
func Compiler(goarch string) string {
	if goarch == runtime.GOARCH {
		return "cc"
	}
	triples := map[string]string{"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu", "arm": "arm-linux-gnueabihf"}
	return triples[goarch] + "-gcc"
}
