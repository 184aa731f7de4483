package bench

import (
	"fmt"
	"io"
	"maps"
	"math"
	"net"
	"net/http"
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
)

func pythonWorkload(name string) string { return testenv.Source("test", "workloads", "python", name) }

// BenchmarkPythonGap is BenchmarkGap for a stack of 30 Python frames, and the
// native ones of the interpreter and of ctypes.
func BenchmarkPythonGap(b *testing.B) {
	testenv.NeedRoot(b)
	library := testenv.Compile(b, "cc", "gaps.so", "-O2", "-shared", "-fPIC", "-DOUTERMOST=watch",
		testenv.Source("test", "workloads", "stacks", "gaps.c"))
	pythons := testenv.Pythons(b)
	b.ReportMetric(0, "ns/op")
	bare := gapStart(b, "perf", testenv.NeedTool(b, "perf"), "-N", "-B", "-o", "perf.data")
	for _, version := range slices.Sorted(maps.Keys(pythons)) {
		s := gapStartCommand(b, []string{pythons[version], pythonWorkload("nested.py"), library}, version, "oprof", "--unwind", "bpf")
		s.spin(b, 400)
		var ratios []float64
		for range costScale(100, 30) {
			before := bare.spin(b, 20)
			ratios = append(ratios, s.spin(b, 20)/before)
		}
		_ = s.in.Close()
		s.process.Result().Fails(b, 0)
		_, ratio, _ := gapQuartiles(ratios)
		costFigure(b, ratio, version+"-bpf/perf", "at most 1.6")
		if p := s.session.Pprof(); harness.Under(p, "level_29") < harness.Total(p)*7/10 {
			b.Fatalf("only %d of %d stacks have the Python frames", harness.Under(p, "level_29"), harness.Total(p))
		}
	}
}

// BenchmarkPythonDaemon compares what the daemon spends on a busy Python process
// with what it spends on a native one, and with py-spy.
func BenchmarkPythonDaemon(b *testing.B) {
	testenv.NeedRoot(b)
	python, spy := testenv.NeedTool(b, testenv.SystemPython), testenv.NeedTool(b, "py-spy")
	b.ReportMetric(0, "ns/op")
	s := harness.NewSession(b)
	s.Start()
	daemon, length := s.Status().PID, costScale(30*time.Second, 10*time.Second)
	share := func(pid int) float64 {
		before := costCPU(b, pid)
		time.Sleep(length)
		return 100 * (costCPU(b, pid) - before).Seconds() / length.Seconds()
	}
	settle := func() { time.Sleep(costScale(12*time.Second, 3*time.Second)) }

	busy := harness.Start(b, exec.Command(costSpinner.Path(b), "3600000"))
	settle()
	native := share(daemon)
	_ = busy.Kill()
	busy = harness.Start(b, exec.Command(python, pythonWorkload("nested.py")))
	settle()
	ours := share(daemon)
	costFigure(b, native, "native-%core", "")
	costFigure(b, ours-native, "python-more-%core", "at most 0.05")

	peer := harness.Start(b, exec.Command(spy, "record", "--nonblocking", "--rate", "99", "--format", "raw",
		"--output", filepath.Join(b.TempDir(), "spy"), "--pid", strconv.Itoa(busy.Pid)))
	time.Sleep(time.Second)
	theirs := share(peer.Pid)
	costFigure(b, ours/theirs, "daemon/py-spy", fmt.Sprintf("at most 0.1; py-spy takes %.2f%% of a core", theirs))
	_, _ = peer.Kill(), busy.Kill()

	const processes = 100
	s.Oprof("dump")
	_, before := costMemory(b, daemon)
	for range processes {
		cmd := exec.Command(python, "-S", pythonWorkload("work.py"), "brief", "ready")
		_, _ = cmd.StdinPipe() // on which it then waits
		ready, _ := cmd.StdoutPipe()
		harness.Start(b, cmd)
		_, _ = ready.Read(make([]byte, 1))
	}
	s.Oprof("dump")
	_, after := costMemory(b, daemon)
	costFigure(b, 1000*(after-before)/processes, "KB/process", "under 100")
}

