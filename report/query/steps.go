package query

import (
	"time"

	"oprof/internal/sample"
	"oprof/store"
)

// Steps calls visit with the selected stacks, a named part at a time. No slice
// of a part crosses a multiple of step, unless it was stored wider than that.
// probe is as in [store.Query].
func (rd *Reader) Steps(sel Selection, step, probe time.Duration, visit func(*Profile) error) error {
	defer rd.FoldWarnings()()
	q := sel.plan(store.Stacks)
	q.Step, q.Probe = step, probe
	_, err := rd.scanSelected(&sel, q, func(b *sample.Batch) error {
		b.Coarse = sel.Coarse
		p := newProfile(b, 0)
		p.nameSites(rd.Name)
		if !sel.InterpreterFrames {
			p.hideDispatch()
		}
		return visit(p)
	})
	return err
}

// OrNothing returns a selection that may match no sample, provided that its time was observed.
func (s Selection) OrNothing() Selection {
	s.mayBeEmpty = true
	return s
}
