package part

import (
	"cmp"
	"slices"

	"oprof/internal/sample"
)

// The prefix tree is most of a profile, and most of it repeats: wherever a
// call site stands in the tree, it leads to the same few frames. So the call
// graph is stored once, as a sorted list of callees for each frame, and a
// node is a small index into the list of its parent's frame.

const (
	imageKind = iota
	imageStrings
	imageText
	frameRuns // for each run of frames of one image and kind: image, kind, length
	frameOffset
	calleeCount
	calleeFirst
	calleeGap
	nodeChildren
	nodeCallee
	stackColumns
)

// tree is the part of a batch's prefix tree that some count refers to.
type tree struct {
	batch  *sample.Batch
	frames []sample.Frame // distinct and sorted
	// These are by the batch's index, and 0 for the root and for what is not used.
	number  []sample.StackID // the node's number in depth-first order
	frameOf []uint32         // an index into frames, plus one
	// stackOf reverses number.
	stackOf []sample.StackID
}

// newTree lays the used stacks out in cols.
func newTree(b *sample.Batch, used []bool, cols []column) *tree {
	for id := len(used) - 1; id > 0; id-- {
		if used[id] {
			used[b.Stacks[id].Parent] = true
		}
	}
	t := &tree{batch: b, number: make([]sample.StackID, len(used))}
	nodes := make([]uint32, 0, len(used))
	for id := 1; id < len(used); id++ {
		if used[id] {
			nodes = append(nodes, uint32(id))
		}
	}
	frameOf := t.numberFrames(nodes)
	t.frameOf, t.stackOf = frameOf, make([]sample.StackID, len(nodes)+1)
	t.putFrames(cols)

	// Grouping is stable, so each group below is in the order of frames.
	byFrame := group(nodes, len(t.frames)+1, func(id uint32) uint32 { return frameOf[id] }).members
	byCaller := group(byFrame, len(t.frames)+1, func(id uint32) uint32 { return frameOf[b.Stacks[id].Parent] })
	calleeIndex := make([]uint32, len(used))
	var first uint64
	for caller := range len(t.frames) + 1 {
		var callees, last uint32
		for _, id := range byCaller.of(uint32(caller)) {
			if frame := frameOf[id]; frame != last {
				if callees == 0 {
					cols[calleeFirst].delta(&first, uint64(frame))
				} else {
					cols[calleeGap].uint(uint64(frame - last - 1))
				}
				callees, last = callees+1, frame
			}
			calleeIndex[id] = callees - 1
		}
		cols[calleeCount].uint(uint64(callees))
	}

	children := group(byFrame, len(used), func(id uint32) uint32 { return uint32(b.Stacks[id].Parent) })
	next := sample.NoStack
	for pending := []uint32{0}; len(pending) > 0; next++ {
		id := pending[len(pending)-1]
		t.number[id], t.stackOf[next] = next, sample.StackID(id)
		below := children.of(id)
		cols[nodeChildren].uint(uint64(len(below)))
		var last uint32
		for _, child := range below {
			cols[nodeCallee].uint(uint64(calleeIndex[child] - last))
			last = calleeIndex[child]
		}
		pending = append(pending[:len(pending)-1], below...)
	}
	return t
}

// numberFrames fills t.frames, and returns each node's frame as an index into
// them, plus one. The root's is 0.
func (t *tree) numberFrames(nodes []uint32) []uint32 {
	type numbered struct {
		sample.Frame
		number uint32
	}
	var found []numbered
	frameOf := make([]uint32, len(t.number))
	table := make([]uint32, tableSize(len(nodes)))
	mask := uint64(len(table) - 1)
	for _, id := range nodes {
		f := t.batch.Stacks[id].Frame
		if f.Kind == sample.Marker {
			f.Image = 0
		}
		i := sample.Hash(f.Offset, uint64(f.Image)) & mask
		for table[i] != 0 && found[table[i]-1].Frame != f {
			i = (i + 1) & mask
		}
		if table[i] == 0 {
			table[i] = uint32(len(found) + 1)
			found = append(found, numbered{f, table[i]})
		}
		frameOf[id] = table[i]
	}
	slices.SortFunc(found, func(a, b numbered) int {
		if a.Image != b.Image || a.Kind != b.Kind {
			return cmp.Or(cmp.Compare(a.Image, b.Image), cmp.Compare(a.Kind, b.Kind))
		}
		return cmp.Compare(a.Offset, b.Offset)
	})
	t.frames = make([]sample.Frame, len(found))
	for i, f := range found {
		t.frames[i], table[f.number] = f.Frame, uint32(i+1)
	}
	for _, id := range nodes {
		frameOf[id] = table[frameOf[id]]
	}
	return frameOf
}

// runsOf calls visit with each run of frames of one image and kind.
func runsOf(frames []sample.Frame, visit func(run []sample.Frame)) {
	for len(frames) > 0 {
		n := 1
		for n < len(frames) && frames[n].Image == frames[0].Image && frames[n].Kind == frames[0].Kind {
			n++
		}
		visit(frames[:n])
		frames = frames[n:]
	}
}

