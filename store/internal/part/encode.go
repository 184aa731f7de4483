package part

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"oprof/internal/sample"
	"oprof/store/internal/segment"
)

// Part is an encoded part.
type Part struct {
	Extent
	Head
	Values []segment.Value
}

// Size returns the bytes in the part's values.
func (p *Part) Size() (size int) {
	for _, v := range p.Values {
		size += len(v.Data)
	}
	return size
}

// Encoder builds a part from slices that need not all be in memory at once.
// It leaves out whatever in the dictionaries no count refers to.
type Encoder struct {
	part   Part
	batch  *sample.Batch
	effort Effort
	err    error

	programs  []sample.Task
	programOf map[sample.Task]sample.TaskID
	threads   []thread
	threadOf  []uint32 // by the batch's task, plus one
	runs      map[runKey]*runTable
	slices    sliceWriter
	block     blockWriter
	blocks    int
	summary   *summarizer // nil if the part gets none
}

// NewEncoder starts a part. b gives the dictionaries, and may gain tasks
// later. The counts in b's slices must add up, for each event, program and
// stack, to those that will be added. namer is nil for a part without names.
// With Thorough effort, a large part also gets summaries.
func NewEncoder(b *sample.Batch, booted int64, namer Namer, effort Effort) *Encoder {
	return newEncoder(b, booted, namer, effort, effort == Thorough)
}

func newEncoder(b *sample.Batch, booted int64, namer Namer, effort Effort, summarize bool) *Encoder {
	e := &Encoder{
		part:  Part{Head: Head{Host: b.Host, Events: b.Events, Booted: booted}},
		batch: b, effort: effort, programOf: map[sample.Task]sample.TaskID{},
	}
	e.slices.periods = make([]period, len(b.Events))
	e.block.periods, e.block.numbers = make([]period, len(b.Events)), map[groupKey]uint32{}

	used := make([]bool, max(len(b.Stacks), 1))
	for _, s := range b.Slices {
		for i := range s.Counts {
			used[s.Counts[i].Stack] = true
		}
	}
	cols := make([]column, stackColumns)
	tree := newTree(b, used, cols)
	e.put(stacksValue, cols)
	names := tree.names(namer)
	e.put(namesValue, namesToColumns(tree.frames, names))

	totals := e.addUp(b, tree)
	e.limit(max(len(used), len(totals)), maxRows, "stacks")
	e.put(totalsValue, totalsToColumns(totals, len(b.Events)))
	e.put(programsValue, programsToColumns(e.programs))
	var inSummary []uint32
	if summarize {
		e.summary, inSummary = newSummarizer(e, tree, names, totals)
	}
	eachRun(totals, func(key runKey, r run) {
		table := e.runs[key]
		samples := make([]uint64, r.end-r.start)
		for i := range samples {
			samples[i] = totals[r.start+i].Samples
		}
		rank(samples, func(i, rank int) {
			slot := table.slot(tree.stackOf[totals[r.start+i].Stack])
			slot.rank = uint32(rank)
			if e.summary != nil {
				slot.summary = inSummary[r.start+i]
			}
		})
	})
	return e
}

// addUp fills the programs and the runs, and returns the totals of b's counts, in order.
func (e *Encoder) addUp(b *sample.Batch, t *tree) []sample.Count {
	e.runs = map[runKey]*runTable{}
	programs := make([]sample.TaskID, len(b.Tasks)) // plus one
	var key runKey
	var table *runTable
	for _, s := range b.Slices {
		for i := range s.Counts {
			c := &s.Counts[i]
			if programs[c.Task] == 0 {
				programs[c.Task] = e.program(b.Tasks[c.Task]) + 1
			}
			if next := (runKey{programs[c.Task] - 1, c.Event}); table == nil || next != key {
				key, table = next, e.runs[next]
			}
			if table == nil {
				table = new(runTable)
				e.runs[key] = table
			}
			table.add(c)
		}
	}
	size := 0
	for _, table := range e.runs {
		size += len(table.totals)
	}
	totals := make([]sample.Count, 0, size)
	var order []uint64 // a stack's number in the tree, above its index
	for _, key := range slices.SortedFunc(maps.Keys(e.runs), compareRuns) {
		table := e.runs[key]
		order = order[:0]
		for i := range table.totals {
			order = append(order, uint64(t.number[table.totals[i].stack])<<32|uint64(i))
		}
		slices.Sort(order)
		for _, entry := range order {
			total := &table.totals[uint32(entry)]
			totals = append(totals, sample.Count{
				Samples: total.samples, Weight: total.weight, Task: key.program, Event: key.event,
				Stack: sample.StackID(entry >> 32), CPU: sample.Dropped,
			})
		}
		table.totals = nil
	}
	return totals
}

func (e *Encoder) program(t sample.Task) sample.TaskID {
	t = t.WithoutIDs()
	id, ok := e.programOf[t]
	if !ok {
		id = sample.TaskID(len(e.programs))
		e.programOf[t], e.programs = id, append(e.programs, t)
	}
	return id
}

