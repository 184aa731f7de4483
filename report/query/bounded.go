package query

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"oprof/internal/sample"
	"oprof/store"
)

const everything = store.Stacks | store.Threads | store.CPUs

const (
	// maxLabelledCounts is how many distinct samples keep their labels.
	maxLabelledCounts = 300_000
	// maxLabelledSamples bounds the time spent on finding out: without the labels of
	// thread and CPU the store answers from totals, and with them it reads every count.
	maxLabelledSamples = 20_000_000
	// longSpan is the time beyond which a large profile is mostly the same functions in other builds.
	longSpan = 48 * time.Hour
	// maxAddressedSamples is how many a long span may have for its addresses to be tried at all.
	maxAddressedSamples = 2_000_000_000
)

// LoadBounded is [Reader.Load] with all the detail that fits in bounded time and
// memory. It gives up CPUs, then threads, then the other facts of a process, and
// over a long span last of all addresses and lines. It notes what it gave up.
func (rd *Reader) LoadBounded(sel Selection) (*Profile, error) {
	defer rd.FoldWarnings()()
	return rd.loadBounded(&sel, maxLabelledCounts)
}

func (rd *Reader) loadBounded(sel *Selection, most int) (*Profile, error) {
	samples, span, err := rd.countSamples(sel)
	if err != nil {
		return nil, err
	}
	r := newReading(sel, everything)
	switch {
	case samples <= uint64(most):
		err = rd.read(r, maxCounts)
	case span > longSpan && samples > maxAddressedSamples:
		r, err = rd.readCoarse(*sel)
	default:
		r, err = rd.readFinest(sel, span, most)
	}
	if err != nil {
		return nil, err
	}
	p := r.profile(rd.Name)
	dropped, selectors := "", "cpu:, tgid: or tid:"
	switch {
	case p.Coarse && !sel.Coarse:
		dropped, selectors = "addresses, line numbers and all labels but exe were", "exe:"
	case r.pooled:
		dropped, selectors = "all labels but exe and comm were", "exe:, container: or cgroup:"
	case r.keep&store.Threads == 0:
		dropped = "the pid, tid and cpu labels were"
	case r.keep&store.CPUs == 0:
		dropped = "the cpu label was"
	default:
		return p, nil
	}
	p.Notes = append(p.Notes, fmt.Sprintf("%s dropped to bound the size of this profile; all %s samples are in it: "+
		"choose a shorter window, or select with %s", dropped, Number(sumSamples(p.Batch)), selectors))
	return p, nil
}

// readFinest reads stacks, and then threads and CPUs if they fit in most counts.
func (rd *Reader) readFinest(sel *Selection, span time.Duration, most int) (*reading, error) {
	r, err := rd.readStacks(sel, span, most)
	if err != nil || r.pooled || r.merged.Coarse {
		return r, err
	}
	samples, stacks := sumSamples(r.merged.Batch), len(r.merged.Slices[0].Counts)
	if sel.Waiting() {
		samples /= 100 // they are milliseconds, and a count holds up to a thousand
	}
	mayFit := samples <= maxLabelledSamples && stacks*r.merged.Host.CPUs <= most
	if samples > uint64(most) && !mayFit {
		return r, nil
	}
	for _, keep := range []store.Detail{everything, store.Stacks | store.Threads} {
		finer := newReading(sel, keep)
		if err := rd.read(finer, most); !errors.Is(err, errTooDetailed) {
			return finer, err
		}
	}
	return r, nil
}

// readStacks reads stacks without threads, and by function if it must.
func (rd *Reader) readStacks(sel *Selection, span time.Duration, most int) (*reading, error) {
	r, limit := newReading(sel, store.Stacks), maxCounts
	r.poolAt = most
	if span > longSpan {
		limit = most
	}
	if err := rd.read(r, limit); !errors.Is(err, errTooDetailed) {
		return r, err
	}
	return rd.readCoarse(*sel)
}

func (rd *Reader) readCoarse(sel Selection) (*reading, error) {
	sel.Coarse = true
	r := newReading(&sel, store.Stacks)
	return r, rd.read(r, maxCounts)
}

// namesOnly returns what is left of a task when processes are pooled.
func namesOnly(t *sample.Task) sample.Task {
	return sample.Task{Comm: t.Comm, Exe: t.Exe, Idle: t.Idle, Wait: t.Wait}
}

func sumSamples(b *sample.Batch) (samples uint64) {
	for _, c := range b.Slices[0].Counts {
		samples += c.Samples
	}
	return samples
}

// countSamples returns how many samples the selected tasks have, without reading
// counts. It includes the events and images that sel leaves out. It does not include
// those of a pprof file, which may be bytes, and whose detail fitted in one before.
func (rd *Reader) countSamples(sel *Selection) (samples uint64, span time.Duration, err error) {
	result, err := rd.scan(sel, sel.Query(), func(b *sample.Batch) error {
		if !slices.ContainsFunc(b.Events, func(e sample.Event) bool { return e.Pprof != "" }) {
			samples += sumSamples(b)
		}
		return nil
	})
	return samples, result.End.Sub(result.Start), err
}
