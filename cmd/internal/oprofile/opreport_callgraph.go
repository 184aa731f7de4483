package oprofile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"oprof/report/graph"
)

// neighbour is an indented row of a block.
type neighbour struct {
	node   *graph.Node
	values graph.Values
	suffix string
}

// writeCallGraph prints a block for each function: its callers, lightest first,
// then itself, then its callees and its own samples, heaviest first.
func (l *layout) writeCallGraph() error {
	rows, total, err := l.rows()
	if err != nil {
		return err
	}
	t := l.newTable(rows)
	for _, n := range rows {
		for _, e := range n.Callers {
			t.makeRoomFor(e.Caller, n)
		}
		for _, e := range n.Callees {
			t.makeRoomFor(e.Callee, n)
		}
	}
	rule := strings.Repeat("-", 79) + "\n"
	l.writeHeader()
	t.writeTitles()
	fmt.Fprint(l.out, rule)
	running := l.graph.Zero()
	var callers, callees []neighbour
	for _, n := range rows {
		callers = callers[:0]
		for _, e := range n.Callers {
			callers = append(callers, neighbour{node: e.Caller, values: e.Values})
		}
		slices.SortFunc(callers, l.heavierNeighbour)
		slices.Reverse(callers)

		callees = append(callees[:0], neighbour{n, n.Self, " [self]"})
		for _, e := range n.Callees {
			callees = append(callees, neighbour{node: e.Callee, values: e.Values})
		}
		slices.SortFunc(callees, l.heavierNeighbour)

		t.writeNeighbours(callers)
		t.writeSymbol("", n, figures{values: n.Self, running: running.Plus(n.Self), total: total}, "")
		t.writeNeighbours(callees)
		fmt.Fprint(l.out, rule)
	}
	return nil
}

func (l *layout) heavierNeighbour(a, b neighbour) int {
	if order := l.graph.Heavier(a.values, b.values); order != 0 {
		return order
	}
	return cmp.Or(byName(a.node, b.node), cmp.Compare(a.suffix, b.suffix))
}

func (t *table) writeNeighbours(group []neighbour) {
	total := t.graph.Total
	if !t.globalPercent {
		total = nil
		for _, n := range group {
			total = total.Plus(n.values)
		}
	}
	running := t.graph.Zero()
	for _, n := range group {
		t.writeSymbol("  ", n.node, figures{values: n.values, running: running.Plus(n.values), total: total}, n.suffix)
	}
}
