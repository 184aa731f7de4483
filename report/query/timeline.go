package query

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"oprof/internal/printable"
	"oprof/internal/sample"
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
	CPUs               int // of the machine
	Notes              []string
}

// ProgramTotal is a program's part of a whole timeline.
type ProgramTotal struct {
	Path, Name      string // Name is the base name
	Selector        string // selects this program and no other
	Samples, Weight uint64
}

// Bucket is one step of a timeline.
type Bucket struct {
	Start time.Time
	// Observed is 0 in a gap. It is less than the step at either end of the
	// data; a pause within one bucket is not taken off.
	Observed        time.Duration
	Samples, Weight uint64
	Programs        []Use // busiest first
	Lost, Throttled uint64
	Counters        []uint64 // parallel to Timeline.Counters; scaled if multiplexed
}

// Use is a program's part of a bucket.
type Use struct {
	Program         int // an index into Timeline.Programs
	Samples, Weight uint64
}

// Rate returns a weight per second observed. For the clocks it is in CPUs.
func (t *Timeline) Rate(b *Bucket, weight uint64) float64 {
	if b.Observed == 0 {
		return 0
	}
	if t.Event.Measure == sample.CPUTime {
		return float64(weight) / float64(b.Observed)
	}
	return float64(weight) / b.Observed.Seconds()
}

// StepFor returns a round step that divides span into about the given number of
// buckets or fewer.
func StepFor(span time.Duration, buckets int) time.Duration {
	const s, m, h, day = time.Second, time.Minute, time.Hour, 24 * time.Hour
	for _, step := range []time.Duration{s, 2 * s, 5 * s, 10 * s, 15 * s, 30 * s, m, 2 * m, 5 * m, 10 * m, 20 * m, 30 * m, h, 2 * h, 3 * h, 6 * h, 12 * h} {
		if span/step <= time.Duration(buckets) {
			return step
		}
	}
	return (span/time.Duration(buckets) + day - 1).Truncate(day)
}

// timelineKey is a cell of the table that a scan fills.
type timelineKey struct {
	start   int64
	program int32
	event   sample.EventID
}

type timelineBuilder struct {
	sel        *Selection
	events     *sample.Builder // with one slice for each bucket, for its ledgers
	sliceAt    map[int64]int
	programAt  map[string]int32
	programs   []string
	cells      map[timelineKey]Use
	containers map[string]uint64
	width      int64 // of a bucket, in seconds
}

// Timeline returns the selected samples by time and program. If nothing was
// sampled in the window, the error is an [*EmptyError]; a window that was
// observed but in which nothing matches has a timeline of zeros.
func (s *Source) Timeline(sel Selection, step time.Duration) (*Timeline, error) {
	q := sel.Query()
	q.Step = max(step.Round(time.Second), time.Second)
	if sel.byImage() {
		q.Keep, q.Ends = store.Stacks, true
	}
	b := &timelineBuilder{
		sel: &sel, events: sample.NewBuilder(sample.Host{}), width: int64(q.Step / time.Second),
		sliceAt: map[int64]int{}, programAt: map[string]int32{}, cells: map[timelineKey]Use{}, containers: map[string]uint64{},
	}
	result, err := s.scan(&sel, q, b.add)
	if err != nil {
		return nil, err
	}
	if result.Width > 0 && q.Step%result.Width != 0 {
		// Steps that split stored slices would be unevenly full.
		t, err := s.Timeline(sel, (q.Step + result.Width).Truncate(result.Width))
		if err == nil {
			t.Notes = append(t.Notes, fmt.Sprintf("steps are %s, not %s, because older samples have been rolled up", Length(t.Step), Length(q.Step)))
		}
		return t, err
	}
	p := newProfile(&b.events.Batch)
	if len(p.Series) == 0 {
		return nil, s.empty(&sel, &result)
	}
	t := &Timeline{Step: q.Step, Start: result.Start, End: result.End, Counters: p.Counters, CPUs: p.Host.CPUs}
	first := b.floor(t.Start.Unix())
	count := (t.End.Unix() - first + b.width - 1) / b.width
	if count > maxBuckets {
		return nil, tooManyBuckets(t.Step)
	}
	t.Buckets = make([]Bucket, count)
	for i := range t.Buckets {
		t.Buckets[i] = Bucket{Start: time.Unix(first+int64(i)*b.width, 0), Counters: make([]uint64, len(p.Counters))}
	}
	bucket := func(start int64) *Bucket { return &t.Buckets[min(max((start-first)/b.width, 0), count-1)] }
	chosen := b.fillPrograms(t, p, bucket)
	b.fillLedgers(t, p, chosen, bucket)
	t.Containers = byWeight(b.containers)
	t.Notes = append(scanNotes(&result, 0), ledgerNotes(p.Series[chosen:chosen+1])...)
	return t, nil
}

// Unmatched returns the [*EmptyError] for a timeline without samples.
func (s *Source) Unmatched(sel Selection) error { return s.empty(&sel, &store.Result{}) }

