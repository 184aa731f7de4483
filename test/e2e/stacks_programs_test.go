package e2e

import (
	"debug/elf"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

// stacksRunAll runs commands one after another under the daemons, and checks
// each one's samples under each.
func stacksRunAll(t *testing.T, commands [][]string, frequencies []int, check func(t *testing.T, samples []stacksSample, due int64)) {
	var programs []string
	for _, command := range commands {
		programs = append(programs, command[0])
	}
	daemons := stacksDaemons(t, programs, frequencies...)
	var (
		pids    []string
		results []harness.Result
	)
	for _, command := range commands {
		process := harness.Start(t, exec.Command(command[0], command[1:]...))
		result := process.Result()
		if result.Code != 0 {
			t.Fatalf("%s: %+v", command, result)
		}
		pids, results = append(pids, strconv.Itoa(process.Pid)), append(results, result)
	}
	for _, d := range daemons {
		samples := stacksOf(d.Pprof("tgid:" + strings.Join(pids, ",")))
		for i, command := range commands {
			t.Run(d.name+"/"+filepath.Base(command[0]), func(t *testing.T) {
				check(t, stacksWhere(samples, func(s stacksSample) bool { return s.pid == pids[i] }), int64(results[i].CPU.Seconds()*d.frequency))
			})
		}
	}
}

func stacksCC1Plus(t *testing.T) string {
	return strings.TrimSpace(testenv.Run(t, "g++", "-print-prog-name=cc1plus"))
}

func stacksCompiler(t *testing.T) []string {
	source := filepath.Join(t.TempDir(), "search.ii")
	testenv.Run(t, "g++", "-E", "-o", source, testenv.Source("test", "workloads", "stacks", "search.cc"))
	return []string{stacksCC1Plus(t), "-quiet", "-fpreprocessed", "-O2", source, "-o", os.DevNull}
}

const stacksPython = "import argparse, asyncio, json\nfor i in range(100000): json.loads(json.dumps({'a': [i, 2.5, 'x']}))"

// TestStacksOfDistributionPrograms counts from each process's first sample.
func TestStacksOfDistributionPrograms(t *testing.T) {
	testenv.NeedRoot(t)
	const index = `create table t(a, b);
		with recursive c(x) as (select 1 union all select x + 1 from c where x < 400000)
		insert into t select random(), hex(randomblob(8)) from c; create index i on t(b);`
	goProgram := workloads.GoShapes.Path(t)
	stacksRunAll(t, [][]string{
		stacksCompiler(t),
		{testenv.NeedTool(t, "sqlite3"), ":memory:", index},
		{testenv.NeedTool(t, "xz"), "--stdout", "-3", goProgram},
		{testenv.NeedTool(t, "/usr/bin/python3"), "-c", stacksPython},
		{goProgram, "200", "garbage", "clock", "plain"},
	}, []int{99, 999}, func(t *testing.T, samples []stacksSample, due int64) {
		stacksRequire(t, "whole", samples, due/2, 99, stacksSample.whole)
	})
}

// TestStacksThroughJITs also covers a 100 MB binary, which node is.
func TestStacksThroughJITs(t *testing.T) {
	testenv.NeedRoot(t)
	const script = `function parse(text) { return JSON.parse(text).length }
		function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2) }
		const text = JSON.stringify(Array(200).fill({a: 1}))
		while (process.cpuUsage().user < 800e3) { for (let i = 0; i < 200; i++) parse(text); fib(25) }`
	stacksRunAll(t, [][]string{
		{testenv.NeedTool(t, "node"), "-e", script},
		{testenv.NeedTool(t, "java"), "-XX:+PreserveFramePointer", "-XX:-UsePerfData", testenv.Source("test", "workloads", "stacks", "Squeeze.java")},
	}, []int{999}, func(t *testing.T, samples []stacksSample, due int64) {
		// The runtimes' own stubs keep no frame pointer for a few instructions.
		stacksRequire(t, "whole", samples, due/2, 95, stacksSample.whole)
		generated := func(f stacksFrame) bool {
			return f.image == "[jit]" || f.image == "[eval]" || strings.HasSuffix(f.image, ".java")
		}
		between := stacksCount(samples, func(s stacksSample) bool {
			return s.whole() && slices.IndexFunc(s.user, generated) > 0
		})
		if between < due/20 {
			t.Errorf("%d of %d samples have native frames on both sides of generated ones", between, due)
		}
	})
}

func TestStacksOfShortProcesses(t *testing.T) {
	testenv.NeedRoot(t)
	program, processes := workloads.Shapes.Path(t), 200
	if os.Getenv(workloads.PrebuiltEnv) != "" {
		processes = 50
	}
	daemons := stacksDaemons(t, []string{program}, 99, 999)
	var seconds float64
	for range processes {
		seconds += harness.Must(t, exec.Command(program, "14", "plain")).CPU.Seconds()
	}
	for _, d := range daemons {
		t.Run(d.name, func(t *testing.T) {
			p := d.Pprof(program)
			stacksRequire(t, "whole", stacksOf(p), int64(processes)/4, 99, stacksSample.whole)
			if ledger := d.CheckLedger(); ledger.Lost != 0 {
				t.Errorf("samples were lost: %+v", ledger)
			}
			// A little of each process's time goes before its exec. An emulator misses ticks.
			due, got := seconds*d.frequency, float64(harness.Total(p))
			if t.Logf("%.0f samples of %.0f due", got, due); got < 0.9*due-3*math.Sqrt(due) && os.Getenv(workloads.PrebuiltEnv) == "" {
				t.Errorf("%.0f samples for %.2f s of CPU time; want about %.0f", got, seconds, due)
			}
		})
	}
}

// stacksRecord records a shell script and returns the samples by program.
func stacksRecord(s *harness.Session, script string, settings ...string) (map[string][]stacksSample, harness.Result) {
	result := s.Must("oprof", slices.Concat([]string{"record", "-e", "cpu-clock", stacksWaiting()}, settings, []string{"--", "/bin/sh", "-ec", script})...)
	byProgram := map[string][]stacksSample{}
	for _, sample := range stacksOf(s.Pprof()) {
		byProgram[filepath.Base(sample.exe)] = append(byProgram[filepath.Base(sample.exe)], sample)
	}
	return byProgram, result
}

func TestStacksWithoutPrivileges(t *testing.T) {
	if harness.Paranoid(t) > 2 {
		testenv.Missing(t, "kernel.perf_event_paranoid forbids sampling without privileges")
	}
	script := fmt.Sprintf("%s 100 plain calls signals; %s 100 clock garbage", workloads.Shapes.Path(t), workloads.GoShapes.Path(t))
	samples, _ := stacksRecord(harness.NewUserSession(t), script)
	for _, program := range []workloads.Program{workloads.Shapes, workloads.GoShapes} {
		stacksRequire(t, program.Name, samples[program.Name], 50, 99, stacksSample.whole)
	}
}

// TestStacksWithinTableBudget runs programs whose tables fit the budget one at a
// time but not together, and one whose table does not fit at all.
func TestStacksWithinTableBudget(t *testing.T) {
	testenv.NeedRoot(t)
	programs := []workloads.Program{workloads.GoShapes, workloads.StaticShapes, workloads.StrippedGoShapes, workloads.Shapes}
	script := fmt.Sprintf("%s -quiet -o /dev/null </dev/null;", stacksCC1Plus(t))
	for _, program := range programs {
		script += program.Path(t) + " 150 plain;"
	}
	samples, result := stacksRecord(harness.NewSession(t), script, "--unwind-memory", "192KiB")
	for _, program := range programs {
		stacksRequire(t, program.Name, samples[program.Name], 50, 99, stacksSample.whole)
	}
	if stacksCount(samples["cc1plus"], func(s stacksSample) bool { return s.cut == "[cut: no unwind table]" }) == 0 {
		t.Errorf("cc1plus has no stack that is cut for want of a table: %v", samples["cc1plus"])
	}
	harness.Contains(t, result.Stderr, "--unwind-memory")
}

func TestStacksOfMalformedImage(t *testing.T) {
	testenv.NeedRoot(t)
	sound := workloads.Shapes.Path(t)
	broken := workloads.StaticShapes.Path(t)
	content, err := os.ReadFile(broken)
	if err != nil {
		t.Fatal(err)
	}
	file, err := elf.Open(broken)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for i, frames := uint64(0), file.Section(".eh_frame"); i < frames.Size; i++ {
		content[frames.Offset+i] = byte(i * 37)
	}
	broken = filepath.Join(t.TempDir(), "broken")
	if err := os.WriteFile(broken, content, 0o755); err != nil {
		t.Fatal(err)
	}
	samples, _ := stacksRecord(harness.NewSession(t), fmt.Sprintf("%s 150 plain; %s 150 plain", broken, sound))
	stacksRequire(t, "sound", samples[workloads.Shapes.Name], 50, 99, stacksSample.whole)
	// Its rules are derived from its code instead.
	stacksRequire(t, "broken", samples["broken"], 50, 90, func(s stacksSample) bool {
		return s.whole() && strings.HasPrefix(s.String(), "spin descend plain repeat main ")
	})
}

func TestStacksOf32BitProcess(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("32-bit programs are built only for x86")
	}
	testenv.NeedRoot(t)
	program := workloads.Shapes
	program.Flags = []string{"-m32", "-I/usr/include/x86_64-linux-gnu", "-O2", "-fno-omit-frame-pointer", "-pthread"}
	samples, _ := stacksRecord(harness.NewSession(t), program.Build(t, "amd64", testenv.PublicDir(t))+" 200 plain")
	stacksRequire(t, "frame pointers", samples[program.Name], 50, 90, func(s stacksSample) bool {
		return strings.Contains(s.String(), "descend plain repeat main") && s.cut != ""
	})
}
