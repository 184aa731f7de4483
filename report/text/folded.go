package text

import (
	"bufio"
	"cmp"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/report/graph"
	"oprof/report/query"
)

// FoldedOptions adjusts [Folded].
type FoldedOptions struct {
	Series    int  // the event, as an index into the profile's Series
	NoInlines bool // leave out inlined functions
	Weights   bool // give events, such as nanoseconds, in place of samples
}

// Folded writes one line for each stack, as flame graph tools read them: the
// thread's name, then the functions from the outermost in, joined by semicolons,
// then a space and the weighted samples, or for waiting and wall time the
// microseconds. A semicolon in a name becomes a colon.
func Folded(w io.Writer, p *query.Profile, o FoldedOptions) error {
	g := graph.New(p, graph.Options{Granularity: graph.ByName, Inlines: !o.NoInlines, GroupBy: threadName})
	f := &folder{
		out:    bufio.NewWriterSize(w, 64<<10),
		tree:   g.Tree(o.Series),
		number: p.Series[o.Series].WeightedSamples(),
	}
	if o.Weights {
		f.number = func(weight uint64) uint64 { return weight }
	} else if p.Series[o.Series].Measure.HasWaiting() {
		f.number = func(weight uint64) uint64 { return (weight + 500) / 1000 }
	}
	byName := func(a, b *graph.Group) int { return cmp.Compare(a.Name, b.Name) }
	for _, thread := range slices.SortedFunc(maps.Keys(f.tree.Roots), byName) {
		f.write(thread.Name, f.tree.Roots[thread])
	}
	return f.out.Flush()
}

func threadName(t *sample.Task) string { return cmp.Or(printable.Text(t.Comm), sample.UnknownPath) }

// folder walks a call tree in order of name, so that no line is held in memory.
type folder struct {
	out     *bufio.Writer
	tree    *graph.Tree
	number  func(weight uint64) uint64
	line    []byte         // the callers' names
	pending []graph.CallID // the callees of each caller
}

func (f *folder) write(name string, id graph.CallID) {
	lineLength, pendingLength := len(f.line), len(f.pending)
	f.line = append(f.line, strings.ReplaceAll(name, ";", ":")...)
	if self := f.tree.Self(id); self.Samples > 0 {
		line := strconv.AppendUint(append(f.line, ' '), f.number(self.Weight), 10)
		_, _ = f.out.Write(append(line, '\n')) // Flush has the error
	}
	f.line = append(f.line, ';')
	f.pending = f.tree.Callees(f.pending, id)
	callees := f.pending[pendingLength:]
	slices.SortFunc(callees, func(a, b graph.CallID) int {
		return cmp.Compare(f.tree.Function(a).Name, f.tree.Function(b).Name)
	})
	for _, callee := range callees {
		f.write(f.tree.Function(callee).Name, callee)
	}
	f.line = f.line[:lineLength]
	f.pending = f.pending[:pendingLength]
}
