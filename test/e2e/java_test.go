package e2e

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/pprof/profile"
	"github.com/prometheus/procfs"

	"oprof/internal/sample"
	"oprof/internal/testenv"
	"oprof/store"
	"oprof/test/harness"
	"oprof/test/workloads"
)

var javaRate = 1999 / slowdown()

// javaRun is a JVM that runs Shop until the test ends, and a daemon.
type javaRun struct {
	*harness.Session
	t   *testing.T
	pid int
}

// javaLaunch returns once the JVM runs Java. args are its options, then "shop.Shop" and a mode.
func javaLaunch(t *testing.T, jdk, classes string, args ...string) (pid int) {
	testenv.NeedRoot(t)
	args = slices.Insert(args, slices.Index(args, "shop.Shop")+2, "600000")
	args = append([]string{"-XX:-UsePerfData", "-Xmx64m", "-cp", classes}, args...)
	pid = harness.Start(t, exec.Command(filepath.Join(jdk, "bin", "java"), args...)).Pid
	harness.Eventually(t, "the JVM has started", func() bool {
		threads, _ := procfs.AllThreads(pid)
		return slices.ContainsFunc(threads, func(thread procfs.Proc) bool {
			comm, _ := thread.Comm()
			return comm == "Common-Cleaner"
		})
	})
	return pid
}

// javaWatch starts a daemon for a JVM that is running.
func javaWatch(t *testing.T, jdk string, pid int, settings ...string) javaRun {
	r := javaRun{harness.NewSession(t), t, pid}
	java := filepath.Join(jdk, "bin", "java")
	r.Start(append([]string{"-e", "cpu-clock", "-F", strconv.Itoa(javaRate), "--image", java}, settings...)...)
	if status := r.Status(); !slices.Contains(settings, "copy") && status.Unwinder != "bpf" {
		testenv.Missing(t, "the unwinder is %s: %s", status.Unwinder, status.UnwinderReason)
	}
	return r
}

func javaStart(t *testing.T, jdk, classes string, args ...string) javaRun {
	return javaWatch(t, jdk, javaLaunch(t, jdk, classes, args...), "--waiting=false")
}

// profile holds the thread that runs main.
func (r javaRun) profile() *profile.Profile { return r.Pprof("pid:"+strconv.Itoa(r.pid), "comm:java") }

// steady waits until stacks have a function, and then returns the next samples.
func (r javaRun) steady(function string, samples int64) *profile.Profile {
	holds := func(s *profile.Sample) bool { return strings.Contains(strings.Join(harness.Stack(s), ";"), function) }
	r.await(300)
	warmUp := 20 * slowdown()
	for i := 0; harness.Count(r.profile(), holds) < 100; i++ {
		if i == warmUp {
			r.t.Fatalf("no stack has %s: %v", function, harness.ByLeaf(r.profile()))
		}
		r.await(200)
	}
	r.Oprof("reset")
	r.await(samples)
	return r.profile()
}

// await returns when the JVM has run for as long as a number of samples takes.
func (r javaRun) await(samples int64) {
	cpu := func() float64 {
		process, err := procfs.NewProc(r.pid)
		if err != nil {
			r.t.Fatal(err)
		}
		stat, err := process.Stat()
		if err != nil || stat.State == "Z" {
			r.t.Fatalf("the JVM has ended: %v", err)
		}
		return stat.CPUTime()
	}
	until := cpu() + float64(samples)/float64(javaRate)
	harness.Eventually(r.t, "the JVM has run", func() bool { return cpu() >= until })
}

// javaPath joins the frames of a sample that belong to the workload, outermost first.
func javaPath(s *profile.Sample) string {
	var path []string
	for _, name := range slices.Backward(harness.Stack(s)) {
		if rest, ok := strings.CutPrefix(name, "shop.Shop"); ok {
			path = append(path, rest[1:])
		} else if name == "Java_shop_Shop_down" || name == "work_in_c" {
			path = append(path, name)
		}
	}
	return strings.Join(path, " ")
}

