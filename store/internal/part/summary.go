package part

import (
	"cmp"
	"errors"
	"slices"

	"oprof/internal/sample"
)

// A large sealed part has summaries, which add up its slices over periods.
// The sums by thread keep threads and CPUs, and no stacks. The others are by function.

// Summary is a summary by function: a part within the part, with a slice for each period. One
// frame stands for all of a function's in an image, and one task for all the threads of a program.
type Summary string

// The summaries by function, as the prefixes of their values' names.
const (
	Functions Summary = "summary/"
	// Waits has only waiting, and each slice is a period.
	Waits Summary = "waits/"
)

// summaryWidth returns the width of the periods for slices of a width.
func summaryWidth(width int64) int64 {
	const minute = 60
	switch {
	case width < minute:
		return 5 * minute
	case width < 10*minute:
		return 30 * minute
	}
	return 180 * minute
}

// PeriodOf returns the number of a slice's period. Only neighbours share a period:
// another begins wherever the number changes.
func (h *Head) PeriodOf(s *Slice) int64 {
	return (s.Start + MaxTime/h.SummaryWidth*h.SummaryWidth) / h.SummaryWidth
}

// A summary repeats the tree, so a part with few samples for each node gets none.
const (
	minSummarySamples = 100_000
	minSamplesPerNode = 4
)

// A cgroup with this share of a part's samples stays apart in the summary, so
// that selecting a service needs no more.
const cgroupShare = 0.05

// withoutThreadName is the task in a summary for a program in a busy cgroup.
func withoutThreadName(t sample.Task) sample.Task {
	if t.Exe != "" {
		t.Comm = ""
	}
	return t
}

// withoutFacts is the task in a summary for any other program.
func withoutFacts(t sample.Task) sample.Task {
	return withoutThreadName(sample.Task{Comm: t.Comm, Exe: t.Exe, Idle: t.Idle, Wait: t.Wait}.WithoutIDs())
}

const (
	periodSums = iota // how many each period has
	threadSumThread
	threadSumEvent
	threadSumCPU
	threadSumSamples
	threadSumWeight
	threadSumColumns
)

// summarizer builds the summaries of a part, while its slices are added.
type summarizer struct {
	functions *Encoder
	totals    []sample.Count  // of functions, with the figures of this period only
	period    Slice           // its Position counts the periods
	number    int64           // by PeriodOf
	waits     *waitSummarizer // nil if the part gets no [Waits]

	threads       sample.Sum // of this period; each Task is a thread
	threadColumns [threadSumColumns]column
	periods       []period
}

// newSummarizer returns nil if the part is not worth it. Otherwise it also returns,
// for each of totals, the index of its total in the summary.
func newSummarizer(e *Encoder, t *tree, names []sample.Name, totals []sample.Count) (*summarizer, []uint32) {
	var samples uint64
	byProgram := make([]uint64, len(e.programs))
	for i := range totals {
		if c := &totals[i]; e.part.Events[c.Event].Measure != sample.WaitTime {
			samples += c.Samples
			byProgram[c.Task] += c.Samples
		}
	}
	if samples < minSummarySamples+minSamplesPerNode*uint64(len(t.stackOf)) {
		return nil, nil
	}
	b := sample.NewBuilder(e.part.Host)
	b.Events, b.Images = e.part.Events, t.batch.Images
	tasks := summaryTasks(b, e.programs, byProgram, samples)
	stacks := summaryStacks(b, t, names)
	var sum sample.Sum
	indexes := make([]uint32, len(totals))
	for i, c := range totals {
		c.Task, c.Stack = tasks[c.Task], stacks[t.stackOf[c.Stack]]
		indexes[i] = uint32(sum.Add(&c))
	}
	b.Slices = []sample.Slice{{Counts: sum.Counts}}
	s := &summarizer{
		functions: newEncoder(&b.Batch, 0, namerOf(b.Names), Thorough, false),
		totals:    sum.Counts,
		periods:   make([]period, len(b.Events)),
	}
	s.functions.batch = &sample.Batch{Tasks: b.Tasks} // lets go of the tree
	s.waits = newWaitSummarizer(e, b.Batch, stacks, t, totals)
	for i := range s.totals {
		s.totals[i].Samples, s.totals[i].Weight = 0, 0
	}
	return s, indexes
}

// summaryTasks returns the task in b for each program.
func summaryTasks(b *sample.Builder, programs []sample.Task, samples []uint64, total uint64) []sample.TaskID {
	byCgroup := map[string]uint64{}
	for id := range programs {
		byCgroup[programs[id].Cgroup] += samples[id]
	}
	tasks := make([]sample.TaskID, len(programs))
	for id, program := range programs {
		if float64(byCgroup[program.Cgroup]) >= cgroupShare*float64(total) {
			tasks[id] = b.Task(withoutThreadName(program))
		} else {
			tasks[id] = b.Task(withoutFacts(program))
		}
	}
	return tasks
}

// summaryStacks returns the stack in b for each of the tree's. A frame without
// a name stays as it is, since a report may yet find one.
func summaryStacks(b *sample.Builder, t *tree, names []sample.Name) []sample.StackID {
	b.Names = map[sample.Frame]sample.Name{}
	standIns := slices.Clone(t.frames)
	first := map[string]sample.Frame{} // in this run of one image and kind
	var key []byte
	for i, name := range names {
		f := t.frames[i]
		if i > 0 && (f.Image != t.frames[i-1].Image || f.Kind != t.frames[i-1].Kind) {
			first = map[string]sample.Frame{}
		}
		if len(name.Lines) > 0 {
			key = name.AppendFunctions(key[:0])
			if standIn, ok := first[string(key)]; ok {
				standIns[i] = standIn
				continue
			}
			first[string(key)] = f
		}
		b.Names[f] = name
	}
	stacks := make([]sample.StackID, len(t.frameOf))
	for id, frame := range t.frameOf {
		if frame != 0 {
			stacks[id] = b.Push(stacks[t.batch.Stacks[id].Parent], standIns[frame-1])
		}
	}
	return stacks
}

