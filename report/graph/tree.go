package graph

import (
	"cmp"
	"container/heap"
	"slices"
)

// MaxCalls is the most calls that a tree has. They take about 80 MB.
const MaxCalls = 500_000

// TreeOptions chooses a call tree.
type TreeOptions struct {
	Column int
	// BottomUp begins with the innermost functions, and gives each its callers as children.
	BottomUp bool
	// Focus keeps the stacks with a function that it accepts, and begins the tree
	// at the outermost such function, or with BottomUp the innermost.
	Focus func(*Function) bool
	// Under keeps the stacks that begin with these names: the group's, if the graph
	// has groups, and then the functions'.
	Under []string

	// Threshold leaves out calls with less than this percentage of the root's total.
	Threshold float64
	// Limit keeps only so many of the heaviest calls. It is at most [MaxCalls], as is 0.
	Limit int

	// Base, unless nil, is a graph to compare with, made with the same options.
	// Groups and functions are then matched by name, and a call is as heavy as
	// the greater of its two shares.
	Base       *Graph
	BaseColumn int
}

// Call is a function at one place in a tree, a group, or the root. Stacks that
// differ only in their addresses share their calls, and recursion keeps every level.
type Call struct {
	Function *Function // nil for the root and for a group
	Group    *Group    // nil for the root
	// Self is the samples whose stacks go no further than this call.
	Self, Total         Value
	BaseSelf, BaseTotal Value
	Children            []*Call // heaviest first
	Omitted             int     // how many more children were left out
}

// Tree returns the root of a call tree. If the graph has groups, they are its
// children. The work and the memory go with the stacks and the calls that are kept.
func (g *Graph) Tree(o TreeOptions) *Call {
	b := &treeBuilder{options: o, grouped: g.grouped}
	paths := b.pathsOf(g, o.Column)
	if o.Base != nil {
		for _, p := range b.pathsOf(o.Base, o.BaseColumn) {
			p.base = true
			paths = append(paths, p)
		}
	}
	b.childOf = make([]int32, max(len(b.functions), len(b.groups)))
	b.sorted = make([]path, len(paths))
	root := &candidate{paths: paths, depth: -1}
	for _, p := range paths {
		root.add(p)
	}
	b.total, b.baseTotal = root.total, root.baseTotal
	tree := b.expand(root)
	for n := min(cmp.Or(o.Limit, MaxCalls), MaxCalls); n > 0 && len(b.queue) > 0; n-- {
		next := heap.Pop(&b.queue).(*candidate)
		next.parent.Children = append(next.parent.Children, b.expand(next))
		next.parent.Omitted--
	}
	return tree
}

// treeBuilder grows a tree by its heaviest missing call. Each call owns a stretch
// of one list of paths, which it sorts among its children.
type treeBuilder struct {
	options          TreeOptions
	grouped          bool
	functions        []*Function
	groups           []*Group
	total, baseTotal Value
	queue            candidates

	childOf []int32 // for expand: one more than a child's place, by its function or group
	sorted  []path  // for expand
}

// pathsOf returns a graph's paths, from the root on, in the builder's functions and groups.
func (b *treeBuilder) pathsOf(g *Graph, column int) []path {
	o := &b.options
	byName := o.Base != nil
	functions := join(&b.functions, g.functions.all, byName, func(f *Function) string { return f.Name })
	groups := join(&b.groups, g.Groups, byName, func(g *Group) string { return g.Name })
	focused := make([]bool, len(functions))
	for i, f := range g.functions.all {
		focused[i] = o.Focus == nil || o.Focus(f)
	}
	under := o.Under
	if b.grouped && len(under) > 0 {
		under = under[1:]
	}
	named := func(f int32, name string) bool { return g.functions.all[f].Name == name }
	paths := g.paths(column, func(stack []int32) []int32 {
		if !o.BottomUp {
			slices.Reverse(stack)
		}
		start := slices.IndexFunc(stack, func(f int32) bool { return focused[f] })
		if start < 0 || len(stack)-start < len(under) || !slices.EqualFunc(stack[start:start+len(under)], under, named) {
			return nil
		}
		return translate(stack[start:], functions)
	})
	for i := range paths {
		paths[i].groupKey = groups[paths[i].group.index]
	}
	if len(under) < len(o.Under) {
		paths = slices.DeleteFunc(paths, func(p path) bool { return p.group.Name != o.Under[0] })
	}
	return paths
}

