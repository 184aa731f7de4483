package query

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"

	"oprof/internal/sample"
)

// The most that one profile holds. A count takes about 100 bytes here and 600
// as a pprof sample, and a node of the stack tree about 40.
const (
	maxCounts = 4 << 20
	maxNodes  = 16 << 20
)

// errTooDetailed ends a scan that has outgrown the counts allowed to it.
var errTooDetailed = errors.New("the selection holds too many distinct samples for one report: choose a shorter window or one program")

// merger adds the selected counts of many batches into one slice.
type merger struct {
	sel       *Selection
	leaves    bool // keep only each stack's innermost frame
	maxCounts int

	// only is a first batch that needs no filtering. It waits unmerged, because
	// if no other follows, its dictionaries can be kept as they are.
	only    *sample.Batch
	begun   bool
	out     *sample.Builder
	slice   sample.Slice
	countAt map[countKey]int32
	cuts    cuts
}

type countKey struct {
	task  sample.TaskID
	stack sample.StackID
	cpu   int32
	event uint32
}

func newMerger(sel *Selection, leaves bool, maxCounts int) *merger {
	return &merger{sel: sel, leaves: leaves, maxCounts: maxCounts, out: sample.NewBuilder(sample.Host{}), countAt: map[countKey]int32{}}
}

// translation maps the IDs of one batch to the merger's, as they are met.
type translation struct {
	from   *sample.Batch
	to     *sample.Builder
	images []sample.ImageID
	tasks  []sample.TaskID
	stacks []sample.StackID // NoStack until met
	chain  []sample.StackID
}

const unmet = math.MaxUint32

func unmetIDs[ID ~uint32](n int) []ID {
	ids := make([]ID, n)
	for i := range ids {
		ids[i] = unmet
	}
	return ids
}

func (t *translation) frame(f sample.Frame) sample.Frame {
	if f.Kind == sample.Marker {
		return sample.Frame{Kind: f.Kind, Offset: f.Offset}
	}
	if t.images[f.Image] == unmet {
		t.images[f.Image] = t.to.Image(t.from.Images[f.Image])
	}
	f.Image = t.images[f.Image]
	return f
}

func (t *translation) task(id sample.TaskID) sample.TaskID {
	if t.tasks[id] == unmet {
		t.tasks[id] = t.to.Task(t.from.Tasks[id])
	}
	return t.tasks[id]
}

func (t *translation) leaf(id sample.StackID) sample.StackID {
	if id != sample.NoStack && t.stacks[id] == sample.NoStack {
		t.stacks[id] = t.to.Push(sample.NoStack, t.frame(t.from.Stacks[id].Frame))
	}
	return t.stacks[id]
}

func (t *translation) stack(id sample.StackID) sample.StackID {
	t.chain = t.chain[:0]
	for ; id != sample.NoStack && t.stacks[id] == sample.NoStack; id = t.from.Stacks[id].Parent {
		t.chain = append(t.chain, id)
	}
	stack := t.stacks[id]
	for i := len(t.chain) - 1; i >= 0; i-- {
		stack = t.to.Push(stack, t.frame(t.from.Stacks[t.chain[i]].Frame))
		t.stacks[t.chain[i]] = stack
	}
	return stack
}

// add takes a batch from a scan with no step, whose one slice has each count once.
func (m *merger) add(b *sample.Batch) error {
	first := !m.begun
	m.begun = true
	if first && !m.leaves && !m.sel.byImage() && !slices.Contains(m.sel.filter(b).events, false) {
		if m.only = b; len(b.Slices[0].Counts) > m.maxCounts {
			return errTooDetailed
		}
		return nil
	}
	if only := m.only; only != nil {
		m.only = nil
		if err := m.merge(only); err != nil {
			return err
		}
	}
	return m.merge(b)
}

