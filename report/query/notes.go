package query

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"oprof/internal/printable"
	"oprof/internal/sample"
)

// A shortfall matters when less than this share of stacks is whole, or an event
// had a counter for less than this share of the time.
const goodShare = 0.99

// ending says how a stack ends.
type ending struct {
	cut  sample.Cut
	user bool // it has a frame outside the kernel, or a marker
}

// stackEndings returns the ending of each of a batch's stacks.
func stackEndings(b *sample.Batch) []ending {
	endings := make([]ending, len(b.Stacks))
	for id := 1; id < len(b.Stacks); id++ {
		node := &b.Stacks[id]
		e := endings[node.Parent]
		if node.Frame.Kind == sample.Marker {
			e.cut = sample.Cut(node.Frame.Offset)
		}
		e.user = e.user || node.Frame.Kind != sample.Kernel
		endings[id] = e
	}
	return endings
}

// cuts counts samples by how their stacks end. Those with no user context have
// no outermost frame to reach, and are left out.
type cuts [256]uint64

func (c *cuts) add(e ending, samples uint64) {
	if e.user {
		c[e.cut] += samples
	}
}

var cutCures = map[sample.Cut]string{
	sample.CutDepth:  "raise --callgraph",
	sample.CutCopy:   "the eBPF unwinder, which needs root, has no such limit",
	sample.CutBudget: "sample less often",
}

func (c *cuts) note() []string {
	var total uint64
	var reasons []sample.Cut
	for cut, n := range c {
		if total += n; n > 0 && sample.Cut(cut) != sample.Whole {
			reasons = append(reasons, sample.Cut(cut))
		}
	}
	if float64(c[sample.Whole]) >= goodShare*float64(total) {
		return nil
	}
	slices.SortStableFunc(reasons, func(a, b sample.Cut) int { return cmp.Compare(c[b], c[a]) })
	var parts []string
	for _, cut := range reasons {
		part := fmt.Sprintf("%s %s", cut, percent(c[cut], total))
		if cure := cutCures[cut]; cure != "" {
			part += " (" + cure + ")"
		}
		parts = append(parts, part)
	}
	return []string{fmt.Sprintf("only %s of stacks are whole; the rest lack their outer callers and end in a [cut] frame: %s",
		percent(c[sample.Whole], total), strings.Join(parts, ", "))}
}

// percent rounds down, so that a shortfall never reads as 99% or 100%.
func percent(part, total uint64) string {
	tenths := int(1000 * float64(part) / float64(total))
	if tenths == 0 && part > 0 {
		return "under 0.1%"
	}
	return fmt.Sprintf("%d.%d%%", tenths/10, tenths%10)
}

// Number spells a count with thousands separators.
func Number(n uint64) string { return humanize.Comma(int64(n)) }

var lossCauses = [sample.Losses]string{
	sample.LostRing:    "a full ring buffer (sample less often, or without stacks: --callgraph 0)",
	sample.LostSkipped: "the kernel skipping them",
	sample.LostCorrupt: "records that could not be decoded",
	sample.LostMemory:  "the collector's memory limit",
	sample.LostDisk:    "a full or failing disk",
}

// KernelDeniedNote is the caveat for an event whose KernelDenied is set.
func KernelDeniedNote(e *sample.Event) string {
	return fmt.Sprintf("the kernel was left out of %s, because the user was not allowed to profile it: "+
		"system calls, page faults and interrupts are missing; run as root, or set kernel.perf_event_paranoid to 1",
		printable.Text(e.Name))
}

// ledgerNotes tells what the sampled machine lost or held back. A lost sample
// belongs to no known program, so selectors do not narrow these figures.
func ledgerNotes(all []Series) []string {
	var notes []string
	for i := range all {
		series := &all[i]
		ledger := &series.Ledger
		if series.KernelDenied {
			notes = append(notes, KernelDeniedNote(&series.Event))
		}
		if lost := ledger.TotalLost(); lost > 0 {
			var parts []string
			for cause, n := range ledger.Lost {
				if n > 0 {
					parts = append(parts, Number(n)+" to "+cmp.Or(lossCauses[cause], sample.Loss(cause).String()))
				}
			}
			notes = append(notes, fmt.Sprintf("%s of the %s %s samples taken in this time (%s) were lost: %s",
				Number(lost), Number(ledger.Taken), series.Name, percent(lost, max(ledger.Taken, lost)), strings.Join(parts, ", ")))
		}
		if ledger.LostRecords > 0 {
			notes = append(notes, fmt.Sprintf("%s records of new processes and mappings were lost, so some short-lived programs may be unnamed", Number(ledger.LostRecords)))
		}
		if ledger.Throttled > 0 {
			notes = append(notes, fmt.Sprintf("the kernel throttled %s %s times for firing too fast, so its busiest moments have too few samples: sample less often, or raise kernel.perf_event_max_sample_rate",
				series.Name, Number(ledger.Throttled)))
		}
		if series.Share() < goodShare {
			notes = append(notes, fmt.Sprintf("%s was multiplexed: it had a counter for only %s of the time, and its samples are not scaled up; ask for fewer events at once",
				series.Name, percent(ledger.Running, ledger.Enabled)))
		}
		if series.MixedRates {
			notes = append(notes, fmt.Sprintf("%s was sampled at more than one rate; percentages weigh each sample by its period", series.Name))
		}
	}
	return notes
}

// Readings returns a line for each counted event, with its total for the
// profile's time. Counters are not kept by program, so selectors do not narrow it.
func (p *Profile) Readings() []string {
	var lines []string
	for i := range p.Counters {
		counter := &p.Counters[i]
		line := fmt.Sprintf("Measured %s: %d", counter.Name, counter.Estimate())
		if counter.Unit != "" && counter.Unit != "count" {
			line += " " + counter.Unit
		}
		line += " in " + Length(max(p.Observed, time.Second))
		if counter.Share() < 1 {
			line += ", scaled up from " + percent(counter.Ledger.Running, counter.Ledger.Enabled) + " of the time"
		}
		if counter.KernelDenied {
			line += ", without the kernel, which the user was not allowed to count"
		}
		lines = append(lines, line)
	}
	return lines
}

// unwinderNotes tells a reader of stacks when they cannot be taken at face value.
func (p *Profile) unwinderNotes() []string {
	var notes []string
	used := func(unwinder string) bool {
		return slices.ContainsFunc(p.Events, func(e sample.Event) bool { return !e.Counted && e.Unwinder == unwinder })
	}
	if used("fp") {
		notes = append(notes, "stacks were walked by frame pointer: code built without frame pointers can lack callers, with no [cut] frame to show it")
	}
	if used("none") {
		notes = append(notes, "samples were taken with --callgraph 0 and have no callers")
	}
	return notes
}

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
		if total += c.Samples; lacks[c.Stack] {
			jit[BaseName(Program(&p.Tasks[c.Task]))] += c.Samples
		}
	}
	var notes []string
	for _, program := range slices.Sorted(maps.Keys(jit)) {
		if float64(jit[program]) >= (1-goodShare)*float64(total) {
			notes = append(notes, fmt.Sprintf("%s of samples are in generated code of %s that has no names: %s", percent(jit[program], total), printable.Text(program), jitCure(program)))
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
		return "start java with -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit, or run 'jcmd PID Compiler.perfmap' while it is sampled"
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
