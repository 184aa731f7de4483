package part

import (
	"slices"

	"oprof/internal/sample"
)

// Extract returns a batch of some slices whose counts refer to the part's tables.
// It holds only the tasks, stacks, images and names that they use, and renumbers
// them to match. The part has each once already, so nothing is looked up.
// An error is damage to the names, which the batch then lacks.
func (r *Reader) Extract(all []sample.Slice) (*sample.Batch, error) {
	b := &sample.Batch{Host: r.Host, Events: slices.Clone(r.Events), Slices: all, Coarse: r.prefix != ""}
	// These are 1 for what is used, and then its new ID.
	tasks, stacks := make([]sample.TaskID, len(r.Tasks)), make([]sample.StackID, max(len(r.nodes), 1))
	for _, s := range all {
		for i := range s.Counts {
			tasks[s.Counts[i].Task], stacks[s.Counts[i].Stack] = 1, 1
		}
	}
	for id, used := range tasks {
		if used != 0 {
			tasks[id], b.Tasks = sample.TaskID(len(b.Tasks)), append(b.Tasks, r.Tasks[id])
		}
	}
	err := r.extractStacks(b, stacks)
	for _, s := range all {
		for i := range s.Counts {
			c := &s.Counts[i]
			c.Task, c.Stack = tasks[c.Task], stacks[c.Stack]
		}
	}
	return b, err
}

func (r *Reader) extractStacks(b *sample.Batch, stacks []sample.StackID) error {
	used, nodes := make([]bool, len(r.frames)+1), 1
	for id := len(r.nodes) - 1; id > 0; id-- {
		if n := r.nodes[id]; stacks[id] != 0 {
			stacks[n.parent], used[n.frame] = 1, true
			nodes++
		}
	}
	stacks[0], b.Stacks = sample.NoStack, make([]sample.Node, 1, nodes)
	if nodes == 1 {
		return nil
	}
	images, frames := make([]sample.ImageID, len(r.Images)), 0 // plus one
	renumber := func(f sample.Frame) sample.Frame {
		if f.Kind != sample.Marker {
			f.Image = images[f.Image] - 1
		}
		return f
	}
	for i, f := range r.frames {
		if !used[i+1] || f.Kind == sample.Marker {
			continue
		}
		frames++
		if images[f.Image] == 0 {
			b.Images = append(b.Images, r.Images[f.Image])
			images[f.Image] = sample.ImageID(len(b.Images))
		}
	}
	for id := 1; id < len(r.nodes); id++ {
		if n := r.nodes[id]; stacks[id] != 0 {
			stacks[id] = sample.StackID(len(b.Stacks))
			b.Stacks = append(b.Stacks, sample.Node{Frame: renumber(r.frames[n.frame-1]), Parent: stacks[n.parent]})
		}
	}
	return r.names(used, func(f sample.Frame, name sample.Name) {
		if b.Names == nil {
			b.Names = make(map[sample.Frame]sample.Name, frames)
		}
		b.Names[renumber(f)] = name
	})
}
