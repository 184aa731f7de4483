package query

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"oprof/internal/printable"
	"oprof/internal/sample"
)

// jitNotes gives the cure for programs whose generated code has no names.
func (p *Profile) jitNotes() []string {
	type stack struct {
		unnamed bool
		runtime sample.ImageID // the first library on it that belongs to one, plus one
	}
	runtimes := make([]string, len(p.Images)+1)
	for id, img := range p.Images {
		library, _, _ := strings.Cut(BaseName(img.Path), ".")
		runtimes[id+1] = runtimeLibraries[library]
	}
	sites := make([]stack, len(p.Sites))
	for id := range p.Sites {
		frame := p.Sites[id].Frame
		sites[id].unnamed = frame.Kind == sample.JIT && !p.Sites[id].Named
		if frame.Kind == sample.Native && runtimes[frame.Image+1] != "" {
			sites[id].runtime = frame.Image + 1
		}
	}
	if !slices.ContainsFunc(sites, func(s stack) bool { return s.unnamed }) {
		return nil
	}
	stacks := make([]stack, len(p.Stacks))
	for id := 1; id < len(p.Stacks); id++ {
		parent, site := stacks[p.Stacks[id].Parent], sites[p.Stacks[id].Site]
		stacks[id] = stack{parent.unnamed || site.unnamed, cmp.Or(parent.runtime, site.runtime)}
	}
	var total uint64
	samples, runtimeOf := map[string]uint64{}, map[string]string{}
	for c := range p.Counts {
		total += c.Samples
		if s := stacks[c.Stack]; s.unnamed {
			program := BaseName(Program(&p.Tasks[c.Task]))
			samples[program] += c.Samples
			runtimeOf[program] = cmp.Or(runtimeOf[program], runtimes[s.runtime])
		}
	}
	programs, affected := map[string][]string{}, map[string]uint64{} // by cure
	for _, program := range largestFirst(samples) {
		cure := cmp.Or(jitCure(program), jitCure(runtimeOf[program]))
		programs[cure] = append(programs[cure], printable.Text(program))
		affected[cure] += samples[program]
	}
	var notes noteList
	for _, cure := range largestFirst(affected) {
		share, names := percent(affected[cure], total), someOf(programs[cure])
		switch {
		case float64(affected[cure]) < (1-goodShare)*float64(total):
		case cure != "":
			notes.addf("%s of samples are in generated code of %s that has no names: %s", share, names, cure)
		default:
			notes.addf("%s of samples are in code that %s generated or copied into memory: "+
				"no file holds it, and no names were announced for it", share, names)
		}
	}
	return notes
}

// someOf names the first two, and counts the rest.
func someOf(names []string) string {
	if len(names) > 3 {
		return fmt.Sprintf("%s, %s and %d more", names[0], names[1], len(names)-2)
	}
	return strings.Join(names, " and ")
}

// runtimeLibraries gives the runtime that a program embeds by loading a library.
var runtimeLibraries = map[string]string{
	"libjvm": "java", "libnode": "node", "libcoreclr": "dotnet", "libjulia-internal": "julia",
}

// jitCure says how to make a runtime announce the code that it generates. It
// returns "" for a program that is not known to be one.
func jitCure(program string) string {
	switch strings.TrimRight(strings.ToLower(program), "0123456789.-") {
	case "node", "nodejs":
		return "oprof reads Node 20, 22 and 24 with the BPF unwinder, of which 'oprof doctor' says what it needs; " +
			"otherwise start node with --perf-basic-prof (and --interpreted-frames-native-stack)"
	case "deno":
		return "start deno with --v8-flags=--perf-basic-prof"
	case "chrome", "chromium", "electron":
		return "start it with --js-flags=--perf-basic-prof --no-sandbox"
	case "java":
		return "the BPF unwinder names the methods of HotSpot 11, 17, 21 and 25, from a moment after it first samples " +
			"a JVM, and 'oprof doctor' says whether it works here. Without it, " +
			"start java with -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit, " +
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
	return ""
}
