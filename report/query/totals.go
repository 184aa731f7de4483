package query

import (
	"fmt"
	"slices"
	"time"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/internal/units"
)

// Totals is a selection's samples by group.
type Totals struct {
	// Profile has the series, the times and the notes, and no counts.
	*Profile
	Keys Keys
	// Rows holds the groups of each of Series, busiest first.
	Rows [][]GroupTotal
}

// GroupTotal is a group's part of a series.
type GroupTotal struct {
	Group
	Samples, Weight uint64
}

// Totals adds up the selected samples by sel.GroupBy, or else by program. It reads
// no more than the keys need. If nothing is selected, the error is an [*EmptyError].
func (rd *Reader) Totals(sel Selection) (*Totals, error) {
	scan := newGroupScan(&sel, sel.GroupBy.orProgram(), 0)
	result, err := rd.scanSelected(&sel, sel.plan(0), scan.add)
	if err != nil {
		return nil, err
	}
	groups := scan.groups.list()
	p := newProfile(&scan.out.Batch, result.Observed)
	if len(groups) == 0 && (!sel.mayBeEmpty || len(p.Series) == 0) {
		return nil, rd.empty(&sel, &result)
	}
	p.Start, p.End, p.since, p.until = result.Start, result.End, sel.Since, sel.Until
	p.Notes = slices.Concat(scanNotes(&result, sel.GroupBy.detail()), scan.reuse.notes(), ledgerNotes(p.Series))
	t := &Totals{Profile: p, Keys: scan.groups.keys, Rows: make([][]GroupTotal, len(p.Series))}
	for series := range p.Series {
		for _, use := range rankGroups(p, series, groups) {
			t.Rows[series] = append(t.Rows[series], GroupTotal{groups[use.Program], use.Samples, use.Weight})
		}
	}
	for i := range p.Slices {
		p.Slices[i].Counts = nil
	}
	return t, nil
}

// Totals is [Reader.Totals] for the selection, and warns of its caveats.
func (s *Selected) Totals() (*Totals, error) {
	t, err := s.Reader.Totals(s.Selection)
	if err != nil {
		return nil, err
	}
	_, err = s.finish(t.Profile, nil)
	return t, err
}

// groupScan merges a scan into one batch, in whose counts Task is the number of a
// group. Several of its slices may fall in one step.
type groupScan struct {
	step       time.Duration // 0 for totals
	groups     *grouper
	out        *sample.Builder
	span       sample.Slice
	sum        sample.Sum
	containers map[string]uint64 // samples by ID
	reuse      *idReuse
}

func newGroupScan(sel *Selection, keys Keys, step time.Duration) *groupScan {
	s := &groupScan{
		step: step, groups: newGrouper(keys), out: sample.NewBuilder(sample.Host{}), containers: map[string]uint64{},
	}
	if sel.byID() {
		s.reuse = newIDReuse(sel)
	}
	return s
}

func (s *groupScan) add(b *sample.Batch) error {
	s.out.Host = b.Host
	s.reuse.add(b)
	groupOf := s.groups.bind(b, func(id sample.StackID) sample.Frame { return b.Node(id).Frame })
	m := sample.NewMerger(s.out, &sample.Batch{Events: b.Events}, sample.Keep{})
	samples := make([]uint64, len(b.Tasks))
	for i := range b.Slices {
		from := &b.Slices[i]
		s.span.Cover(from)
		into := sample.Slice{Start: from.Start, Width: from.Width}
		for j := range from.Ledgers {
			m.AddLedger(&into, &from.Ledgers[j])
		}
		s.sum.Reset()
		for j := range from.Counts {
			c := &from.Counts[j]
			s.sum.Add(&sample.Count{
				Samples: c.Samples, Weight: c.Weight, Task: sample.TaskID(groupOf(c)), Event: m.Event(c.Event),
			})
			samples[c.Task] += c.Samples
		}
		into.Counts = slices.Clone(s.sum.Counts)
		s.out.Slices = append(s.out.Slices, into)
	}
	for i := range b.Tasks {
		if id := b.Tasks[i].Container; id != "" && samples[i] > 0 {
			s.containers[printable.Text(id)] += samples[i]
		}
	}
	if s.step > 0 && s.span.Width/int64(s.step/time.Second) > maxBuckets {
		return fmt.Errorf("steps of %s would make more than %s of them: choose a longer step or a shorter window",
			units.FormatDuration(s.step), Number(maxBuckets))
	}
	return nil
}
