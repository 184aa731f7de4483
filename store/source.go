package store

import (
	"cmp"
	"math"
	"slices"
	"time"

	"oprof/internal/sample"
	"oprof/store/internal/part"
)

// selection is which slices and counts are wanted.
type selection struct {
	since, until int64  // Unix seconds
	after, upTo  uint64 // positions
	tasks        func(*sample.Task) bool
	cpus         map[int32]bool
	need         Detail
	ends         bool // of each stack, only the two ends
}

var everything = selection{since: math.MinInt64, until: math.MaxInt64, upTo: math.MaxUint64}

func (q *Query) selection() selection {
	sel := everything
	sel.tasks, sel.need = q.Tasks, q.Need&(Threads|CPUs)
	if !q.Since.IsZero() {
		sel.since = q.Since.Unix()
	}
	if !q.Until.IsZero() {
		sel.until = q.Until.Add(time.Second - 1).Unix()
	}
	if q.CPUs != nil {
		sel.need, sel.cpus = sel.need|CPUs, map[int32]bool{}
		for _, cpu := range q.CPUs {
			sel.cpus[int32(cpu)] = true
		}
	}
	return sel
}

func (sel *selection) touches(e part.Extent) bool {
	return e.End > sel.since && e.Start < sel.until && e.Last > sel.after && e.First <= sel.upTo
}

func (sel *selection) covers(s *part.Slice) bool {
	return s.Start+s.Width > sel.since && s.Start < sel.until && s.Position > sel.after && s.Position <= sel.upTo
}

// gone reports whether the selection needs detail that s has lost.
func (sel *selection) gone(s *part.Slice) bool { return sel.need != 0 && rolledUp(s) }

func (sel *selection) takes(s *part.Slice) bool { return sel.covers(s) && !sel.gone(s) }

// rolledUp reports whether a slice has counts without PID, TID or CPU.
func rolledUp(s *part.Slice) bool { return s.Width > 1 && len(s.Counts) > 0 }

// source reads the selected counts of one part, and translates them into the
// dictionaries of a batch. Damage is noted in the part's segment, and costs
// only what depends on the damaged value.
type source struct {
	*part.Reader
	segment *segmentFile
	blocks  []part.Block
	sel     *selection
	keep    Detail
	wanted  []bool // by task; nil for all

	into   *sample.Builder
	events []sample.EventID
	// These are filled on demand, so that the batch holds only what it uses.
	tasks  []sample.TaskID  // plus one
	images []sample.ImageID // plus one
	stacks []sample.StackID

	outermost []sample.StackID // of each stack, once asked for
	path      []sample.StackID // scratch space
}

// openSource returns nil if the part is too damaged to give anything.
func openSource(ref partRef, sel *selection) *source {
	r, err := ref.open()
	if err == nil {
		err = r.LoadPrograms()
	}
	src := &source{Reader: r, segment: ref.segment, sel: sel}
	if err == nil {
		src.blocks, err = r.Blocks()
	}
	if ref.segment.damaged(err) {
		return nil
	}
	return src
}

// slices yields every slice of the part, with its summary.
func (src *source) slices(yield func(*part.Slice) bool) {
	for _, b := range src.blocks {
		for i := range b.Slices {
			if !yield(&b.Slices[i]) {
				return
			}
		}
	}
}

// all reports whether f holds for every slice.
func (src *source) all(f func(*part.Slice) bool) bool {
	for s := range src.slices {
		if !f(s) {
			return false
		}
	}
	return true
}

// prepare loads the tables that it takes to give the detail in keep.
func (src *source) prepare(keep Detail) bool {
	src.keep = keep
	if (keep|src.sel.need)&Threads != 0 && src.segment.damaged(src.LoadThreads()) {
		return false
	}
	if src.wanted = nil; src.sel.tasks != nil {
		src.wanted = make([]bool, len(src.Tasks))
		for i := range src.Tasks {
			task := src.Tasks[i]
			if src.sel.need&Threads == 0 && keep&Threads == 0 {
				task = part.Program(task)
			}
			src.wanted[i] = src.sel.tasks(&task)
		}
	}
	if src.summarySuffices() || src.Totals != nil {
		return true
	}
	if keep&Stacks != 0 && src.segment.damaged(src.LoadStacks()) {
		return false
	}
	return !src.segment.damaged(src.LoadTotals())
}

func (src *source) summarySuffices() bool {
	return src.keep|src.sel.need == 0 || src.wanted != nil && !slices.Contains(src.wanted, true)
}

// totalsSuffice reports whether the totals hold the selected counts.
func (src *source) totalsSuffice() bool {
	return src.keep|src.sel.need == Stacks && src.all(src.sel.takes)
}

// read calls visit with each selected slice of a block, and its counts.
func (src *source) read(b part.Block, visit func(*part.Slice, []sample.Count)) {
	if src.summarySuffices() {
		for i := range b.Slices {
			if s := &b.Slices[i]; src.sel.takes(s) {
				visit(s, s.Counts)
			}
		}
	} else if slices.ContainsFunc(b.Slices, func(s part.Slice) bool { return src.sel.takes(&s) }) {
		src.segment.damaged(src.Counts(b, src.wanted, func(s *part.Slice, counts []sample.Count) {
			if src.sel.takes(s) {
				visit(s, counts)
			}
		}))
	}
}