func tooManyBuckets(step time.Duration) error {
	return fmt.Errorf("steps of %s would make more than %s of them: choose a longer step or a shorter window", Length(step), Number(maxBuckets))
}

func (b *timelineBuilder) floor(second int64) int64 { return second - second%b.width }

func (b *timelineBuilder) add(batch *sample.Batch) error {
	b.events.Host = batch.Host
	filter := b.sel.filter(batch)
	events := make([]sample.EventID, len(batch.Events))
	for i, e := range batch.Events {
		if filter.events[i] {
			events[i] = b.events.Event(e)
		}
	}
	programs := slices.Repeat([]int32{-1}, len(batch.Tasks))
	for i := range batch.Slices {
		slice := &batch.Slices[i]
		at, ok := b.sliceAt[slice.Start]
		if !ok {
			if at = len(b.events.Slices); at > maxBuckets {
				return tooManyBuckets(time.Duration(b.width) * time.Second)
			}
			b.sliceAt[slice.Start] = at
			b.events.Slices = append(b.events.Slices, sample.Slice{Start: slice.Start, Width: slice.Width})
		}
		for j := range slice.Ledgers {
			if ledger := &slice.Ledgers[j]; filter.events[ledger.Event] {
				b.events.Slices[at].Ledger(events[ledger.Event]).Add(ledger)
			}
		}
		for j := range slice.Counts {
			c := &slice.Counts[j]
			if !filter.keeps(c) {
				continue
			}
			task := &batch.Tasks[c.Task]
			if programs[c.Task] < 0 {
				programs[c.Task] = b.program(Program(task))
			}
			key := timelineKey{slice.Start, programs[c.Task], events[c.Event]}
			cell := b.cells[key]
			b.cells[key] = Use{Samples: cell.Samples + c.Samples, Weight: cell.Weight + c.Weight}
			if task.Container != "" {
				b.containers[printable.Text(task.Container)] += c.Samples
			}
		}
	}
	return nil
}

func (b *timelineBuilder) program(path string) int32 {
	id, ok := b.programAt[path]
	if !ok {
		id = int32(len(b.programs))
		b.programAt[path], b.programs = id, append(b.programs, path)
	}
	return id
}

func byWeight(weights map[string]uint64) []string {
	return slices.SortedFunc(maps.Keys(weights), func(a, b string) int { return cmp.Or(cmp.Compare(weights[b], weights[a]), cmp.Compare(a, b)) })
}

// fillPrograms chooses the event, which it returns as an index into p.Series,
// and shares its samples out.
func (b *timelineBuilder) fillPrograms(t *Timeline, p *Profile, bucket func(start int64) *Bucket) int {
	for key, cell := range b.cells {
		series := &p.Series[p.seriesOf[key.event]]
		series.Samples, series.Weight = series.Samples+cell.Samples, series.Weight+cell.Weight
	}
	chosen := max(slices.IndexFunc(p.Series, func(s Series) bool { return s.Samples > 0 }), 0)
	t.Event = p.Series[chosen]
	for _, series := range p.Series {
		t.Events = append(t.Events, series.Name)
	}
	maps.DeleteFunc(b.cells, func(key timelineKey, _ Use) bool { return p.seriesOf[key.event] != chosen })

	weights := map[string]uint64{}
	for key, cell := range b.cells {
		weights[b.programs[key.program]] += cell.Weight
	}
	rank := make([]int, len(b.programs))
	for i, path := range byWeight(weights) {
		rank[b.programAt[path]] = i
		t.Programs = append(t.Programs, ProgramTotal{Path: printable.Text(path), Name: printable.Text(BaseName(path)), Selector: Selector("exe", path), Weight: weights[path]})
	}
	for key, cell := range b.cells {
		cell.Program = rank[key.program]
		t.Programs[cell.Program].Samples += cell.Samples
		to := bucket(key.start)
		to.Samples, to.Weight, to.Programs = to.Samples+cell.Samples, to.Weight+cell.Weight, append(to.Programs, cell)
	}
	for i := range t.Buckets {
		t.Buckets[i].Programs = mergeUses(t.Buckets[i].Programs)
	}
	return chosen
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

func (b *timelineBuilder) fillLedgers(t *Timeline, p *Profile, chosen int, bucket func(start int64) *Bucket) {
	for i := range p.Slices {
		to := bucket(p.Slices[i].Start)
		to.Observed = time.Duration(min(to.Start.Unix()+b.width, t.End.Unix())-max(to.Start.Unix(), t.Start.Unix())) * time.Second
		for _, ledger := range p.Slices[i].Ledgers {
			if event := &p.Events[ledger.Event]; event.Counted {
				at := slices.IndexFunc(p.Counters, func(s Series) bool { return s.is(event) })
				to.Counters[at] += (&Series{Ledger: ledger}).Estimate()
			} else if p.seriesOf[ledger.Event] == chosen {
				to.Lost, to.Throttled = to.Lost+ledger.TotalLost(), to.Throttled+ledger.Throttled
			}
		}
	}
}
