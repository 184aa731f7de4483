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
	used, size := make([]bool, len(r.frames)+1), 1
	for id := len(r.nodes) - 1; id > 0; id-- {
		if n := r.nodes[id]; stacks[id] != 0 {
			stacks[n.Parent], used[n.Frame] = 1, true
			size++
		}
	}
	numbers := r.extractFrames(b, used)
	nodes := make([]sample.NumberedNode, 1, size)
	stacks[0] = sample.NoStack
	for id := 1; id < len(r.nodes); id++ {
		if n := r.nodes[id]; stacks[id] != 0 {
			stacks[id] = sample.StackID(len(nodes))
			nodes = append(nodes, sample.NumberedNode{Frame: numbers[n.Frame-1], Parent: stacks[n.Parent]})
		}
	}
	b.Numbered.Nodes = nodes
	if size == 1 {
		return nil
	}
	return r.names(used, func(i int, name *sample.Name) { b.Numbered.Names[numbers[i]] = *name })
}

// extractFrames gives b the used frames and their images, and returns the number there of each.
func (r *Reader) extractFrames(b *sample.Batch, used []bool) []uint32 {
	frames, numbers := make([]sample.Frame, 1, len(r.frames)+1), make([]uint32, len(r.frames))
	images := make([]sample.ImageID, len(r.Images)) // plus one
	for i, f := range r.frames {
		if !used[i+1] {
			continue
		}
		if f.Kind != sample.Marker {
			if images[f.Image] == 0 {
				b.Images = append(b.Images, r.Images[f.Image])
				images[f.Image] = sample.ImageID(len(b.Images))
			}
			f.Image = images[f.Image] - 1
		}
		numbers[i], frames = uint32(len(frames)), append(frames, f)
	}
	b.Numbered = &sample.NumberedStacks{Frames: frames, Names: make([]sample.Name, len(frames))}
	return numbers
}
