package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

var pythonScripts = flag.Int("python-scripts", 20, "how many short scripts each interpreter runs")

func pythonWork() string {
	if dir := os.Getenv("OPROF_TEST_WORKLOADS"); dir != "" {
		return filepath.Join(dir, "work.py")
	}
	return testenv.Source("test", "workloads", "python", "work.py")
}

func eachPython(t *testing.T, test func(t *testing.T, python string)) {
	testenv.NeedRoot(t)
	for version, python := range testenv.Pythons(t) {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(t, python)
		})
	}
}

// pythonRecord records a command that runs work.py, and returns what that printed too.
func pythonRecord(t *testing.T, command ...string) (s *harness.Session, printed string) {
	s = harness.NewSession(t)
	return s, s.Oprof(append([]string{"record", "--unwind", "bpf", "--"}, command...)...)
}

// pythonFrames returns a sample's Python frames as work.py prints them.
func pythonFrames(s *profile.Sample) (frames []string) {
	for _, l := range s.Location {
		if line := l.Line[0]; l.Mapping != nil && l.Mapping.File == line.Function.Filename {
			frames = append(frames, fmt.Sprintf("%s@%s:%d", line.Function.Name, line.Function.Filename, line.Line))
		}
	}
	return frames
}

// pythonCheck compares the stacks in spin with those that it printed, of which
// each must have been sampled. due is spin's CPU time in milliseconds.
func pythonCheck(t *testing.T, p *profile.Profile, printed string, due int64) {
	t.Helper()
	truth := map[string]int64{}
	for line := range strings.Lines(printed) {
		truth[strings.TrimSpace(line)] = 0
	}
	var right, all int64
	for _, s := range p.Sample {
		frames, stack := pythonFrames(s), harness.Stack(s)
		at := slices.IndexFunc(frames, func(f string) bool { return strings.HasPrefix(f, "spin@") })
		if at < 0 {
			continue
		}
		all += s.Value[0]
		callers := strings.Join(frames[at+1:], ";")
		_, known := truth[callers]
		switch {
		case strings.HasPrefix(stack[len(stack)-1], "[cut: "):
			t.Logf("%d cut: %.300s ... %s", s.Value[0], strings.Join(stack, ";"), stack[len(stack)-1])
		case known:
			right += s.Value[0]
			truth[callers] += s.Value[0]
		default:
			t.Errorf("%d whole stacks have callers that spin never had: %.600s", s.Value[0], callers)
		}
	}
	t.Logf("%d of %d stacks in spin are whole and right", right, all)
	if 100*right < 99*all || all < due*8/10 {
		t.Errorf("%d of %d stacks in spin are whole and right, and %d samples are due", right, all, due)
	}
	for callers, samples := range truth {
		if samples == 0 {
			t.Errorf("no sample has the callers %.600s", callers)
		}
	}
}

// pythonUnder counts the samples in a function, whatever its class.
func pythonUnder(p *profile.Profile, function string) int64 {
	return harness.Count(p, func(s *profile.Sample) bool {
		return slices.ContainsFunc(harness.Stack(s), func(f string) bool { return f == function || strings.HasSuffix(f, "."+function) })
	})
}

func TestPythonShares(t *testing.T) {
	eachPython(t, func(t *testing.T, python string) {
		s, printed := pythonRecord(t, python, "-S", pythonWork(), "warm", "split")
		p := s.Pprof()
		pythonCheck(t, p, printed, 1000)
		for function, want := range map[string]float64{"sixty": 60, "thirty": 30, "ten": 10} {
			got := 100 * float64(pythonUnder(p, function)) / float64(pythonUnder(p, "split"))
			t.Logf("%s has %.1f%%", function, got)
			if !(math.Abs(got-want) <= 2) {
				t.Errorf("%s has %.1f%%, want %.0f%%", function, got, want)
			}
		}
	})
}

