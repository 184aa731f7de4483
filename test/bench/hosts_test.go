package bench

import (
	"bytes"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

// host is a daemon at its defaults, and perf record -a -g beside it.
type host struct {
	*harness.Session
	b            *testing.B
	daemon, perf int // PIDs
}

// hostUse is what the daemon and its child took during some work.
type hostUse struct {
	length, cpu, perfCPU time.Duration
	peakMB, writtenMB    float64
}

func hostStart(b *testing.B) *host {
	testenv.NeedRoot(b)
	b.ReportMetric(0, "ns/op")
	h := &host{Session: harness.NewSession(b), b: b, perf: costPerf(b).pid}
	h.Start()
	h.daemon = h.Status().PID
	time.Sleep(costScale(12*time.Second, 3*time.Second)) // past the first flush and the first copies of images
	return h
}

func (h *host) writtenMB() float64 {
	proc, err := procfs.NewProc(h.daemon)
	historyCheck(h.b, err)
	counters, err := proc.IO()
	historyCheck(h.b, err)
	return float64(int64(counters.WriteBytes)-counters.CancelledWriteBytes) / 1e6
}

// during measures the daemon from the start of work until it has written what that caused.
func (h *host) during(work func()) (u hostUse) {
	u.cpu, u.perfCPU, u.writtenMB = -costCPU(h.b, h.daemon), -costCPU(h.b, h.perf), -h.writtenMB()
	began, done := time.Now(), make(chan struct{})
	go func() {
		defer close(done)
		work()
		h.Oprof("dump")
	}()
	for running := true; running; {
		select {
		case <-done:
			running = false
		case <-time.After(time.Second):
		}
		_, all := costMemory(h.b, h.daemon)
		u.peakMB = max(u.peakMB, all)
	}
	u.length, u.writtenMB = time.Since(began), u.writtenMB+h.writtenMB()
	u.cpu, u.perfCPU = u.cpu+costCPU(h.b, h.daemon), u.perfCPU+costCPU(h.b, h.perf)
	return u
}

func (h *host) report(u hostUse, cpuTarget, memoryTarget string) {
	costFigure(h.b, 100*u.cpu.Seconds()/u.length.Seconds(), "%core", cpuTarget)
	costFigure(h.b, 100*u.perfCPU.Seconds()/u.length.Seconds(), "perf-%core", fmt.Sprintf("over %.0f s", u.length.Seconds()))
	costFigure(h.b, u.peakMB, "peak-MB", memoryTarget)
	costFigure(h.b, u.writtenMB, "written-MB", "")
	costFigure(h.b, h.cachedMB(), "page-cache-MB", "of the session's files")
}

// cachedMB returns how much of the session's files is in the page cache.
func (h *host) cachedMB() (mb float64) {
	_ = filepath.WalkDir(h.Dir, func(path string, entry fs.DirEntry, _ error) error { // files come and go
		if entry == nil || !entry.Type().IsRegular() {
			return nil
		}
		f, err := os.Open(path)
		if err != nil {
			return nil
		}
		defer f.Close()
		var cached unix.Cachestat_t
		if unix.Cachestat(uint(f.Fd()), &unix.CachestatRange{}, &cached, 0) == nil {
			mb += float64(cached.Cache) * float64(os.Getpagesize()) / 1e6
		}
		return nil
	})
	return mb
}

// reportSealing has the child name and seal the samples, as it does every hour.
func (h *host) reportSealing() {
	u := h.during(func() { h.Oprof("save", "sealed"); time.Sleep(5 * time.Second) })
	costFigure(h.b, u.cpu.Seconds(), "sealing-cpu-s", "")
	costFigure(h.b, u.peakMB, "sealing-peak-MB", "")
}

// BenchmarkHostSteady has one core busy.
func BenchmarkHostSteady(b *testing.B) {
	harness.Start(b, exec.Command(costSpinner.Path(b), "3600000"))
	h := hostStart(b)
	u := h.during(func() { time.Sleep(costScale(time.Minute, 20*time.Second)) })
	h.report(u, "target: 0.035", "target: 32")
	costFigure(b, float64(u.cpu)/float64(u.perfCPU), "times-perf", "target: 4")
}

// BenchmarkHostShortProcesses runs 400 processes of 15 ms, one after another.
func BenchmarkHostShortProcesses(b *testing.B) {
	const processes = 400
	command := exec.Command(costRepeat.Path(b), strconv.Itoa(processes), costSpinner.Path(b), "15")
	u := hostStart(b).during(func() { harness.Must(b, command) })
	costFigure(b, 1000*u.cpu.Seconds()/processes, "ms/process", "target: 0.1")
	costFigure(b, 1000*u.perfCPU.Seconds()/processes, "perf-ms/process", "")
}

// BenchmarkHostBuild compiles, links and runs C++ beside a Go build and its tests from an empty cache.
func BenchmarkHostBuild(b *testing.B) {
	const script = `
		(for i in $(seq 1000); do g++ -O2 -g -DBUILD=$i -Wl,--defsym=build$i=0 -shared -fPIC -o compiled.so "$0" &&
			cc -O1 -g -DSPIN=spin$i -o spin "$1" && ./spin 40; done) &
		while :; do
			GOCACHE=$(mktemp -d -p "$PWD") go test -short bufio bytes errors sort strconv strings encoding/... text/... >/dev/null
		done`
	source := func(path ...string) string { return testenv.Source(append([]string{"test", "workloads"}, path...)...) }
	testenv.NeedTool(b, "g++")
	h := hostStart(b)
	h.report(h.during(func() {
		h.Try("/usr/bin/timeout", costScale("180", "45"), "sh", "-c", script, source("cost", "compiled.cc"), source("names", "spin.c"))
	}), "target: 0.5", "target: 64")
	h.reportSealing()
}

// testBinaries writes distinct static programs, runs each for 40 ms and deletes it.
type testBinaries struct {
	*host
	program   []byte
	functions map[string]string // by path
}

const hostFunction = "spin_00000"

func hostTestBinaries(b *testing.B) *testBinaries {
	program, err := os.ReadFile(workloads.Program{
		Name: "spin", Source: "names/spin.c", Flags: []string{"-O1", "-g", "-static", "-Wl,--build-id", "-DSPIN=" + hostFunction},
	}.Path(b))
	historyCheck(b, err)
	return &testBinaries{hostStart(b), program, map[string]string{}}
}

func (t *testBinaries) run() {
	name := fmt.Sprintf("spin_%05d", len(t.functions))
	path := filepath.Join(t.Work, name)
	t.functions[path] = name
	historyCheck(t.b, os.WriteFile(path, bytes.ReplaceAll(t.program, []byte(hostFunction), []byte(name)), 0o755))
	harness.Must(t.b, exec.Command(path, "40"))
	historyCheck(t.b, os.Remove(path))
}

// named returns the percentage of their samples in user mode whose functions all have their own names.
func (t *testBinaries) named() float64 {
	p := t.Pprof("exe:" + t.Work + "/spin_*")
	inProgram := func(s *profile.Sample) bool {
		return s.Location[0].Mapping != nil && t.functions[s.Location[0].Mapping.File] != ""
	}
	named := harness.Count(p, func(s *profile.Sample) bool {
		wrong := func(name string) bool { // an address, or another program's function
			return strings.HasPrefix(name, "spin_") && name != t.functions[harness.Label(s, "exe")]
		}
		return inProgram(s) && !slices.ContainsFunc(harness.Stack(s), wrong)
	})
	return 100 * float64(named) / float64(harness.Count(p, inProgram))
}

// BenchmarkHostTestBinaries runs thousands of distinct programs, one after another.
func BenchmarkHostTestBinaries(b *testing.B) {
	t := hostTestBinaries(b)
	t.report(t.during(func() {
		for range costScale(3000, 400) {
			t.run()
		}
	}), "", "target: 64")
	costFigure(b, t.named(), "named-%", "target: 95")
	t.reportSealing()
}

var churnFor = flag.Duration("churn", 3*time.Minute, "how long BenchmarkHostChurn runs")

// BenchmarkHostChurn starts test binaries, interpreters and compilers in turn, and follows the daemon's size.
func BenchmarkHostChurn(b *testing.B) {
	const stages = 6
	t := hostTestBinaries(b)
	others := [][]string{
		{testenv.NeedTool(b, "/usr/bin/python3"), "-c", "sum(range(1000000))"},
		{testenv.NeedTool(b, "node"), "-e", "for (let i = 0; i < 1e7; i++);"},
		{testenv.NeedTool(b, "cc"), "-O2", "-o", "/dev/null", testenv.Source("test", "workloads", "names", "spin.c")},
		{testenv.NeedTool(b, "java"), "-version"},
	}
	for stage := range stages {
		var memory, descriptors []float64
		for end := time.Now().Add(*churnFor / stages); time.Now().Before(end); {
			for range 4 {
				t.run()
			}
			other := others[len(memory)%len(others)]
			harness.Must(b, exec.Command(other[0], other[1:]...))
			time.Sleep(4 * time.Second)
			_, all := costMemory(b, t.daemon)
			open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", t.daemon))
			historyCheck(b, err)
			memory, descriptors = append(memory, all), append(descriptors, float64(len(open)))
		}
		_, mb, _ := gapQuartiles(memory)
		_, open, _ := gapQuartiles(descriptors)
		costFigure(b, mb, fmt.Sprintf("MB-%d", stage+1), fmt.Sprintf("target: flat; %.0f descriptors; medians", open))
	}
	costFigure(b, t.named(), "named-%", "target: 100")
	costFigure(b, float64(t.CheckLedger().Lost), "lost", "target: 0")
}

// BenchmarkHostRedeploys runs versions of a C++ program of over 100 MB, each copied over the last.
func BenchmarkHostRedeploys(b *testing.B) {
	const deploys = 5
	objects := namesLargeObjects(b)
	spin := testenv.Compile(b, "cc", "spin.o", "-c", "-O2", "-g", "-DSPIN="+hostFunction, testenv.Source("test", "workloads", "names", "spin.c"))
	program, err := os.ReadFile(testenv.Compile(b, "g++", "large", append(objects, spin, "-fuse-ld=gold", "-Wl,--build-id")...))
	historyCheck(b, err)
	h := hostStart(b)
	path := filepath.Join(h.Work, "service")
	u := h.during(func() {
		for i := range deploys {
			historyCheck(b, os.WriteFile(path, bytes.ReplaceAll(program, []byte(hostFunction), fmt.Appendf(nil, "spin_%05d", i)), 0o755))
			harness.Must(b, exec.Command(path, "4000"))
		}
		historyCheck(b, os.Remove(path))
	})
	h.report(u, "", "")
	costFigure(b, 100*u.writtenMB/deploys/(float64(len(program))/1e6), "MB/100MB", "target: 25")
	costFigure(b, u.cpu.Seconds()/deploys, "cpu-s/deploy", fmt.Sprintf("of %d MB", len(program)/1e6))
	p := h.Pprof("exe:" + path)
	for i := range deploys {
		if harness.Under(p, fmt.Sprintf("spin_%05d", i)) < 300 || harness.Under(p, "stir") == 0 {
			b.Errorf("version %d, or its inlined function, has lost its name: %v", i, harness.ByLeaf(p))
		}
	}
	h.reportSealing()
}

// BenchmarkHostRuntimes has a Python, a Java and a Node service, each busy for part of the time.
func BenchmarkHostRuntimes(b *testing.B) {
	source := filepath.Join(b.TempDir(), "Service.java")
	historyCheck(b, os.WriteFile(source, []byte(`class Service {
		static int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
		public static void main(String[] args) throws Exception { for (;;) Thread.sleep(5 + fib(30) % 2); }
	}`), 0o644))
	harness.Start(b, exec.Command(testenv.NeedTool(b, "java"), source))
	harness.Start(b, exec.Command(testenv.NeedTool(b, "node"), "-e",
		"const fib = n => n < 2 ? n : fib(n - 1) + fib(n - 2); setInterval(() => fib(28), 10)"))
	harness.Start(b, exec.Command(testenv.NeedTool(b, "/usr/bin/python3"), "-c",
		"import time\ndef fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)\nwhile fib(22): time.sleep(0.005)"))
	h := hostStart(b)
	h.report(h.during(func() { time.Sleep(costScale(time.Minute, 20*time.Second)) }), "", "")
}
