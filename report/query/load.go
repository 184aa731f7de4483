package query

import (
	"errors"
	"fmt"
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
	return r.profile(name), nil
}

const everything = store.Stacks | store.Threads | store.CPUs

const (
	// maxLabelledCounts is how many distinct samples keep the labels of thread
	// and CPU. A pprof file of that many takes about 250 MB to write.
	maxLabelledCounts = 300_000
	// maxLabelledSamples bounds the time spent on finding out: without those
	// labels the store answers from totals, and with them it reads every count.
	maxLabelledSamples = 20_000_000
)

// LoadBounded is [Reader.Load] with all the detail that fits in bounded time and
// memory. It gives up CPUs, then threads, and notes that it did.
func (rd *Reader) LoadBounded(sel Selection) (*Profile, error) {
	defer rd.FoldWarnings()()
	return rd.loadBounded(&sel, maxLabelledCounts)
}

func (rd *Reader) loadBounded(sel *Selection, most int) (*Profile, error) {
	samples, err := rd.countSamples(sel)
	if err != nil {
		return nil, err
	}
	r := newReading(sel, everything)
	if samples <= uint64(most) {
		err = rd.read(r, maxCounts)
	} else {
		r, err = rd.readFinest(sel, most)
	}
	if err != nil {
		return nil, err
	}
	p := r.profile(rd.Name)
	if r.keep != everything {
		dropped := "the pid, tid and cpu labels were"
		if r.keep&store.Threads != 0 {
			dropped = "the cpu label was"
		}
		p.Notes = append(p.Notes, fmt.Sprintf("%s dropped to bound the size of this profile; all %s samples are in it: "+
			"choose a shorter window, or select with cpu:, tgid: or tid:", dropped, Number(sumSamples(r.batch))))
	}
	return p, nil
}

// readFinest reads stacks, and then threads and CPUs if they fit in most counts.
func (rd *Reader) readFinest(sel *Selection, most int) (*reading, error) {
	coarse := newReading(sel, store.Stacks)
	if err := rd.read(coarse, maxCounts); err != nil {
		return nil, err
	}
	samples, stacks := sumSamples(coarse.batch), len(coarse.batch.Slices[0].Counts)
	if sel.Waiting() {
		samples /= 100 // they are milliseconds, and a count holds up to a thousand
	}
	mayFit := samples <= maxLabelledSamples && stacks*coarse.batch.Host.CPUs <= most
	if samples > uint64(most) && !mayFit {
		return coarse, nil
	}
	for _, keep := range []store.Detail{everything, store.Stacks | store.Threads} {
		finer := newReading(sel, keep)
		if err := rd.read(finer, most); !errors.Is(err, errTooDetailed) {
			return finer, err
		}
	}
	return coarse, nil
}

func sumSamples(b *sample.Batch) (samples uint64) {
	for _, c := range b.Slices[0].Counts {
		samples += c.Samples
	}
	return samples
}

// countSamples returns how many samples the selected tasks have, from summaries.
// It includes the events and images that sel leaves out.
func (rd *Reader) countSamples(sel *Selection) (samples uint64, err error) {
	_, err = rd.scan(sel, sel.Query(), func(b *sample.Batch) error {
		samples += sumSamples(b)
		return nil
	})
	return samples, err
}

// reading is one scan of a selection, merged but not yet named.
type reading struct {
	sel   *Selection
	keep  store.Detail
	reuse *idReuse // nil if IDs do not matter to the report

	batch  *sample.Batch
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
	keep := sample.Keep{Frames: sample.AllFrames, Threads: r.keep&store.Threads != 0, CPUs: r.keep&store.CPUs != 0}
	q := r.sel.plan(r.keep | store.Stacks)
	if r.keep&store.Stacks == 0 {
		keep.Frames = sample.LeafFrame
		q.Ends = !r.sel.byStack() // the root frames are for the note on cut stacks
	}
	sum := newTotal(keep, most)
	var err error
	r.result, err = rd.scan(r.sel, q, func(b *sample.Batch) error {
		removed := rd.filter(r.sel, b)
		r.cuts.addBatch(b)
		r.reuse.add(b)
		return sum.add(b, q.Keep == r.keep && !removed)
	})
	if err != nil {
		return err
	}
	r.batch = sum.finish()
	observed := slices.ContainsFunc(r.batch.Events, func(e sample.Event) bool { return !e.Counted })
	if len(r.batch.Slices[0].Counts) == 0 && (!r.sel.mayBeEmpty || !observed) {
		return rd.empty(r.sel, &r.result)
	}
	return nil
}

func (r *reading) profile(name nameFunc) *Profile {
	p := newProfile(r.batch, r.result.Observed)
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
		p.Notes = append(p.Notes, p.pythonNotes()...)
	}
	if name != nil && !r.sel.InterpreterFrames {
		p.hideDispatch()
	}
	return p
}
