// Package graph adds up a profile's stacks by function. It alone decides what a
// function is, and what self and total mean; every report renders its result.
//
//   - Self is the samples whose innermost frame is in the function.
//   - Total is the samples with the function anywhere on the stack.
//   - An edge is the samples in which one function directly calls another.
//
// A sample counts once towards a total or an edge, however often recursion
// repeats it, so no figure passes 100%. Inlined code belongs to the function
// that it was compiled into, unless [Options.Inlines] makes it a callee.
package graph

import (
	"oprof/internal/sample"
	"oprof/report/query"
)

// Options says how samples are added up. With the zero value, each function has
// one node, which holds its self value for each event.
type Options struct {
	Granularity Granularity
	Inlines     bool // an inlined function is a function of its own
	Mangled     bool // functions go by the linker's names
	Short       bool // C++ and Rust functions get short labels

	// GroupBy names the group of a task, such as [query.Program]. Each group has
	// its own nodes. If it is nil, there is one group with an empty name.
	GroupBy func(*sample.Task) string
	// Keys, if there are any, makes the groups in place of GroupBy.
	Keys query.Keys
	// Columns splits the events further. If it is nil, column i is the profile's Series[i].
	Columns *Columns

	Totals bool // find totals; the profile needs its stacks
	Calls  bool // find totals and edges; the profile needs its stacks
	Sites  bool // split each node's self value by address
}

// Columns assigns counts to columns.
type Columns struct {
	// Series holds each column's index in the profile's Series, in rising order.
	Series []int
	Of     func(*sample.Count) int
}

// Graph is a profile by function.
type Graph struct {
	Profile *query.Profile
	Groups  []*Group // those with samples
	// Nodes holds the functions with self samples, and with Totals or Calls their callers too.
	Nodes []*Node
	Total Values

	series    []int // by column
	columnOf  func(*sample.Count) int
	functions functionsAt
	nodes     map[[2]int32]*Node // by the indexes of group and function
	edges     map[[3]int32]*Edge // by those of group, caller and callee
	grouped   bool
	groupOf   func(*sample.Count) *Group
}

// Group is a set of samples. Each is in exactly one, so the values of
// different groups may be added, totals included.
type Group struct {
	Name   string
	Values query.Group // with Options.Keys
	Nodes  []*Node
	Total  Values

	index int // in Groups
}

// Node is a function in one group.
type Node struct {
	*Function
	Group *Group

	// Total needs Options.Totals or Calls, and the edges need Calls.
	counted          *sample.Count // the last that was added to Total
	room             [1]Value      // for Total
	Total            Values
	Callers, Callees []*Edge

	Self  Values
	Sites map[query.SiteID]Values // with Options.Sites
}

// New adds up a profile.
func New(p *query.Profile, o Options) *Graph {
	g := &Graph{Profile: p, functions: findFunctions(p, &o), nodes: map[[2]int32]*Node{}, edges: map[[3]int32]*Edge{}}
	if o.Columns != nil {
		g.series = o.Columns.Series
		g.columnOf = o.Columns.Of
	} else {
		for i := range p.Series {
			g.series = append(g.series, i)
		}
		g.columnOf = func(c *sample.Count) int { return p.SeriesOf(c.Event) }
	}
	g.Total = g.Zero()
	if len(o.Keys) > 0 {
		g.groupByKeys(o.Keys)
	} else {
		g.groupTasks(o.GroupBy)
	}
	for c := range p.Counts {
		g.addSelf(c, o.Sites)
	}
	if o.Calls {
		g.addCalls()
	} else if o.Totals {
		g.addTotals()
	}
	return g
}

// Zero returns new values with no samples.
func (g *Graph) Zero() Values { return make(Values, len(g.series)) }

// zeroIn is [Graph.Zero] within a node or an edge, if there is just one column.
// That halves the cache misses of walking the stacks.
func (g *Graph) zeroIn(room *[1]Value) Values {
	if len(g.series) == 1 {
		return room[:]
	}
	return g.Zero()
}

func (g *Graph) addGroup(name string) *Group {
	group := &Group{Name: name, Total: g.Zero(), index: len(g.Groups)}
	g.Groups = append(g.Groups, group)
	return group
}

func (g *Graph) groupByKeys(keys query.Keys) {
	groups, of := g.Profile.GroupBy(keys)
	for _, values := range groups {
		g.addGroup(values.Name()).Values = values
	}
	g.grouped = true
	g.groupOf = func(c *sample.Count) *Group { return g.Groups[of(c)] }
}

func (g *Graph) groupTasks(groupBy func(*sample.Task) string) {
	byName := map[string]*Group{}
	byTask := make([]*Group, len(g.Profile.Tasks))
	g.grouped = groupBy != nil
	g.groupOf = func(c *sample.Count) *Group { return byTask[c.Task] }
	for c := range g.Profile.Counts {
		if byTask[c.Task] != nil {
			continue
		}
		var name string
		if groupBy != nil {
			name = groupBy(&g.Profile.Tasks[c.Task])
		}
		group := byName[name]
		if group == nil {
			group = g.addGroup(name)
			byName[name] = group
		}
		byTask[c.Task] = group
	}
}

func (g *Graph) node(group *Group, f *Function) *Node {
	key := [2]int32{int32(group.index), f.index}
	n := g.nodes[key]
	if n == nil {
		n = &Node{Function: f, Group: group, Self: g.Zero()}
		g.nodes[key] = n
		group.Nodes = append(group.Nodes, n)
		g.Nodes = append(g.Nodes, n)
	}
	return n
}

func (g *Graph) addSelf(c *sample.Count, bySite bool) {
	column, group, site := g.columnOf(c), g.groupOf(c), g.Profile.Leaf(c.Stack)
	n := g.node(group, g.functions.site(site)[0])
	n.Self[column].add(c)
	group.Total[column].add(c)
	g.Total[column].add(c)
	if !bySite {
		return
	}
	if n.Sites == nil {
		n.Sites = map[query.SiteID]Values{}
	}
	if n.Sites[site] == nil {
		n.Sites[site] = g.Zero()
	}
	n.Sites[site][column].add(c)
}

// FromTotals returns a graph that has groups and no functions. Each group has one
// node, without a name, so that [DiffInGroups] compares groups.
func FromTotals(t *query.Totals) *Graph {
	g := &Graph{Profile: t.Profile, grouped: true}
	for i := range t.Series {
		g.series = append(g.series, i)
	}
	g.Total = g.Zero()
	nameless := new(Function)
	// The rows of all series share their groups' arrays. Names would not do: a PID can be reused.
	groupOf := map[*query.Value]*Group{}
	for series, rows := range t.Rows {
		for _, row := range rows {
			group := groupOf[&row.Group[0]]
			if group == nil {
				group = g.addGroup(row.Name())
				group.Values = row.Group
				group.Nodes = []*Node{{Function: nameless, Group: group, Self: group.Total, Total: group.Total}}
				g.Nodes = append(g.Nodes, group.Nodes...)
				groupOf[&row.Group[0]] = group
			}
			group.Total[series] = Value{row.Samples, row.Weight}
			g.Total[series].plus(group.Total[series])
		}
	}
	return g
}