func TestPythonShapes(t *testing.T) {
	eachPython(t, func(t *testing.T, python string) {
		s, printed := pythonRecord(t, python, pythonWork(),
			"warm", "generator", "coroutine", "callback", "constructor", "forked", "released", "deep")
		p := s.Pprof()
		pythonCheck(t, p, printed, 450)

		// Native frames stand between and above the Python frames.
		inOrder := func(functions ...string) func(*profile.Sample) bool {
			return func(s *profile.Sample) bool {
				rest := functions
				for _, f := range harness.Stack(s) {
					if len(rest) > 0 && strings.Contains(f, rest[0]) {
						rest = rest[1:]
					}
				}
				return len(rest) == 0
			}
		}
		if n := harness.Count(p, inOrder("spin", "compare", "qsort", "ffi_call", "callback")); n < 35 {
			t.Errorf("%d samples have qsort between its caller and its callback, want about 50", n)
		}
		if n := harness.Count(p, inOrder("deflate", "squeeze", "_bootstrap")); n < 70 {
			t.Errorf("%d samples have zlib above the function that released the GIL, want about 100", n)
		}
	})
}

func TestPythonCodeThatIsFreedGetsNoWrongName(t *testing.T) {
	eachPython(t, func(t *testing.T, python string) {
		s, _ := pythonRecord(t, python, pythonWork(), "warm", "churn")
		var named int64
		for _, sample := range s.Pprof().Sample {
			frames := pythonFrames(sample)
			if len(frames) == 0 || !strings.HasPrefix(frames[0], "made_") {
				continue
			}
			named += sample.Value[0]
			truth := strings.Fields(harness.Label(sample, "comm"))
			function := fmt.Sprintf("made_%s@made_%s.py:", truth[0], truth[1])
			if frames[0] != function+truth[2] && frames[0] != function+"1" { // 1 while it is entered
				t.Errorf("%s%s is called %s", function, truth[2], frames[0])
			}
		}
		t.Logf("%d samples are named", named)
		if named < 200 {
			t.Errorf("only %d samples are named", named)
		}
	})
}

func TestPythonScriptsThatEndAtOnce(t *testing.T) {
	eachPython(t, func(t *testing.T, python string) {
		script := fmt.Sprintf(`"$0" -S "$1" warm; for i in $(seq %d); do "$0" -S "$1" brief; done`, *pythonScripts)
		s, _ := pythonRecord(t, "sh", "-c", script, python, pythonWork())
		named, due := harness.Under(s.Pprof(), "brief"), int64(50**pythonScripts)
		t.Logf("%d samples of about %d are named", named, due)
		if named < due*9/10 {
			t.Errorf("%d samples of about %d are named", named, due)
		}
	})
}

func TestPythonWithPerfTrampolines(t *testing.T) {
	eachPython(t, func(t *testing.T, python string) {
		if testenv.PythonConfig(t, python, "PY_HAVE_PERF_TRAMPOLINE") != "1" {
			t.Skip("this version has no -X perf")
		}
		// The map is removed only once the profiler has had the time to read it.
		command := []string{"sh", "-c", `"$0" -X perf "$1" warm split & wait; sleep 1; rm /tmp/perf-$!.map`, python, pythonWork()}
		s, printed := pythonRecord(t, command...)
		pythonCheck(t, s.Pprof(), printed, 1000)

		s.Oprof(append([]string{"record", "--unwind", "copy", "--"}, command...)...)
		p := s.Pprof()
		if whole := harness.Under(p, "Py_RunMain"); whole < harness.Total(p)*9/10 {
			t.Errorf("without BPF, %d of %d stacks pass the trampolines", whole, harness.Total(p))
		}
	})
}

func TestPythonThatIsEmbedded(t *testing.T) {
	testenv.NeedRoot(t)
	python := testenv.NeedTool(t, testenv.SystemPython)
	host := testenv.Compile(t, "cc", "host", "-I"+testenv.PythonHeaders(t, python),
		testenv.Source("test", "workloads", "python", "embed.c"), "-lpython"+testenv.PythonConfig(t, python, "LDVERSION"))
	s, printed := pythonRecord(t, host, pythonWork(), "warm", "generator", "deep")
	pythonCheck(t, s.Pprof(), printed, 250)
}

