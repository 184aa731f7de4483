package oprofile

import (
	"cmp"
	"maps"
	"slices"

	"oprof/report/annotate"
	"oprof/report/graph"
	"oprof/report/query"
)

// wanted returns the nodes that -i and -e leave, and what their percentages are of.
func (l *layout) wanted() ([]*graph.Node, graph.Values) {
	var nodes []*graph.Node
	total := l.graph.Zero()
	for _, n := range l.graph.Nodes {
		if query.Wanted(n.Line, l.Include, l.Exclude) {
			nodes = append(nodes, n)
			total.Plus(n.Self)
		}
	}
	// A caller can be wanted that has no samples of its own.
	if l.globalPercent || l.CallGraph {
		total = l.graph.Total
	}
	return nodes, total
}

// reaching returns the nodes that reach the threshold, heaviest first.
func (l *layout) reaching(nodes []*graph.Node, total graph.Values) []*graph.Node {
	nodes = slices.DeleteFunc(nodes, func(n *graph.Node) bool { return !n.Self.Reaches(l.Threshold, total) })
	slices.SortFunc(nodes, func(a, b *graph.Node) int {
		order := l.graph.Heavier(a.Self, b.Self)
		if order == 0 && l.CallGraph {
			order = l.graph.Heavier(a.Total, b.Total)
		}
		if order == 0 {
			order = byName(a, b)
		}
		return order
	})
	return nodes
}

// rows returns the nodes to show, in order, and what their percentages are of.
func (l *layout) rows() ([]*graph.Node, graph.Values, error) {
	nodes, total := l.wanted()
	if len(nodes) == 0 {
		return nil, nil, annotate.ErrNoFunction
	}
	nodes = top(l.reaching(nodes, total), l.Top)
	for _, key := range slices.Backward(l.Sort) {
		slices.SortStableFunc(nodes, l.order(key))
	}
	if l.reverse {
		slices.Reverse(nodes)
	}
	return nodes, total, nil
}

func byName(a, b *graph.Node) int {
	if order := cmp.Compare(a.Name, b.Name); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(a.Image, b.Image), cmp.Compare(a.Group.Name, b.Group.Name), cmp.Compare(a.Entry, b.Entry))
}

// order returns the comparison for one key of --sort.
func (l *layout) order(key string) func(a, b *graph.Node) int {
	switch key {
	case "image":
		return func(a, b *graph.Node) int { return cmp.Compare(l.path(imageOf(a)), l.path(imageOf(b))) }
	case "app-name":
		return func(a, b *graph.Node) int { return cmp.Compare(l.path(a.Group.Name), l.path(b.Group.Name)) }
	case "symbol":
		return func(a, b *graph.Node) int { return cmp.Compare(a.Name, b.Name) }
	case "vma":
		return func(a, b *graph.Node) int { return cmp.Compare(a.Entry, b.Entry) }
	case "debug":
		return func(a, b *graph.Node) int {
			return cmp.Or(cmp.Compare(a.Line.File, b.Line.File), cmp.Compare(a.Line.StartLine, b.Line.StartLine))
		}
	}
	return func(a, b *graph.Node) int { return l.graph.Heavier(a.Self, b.Self) }
}

// writeSymbols lists functions and, with -d, their addresses.
func (l *layout) writeSymbols() error {
	rows, total, err := l.rows()
	if err != nil {
		return err
	}
	l.writeHeader()
	t := l.newTable(rows)
	t.writeTitles()
	running := l.graph.Zero()
	for _, n := range rows {
		t.writeSymbol("", n, figures{values: n.Self, running: running.Plus(n.Self), total: total}, "")
		if l.Details {
			t.writeAddresses(n)
		}
	}
	return nil
}

func (t *table) writeAddresses(n *graph.Node) {
	sites, total, running := t.graph.Profile.Sites, n.Self, t.graph.Zero()
	if t.globalPercent {
		total = t.graph.Total
	}
	byAddress := func(a, b query.SiteID) int {
		return cmp.Or(cmp.Compare(sites[a].Address, sites[b].Address), cmp.Compare(a, b))
	}
	for _, id := range slices.SortedFunc(maps.Keys(n.Sites), byAddress) {
		line := sites[id].Lines[0]
		f := figures{values: n.Sites[id], running: running.Plus(n.Sites[id]), total: total}
		t.writeFigures("  ", sites[id].Address, line.File, line.Line, f)
		t.endRow()
	}
}
