package top

import (
	"cmp"
	"slices"
	"strings"

	"oprof/internal/printable"
	"oprof/report/graph"
	"oprof/report/query"
)

// row is a function, or a program under its base name and path, with its weights.
type row struct {
	graph.Key
	self, total uint64
}

// order is a way to sort rows.
type order int

const (
	bySelf order = iota
	byTotal
	byName
	orders // how many there are
)

func (o order) sorted(rows []row) []row {
	slices.SortFunc(rows, func(a, b row) int {
		names := cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Image, b.Image))
		self, total := cmp.Compare(b.self, a.self), cmp.Compare(b.total, a.total)
		switch o {
		case bySelf:
			return cmp.Or(self, total, names)
		case byTotal:
			return cmp.Or(total, self, names)
		}
		return names
	})
	return rows
}

// newGraph adds up a profile as the screen needs it.
func newGraph(p *query.Profile) *graph.Graph {
	return graph.New(p, graph.Options{GroupBy: query.Program, Calls: true})
}

// view picks rows from one event of a graph.
type view struct {
	graph   *graph.Graph
	series  int
	program string // the path of the only one whose functions count; empty for all
	filter  string // in lower case: a part of the names or base names wanted
}

func programKey(program *graph.Group) graph.Key {
	return graph.Key{Name: printable.Text(query.BaseName(program.Name)), Image: program.Name}
}

func (v view) matches(key graph.Key) bool {
	has := func(text string) bool { return strings.Contains(strings.ToLower(text), v.filter) }
	return has(key.Name) || has(printable.Text(query.BaseName(key.Image)))
}

func (v view) includes(program *graph.Group) bool {
	return v.program == "" || v.program == program.Name
}

// programs lists every program that the filter matches, or that ran a function
// which it matches.
func (v view) programs() []row {
	ranAndMatches := func(n *graph.Node) bool { return n.Total[v.series].Samples > 0 && v.matches(n.Key) }
	var rows []row
	for _, program := range v.graph.Groups {
		key, total := programKey(program), program.Total[v.series]
		if total.Samples > 0 && (v.matches(key) || slices.ContainsFunc(program.Nodes, ranAndMatches)) {
			rows = append(rows, row{Key: key, self: total.Weight})
		}
	}
	return rows
}

// functions lists those that the filter matches, and all of a program that it matches.
func (v view) functions() []row {
	var rows []row
	rowOf := map[*graph.Function]int{}
	for _, program := range v.graph.Groups {
		if !v.includes(program) {
			continue
		}
		all := v.matches(programKey(program))
		for _, n := range program.Nodes {
			if n.Total[v.series].Samples == 0 || !all && !v.matches(n.Key) {
				continue
			}
			i, ok := rowOf[n.Function]
			if !ok {
				i = len(rows)
				rowOf[n.Function] = i
				rows = append(rows, row{Key: n.Key})
			}
			rows[i].self += n.Self[v.series].Weight
			rows[i].total += n.Total[v.series].Weight
		}
	}
	return rows
}

// outermost stands for the caller of a function that has none.
var outermost = graph.Key{Name: "[no caller]"}

// callers lists who called a chain of functions, given innermost first.
func (v view) callers(chain []graph.Key) []row {
	var rows []row
	for key, caller := range v.graph.Callers(chain, v.series, v.includes) {
		rows = append(rows, row{cmp.Or(key, outermost), caller.Self.Weight, caller.Total.Weight})
	}
	return rows
}
