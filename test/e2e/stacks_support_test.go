package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

// stacksDaemon is one of several daemons that watch the same workloads.
type stacksDaemon struct {
	*harness.Session
	name      string
	inKernel  bool
	frequency float64
}

// stacksDaemons starts a daemon with the default unwinder, which must be BPF, at
// each frequency, and one that takes copies at 999 Hz unless the machine is emulated.
// They keep the samples of the given programs only.
func stacksDaemons(t *testing.T, programs []string, frequencies ...int) []stacksDaemon {
	var daemons []stacksDaemon
	start := func(unwind, want string, frequency int) {
		s := harness.NewSession(t)
		s.Start("-e", "cpu-clock", stacksWaiting(), "--unwind", unwind, "--image", strings.Join(programs, ","), "-F", strconv.Itoa(frequency))
		if status := s.Status(); status.Unwinder != want && os.Getenv("OPROF_TEST_UNWINDER") == want {
			t.Fatalf("the unwinder is %s: %s", status.Unwinder, status.UnwinderReason)
		} else if status.Unwinder != want {
			testenv.Missing(t, "the unwinder is %s: %s", status.Unwinder, status.UnwinderReason)
		}
		daemons = append(daemons, stacksDaemon{s, fmt.Sprintf("%s at %d Hz", want, frequency), want == "bpf", float64(frequency)})
	}
	for _, frequency := range frequencies {
		start("auto", "bpf", frequency)
	}
	if os.Getenv("OPROF_TEST_UNWINDER") != "bpf" {
		start("copy", "copy", 999)
	}
	return daemons
}

// stacksFrame is one function in a stack, and the base name of its image.
type stacksFrame struct{ function, image string }

// stacksSample is a sample that has user context.
type stacksSample struct {
	user     []stacksFrame // innermost first
	kernel   int           // frames
	cut      string        // the marker, or ""
	count    int64
	pid, exe string
}

func stacksOf(p *profile.Profile) (samples []stacksSample) {
	for _, s := range p.Sample {
		out := stacksSample{count: s.Value[0], pid: harness.Label(s, "pid"), exe: harness.Label(s, "exe")}
		for _, location := range s.Location {
			var frame stacksFrame
			if location.Mapping != nil {
				frame.image = filepath.Base(location.Mapping.File)
			}
			if n := len(location.Line); n > 0 {
				frame.function = location.Line[n-1].Function.Name
			}
			switch {
			case strings.HasPrefix(frame.function, "[cut: "):
				out.cut = frame.function
			case len(out.user) == 0 && strings.HasPrefix(frame.image, "[") && !slices.Contains([]string{"[vdso]", "[jit]", "[unknown]"}, frame.image):
				out.kernel++
			default:
				out.user = append(out.user, frame)
			}
		}
		if len(out.user) > 0 {
			samples = append(samples, out)
		}
	}
	return samples
}

func (s stacksSample) String() string {
	var names []string
	for _, frame := range s.user {
		names = append(names, frame.function)
	}
	return strings.Join(append(slices.Compact(names), s.cut), " ")
}

var stacksRoots = regexp.MustCompile(`^(_start|_rt0_\w+_linux|__libc_start_main.*|_*(GI_+)?clone3?|thread_start|start_thread|runtime\.(goexit|clone|mstart|mcall|morestack|rt0_go)|gogo)(\.abi0)?$`)

// whole reports whether the stack is unmarked and, whatever the marks say, ends
// where threads begin. A stripped program's _start has no name, but its callee has.
// Where libc's debug data is not installed, as in a guest, the two functions that
// start a thread have no names either.
func (s stacksSample) whole() bool {
	outermost := s.user[max(len(s.user)-2, 0):]
	unnamedInLibc := func(f stacksFrame) bool { return strings.HasPrefix(f.function, "libc.so.6+") }
	startsThread := len(outermost) == 2 && unnamedInLibc(outermost[0]) && unnamedInLibc(outermost[1])
	return s.cut == "" && (startsThread || slices.ContainsFunc(outermost, func(f stacksFrame) bool {
		return stacksRoots.MatchString(f.function) || strings.HasPrefix(f.image, "ld-linux")
	}))
}

func stacksCount(samples []stacksSample, keep func(stacksSample) bool) (n int64) {
	for _, s := range samples {
		if keep == nil || keep(s) {
			n += s.count
		}
	}
	return n
}

func stacksWhere(samples []stacksSample, keep func(stacksSample) bool) []stacksSample {
	return slices.DeleteFunc(slices.Clone(samples), func(s stacksSample) bool { return !keep(s) })
}

// stacksRequire checks that there are enough samples, and that all but a
// percentage of them, rounded up to a whole sample, are right.
func stacksRequire(t *testing.T, what string, samples []stacksSample, atLeast, percent int64, right func(stacksSample) bool) {
	t.Helper()
	wrong := map[string]int64{}
	for _, s := range samples {
		if !right(s) {
			wrong[s.String()] += s.count
		}
	}
	all, good := stacksCount(samples, nil), stacksCount(samples, right)
	t.Logf("%s: %d of %d", what, good, all)
	if all < atLeast || all-good > (all*(100-percent)+99)/100 {
		t.Errorf("%s: %d of %d samples are right; want %d%% of at least %d", what, good, all, percent, atLeast)
	} else if !testing.Verbose() {
		return
	}
	worst := slices.SortedFunc(maps.Keys(wrong), func(a, b string) int { return int(wrong[b] - wrong[a]) })
	for _, stack := range worst[:min(len(worst), 6)] {
		t.Logf("  %d of: %.200s ... %s", wrong[stack], stack, stack[max(len(stack)-100, 0):])
	}
}

// stacksWaiting turns waiting off in a guest, whose kernel takes long to verify its program at each start.
func stacksWaiting() string {
	return "--waiting=" + strconv.FormatBool(os.Getenv(workloads.PrebuiltEnv) == "")
}

// slowdown divides the rate of sampling of a runtime, and multiplies its time. An emulated
// machine would otherwise spend most of its one CPU on the samples.
func slowdown() int {
	if os.Getenv(workloads.PrebuiltEnv) != "" {
		return 5
	}
	return 1
}
