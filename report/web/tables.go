package web

import (
	"cmp"
	"math"
	"net/url"
	"slices"
	"strconv"

	"oprof/internal/sample"
	"oprof/report/graph"
	"oprof/report/query"
)

const (
	firstRows = "100"
	maxRows   = 1_000_000
)

type table struct {
	Rows  []row `json:"rows"`
	Count int   `json:"count"`
}

type row struct {
	subject
	figures
}

// entry is a row that has not been described yet. It has a function or a group.
type entry struct {
	function *graph.Function
	group    *graph.Group
	name     string
	figures
}

func functionEntry(n *graph.Node) entry { return entry{function: n.Function, name: n.Name} }

// order is which rows of a table are wanted.
type order struct {
	by   string
	rows int
}

func parseOrder(params url.Values) (order, error) {
	by := cmp.Or(params.Get("sort"), "self")
	if by != "self" && by != "total" && by != "name" {
		return order{}, badRequest("sort must be self, total or name")
	}
	rows, err := strconv.Atoi(cmp.Or(params.Get("rows"), firstRows))
	if err != nil || rows < 1 || rows > maxRows {
		return order{}, badRequest("rows must be from 1 to %d", maxRows)
	}
	return order{by, rows}, nil
}

// sorted returns the first rows of a table. A comparison goes by the size of the change.
func (p *pair) sorted(entries []entry, o order) *table {
	size := func(weight, base uint64) float64 {
		if p.base == nil {
			return float64(weight)
		}
		return math.Abs(float64(weight)/p.changed.series().Seconds() - float64(base)/p.base.series().Seconds())
	}
	slices.SortFunc(entries, func(a, b entry) int {
		bySelf := cmp.Compare(size(b.Self, b.BaseSelf), size(a.Self, a.BaseSelf))
		byTotal := cmp.Compare(size(b.Total, b.BaseTotal), size(a.Total, a.BaseTotal))
		first := cmp.Or(bySelf, byTotal)
		if o.by == "total" {
			first = cmp.Or(byTotal, bySelf)
		}
		if first != 0 && o.by != "name" {
			return first
		}
		return cmp.Or(cmp.Compare(a.name, b.name), first)
	})
	t := &table{Rows: []row{}, Count: len(entries)}
	for _, e := range entries[:min(len(entries), o.rows)] {
		if e.function != nil {
			t.Rows = append(t.Rows, row{p.function(e.function), e.figures})
		} else {
			t.Rows = append(t.Rows, row{groupSubject(e.group.Values[0]), e.figures})
		}
	}
	return t
}

// entries gathers the rows of a table from both sides, which are matched by name.
type entries struct {
	byName map[string]int // nil without a baseline
	list   []entry
}

func (p *pair) newEntries() *entries {
	if p.base == nil {
		return &entries{}
	}
	return &entries{byName: map[string]int{}}
}

func (e *entries) add(of entry, isBase bool, self, total uint64) {
	if total == 0 {
		return // it has samples of another event
	}
	at, known := e.byName[of.name]
	if !known {
		at = len(e.list)
		e.list = append(e.list, of)
	}
	if e.byName != nil {
		e.byName[of.name] = at
	}
	e.list[at].add(isBase, self, total)
}

func (p *pair) functions(wanted func(*graph.Function) bool) []entry {
	e := p.newEntries()
	for s, isBase := range p.sides {
		for _, n := range s.totals().Nodes {
			if wanted(n.Function) {
				e.add(functionEntry(n), isBase, n.Self.At(s.column).Weight, n.Total.At(s.column).Weight)
			}
		}
	}
	return e.list
}

func (p *pair) groups(wanted func(name string) bool) []entry {
	e := p.newEntries()
	for s, isBase := range p.sides {
		for _, group := range s.grouped().Groups {
			if wanted(group.Name) {
				e.add(entry{group: group, name: group.Name}, isBase, 0, group.Total.At(s.column).Weight)
			}
		}
	}
	return e.list
}

// calls returns the functions that call one directly, and those that it calls.
func (p *pair) calls(chosen *row, rows int) (callers, callees *table) {
	isChosen := p.matches(chosen.Name, chosen.Image)
	above, below := p.newEntries(), p.newEntries()
	for s, isBase := range p.sides {
		for _, n := range s.calls().Nodes {
			if !isChosen(n.Function) {
				continue
			}
			for _, edge := range n.Callers {
				above.add(functionEntry(edge.Caller), isBase, 0, edge.Values.At(s.column).Weight)
			}
			for _, edge := range n.Callees {
				below.add(functionEntry(edge.Callee), isBase, 0, edge.Values.At(s.column).Weight)
			}
		}
	}
	return p.sorted(above.list, order{"total", rows}), p.sorted(below.list, order{"total", rows})
}

// find adds up the samples with any wanted function on their stack. Each counts once.
func (p *pair) find(wanted func(*graph.Function) bool) *found {
	result := new(found)
	for s, isBase := range p.sides {
		g := s.grouped()
		verdicts := map[*graph.Function]bool{}
		inSite, innermost := make([]bool, len(s.Sites)), make([]bool, len(s.Sites))
		for site := range s.Sites {
			for i, f := range g.FunctionsAt(query.SiteID(site)) {
				verdict, known := verdicts[f]
				if !known {
					verdict = wanted(f)
					verdicts[f] = verdict
				}
				inSite[site] = inSite[site] || verdict
				innermost[site] = innermost[site] || verdict && i == 0
			}
		}
		// A stack's parent comes before it.
		inStack := make([]bool, len(s.Stacks))
		for id := 1; id < len(inStack); id++ {
			inStack[id] = inStack[s.Stacks[id].Parent] || inSite[s.Leaf(sample.StackID(id))]
		}
		for c := range s.counts {
			if innermost[s.Leaf(c.Stack)] {
				result.add(isBase, c.Weight, c.Weight)
			} else if inStack[c.Stack] {
				result.add(isBase, 0, c.Weight)
			}
		}
	}
	result.Count = len(p.functions(wanted))
	return result
}
