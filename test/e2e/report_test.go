package e2e

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

// reportNumber returns the number that a pattern captures in a line of text.
func reportNumber(t *testing.T, text, pattern string) float64 {
	t.Helper()
	match := regexp.MustCompile("(?m)" + pattern).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("no line matches %q in:\n%s", pattern, text)
	}
	n, err := strconv.ParseFloat(match[1], 64)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// reportNear checks a percentage against the truth. The workloads divide their
// time by the CPU clock, so the margin is for a hypervisor's pauses.
func reportNear(t *testing.T, text, pattern string, want float64) {
	t.Helper()
	if got := reportNumber(t, text, pattern); math.Abs(got-want) > 10 {
		t.Errorf("%q is %v, want about %v, in:\n%s", pattern, got, want, text)
	}
}

// reportKitchen builds a copy of kitchen.c, and returns the program and the copy.
func reportKitchen(t *testing.T, name, optimise string) (program, source string) {
	text, err := os.ReadFile(testenv.Source("test", "workloads", "report", "kitchen.c"))
	if err != nil {
		t.Fatal(err)
	}
	source = filepath.Join(testenv.PublicDir(t), "kitchen.c")
	if err := os.WriteFile(source, text, 0o644); err != nil {
		t.Fatal(err)
	}
	return testenv.Compile(t, "cc", name, "-g", optimise, "-fno-optimize-sibling-calls", source), source
}