func javaWhole(s *profile.Sample) bool {
	stack := harness.Stack(s)
	return !strings.HasPrefix(stack[len(stack)-1], "[cut") && slices.Contains(stack, "JavaMain")
}

// javaRequire checks that 99% of stacks are whole, and that every whole one is,
// or is on the way to, one of the true paths.
func javaRequire(t *testing.T, p *profile.Profile, paths ...string) {
	t.Helper()
	whole, total := harness.Count(p, javaWhole), harness.Total(p)
	t.Logf("%d of %d stacks are whole", whole, total)
	if whole*100 < total*99 {
		t.Errorf("%d of %d stacks are whole", whole, total)
	}
	for _, s := range p.Sample {
		path := javaPath(s)
		leads := func(truth string) bool { return strings.HasPrefix(truth+" ", path+" ") }
		if javaWhole(s) && !slices.ContainsFunc(append(paths, "main running"), leads) {
			t.Errorf("%d samples are in %q: %q", s.Value[0], path, harness.Stack(s))
		}
	}
}

// javaRequireLines checks the callers on the lines that Shop.java marks.
func javaRequireLines(t *testing.T, classes string, p *profile.Profile) {
	source, err := os.ReadFile(filepath.Join(classes, "Shop.java"))
	if err != nil {
		t.Fatal(err)
	}
	marked := map[string]int64{}
	for i, text := range strings.Split(string(source), "\n") {
		if _, name, ok := strings.Cut(text, "// line: "); ok {
			marked["shop.Shop."+name] = int64(i + 1)
		}
	}
	checked := 0
	for _, s := range p.Sample {
		if harness.Leaf(s) != "shop.Shop.spin" {
			continue
		}
		for _, location := range s.Location {
			if l := location.Line[0]; marked[l.Function.Name] != 0 {
				checked++
				if l.Line != marked[l.Function.Name] || l.Function.Filename != "shop/Shop.java" {
					t.Errorf("%s is at %s:%d", l.Function.Name, l.Function.Filename, l.Line)
				}
			}
		}
	}
	if checked < len(marked) {
		t.Errorf("only %d frames have marked lines", checked)
	}
}

func TestJava(t *testing.T) {
	classes := workloads.Shop(t)
	for i, jdk := range workloads.JDKs(t) {
		t.Run(fmt.Sprint(i, strings.ReplaceAll(jdk, "/", "_")), func(t *testing.T) { javaTests(t, jdk, classes) })
	}
}

