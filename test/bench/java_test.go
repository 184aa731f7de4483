package bench

import (
	"archive/zip"
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"oprof/internal/sample"
	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

func javaEach(b *testing.B, run func(b *testing.B, jdk string)) {
	testenv.NeedRoot(b)
	for _, jdk := range workloads.JDKs(b) {
		b.Run(strings.ReplaceAll(jdk, "/", "_"), func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			run(b, jdk)
		})
	}
}

// javaSources unpacks a module of a JDK's own sources, and returns javac's arguments for it.
func javaSources(b *testing.B, jdk string) []string {
	module, dir := costScale("java.xml", "java.naming"), b.TempDir()
	archive, err := zip.OpenReader(filepath.Join(jdk, "lib", "src.zip"))
	if err != nil {
		testenv.Missing(b, "the JDK's sources, which Debian has in openjdk-17-source: %v", err)
	}
	defer archive.Close()
	sources, err := fs.Sub(archive, module)
	if err != nil || os.CopyFS(dir, sources) != nil {
		b.Fatalf("cannot unpack %s of %s", module, jdk)
	}
	args := []string{"-nowarn", "--patch-module", module + "=" + dir, "-d", b.TempDir()}
	for _, f := range archive.File {
		name, ok := strings.CutPrefix(f.Name, module+"/")
		if ok && strings.HasSuffix(name, ".java") && name != "module-info.java" {
			args = append(args, filepath.Join(dir, name))
		}
	}
	return args
}

// javaTop returns the functions with the most samples.
func javaTop(samples map[string]int64, n int) []string {
	names := slices.SortedFunc(maps.Keys(samples), func(a, b string) int { return cmp.Compare(samples[b], samples[a]) })
	return names[:min(n, len(names))]
}

// javaLeaf returns the method that Flight Recorder would charge: it sees neither
// page faults nor interrupts, and leaves out stubs and native code.
func javaLeaf(s *profile.Sample) string {
	for _, location := range s.Location {
		if location.Mapping != nil && location.Mapping.File == sample.KernelPath {
			continue
		}
		if len(location.Line) > 0 && strings.HasSuffix(location.Line[0].Function.Filename, ".java") {
			return location.Line[0].Function.Name
		}
		break
	}
	return ""
}

// javaRecording has Flight Recorder sample as often as it can, since javac's hottest methods lie close together.
const javaRecording = `<configuration version="2.0"><event name="jdk.ExecutionSample">
<setting name="enabled">true</setting><setting name="period">1 ms</setting></event></configuration>`

// BenchmarkJavaCompiler profiles one run of javac with both oprof and Flight
// Recorder. Both are given DebugNonSafepoints, without which the latter guesses.
func BenchmarkJavaCompiler(b *testing.B) {
	javaEach(b, func(b *testing.B, jdk string) {
		s := harness.NewSession(b)
		if err := os.WriteFile(filepath.Join(s.Work, "often.jfc"), []byte(javaRecording), 0o644); err != nil {
			b.Fatal(err)
		}
		s.Oprof(slices.Concat([]string{
			"record", "--waiting=false", "--", jdk + "/bin/javac",
			"-J-XX:+UnlockDiagnosticVMOptions", "-J-XX:+DebugNonSafepoints",
			"-J-XX:StartFlightRecording=filename=run.jfr,settings=./often.jfc",
		}, javaSources(b, jdk))...)
		p := s.Pprof()
		cut := harness.Count(p, func(s *profile.Sample) bool {
			return slices.ContainsFunc(harness.Stack(s), func(name string) bool { return strings.HasPrefix(name, "[cut: ") })
		})
		costFigure(b, 100-100*float64(cut)/float64(harness.Total(p)), "whole-%", "target: at least 97")
		costFigure(b, 100*float64(harness.Under(p, "[unread Java method]"))/float64(harness.Total(p)), "unread-%", "")

		ours := harness.SumBy(p, javaLeaf)
		delete(ours, "")
		events := s.Must(jdk+"/bin/jfr", "print", "--events", "jdk.ExecutionSample", "--stack-depth", "1", "run.jfr").Stdout
		theirs := map[string]int64{}
		var ourTotal, theirTotal, common, gap float64
		for _, m := range regexp.MustCompile(`stackTrace = \[\s+([^\s(]+)\(`).FindAllStringSubmatch(events, -1) {
			theirs[m[1]]++
			theirTotal++
		}
		for _, n := range ours {
			ourTotal += float64(n)
		}
		for _, name := range javaTop(theirs, 10) {
			our, their := 100*float64(ours[name])/ourTotal, 100*float64(theirs[name])/theirTotal
			fmt.Printf("    %5.1f%% %5.1f%% in JFR  %s\n", our, their, name)
			gap = max(gap, our-their, their-our)
			if slices.Contains(javaTop(ours, 10), name) {
				common++
			}
		}
		costFigure(b, common, "of-hottest-ten", fmt.Sprintf("of %.0f samples in JFR", theirTotal))
		costFigure(b, gap, "largest-gap-points", "")
	})
}