func TestReportsOfOneRecording(t *testing.T) {
	s := harness.NewUserSession(t)
	kitchen, source := reportKitchen(t, "kitchen", "-O1")
	s.Oprof("record", "-e", "cpu-clock", "--", kitchen, "600", "400")

	t.Run("oprof report is oprof-report", func(t *testing.T) {
		if got, want := s.Oprof("report", "tree", "--bottom-up"), s.Report("tree", "--bottom-up"); got != want {
			t.Errorf("got:\n%s\nwant:\n%s", got, want)
		}
		s.Try("oprof", "report", "--sort", "size").Fails(t, 2, "self, total")
	})

	t.Run("a caller's total holds its callees", func(t *testing.T) {
		functions := s.Functions()
		lunch, chop, main := functions["lunch"], functions["chop"], functions["main"]
		if chop.Self == 0 || lunch.Total < chop.Total || main.Total <= lunch.Total || main.Self > main.Total/10 {
			t.Errorf("main is %+v, lunch %+v and chop %+v", main, lunch, chop)
		}
	})

	t.Run("no false alarms", func(t *testing.T) {
		if stderr := s.Must("oprof-report", "-l", "-i", "chop").Stderr; regexp.MustCompile("multiplexed|damaged|rolled up").MatchString(stderr) {
			t.Error(stderr)
		}
	})

	t.Run("text agrees with pprof", func(t *testing.T) {
		s.Report("pprof", "-o", "cpu.pb.gz")
		for _, c := range []struct {
			ours, theirs, hottest string
		}{{"-l", "-noinlines=true", "chop"}, {"--inlines", "-noinlines=false", "slice"}} {
			ours := s.Opreport(c.ours, "-n", "-m", "lib")
			theirs := testenv.Run(t, "go", "tool", "pprof", "-top", "-nodefraction=0", "-sample_index=samples", c.theirs, filepath.Join(s.Work, "cpu.pb.gz"))
			reportNear(t, ours, `^\d+ +(\S+) .* `+c.hottest+`$`, 60)
			for line := range strings.Lines(ours) {
				fields := strings.Fields(line)
				if flat := reportNumber(t, theirs, `^ *(\d+) .*% +`+regexp.QuoteMeta(fields[3])+`( \(.*inline\))?$`); strconv.Itoa(int(flat)) != fields[0] {
					t.Errorf("pprof %s gives %v samples for: %s", c.theirs, flat, line)
				}
			}
		}
	})

	t.Run("callers and callees", func(t *testing.T) {
		boil := s.Opreport("-c", "-i", "boil")
		reportNear(t, boil, `^  \d+ +(\S+) .*lunch$`, 50)
		reportNear(t, boil, `^  \d+ +(\S+) .*dinner$`, 50)
		lunch := s.Opreport("-c", "-i", "lunch")
		reportNear(t, lunch, `^  \d+ +(\S+) .*main$`, 100)
		reportNear(t, lunch, `^  \d+ +(\S+) .*chop$`, 75)
		harness.Contains(t, s.Report("folded"), ";main;lunch;chop;slice ", ";main;dinner;boil ")
	})

	t.Run("op2calltree", func(t *testing.T) {
		convert := exec.Command(testenv.NeedTool(t, "op2calltree"))
		details := s.Must(harness.Link(t, "oprof-report", "opreport"), "-gdf").Stdout
		convert.Dir, convert.Stdin = t.TempDir(), strings.NewReader(details)
		harness.Must(t, convert)
		files, _ := filepath.Glob(filepath.Join(convert.Dir, "oprof.out.*"))
		if len(files) != 1 {
			t.Fatalf("op2calltree wrote %q", files)
		}
		text, err := os.ReadFile(files[0])
		if err != nil {
			t.Fatal(err)
		}
		harness.Contains(t, string(text), " cpu-clock\nsummary:", "fn=chop\n", "fn=boil\n", source)
		if got, want := reportNumber(t, string(text), `^summary: (\d+)`), harness.Total(s.Pprof()); int64(got) != want {
			t.Errorf("op2calltree read %v samples of %d", got, want)
		}
	})

	t.Run("annotated source", func(t *testing.T) {
		annotate := []string{"annotate", "-s", "-x"}
		r := s.Must("oprof-report", annotate...)
		reportNear(t, r.Stdout, `^ +\d+ +(\S+) :.*// slicing$`, 60)
		reportNear(t, r.Stdout, `^ +\d+ +(\S+) :.*// boiling$`, 40)
		reportNear(t, r.Stdout, `void chop.* /\* chop total: +\d+ +(\S+) \*/$`, 60)
		if strings.Contains(r.Stderr, "newer") {
			t.Errorf("an unchanged source was doubted: %s", r.Stderr)
		}
		if err := os.Chtimes(source, time.Time{}, time.Now()); err != nil {
			t.Fatal(err)
		}
		harness.Contains(t, s.Must("oprof-report", annotate...).Stderr, "kitchen.c is newer than the binary")
	})

	t.Run("annotated assembly of a deleted program", func(t *testing.T) {
		testenv.NeedTool(t, "objdump")
		if err := os.Remove(kitchen); err != nil {
			t.Fatal(err)
		}
		listing := s.Must(harness.Link(t, "oprof-report", "opannotate"), "-a", "-i", "boil").Stdout
		harness.Contains(t, listing, ":"+kitchen+":     file format elf", ":Disassembly of section .text:", "\tret")
		var onInstructions float64
		for _, match := range regexp.MustCompile(`(?m)^ +(\d+) +\S+ : +[0-9a-f]+:\t`).FindAllStringSubmatch(listing, -1) {
			onInstructions += reportNumber(t, match[1], `(\d+)`)
		}
		total := reportNumber(t, listing, `^[0-9a-f]{16} <boil>: /\* boil total: +(\d+) 100.000 \*/$`)
		if want := reportNumber(t, s.Opreport("-l"), `^(\d+) .* boil$`); total != want || onInstructions != want {
			t.Errorf("boil has %v samples, %v of them on instructions; want %v:\n%s", total, onInstructions, want, listing)
		}
		harness.Contains(t, s.Report("annotate", "-as", "-i", "chop"), "// slicing")
	})
}

