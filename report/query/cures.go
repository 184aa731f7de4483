package query

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"oprof/internal/printable"
	"oprof/internal/sample"
)

// Most machines run some stripped code, so a few samples in it get no note.
const unnamedShare = 0.05

// costliest returns the key with the most samples. Ties go by order.
func costliest[K comparable](samples map[K]uint64, order func(a, b K) int) K {
	return slices.MinFunc(slices.Collect(maps.Keys(samples)), func(a, b K) int {
		return cmp.Or(cmp.Compare(samples[b], samples[a]), order(a, b))
	})
}

func compareImages(a, b sample.Image) int {
	return cmp.Or(strings.Compare(a.Path, b.Path), strings.Compare(a.Key, b.Key))
}

// symbolNotes names the file whose missing symbols cost the most samples. A
// file that could not be read at all has the symbolizer's own warning.
func (p *Profile) symbolNotes() []string {
	readable := make([]bool, len(p.Images))
	for i := range p.Sites {
		if site := &p.Sites[i]; site.Named && site.Frame.Kind == sample.Native {
			readable[site.Frame.Image] = true
		}
	}
	bySite := make([]uint64, len(p.Sites))
	var total, unnamed uint64
	for c := range p.Counts {
		bySite[p.Leaf(c.Stack)] += c.Samples
		total += c.Samples
	}
	byImage := map[sample.Image]uint64{}
	for id, samples := range bySite {
		site := &p.Sites[id]
		if samples == 0 || site.Frame.Kind != sample.Native || site.Named && site.Quality() >= sample.HasSymbol {
			continue
		}
		if img := p.Images[site.Frame.Image]; readable[site.Frame.Image] && isFile(img) {
			byImage[img] += samples
			unnamed += samples
		}
	}
	if unnamed == 0 || float64(unnamed) < unnamedShare*float64(total) {
		return nil
	}
	img := costliest(byImage, compareImages)
	return []string{fmt.Sprintf("%s of samples are in functions that have no symbols, most of all in %s (%s): %s",
		percent(unnamed, total), printable.Text(img.Path), percent(byImage[img], total), symbolCure(img))}
}

func isFile(img sample.Image) bool { return strings.HasPrefix(img.Path, "/") }

// isPackaged reports whether a file is where distributions install theirs.
func isPackaged(img sample.Image) bool {
	top, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(img.Path, "/usr"), "/"), "/")
	return slices.Contains([]string{"bin", "sbin", "lib", "lib32", "lib64", "libexec"}, top)
}

const installDebugPackage = "install its package's debug symbols (-dbgsym, -dbg or -debuginfo)"

func symbolCure(img sample.Image) string {
	switch {
	case !isPackaged(img):
		return "point --image-path at its debug file or at the file as it was before stripping, or do not strip it"
	case img.BuildID == "" || os.Getenv("DEBUGINFOD_URLS") != "":
		return installDebugPackage
	}
	return installDebugPackage + ", or set DEBUGINFOD_URLS to your distribution's debuginfod server"
}

// cutCures are those that hold wherever a stack was cut.
var cutCures = map[sample.Cut]string{
	sample.CutDepth:  "raise --callgraph",
	sample.CutBudget: "sample less often",
}

// cutSite is where, and why, some stacks were cut.
type cutSite struct {
	image    sample.Image // of the outermost frame that was reached
	cut      sample.Cut
	unwinder string
	program  string // only for generated code
}

func compareCutSites(a, b cutSite) int {
	return cmp.Or(compareImages(a.image, b.image), cmp.Compare(a.cut, b.cut),
		strings.Compare(a.unwinder, b.unwinder), strings.Compare(a.program, b.program))
}

func (s cutSite) String() string {
	if s.image.Kind == sample.JIT {
		return "generated code of " + printable.Text(s.program)
	}
	return printable.Text(s.image.Path)
}

// cure returns what would make these stacks whole, or "" if nothing is known to.
func (s cutSite) cure() string {
	if s.unwinder == sample.PerfChains && s.cut != sample.CutDepth {
		return "record with --call-graph dwarf, or build it with -fno-omit-frame-pointer"
	}
	switch s.cut {
	case sample.CutCopy:
		if s.unwinder == sample.PerfCopies {
			return "have perf copy more, with --call-graph dwarf,65528"
		}
		if s.unwinder == "copy" {
			return "--unwind bpf has no such limit, and 'oprof doctor' says whether it works here"
		}
	case sample.CutNoTable, sample.CutNoRule, sample.CutFramePointers:
		return s.rulesCure()
	}
	return ""
}

// rulesCure is for code that the unwinder could not step out of. Stacks are
// unwound as they are sampled, so no cure helps those that are stored.
func (s cutSite) rulesCure() string {
	switch {
	case s.unwinder == sample.AsImported:
		return ""
	case s.unwinder == sample.PerfCopies && s.cut == sample.CutNoTable:
		return "the file that ran is needed to step out of it; bring it with 'perf archive' or --image-path"
	case s.unwinder == "fp":
		return "sample without --unwind fp, or build it with -fno-omit-frame-pointer"
	case s.image.Kind == sample.JIT && s.program == "java":
		return "only the BPF unwinder steps through Java, from a moment after it first samples a JVM. " +
			"Without it, start java with -XX:+PreserveFramePointer, if it lacks that"
	case s.image.Kind == sample.JIT:
		return "generated code is unwound only if it keeps frame pointers"
	case !isFile(s.image):
		return ""
	case s.image.Key == "":
		return "its file was gone or unreadable when it was sampled"
	case isPackaged(s.image):
		return installDebugPackage + ", which may hold its unwind rules, and sample again"
	}
	return "build it with -fasynchronous-unwind-tables, and give its assembly code CFI directives"
}
