package query

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"oprof/internal/sample"
	"oprof/internal/units"
	"oprof/store"
)

// maxBuckets bounds a timeline: more than a day of seconds.
const maxBuckets = 100_000

// Timeline is the activity of a selection over time. Its strings are printable.
type Timeline struct {
	// Step is the width of every bucket. It is more than was asked for where
	// the data has been rolled up into wider slices.
	Step time.Duration
	// Start and End bound the data, and Buckets run from one to the other.
	Start, End time.Time
	Buckets    []Bucket
	// Event is what the buckets weigh: the first selected event with samples.
	Event Series
	// Events names the sampled events, and Containers the IDs of the selected
	// tasks' containers, busiest first.
	Events, Containers []string
	Programs           []ProgramTotal // busiest first
	Counters           []Series
	Keys               Keys // the selection's GroupBy
	CPUs               int  // of the machine
	Notes              []string
}

// ProgramTotal is a group's part of a whole timeline. The groups are programs,
// unless the selection's GroupBy says otherwise.
type ProgramTotal struct {
	Group           Group  // by those keys
	Path, Name      string // the group's Name and Label
	Selector        string // that of the group's first value
	Samples, Weight uint64
	// Wait is the kind of waiting. A program has a total for each, and then has it in its Name.
	Wait sample.WaitKind
}

// Bucket is one step of a timeline.
type Bucket struct {
	Start time.Time
	// Observed is for how long the event was sampled: 0 in a gap.
	Observed time.Duration
	// Interrupted is set when a second or more is missing from Observed, other
	// than at the ends of the data.
	Interrupted     bool
	Samples, Weight uint64
	Programs        []Use // busiest first
	Lost, Throttled uint64
	Counters        []Reading // parallel to Timeline.Counters
}

// Reading is a counted event's part of a bucket.
type Reading struct {
	Value    uint64 // scaled up if it was multiplexed
	Observed time.Duration
}

// Rate returns the reading for each second that the event was counted.
func (r Reading) Rate() float64 {
	if r.Observed == 0 {
		return 0
	}
	return float64(r.Value) / r.Observed.Seconds()
}

// Use is a program's part of a bucket.
type Use struct {
	Program         int // an index into Timeline.Programs
	Samples, Weight uint64
}

// Rate returns a weight for each second that the event was sampled in a bucket.
// For CPU time it is in CPUs, and for waiting in threads.
func (t *Timeline) Rate(b *Bucket, weight uint64) float64 {
	if b.Observed == 0 {
		return 0
	}
	seconds := t.Event.countingTime(b.Observed)
	if !t.Event.Measure.IsTime() {
		return float64(weight) / seconds
	}
	nanoseconds := seconds * float64(time.Second)
	if b.Observed < time.Second && t.CPUs > 0 && t.Event.Measure == sample.CPUTime {
		// A sample's period can be longer than such a sliver of time.
		nanoseconds = max(nanoseconds, float64(b.Weight)/float64(t.CPUs))
	}
	return float64(weight) / nanoseconds
}

// ByWait returns a bucket's weight for each kind of waiting.
func (t *Timeline) ByWait(b *Bucket) map[sample.WaitKind]uint64 {
	weights := map[sample.WaitKind]uint64{}
	for _, use := range b.Programs {
		weights[t.Programs[use.Program].Wait] += use.Weight
	}
	return weights
}

// StepFor returns a round step that divides span into about the given number of
// buckets or fewer.
func StepFor(span time.Duration, buckets int) time.Duration {
	const s, m, h, day = time.Second, time.Minute, time.Hour, 24 * time.Hour
	round := []time.Duration{
		s, 2 * s, 5 * s, 10 * s, 15 * s, 30 * s, m, 2 * m, 5 * m, 10 * m, 20 * m, 30 * m, h, 2 * h, 3 * h, 6 * h, 12 * h,
	}
	for _, step := range round {
		if span/step <= time.Duration(buckets) {
			return step
		}
	}
	return (span/time.Duration(buckets) + day - 1).Truncate(day)
}

// Timeline returns the selected samples by time and group. If nothing was
// sampled in the window, the error is an [*EmptyError]; a window that was
// observed but in which nothing matches has a timeline of zeros.
func (rd *Reader) Timeline(sel Selection, step time.Duration) (*Timeline, error) {
	q := sel.plan(0)
	q.Step = max(step.Round(time.Second), time.Second)
	// Timelines of waiting show its kinds, whatever else they are grouped by.
	scan := newGroupScan(&sel, append(slices.Clone(sel.GroupBy.orProgram()), ByWait), q.Step)
	result, err := rd.scanSelected(&sel, q, scan.add)
	if err != nil {
		return nil, err
	}
	p := newProfile(&scan.out.Batch, result.Observed)
	if p.Imported() {
		q.Step, result.RolledUp = result.End.Sub(result.Start), nil
	} else if result.Width > 0 && q.Step%result.Width != 0 {
		// Steps that split stored slices would be unevenly full.
		t, err := rd.Timeline(sel, (q.Step + result.Width).Truncate(result.Width))
		if err == nil {
			t.Notes = append(t.Notes, fmt.Sprintf("steps are %s, not %s, because older samples have been rolled up",
				units.FormatDuration(t.Step), units.FormatDuration(q.Step)))
		}
		return t, err
	}
	if len(p.Series) == 0 {
		return nil, rd.empty(&sel, &result)
	}
	chosen := max(slices.IndexFunc(p.Series, func(s Series) bool { return s.Samples > 0 }), 0)
	t := &Timeline{
		Step: q.Step, Start: result.Start, End: result.End, CPUs: p.Host.CPUs, Keys: sel.GroupBy,
		Event: p.Series[chosen], Counters: p.Counters, Containers: largestFirst(scan.containers),
		Notes: slices.Concat(scanNotes(&result, sel.GroupBy.detail()), scan.reuse.notes(), ledgerNotes(p.Series[chosen:chosen+1])),
	}
	for _, series := range p.Series {
		t.Events = append(t.Events, series.Name)
	}
	t.fill(p, chosen, scan.groups.list())
	return t, nil
}