func (t *tree) putFrames(cols []column) {
	text := newStringWriter(&cols[imageStrings], &cols[imageText])
	var images uint64
	var last sample.ImageID
	runsOf(t.frames, func(run []sample.Frame) {
		f, number := run[0], uint64(0)
		if f.Kind != sample.Marker {
			if images == 0 || f.Image != last {
				img := t.batch.Images[f.Image]
				cols[imageKind].uint(uint64(img.Kind))
				for _, s := range []string{img.Key, img.Path, img.BuildID} {
					text.put(s)
				}
				images, last = images+1, f.Image
			}
			number = images - 1
		}
		for _, v := range []uint64{number, uint64(f.Kind), uint64(len(run))} {
			cols[frameRuns].uint(v)
		}
		var offset uint64
		for _, f := range run {
			cols[frameOffset].uint(f.Offset - offset)
			offset = f.Offset
		}
	})
}

// groups is a list of numbers partitioned by a key.
type groups struct{ members, ends []uint32 }

// group is a stable counting sort, for keys below n.
func group(members []uint32, n int, key func(uint32) uint32) groups {
	g := groups{make([]uint32, len(members)), make([]uint32, n+2)}
	for _, m := range members {
		g.ends[key(m)+2]++
	}
	for i := 2; i < len(g.ends); i++ {
		g.ends[i] += g.ends[i-1]
	}
	for _, m := range members {
		end := &g.ends[key(m)+1]
		g.members[*end] = m
		*end++
	}
	return g
}

func (g groups) of(key uint32) []uint32 { return g.members[g.ends[key]:g.ends[key+1]] }

// LoadStacks fills Images, and decodes the tree for [Reader.Stacks] and [Reader.Extract].
// From then on, counts have stacks. A second call does nothing.
func (r *Reader) LoadStacks() error {
	if r.treeSize > 0 {
		return nil
	}
	return r.decode(stacksValue, stackColumns, func(cols []cursor) bool {
		if !r.decodeFrames(cols) {
			return false
		}
		callees, ok := decodeCallees(cols, len(r.frames))
		return ok && r.decodeNodes(cols, callees)
	})
}

func (r *Reader) decodeFrames(cols []cursor) bool {
	text := newStringReader(&cols[imageStrings], &cols[imageText])
	for cols[imageKind].more() && !text.references.bad && len(r.Images) < maxRows {
		kind := sample.Kind(cols[imageKind].uint())
		r.Images = append(r.Images, sample.Image{Kind: kind, Key: text.get(), Path: text.get(), BuildID: text.get()})
	}
	r.frames = make([]sample.Frame, 0, min(len(cols[calleeCount].data), maxRows))
	for runs := &cols[frameRuns]; runs.more(); {
		image, kind, n := runs.uint(), sample.Kind(runs.uint()), runs.count(&cols[frameOffset])
		validImage := image < uint64(len(r.Images))
		if kind == sample.Marker {
			validImage = image == 0
		}
		if !validImage || len(r.frames)+n > maxRows {
			return false
		}
		f := sample.Frame{Image: sample.ImageID(image), Kind: kind}
		for range n {
			f.Offset += cols[frameOffset].uint()
			r.frames = append(r.frames, f)
		}
	}
	return true
}

func decodeCallees(cols []cursor, frames int) (groups, bool) {
	callees := groups{ends: make([]uint32, 1, frames+2)}
	var first uint64
	for range frames + 1 {
		var frame uint64
		for i := range cols[calleeCount].uint() {
			if i == 0 {
				frame = cols[calleeFirst].delta(&first)
			} else {
				frame += cols[calleeGap].uint() + 1
			}
			if frame-1 >= uint64(frames) || len(callees.members) == maxRows {
				return groups{}, false
			}
			callees.members = append(callees.members, uint32(frame))
		}
		callees.ends = append(callees.ends, uint32(len(callees.members)))
	}
	return callees, true
}

func (r *Reader) decodeNodes(cols []cursor, callees groups) bool {
	sizes, picks := &cols[nodeChildren], &cols[nodeCallee]
	nodes := make([]sample.NumberedNode, min(len(sizes.data), maxRows))
	var next sample.NumberedNode // mostly an only child, which need not wait its turn in pending
	var pending []sample.NumberedNode
	for id := range nodes {
		nodes[id] = next
		children, ok := sizes.small()
		if !ok {
			children = sizes.long()
		}
		if children == 0 {
			if len(pending) == 0 {
				r.nodes, r.treeSize = nodes[:id+1], id+1
				return true
			}
			next, pending = pending[len(pending)-1], pending[:len(pending)-1]
			continue
		}
		choices := callees.of(next.Frame)
		for index := uint64(0); ; pending = append(pending, next) {
			gap, ok := picks.small()
			if !ok {
				gap = picks.long()
			}
			index += gap
			if index >= uint64(len(choices)) || len(pending) >= len(nodes) {
				return false
			}
			next = sample.NumberedNode{Frame: choices[index], Parent: sample.StackID(id)}
			children--
			if children == 0 {
				break
			}
		}
	}
	return false
}

// Stacks returns the whole tree, without names, or nil without LoadStacks.
func (r *Reader) Stacks() *sample.NumberedStacks {
	if r.nodes == nil {
		return nil
	}
	return &sample.NumberedStacks{Frames: slices.Concat(make([]sample.Frame, 1), r.frames), Nodes: r.nodes}
}

// DropStacks frees what LoadStacks loaded. Counts can still be read.
func (r *Reader) DropStacks() { r.Images, r.frames, r.nodes = nil, nil, nil }
