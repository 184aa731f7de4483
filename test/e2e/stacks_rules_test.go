package e2e

import (
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

// stacksRule is a shape whose samples in one function must all have one stack.
type stacksRule struct {
	shape, leaf string
	// callers is a regular expression for the frames after the leaf, and the marker.
	callers string
	// fromCopy is the same for a stack copy, where that shows less.
	fromCopy string
}

// stacksRequireRule checks the samples that have the rule's leaf among their frames.
func stacksRequireRule(t *testing.T, d stacksDaemon, samples []stacksSample, rule stacksRule) {
	t.Helper()
	callers := rule.callers
	if !d.inKernel && rule.fromCopy != "" {
		callers = rule.fromCopy
	}
	want := regexp.MustCompile(`(^| )` + rule.leaf + " " + callers + "$")
	samples = stacksWhere(samples, func(s stacksSample) bool { return slices.Contains(strings.Fields(s.String()), rule.leaf) })
	stacksRequire(t, d.name+": "+rule.shape, samples, 10, 99, func(s stacksSample) bool { return want.MatchString(s.String()) })
}

func TestStacksThroughUnusualRules(t *testing.T) {
	const toRoot = ` repeat main \S+ \S+ _start `
	rules := []stacksRule{
		{shape: "scratch", leaf: "cfa_in_scratch", callers: "scratch" + toRoot},
		{shape: "saved", leaf: "borrower", callers: "cfa_in_saved saved" + toRoot},
		{shape: "indexed", leaf: "cfa_by_index", callers: "indexed" + toRoot},
		{shape: "sliding", leaf: "cfa_in_red_zone", callers: "sliding" + toRoot},
		{shape: "redzone", leaf: "saves_in_red_zone", callers: "framed redzone" + toRoot},
		{shape: "coroutine", leaf: "body", callers: `\S+ `},
		{shape: "zeroed", leaf: "endless_body", callers: ""},
	}
	if runtime.GOARCH == "amd64" {
		rules[4].fromCopy = "framed " + regexp.QuoteMeta(stacksNoRoom)
	}
	testenv.NeedRoot(t)
	path := workloads.Shapes.Path(t)
	daemons := stacksDaemons(t, []string{path}, 999)
	run := &stacksRun{shapes: []stacksShape{{name: "plain"}, {name: "unframed", beyondCopy: true}}}
	for _, rule := range rules {
		run.shapes = append(run.shapes, stacksShape{name: rule.shape})
	}
	run.run(t, path, daemons)
	for _, d := range daemons {
		samples := stacksOf(d.Pprof("tgid:" + run.pid))
		for _, rule := range rules {
			stacksRequireRule(t, d, samples, rule)
		}
		// The frame pointer leads past the caller of code that does not set it.
		generated := stacksWhere(samples, func(s stacksSample) bool { return s.user[0].image == "[jit]" })
		stacksRequire(t, d.name+": unframed", generated, 10, 99, func(s stacksSample) bool { return s.cut != "" })
	}
}

func TestStacksOfGrowingGoroutines(t *testing.T) {
	testenv.NeedRoot(t)
	path := workloads.StrippedGoShapes.Path(t)
	daemons := stacksDaemons(t, []string{path}, 999)
	run := &stacksRun{shapes: []stacksShape{{name: "plain"}, {name: "growth", beyondCopy: true}, {name: "growth"}}}
	run.run(t, path, daemons)
	for _, d := range daemons {
		stacksRequireRule(t, d, stacksOf(d.Pprof("tgid:"+run.pid)), stacksRule{
			shape: "growth", leaf: "runtime.copystack",
			// The collector shrinks stacks too.
			callers:  `(runtime.newstack runtime.morestack\S* .*main.\S+ (runtime.main )?runtime.goexit\S* |.*shrinkstack .*)`,
			fromCopy: `(runtime.newstack runtime.morestack\S* ` + regexp.QuoteMeta(stacksNoRoom) + `|.*shrinkstack .*)`,
		})
	}
}

func TestStacksOfBoostFibers(t *testing.T) {
	testenv.NeedRoot(t)
	path := testenv.Compile(t, "g++", "fiber", "-O2", testenv.Source("test", "workloads", "stacks", "fiber.cc"), "-lboost_context")
	daemons := stacksDaemons(t, []string{path}, 999)
	process := harness.Start(t, exec.Command(path, "100"))
	if result := process.Result(); result.Code != 0 {
		t.Fatalf("%+v", result)
	}
	for _, d := range daemons {
		stacksRequireRule(t, d, stacksOf(d.Pprof("tgid:"+strconv.Itoa(process.Pid))),
			stacksRule{shape: "fiber", leaf: "spin", callers: `.*fiber_entry.* make_fcontext `})
	}
}

// At the default rate the daemon sleeps through many samples, unless it is woken.
func TestDeepStacksFromTheStart(t *testing.T) {
	testenv.NeedRoot(t)
	path := workloads.Shapes.Path(t)
	t.Setenv("OPROF_TEST_UNWINDER", "bpf")
	d := stacksDaemons(t, []string{path}, 20)[0]
	run := &stacksRun{shapes: slices.Repeat([]stacksShape{{name: "deep"}}, 12)}
	run.run(t, path, nil)
	samples := stacksOf(d.Pprof("tgid:" + run.pid))
	// The first sample is the one that tells of the program.
	if all, whole := stacksCount(samples, nil), stacksCount(samples, stacksSample.whole); all < 10 || all-whole > 3 {
		t.Errorf("%d of %d stacks are whole", whole, all)
	}
}

// No reading of cfa_by_index's instructions shows its callers: only its description does.
func TestStacksFromASeparateDebugFile(t *testing.T) {
	testenv.NeedRoot(t)
	path := testenv.Compile(t, "cc", "shapes", slices.Concat(workloads.DebugFrameShapes.Flags,
		[]string{testenv.Source("test", "workloads", workloads.DebugFrameShapes.Source)})...)
	testenv.Run(t, "objcopy", "--only-keep-debug", "--compress-debug-sections", path, path+".dbg")
	testenv.Run(t, "objcopy", "--strip-debug", "--add-gnu-debuglink="+path+".dbg", path)
	daemons := stacksDaemons(t, []string{path}, 999)
	run := &stacksRun{shapes: []stacksShape{{name: "indexed"}}}
	run.run(t, path, daemons)
	for _, d := range daemons {
		stacksRequireRule(t, d, stacksOf(d.Pprof("tgid:"+run.pid)),
			stacksRule{shape: "indexed", leaf: "cfa_by_index", callers: `indexed repeat main \S+ \S+ _start `})
	}
}
