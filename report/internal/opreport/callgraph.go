package opreport

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"oprof/internal/sample"
	"oprof/report/internal/view"
)

// calls is a symbol's place in the call graph.
type calls struct {
	total            tally // the samples with the symbol anywhere in their stack
	callers, callees []*arc
}

// arc counts the samples in whose stacks caller called callee.
type arc struct {
	caller, callee *symbol
	tally
}

// tally adds each count once, however often recursion brings it back.
type tally struct {
	amounts Amounts
	last    *sample.Count
}

func (t *tally) add(column int, c *sample.Count) {
	if t.last != c {
		t.last = c
		t.amounts.Add(column, c)
	}
}

// addCalls walks every stack and links the symbols in it.
func (t *symbolTable) addCalls() {
	r := t.report
	linked := func(s *symbol) *symbol {
		if s.calls == nil {
			s.calls = &calls{total: tally{amounts: r.classes.amounts()}}
		}
		return s
	}
	arcsOf := map[*program]map[[2]int32]*arc{}
	var path []view.SiteID
	for c := range r.profile.Counts {
		column, program := r.classes.of(c), t.programs[c.Task]
		arcs := arcsOf[program]
		if arcs == nil {
			arcs = map[[2]int32]*arc{}
			arcsOf[program] = arcs
		}
		path = r.profile.Path(path[:0], c.Stack)
		callee := int32(-1)
		for _, site := range path {
			for _, caller := range t.at[site] {
				if callee < 0 {
					callee = caller
					linked(t.symbol(program, callee)).calls.total.add(column, c)
					continue
				}
				a := arcs[[2]int32{caller, callee}]
				if a == nil {
					a = &arc{caller: linked(t.symbol(program, caller)), callee: t.symbol(program, callee), tally: tally{amounts: r.classes.amounts()}}
					a.caller.calls.callees = append(a.caller.calls.callees, a)
					a.callee.calls.callers = append(a.callee.calls.callers, a)
					arcs[[2]int32{caller, callee}] = a
				}
				a.add(column, c)
				a.caller.calls.total.add(column, c)
				callee = caller
			}
		}
	}
}

// neighbour is an indented row of a block.
type neighbour struct {
	symbol  *symbol
	amounts Amounts
	suffix  string
}

// writeCallGraph prints a block for each function: its callers, lightest first,
// then itself, then its callees and its own samples, heaviest first.
func (r *report) writeCallGraph() error {
	t := r.symbolTable()
	t.addCalls()
	rows, err := t.rows()
	if err != nil {
		return err
	}
	shown := slices.Clone(rows)
	for _, s := range rows {
		for _, a := range slices.Concat(s.calls.callers, s.calls.callees) {
			shown = append(shown, a.caller, a.callee)
		}
	}
	r.writeHeader()
	table, rule := r.newTable(shown), strings.Repeat("-", 79)+"\n"
	table.writeTitles()
	fmt.Fprint(r.out, rule)
	running := r.classes.amounts()
	for _, s := range rows {
		var callers []neighbour
		for _, a := range s.calls.callers {
			callers = append(callers, neighbour{symbol: a.caller, amounts: a.amounts})
		}
		callees := []neighbour{{s, s.self, " [self]"}}
		for _, a := range s.calls.callees {
			callees = append(callees, neighbour{symbol: a.callee, amounts: a.amounts})
		}
		slices.SortStableFunc(callers, heavierNeighbour)
		slices.Reverse(callers)
		slices.SortStableFunc(callees, heavierNeighbour)

		table.writeNeighbours(callers, t.selected)
		running.AddAll(s.self)
		table.writeSymbol("", s, figures{amounts: s.self, running: running, total: t.selected}, "")
		table.writeNeighbours(callees, t.selected)
		fmt.Fprint(r.out, rule)
	}
	return nil
}

func heavierNeighbour(a, b neighbour) int {
	return cmp.Or(HeavierFirst(a.amounts, b.amounts), byName(a.symbol, b.symbol))
}

func (t *table) writeNeighbours(group []neighbour, selected Amounts) {
	total, running := selected, t.classes.amounts()
	if !t.options.GlobalPercent {
		total = t.classes.amounts()
		for _, n := range group {
			total.AddAll(n.amounts)
		}
	}
	for _, n := range group {
		running.AddAll(n.amounts)
		t.writeSymbol("  ", n.symbol, figures{amounts: n.amounts, running: running, total: total}, n.suffix)
	}
}
