package e2e

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

// nodeStack is a sample's frames, innermost first.
type nodeStack struct {
	lines   []profile.Line
	names   []string
	samples int64
}

func (s nodeStack) whole() bool { return !strings.HasPrefix(s.names[len(s.names)-1], "[cut: ") }

// nodeStacks returns the stacks that have spin, from there outwards.
func nodeStacks(p *profile.Profile) (stacks []nodeStack) {
	for _, sample := range p.Sample {
		stack := nodeStack{names: harness.Stack(sample), samples: sample.Value[0]}
		for _, l := range sample.Location {
			stack.lines = append(stack.lines, l.Line...)
		}
		if at := slices.Index(stack.names, "spin"); at >= 0 && at+1 < len(stack.names) {
			stack.names, stack.lines = stack.names[at:], stack.lines[at:]
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

func nodeScript(name string) string {
	return filepath.Join(cmp.Or(os.Getenv(workloads.PrebuiltEnv), testenv.Source("test", "workloads", "node")), name)
}

func nodeWork() string { return nodeScript("work.js") }

// nodeLine returns the number of the line of work.js that ends in a comment.
func nodeLine(t *testing.T, comment string) int64 {
	source, err := os.ReadFile(nodeWork())
	if err != nil {
		t.Fatal(err)
	}
	before, _, _ := strings.Cut(string(source), "// "+comment+"\n")
	return int64(strings.Count(before, "\n") + 1)
}

func nodeCheckSplit(t *testing.T, stacks []nodeStack) {
	var all, whole, running float64
	shares := map[string]float64{}
	for _, s := range stacks {
		n, caller := float64(s.samples), s.lines[1]
		all += n
		if !s.whole() {
			continue
		}
		whole += n
		shares[s.names[1]] += n
		first, call := nodeLine(t, s.names[1]), nodeLine(t, s.names[1]+" calls")
		if s.names[2] != "split" || s.lines[0].Function.StartLine != nodeLine(t, "spin") ||
			caller.Function.StartLine != first || caller.Line != first && caller.Line != call {
			t.Errorf("line %d of a function at line %d, in %.300s", caller.Line, caller.Function.StartLine, strings.Join(s.names, ";"))
		}
		if caller.Line == call {
			running += n
		}
	}
	t.Logf("%v samples, %.1f%% whole, %.0f%% with the calling line: %.1f/%.1f/%.1f", all, 100*whole/all, 100*running/all,
		100*shares["sixty"]/whole, 100*shares["thirty"]/whole, 100*shares["ten"]/whole)
	if all < 2000 || whole < 0.99*all {
		t.Errorf("%v of %v stacks are whole", whole, all)
	}
	for function, want := range map[string]float64{"sixty": 60, "thirty": 30, "ten": 10} {
		if got := 100 * shares[function] / whole; !(math.Abs(got-want) <= 3) {
			t.Errorf("%s has %.1f%%", function, got)
		}
	}
}

func nodeCheckChurn(t *testing.T, stacks []nodeStack) {
	var all, named int64
	functions := map[string]bool{}
	for _, s := range stacks {
		all += s.samples
		names := slices.DeleteFunc(s.names, func(name string) bool { return strings.HasPrefix(name, "Builtins_") })
		n, isInner := strings.CutPrefix(names[1], "inner")
		switch {
		case isInner && names[2] == "outer"+n && names[3] == "churn":
			named += s.samples
			functions[n] = true
		case s.whole() && !slices.ContainsFunc(names[1:4], func(name string) bool { return name[0] == '[' }):
			t.Errorf("wrong names: %s", names[:4])
		}
	}
	t.Logf("%d of %d samples are named, in %d functions", named, all, len(functions))
	if named < all*9/10 || len(functions) < 100 {
		t.Error("that is too few")
	}
}

func nodeCheckCallbacks(t *testing.T, stacks []nodeStack) {
	var all, right int64
	for _, s := range stacks {
		all += s.samples
		rest := []string{"größe名前", "revive", "JsonParse", "compare", "Sort", "callbacks", "repeat", "node::Start"}
		for _, name := range s.names {
			// Debian's build has no names for its builtins.
			stripped := len(rest) > 0 && (rest[0] == "JsonParse" || rest[0] == "Sort") && strings.HasPrefix(name, "libnode.so")
			if stripped || len(rest) > 0 && strings.Contains(name, rest[0]) {
				rest = rest[1:]
			}
		}
		if len(rest) == 0 && s.whole() {
			right += s.samples
		}
	}
	if all < 500 || right < all*99/100 {
		t.Errorf("%d of %d stacks have JavaScript and native frames in their order", right, all)
	}
}

// nodeCheckDeoptimized accepts a mark in place of the inlined function, but no other function.
func nodeCheckDeoptimized(t *testing.T, stacks []nodeStack) {
	callers := map[string]int64{}
	for _, s := range stacks {
		if s.whole() && s.names[1] == "slow" {
			callers[strings.Join(s.names[2:4], " in ")] += s.samples
		}
	}
	t.Log(callers)
	const named, marked = "running in outdated", "[perhaps inlined functions] in outdated"
	if callers[named]+callers[marked] < 100 {
		t.Error("too few samples have their callers")
	}
	delete(callers, named)
	delete(callers, marked)
	if len(callers) > 0 {
		t.Errorf("wrong callers: %v", callers)
	}
}

// nodeCheckInlined checks that spin is named also where it is inlined. Maglev leaves its edges in doubt.
func nodeCheckInlined(t *testing.T, p *profile.Profile) {
	if spin, split := harness.Under(p, "spin"), harness.Under(p, "split"); spin < split*8/10 {
		t.Errorf("%d samples are in spin, of %d in split", spin, split)
	}
}

// nodeCheckShared checks that most samples of a second run have a stack that the first has stored.
func nodeCheckShared(t *testing.T, s *harness.Session, first, second string) {
	stored := s.StoredStacks()
	var all, shared uint64
	for stack, samples := range stored[second] {
		all += samples
		if stored[first][stack] > 0 {
			shared += samples
		}
	}
	t.Logf("%d of %d samples have a stack of the first run", shared, all)
	if shared == 0 || shared < all*6/10 { // the rest is Node's start, in native code
		t.Error("that is too few")
	}
}

func TestNode(t *testing.T) {
	testenv.NeedRoot(t)
	cases := []struct {
		name, flags, work string
		milliseconds      int
		check             func(*testing.T, []nodeStack)
	}{
		{"no flags", "", "split", 1500, nodeCheckSplit},
		{"again", "", "split", 600, func(*testing.T, []nodeStack) {}},
		{"interpreted", "--no-opt --no-maglev --no-sparkplug", "split", 1500, nodeCheckSplit},
		{"baseline", "--no-opt --no-maglev --always-sparkplug", "split", 1500, nodeCheckSplit},
		{"deoptimized", "--allow-natives-syntax", "deoptimized", 500, nodeCheckDeoptimized},
		{"worker", "", "worker", 1500, nodeCheckSplit},
		{"eval", "--expose-gc --stress-compaction", "churn", 2000, nodeCheckChurn},
		{"callbacks", "", "callbacks", 500, nodeCheckCallbacks},
		{"Maglev", "--no-turbofan", "split", 1500, nodeCheckSplit},
	}
	for version, node := range testenv.Nodes(t) {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			cases := cases
			if version != "24" {
				cases = cases[:len(cases)-1] // it has no Maglev
			}
			script := `"$0" "$1" split 1000` // while the unwind table is compiled
			if slowdown() > 1 {
				script += `; sleep 30; "$0" "$1" split 1000; sleep 5` // which takes an emulated machine far longer
			}
			for _, c := range cases {
				script += fmt.Sprintf(`; "$0" %s "$1" %s %d >&2 & echo $!; wait $!`, c.flags, c.work, slowdown()*c.milliseconds)
			}
			script += fmt.Sprintf(`; "$0" --no-turbo-inlining "$1" idler %d & echo $!; wait $!`, slowdown()*500)
			s := harness.NewSession(t)
			pids := strings.Fields(s.Oprof("record", "--unwind", "bpf", "-F", strconv.Itoa(2503/slowdown()), "--",
				"sh", "-ec", script, node, nodeWork()))
			all := s.Pprof()
			for i, c := range cases {
				p := &profile.Profile{Sample: slices.DeleteFunc(slices.Clone(all.Sample), func(s *profile.Sample) bool {
					return harness.Label(s, "pid") != pids[i]
				})}
				t.Run(c.name, func(t *testing.T) {
					c.check(t, nodeStacks(p))
					nodeCheckInlined(t, p)
				})
			}
			t.Run("builtin without a frame", func(t *testing.T) {
				p := s.Pprof("pid:" + pids[len(cases)])
				if loads, idler := harness.Under(p, "loads"), harness.Under(p, "idler"); idler < 500 || loads < idler*97/100 {
					t.Errorf("%d samples are in loads, of %d in its caller", loads, idler)
				}
			})
			t.Run("shared", func(t *testing.T) { nodeCheckShared(t, s, pids[0], pids[1]) })
		})
	}
}

func TestNodeStartedBeforeTheDaemon(t *testing.T) {
	testenv.NeedRoot(t)
	for version, node := range testenv.Nodes(t) {
		t.Run(version, func(t *testing.T) {
			cmd := exec.Command(node, nodeWork(), "split", "600000")
			harness.Start(t, cmd)
			s := harness.NewSession(t)
			s.Start("-F", strconv.Itoa(999/min(slowdown(), 2)), "--image", node)
			var stacks []nodeStack
			waitForWhole := func(samples int64) {
				harness.Eventually(t, "whole stacks", func() bool {
					time.Sleep(time.Second)
					stacks = nodeStacks(s.Pprof("pid:" + strconv.Itoa(cmd.Process.Pid)))
					var whole int64
					for _, stack := range stacks {
						if stack.whole() {
							whole += stack.samples
						}
					}
					return whole >= samples
				})
			}
			waitForWhole(200)
			s.Oprof("reset") // of what was sampled while the unwind table was compiled
			waitForWhole(3000)
			nodeCheckSplit(t, stacks)
		})
	}
}

// The process is blocked before the daemon starts, so that only a sweep can have seen it.
func TestNodeWaiting(t *testing.T) {
	testenv.NeedRoot(t)
	for version, node := range testenv.Nodes(t) {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			cmd := exec.Command(node, "--allow-natives-syntax", nodeScript("waits.js"))
			if _, err := cmd.StdinPipe(); err != nil {
				t.Fatal(err)
			}
			out, err := cmd.StdoutPipe()
			if err != nil {
				t.Fatal(err)
			}
			harness.Start(t, cmd)
			if _, err := fmt.Fscanln(out, new(string)); err != nil {
				t.Fatal(err)
			}
			s := harness.NewSession(t)
			s.Start("--waiting")
			for _, want := range []string{"readSync;readInput;inlined;optimized;level0;level1;", "park;level0;level1;"} {
				harness.Eventually(t, "a whole waiting stack with "+want, func() bool {
					time.Sleep(time.Second / 2)
					p := s.Pprof("event:wait", "pid:"+strconv.Itoa(cmd.Process.Pid))
					return slices.ContainsFunc(p.Sample, func(s *profile.Sample) bool {
						stack := strings.Join(harness.Stack(s), ";")
						whole := strings.Contains(stack, "level99;") && !strings.Contains(stack, ";[")
						return whole && strings.Contains(stack, want)
					})
				})
			}
		})
	}
}