// join adds items to a list and returns their places in it. If byName, those with one name share a place.
func join[T any](list *[]T, items []T, byName bool, name func(T) string) []int32 {
	known := map[string]int32{}
	for i, item := range *list {
		known[name(item)] = int32(i)
	}
	places := make([]int32, len(items))
	for i, item := range items {
		place, ok := known[name(item)]
		if !ok {
			place = int32(len(*list))
			*list = append(*list, item)
		}
		if byName {
			known[name(item)] = place
		}
		places[i] = place
	}
	return places
}

// candidate is a call that may yet enter the tree.
type candidate struct {
	parent           *Call
	paths            []path
	depth            int   // -1 for the root; a group is at 0, and the first function after it
	key              int32 // its function or group
	count            int   // of its paths
	total, baseTotal Value
	share            float64
	name             string
}

func (c *candidate) add(p path) {
	c.count++
	if p.base {
		c.baseTotal.plus(p.value)
	} else {
		c.total.plus(p.value)
	}
}

// keyAt returns the group or function that a path has at a depth, or -1 past its end.
func (b *treeBuilder) keyAt(p *path, depth int) int32 {
	if b.grouped {
		depth--
	}
	switch {
	case depth < 0:
		return p.groupKey
	case depth < len(p.functions):
		return p.functions[depth]
	}
	return -1
}

// expand makes a call of a candidate, and candidates of its children.
func (b *treeBuilder) expand(c *candidate) *Call {
	call := &Call{Total: c.total, BaseTotal: c.baseTotal}
	if c.depth >= 0 {
		call.Group = b.groups[c.paths[0].groupKey]
	}
	if c.depth > 0 || c.depth == 0 && !b.grouped {
		call.Function = b.functions[c.key]
	}
	var self candidate
	var children []*candidate
	for i := range c.paths {
		key := b.keyAt(&c.paths[i], c.depth+1)
		if key < 0 {
			self.add(c.paths[i])
			continue
		}
		if b.childOf[key] == 0 {
			children = append(children, &candidate{parent: call, depth: c.depth + 1, key: key})
			b.childOf[key] = int32(len(children))
		}
		children[b.childOf[key]-1].add(c.paths[i])
	}
	call.Self, call.BaseSelf, call.Omitted = self.total, self.baseTotal, len(children)
	b.distribute(c, children)
	for _, child := range children {
		b.childOf[child.key] = 0
		b.offer(child)
	}
	return call
}

// distribute gives each child its stretch of a candidate's paths.
func (b *treeBuilder) distribute(c *candidate, children []*candidate) {
	if len(children) == 1 && children[0].count == len(c.paths) {
		children[0].paths = c.paths
		return
	}
	start := 0
	for _, child := range children {
		child.paths = c.paths[start:start]
		start += child.count
	}
	for _, p := range b.sorted[:copy(b.sorted, c.paths)] {
		if key := b.keyAt(&p, c.depth+1); key >= 0 {
			child := children[b.childOf[key]-1]
			child.paths = append(child.paths, p)
		}
	}
}

func (b *treeBuilder) offer(c *candidate) {
	c.share = max(c.total.PercentOf(b.total), c.baseTotal.PercentOf(b.baseTotal))
	if c.share < b.options.Threshold {
		return
	}
	if b.grouped && c.depth == 0 {
		c.name = b.groups[c.key].Name
	} else {
		c.name = b.functions[c.key].Name
	}
	heap.Push(&b.queue, c)
}

// candidates is a heap, with the heaviest on top.
type candidates []*candidate

func (h candidates) Len() int      { return len(h) }
func (h candidates) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *candidates) Push(c any)   { *h = append(*h, c.(*candidate)) }

func (h candidates) Less(i, j int) bool {
	a, b := h[i], h[j]
	if a.share != b.share {
		return a.share > b.share
	}
	return cmp.Or(cmp.Compare(a.depth, b.depth), cmp.Compare(a.name, b.name), cmp.Compare(a.key, b.key)) < 0
}

func (h *candidates) Pop() any {
	last := len(*h) - 1
	c := (*h)[last]
	*h = (*h)[:last]
	return c
}