// BenchmarkJavaCost watches a JVM that was there first, with 30 Java frames on its stack,
// and then a native program. Each has a daemon of its own at 99 Hz.
func BenchmarkJavaCost(b *testing.B) {
	classes, length := workloads.Shop(b), costScale(30*time.Second, 10*time.Second)
	watch := func(b *testing.B, cmd *exec.Cmd) (whole, core, memory float64) {
		workload := harness.Start(b, cmd)
		time.Sleep(2 * time.Second)
		s := harness.NewSession(b)
		s.Start("--waiting=false", "-F", "99", "--image", cmd.Path)
		pid := s.Status().PID
		time.Sleep(length / 3)
		before, start := costCPU(b, pid), time.Now()
		time.Sleep(length)
		core = 100 * float64(costCPU(b, pid)-before) / float64(time.Since(start))
		_, memory = costMemory(b, pid)
		p := s.Pprof("pid:" + strconv.Itoa(workload.Pid))
		s.Oprof("shutdown")
		_ = workload.Kill() // it is waited for at the end
		return 100 * float64(harness.Under(p, "JavaMain")) / float64(harness.Total(p)), core, memory
	}
	_, nativeCore, nativeMemory := watch(b, exec.Command(costSpinner.Path(b), "600000"))
	javaEach(b, func(b *testing.B, jdk string) {
		whole, core, memory := watch(b, exec.Command(jdk+"/bin/java", "-cp", classes, "shop.Shop", "deep", "600000", "27"))
		costFigure(b, whole, "whole-%", "from the daemon's start; target: at least 99")
		costFigure(b, core-nativeCore, "more-%-of-a-core", "target: at most 0.1")
		costFigure(b, memory-nativeMemory, "more-memory", "target: under 10 MB")
	})
}

// BenchmarkJavaSample compares what a sample takes from a thread with 30 Java frames,
// with BPF and with no stack, by how much less work it does in a second of CPU time.
func BenchmarkJavaSample(b *testing.B) {
	const rate = 20000
	classes := workloads.Shop(b)
	javaEach(b, func(b *testing.B, jdk string) {
		fastest := func(settings ...string) float64 {
			s := harness.NewSession(b)
			command := []string{
				"--", jdk + "/bin/java", "-XX:MaxInlineLevel=0", "-XX:MaxRecursiveInlineLevel=0",
				"-XX:CompileThresholdScaling=0.01",
				"-cp", classes, "shop.Shop", "timed", "0", "27",
			}
			r := s.Must("oprof", slices.Concat([]string{"record", "--waiting=false"}, settings, command)...)
			return costPrinted(b, r).Seconds()
		}
		often := strconv.Itoa(rate)
		rest, bare, java := fastest("-F", "50"), fastest("-F", often, "--callgraph", "0"), fastest("-F", often)
		perSample := func(took float64) float64 { return 1e6 * (1 - rest/took) / rate }
		costFigure(b, perSample(bare), "bare-µs", "")
		costFigure(b, perSample(java), "java-µs", "")
		costFigure(b, perSample(java)/perSample(bare), "java/bare", "target: at most 1.6")
	})
}
