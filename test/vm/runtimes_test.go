//go:build manual

package vm

import (
	"os"
	"testing"

	"oprof/internal/testenv"
	"oprof/test/workloads"
)

// TestRuntimes runs the tests of JIT runtimes on arm64, which takes too long for CI:
//
//	make cross && test/vm/fetch-guests build/guests runtimes
//	OPROF_TEST_BUILD=$PWD/build go test -tags manual -timeout 1h -v -run Runtimes ./test/vm
func TestRuntimes(t *testing.T) {
	build := os.Getenv("OPROF_TEST_BUILD")
	if build == "" {
		t.Skip("OPROF_TEST_BUILD does not name the build folder")
	}
	run := func(name string, add func(*testing.T, *image), tests ...string) {
		t.Run(name, func(t *testing.T) {
			img := &image{goarch: "arm64", build: build, dir: t.TempDir(), contents: func(t *testing.T, img *image) {
				img.addTestsOf(t, "oprof/test/e2e")
				img.addFetched(t, "glibc")
				testenv.Run(t, "mkdir", img.path("workloads"))
				add(t, img)
			}}
			// Only with -icount does the timer interrupt straight-line code, such as a prologue.
			const qemu = "-M virt -cpu max,pauth-impdef=on,sve=off -m 2G -smp 1 -icount shift=2,sleep=off"
			machine{goarch: "arm64", qemu: qemu, tests: tests}.run(t, img)
		})
	}
	run("java", addJava, "e2e/TestJava//^(split|JNI|unloading_compiled)")
	run("node20", addNode("node20"), "e2e/TestNode", "e2e/TestNodeStartedBeforeTheDaemon")
	run("node24", addNode("node24"), "e2e/TestNode")
}

func addJava(t *testing.T, img *image) {
	img.addFetched(t, "java")
	testenv.Run(t, "ln", "-s", "/usr/lib/jvm/java-17-openjdk-arm64/bin/java", img.path("usr/bin"))
	workloads.BuildShop(t, "arm64", img.path("workloads"))
}

// addNode adds a later Debian's Node, with the C library that it needs.
func addNode(name string) func(*testing.T, *image) {
	return func(t *testing.T, img *image) {
		testenv.Run(t, "rm", "-r", img.path("lib"))
		testenv.Run(t, "ln", "-s", "usr/lib", img.path("lib"))
		img.addFetched(t, name)
		testenv.Run(t, "cp", "-a", testenv.Source("test", "workloads", "node")+"/.", img.path("workloads"))
	}
}