func TestReportDiffMatchesBuildsAcrossRatesAndDurations(t *testing.T) {
	s := harness.NewUserSession(t)
	old, _ := reportKitchen(t, "kitchen-1", "-O1")
	rebuilt, _ := reportKitchen(t, "kitchen-2", "-O2")
	s.Oprof("record", "-e", "cpu-clock", "-F", "499", "--", old, "200", "600")
	s.Oprof("record", "-e", "cpu-clock", "-F", "1999", "--", rebuilt, "200", "200")
	groups := []string{"{", "session:previous", "}", "{", "}"}

	shares := s.Diff(groups...)
	if chop, boil := shares["chop"].Self.Change, shares["boil"].Self.Change; math.Abs(chop-0.25) > 0.1 || math.Abs(boil+0.25) > 0.1 {
		t.Errorf("want chop's share 25 points up and boil's as much down: %+v", shares)
	}
	totals := s.Diff(append([]string{"--by", "total"}, groups...)...)
	if chop, boil := totals["chop"].Self.Change, totals["boil"].Self.Change; math.Abs(chop) > 80e6 || math.Abs(boil+400e6) > 80e6 {
		t.Errorf("want chop unchanged and boil 400 ms shorter: %+v", totals)
	}

	s.Report(append([]string{"diff", "-o", "diff.pb.gz"}, groups...)...)
	top := testenv.Run(t, "go", "tool", "pprof", "-top", "-noinlines", filepath.Join(s.Work, "diff.pb.gz"))
	reportNear(t, top, `^ *\w\S* +(\S+)% .* chop$`, 25)
	reportNear(t, top, `^ *-\S+ +(\S+)% .* boil$`, 25)
}

func TestReportFindsATwoSecondSpikeByItsTime(t *testing.T) {
	s := harness.NewSession(t)
	program := workloads.Program{Name: "report-spike", Source: "report/spike.c", Flags: []string{"-O1"}}.Path(t)
	s.Start("-e", "cpu-clock", "-F", "997", "--image", program)
	planted := time.Now().Add(2 * time.Second).Truncate(time.Second)
	s.Must(program, strconv.FormatInt(planted.Unix(), 10))
	s.Oprof("shutdown")

	var timeline struct {
		Rows []struct {
			Start   time.Time
			Samples int
		}
	}
	if err := json.Unmarshal([]byte(s.Report("timeline", "--json", "--step", "1s", program)), &timeline); err != nil {
		t.Fatal(err)
	}
	// The busiest two seconds in a row.
	rows, at := timeline.Rows, 0
	for i := range len(rows) - 1 {
		if rows[i].Samples+rows[i+1].Samples > rows[at].Samples+rows[at+1].Samples {
			at = i
		}
	}
	if !rows[at].Start.Equal(planted) {
		t.Fatalf("the spike was at %v, but the timeline is %v", planted, rows)
	}

	since, until := planted.Format(time.TimeOnly), planted.Add(2*time.Second).Format(time.TimeOnly)
	all := harness.ByLeaf(s.Pprof(program))
	for _, c := range []struct {
		phase  string
		window []string
	}{{"lead_up", []string{"--until", since}}, {"spike", []string{"--since", since, "--until", until}}, {"aftermath", []string{"--since", until}}} {
		got := harness.ByLeaf(s.Pprof(append(c.window, program)...))
		for _, phase := range []string{"lead_up", "spike", "aftermath"} {
			if phase == c.phase && (got[phase] != all[phase] || got[phase] == 0) || phase != c.phase && got[phase] != 0 {
				t.Errorf("%q holds %d of the %d samples of %s", c.window, got[phase], all[phase], phase)
			}
		}
	}
}

func TestReportFeedsProfileGuidedOptimisation(t *testing.T) {
	s := harness.NewUserSession(t)
	ledger := workloads.Program{Name: "ledger", Source: "report/testdata/ledger"}
	s.Oprof("record", "-e", "cpu-clock", "--", ledger.Path(t))
	s.Report("pprof", "-o", "default.pgo", "exe:ledger")

	// -pgo hands the compiler this flag for every package; rebuilding the
	// runtime with it would take half a minute and show nothing more.
	inlined := func(flags ...string) bool {
		build := exec.Command("go", "build", "-o", os.DevNull, "-gcflags="+strings.Join(append(flags, "-m"), " "))
		build.Dir = testenv.Source("test", "workloads", ledger.Source)
		return slices.ContainsFunc(strings.Split(harness.Must(t, build).Stderr, "\n"), func(line string) bool { return strings.HasSuffix(line, "inlining call to post") })
	}
	if inlined() {
		t.Fatal("post is inlined even without a profile")
	}
	if !inlined("-pgoprofile=" + filepath.Join(s.Work, "default.pgo")) {
		t.Errorf("the compiler found no hot call to post in:\n%s", s.Opreport("-cg"))
	}
}
