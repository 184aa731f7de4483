package graph

import (
	"cmp"
	"iter"
	"slices"

	"oprof/internal/sample"
	"oprof/report/query"
)

// path is the samples of a group that have the same functions on their stacks.
type path struct {
	functions []int32 // by index
	group     *Group
	value     Value
	groupKey  int32 // the group's place in a tree
	base      bool  // it is of [TreeOptions.Base]
}

// paths returns a column's stacks as functions, innermost first. It passes each
// through edit, which may change it in place, or return nil to leave it out.
// Nearly all that are then equal are merged. A frame takes four bytes.
func (g *Graph) paths(column int, edit func([]int32) []int32) []path {
	const chunk = 1 << 16
	var paths []path
	var sites []query.SiteID
	var stack, room []int32
	byHash := map[uint64]int{}
	for c := range g.Profile.Counts {
		if g.columnOf(c) != column {
			continue
		}
		sites = g.Profile.Path(sites[:0], c.Stack)
		stack = g.functions.appendIndexes(stack[:0], sites)
		functions := edit(stack)
		if functions == nil {
			continue
		}
		group := g.groupOf(c)
		hash := hashPath(group, functions)
		at, known := byHash[hash]
		if !known || paths[at].group != group || !slices.Equal(paths[at].functions, functions) {
			if len(room) < len(functions) {
				room = make([]int32, max(chunk, len(functions)))
			}
			n := copy(room, functions)
			at = len(paths)
			paths = append(paths, path{functions: room[:n:n], group: group})
			room = room[n:]
			byHash[hash] = at
		}
		paths[at].value.add(c)
	}
	return paths
}

func hashPath(group *Group, functions []int32) uint64 {
	const odd = 0x9e3779b97f4a7c15
	hash := uint64(group.index+1) * odd
	for _, f := range functions {
		hash = (hash ^ hash>>29 ^ uint64(f)) * odd
	}
	return hash
}

// Stack is the samples of a group that have the same functions on their stacks.
type Stack struct {
	Group     *Group
	Functions []*Function // outermost first; valid until the next stack
	Value     Value
}

// Stacks yields each distinct stack of a column, in order of the names of its
// group and its functions.
func (g *Graph) Stacks(column int) iter.Seq[Stack] {
	byName := slices.Clone(g.functions.all)
	slices.SortStableFunc(byName, func(a, b *Function) int { return cmp.Compare(a.Name, b.Name) })
	rank := make([]int32, len(byName))
	for i, f := range byName {
		rank[f.index] = int32(i)
	}
	paths := g.paths(column, func(stack []int32) []int32 {
		slices.Reverse(stack)
		return translate(stack, rank)
	})
	compare := func(a, b path) int {
		if a.group != b.group {
			return cmp.Compare(a.group.Name, b.group.Name)
		}
		return slices.Compare(a.functions, b.functions)
	}
	slices.SortFunc(paths, compare)
	return func(yield func(Stack) bool) {
		var s Stack
		for i, p := range paths {
			s.Value.plus(p.value)
			if i+1 < len(paths) && compare(p, paths[i+1]) == 0 {
				continue
			}
			s.Group = p.group
			for _, f := range p.functions {
				s.Functions = append(s.Functions, byName[f])
			}
			if !yield(s) {
				return
			}
			s = Stack{Functions: s.Functions[:0]}
		}
	}
}

func translate(stack, table []int32) []int32 {
	for i, f := range stack {
		stack[i] = table[f]
	}
	return stack
}

// addTotals walks every stack for the totals alone.
func (g *Graph) addTotals() {
	// The node that a function last had, which saves a lookup and tells of recursion.
	type last struct {
		count *sample.Count
		group *Group
		total Values
	}
	lastOf := make([]last, len(g.functions.all))
	var sites []query.SiteID
	var stack []int32
	for c := range g.Profile.Counts {
		column, group := g.columnOf(c), g.groupOf(c)
		sites = g.Profile.Path(sites[:0], c.Stack)
		stack = g.functions.appendIndexes(stack[:0], sites)
		for _, f := range stack {
			l := &lastOf[f]
			if l.count == c {
				continue
			}
			l.count = c
			if l.group != group {
				l.group = group
				l.total = g.totalOf(g.node(group, g.functions.all[f]))
			}
			l.total[column].add(c)
		}
	}
}
