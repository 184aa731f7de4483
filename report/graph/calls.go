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
}

// addCalls walks every stack for the totals and the edges.
func (g *Graph) addCalls() {
	p := g.Profile
	// Stacks share their outer frames, so the edge into most has been looked up before.
	into := make([]*Edge, len(p.Stacks))
	for c := range p.Counts {
		column, group := g.columnOf(c), g.groupOf[c.Task]
		g.addTotal(g.node(group, g.functions.site(p.Leaf(c.Stack))[0]), column, c)
		for stack := c.Stack; stack != sample.NoStack; stack = p.Stacks[stack].Parent {
			functions := g.functions.site(p.Leaf(stack))
			for i, caller := range functions[1:] {
				g.addCall(g.edge(group, caller, functions[i]), column, c)
			}
			parent := p.Stacks[stack].Parent
			if parent == sample.NoStack {
				break
			}
			if into[stack] == nil || into[stack].Caller.Group != group {
				into[stack] = g.edge(group, g.functions.site(p.Leaf(parent))[0], functions[len(functions)-1])
			}
			g.addCall(into[stack], column, c)
		}
	}
}

func (g *Graph) edge(group *Group, caller, callee *Function) *Edge {
	key := [2]int32{caller.index, callee.index}
	e := group.edges[key]
	if e == nil {
		e = &Edge{Caller: g.node(group, caller), Callee: g.node(group, callee), Values: g.Zero()}
		e.Caller.Callees = append(e.Caller.Callees, e)
		e.Callee.Callers = append(e.Callee.Callers, e)
		group.edges[key] = e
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

func (g *Graph) addTotal(n *Node, column int, c *sample.Count) {
	if n.Total == nil {
		n.Total = g.Zero()
	}
	if n.counted != c {
		n.counted = c
		n.Total[column].add(c)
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
		if g.columnOf(c) != column || !include(g.groupOf[c.Task]) {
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
