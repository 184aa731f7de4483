package query

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"oprof/internal/printable"
	"oprof/internal/sample"
)

// jitNotes gives the cure for programs whose generated code has no names.
func (p *Profile) jitNotes() []string {
	unnamed := func(site Site) bool { return site.Frame.Kind == sample.JIT && !site.Named }
	if !slices.ContainsFunc(p.Sites, unnamed) {
		return nil
	}
	lacks := make([]bool, len(p.Stacks))
	for id := 1; id < len(p.Stacks); id++ {
		lacks[id] = lacks[p.Stacks[id].Parent] || unnamed(p.Sites[p.siteOf[id]])
	}
	var total uint64
	jit := map[string]uint64{}
	for c := range p.Counts {
		total += c.Samples
		if lacks[c.Stack] {
			jit[BaseName(Program(&p.Tasks[c.Task]))] += c.Samples
		}
	}
	var notes []string
	for _, program := range slices.Sorted(maps.Keys(jit)) {
		if float64(jit[program]) >= (1-goodShare)*float64(total) {
			notes = append(notes, fmt.Sprintf("%s of samples are in generated code of %s that has no names: %s",
				percent(jit[program], total), printable.Text(program), jitCure(program)))
		}
	}
	return notes
}

// jitCure says how to make a runtime announce the code that it generates.
func jitCure(program string) string {
	switch strings.TrimRight(strings.ToLower(program), "0123456789.-") {
	case "node", "nodejs":
		return "start node with --perf-basic-prof (and --interpreted-frames-native-stack)"
	case "deno":
		return "start deno with --v8-flags=--perf-basic-prof"
	case "chrome", "chromium", "electron":
		return "start it with --js-flags=--perf-basic-prof --no-sandbox"
	case "java":
		return "start java with -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit, " +
			"or run 'jcmd PID Compiler.perfmap' while it is sampled"
	case "dotnet":
		return "set DOTNET_PerfMapEnabled=1"
	case "ruby":
		return "start ruby with --yjit-perf"
	case "python":
		return "start python with -X perf"
	case "beam.smp":
		return "start erl with +JPperf true"
	case "julia":
		return "set ENABLE_JITPROFILING=1"
	case "wasmtime":
		return "start wasmtime with --profile=perfmap"
	}
	return "have its runtime write /tmp/perf-PID.map or a jitdump file"
}
