package sample

// Builder fills the dictionaries of a batch, storing each distinct value once.
// Callers append the slices themselves.
type Builder struct {
	Batch

	events map[Event]EventID
	images map[Image]ImageID
	tasks  map[Task]TaskID
	// nodes is an open-addressed index into Stacks, at most half full. It
	// takes a fifth of the memory of a map, and the tree is the bulk of a
	// profile. It leaves out each node that directly follows its parent, as most do.
	nodes   []StackID
	indexed int
}

// NewBuilder returns a builder of an empty batch.
func NewBuilder(host Host) *Builder {
	return &Builder{
		Batch:  Batch{Host: host, Stacks: make([]Node, 1)},
		events: map[Event]EventID{},
		images: map[Image]ImageID{},
		tasks:  map[Task]TaskID{},
		nodes:  make([]StackID, 256),
	}
}

func intern[V comparable, ID ~uint16 | ~uint32](index map[V]ID, list *[]V, v V) ID {
	id, ok := index[v]
	if !ok {
		id = ID(len(*list))
		index[v] = id
		*list = append(*list, v)
	}
	return id
}

// Event returns e's index, adding it if it is new.
func (b *Builder) Event(e Event) EventID { return intern(b.events, &b.Events, e) }

// Image returns img's index, adding it if it is new.
func (b *Builder) Image(img Image) ImageID { return intern(b.images, &b.Images, img) }

// Task returns t's index, adding it if it is new.
func (b *Builder) Task(t Task) TaskID { return intern(b.tasks, &b.Tasks, t) }

// Push returns the stack in which parent has called f, adding it if it is new.
func (b *Builder) Push(parent StackID, f Frame) StackID {
	node := Node{Frame: f, Parent: parent}
	id := StackID(len(b.Stacks))
	if parent+1 == id {
		b.Stacks = append(b.Stacks, node)
		return id
	}
	if b.Stacks[parent+1] == node {
		return parent + 1
	}
	slot := b.slot(node)
	if *slot != NoStack {
		return *slot
	}
	*slot = id
	b.Stacks = append(b.Stacks, node)
	b.indexed++
	if old := b.nodes; 2*b.indexed > len(old) {
		b.nodes = make([]StackID, 2*len(old))
		for _, id := range old {
			if id != NoStack {
				*b.slot(b.Stacks[id]) = id
			}
		}
	}
	return id
}

// Stack returns the stack of the given frames, innermost first.
func (b *Builder) Stack(frames []Frame) StackID {
	id := NoStack
	for i := len(frames) - 1; i >= 0; i-- {
		id = b.Push(id, frames[i])
	}
	return id
}

// slot returns the index's entry for n, or the free one where it belongs.
func (b *Builder) slot(n Node) *StackID {
	mask := uint64(len(b.nodes) - 1)
	for i := Hash(n.Frame.Offset, uint64(n.Parent)<<32|uint64(n.Frame.Image)) & mask; ; i = (i + 1) & mask {
		if id := b.nodes[i]; id == NoStack || b.Stacks[id] == n {
			return &b.nodes[i]
		}
	}
}
