package opreport

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"oprof/internal/sample"
)

// arc counts the samples in whose stacks caller called callee.
type arc struct {
	caller, callee *symbol
	program        *program
	amounts        Amounts
	last           *sample.Count // the latest that was added
}

// add adds a count once, however often recursion brings it back.
func (a *arc) add(column int, c *sample.Count) {
	if a.last != c {
		a.last = c
		a.amounts.Add(column, c)
	}
}

func (t *symbolTable) arc(in *program, caller, callee int32) *arc {
	a := in.arcs[[2]int32{caller, callee}]
	if a == nil {
		a = &arc{caller: t.symbol(in, caller), callee: t.symbol(in, callee), program: in, amounts: t.report.classes.amounts()}
		a.caller.callees, a.callee.callers = append(a.caller.callees, a), append(a.callee.callers, a)
		in.arcs[[2]int32{caller, callee}] = a
	}
	return a
}

// addCalls walks every stack and links the symbols in it.
func (t *symbolTable) addCalls() {
	p, inlines := t.report.profile, t.report.options.Inlines
	// Stacks share their outer nodes, so most arcs have been looked up before.
	into := make([]*arc, len(p.Stacks))
	for c := range p.Counts {
		column, program := t.report.classes.of(c), t.programs[c.Task]
		for node := c.Stack; node != sample.NoStack; node = p.Stacks[node].Parent {
			if inlines {
				functions := t.at[p.Leaf(node)]
				for i, caller := range functions[1:] {
					t.arc(program, caller, functions[i]).add(column, c)
				}
			}
			parent := p.Stacks[node].Parent
			if parent == sample.NoStack {
				break
			}
			if into[node] == nil || into[node].program != program {
				functions := t.at[p.Leaf(node)]
				into[node] = t.arc(program, t.at[p.Leaf(parent)][0], functions[len(functions)-1])
			}
			into[node].add(column, c)
		}
	}
	for _, s := range t.symbols {
		s.called = t.report.classes.amounts()
		for _, a := range s.callees {
			s.called.AddAll(a.amounts)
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
		for _, a := range slices.Concat(s.callers, s.callees) {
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
		for _, a := range s.callers {
			callers = append(callers, neighbour{symbol: a.caller, amounts: a.amounts})
		}
		callees := []neighbour{{s, s.self, " [self]"}}
		for _, a := range s.callees {
			callees = append(callees, neighbour{symbol: a.callee, amounts: a.amounts})
		}
		slices.SortFunc(callers, heavierNeighbour)
		slices.Reverse(callers)
		slices.SortFunc(callees, heavierNeighbour)

		table.writeNeighbours(callers, t.selected)
		running.AddAll(s.self)
		table.writeSymbol("", s, figures{amounts: s.self, running: running, total: t.selected}, "")
		table.writeNeighbours(callees, t.selected)
		fmt.Fprint(r.out, rule)
	}
	return nil
}

func heavierNeighbour(a, b neighbour) int {
	if order := HeavierFirst(a.amounts, b.amounts); order != 0 {
		return order
	}
	return cmp.Or(byName(a.symbol, b.symbol), cmp.Compare(a.suffix, b.suffix))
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
