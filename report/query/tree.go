package query

import "oprof/internal/sample"

// Tree stores each stack once.
type Tree struct {
	Stacks []Stack // the first is the root, and a parent precedes its children
	// index is open-addressed and at most half full. It leaves out each stack that directly
	// follows its parent, as most do.
	index   []sample.StackID
	indexed int
	last    sample.StackID // that Add returned
}

// NewTree returns a tree that has only its root.
func NewTree() *Tree { return &Tree{Stacks: make([]Stack, 1), index: make([]sample.StackID, 256)} }

// Add returns the index of s. It tries the stack after the last first, since one
// part mostly repeats the order of another.
func (t *Tree) Add(s Stack) sample.StackID {
	t.last++
	if int(t.last) >= len(t.Stacks) || t.Stacks[t.last] != s {
		t.last = t.find(s)
	}
	return t.last
}

func (t *Tree) find(s Stack) sample.StackID {
	id, next := sample.StackID(len(t.Stacks)), s.Parent+1
	if next == id {
		t.Stacks = append(t.Stacks, s)
		return id
	}
	if t.Stacks[next] == s {
		return next
	}
	slot := t.slot(s)
	if *slot != sample.NoStack {
		return *slot
	}
	*slot, t.Stacks = id, append(t.Stacks, s)
	t.indexed++
	if old := t.index; 2*t.indexed > len(old) {
		t.index = make([]sample.StackID, 4*len(old))
		for _, id := range old {
			if id != sample.NoStack {
				*t.slot(t.Stacks[id]) = id
			}
		}
	}
	return id
}

// slot returns the index's entry for s, or the free one where it belongs.
func (t *Tree) slot(s Stack) *sample.StackID {
	mask := uint64(len(t.index) - 1)
	for i := sample.Hash(uint64(s.Parent), uint64(s.Site)); ; i++ {
		if slot := &t.index[i&mask]; *slot == sample.NoStack || t.Stacks[*slot] == s {
			return slot
		}
	}
}
