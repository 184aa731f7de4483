package graph

import (
	"slices"

	"oprof/internal/sample"
)

// CallID is a function at one place in a [Tree].
type CallID uint32

// none is no call.
const none CallID = 0

// Tree is the top-down call trees of one column. Stacks that differ only in
// their addresses share their calls, and recursion keeps every level.
type Tree struct {
	// Roots holds the root of each group that has samples. A root has no function.
	Roots map[*Group]CallID

	functions []*Function
	calls     []call // holds no pointers, since there may be millions
	// laterCallees holds all but each call's first callee, by the caller's ID
	// and the function's index. Most calls have only one.
	laterCallees map[uint64]CallID
}

type call struct {
	self                     Value
	function                 int32
	firstCallee, nextSibling CallID
}

// Function returns the function of a call that is no root.
func (t *Tree) Function(id CallID) *Function { return t.functions[t.calls[id].function] }

// Self returns the samples whose stacks end at a call.
func (t *Tree) Self(id CallID) Value { return t.calls[id].self }

// Callees appends the calls that a call makes to dst.
func (t *Tree) Callees(dst []CallID, id CallID) []CallID {
	for callee := t.calls[id].firstCallee; callee != none; callee = t.calls[callee].nextSibling {
		dst = append(dst, callee)
	}
	return dst
}

// Tree returns the call trees of a column.
func (g *Graph) Tree(column int) *Tree {
	p := g.Profile
	t := &Tree{
		Roots:        map[*Group]CallID{},
		functions:    g.functions.all,
		calls:        make([]call, 1, len(p.Stacks)+len(g.Groups)),
		laterCallees: map[uint64]CallID{},
	}
	// Stacks share their outer frames, so only the inner ones need a lookup.
	type lookup struct{ root, call CallID }
	known := make([]lookup, len(p.Stacks))
	var unknown []sample.StackID
	for c := range p.Counts {
		if g.columnOf(c) != column {
			continue
		}
		root := t.root(g.groupOf[c.Task])
		id := root
		unknown = unknown[:0]
		for stack := c.Stack; ; {
			if known[stack].root == root {
				id = known[stack].call
				break
			}
			unknown = append(unknown, stack)
			stack = p.Stacks[stack].Parent
			if stack == sample.NoStack {
				break // its frame stands in for an empty stack, and calls no other
			}
		}
		for _, stack := range slices.Backward(unknown) {
			for _, f := range slices.Backward(g.functions.site(p.Leaf(stack))) {
				id = t.callee(id, f.index)
			}
			known[stack] = lookup{root, id}
		}
		t.calls[id].self.add(c)
	}
	return t
}

func (t *Tree) add(c call) CallID {
	t.calls = append(t.calls, c)
	return CallID(len(t.calls) - 1)
}

func (t *Tree) root(group *Group) CallID {
	if t.Roots[group] == none {
		t.Roots[group] = t.add(call{})
	}
	return t.Roots[group]
}

func (t *Tree) callee(caller CallID, function int32) CallID {
	first := t.calls[caller].firstCallee
	if first == none {
		first = t.add(call{function: function})
		t.calls[caller].firstCallee = first
	}
	if t.calls[first].function == function {
		return first
	}
	key := uint64(caller)<<32 | uint64(function)
	id := t.laterCallees[key]
	if id == none {
		id = t.add(call{function: function, nextSibling: t.calls[first].nextSibling})
		t.calls[first].nextSibling = id
		t.laterCallees[key] = id
	}
	return id
}
