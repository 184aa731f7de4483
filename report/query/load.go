package query

import (
	"slices"

	"oprof/internal/sample"
	"oprof/store"
)

// Load returns the selected samples as one named profile. Without store.Stacks
// in keep, each stack is just its innermost frame. If nothing is selected, the
// error is an [*EmptyError].
func (rd *Reader) Load(sel Selection, keep store.Detail) (*Profile, error) {
	defer rd.FoldWarnings()()
	p, err := rd.load(&sel, keep, rd.Name)
	if err != nil || keep&store.Stacks != 0 || !p.needsCallers() {
		return p, err
	}
	if withCallers, err := rd.load(&sel, keep|store.Stacks, rd.Name); err == nil {
		withCallers.Notes = p.Notes // the report still shows no stacks
		return withCallers, nil
	}
	return p, nil // the shared functions stay marked
}

// LoadUnnamed is [Reader.Load] for a report that shows no functions.
func (rd *Reader) LoadUnnamed(sel Selection, keep store.Detail) (*Profile, error) {
	return rd.load(&sel, keep, nil)
}

func (rd *Reader) load(sel *Selection, keep store.Detail, name nameFunc) (*Profile, error) {
	r := newReading(sel, keep|sel.GroupBy.detail())
	if keep&store.Threads != 0 {
		r.reuse = newIDReuse(sel) // the report sets processes side by side
	}
	if err := rd.read(r, maxCounts); err != nil {
		return nil, err
	}
	p := r.profile(name)
	rd.names.namer.WeighWarnings(p.shareIn)
	return p, nil
}

// reading is one scan of a selection, merged but not yet named.
type reading struct {
	sel   *Selection
	keep  store.Detail
	reuse *idReuse // nil if IDs do not matter to the report
	// poolAt, if set, is the most counts that keep more of a task than [namesOnly] does.
	poolAt int

	merged *Profile
	pooled bool
	cuts   cuts
	result store.Result
}

func newReading(sel *Selection, keep store.Detail) *reading {
	r := &reading{sel: sel, keep: keep}
	if sel.byID() {
		r.reuse = newIDReuse(sel)
	}
	return r
}

// read merges the selected samples into at most the given number of counts.
func (rd *Reader) read(r *reading, most int) error {
	keep := sample.Keep{Stacks: r.keep&store.Stacks != 0, Threads: r.keep&store.Threads != 0, CPUs: r.keep&store.CPUs != 0}
	sum := newTotal(keep, r.sel.Coarse, most)
	if r.sel.Coarse {
		sum.reduce = r.sel.coarseTask
	}
	var err error
	q := r.sel.plan(r.keep | store.Stacks)
	q.Merging = !r.sel.byStack() // or else each batch is named
	r.result, err = rd.scan(r.sel, q, func(b *sample.Batch) error {
		rd.filter(r.sel, b)
		r.cuts.addBatch(b)
		r.reuse.add(b)
		if r.poolAt > 0 && sum.reduce == nil && sum.size()+len(b.Slices[0].Counts) > r.poolAt {
			r.pooled = sum.reduceTasks(namesOnly, b.Tasks)
		}
		sum.add(b)
		if sum.needsRoom() {
			samples, _, _ := rd.countSamples(r.sel) // without it, the tree grows by steps
			sum.reserve(samples)
		}
		return sum.check()
	})
	if err != nil {
		return err
	}
	r.merged = sum.finish()
	observed := slices.ContainsFunc(r.merged.Events, func(e sample.Event) bool { return !e.Counted })
	if sum.size() == 0 && (!r.sel.mayBeEmpty || !observed) {
		return rd.empty(r.sel, &r.result)
	}
	return nil
}

func (r *reading) profile(name nameFunc) *Profile {
	p := r.merged
	p.setTimes(r.result.Observed)
	p.Start, p.End = r.result.Start, r.result.End
	p.nameSites(name)
	if p.Imported() {
		r.result.RolledUp = nil // its one slice was always that wide
	}
	p.Notes = slices.Concat(scanNotes(&r.result, r.keep), r.reuse.notes(), ledgerNotes(p.Series), r.cuts.note())
	if r.keep&store.Stacks != 0 {
		p.Notes = append(p.Notes, p.unwinderNotes()...)
	}
	if r.sel.Waiting() {
		p.Notes = append(p.Notes, p.waitNotes()...)
	}
	if name != nil {
		p.Notes = append(p.Notes, p.jitNotes()...)
		p.Notes = append(p.Notes, p.symbolNotes()...)
		p.Notes = append(p.Notes, p.pythonNotes(r.keep&store.Stacks != 0)...)
	}
	if name != nil && !r.sel.InterpreterFrames {
		p.hideDispatch()
	}
	return p
}
