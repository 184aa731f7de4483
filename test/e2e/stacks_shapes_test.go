package e2e

import (
	"bufio"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

// stacksShape is what one argument of a workload makes it do.
type stacksShape struct {
	name string
	// chain is its usual stack, innermost first. A star stands for any number
	// of frames that no chain names.
	chain string
	// others holds its rarer stacks.
	others []string
	// inKernel requires kernel frames on top of the chain.
	inKernel bool
	// beyondCopy is set if a stack copy cannot hold the chain.
	beyondCopy bool
	// inCopy is what a copy shows instead, before its marker, if that is no beginning of the chain.
	inCopy string
}

const (
	stacksMain    = " repeat main *"
	stacksPlain   = "spin descend descend descend plain"
	stacksGoMain  = " main.main *"
	stacksFromGo  = "c_middle * main.callC *"
	stacksTooDeep = "[cut: depth limit]"
	stacksNoRoom  = "[cut: stack copy too small]"
)

var (
	stacksCalls   = stacksShape{name: "calls", chain: "saver calls" + stacksMain, others: []string{"frameless saver calls" + stacksMain}}
	stacksStubs   = stacksShape{name: "stubs", chain: "* stubs" + stacksMain}
	stacksSignals = stacksShape{name: "signals", chain: "spin handler * victim signals" + stacksMain, others: []string{"spin handler * arm_timer signals" + stacksMain}}
	stacksThreads = stacksShape{name: "threads", chain: "spin worker *", others: []string{"* threads" + stacksMain}}
	stacksAlloca  = stacksShape{name: "variable", chain: "spin descend variable" + stacksMain}

	stacksOfC = []stacksShape{
		{name: "deep", chain: "spin " + strings.Repeat("descend ", 400) + "deep" + stacksMain, beyondCopy: true},
		// The default depth is 512.
		{name: "deeper", chain: "spin " + strings.Repeat("descend ", 511) + stacksTooDeep, others: []string{strings.Repeat("descend ", 512) + "deeper" + stacksMain}, beyondCopy: true},
		{name: "large", chain: "spin large" + stacksMain, beyondCopy: true},
		{name: "altstack", chain: "spin handler * victim altstack" + stacksMain, others: []string{"spin handler * arm_timer altstack" + stacksMain}, beyondCopy: true},
		stacksCalls, stacksStubs, stacksSignals, stacksThreads, stacksAlloca,
		{name: "vdso", chain: "* vdso" + stacksMain},
		{name: "realigned", chain: "aligned realigned" + stacksMain, others: []string{"spin descend aligned realigned" + stacksMain, "touch aligned realigned" + stacksMain}},
		{name: "syscalls", chain: "* syscalls" + stacksMain, inKernel: true},
		{name: "faults", chain: "touch faults" + stacksMain, others: []string{"* faults" + stacksMain}, inKernel: true},
		{name: "jit", chain: stacksPlain + " * jit" + stacksMain},
	}
	stacksOfGo = []stacksShape{
		{name: "plain", chain: "main.spin " + strings.Repeat("main.descend ", 20) + "main.plain" + stacksGoMain},
		{name: "switched", chain: "* runtime.Stack main.switched" + stacksGoMain},
		{name: "clock", chain: "* main.clock" + stacksGoMain},
		{name: "garbage", chain: "* main.garbage" + stacksGoMain},
	}
	stacksOfCgo = []stacksShape{
		{name: "cgo", chain: "c_spin " + stacksFromGo},
		// A copy of the goroutine's stack does not hold the C frames.
		{name: "cgo", chain: "main.spin main.grow * " + stacksFromGo, inCopy: "main.spin main.grow * main.callC *", beyondCopy: true},
	}
)

// stacksRun is one workload's run through some shapes.
type stacksRun struct {
	name    string
	program workloads.Program
	env     string
	shapes  []stacksShape
	pid     string
}

// TestStacksOfKnownShape requires, of every sample, the very callers that the
// workload's source gives it.
func TestStacksOfKnownShape(t *testing.T) {
	runs := []*stacksRun{
		{name: "C", program: workloads.Shapes, shapes: stacksOfC},
		{name: "dynamic linker", program: workloads.Shapes, env: "LD_BIND_NOT=1", shapes: []stacksShape{stacksStubs}},
		{name: "static", program: workloads.StaticShapes, shapes: []stacksShape{stacksCalls, stacksSignals, stacksThreads}},
		{name: "debug_frame", program: workloads.DebugFrameShapes, shapes: []stacksShape{stacksCalls, stacksAlloca}},
		{name: "no rules", program: workloads.UndescribedShapes, shapes: []stacksShape{stacksCalls, stacksAlloca, stacksSignals}},
		{name: "Go", program: workloads.GoShapes, shapes: stacksOfGo},
		{name: "stripped Go", program: workloads.StrippedGoShapes, shapes: stacksOfGo[:2]},
		{name: "cgo", program: workloads.CgoShapes, shapes: stacksOfCgo},
	}
	testenv.NeedRoot(t)
	paths := map[string]string{}
	for _, run := range runs {
		if paths[run.program.Name] == "" {
			paths[run.program.Name] = run.program.Path(t)
		}
	}
	daemons := stacksDaemons(t, slices.Collect(maps.Values(paths)), 999)
	var pids []string
	for _, run := range runs {
		run.run(t, paths[run.program.Name], daemons)
		pids = append(pids, run.pid)
	}
	for _, d := range daemons {
		samples := stacksOf(d.Pprof("tgid:" + strings.Join(pids, ",")))
		for _, run := range runs {
			t.Run(d.name+"/"+run.name, func(t *testing.T) {
				run.check(t, stacksWhere(samples, func(s stacksSample) bool { return s.pid == run.pid }), d.inKernel)
			})
		}
	}
}

// run runs the workload. Before stacks that no copy can hold, it lets the
// daemons hand the process's tables to the kernel.
func (r *stacksRun) run(t *testing.T, path string, daemons []stacksDaemon) {
	args := []string{workloads.Milliseconds(80)}
	waits := slices.ContainsFunc(r.shapes, func(s stacksShape) bool { return s.beyondCopy })
	if waits {
		args = append(args, r.shapes[slices.IndexFunc(r.shapes, func(s stacksShape) bool { return !s.beyondCopy })].name, "wait")
	}
	for _, shape := range r.shapes {
		args = append(args, shape.name)
	}
	cmd := exec.Command(path, args...)
	cmd.Env = append(os.Environ(), r.env)
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	process := harness.Start(t, cmd)
	if r.pid = strconv.Itoa(process.Pid); waits {
		_, err = bufio.NewReader(stdout).ReadByte()
		for _, d := range daemons {
			d.Oprof("dump")
		}
		if err == nil {
			_, err = stdin.Write([]byte("\n"))
		}
	}
	if result := process.Result(); err != nil || result.Code != 0 {
		t.Fatalf("%s: %v, %+v", cmd, err, result)
	}
}

func (r *stacksRun) check(t *testing.T, samples []stacksSample, inKernel bool) {
	chains := []string{"* cpu_milliseconds" + stacksMain, "* main *", "*" + stacksGoMain}
	for _, shape := range r.shapes {
		chains = append(append(chains, shape.chain), shape.others...)
	}
	named := strings.Fields(strings.Join(chains, " "))
	// outline gives a sample in the notation of chains.
	outline := func(s stacksSample) string {
		var words []string
		for _, frame := range s.user {
			if slices.Contains(named, frame.function) {
				words = append(words, frame.function)
			} else if len(words) == 0 || words[len(words)-1] != "*" {
				words = append(words, "*")
			}
		}
		return strings.TrimSpace(strings.Join(append(words, s.cut), " "))
	}
	// The runtime's code may run on top of any Go function.
	interruptible := !strings.HasSuffix(r.program.Source, ".c")
	beyondCopy := func(s stacksSample) bool {
		stack, cut := strings.CutSuffix(outline(s), " "+stacksNoRoom)
		return cut && slices.ContainsFunc(r.shapes, func(shape stacksShape) bool {
			return (shape.beyondCopy || r.name == "cgo") && (strings.Contains(shape.chain, stack) || strings.HasSuffix(shape.inCopy, stack))
		})
	}
	stacksRequire(t, "all shapes", samples, 20, 99, func(s stacksSample) bool {
		stack := outline(s)
		if interruptible {
			stack = strings.TrimPrefix(stack, "* ")
		}
		onChain := slices.ContainsFunc(chains, func(chain string) bool { return strings.HasSuffix(" "+chain, " "+stack) })
		if s.cut == stacksTooDeep { // kernel frames count too
			return s.kernel+len(s.user) == 512 && s.user[len(s.user)-1].function == "descend"
		}
		// A cgo program's first samples are copies under either unwinder.
		return onChain && s.whole() || (!inKernel || r.name == "cgo") && beyondCopy(s)
	})
	for _, shape := range r.shapes {
		n := stacksCount(samples, func(s stacksSample) bool {
			if stack := outline(s); shape.beyondCopy && !inKernel {
				return strings.HasPrefix(shape.chain, strings.TrimSuffix(stack, stacksNoRoom)) && s.cut != "" || slices.Contains(shape.others, stack) ||
					stack == shape.inCopy+" "+stacksNoRoom
			}
			return outline(s) == shape.chain && (s.kernel > 0 || !shape.inKernel)
		})
		if n < 3 {
			t.Errorf("%s: %d samples have the stack %.200s", shape.name, n, shape.chain)
		}
	}
}
