package query

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"oprof/internal/sample"
	"oprof/store"
)

// lifetimeMargin is how far outside the window a sample is looked for, to show
// that a process was alive at the window's edge and only asleep.
const lifetimeMargin = time.Hour

// LoadSide is [Reader.Load] for one side of a comparison with other. By rate, a
// selection of processes is measured over the time that they ran.
func (rd *Reader) LoadSide(sel, other Selection, keep store.Detail, basis Basis) (*Profile, error) {
	sel.mayBeEmpty = sel.mayBeEmpty || sel.OnlyWaiting() // a quiet time has none of a kind
	p, err := rd.Load(sel, keep)
	if err != nil || basis != ByRate || !sel.namesProcesses(&other) {
		return p, err
	}
	return p, rd.limitToLifetimes(&sel, p)
}

// namesProcesses reports whether the selection, compared with another, asks
// about particular processes: it gives their IDs, or picks tasks that the other
// does not. The same programs in two windows ask about the machine's load, to
// which a program that is not running adds nothing.
func (s *Selection) namesProcesses(other *Selection) bool {
	selectors := func(s *Selection) [][]string {
		return [][]string{s.Images, s.Programs, s.Comms, s.Cgroups, s.Containers, s.Users, s.Units, s.Pods, s.Builds}
	}
	ours := selectors(s)
	picksTasks := slices.ContainsFunc(ours, func(list []string) bool { return len(list) > 0 })
	return s.byID() || picksTasks && !slices.EqualFunc(ours, selectors(other), slices.Equal)
}

// limitToLifetimes narrows the times of sel's profile to those when one of its
// processes was alive, so that its rates are of the time that they ran. A
// process is taken to live from its first sample to its last.
func (rd *Reader) limitToLifetimes(sel *Selection, p *Profile) error {
	q := sel.plan(store.Threads)
	q.Step = time.Second
	q.Since, q.Until = p.Start.Add(-lifetimeMargin), p.End.Add(lifetimeMargin)
	l := &lifetimes{profile: p, lives: map[lifeKey]interval{}, slices: map[interval][]activity{}}
	if _, err := rd.scanSelected(sel, q, l.add); err != nil {
		return err
	}
	lives := union(slices.Collect(maps.Values(l.lives)))
	rest := slices.SortedFunc(maps.Keys(l.slices), compareIntervals)
	observed := make([]time.Duration, len(p.Series))
	var span sample.Slice
	for _, life := range lives {
		for len(rest) > 0 && rest[0].end <= life.start {
			rest = rest[1:]
		}
		n := 0
		for n < len(rest) && rest[n].start < life.end {
			span.Cover(&sample.Slice{Start: rest[n].start, Width: rest[n].end - rest[n].start})
			n++
		}
		for series := range observed {
			observed[series] += l.sampledDuring(life, rest[:n], series)
		}
		rest = rest[n:]
	}
	if slices.Max(observed) == 0 {
		return nil // the samples were saved or erased meanwhile
	}
	p.Start, p.End, p.Observed = span.Time(), time.Unix(span.Start+span.Width, 0), slices.Max(observed)
	for i := range p.Series {
		p.Series[i].Observed = cmp.Or(observed[i], p.Series[i].Observed)
	}
	return nil
}

// interval is the time from start until end, in Unix seconds.
type interval struct{ start, end int64 }

func compareIntervals(a, b interval) int {
	return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.end, b.end))
}

// union joins the intervals that overlap or touch, and puts them in order.
func union(all []interval) []interval {
	slices.SortFunc(all, compareIntervals)
	var joined []interval
	for _, next := range all {
		if last := len(joined) - 1; last >= 0 && next.start <= joined[last].end {
			joined[last].end = max(joined[last].end, next.end)
		} else {
			joined = append(joined, next)
		}
	}
	return joined
}

// lifeKey is a process. Rolled-up samples have no PID, and there each program
// stands for one.
type lifeKey struct {
	process
	exe string
}

// activity is one series in one slice.
type activity struct {
	sampled time.Duration
	weight  uint64
}

type lifetimes struct {
	profile *Profile
	lives   map[lifeKey]interval
	slices  map[interval][]activity // those in the profile's time, by series
}

func (l *lifetimes) add(b *sample.Batch) error {
	seriesOf := make([]int, len(b.Events))
	for id := range b.Events {
		seriesOf[id] = slices.IndexFunc(l.profile.Series, func(s Series) bool { return s.is(&b.Events[id]) })
	}
	seen := make([]sample.Slice, len(b.Tasks)) // the span of each task's samples
	for i := range b.Slices {
		slice := &b.Slices[i]
		for _, c := range slice.Counts {
			seen[c.Task].Cover(slice)
		}
		if slice.Start < l.profile.End.Unix() && slice.Start+slice.Width > l.profile.Start.Unix() {
			l.addSlice(slice, seriesOf)
		}
	}
	for id, span := range seen {
		if span.Width == 0 {
			continue
		}
		task := &b.Tasks[id]
		key := lifeKey{process: processOf(b, task)}
		if task.PID == sample.Dropped {
			key.exe = Program(task)
		}
		life := interval{span.Start, span.Start + span.Width}
		if known, ok := l.lives[key]; ok {
			life = interval{min(life.start, known.start), max(life.end, known.end)}
		}
		l.lives[key] = life
	}
	return nil
}

func (l *lifetimes) addSlice(slice *sample.Slice, seriesOf []int) {
	key := interval{slice.Start, slice.Start + slice.Width}
	bySeries := l.slices[key]
	if bySeries == nil {
		bySeries = make([]activity, len(l.profile.Series))
		l.slices[key] = bySeries
	}
	for _, ledger := range slice.Ledgers {
		if series := seriesOf[ledger.Event]; series >= 0 {
			bySeries[series].sampled += ledger.Sampled
		}
	}
	for _, c := range slice.Counts {
		if series := seriesOf[c.Event]; series >= 0 {
			bySeries[series].weight += c.Weight
		}
	}
}

// sampledDuring returns for how long a series was sampled in the slices of one
// life. A life begins and ends part of the way through a slice, so those two
// count for as long as their weight takes at the rate of the slices between.
func (l *lifetimes) sampledDuring(life interval, within []interval, series int) time.Duration {
	var middle activity
	var ends []activity
	for _, slice := range within {
		a := l.slices[slice][series]
		if slice.start == life.start || slice.end == life.end {
			ends = append(ends, a)
		} else {
			middle.sampled += a.sampled
			middle.weight += a.weight
		}
	}
	total := middle.sampled
	for _, end := range ends {
		share := 1.0
		if middle.weight > 0 && middle.sampled > 0 && end.sampled > 0 {
			rate := float64(middle.weight) / float64(middle.sampled)
			share = min(float64(end.weight)/float64(end.sampled)/rate, 1)
		}
		total += time.Duration(share * float64(end.sampled))
	}
	return total
}