func javaTests(t *testing.T, jdk, classes string) {
	const quiet, apart = "-XX:CompileCommand=quiet", "-XX:CompileCommand=dontinline,shop.Shop*::"
	split := func(options ...string) func(*testing.T) {
		return func(t *testing.T) {
			p := javaStart(t, jdk, classes, append(options, "shop.Shop", "split")...).steady("Shop.price", 2500)
			javaRequire(t, p, "main order price spin", "main order tax spin", "main order ship spin")
			javaRequireLines(t, classes, p)
			for name, want := range map[string]float64{"price": 60, "tax": 30, "ship": 10} {
				got := 100 * float64(harness.Under(p, "shop.Shop."+name)) / float64(harness.Total(p))
				t.Logf("%s has %.1f%%", name, got)
				if math.Abs(got-want) > 3 {
					t.Errorf("%s has %.1f%%, not %.0f%%", name, got, want)
				}
			}
		}
	}
	t.Run("split", split())
	t.Run("inlined", split(quiet, apart+"spin", "-XX:CompileThresholdScaling=0.002", "-Xbatch"))

	for name, option := range map[string]string{"interpreted": "-Xint", "C1": "-XX:TieredStopAtLevel=1", "C2": "-Xbatch"} {
		t.Run("entries and exits "+name, func(t *testing.T) {
			r := javaStart(t, jdk, classes, option, quiet, apart+"next", apart+"calls", "shop.Shop", "calls")
			javaRequire(t, r.steady("Third.next", 2000), "main calls First.next Second.next Third.next")
		})
	}

	t.Run("JNI", func(t *testing.T) {
		library := filepath.Join(classes, "libdown.so")
		p := javaStart(t, jdk, classes, quiet, apart+"spin", "shop.Shop", "jni", library).steady("Shop.up", 1000)
		const up, inC = "main down Java_shop_Shop_down up spin", "main down Java_shop_Shop_down work_in_c"
		javaRequire(t, p, up, inC)
		if paths := harness.SumBy(p, javaPath); paths[up] < 100 || paths[inC] < 100 {
			t.Errorf("the paths are %v", paths)
		}
	})

	t.Run("deep", func(t *testing.T) {
		p := javaStart(t, jdk, classes, quiet, apart+"spin", "shop.Shop", "deep", "299").steady("Shop.deep", 500)
		truth := "main " + strings.Repeat("deep ", 300) + "spin"
		javaRequire(t, p, truth)
		if got := harness.SumBy(p, javaPath)[truth]; got < harness.Total(p)*9/10 {
			t.Errorf("%d of %d stacks have all 300 calls", got, harness.Total(p))
		}
	})

	for name, options := range map[string][]string{
		"interpreted": nil,
		"compiled":    {"-Xcomp", "-XX:TieredStopAtLevel=1", quiet, "-XX:CompileCommand=compileonly,shop.*::*"},
	} {
		t.Run("unloading "+name, func(t *testing.T) {
			r := javaStart(t, jdk, classes, append(options, "-XX:+UseSerialGC", "shop.Shop", "unload")...)
			javaRequirePages(t, r.steady("Shop.unload", 2500))
		})
	}

	t.Run("first samples", func(t *testing.T) {
		r := javaStart(t, jdk, classes, "shop.Shop", "split")
		r.await(600)
		javaRequire(t, r.profile(), "main order price spin", "main order tax spin", "main order ship spin")
	})
	t.Run("two runs", func(t *testing.T) { javaTwoRuns(t, jdk, classes) })
	t.Run("waiting", func(t *testing.T) { javaWaiting(t, jdk, classes) })

	if strings.Contains(testenv.Run(t, filepath.Join(jdk, "bin", "java"), "--version"), "openjdk 2") {
		for name, option := range map[string]string{"interpreted": "-Xint", "compiled": "-XX:CompileThresholdScaling=0.01"} {
			t.Run("virtual threads "+name, func(t *testing.T) {
				javaVirtual(javaStart(t, jdk, classes, option, quiet, apart+"s*", "shop.Shop", "virtual"))
			})
		}
	}

	t.Run("without BPF", func(t *testing.T) {
		r := javaWatch(t, jdk, javaLaunch(t, jdk, classes, "shop.Shop", "split"), "--unwind", "copy")
		p := r.steady("[jit]", 500)
		for _, s := range p.Sample {
			if javaWhole(s) {
				t.Errorf("this counts as whole: %q", harness.Stack(s))
			}
		}
		harness.Contains(t, r.Must("oprof-report", "-l", "pid:"+strconv.Itoa(r.pid)).Stderr, "BPF unwinder", "HotSpot")
	})
}

// javaRequirePages checks that each page that has a name is under the caller that its number says.
func javaRequirePages(t *testing.T, p *profile.Profile) {
	page := regexp.MustCompile(`(even|odd) Page(\d+)\.render(\d+)`)
	var named int64
	for path, samples := range harness.SumBy(p, javaPath) {
		m := page.FindStringSubmatch(path)
		if m == nil {
			continue
		}
		named += samples
		if number, _ := strconv.Atoi(m[2]); m[2] != m[3] || (number%2 == 0) != (m[1] == "even") {
			t.Errorf("%d samples are in %q", samples, path)
		}
	}
	unread := harness.Under(p, "[unread Java method]")
	t.Logf("%d samples have a page's name, and %d of pages that had gone have none", named, unread)
	if named == 0 {
		t.Error("no page has a name")
	}
}

