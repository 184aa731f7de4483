package bench

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

// BenchmarkImport prints the call graph of recordings of g++, beside perf report.
// That runs with --no-inline, as our call graph does: looking for inlined frames
// makes it slower many times over. Each figure is the best of three runs.
func BenchmarkImport(b *testing.B) {
	testenv.NeedRoot(b)
	perf, compiler := testenv.NeedTool(b, "perf"), testenv.NeedTool(b, "g++")
	const source = `#include <bits/stdc++.h>
int main() { std::map<std::string, std::vector<int>> m{{"a", {1}}}; return std::regex_match("aab", std::regex("a+b")); }`
	for _, mode := range []struct{ stacks, target string }{{"dwarf", "at most 0.1"}, {"fp", "at most 0.5"}} {
		b.Run(mode.stacks, func(b *testing.B) {
			s := harness.NewSession(b)
			s.Env = []string{"DEBUGINFOD_URLS="}
			if err := os.WriteFile(filepath.Join(s.Work, "unit.cc"), []byte(source), 0o644); err != nil {
				b.Fatal(err)
			}
			s.Must(perf, "record", "-o", "perf.data", "-e", "cpu-clock", "--call-graph", mode.stacks, compiler, "-O2", "-c", "unit.cc")
			ours, theirs := math.Inf(1), math.Inf(1)
			for range costScale(3, 1) {
				ours = min(ours, s.Must("oprof-report", "-c", "perf.data").CPU.Seconds())
				theirs = min(theirs, s.Must(perf, "report", "-i", "perf.data", "--stdio", "--no-inline").CPU.Seconds())
			}
			costFigure(b, ours, "cpu-s", fmt.Sprintf("perf report: %.2f", theirs))
			costFigure(b, ours/theirs, "cpu/perf", mode.target)
		})
	}
}
