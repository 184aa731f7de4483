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
func (s *Source) Load(sel Selection, keep store.Detail) (*Profile, error) {
	r, err := s.read(&sel, keep, maxCounts)
	if err != nil {
		return nil, err
	}
	return r.profile(s.Name), nil
}

// LoadUnnamed is [Source.Load] for a report that shows no functions.
func (s *Source) LoadUnnamed(sel Selection, keep store.Detail) (*Profile, error) {
	r, err := s.read(&sel, keep, maxCounts)
	if err != nil {
		return nil, err
	}
	return r.profile(nil), nil
}

const (
	// maxLabelledCounts is how many distinct samples keep the labels of thread
	// and CPU. A pprof file of that many takes about 250 MB to write.
	maxLabelledCounts = 300_000
	// maxLabelledSamples bounds the time spent on finding out: without those
	// labels the store answers from totals, and with them it reads every count.
	maxLabelledSamples = 20_000_000
)

// LoadBounded is [Source.Load] with all the detail that fits in bounded time and
// memory. It gives up CPUs, then threads, and notes that it did.
func (s *Source) LoadBounded(sel Selection) (*Profile, error) {
	return s.loadBounded(&sel, maxLabelledCounts)
}

func (s *Source) loadBounded(sel *Selection, most int) (*Profile, error) {
	const everything = store.Stacks | store.Threads | store.CPUs
	samples, err := s.countSamples(sel)
	if err != nil {
		return nil, err
	}
	if samples <= uint64(most) {
		return s.Load(*sel, everything)
	}
	r, err := s.read(sel, store.Stacks, maxCounts)
	if err != nil {
		return nil, err
	}
	// What the store has counted includes the images that sel leaves out.
	counts := r.batch.Slices[0].Counts
	samples = 0
	for i := range counts {
		samples += counts[i].Samples
	}
	if samples <= uint64(most) || samples <= maxLabelledSamples && len(counts)*r.batch.Host.CPUs <= most {
		for _, keep := range []store.Detail{everything, store.Stacks | store.Threads} {
			finer, err := s.read(sel, keep, most)
			if err == nil {
				r = finer
				break
			} else if !errors.Is(err, errTooDetailed) {
				return nil, err
			}
		}
	}
	p := r.profile(s.Name)
	if r.keep != everything {
		dropped := "the pid, tid and cpu labels were"
		if r.keep&store.Threads != 0 {
			dropped = "the cpu label was"
		}
		p.Notes = append(p.Notes, fmt.Sprintf("%s dropped to bound the size of this profile; all %s samples are in it: choose a shorter window, or select with cpu:, tgid: or tid:", dropped, Number(samples)))
	}
	return p, nil
}

// countSamples returns how many samples the selected tasks have, from summaries.
func (s *Source) countSamples(sel *Selection) (samples uint64, err error) {
	_, err = s.scan(sel, sel.Query(), func(b *sample.Batch) error {
		for _, c := range b.Slices[0].Counts {
			samples += c.Samples
		}
		return nil
	})
	return samples, err
}

// reading is a selection that has been merged but not yet named.
type reading struct {
	batch  *sample.Batch
	keep   store.Detail
	cuts   cuts
	result store.Result
}

// read merges the selected samples into at most the given number of counts.
func (s *Source) read(sel *Selection, keep store.Detail, most int) (*reading, error) {
	q := sel.Query()
	q.Keep, q.Ends = keep|store.Stacks, keep&store.Stacks == 0
	m := newMerger(sel, q.Ends, most)
	result, err := s.scan(sel, q, m.add)
	if err != nil {
		return nil, err
	}
	batch := m.finish()
	if len(batch.Slices[0].Counts) == 0 {
		return nil, s.empty(sel, &result)
	}
	return &reading{batch: batch, keep: keep, cuts: m.cuts, result: result}, nil
}

func (r *reading) profile(name nameFunc) *Profile {
	p := newProfile(r.batch)
	p.Start, p.End, p.Observed = r.result.Start, r.result.End, r.result.Observed
	p.nameSites(name)
	p.Notes = slices.Concat(scanNotes(&r.result, r.keep), ledgerNotes(p.Series), r.cuts.note())
	if r.keep&store.Stacks != 0 {
		p.Notes = append(p.Notes, p.unwinderNotes()...)
	}
	if name != nil {
		p.Notes = append(p.Notes, p.jitNotes()...)
	}
	return p
}