// javaTwoRuns checks that the store gives the same stack IDs to two JVMs.
func javaTwoRuns(t *testing.T, jdk, classes string) {
	other := javaLaunch(t, jdk, classes, "shop.Shop", "split")
	r := javaStart(t, jdk, classes, "shop.Shop", "split")
	r.await(800)
	r.Oprof("dump")
	st, err := store.Open(r.Dir)
	if err != nil {
		t.Fatal(err)
	}
	defer st.Close()
	var shared, all uint64
	mains := func(task *sample.Task) bool { return !task.Waits() && task.Comm == "java" }
	_, err = st.Scan(store.Query{Keep: store.Threads, Tasks: mains}, func(b *sample.Batch) error {
		samples := map[int]map[sample.StackID]uint64{r.pid: {}, other: {}}
		for _, slice := range b.Slices {
			for _, c := range slice.Counts {
				if ofRun := samples[int(b.Tasks[c.Task].PID)]; ofRun != nil {
					ofRun[c.Stack] += c.Samples
				}
			}
		}
		for stack, n := range samples[r.pid] {
			all += n
			if samples[other][stack] > 0 {
				shared += n
			}
		}
		return nil
	})
	t.Logf("%d of %d samples have a stack of the other run", shared, all)
	if err != nil || all == 0 || shared*10 < all*8 {
		t.Errorf("only %d of %d samples have a stack of the other run: %v", shared, all, err)
	}
}

// javaWaiting checks the stacks of threads that began to wait before the daemon started.
func javaWaiting(t *testing.T, jdk, classes string) {
	r := javaWatch(t, jdk, javaLaunch(t, jdk, classes, "shop.Shop", "waits"))
	kinds := map[string]string{"main waits nap": "sleep", "await": "condition", "pay": "lock", "enter": "lock"}
	var found map[string]int64
	t.Cleanup(func() { t.Logf("milliseconds: %v", found) })
	harness.Eventually(t, "each wait has its kind and its whole stack", func() bool {
		r.Oprof("dump")
		if r.Try("oprof-report", "event:wait", "pid:"+strconv.Itoa(r.pid)).Code != 0 {
			return false
		}
		found = harness.SumBy(r.Pprof("event:wait", "pid:"+strconv.Itoa(r.pid)), func(s *profile.Sample) string {
			stack := harness.Stack(s)
			if len(stack) == 0 || strings.HasPrefix(stack[len(stack)-1], "[cut") {
				return "cut"
			}
			// A method reference has a class of its own.
			path := strings.TrimPrefix(javaPath(s), "$Lambda.call ")
			return path + ": " + harness.Label(s, "wait")
		})
		for path, kind := range kinds {
			if found[path+": "+kind] < 200 {
				return false
			}
		}
		return true
	})
}

// javaVirtual checks the stacks of threads that yield all the time, so that their outer frames stay on the heap.
func javaVirtual(r javaRun) {
	r.await(1200)
	var whole, all int64
	for _, s := range r.Pprof("pid:" + strconv.Itoa(r.pid)).Sample {
		if harness.Leaf(s) != "shop.Shop.spin" {
			continue
		}
		all += s.Value[0]
		stack := harness.Stack(s)
		if strings.HasPrefix(stack[len(stack)-1], "[cut") {
			continue
		}
		whole += s.Value[0]
		path := strings.Replace(strings.TrimPrefix(javaPath(s), "$Lambda.run "), " pause", "", 1)
		if path != "requests serve serve serve spin" || !strings.Contains(strings.Join(stack, " "),
			"Continuation.enter jdk.internal.vm.Continuation.enterSpecial jdk.internal.vm.Continuation.run") {
			r.t.Errorf("%d samples are in %q", s.Value[0], stack)
		}
	}
	r.t.Logf("%d of %d stacks are whole", whole, all)
	if all == 0 || whole*100 < all*99 {
		r.t.Errorf("only %d of %d stacks are whole", whole, all)
	}
}
