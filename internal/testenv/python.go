package testenv

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// SystemPython is the distribution's interpreter.
const SystemPython = "/usr/bin/python3"

// Pythons returns the distribution's interpreter, and those of the environments
// in the folder that OPROF_TEST_PYTHONS names, by the names of their versions.
func Pythons(t testing.TB) map[string]string {
	t.Helper()
	paths := []string{NeedTool(t, SystemPython)}
	if dir := os.Getenv("OPROF_TEST_PYTHONS"); dir != "" {
		more, _ := filepath.Glob(filepath.Join(dir, "*", "bin", "python")) // the pattern is well formed
		paths = append(paths, more...)
	}
	pythons := map[string]string{}
	for _, path := range paths {
		const version = "import sys; print('%d.%d%s' % (*sys.version_info[:2], sys.abiflags))"
		pythons[strings.TrimSpace(Run(t, path, "-S", "-c", version))] = path
	}
	return pythons
}

// PythonConfig returns one of an interpreter's build variables.
func PythonConfig(t testing.TB, python, name string) string {
	t.Helper()
	return strings.TrimSpace(Run(t, python, "-c", "import sys, sysconfig; print(sysconfig.get_config_var(sys.argv[1]))", name))
}

// PythonHeaders returns the folder of an interpreter's C headers.
func PythonHeaders(t testing.TB, python string) string {
	t.Helper()
	dir := PythonConfig(t, python, "INCLUDEPY")
	if _, err := os.Stat(filepath.Join(dir, "Python.h")); err != nil {
		Missing(t, "Python's headers are not installed: %v", err)
	}
	return dir
}
