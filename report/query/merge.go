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
	tree  *Tree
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
	return &total{keep: keep, maxCounts: maxCounts, out: out, sites: newSiteTable(out), tree: NewTree()}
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
	before := len(t.tree.Stacks)
	t.addStacks(b)
	t.newStacks, t.lastSamples = len(t.tree.Stacks)-before, sumSamples(b)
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
	stacks := t.tree.Stacks
	return len(stacks) > large && cap(stacks)-len(stacks) < t.newStacks
}

// reserve makes room for the tree to grow as it last did, until it has so many
// samples. Growing by steps would hold two copies when it is largest.
func (t *total) reserve(samples uint64) {
	const margin = 1.05
	left := float64(samples - min(samples, t.samples))
	more := margin * left * float64(t.newStacks) / float64(max(t.lastSamples, 1))
	stacks := t.tree.Stacks
	if size := int(min(float64(len(stacks))+more, maxStacks)); size > cap(stacks) {
		t.tree.Stacks = append(make([]Stack, 0, size), stacks...)
	}
}

// size returns the number of counts so far.
func (t *total) size() int { return len(t.sum.Counts) }

// check fails once the total has outgrown its limits.
func (t *total) check() error {
	switch {
	case len(t.tree.Stacks) > maxStacks:
		return errTooDeep
	case t.size() > t.maxCounts:
		return errTooDetailed
	}
	return nil
}

// addStacks adds the stacks that the batch's counts use, and fills stackOf.
func (t *total) addStacks(b *sample.Batch) {
	const used = 1
	nodes := b.Numbered.Nodes
	t.stackOf = append(t.stackOf[:0], make([]sample.StackID, len(nodes))...)
	stackOf, siteOf := t.stackOf, make([]SiteID, len(b.Numbered.Frames))
	counts := b.Slices[0].Counts
	for i := range counts {
		stackOf[counts[i].Stack] = used
	}
	for id := len(nodes) - 1; id > 0; id-- {
		if stackOf[id] == used {
			siteOf[nodes[id].Frame] = used
			if t.keep.Stacks {
				stackOf[nodes[id].Parent] = used
			}
		}
	}
	stackOf[0] = sample.NoStack
	t.sites.addBatch(b, siteOf)
	if len(t.tree.Stacks) == 1 && t.keep.Stacks { // the first batch brings most
		t.tree.Stacks = slices.Grow(t.tree.Stacks, len(nodes))
		t.sum.Counts = slices.Grow(t.sum.Counts, len(counts))
	}
	for id := 1; id < len(nodes); id++ {
		if stackOf[id] != used {
			continue
		}
		stack := Stack{Site: siteOf[nodes[id].Frame]}
		if t.keep.Stacks {
			stack.Parent = stackOf[nodes[id].Parent]
		}
		stackOf[id] = t.tree.Add(stack)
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
	return &Profile{Batch: &b, Stacks: t.tree.Stacks, Sites: t.sites.finish()}
}