// Unmatched returns the [*EmptyError] for a timeline without samples.
func (rd *Reader) Unmatched(sel Selection) error { return rd.empty(&sel, &store.Result{}) }

// largestFirst returns the keys in order of their figures.
func largestFirst(figures map[string]uint64) []string {
	return slices.SortedFunc(maps.Keys(figures), func(a, b string) int {
		return cmp.Or(cmp.Compare(figures[b], figures[a]), cmp.Compare(a, b))
	})
}

// fill makes the buckets of one of p's series.
func (t *Timeline) fill(p *Profile, series int, groups []Group) {
	width := int64(t.Step / time.Second)
	first := t.Start.Unix() - t.Start.Unix()%width
	if p.Imported() {
		first = t.Start.Unix()
		t.Notes = append(t.Notes, "a pprof or folded file does not say when its samples were taken, so they are all in one step")
	}
	t.Buckets = make([]Bucket, (t.End.Unix()-first+width-1)/width)
	for i := range t.Buckets {
		t.Buckets[i] = Bucket{Start: time.Unix(first+int64(i)*width, 0), Counters: make([]Reading, len(p.Counters))}
	}
	programOf := t.rankPrograms(p, series, groups)
	for i := range p.Slices {
		slice := &p.Slices[i]
		b := &t.Buckets[min(max((slice.Start-first)/width, 0), int64(len(t.Buckets)-1))]
		for _, ledger := range slice.Ledgers {
			switch at := p.seriesOf[ledger.Event]; {
			case at == series:
				b.Observed += ledger.Sampled
				b.Lost += ledger.TotalLost()
				b.Throttled += ledger.Throttled
			case at < 0:
				reading := &b.Counters[-1-at]
				reading.Value += (&Series{Ledger: ledger}).Estimate()
				reading.Observed += ledger.Sampled
			}
		}
		for _, c := range slice.Counts {
			if p.seriesOf[c.Event] == series {
				b.Samples += c.Samples
				b.Weight += c.Weight
				b.Programs = append(b.Programs, Use{programOf[c.Task], c.Samples, c.Weight})
			}
		}
	}
	for i := range t.Buckets {
		t.finish(&t.Buckets[i])
	}
}

// rankPrograms fills Programs, and returns the index there of each group. The
// groups' last key is the kind of waiting.
func (t *Timeline) rankPrograms(p *Profile, series int, groups []Group) []int {
	programOf := make([]int, len(groups))
	for rank, use := range rankGroups(p, series, groups) {
		programOf[use.Program] = rank
		last := len(groups[use.Program]) - 1
		group, kind := groups[use.Program][:last], groups[use.Program][last].Wait
		name := group.Label()
		if kind != sample.NotWaiting && !slices.ContainsFunc(group, func(v Value) bool { return v.Key == ByWait }) {
			name += " (" + kind.String() + ")"
		}
		t.Programs = append(t.Programs, ProgramTotal{
			Group: group, Path: group.Name(), Name: name, Selector: group[0].Selector, Wait: kind,
			Samples: use.Samples, Weight: use.Weight,
		})
	}
	return programOf
}

// finish completes a bucket that has all its slices.
func (t *Timeline) finish(b *Bucket) {
	b.Programs = mergeUses(b.Programs)
	start := max(b.Start.Unix(), t.Start.Unix())
	end := min(b.Start.Add(t.Step).Unix(), t.End.Unix())
	span := time.Duration(end-start) * time.Second
	if b.Observed == 0 && b.Samples > 0 {
		b.Observed = span // taken as the event was being disabled; they must not vanish in a gap
	}
	// The data begins and ends part of the way through a second.
	if start == t.Start.Unix() {
		span -= time.Second
	}
	if end == t.End.Unix() {
		span -= time.Second
	}
	b.Interrupted = b.Observed > 0 && span-b.Observed >= time.Second
}

// mergeUses leaves one use for each program, busiest first.
func mergeUses(uses []Use) []Use {
	slices.SortFunc(uses, func(a, b Use) int { return a.Program - b.Program })
	merged := uses[:0]
	for _, use := range uses {
		if last := len(merged) - 1; last >= 0 && merged[last].Program == use.Program {
			merged[last].Samples += use.Samples
			merged[last].Weight += use.Weight
		} else {
			merged = append(merged, use)
		}
	}
	slices.SortStableFunc(merged, func(a, b Use) int { return cmp.Compare(b.Weight, a.Weight) })
	return merged
}