// BenchmarkPythonAgreesWithPySpy compares the shares of some functions in real work.
func BenchmarkPythonAgreesWithPySpy(b *testing.B) {
	testenv.NeedRoot(b)
	python := testenv.NeedTool(b, testenv.SystemPython)
	if exec.Command(python, "-c", "import flask, numpy").Run() != nil {
		testenv.Missing(b, "python3-flask or python3-numpy is not installed")
	}
	b.ReportMetric(0, "ns/op")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	socket, _ := listener.(*net.TCPListener).File()
	defer listener.Close()
	server := exec.Command(testenv.NeedTool(b, "gunicorn"), "--workers=2", "--bind=fd://3", "--pythonpath", pythonWorkload(""), "shop:app")
	server.ExtraFiles, server.Env = []*os.File{socket}, append(os.Environ(), "PYTHONDONTWRITEBYTECODE=1")
	pythonCompare(b, "gunicorn", server, func() {
		if response, err := http.Get("http://" + listener.Addr().String()); err == nil {
			_, _ = io.Copy(io.Discard, response.Body)
			_ = response.Body.Close()
		}
	}, "load_items", "validate_name", "render_items")

	numpy := exec.Command(python, pythonWorkload("shop.py"))
	numpy.Env = append(os.Environ(), "OPENBLAS_NUM_THREADS=1")
	pythonCompare(b, "numpy", numpy, func() { time.Sleep(100 * time.Millisecond) }, "multiply", "sort", "transform")
}

// pythonCompare has both profilers watch a command while load is called again and again.
func pythonCompare(b *testing.B, name string, cmd *exec.Cmd, load func(), functions ...string) {
	s := harness.NewSession(b)
	s.Start("-F", "499")
	process := harness.Start(b, cmd)
	run := func(d time.Duration) {
		for end := time.Now().Add(d); time.Now().Before(end); {
			load()
		}
	}
	run(3 * time.Second)
	s.Oprof("reset")
	seconds, output := costScale(15, 5), filepath.Join(b.TempDir(), "spy")
	spy := harness.Start(b, exec.Command(testenv.NeedTool(b, "py-spy"), "record", "--nonblocking", "--subprocesses", "--rate", "251",
		"--duration", strconv.Itoa(seconds), "--format", "raw", "--output", output, "--pid", strconv.Itoa(process.Pid)))
	run(time.Duration(seconds) * time.Second)
	spy.Result().Fails(b, 0)
	s.Oprof("shutdown")
	selectors := []string{"pid:" + strconv.Itoa(process.Pid)}
	for _, child := range costChildren(process.Pid) {
		selectors[0] += "," + strconv.Itoa(child)
	}
	_ = process.Signal(os.Interrupt)
	process.Result()

	folded, err := os.ReadFile(output)
	if err != nil {
		b.Fatal(err)
	}
	p := s.Pprof(selectors...)
	var ours, theirs []float64
	var ourSum, theirSum float64
	for _, function := range functions {
		var seen float64
		for line := range strings.Lines(string(folded)) {
			if strings.Contains(line, ";"+function+" (shop.py") {
				n, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
				seen += n
			}
		}
		ours, theirs = append(ours, float64(harness.Under(p, function))), append(theirs, seen)
		ourSum, theirSum = ourSum+ours[len(ours)-1], theirSum+seen
	}
	var apart float64
	for i, function := range functions {
		b.Logf("%s: %.1f%%, and for py-spy %.1f%%", function, 100*ours[i]/ourSum, 100*theirs[i]/theirSum)
		apart = max(apart, 100*math.Abs(ours[i]/ourSum-theirs[i]/theirSum))
	}
	whole := harness.Count(p, func(s *profile.Sample) bool {
		stack := harness.Stack(s)
		return !strings.HasPrefix(stack[len(stack)-1], "[cut: ")
	})
	costFigure(b, apart, name+"-points-from-py-spy", "")
	costFigure(b, 100*float64(whole)/float64(harness.Total(p)), name+"-whole-%", "at least 99")
}
