package graph

import (
	"slices"

	"oprof/internal/sample"
	"oprof/report/query"
)

// Edge is the samples in which Caller directly calls Callee. It is no count of calls.
type Edge struct {
	Caller, Callee *Node
	Values         Values

	counted *sample.Count // the last that was added
	room    [1]Value      // for Values
}

// addCalls walks every stack for the totals and the edges.
func (g *Graph) addCalls() {
	p := g.Profile
	// Most call sites have one callee, so the last edge from each saves a lookup.
	type lookup struct {
		group  *Group
		callee *Function
		edge   *Edge
	}
	lastFrom := make([]lookup, len(p.Sites))
	var sites []query.SiteID
	for c := range p.Counts {
		column, group := g.columnOf(c), g.groupOf(c)
		sites = p.Path(sites[:0], c.Stack)
		var callee *Function
		for _, site := range sites {
			functions := g.functions.site(site)
			if callee == nil {
				g.addTotal(g.node(group, functions[0]), column, c)
			} else {
				last := &lastFrom[site]
				if last.group != group || last.callee != callee {
					*last = lookup{group, callee, g.edge(group, functions[0], callee)}
				}
				g.addCall(last.edge, column, c)
			}
			for i, caller := range functions[1:] {
				g.addCall(g.edge(group, caller, functions[i]), column, c)
			}
			callee = functions[len(functions)-1]
		}
	}
}

func (g *Graph) edge(group *Group, caller, callee *Function) *Edge {
	key := [3]int32{int32(group.index), caller.index, callee.index}
	e := g.edges[key]
	if e == nil {
		e = &Edge{Caller: g.node(group, caller), Callee: g.node(group, callee)}
		e.Values = g.zeroIn(&e.room)
		e.Caller.Callees = append(e.Caller.Callees, e)
		e.Callee.Callers = append(e.Callee.Callers, e)
		g.edges[key] = e
	}
	return e
}

func (g *Graph) addCall(e *Edge, column int, c *sample.Count) {
	if e.counted != c {
		e.counted = c
		e.Values[column].add(c)
		g.addTotal(e.Caller, column, c)
	}
}

func (g *Graph) totalOf(n *Node) Values {
	if n.Total == nil {
		n.Total = g.zeroIn(&n.room)
	}
	return n.Total
}

func (g *Graph) addTotal(n *Node, column int, c *sample.Count) {
	if n.counted != c {
		n.counted = c
		g.totalOf(n)[column].add(c)
	}
}

// Caller is the samples in which one function calls a chain of others.
type Caller struct {
	// Self is the part of Total in which the chain is at the inner end of the stack.
	Self, Total Value

	counted *sample.Count // the last that was added
}

// Callers returns who calls a chain of functions, given innermost first, in one
// column and in the groups that include accepts. The zero Key stands for the
// caller of a chain that is at the outer end of the stack.
func (g *Graph) Callers(chain []Key, column int, include func(*Group) bool) map[Key]*Caller {
	callers := map[Key]*Caller{}
	hasKey := func(f *Function, key Key) bool { return f.Key == key }
	var sites []query.SiteID
	var stack []*Function
	for c := range g.Profile.Counts {
		if g.columnOf(c) != column || !include(g.groupOf(c)) {
			continue
		}
		sites = g.Profile.Path(sites[:0], c.Stack)
		stack = stack[:0]
		for _, site := range sites {
			stack = append(stack, g.functions.site(site)...)
		}
		for depth := 0; depth+len(chain) <= len(stack); depth++ {
			above := depth + len(chain)
			if !slices.EqualFunc(stack[depth:above], chain, hasKey) {
				continue
			}
			var key Key
			if above < len(stack) {
				key = stack[above].Key
			}
			caller := callers[key]
			if caller == nil {
				caller = new(Caller)
				callers[key] = caller
			}
			if depth == 0 {
				caller.Self.add(c)
			}
			if caller.counted != c {
				caller.counted = c
				caller.Total.add(c)
			}
		}
	}
	return callers
}
