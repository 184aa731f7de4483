package part

import "oprof/internal/sample"

// waitSummarizer builds [Waits]. A wait's kind is told from its stack, so even a timeline of
// waiting reads stacks. This keeps it from reading those of running too.
type waitSummarizer struct {
	encoder *Encoder
	tasks   []sample.TaskID  // by the part's program
	stacks  []sample.StackID // by stack in the part's batch
	sum     sample.Sum
}

// newWaitSummarizer returns nil unless waiting is a small share of the totals. b has the
// tree by function, and stacks leads into it.
func newWaitSummarizer(e *Encoder, b sample.Batch, stacks []sample.StackID, t *tree, totals []sample.Count) *waitSummarizer {
	const largestShare = 0.25
	w := &waitSummarizer{tasks: make([]sample.TaskID, len(e.programs)), stacks: stacks}
	tasks := sample.NewBuilder(b.Host)
	for id, program := range e.programs {
		if program.Waits() {
			w.tasks[id] = tasks.Task(withoutThreadName(program))
		}
	}
	var sum sample.Sum
	for _, c := range totals {
		if e.programs[c.Task].Waits() {
			c.Task, c.Stack = w.tasks[c.Task], stacks[t.stackOf[c.Stack]]
			sum.Add(&c)
		}
	}
	if n := len(sum.Counts); n == 0 || float64(n) > largestShare*float64(len(totals)) {
		return nil
	}
	b.Tasks, b.Slices = tasks.Tasks, []sample.Slice{{Counts: sum.Counts}}
	w.encoder = newEncoder(&b, 0, namerOf(b.Names), Thorough, false)
	w.encoder.batch = &sample.Batch{Tasks: b.Tasks} // lets go of the tree
	return w
}

// add takes a slice that e has just stored.
func (w *waitSummarizer) add(e *Encoder, s *Slice) {
	for _, c := range s.Counts {
		if program := e.threads[e.threadOf[c.Task]-1].program; e.programs[program].Waits() {
			c.Task, c.Stack, c.CPU = w.tasks[program], w.stacks[c.Stack], sample.Dropped
			w.sum.Add(&c)
		}
	}
	w.encoder.Add(&Slice{
		Slice:    sample.Slice{Start: s.Start, Width: s.Width, Counts: w.sum.Counts},
		Position: uint64(w.encoder.slices.n),
	})
	w.sum.Reset()
}
