package workloads

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"oprof/internal/testenv"
)

// JDKsEnv lists further JDKs to test, as folders separated by colons.
const JDKsEnv = "OPROF_TEST_JDKS"

// JDKs returns the folder of the JDK on PATH, and those in [JDKsEnv].
func JDKs(t testing.TB) []string {
	java, err := filepath.EvalSymlinks(testenv.NeedTool(t, "java"))
	if err != nil {
		t.Fatal(err)
	}
	return append([]string{filepath.Dir(filepath.Dir(java))}, filepath.SplitList(os.Getenv(JDKsEnv))...)
}

// Shop returns a class path for java/Shop.java. It also holds that source, and the native library libdown.so.
func Shop(t testing.TB) string {
	if dir := os.Getenv(PrebuiltEnv); dir != "" {
		return dir
	}
	dir := testenv.PublicDir(t)
	BuildShop(t, runtime.GOARCH, dir)
	return dir
}

// BuildShop compiles [Shop] into dir, for any of the JDKs on goarch.
func BuildShop(t testing.TB, goarch, dir string) {
	source, include := testenv.Source("test", "workloads", "java"), filepath.Join(JDKs(t)[0], "include")
	testenv.Run(t, "javac", "--release", "11", "-d", dir, filepath.Join(source, "Shop.java"))
	testenv.Run(t, "cp", filepath.Join(source, "Shop.java"), dir)
	testenv.CompileTo(t, Compiler(goarch), filepath.Join(dir, "libdown.so"),
		"-O2", "-shared", "-fPIC", "-I"+include, "-I"+include+"/linux", filepath.Join(source, "down.c"))
}
