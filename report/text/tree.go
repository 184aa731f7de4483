package text

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"oprof/report/annotate"
	"oprof/report/graph"
	"oprof/report/query"
)

// Tree prints a call tree, with the groups of some keys as its first level. It
// begins at the functions that the options include.
func Tree(w io.Writer, p *query.Profile, keys query.Keys, bottomUp bool, o Options) error {
	g := graph.New(p, o.forGraph(keys))
	options := graph.TreeOptions{BottomUp: bottomUp, Limit: o.Top}
	if len(o.Include) > 0 {
		options.Focus = o.wants
	}
	options.Threshold = o.Threshold
	roots := map[int]*graph.Call{}
	found := false
	for _, series := range sampledSeries(p) {
		options.Column = series
		roots[series] = g.Tree(options)
		found = found || roots[series].Total.Samples > 0
	}
	if !found {
		return annotate.ErrNoFunction
	}
	names := newNamer(&o, nil, true, g)
	return writeSections(w, p, &o, func(m meter, series, of int) section {
		s := &treeSection{namer: names, meter: m, bottomUp: bottomUp, omitted: roots[series].Omitted}
		for _, call := range roots[series].Children {
			s.list(call, 0)
		}
		if o.Top == 0 && o.Screen.Rows > 0 {
			s.keepHeaviest(o.limit(len(s.lines), of))
		}
		return s
	})
}

// treeSection is a tree as lines, each after its parent.
type treeSection struct {
	*namer
	meter    meter
	bottomUp bool
	lines    []treeLine
	omitted  int // branches
}

type treeLine struct {
	*graph.Call
	depth  int
	folded int // how many calls the line stands for, if it is not for one
}

// passesOn reports whether a function's samples nearly all go on to one other.
func passesOn(c *graph.Call) bool {
	return c.Function != nil && len(c.Children) == 1 && float64(c.Children[0].Total.Weight) >= 0.99*float64(c.Total.Weight)
}

// list adds a call and those below it. On a terminal, the middle of a long chain
// of calls becomes one line.
func (s *treeSection) list(call *graph.Call, depth int) {
	const kept = 2 // at each end
	chain := []*graph.Call{call}
	for passesOn(call) {
		call = call.Children[0]
		chain = append(chain, call)
	}
	folded := len(chain) - 2*kept
	if s.Screen.Rows == 0 || len(chain) <= s.Screen.Rows/4+2*kept {
		folded = 0
	}
	for i, c := range chain {
		s.omitted += c.Omitted
		line := treeLine{Call: c, depth: depth}
		if i == kept {
			line.folded = folded
		} else if i > kept && i < kept+folded {
			continue
		}
		s.lines = append(s.lines, line)
		depth++
	}
	for _, child := range call.Children {
		s.list(child, depth)
	}
}

// keepHeaviest leaves n lines. So that one deep branch cannot take them all, a line
// counts for less with each step of recursion above it, and bottom-up with each
// caller. No line counts for more than its parent, so they are still a tree.
func (s *treeSection) keepHeaviest(n int) {
	const discount = 0.75
	worth := map[*graph.Call]float64{}
	var above []*graph.Function
	factors := []float64{1}
	for _, line := range s.lines {
		above, factors = above[:line.depth], factors[:line.depth+1]
		factor := factors[line.depth]
		if s.bottomUp || slices.Contains(above, line.Function) {
			factor *= discount
		}
		above, factors = append(above, line.Function), append(factors, factor)
		worth[line.Call] = factor * float64(line.Total.Weight)
	}
	ranked := slices.Clone(s.lines)
	slices.SortStableFunc(ranked, func(a, b treeLine) int { return cmp.Compare(worth[b.Call], worth[a.Call]) })
	for _, line := range ranked[n:] {
		delete(worth, line.Call)
	}
	s.omitted += len(s.lines) - n
	s.lines = slices.DeleteFunc(s.lines, func(line treeLine) bool {
		_, kept := worth[line.Call]
		return !kept
	})
}

func (s *treeSection) rows() (rows []row) {
	for _, line := range s.lines {
		r := fields(nil, line.Function)
		if line.Function == nil {
			r = fields(line.Group, nil)
		}
		r["depth"], r["total"] = line.depth, line.Total.Weight
		if !s.bottomUp {
			r["self"] = line.Self.Weight
		}
		rows = append(rows, r)
	}
	return rows
}

func (s *treeSection) write(w io.Writer) {
	m := s.meter
	t := &table{Options: s.Options, columns: figures("total", "share", "self", "share")}
	if s.bottomUp {
		t.columns = figures("self", "share")
	}
	numbers := len(t.columns)
	t.columns = append(t.columns, s.columns()...)
	if s.bottomUp {
		t.columns[len(t.columns)-1].title = "function, and under it its callers"
	}
	step := s.indentStep()
	for _, line := range s.lines {
		cells := make([]string, len(t.columns))
		cells[0], cells[1] = m.amount(line.Total.Weight), m.percent(line.Total.Weight)
		if self := line.Self.Weight; self > 0 && !s.bottomUp && line.folded == 0 {
			cells[2], cells[3] = m.amount(self), m.percent(self)
		}
		switch prefix := indent(line.depth, step); {
		case line.folded > 0:
			cells[len(cells)-1] = fmt.Sprintf("%s… %d calls", prefix, line.folded)
		case line.Function == nil:
			cells[len(cells)-1] = s.groupLabel(line.Group)
		default:
			copy(cells[numbers:], s.cells(nil, line.Function, prefix))
		}
		t.add(cells)
	}
	t.write(w)
	if s.omitted > 0 && !s.NoHeader {
		fmt.Fprintf(w, "and %s; see --all, --threshold and -i FUNCTION\n", plural(s.omitted, "lighter call"))
	}
}

func (s *treeSection) groupLabel(group *graph.Group) string {
	var labels []string
	for _, v := range group.Values {
		labels = append(labels, s.label(v))
	}
	return strings.Join(labels, " ")
}

// indentStep is two spaces, or one where a terminal would have no room for the names.
func (s *treeSection) indentStep() int {
	tooDeep := func(l treeLine) bool { return l.depth > s.Screen.Columns/10 }
	if s.Screen.Columns > 0 && slices.ContainsFunc(s.lines, tooDeep) {
		return 1
	}
	return 2
}

// indent gives way to a number where it would be too deep to read.
func indent(depth, step int) string {
	const deepest = 50
	if depth <= deepest {
		return strings.Repeat(" ", depth*step)
	}
	return fmt.Sprintf("%*s[%d] ", deepest*step, "", depth)
}
