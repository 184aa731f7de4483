package web

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"oprof/internal/sample"
	"oprof/report/graph"
	"oprof/report/query"
)

// maxFileEntries bounds the stack nodes and the counts of a file together. So many make about 15 MB.
const maxFileEntries = 5_000_000

// stackTable is the stacks and tasks of a file, in columns that compress well.
type stackTable struct {
	Subjects []subject `json:"subjects"` // functions and groups
	Files    []string  `json:"files"`    // the first is none
	Tasks    [][]int32 `json:"tasks"`    // a subject for each of fileKeys
	Frames   struct {
		Subject []int32 `json:"subject"`
		Inlined []int32 `json:"inlined"`
		File    []int32 `json:"file"`
		Line    []int32 `json:"line"`
	} `json:"frames"`
	// Nodes is the tree of stacks in preorder, without its root, which is node 0.
	Nodes struct {
		Frame []int32 `json:"frame"`
		Up    []int32 `json:"up"` // how far its parent is above the node before it
	} `json:"nodes"`
}

// counts is the samples of one event, in the order of their nodes.
type counts struct {
	Node    []int32  `json:"node"` // less that of the count before
	Task    []int32  `json:"task"`
	Step    []int32  `json:"step"` // less that of the count before, if it has the same node and task
	Samples []uint64 `json:"samples"`
	Weight  []uint64 `json:"weight"`
}

type frameKey struct{ subject, inlined, file, line int32 }

type nodeKey struct{ parent, frame int32 }

type countKey struct{ node, task, step int32 }

// numbering gives each distinct value a number, from 0.
type numbering[T comparable] struct {
	list    []T
	numbers map[T]int32
}

func (n *numbering[T]) of(value T) int32 {
	number, ok := n.numbers[value]
	if !ok {
		if n.numbers == nil {
			n.numbers = map[T]int32{}
		}
		number = int32(len(n.list))
		n.numbers[value] = number
		n.list = append(n.list, value)
	}
	return number
}

// stackBuilder merges profiles into a stack table.
type stackBuilder struct {
	withLines bool
	subjects  numbering[subject]
	functions map[graph.Key]int32 // a function keeps the label that it had first
	files     numbering[string]
	frames    numbering[frameKey]
	nodes     numbering[nodeKey]
	tasks     numbering[[maxKeys]int32]
	events    []map[countKey]graph.Value
	entries   int // in the events before the last
}

const maxKeys = 16

func newStackBuilder(withLines bool) *stackBuilder {
	b := &stackBuilder{withLines: withLines, functions: map[graph.Key]int32{}}
	b.files.of("")
	b.nodes.of(nodeKey{-1, -1})
	return b
}

func (b *stackBuilder) beginEvent() {
	if len(b.events) > 0 {
		b.entries += len(b.events[len(b.events)-1])
	}
	b.events = append(b.events, map[countKey]graph.Value{})
}

// add enters the counts that a profile has of an event, by the steps of a chart.
func (b *stackBuilder) add(p *query.Profile, event string, c *chart) error {
	column := slices.IndexFunc(p.Series, func(s query.Series) bool { return s.Name == event })
	if column < 0 {
		return nil
	}
	nodeOf, taskOf := b.nodeFinder(p), b.taskFinder(p)
	into := b.events[len(b.events)-1]
	for _, slice := range p.Slices {
		step := int32(min(max(slice.Start-c.Since, 0), c.Until-1-c.Since) / c.Step)
		for i := range slice.Counts {
			if count := &slice.Counts[i]; p.SeriesOf(count.Event) == column {
				key := countKey{nodeOf(count.Stack), taskOf(count), step}
				into[key] = graph.Value{Samples: into[key].Samples + count.Samples, Weight: into[key].Weight + count.Weight}
			}
		}
	}
	if b.entries+len(into)+len(b.nodes.list) > maxFileEntries {
		return fmt.Errorf("this is too much for a browser to open, over %s frames and counts: "+
			"choose a shorter window with --since and --until, or select some programs", query.Number(maxFileEntries))
	}
	return nil
}

