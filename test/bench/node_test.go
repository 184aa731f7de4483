package bench

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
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
)

func nodeNested() string { return testenv.Source("test", "workloads", "node", "nested.js") }

func eachNode(b *testing.B, run func(b *testing.B, node string)) {
	testenv.NeedRoot(b)
	nodes := testenv.Nodes(b)
	for _, version := range slices.Sorted(maps.Keys(nodes)) {
		b.Run(version, func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			run(b, nodes[version])
		})
	}
}

// BenchmarkNodeGap is BenchmarkGap for a stack of 30 JavaScript frames, besides Node's own.
func BenchmarkNodeGap(b *testing.B) {
	addon := testenv.Compile(b, "cc", "gaps.node", "-O2", "-shared", "-fPIC", "-DOUTERMOST=watch",
		"-Dmain=napi_register_module_v1", testenv.Source("test", "workloads", "stacks", "gaps.c"))
	eachNode(b, func(b *testing.B, node string) {
		bare := gapStart(b, "perf", testenv.NeedTool(b, "perf"), "-N", "-B", "-o", "perf.data")
		s := gapStartCommand(b, []string{node, nodeNested(), addon}, "node", "oprof", "--unwind", "bpf")
		s.spin(b, 3000) // for its unwind table
		begun := time.Now().Truncate(time.Second).Add(time.Second)
		time.Sleep(time.Until(begun))
		var ratios []float64
		for range costScale(100, 30) {
			before := bare.spin(b, 20)
			ratios = append(ratios, s.spin(b, 20)/before)
		}
		_ = s.in.Close()
		s.process.Result().Fails(b, 0)
		_, ratio, _ := gapQuartiles(ratios)
		costFigure(b, ratio, "bpf/perf", "at most 1.6")
		p := s.session.Pprof("--since", begun.Format(time.RFC3339))
		if named, all := harness.Under(p, "level_29"), harness.Under(p, "watch"); all == 0 || named < all*99/100 {
			b.Fatalf("only %d of %d measured stacks have the JavaScript frames", named, all)
		}
	})
}

// BenchmarkNodeDaemon compares what the daemon spends on a busy Node process with
// what it spends on a native one.
func BenchmarkNodeDaemon(b *testing.B) {
	const warmUp = 5 * time.Second
	length := costScale(60*time.Second, 10*time.Second) // whole flushes
	measure := func(b *testing.B, cmd *exec.Cmd) (share, megabytes float64, p *profile.Profile) {
		busy := harness.Start(b, cmd)
		defer func() { _ = busy.Kill() }()
		s := harness.NewSession(b)
		s.Start()
		defer s.Oprof("shutdown")
		daemon := s.Status().PID
		time.Sleep(warmUp)
		s.Oprof("dump")
		time.Sleep(warmUp)
		before := costCPU(b, daemon)
		time.Sleep(length)
		share = 100 * (costCPU(b, daemon) - before).Seconds() / length.Seconds()
		_, megabytes = costMemory(b, daemon)
		return share, megabytes, s.Pprof("pid:" + strconv.Itoa(cmd.Process.Pid))
	}
	testenv.NeedRoot(b)
	native, nativeMemory, _ := measure(b, exec.Command(costSpinner.Path(b), "3600000"))
	b.Logf("native code: %.3f%% of a core, %.1f MB", native, nativeMemory)
	eachNode(b, func(b *testing.B, node string) {
		share, memory, p := measure(b, exec.Command(node, nodeNested()))
		costFigure(b, share-native, "more-%core", "at most 0.1")
		costFigure(b, memory-nativeMemory, "more-MB", "under 10")
		if named := harness.Under(p, "level_29"); named <= harness.Total(p)/2 {
			b.Fatalf("only %d of %d stacks have the JavaScript frames", named, harness.Total(p))
		}
	})
}

// BenchmarkNodeAgreesWithCPUProf has both profilers watch the TypeScript compiler compile
// its own library. OPROF_TEST_TSC is the path of its tsc.js, from "npm install typescript@5".
func BenchmarkNodeAgreesWithCPUProf(b *testing.B) {
	tsc := os.Getenv("OPROF_TEST_TSC")
	if tsc == "" {
		b.Skip("OPROF_TEST_TSC is not set")
	}
	eachNode(b, func(b *testing.B, node string) {
		s := harness.NewSession(b)
		s.Oprof("record", "-F", "1999", "--", node, "--cpu-prof", "--cpu-prof-name=v8.json", tsc,
			"--allowJs", "--noResolve", "--target", "es2022", "--outDir", "out", filepath.Join(filepath.Dir(tsc), "typescript.js"))
		p := s.Pprof()
		whole := harness.Count(p, func(s *profile.Sample) bool {
			stack := harness.Stack(s)
			return !strings.HasPrefix(stack[len(stack)-1], "[cut: ")
		})
		costFigure(b, 100*float64(whole)/float64(harness.Total(p)), "%whole", "at least 97")

		nodeCompare(b, harness.SumBy(p, nodeSelf), nodeCPUProf(b, filepath.Join(s.Work, "v8.json")))
	})
}

func nodeCompare(b *testing.B, ours, theirs map[string]int64) {
	ourOrder, theirOrder := nodeHottest(ours), nodeHottest(theirs)
	var inTen, inTwenty, gap float64
	for _, name := range theirOrder[:10] {
		rank, our, their := slices.Index(ourOrder, name), nodeShare(ours, name), nodeShare(theirs, name)
		fmt.Printf("    %-44s --cpu-prof %.2f%%, oprof %.2f%% (rank %d)\n", name, their, our, rank+1)
		gap = max(gap, math.Abs(our-their))
		if rank >= 0 && rank < 10 {
			inTen++
		}
		if rank >= 0 && rank < 20 {
			inTwenty++
		}
	}
	costFigure(b, inTen, "of-their-10-in-our-10", "all, but for noise")
	costFigure(b, inTwenty, "of-their-10-in-our-20", "all")
	costFigure(b, gap, "points-apart", "the largest difference among those")
}

// nodeSelf returns the function that V8's profiler would charge: it has no native
// frames, and keeps the collector's time apart.
func nodeSelf(s *profile.Sample) string {
	for _, l := range s.Location {
		switch f := l.Line[0].Function; {
		case strings.HasSuffix(f.Filename, "tsc.js"):
			return f.Name
		case strings.HasPrefix(f.Filename, "node:"), strings.Contains(f.Name, "Heap::CollectGarbage"):
			return ""
		}
	}
	return ""
}

func nodeCPUProf(b *testing.B, path string) map[string]int64 {
	var p struct {
		Nodes []struct {
			CallFrame struct{ FunctionName, URL string }
			HitCount  int64
		}
	}
	data, err := os.ReadFile(path)
	if err = cmp.Or(err, json.Unmarshal(data, &p)); err != nil {
		b.Fatal(err)
	}
	hits := map[string]int64{}
	for _, n := range p.Nodes {
		if strings.HasSuffix(n.CallFrame.URL, "tsc.js") {
			hits[n.CallFrame.FunctionName] += n.HitCount
		}
	}
	return hits
}

func nodeShare(samples map[string]int64, name string) float64 {
	var all int64
	for _, n := range samples {
		all += n
	}
	return 100 * float64(samples[name]) / float64(all)
}

func nodeHottest(samples map[string]int64) []string {
	delete(samples, "")
	delete(samples, "(anonymous)")
	return slices.SortedFunc(maps.Keys(samples), func(a, b string) int { return cmp.Compare(samples[b], samples[a]) })
}