// begin is called before the counts of each slice.
func (s *summarizer) begin(head *Head, slice *Slice) {
	if head.SummaryWidth == 0 {
		head.SummaryWidth = summaryWidth(slice.Width)
	} else if head.PeriodOf(slice) != s.number {
		s.endPeriod()
	}
	s.number, s.period.Start, s.period.Width = head.PeriodOf(slice), slice.Start, head.SummaryWidth
}

func (s *summarizer) addCount(total uint32, c *sample.Count) {
	s.totals[total].Samples += c.Samples
	s.totals[total].Weight += c.Weight
}

func (s *summarizer) addGroup(g groupKey, sum *sample.Count) {
	c := sample.Count{Samples: sum.Samples, Weight: sum.Weight, Task: sample.TaskID(g.thread), CPU: g.cpu, Event: g.event}
	s.threads.Add(&c)
}

func (s *summarizer) endPeriod() {
	s.period.Counts = s.period.Counts[:0]
	for i := range s.totals {
		if c := &s.totals[i]; c.Samples != 0 || c.Weight != 0 {
			s.period.Counts = append(s.period.Counts, *c)
			c.Samples, c.Weight = 0, 0
		}
	}
	s.functions.Add(&s.period)
	s.period.Position++

	sums, cols := s.threads.Counts, &s.threadColumns
	slices.SortFunc(sums, func(a, b sample.Count) int {
		return cmp.Or(cmp.Compare(a.Task, b.Task), cmp.Compare(a.Event, b.Event), cmp.Compare(a.CPU, b.CPU))
	})
	cols[periodSums].uint(uint64(len(sums)))
	var thread, cpu uint64
	for _, c := range sums {
		cols[threadSumThread].delta(&thread, uint64(c.Task))
		cols[threadSumEvent].uint(uint64(c.Event))
		cols[threadSumCPU].delta(&cpu, uint64(c.CPU))
		cols[threadSumSamples].uint(c.Samples)
		s.periods[c.Event].put(&cols[threadSumWeight], c.Samples, c.Weight)
	}
	s.threads.Reset()
}

// finish adds the summaries to e's values.
func (s *summarizer) finish(e *Encoder) {
	s.endPeriod()
	if !e.putSummary(Functions, s.functions) {
		e.part.SummaryWidth = 0
		return
	}
	e.part.HasWaits = s.waits != nil && e.putSummary(Waits, s.waits.encoder)
	if e.part.HasThreadSums() {
		e.put(threadSumsValue, s.threadColumns[:])
	}
}

// putSummary returns false if the summary has passed some limit. The part then does without.
func (e *Encoder) putSummary(which Summary, encoder *Encoder) bool {
	summary, err := encoder.Finish()
	if err != nil {
		return false
	}
	for _, v := range summary.Values {
		if v.Name != headValue {
			v.Name = string(which) + v.Name
			e.part.Values = append(e.part.Values, v)
		}
	}
	return true
}

// HasThreadSums reports whether there are sums by thread. Rolled-up slices have no threads.
func (h *Head) HasThreadSums() bool { return h.SummaryWidth == summaryWidth(1) }

var errSummary = errors.New("the summary lacks a program")

// Summary opens a summary by function, whose slices are its periods in order.
// It also returns the task there of each program that it covers. It needs LoadPrograms.
func (r *Reader) Summary(which Summary) (*Reader, map[sample.TaskID]sample.TaskID, error) {
	s := &Reader{Head: r.Head, values: r.values, prefix: which}
	if err := s.LoadPrograms(); err != nil {
		return nil, nil, err
	}
	ids := make(map[sample.Task]sample.TaskID, len(s.Tasks))
	for id, t := range s.Tasks {
		ids[t] = sample.TaskID(id)
	}
	tasks := make(map[sample.TaskID]sample.TaskID, r.Programs)
	for i, program := range r.Tasks[:r.Programs] {
		if which == Waits && !program.Waits() {
			continue
		}
		id, ok := ids[withoutThreadName(program)]
		if !ok {
			id, ok = ids[withoutFacts(program)]
		}
		if !ok {
			return nil, nil, errSummary
		}
		tasks[sample.TaskID(i)] = id
	}
	return s, tasks, nil
}

// ThreadSums returns the counts of each period, without stacks. Their tasks are as in [Reader.Counts].
func (r *Reader) ThreadSums() (all [][]sample.Count, err error) {
	if err := r.loadThreadTable(); err != nil {
		return nil, err
	}
	err = r.decode(threadSumsValue, threadSumColumns, func(cols []cursor) bool {
		periods := make([]period, len(r.Events))
		for total := 0; cols[periodSums].more(); {
			n := cols[periodSums].count(&cols[threadSumThread])
			total += n
			if total > maxRows || len(all) == MaxSlices {
				return false
			}
			sums := make([]sample.Count, n)
			var thread, cpu uint64
			for i := range sums {
				cols[threadSumThread].delta(&thread)
				event, samples := cols[threadSumEvent].uint(), cols[threadSumSamples].uint()
				if thread >= uint64(len(r.threads)) || event >= uint64(len(r.Events)) {
					return false
				}
				sums[i] = sample.Count{
					Samples: samples, Weight: periods[event].get(&cols[threadSumWeight], samples),
					Task: r.taskOf(thread), CPU: int32(cols[threadSumCPU].delta(&cpu)), Event: sample.EventID(event),
				}
			}
			all = append(all, sums)
		}
		return true
	})
	return all, err
}
