package e2e

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

// jitRun runs a command with a /tmp and PIDs of its own, both of which go when
// it exits. The session's folder is its working directory, and stays in reach.
func jitRun(t *testing.T, s *harness.Session, command ...string) {
	s.Must(testenv.NeedTool(t, "unshare"), append([]string{
		"--mount", "--pid", "--fork", "--mount-proc", "sh", "-ec",
		`mount -t tmpfs tmpfs /tmp; mkdir -p "$PWD"; mount --no-canonicalize --bind . "$PWD"; exec "$@"`, "sh",
	}, command...)...)
}

// jitCopy puts a file in the session's folder, where jitRun's command can see it.
func jitCopy(t *testing.T, s *harness.Session, path string) {
	harness.Must(t, exec.Command("cp", path, s.Work))
}

func TestJITThatReusesAnAddress(t *testing.T) {
	program := testenv.Compile(t, "cc", "jit", "-O1", "-fno-omit-frame-pointer", processesSource("jit.c"))
	for _, mode := range []string{"map", "dump"} {
		t.Run(mode, func(t *testing.T) {
			s := processesSession(t)
			jitCopy(t, s, program)
			jitRun(t, s, "./jit", mode, "400", "200")
			s.Oprof("shutdown")
			p := s.Pprof("comm:jit")
			processesExpect(t, p, s.Work+"/jit", "first", 400)
			processesExpect(t, p, s.Work+"/jit", "second", 200)
			if got := harness.Under(p, "main"); got < harness.Total(p)*9/10 {
				ends := harness.SumBy(p, func(s *profile.Sample) string { return harness.Stack(s)[len(harness.Stack(s))-1] })
				t.Errorf("%d of %d stacks reach main; they end in %v", got, harness.Total(p), ends)
			}
		})
	}
}

func TestJITWithAMapThatIsNotItsOwn(t *testing.T) {
	program := testenv.Compile(t, "cc", "jit", "-O1", processesSource("jit.c"))
	s := processesSession(t)
	jitCopy(t, s, program)
	for _, mode := range []string{"stale", "fifo"} {
		jitRun(t, s, "./jit", mode, "300", "0")
	}
	p := s.Pprof("comm:jit")
	unnamed := harness.Count(p, func(s *profile.Sample) bool { return strings.HasPrefix(harness.Leaf(s), "[jit]") })
	if unnamed < 450 || harness.Under(p, "stale") > 0 {
		t.Errorf("%d samples are unnamed JIT code, of %v", unnamed, harness.ByLeaf(p))
	}
	harness.Contains(t, strings.Join(s.Status().Warnings, "\n"), "not a regular file")
}

func TestJITWithoutFramePointers(t *testing.T) {
	testenv.NeedRoot(t)
	program := testenv.Compile(t, "cc", "unframed", "-O1", "-fno-omit-frame-pointer", processesSource("unframed.c"))
	for _, unwinder := range []string{"bpf", "copy"} {
		s := harness.NewSession(t)
		s.Oprof("record", "-F", "999", "--unwind", unwinder, "--", program, "200")
		for _, thread := range []string{"framed", "native", "nested"} {
			p := s.Pprof("comm:" + thread)
			whole := harness.Count(p, func(s *profile.Sample) bool {
				stack := harness.Stack(s)
				return slices.Contains(stack, "plain") && !strings.HasPrefix(stack[len(stack)-1], "[cut: ")
			})
			all := harness.Under(p, "plain")
			if all < 50 || thread == "framed" && whole < all/2 || thread != "framed" && whole > 0 {
				t.Errorf("--unwind %s, %s: %d of %d stacks count as whole", unwinder, thread, whole, all)
			}
		}
	}
}

// jitExpect checks that no fewer than least samples have a leaf that holds function,
// and were called from native code that holds caller.
func jitExpect(t *testing.T, p *profile.Profile, function, caller string, least int64) {
	t.Helper()
	named, called := int64(0), int64(0)
	for _, s := range p.Sample {
		if strings.Contains(harness.Leaf(s), function) {
			named += s.Value[0]
			if slices.ContainsFunc(harness.Stack(s), func(name string) bool { return strings.Contains(name, caller) }) {
				called += s.Value[0]
			}
		}
	}
	if named < least || called < named*9/10 {
		t.Errorf("%d of %d samples are in %s, and %d of those under %s", named, harness.Total(p), function, called, caller)
	}
}

func TestJITOfNode(t *testing.T) {
	node := testenv.NeedTool(t, "node")
	s := harness.NewSession(t)
	s.Start("-F", "999", "--unwind", "copy") // BPF would read V8's own tables
	jitCopy(t, s, processesSource("hot.js"))
	jitRun(t, s, node, "--perf-basic-prof", "--no-turbo-inlining", "hot.js")
	jitExpect(t, s.Pprof("image:*/node"), "hotInJavaScript", "node::Start", 500)

	s.Oprof("reset")
	jitRun(t, s, node, "hot.js")
	harness.Contains(t, s.Must("oprof-report", "-l", "image:*/node").Stderr, "--perf-basic-prof")
}

func TestJITOfJava(t *testing.T) {
	java := testenv.NeedTool(t, "java")
	s := harness.NewSession(t)
	testenv.Run(t, "javac", "-d", s.Work, processesSource("Hot.java"))
	s.Start("-e", "cpu-clock", "-F", "999", "--unwind", "copy") // BPF would need no map
	jitRun(t, s, java, "-XX:+PreserveFramePointer", "-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit",
		"-XX:CompileCommand=dontinline,Hot::hotInJava", "Hot")
	// The map names only the last second, of which a busy machine gives the JVM a part.
	jitExpect(t, s.Pprof("image:*/java"), "hotInJava", "JavaMain", 100)
}
