package report

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/report/query"
	"oprof/store"
)

// FoldedOptions adjusts [Folded].
type FoldedOptions struct {
	NoInlines bool // leave out inlined functions
	Weights   bool // give events, such as nanoseconds, in place of samples
}

// Folded writes one line for each stack of the first event, as flame graph
// tools read them: the thread's name, then the functions from the outermost in,
// joined by semicolons, then a space and the number of samples. A semicolon in a
// name becomes a colon.
func Folded(w io.Writer, r Request, o FoldedOptions) error {
	p, err := r.load(!o.NoInlines, keeping(store.Stacks))
	if err != nil {
		return err
	}
	series := r.firstSampled(p)

	// Stacks that differ only in their addresses become one in a tree of names.
	tree, names := sample.NewBuilder(sample.Host{}), nameList{index: map[string]uint64{}}
	ofSite := make([][]sample.Frame, len(p.Sites))
	for id, site := range p.Sites {
		lines := site.Lines
		if o.NoInlines {
			lines = lines[len(lines)-1:]
		}
		for _, line := range slices.Backward(lines) {
			ofSite[id] = append(ofSite[id], names.frame(line.Function))
		}
	}
	totals := map[sample.StackID]uint64{}
	var path []query.SiteID
	for c := range p.Counts {
		if p.SeriesOf(c.Event) != series {
			continue
		}
		stack := tree.Push(sample.NoStack, names.frame(cmp.Or(printable.Text(p.Tasks[c.Task].Comm), sample.UnknownPath)))
		path = p.Path(path[:0], c.Stack)
		for _, site := range slices.Backward(path) {
			for _, frame := range ofSite[site] {
				stack = tree.Push(stack, frame)
			}
		}
		if o.Weights {
			totals[stack] += c.Weight
		} else {
			totals[stack] += c.Samples
		}
	}
	return writeFolded(w, tree.Stacks, names.text, totals)
}

// nameList numbers names, so that they can stand in for frames.
type nameList struct {
	text  []string
	index map[string]uint64
}

func (l *nameList) frame(name string) sample.Frame {
	name = strings.ReplaceAll(name, ";", ":")
	n, ok := l.index[name]
	if !ok {
		n = uint64(len(l.text))
		l.index[name], l.text = n, append(l.text, name)
	}
	return sample.Frame{Offset: n}
}

// writeFolded walks the tree in order of name, so that no line is held in memory.
func writeFolded(w io.Writer, tree []sample.Node, names []string, totals map[sample.StackID]uint64) error {
	children := make([][]sample.StackID, len(tree))
	for id := 1; id < len(tree); id++ {
		children[tree[id].Parent] = append(children[tree[id].Parent], sample.StackID(id))
	}
	out := bufio.NewWriterSize(w, 64<<10)
	var line []byte
	var walk func(parent sample.StackID)
	walk = func(parent sample.StackID) {
		name := func(id sample.StackID) string { return names[tree[id].Frame.Offset] }
		slices.SortFunc(children[parent], func(a, b sample.StackID) int { return cmp.Compare(name(a), name(b)) })
		prefix := len(line)
		for _, id := range children[parent] {
			line = append(line[:prefix], name(id)...)
			if total, ok := totals[id]; ok {
				fmt.Fprintf(out, "%s %d\n", line, total)
			}
			line = append(line, ';')
			walk(id)
		}
	}
	walk(sample.NoStack)
	return out.Flush()
}

// firstSampled returns the first series with samples, for a report with room
// for one, and warns if there are more.
func (r *Request) firstSampled(p *query.Profile) int {
	var names []string
	for _, series := range p.Series {
		if series.Samples > 0 {
			names = append(names, series.Name)
		}
	}
	r.warnOfOtherEvents(names[0], names)
	return slices.IndexFunc(p.Series, func(s query.Series) bool { return s.Samples > 0 })
}

func (r *Request) warnOfOtherEvents(shown string, all []string) {
	if others := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return name == shown }); len(others) > 0 {
		r.warn(fmt.Sprintf("this shows %s alone; choose %s with event:NAME", shown, strings.Join(others, " or ")))
	}
}
