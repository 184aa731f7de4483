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
// then a space and the weighted samples. A semicolon in a name becomes a colon.
func Folded(w io.Writer, p *query.Profile, o FoldedOptions) error {
	g := graph.New(p, graph.Options{Granularity: graph.ByName, Inlines: !o.NoInlines, GroupBy: threadName})
	f := &folder{out: bufio.NewWriterSize(w, 64<<10), number: p.Series[o.Series].WeightedSamples()}
	if o.Weights {
		f.number = func(weight uint64) uint64 { return weight }
	}
	trees := g.Trees(o.Series)
	byName := func(a, b *graph.Group) int { return cmp.Compare(a.Name, b.Name) }
	for _, thread := range slices.SortedFunc(maps.Keys(trees), byName) {
		f.write(thread.Name, trees[thread])
	}
	return f.out.Flush()
}

func threadName(t *sample.Task) string { return cmp.Or(printable.Text(t.Comm), sample.UnknownPath) }

// folder walks a call tree in order of name, so that no line is held in memory.
type folder struct {
	out    *bufio.Writer
	number func(weight uint64) uint64
	stack  []byte
}

func (f *folder) write(name string, call *graph.Call) {
	callers := len(f.stack)
	f.stack = append(f.stack, strings.ReplaceAll(name, ";", ":")...)
	if call.Self.Samples > 0 {
		line := strconv.AppendUint(append(f.stack, ' '), f.number(call.Self.Weight), 10)
		_, _ = f.out.Write(append(line, '\n')) // Flush has the error
	}
	f.stack = append(f.stack, ';')
	slices.SortFunc(call.Callees, func(a, b *graph.Call) int { return cmp.Compare(a.Function.Name, b.Function.Name) })
	for _, callee := range call.Callees {
		f.write(callee.Function.Name, callee)
	}
	f.stack = f.stack[:callers]
}
