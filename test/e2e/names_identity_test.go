package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

// namesForget leaves a sealed session nothing but the names that it stored.
func namesForget(t *testing.T, s *harness.Session, programs ...string) {
	t.Helper()
	s.CheckSealed()
	for _, path := range append(programs, filepath.Join(s.Dir, "images")) {
		if err := os.RemoveAll(path); err != nil {
			t.Fatal(err)
		}
	}
}

func TestNamesOfProgramsWithOneBuildID(t *testing.T) {
	t.Parallel()
	// Only the alignment differs, so each has its loop where the other has none.
	id := "-Wl,--build-id=0x" + strings.Repeat("5a", 20)
	first, second := namesSpinner(t, "whirl", id), namesSpinner(t, "whirl", id, "-falign-functions=1024")
	s := namesRecord(t, "sh", "-c", first+" 150; "+second+" 150")
	namesForget(t, s, first, second)
	for _, program := range []string{first, second} {
		p := s.Pprof("exe:" + program)
		if functions := harness.SumBy(p, namesOuter); functions["whirl"] <= harness.Total(p)/2 {
			t.Errorf("the functions of %s are %v", program, functions)
		}
	}
}

func TestNamesOfFoldedFunctions(t *testing.T) {
	t.Parallel()
	build := func(name, debug string) string {
		return testenv.Compile(t, "gcc", name, "-O2", debug, "-ffunction-sections", "-fuse-ld=lld", "-Wl,--icf=all", namesSource("folded.c"))
	}
	described, bare := build("described", "-g"), build("bare", "-g0")
	s := namesRecord(t, "sh", "-c", described+"; "+bare)
	namesForget(t, s, described, bare)

	folded, symbols := s.Report("folded", "comm:described"), s.Report("-l", "comm:described")
	harness.Contains(t, folded, ";main;morning ", ";main;evening ")
	harness.Contains(t, symbols, " morning\n", " evening\n")
	if strings.Contains(folded, "main;dormant") {
		t.Errorf("a function that never ran is named:\n%s", folded)
	}
	harness.Contains(t, s.Report("folded", "comm:bare"), " [shared] ")
}

func TestNamesFromSplitDWARF(t *testing.T) {
	t.Parallel()
	program := filepath.Join(testenv.PublicDir(t), "split")
	testenv.Run(t, "gcc", "-O1", "-g", "-gsplit-dwarf", "-DSPIN=apart", namesSource("spin.c"), "-o", program)
	s := namesRecord(t, program, "150")
	namesForget(t, s, filepath.Dir(program))
	namesWantSpinLines(t, s.Pprof(), "apart")
}

func TestNamesThatAreSlowToDemangleCostNoOthers(t *testing.T) {
	t.Parallel()
	// Expanding this parameter pack takes the demangling library many seconds.
	slow := "IJ" + strings.Repeat("i", 2000) + "EEv" + strings.Repeat("Dp1QIT_"+strings.Repeat("Pi", 400)+"E", 6)
	var script string
	for _, symbol := range []string{"_Z1f" + slow, "_Z1g" + slow, "_Z5plaini"} {
		script += namesSpinner(t, symbol) + " 50; "
	}
	folded := namesRecord(t, "sh", "-c", script).Report("folded")
	for _, want := range []string{";main;plain(int) ", ";main;_Z1fIJi", ";main;_Z1gIJi"} {
		if !strings.Contains(folded, want) {
			t.Errorf("no stack has %q", want)
		}
	}
}