// nodeFinder returns the function that gives the node of each of a profile's stacks.
func (b *stackBuilder) nodeFinder(p *query.Profile) func(sample.StackID) int32 {
	g, kinds := graph.New(p, graph.Options{Inlines: true, Short: true}), kindsOf(p)
	framesAt := make([][]int32, len(p.Sites)) // outermost first
	frames := func(site query.SiteID) []int32 {
		if framesAt[site] != nil {
			return framesAt[site]
		}
		for i, f := range slices.Backward(g.FunctionsAt(site)) {
			if _, ok := b.functions[f.Key]; !ok {
				b.functions[f.Key] = b.subjects.of(functionSubject(f, kinds[f.Image], false))
			}
			key := frameKey{subject: b.functions[f.Key], inlined: int32(min(len(framesAt[site]), 1))}
			if at := positionOf(g, site, i); b.withLines && at.file != "" {
				key.file, key.line = b.files.of(at.file), at.line
			}
			framesAt[site] = append(framesAt[site], b.frames.of(key))
		}
		return framesAt[site]
	}
	known := make([]int32, len(p.Stacks))
	var find func(sample.StackID) int32
	find = func(stack sample.StackID) int32 {
		if known[stack] != 0 {
			return known[stack]
		}
		var node int32
		if parent := p.Stacks[stack].Parent; parent != sample.NoStack {
			node = find(parent)
		}
		for _, frame := range frames(p.Leaf(stack)) {
			node = b.nodes.of(nodeKey{node, frame})
		}
		known[stack] = node
		return node
	}
	return find
}

func (b *stackBuilder) taskFinder(p *query.Profile) func(*sample.Count) int32 {
	groups, groupOf := p.GroupBy(fileKeys)
	tasks := make([]int32, len(groups))
	for i, group := range groups {
		var task [maxKeys]int32
		for key, value := range group {
			task[key] = b.subjects.of(groupSubject(value))
		}
		tasks[i] = b.tasks.of(task)
	}
	return func(c *sample.Count) int32 { return tasks[groupOf(c)] }
}

// finish returns the table, and the counts of each event.
func (b *stackBuilder) finish() (*stackTable, []counts) {
	t := &stackTable{Subjects: b.subjects.list, Files: b.files.list}
	for _, task := range b.tasks.list {
		t.Tasks = append(t.Tasks, task[:len(fileKeys)])
	}
	for _, f := range b.frames.list {
		t.Frames.Subject = append(t.Frames.Subject, f.subject)
		t.Frames.Inlined = append(t.Frames.Inlined, f.inlined)
		t.Frames.File = append(t.Frames.File, f.file)
		t.Frames.Line = append(t.Frames.Line, f.line)
	}
	renumbered := b.writeNodes(t)
	var byEvent []counts
	for _, values := range b.events {
		byEvent = append(byEvent, inColumns(values, renumbered))
	}
	return t, byEvent
}

// writeNodes fills in the table's nodes, and returns their numbers there.
func (b *stackBuilder) writeNodes(t *stackTable) []int32 {
	nodes := b.nodes.list
	children := make([][]int32, len(nodes))
	for id := 1; id < len(nodes); id++ {
		children[nodes[id].parent] = append(children[nodes[id].parent], int32(id))
	}
	renumbered := make([]int32, len(nodes))
	var up int32
	var visit func(id int32)
	visit = func(id int32) {
		slices.SortFunc(children[id], func(a, b int32) int { return cmp.Compare(nodes[a].frame, nodes[b].frame) })
		for _, child := range children[id] {
			t.Nodes.Frame = append(t.Nodes.Frame, nodes[child].frame)
			t.Nodes.Up = append(t.Nodes.Up, up)
			renumbered[child], up = int32(len(t.Nodes.Frame)), 0
			visit(child)
			up++
		}
	}
	visit(0)
	return renumbered
}

func inColumns(values map[countKey]graph.Value, renumbered []int32) counts {
	keys := slices.SortedFunc(maps.Keys(values), func(a, b countKey) int {
		byNode := cmp.Compare(renumbered[a.node], renumbered[b.node])
		return cmp.Or(byNode, cmp.Compare(a.task, b.task), cmp.Compare(a.step, b.step))
	})
	out := counts{Node: []int32{}}
	var last countKey
	for _, key := range keys {
		if key.node != last.node || key.task != last.task {
			last.step = 0
		}
		out.Node = append(out.Node, renumbered[key.node]-renumbered[last.node])
		out.Task = append(out.Task, key.task)
		out.Step = append(out.Step, key.step-last.step)
		out.Samples = append(out.Samples, values[key].Samples)
		out.Weight = append(out.Weight, values[key].Weight)
		last = key
	}
	return out
}
