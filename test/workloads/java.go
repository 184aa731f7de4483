package workloads

import (
	"os"
	"path/filepath"
	"testing"

	"oprof/internal/testenv"
)

// JDKsEnv lists further JDKs to test, as folders separated by colons.
const JDKsEnv = "OPROF_TEST_JDKS"

// JDKs returns the folder of the JDK on PATH, and those in [JDKsEnv].
func JDKs(t testing.TB) []string {
	javac, err := filepath.EvalSymlinks(testenv.NeedTool(t, "javac"))
	if err != nil {
		t.Fatal(err)
	}
	return append([]string{filepath.Dir(filepath.Dir(javac))}, filepath.SplitList(os.Getenv(JDKsEnv))...)
}

// Shop compiles java/Shop.java for any of the JDKs, and returns its class path.
func Shop(t testing.TB) string {
	dir := testenv.PublicDir(t)
	testenv.Run(t, "javac", "--release", "11", "-d", dir, testenv.Source("test", "workloads", "java", "Shop.java"))
	return dir
}
