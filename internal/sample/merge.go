package sample

import (
	"slices"
)

// Keep is the detail that survives a merge. Counts that differ only in the
// rest are added up.
type Keep struct {
	Stacks  bool
	Threads bool // PID, TID and Started
	CPUs    bool
}

// Merger adds the counts, ledgers and names of one batch to another, whose
// dictionaries are numbered differently. A dictionary entry is copied when it is
// first used, so the result holds only what its counts refer to.
type Merger struct {
	from *Batch
	into *Builder
	keep Keep

	// By ID in from: the ID in into plus one, or 0 if it has not been copied.
	events []uint32
	tasks  []TaskID
	images []ImageID
	// stacks is likewise, but holds plain IDs: NoStack is the same in both.
	stacks []StackID

	path []StackID // scratch space
}

// NewMerger returns a merger from one batch's dictionaries into a builder's. It
// does not read from's slices or names; the caller passes those that it wants.
func NewMerger(into *Builder, from *Batch, keep Keep) *Merger {
	return &Merger{
		from:   from,
		into:   into,
		keep:   keep,
		events: make([]uint32, len(from.Events)),
		tasks:  make([]TaskID, len(from.Tasks)),
		images: make([]ImageID, len(from.Images)),
		stacks: make([]StackID, from.Nodes()),
	}
}

// ReleaseStacks lets go of the source's stacks and images. Stacks that have
// been merged can be merged again; any other becomes [NoStack].
func (m *Merger) ReleaseStacks() {
	m.from = &Batch{Events: m.from.Events, Tasks: m.from.Tasks}
}

// SetTasks replaces the source's tasks, and what is kept of threads and CPUs,
// for another pass over the same stacks.
func (m *Merger) SetTasks(tasks []Task, threads, cpus bool) {
	from := *m.from
	from.Tasks = tasks
	m.from = &from
	m.tasks = make([]TaskID, len(tasks))
	m.keep.Threads, m.keep.CPUs = threads, cpus
}

// AddCount translates a count of the source, and adds it to sum.
func (m *Merger) AddCount(sum *Sum, c *Count) {
	merged := m.Count(c)
	sum.Add(&merged)
}

// Count translates a count of the source.
func (m *Merger) Count(c *Count) Count {
	merged := Count{Samples: c.Samples, Weight: c.Weight, CPU: Dropped}
	if m.events[c.Event] == 0 {
		m.Event(c.Event)
	}
	merged.Event = EventID(m.events[c.Event] - 1)
	if m.tasks[c.Task] == 0 {
		m.copyTask(c.Task)
	}
	merged.Task = m.tasks[c.Task] - 1
	if m.keep.CPUs {
		merged.CPU = c.CPU
	}
	if m.keep.Stacks && c.Stack != NoStack {
		if m.stacks[c.Stack] == NoStack {
			m.copyStack(c.Stack)
		}
		merged.Stack = m.stacks[c.Stack]
	}
	return merged
}

// AddLedger adds a ledger of the source to a slice of the result.
func (m *Merger) AddLedger(into *Slice, l *Ledger) { into.Ledger(m.Event(l.Event)).Add(l) }

// AddName gives a frame of the source its name in the result, unless it has as
// good a one there, or no merged stack is in its image.
func (m *Merger) AddName(f Frame, name Name) {
	if f.Kind == Marker || m.images[f.Image] == 0 {
		return
	}
	if m.into.Names == nil {
		m.into.Names = map[Frame]Name{}
	}
	f.Image = m.images[f.Image] - 1
	if old, ok := m.into.Names[f]; !ok || name.Better(&old) {
		m.into.Names[f] = name
	}
}

// Stack returns the result's ID for a stack of the source.
func (m *Merger) Stack(id StackID) StackID {
	if id != NoStack && m.stacks[id] == NoStack {
		m.copyStack(id)
	}
	return m.stacks[id]
}

// Merged reports whether the result has the innermost frame of a source's stack
// as the innermost of one of its own.
func (m *Merger) Merged(id StackID) bool { return m.stacks[id] != NoStack }

// Event returns the result's ID for an event of the source.
func (m *Merger) Event(id EventID) EventID {
	if m.events[id] == 0 {
		m.events[id] = uint32(m.into.Event(m.from.Events[id])) + 1
	}
	return EventID(m.events[id] - 1)
}

// Image returns the result's ID for an image of the source.
func (m *Merger) Image(id ImageID) ImageID {
	if m.images[id] == 0 {
		m.images[id] = m.into.Image(m.from.Images[id]) + 1
	}
	return m.images[id] - 1
}

func (m *Merger) copyTask(id TaskID) {
	task := m.from.Tasks[id]
	if !m.keep.Threads {
		task = task.WithoutIDs()
	}
	m.tasks[id] = m.into.Task(task) + 1
}

func (m *Merger) copyStack(id StackID) {
	if m.from.Nodes() == 0 {
		return // released
	}
	m.path = m.path[:0]
	for ; id != NoStack && m.stacks[id] == NoStack; id = m.from.Node(id).Parent {
		m.path = append(m.path, id)
	}
	for _, id := range slices.Backward(m.path) {
		m.stacks[id] = m.push(m.from.Node(id))
	}
}

// push copies a node of the source, whose parent has been copied.
func (m *Merger) push(n Node) StackID {
	f := n.Frame
	if f.Kind == Marker {
		f.Image = 0
	} else {
		f.Image = m.Image(f.Image)
	}
	return m.into.Push(m.stacks[n.Parent], f)
}
