package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

func TestEveryOutputWeighsSamplesByTheirPeriod(t *testing.T) {
	s := harness.NewUserSession(t)
	workloads := testenv.Source("test", "workloads", "report")
	program := testenv.Compile(t, "cc", "burst", "-g", "-O1", filepath.Join(workloads, "burst.c"))
	s.Oprof("record", "-e", "page-faults", "-F", "999", "--", program)

	// The truth is 95% of the faults in burst, which has under half of the raw samples.
	check := func(output string, burst, trickle float64) {
		t.Helper()
		if share := 100 * burst / (burst + trickle); !(share > 85 && share < 99) {
			t.Errorf("%s gives burst %v and trickle %v, want about 19 to 1", output, burst, trickle)
		}
	}
	checkText := func(output, text, burst, trickle string) {
		t.Helper()
		check(output, reportNumber(t, text, burst), reportNumber(t, text, trickle))
	}
	checkText("-l", s.Opreport("-l"), `^(\d+) .* burst$`, `^(\d+) .* trickle$`)
	checkText("-c", s.Opreport("-c", "-i", "main"), `^  (\d+) .* burst$`, `^  (\d+) .* trickle$`)
	checkText("folded", s.Report("folded"), `;main;burst (\d+)$`, `;main;trickle (\d+)$`)
	byLeaf := harness.ByLeaf(s.Pprof())
	check("pprof's first value", float64(byLeaf["burst"]), float64(byLeaf["trickle"]))

	source, err := os.ReadFile(filepath.Join(workloads, "burst.c"))
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(s.Work, "burst.c"), source, 0o644); err != nil {
		t.Fatal(err)
	}
	checkText("annotate", s.Report("annotate", "-s", "-d", "."), `^ *(\d+) .*// bursting$`, `^ *(\d+) .*// trickling$`)
}

func TestReportsOfTwoProcesses(t *testing.T) {
	s := harness.NewUserSession(t)
	kitchen, _ := reportKitchen(t, "kitchen", "-O1")
	began := time.Now().Truncate(time.Second)
	s.Oprof("record", "-e", "cpu-clock", "--", "sh", "-c", `"$0" 50 0; "$0" 0 400; exit`, kitchen)

	t.Run("top rows are the busiest in total", func(t *testing.T) {
		for _, separate := range []string{"tgid", "tid", "cpu,tgid"} {
			if rows := s.Opreport("-ln", "--top", "1", "--separate", separate); !strings.HasSuffix(rows, " boil\n") {
				t.Errorf("--separate %s gives %s", separate, rows)
			}
		}
	})

	t.Run("the window is shown", func(t *testing.T) {
		since, until := began.Add(-time.Hour).Format(time.DateTime), began.Add(time.Hour)
		want := regexp.MustCompile("Window: " + since + " to .*" + until.Format(time.TimeOnly) + ", with samples from ")
		window := []string{"--since", since, "--until", until.Format(time.DateTime)}
		for _, args := range [][]string{{}, {"-l"}, {"-gdf"}, {"-c"}, {"annotate", "-s"}} {
			if out := s.Report(append(args, window...)...); !want.MatchString(out) {
				t.Errorf("%q has no window in its header:\n%.600s", args, out)
			}
		}
		for _, args := range [][]string{{"-ln"}, {"folded"}, {"pprof", "-o", "cpu.pb.gz"}} {
			if r := s.Must("oprof-report", append(args, window...)...); !want.MatchString(r.Stderr) {
				t.Errorf("%q does not tell its window: %q", args, r.Stderr)
			}
		}
		convert := s.Command(testenv.NeedTool(t, "op2calltree"))
		convert.Stdin = strings.NewReader(s.Report(append(window, "-gdf", kitchen)...))
		harness.Contains(t, harness.Must(t, convert).Stdout, "Symbol boil")
	})

	t.Run("every output says that the kernel was left out", func(t *testing.T) {
		if harness.Paranoid(t) < 2 {
			t.Skip("any user may sample the kernel here")
		}
		for _, args := range [][]string{
			{}, {"-l"}, {"annotate", "-s"}, {"timeline"}, {"diff", "{", "}", "{", "}"}, {"sessions"},
		} {
			harness.Contains(t, s.Report(args...), "without the kernel")
		}
		const note = "the kernel was left out"
		for _, args := range [][]string{{"-ln"}, {"folded"}, {"archive", "-o", "a.oprof"}, {"archive:a.oprof"}} {
			harness.Contains(t, s.Must("oprof-report", args...).Stderr, note)
		}
		harness.Contains(t, s.Report("timeline", "--json"), note)
		harness.Contains(t, strings.Join(s.Pprof().Comments, "\n"), note)
	})
}

// A program that is not position-independent has addresses far from its file offsets.
func TestUnnamedFramesShowTheirLinkedAddress(t *testing.T) {
	s := harness.NewUserSession(t)
	program := testenv.Compile(t, "cc", "bare", "-O1", "-no-pie", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables",
		testenv.Source("test", "workloads", "report", "kitchen.c"))
	hex := func(text string) uint64 {
		n, err := strconv.ParseUint(text, 16, 64)
		if err != nil {
			t.Fatal(err)
		}
		return n
	}
	boil := regexp.MustCompile(`(?m)^(\w+) (\w+) T boil$`).FindStringSubmatch(testenv.Run(t, "nm", "-S", program))
	start, size := hex(boil[1]), hex(boil[2])
	testenv.Run(t, "strip", program)
	s.Oprof("record", "-e", "cpu-clock", "--", program, "0", "300")

	var leaves strings.Builder
	for leaf := range harness.ByLeaf(s.Pprof()) {
		leaves.WriteString(leaf + "\n")
	}
	outputs := map[string]string{"-l": s.Opreport("-l"), "folded": s.Report("folded"), "pprof": leaves.String()}
	for output, text := range outputs {
		inBoil := 0
		for _, match := range regexp.MustCompile(`bare\+0x(\w+)`).FindAllStringSubmatch(text, -1) {
			address := hex(match[1])
			if address < start&^0xffff {
				t.Errorf("%s has %s, which is no address of the program", output, match[0])
			}
			if address >= start && address < start+size {
				inBoil++
			}
		}
		if inBoil == 0 {
			t.Errorf("%s has no address in boil, at %#x:\n%s", output, start, text)
		}
	}
}
