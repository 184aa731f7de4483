package query

import (
	"strings"
	"testing"

	"oprof/internal/sample"
)

// samplesIn is some samples of one program, with an outer frame and a leaf.
type samplesIn struct {
	n           uint64
	program     string
	cut         sample.Cut
	outer, leaf sample.Image
}

// notesOn returns the notes on samples in which only /srv/named has symbols.
func notesOn(unwinder string, all ...samplesIn) string {
	b := sample.NewBuilder(sample.Host{})
	var slice sample.Slice
	for _, s := range all {
		stack := sample.NoStack
		if s.cut != sample.Whole {
			stack = b.Push(stack, s.cut.Frame())
		}
		for _, img := range []sample.Image{s.outer, s.leaf} {
			stack = b.Push(stack, sample.Frame{Kind: img.Kind, Image: b.Image(img), Offset: 16})
		}
		slice.Counts = append(slice.Counts, sample.Count{
			Samples: s.n, Weight: s.n, Stack: stack,
			Task: b.Task(sample.Task{Comm: s.program, Exe: "/bin/" + s.program}), Event: b.Event(sample.Event{Unwinder: unwinder}),
		})
	}
	b.Slices = []sample.Slice{slice}
	b.Numbered = numberedStacks(&b.Batch)
	sum := newTotal(sample.Keep{Stacks: true}, false, maxCounts)
	sum.add(&b.Batch)
	r := &reading{sel: &Selection{}, merged: sum.finish()}
	r.cuts.addBatch(&b.Batch)
	p := r.profile(func(img sample.Image, _ []uint64, _ []sample.Name) []sample.Name {
		switch {
		case img.Path == "/srv/named":
			return []sample.Name{{Lines: []sample.Line{{Function: "main"}}}}
		case img.Kind == sample.Native:
			return []sample.Name{{Lines: []sample.Line{{Function: "file+0x10"}}}}
		}
		return []sample.Name{{}}
	})
	return strings.Join(p.Notes, "\n")
}

func TestNotesNameTheCostliestImageAndACureThatApplies(t *testing.T) {
	t.Setenv("DEBUGINFOD_URLS", "")
	file := func(path string) sample.Image { return sample.Image{Key: "k", Path: path, BuildID: "ab"} }
	named, packaged, own := file("/srv/named"), file("/usr/lib/libz.so.1"), file("/usr/local/bin/shop")
	jit := sample.Image{Kind: sample.JIT, Path: sample.JITPath}
	for _, c := range []struct {
		unwinder  string
		samples   []samplesIn
		want, not string
	}{
		{"bpf", []samplesIn{{60, "a", 0, named, packaged}, {40, "a", 0, named, own}},
			"/usr/lib/libz.so.1 (60.0%): install its package's debug symbols (-dbgsym, -dbg or -debuginfo), or set DEBUGINFOD_URLS", "shop"},
		{"bpf", []samplesIn{{40, "a", 0, named, packaged}, {60, "a", 0, named, own}},
			"/usr/local/bin/shop (60.0%): point --image-path", "dbgsym"},
		{"bpf", []samplesIn{{99, "a", 0, packaged, named}, {1, "a", 0, named, own}}, "", "symbols"},

		{"bpf", []samplesIn{{7, "a", sample.CutNoRule, packaged, named}, {3, "a", sample.CutNoTable, own, named}},
			"cut in /usr/lib/libz.so.1 (no unwind rule 70.0%): install its package's debug symbols", "DEBUGINFOD"},
		{"bpf", []samplesIn{{1, "a", sample.CutNoTable, own, named}}, "-fasynchronous-unwind-tables", "dbgsym"},
		{"fp", []samplesIn{{1, "a", sample.CutFramePointers, own, named}}, "without --unwind fp", "tables"},
		{"copy", []samplesIn{{1, "a", sample.CutCopy, own, named}}, "--unwind bpf", "root"},
		{"bpf", []samplesIn{{1, "a", sample.CutCopy, own, named}}, "cut in /usr/local/bin/shop", "bpf"},
		{"bpf", []samplesIn{{1, "java", sample.CutFramePointers, packaged, jit}}, "cut in generated code of java", "libz"},
		{"bpf", []samplesIn{{9999, "a", sample.CutCopy, own, named}, {1, "a", sample.CutDepth, own, named}}, "other causes", "depth"},

		{"bpf", []samplesIn{{1, "a", 0, named, jit}, {1, "b", 0, named, jit}}, "code that a and b generated", "that b"},
		{"bpf", []samplesIn{{1, "shop", 0, named, jit}}, "code that shop generated or copied", "perf"},
		{"bpf", []samplesIn{{1, "shop", 0, file("/opt/libjvm.so"), jit}}, "DumpPerfMapAtExit", "copied"},
	} {
		if got := notesOn(c.unwinder, c.samples...); !strings.Contains(got, c.want) || strings.Contains(got, c.not) {
			t.Errorf("the notes are %q, want %q and no %q", got, c.want, c.not)
		}
	}
}
