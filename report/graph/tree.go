package graph

import (
	"slices"

	"oprof/internal/sample"
)

// Call is a function at one place in a top-down call tree. Stacks that differ
// only in their addresses share their calls.
type Call struct {
	Function *Function // nil at the root
	Self     Value     // the samples whose stacks end here
	Callees  []*Call

	id uint32
}

// Trees returns the root of the call tree of each group that has samples in a column.
func (g *Graph) Trees(column int) map[*Group]*Call {
	p := g.Profile
	b := treeBuilder{calls: map[uint64]*Call{}}
	roots := map[*Group]*Call{}
	// Stacks share their outer frames, so only the inner ones need a lookup.
	type lookup struct{ root, call *Call }
	known := make([]lookup, len(p.Stacks))
	var unknown []sample.StackID
	for c := range p.Counts {
		if g.columnOf(c) != column {
			continue
		}
		root := roots[g.groupOf[c.Task]]
		if root == nil {
			root = b.newCall(nil)
			roots[g.groupOf[c.Task]] = root
		}
		call := root
		unknown = unknown[:0]
		for stack := c.Stack; ; {
			if known[stack].root == root {
				call = known[stack].call
				break
			}
			// An empty stack has a stand-in frame, which is no caller of the others.
			unknown = append(unknown, stack)
			stack = p.Stacks[stack].Parent
			if stack == sample.NoStack {
				break
			}
		}
		for _, stack := range slices.Backward(unknown) {
			for _, f := range slices.Backward(g.functions.site(p.Leaf(stack))) {
				call = b.callee(call, f)
			}
			known[stack] = lookup{root, call}
		}
		call.Self.add(c)
	}
	return roots
}

type treeBuilder struct {
	calls  map[uint64]*Call // by the caller's id and the function's index
	lastID uint32
}

func (b *treeBuilder) newCall(f *Function) *Call {
	b.lastID++
	return &Call{Function: f, id: b.lastID}
}

func (b *treeBuilder) callee(caller *Call, f *Function) *Call {
	key := uint64(caller.id)<<32 | uint64(f.index)
	call := b.calls[key]
	if call == nil {
		call = b.newCall(f)
		b.calls[key] = call
		caller.Callees = append(caller.Callees, call)
	}
	return call
}