func (m *merger) merge(b *sample.Batch) error {
	t := &translation{
		from: b, to: m.out,
		images: unmetIDs[sample.ImageID](len(b.Images)), tasks: unmetIDs[sample.TaskID](len(b.Tasks)),
		stacks: make([]sample.StackID, len(b.Stacks)),
	}
	if len(m.out.Images) == 0 {
		// The first batch's images keep their IDs, so its names need no copying.
		for id, img := range b.Images {
			t.images[id] = m.out.Image(img)
		}
	}
	for c := range m.selected(b) {
		if c.Task = t.task(c.Task); m.leaves {
			c.Stack = t.leaf(c.Stack)
		} else {
			c.Stack = t.stack(c.Stack)
		}
		if err := m.count(&c); err != nil {
			return err
		}
	}
	m.keepNames(t)
	return nil
}

// selected yields the counts that the selection keeps, with the merger's event
// IDs. On the way it adds up the batch's ledgers and cut stacks.
func (m *merger) selected(b *sample.Batch) iter.Seq[sample.Count] {
	m.out.Host = b.Host
	filter, endings := m.sel.filter(b), stackEndings(b)
	// An event joins the profile when the window holds something of it.
	events := unmetIDs[uint32](len(b.Events))
	event := func(id sample.EventID) sample.EventID {
		if events[id] == unmet {
			events[id] = uint32(m.out.Event(b.Events[id]))
		}
		return sample.EventID(events[id])
	}
	return func(yield func(sample.Count) bool) {
		for i := range b.Slices {
			slice := &b.Slices[i]
			m.cover(slice)
			for j := range slice.Ledgers {
				if ledger := &slice.Ledgers[j]; filter.events[ledger.Event] {
					m.slice.Ledger(event(ledger.Event)).Add(ledger)
				}
			}
			for j := range slice.Counts {
				if !filter.keeps(&slice.Counts[j]) {
					continue
				}
				c := slice.Counts[j]
				if b.Events[c.Event].Unwinder != "none" {
					m.cuts.add(endings[c.Stack], c.Samples)
				}
				if c.Event = event(c.Event); !yield(c) {
					return
				}
			}
		}
	}
}

// cover widens the merged slice to take in another.
func (m *merger) cover(s *sample.Slice) {
	start, end := s.Start, s.Start+s.Width
	if m.slice.Width > 0 {
		start, end = min(start, m.slice.Start), max(end, m.slice.Start+m.slice.Width)
	}
	m.slice.Start, m.slice.Width = start, end-start
}

func (m *merger) count(c *sample.Count) error {
	key := countKey{c.Task, c.Stack, c.CPU, uint32(c.Event)}
	if at, ok := m.countAt[key]; ok {
		m.slice.Counts[at].Samples += c.Samples
		m.slice.Counts[at].Weight += c.Weight
		return nil
	}
	if len(m.slice.Counts) == m.maxCounts {
		return errTooDetailed
	}
	if len(m.out.Stacks) > maxNodes {
		return fmt.Errorf("the selected stacks hold more than %d million distinct calls: choose a shorter window or one program, or use -l, which needs no stacks", maxNodes>>20)
	}
	m.countAt[key] = int32(len(m.slice.Counts))
	m.slice.Counts = append(m.slice.Counts, *c)
	return nil
}

// keepNames takes the names that sealing wrote for the images in use. Of two
// for one frame it prefers the one with a source position.
func (m *merger) keepNames(t *translation) {
	if m.out.Names == nil {
		if slices.Equal(m.out.Images, t.from.Images) {
			m.out.Names = t.from.Names // its frames mean the same here
			return
		}
		m.out.Names = map[sample.Frame]sample.Name{}
	}
	for frame, name := range t.from.Names {
		if len(name.Lines) == 0 || frame.Kind == sample.Marker || t.images[frame.Image] == unmet {
			continue
		}
		frame = t.frame(frame)
		if old := m.out.Names[frame]; len(old.Lines) == 0 || old.Lines[0].File == "" && name.Lines[0].File != "" {
			m.out.Names[frame] = name
		}
	}
}

// finish returns the merged batch.
func (m *merger) finish() *sample.Batch {
	if only := m.only; only != nil {
		counts := slices.AppendSeq(only.Slices[0].Counts[:0], m.selected(only))
		m.slice.Counts, m.out.Images, m.out.Tasks, m.out.Stacks, m.out.Names = counts, only.Images, only.Tasks, only.Stacks, only.Names
	}
	b := m.out.Batch // without the builder's indexes
	b.Slices = []sample.Slice{m.slice}
	return &b
}