// bind directs the translation into a batch.
func (src *source) bind(into *sample.Builder) {
	if src.into != into {
		src.into, src.events = into, src.events[:0]
		for _, e := range src.Events {
			src.events = append(src.events, into.Event(e))
		}
		src.images, src.stacks = make([]sample.ImageID, len(src.Images)), make([]sample.StackID, len(src.Stacks))
	}
	src.tasks = make([]sample.TaskID, len(src.Tasks))
}

// addCounts translates the selected counts, and adds them to t.
func (src *source) addCounts(t *part.Tally, counts []sample.Count) {
	cpu, cpuWanted := int32(math.MinInt32), src.sel.cpus == nil
	for _, c := range counts {
		if src.sel.cpus != nil && c.CPU != cpu {
			cpu, cpuWanted = c.CPU, src.sel.cpus[c.CPU]
		}
		if !cpuWanted || src.wanted != nil && !src.wanted[c.Task] {
			continue
		}
		if src.tasks[c.Task] == 0 {
			src.addTask(c.Task)
		}
		c.Task, c.Event = src.tasks[c.Task]-1, src.events[c.Event]
		if src.keep&CPUs == 0 {
			c.CPU = sample.Dropped
		}
		if src.keep&Stacks == 0 {
			c.Stack = sample.NoStack
		} else if known := src.stacks[c.Stack]; known != sample.NoStack {
			c.Stack = known
		} else {
			c.Stack = src.addStack(c.Stack)
		}
		t.Add(&c)
	}
}

func (src *source) addLedgers(into *sample.Slice, s *part.Slice) {
	for i := range s.Ledgers {
		into.Ledger(src.events[s.Ledgers[i].Event]).Add(&s.Ledgers[i])
	}
}

func (src *source) addTask(id sample.TaskID) {
	task := src.Tasks[id]
	if src.keep&Threads == 0 {
		task = part.Program(task)
	}
	src.tasks[id] = src.into.Task(task) + 1
}

func (src *source) addStack(id sample.StackID) sample.StackID {
	if src.Stacks == nil {
		// Only a part whose counts contradict its totals gets here.
		return sample.NoStack
	}
	if src.sel.ends {
		return src.addEnds(id)
	}
	src.path = src.path[:0]
	for ; id != sample.NoStack && src.stacks[id] == sample.NoStack; id = src.Stacks[id].Parent {
		src.path = append(src.path, id)
	}
	stack := src.stacks[id]
	for _, id := range slices.Backward(src.path) {
		stack = src.into.Push(stack, src.frame(src.Stacks[id].Frame))
		src.stacks[id] = stack
	}
	return stack
}

func (src *source) addEnds(id sample.StackID) sample.StackID {
	if id == sample.NoStack {
		return id
	}
	if src.outermost == nil {
		src.outermost = make([]sample.StackID, len(src.Stacks))
		for i := 1; i < len(src.Stacks); i++ {
			src.outermost[i] = cmp.Or(src.outermost[src.Stacks[i].Parent], sample.StackID(i))
		}
	}
	stack := src.into.Push(sample.NoStack, src.frame(src.Stacks[src.outermost[id]].Frame))
	if src.outermost[id] != id {
		stack = src.into.Push(stack, src.frame(src.Stacks[id].Frame))
	}
	src.stacks[id] = stack
	return stack
}

func (src *source) frame(f sample.Frame) sample.Frame {
	if f.Kind != sample.Marker {
		if src.images[f.Image] == 0 {
			src.images[f.Image] = src.into.Image(src.Images[f.Image]) + 1
		}
		f.Image = src.images[f.Image] - 1
	}
	return f
}

// addNames gives the batch the names of the frames that it took from here.
func (src *source) addNames() {
	if src.Stacks == nil {
		return
	}
	used := func(id sample.StackID) bool { return src.stacks[id] != sample.NoStack }
	src.segment.damaged(src.Names(used, func(f sample.Frame, name sample.Name) {
		if src.into.Names == nil {
			src.into.Names = map[sample.Frame]sample.Name{}
		}
		f = src.frame(f)
		if old, ok := src.into.Names[f]; !ok || quality(name) > quality(old) {
			src.into.Names[f] = name
		}
	}))
}

// quality ranks the names that two segments have for one frame: debug data
// may have been installed in between.
func quality(name sample.Name) int {
	switch {
	case len(name.Lines) == 0:
		return 0
	case name.Lines[0].File == "":
		return 1
	}
	return 2
}

// observer works out how many seconds a run of slices has sampled.
type observer struct{ latest int64 }

func newObserver() observer { return observer{math.MinInt64 / 2} }

// add returns the seconds that s adds. Flushes share the seconds around them;
// a longer way back is a clock that was set, and those seconds are new.
func (o *observer) add(s *part.Slice) int64 {
	const lateness = 3
	if s.Width > 1 {
		return s.Seconds
	}
	if s.Start <= o.latest && s.Start > o.latest-lateness {
		return 0
	}
	o.latest = s.Start
	return 1
}