func (e *Encoder) thread(task sample.TaskID) (uint32, bool) {
	if int(task) >= len(e.threadOf) {
		e.threadOf = append(e.threadOf, make([]uint32, len(e.batch.Tasks)-len(e.threadOf))...)
	}
	if e.threadOf[task] == 0 {
		t := &e.batch.Tasks[task]
		program, ok := e.programOf[t.WithoutIDs()]
		if !ok {
			return 0, false
		}
		e.threads = append(e.threads, newThread(program, t))
		e.threadOf[task] = uint32(len(e.threads))
	}
	return e.threadOf[task] - 1, true
}

func (e *Encoder) put(name string, cols []column) {
	data, err := pack(cols, e.effort)
	e.err = cmp.Or(e.err, err)
	e.part.Values = append(e.part.Values, segment.Value{Name: name, Data: data})
}

func (e *Encoder) limit(n, limit int, what string) {
	if n > limit && e.err == nil {
		e.err = fmt.Errorf("%d %s are more than the %d that one part can hold", n, what, limit)
	}
}

// MarkUnnamed sets [Head.Unnamed].
func (e *Encoder) MarkUnnamed() { e.part.Unnamed = true }

// Add adds a slice. Positions must ascend.
func (e *Encoder) Add(s *Slice) {
	p := &e.part
	if e.slices.n == 0 {
		p.Extent = Extent{First: s.Position, Start: s.Start, End: s.Start}
	}
	p.Last = s.Position
	p.Start, p.End = min(p.Start, s.Start), max(p.End, s.Start+s.Width)
	p.Width = max(p.Width, s.Width)
	e.limit(len(s.Counts), maxRows, "counts in a slice")
	if e.summary != nil {
		e.summary.begin(&p.Head, s)
	}
	sums, err := e.putCounts(s.Counts)
	if err != nil {
		e.err = cmp.Or(e.err, err)
		return
	}
	if e.summary != nil && e.summary.waits != nil {
		e.summary.waits.add(e, s)
	}
	e.slices.put(s, s.Position-p.First, sums, e.block.slices == 1)
	for _, sum := range sums {
		if !e.programs[sum.Task].Waits() {
			p.Samples += sum.Samples
		}
		if e.programs[sum.Task].Idle {
			p.Idle += sum.Samples
		}
	}
	for i := range s.Ledgers {
		if p.Events[s.Ledgers[i].Event].Measure != sample.WaitTime {
			p.Lost += s.Ledgers[i].TotalLost()
		}
	}
	if e.block.counts >= blockCounts || e.block.slices >= blockSlices {
		e.endBlock()
	}
}

func (e *Encoder) endBlock() {
	w := &e.block
	if w.slices == 0 {
		return
	}
	e.put(blockName(e.blocks), w.cols[:])
	e.blocks++
	for i := range w.cols {
		w.cols[i] = w.cols[i][:0]
	}
	clear(w.periods)
	w.counts, w.slices = 0, 0
}

// Finish returns the part, or nil if no slice was added. Positions are stored
// relative to the first, so the caller may shift the extent's.
func (e *Encoder) Finish() (*Part, error) {
	e.endBlock()
	e.limit(len(e.part.Events), MaxEvents, "events")
	e.limit(len(e.threads), maxRows, "threads")
	e.limit(e.slices.n, MaxSlices, "slices")
	e.limit(len(e.slices.cols[sumProgram]), maxRows, "summaries")
	e.limit(len(e.slices.cols[ledgerEvent]), maxRows/4, "ledgers")
	e.put(threadsValue, threadsToColumns(e.threads))
	e.put(slicesValue, e.slices.columns())
	if e.summary != nil && e.slices.n > 0 {
		e.summary.finish(e)
	}
	e.put(headValue, e.part.columns())
	if e.err != nil || e.slices.n == 0 {
		return nil, e.err
	}
	part := e.part // not a pointer into the encoder, which would keep it alive
	return &part, nil
}

// Encode makes a part of a batch, with its slices at positions from 0.
func Encode(b *sample.Batch, booted int64) (*Part, error) {
	if err := validate(b); err != nil {
		return nil, fmt.Errorf("invalid batch: %w", err)
	}
	var namer Namer
	if b.Names != nil {
		namer = namerOf(b.Names)
	}
	e := NewEncoder(b, booted, namer, Quick)
	for i, s := range b.Slices {
		e.Add(&Slice{Slice: s, Position: uint64(i), Seconds: s.Width})
	}
	return e.Finish()
}

func validate(b *sample.Batch) error {
	for id, n := range b.Stacks {
		hasImage := n.Frame.Kind == sample.Marker || uint64(n.Frame.Image) < uint64(len(b.Images))
		if id > 0 && (uint64(n.Parent) >= uint64(id) || !hasImage) {
			return fmt.Errorf("stack %d has no such parent or image", id)
		}
	}
	for i := range b.Slices {
		s := &b.Slices[i]
		if !validTime(s) {
			return fmt.Errorf("a slice starts at %d and is %d seconds wide", s.Start, s.Width)
		}
		for _, c := range s.Counts {
			hasStack := c.Stack == sample.NoStack || uint64(c.Stack) < uint64(len(b.Stacks))
			if int(c.Event) >= len(b.Events) || uint64(c.Task) >= uint64(len(b.Tasks)) || !hasStack {
				return errors.New("a count has no such event, task or stack")
			}
		}
		for j := range s.Ledgers {
			if j >= len(b.Events) || int(s.Ledgers[j].Event) >= len(b.Events) {
				return errors.New("a ledger has no event of its own")
			}
		}
	}
	return nil
}
