package query

import (
	"errors"
	"fmt"
	"slices"

	"oprof/internal/sample"
)

// The most that one profile holds. A count takes about 60 bytes, and a stack 8.
const (
	maxCounts = 4 << 20
	maxStacks = 48 << 20
)

// errTooDetailed ends a scan that has outgrown the counts allowed to it.
var errTooDetailed = errors.New(
	"the selection holds too many distinct samples for one report: choose a shorter window or one program")

var errTooDeep = fmt.Errorf("the selected stacks hold more than %d million distinct calls: "+
	"choose a shorter window or one program", maxStacks>>20)

// total adds the batches of a scan into one profile with one slice. It is the
// only place in a query where stacks of sealed parts are looked up.
type total struct {
	keep      sample.Keep // without Stacks, it keeps their innermost frames
	maxCounts int
	// reduce, if set, returns what is kept of a task.
	reduce func(*sample.Task) sample.Task

	out   *sample.Builder // has the events, images and tasks
	sites siteTable
	tree  tree
	slice sample.Slice
	sum   sample.Sum

	samples uint64
	// Of the last batch: how many stacks were new, and its samples.
	newStacks   int
	lastSamples uint64

	stackOf []sample.StackID // scratch space, by stack in a batch
}

func newTotal(keep sample.Keep, coarse bool, maxCounts int) *total {
	out := sample.NewBuilder(sample.Host{})
	out.Coarse = coarse
	return &total{keep: keep, maxCounts: maxCounts, out: out, sites: newSiteTable(out), tree: newTree()}
}

// add takes a batch from a scan with no step.
func (t *total) add(b *sample.Batch) {
	t.out.Host = b.Host
	if t.reduce != nil {
		for i := range b.Tasks {
			b.Tasks[i] = t.reduce(&b.Tasks[i])
		}
	}
	m := sample.NewMerger(t.out, &sample.Batch{Events: b.Events, Tasks: b.Tasks}, sample.Keep{
		Threads: t.keep.Threads, CPUs: t.keep.CPUs,
	})
	slice := &b.Slices[0]
	t.slice.Cover(slice)
	for i := range slice.Ledgers {
		m.AddLedger(&t.slice, &slice.Ledgers[i])
	}
	before := len(t.tree.stacks)
	t.addStacks(b)
	t.newStacks, t.lastSamples = len(t.tree.stacks)-before, sumSamples(b)
	t.samples += t.lastSamples
	for i := range slice.Counts {
		c := m.Count(&slice.Counts[i])
		c.Stack = t.stackOf[slice.Counts[i].Stack]
		t.sum.Add(&c)
	}
}

// needsRoom reports whether the tree is large, and another batch like the last would move it.
func (t *total) needsRoom() bool {
	const large = 2 << 20
	stacks := t.tree.stacks
	return len(stacks) > large && cap(stacks)-len(stacks) < t.newStacks
}

// reserve makes room for the tree to grow as it last did, until it has so many
// samples. Growing by steps would hold two copies when it is largest.
func (t *total) reserve(samples uint64) {
	const margin = 1.05
	left := float64(samples - min(samples, t.samples))
	more := margin * left * float64(t.newStacks) / float64(max(t.lastSamples, 1))
	stacks := t.tree.stacks
	if size := int(min(float64(len(stacks))+more, maxStacks)); size > cap(stacks) {
		t.tree.stacks = append(make([]Stack, 0, size), stacks...)
	}
}

// size returns the number of counts so far.
func (t *total) size() int { return len(t.sum.Counts) }

// check fails once the total has outgrown its limits.
func (t *total) check() error {
	switch {
	case len(t.tree.stacks) > maxStacks:
		return errTooDeep
	case t.size() > t.maxCounts:
		return errTooDetailed
	}
	return nil
}

// addStacks adds the stacks that the batch's counts use, and fills stackOf.
func (t *total) addStacks(b *sample.Batch) {
	const used = 1
	t.stackOf = slices.Grow(t.stackOf[:0], len(b.Stacks)+1)[:max(len(b.Stacks), 1)]
	clear(t.stackOf)
	for _, c := range b.Slices[0].Counts {
		t.stackOf[c.Stack] = used
	}
	for id := len(b.Stacks) - 1; id > 0 && t.keep.Stacks; id-- {
		t.stackOf[b.Stacks[id].Parent] |= t.stackOf[id]
	}
	t.stackOf[0] = sample.NoStack
	frames := numberedFrames(b)
	siteOf := t.sites.addBatch(b, frames, t.stackOf)
	for id := 1; id < len(b.Stacks); id++ {
		if t.stackOf[id] != used {
			continue
		}
		stack := Stack{Site: siteOf[frames.Of[id]]}
		if t.keep.Stacks {
			stack.Parent = t.stackOf[b.Stacks[id].Parent]
		}
		t.stackOf[id] = t.tree.add(stack)
	}
}

// reduceTasks applies reduce to the counts so far and to all that follow, and
// reports whether it did. It does not if that would leave most tasks apart, the coming ones included.
func (t *total) reduceTasks(reduce func(*sample.Task) sample.Task, coming []sample.Task) bool {
	before, after := map[sample.Task]bool{}, map[sample.Task]bool{}
	for _, task := range slices.Concat(t.out.Tasks, coming) {
		before[task], after[reduce(&task)] = true, true
	}
	if 2*len(after) > len(before) {
		return false
	}
	reduced := make([]sample.TaskID, len(t.out.Tasks))
	for id := range reduced {
		reduced[id] = t.out.Task(reduce(&t.out.Tasks[id]).WithoutIDs())
	}
	var sum sample.Sum
	for _, c := range t.sum.Counts {
		c.Task = reduced[c.Task]
		sum.Add(&c)
	}
	t.reduce, t.sum = reduce, sum
	return true
}

// finish returns the total, whose sites have their stored names. It has only the
// events that have a ledger or a count.
func (t *total) finish() *Profile {
	b := t.out.Batch // without the builder's indexes
	t.slice.Counts = t.sum.Counts
	b.Stacks, b.Slices = nil, []sample.Slice{t.slice}
	return &Profile{Batch: &b, Stacks: t.tree.stacks, Sites: t.sites.finish()}
}

// tree stores each stack once.
type tree struct {
	stacks []Stack
	// index leaves out each stack that directly follows its parent, as most do.
	index map[Stack]sample.StackID
	last  sample.StackID // that add returned
}

func newTree() tree { return tree{stacks: make([]Stack, 1), index: map[Stack]sample.StackID{}} }

// add tries the stack after the last first, since one part mostly repeats the order of another.
func (t *tree) add(s Stack) sample.StackID {
	t.last++
	if int(t.last) >= len(t.stacks) || t.stacks[t.last] != s {
		t.last = t.find(s)
	}
	return t.last
}

func (t *tree) find(s Stack) sample.StackID {
	id := sample.StackID(len(t.stacks))
	if next := s.Parent + 1; next != id {
		if t.stacks[next] == s {
			return next
		}
		if known, ok := t.index[s]; ok {
			return known
		}
		t.index[s] = id
	}
	t.stacks = append(t.stacks, s)
	return id
}
