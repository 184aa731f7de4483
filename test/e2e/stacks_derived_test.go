package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"oprof/internal/testenv"
)

// derivedCallers has, for each function of norules.c, the nearest of them that may be above it.
var derivedCallers = map[string][]string{
	"spins": {"switches", "handles"}, "compares": {"sorts"}, "handles": {"raises"}, "works": {"main", ""}, "main": {""},
	"sorts": {"works"}, "copies": {"works"}, "switches": {"works"}, "raises": {"works"}, "multiplies": {"works"},
}

// derivedCallersAreRight reports whether a stack of norules.c has no wrong caller, however far it goes.
func derivedCallersAreRight(s stacksSample) bool {
	callee, calleeAt := "", 0
	for i, frame := range s.user {
		if derivedCallers[frame.function] == nil {
			continue
		}
		throughLibrary := callee == "compares" || callee == "handles"
		if callee != "" && (!slices.Contains(derivedCallers[callee], frame.function) || throughLibrary == (i == calleeAt+1)) {
			return false
		}
		if callee == "" && strings.HasPrefix(s.user[0].image, "libgmp") && i > 0 && frame.function != "multiplies" {
			return false
		}
		callee, calleeAt = frame.function, i
	}
	return s.cut != "" || callee == "" || slices.Contains(derivedCallers[callee], "")
}

func TestStacksWithoutUnwindRules(t *testing.T) {
	testenv.NeedRoot(t)
	build := func(compiler, name string, flags ...string) []string {
		source := testenv.Source("test", "workloads", "stacks", "norules.c")
		common := []string{source, "-pthread", "-fomit-frame-pointer", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"}
		return []string{testenv.Compile(t, compiler, name, append(common, flags...)...), "500"}
	}
	stacksRunAll(t, [][]string{
		build("cc", "no-tables", "-O2"),
		build("cc", "gmp", "-O2", "-DGMP", "-lgmp"),
		build("musl-gcc", "musl-dynamic", "-O2", "-fasynchronous-unwind-tables"),
		build("musl-gcc", "musl-static", "-Os", "-static"),
	}, []int{999}, func(t *testing.T, samples []stacksSample, due int64) {
		stacksRequire(t, "whole, under works", samples, due/2, 98, func(s stacksSample) bool {
			return s.cut == "" && slices.ContainsFunc(s.user, func(f stacksFrame) bool { return f.function == "works" })
		})
		stacksRequire(t, "no wrong caller", samples, due/2, 100, derivedCallersAreRight)
		stacksRequire(t, "a function for each frame", samples, due/2, 99, derivedFramesAreNamed)
	})
}

func derivedFramesAreNamed(s stacksSample) bool {
	return !slices.ContainsFunc(s.user, func(f stacksFrame) bool { return f.function == "" })
}

// The kernel ends a copy at a page that is not present, until the daemon has read that page.
func TestStacksAcrossUntouchedPages(t *testing.T) {
	testenv.NeedRoot(t)
	source := testenv.Source("test", "workloads", "stacks", "hole.c")
	program := testenv.Compile(t, "cc", "hole", "-O2", "-pthread", "-fno-stack-clash-protection", source)
	stacksRunAll(t, [][]string{{program}}, []int{999}, func(t *testing.T, samples []stacksSample, due int64) {
		stacksRequire(t, "whole", samples, due/2, 25, stacksSample.whole)
	})
}

// Most of x264's time is spent in assembly without rules or symbols, some of it on a realigned stack.
func TestStacksThroughX264(t *testing.T) {
	testenv.NeedRoot(t)
	// -re gives the tables time to compile. At full speed, a pause of the daemon for 0.1 s would use up the copy budget.
	encode := []string{
		testenv.NeedTool(t, "ffmpeg"), "-v", "error", "-re", "-f", "lavfi", "-i", "testsrc2=size=480x270:duration=1.2",
		"-threads", "1", "-c:v", "libx264", "-f", "h264", "-y", os.DevNull,
	}
	stacksRunAll(t, [][]string{encode}, []int{999}, func(t *testing.T, samples []stacksSample, _ int64) {
		samples = stacksWhere(samples, func(s stacksSample) bool { return strings.HasPrefix(s.user[0].image, "libx264") })
		stacksRequire(t, "a rule for each frame", samples, 50, 99, func(s stacksSample) bool {
			return s.cut == "" || s.cut == stacksNoRoom
		})
		// x264's deepest stacks are a little larger than a copy.
		stacksRequire(t, "whole, under libavcodec", samples, 50, 95, func(s stacksSample) bool {
			return s.whole() && slices.ContainsFunc(s.user, func(f stacksFrame) bool {
				return strings.HasPrefix(f.image, "libavcodec")
			})
		})
		stacksRequire(t, "a function for each frame", samples, 50, 99, derivedFramesAreNamed)
	})
}