// The interpreter is a copy that only its own mount namespace has.
func TestPythonInAContainerBeforeTheDaemon(t *testing.T) {
	testenv.NeedRoot(t)
	dir := t.TempDir()
	log := filepath.Join(t.TempDir(), "printed")
	container := exec.Command(testenv.NeedTool(t, "unshare"), "--mount", "--pid", "--fork", "--kill-child", "sh", "-ec",
		`mount -t tmpfs none "$0"; cp "$1" "$0/app"; PYTHONHOME=/usr "$0/app" "$2" ready warm split | { read l; echo; cat >"$3"; }`,
		dir, testenv.NeedTool(t, testenv.SystemPython), pythonWork(), log)
	_, finish := processesAwait(t, container)
	s := processesSession(t)
	finish()
	s.Oprof("shutdown")
	text, err := os.ReadFile(log)
	if err != nil {
		t.Fatal(err)
	}
	pythonCheck(t, s.Pprof("exe:"+dir+"/app"), string(text), 1000)
}

func TestPythonInEveryReport(t *testing.T) {
	testenv.NeedRoot(t)
	python, work := testenv.NeedTool(t, testenv.SystemPython), pythonWork()
	s, _ := pythonRecord(t, "sh", "-c", `"$0" -S "$1" warm generator; "$0" -S "$1" generator`, python, work)
	s.CheckSealed()
	if err := os.RemoveAll(filepath.Join(s.Dir, "images")); err != nil {
		t.Fatal(err)
	}

	harness.Contains(t, s.Report("-l"), "work.py", "spin")
	harness.Contains(t, s.Report("annotate", "-s", "-d", filepath.Dir(work)), "for _ in range(5000):")
	hidden, shown := s.Report("folded"), s.Report("folded", "--interpreter-frames")
	harness.Contains(t, hidden, "<module>;generator;", "values;spin")
	harness.Contains(t, shown, "_PyEval_EvalFrameDefault;<module>;generator;")
	if strings.Contains(hidden, "_PyEval_EvalFrameDefault;<module>;generator") {
		t.Errorf("dispatch frames are shown:\n%s", hidden)
	}

	// Both runs have the same stored frames.
	runs := map[*profile.Location]map[string]bool{}
	for _, sample := range s.Pprof().Sample {
		for _, l := range sample.Location {
			if l.Line[0].Function.Name == "generator" && harness.Leaf(sample) == "spin" {
				if runs[l] == nil {
					runs[l] = map[string]bool{}
				}
				runs[l][harness.Label(sample, "pid")] = true
			}
		}
	}
	if pids := slices.Collect(maps.Values(runs)); len(pids) != 1 || len(pids[0]) != 2 {
		t.Errorf("the locations of one line are in these processes: %v", pids)
	}
}

// A tight generator spends much of its time entering and leaving the interpreter.
func TestPythonGeneratorsRaiseNoFalseAlarm(t *testing.T) {
	testenv.NeedRoot(t)
	s, _ := pythonRecord(t, testenv.NeedTool(t, testenv.SystemPython), "-S", "-c", "sum(i for i in range(3 * 10**7))")
	r := s.Must("oprof-report", "-l", "--layout", "oprofile")
	harness.Contains(t, r.Stdout, "<genexpr>", "_PyEval_EvalFrameDefault")
	if strings.Contains(r.Stderr, "but not its functions") {
		t.Error(r.Stderr)
	}
}

func TestPythonWithoutBPFSaysWhatIsMissing(t *testing.T) {
	s := harness.NewUserSession(t)
	s.Oprof("record", "--", testenv.NeedTool(t, testenv.SystemPython), "-S", "-c", "for i in range(10**7): pass")
	r := s.Must("oprof-report", "folded")
	harness.Contains(t, r.Stdout, "Py_RunMain", "_PyEval_EvalFrameDefault")
	harness.Contains(t, r.Stderr, "Python's interpreter but not its functions", "BPF")
}
