package oprofile

import (
	"bufio"
	"fmt"

	"oprof/report/graph"
	"oprof/report/query"
)

// The changes of a function that is in one profile only.
const (
	changeNew  = "    +++"
	changeGone = "    ---"
)

// writeDifferential lists the functions of the second selection, each with the
// relative change of its share since the first, and then those that are gone.
func (o *Opreport) writeDifferential(out *bufio.Writer, r *query.Request) error {
	base, changed, err := r.LoadPair(o.names(), 0, query.ByShare)
	if err != nil {
		return err
	}
	pairs, err := graph.PairSeries(base, changed)
	if err != nil {
		return err
	}
	before, err := o.newLayout(out, base, graph.ByFunction)
	if err != nil {
		return err
	}
	after, err := o.newLayout(out, changed, graph.ByFunction)
	if err != nil {
		return err
	}
	rows, total, err := after.rows()
	if err != nil {
		return err
	}
	changes := graph.Diff(before.graph, after.graph)
	old, oldTotal := before.wanted()
	for _, n := range before.reaching(old, oldTotal) {
		if changes[n.Name].After == nil {
			rows = append(rows, &graph.Node{Function: n.Function, Group: n.Group, Self: after.graph.Zero()})
		}
	}
	rows = top(rows, o.Top)

	after.writeHeader()
	if window := base.Window(); window != "" && !o.NoHeader {
		fmt.Fprintln(out, "Window of the first selection:", window)
	}
	t := after.newTable(rows)
	t.hasChange = true
	t.writeTitles()
	running := after.graph.Zero()
	for _, n := range rows {
		f := figures{values: n.Self, running: running.Plus(n.Self), total: total}
		for range n.Self {
			f.changes = append(f.changes, changeNew)
		}
		change := changes[n.Name]
		for _, pair := range pairs {
			was := change.Before.At(pair.Base).PercentOf(oldTotal[pair.Base])
			is := change.After.At(pair.Changed).PercentOf(total[pair.Changed])
			f.changes[pair.Changed] = relativeChange(was, is)
		}
		t.writeSymbol("", n, f, "")
	}
	return nil
}

func relativeChange(was, is float64) string {
	switch {
	case was == is:
		return percent(0)
	case was == 0:
		return changeNew
	case is == 0:
		return changeGone
	}
	// Six digits at most, as in the other percentages.
	text := fmt.Sprintf("%+8.4f", 100*(is-was)/was)
	return text[:max(8, len(text)-len(".0000"))]
}
