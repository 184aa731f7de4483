package why

import (
	"errors"
	"slices"
	"time"

	"oprof/internal/sample"
	"oprof/report/query"
)

// grid divides time into steps.
type grid struct {
	start time.Time
	step  time.Duration
	steps int
}

func (g *grid) index(t time.Time) int { return min(max(int(t.Sub(g.start)/g.step), 0), g.steps-1) }

func (g *grid) time(step int) time.Time { return g.start.Add(time.Duration(step) * g.step) }

func (g *grid) interval(s span) interval { return interval{g.time(s.from), g.time(s.to)} }

func (g *grid) whole() span { return span{0, g.steps} }

// span returns the steps that lie mostly in an interval, or else the one that holds its middle.
func (g *grid) span(i interval) span {
	nearest := func(t time.Time) int { return min(max(int((t.Sub(g.start)+g.step/2)/g.step), 0), g.steps) }
	if s := (span{nearest(i.since), nearest(i.until)}); s.length() > 0 {
		return s
	}
	middle := g.index(i.since.Add(i.length() / 2))
	return span{middle, middle + 1}
}

// sourceKey is a program's running, or one kind of its waiting. Programs go by
// their base names, since a new release often has a new folder.
type sourceKey struct {
	name string
	wait sample.WaitKind
}

// source is what one program did in one way.
type source struct {
	sourceKey
	series
	event *query.Series
	parts []*part
}

// part is the share of a source that has one path, build, container and unit.
type part struct {
	group query.Group // by partKeys, or for waiting by the first alone
	uses  []use
}

type use struct {
	step   int
	amount float64
}

var partKeys = query.Keys{query.ByProgram, query.ByBuild, query.ByContainer, query.ByUnit}

func (p *part) value(key query.Key) *query.Value {
	if i := slices.Index(partKeys, key); i < len(p.group) {
		return &p.group[i]
	}
	return &query.Value{Name: query.None}
}

func amountIn(uses []use, in span) (amount float64) {
	for _, u := range uses {
		if u.step >= in.from && u.step < in.to {
			amount += u.amount
		}
	}
	return amount
}

func (s *source) runs() bool { return s.wait == sample.NotWaiting }

// load is what each program did in each step.
type load struct {
	grid
	sources []*source
	byKey   map[sourceKey]*source
	// busy is all the selected running, or if only waiting is selected, nothing.
	busy series
}

// half returns a selection's running or its waiting, and whether it asks for that.
// One that names no event asks for both.
type half func(query.Selection) (query.Selection, bool)

func running(sel query.Selection) (query.Selection, bool) {
	wall := slices.Contains(sel.Events, "wall")
	wanted := !sel.OnlyWaiting() || wall
	sel.Events = slices.DeleteFunc(slices.Clone(sel.Events), func(name string) bool {
		return name == sample.WaitEvent || name == "wall"
	})
	sel.Waits, sel.GroupBy = nil, partKeys
	return sel, wanted
}

func waiting(sel query.Selection) (query.Selection, bool) {
	wanted := sel.Waiting() || len(sel.Events)+len(sel.CPUs) == 0
	// Kinds of waiting need stacks, whose summaries pool a program's cgroups.
	sel.Events, sel.GroupBy = []string{sample.WaitEvent}, partKeys[:1]
	return sel, wanted
}

var errNoTimes = errors.New("a pprof or folded file does not say when its samples were taken, so it has no quiet " +
	"time to compare with: use 'oprof-report diff QUIET-FILE FILE'")

// readLoad reads timelines, whose steps are wider than asked where the data is rolled up.
// It returns nil if nothing was sampled in that time.
func (x *explainer) readLoad(sel query.Selection, in interval, step time.Duration, halves ...half) (*load, error) {
	var l *load
	for _, half := range halves {
		sel, wanted := half(in.of(sel))
		if !wanted {
			continue
		}
		t, err := x.rd.Timeline(sel, step)
		if _, empty := errors.AsType[*query.EmptyError](err); empty {
			if sel.Waiting() && x.matched {
				x.notef("waiting was not recorded, so a lock, a disk or a queue for the CPUs cannot show")
			}
			continue
		}
		if err != nil {
			return nil, err
		}
		if t.Event.Unwinder == sample.AsImported {
			return nil, errNoTimes
		}
		if l == nil {
			l = &load{grid: grid{t.Buckets[0].Start, t.Step, len(t.Buckets)}, byKey: map[sourceKey]*source{}}
			step = t.Step
		}
		l.add(t)
		x.matched = x.matched || len(t.Programs) > 0
	}
	return l, nil
}

// heavy reports whether the stacks of a time are too many to read without summaries.
func (x *explainer) heavy(in interval) bool { return in.length() > x.affordable }

// period returns the time by which the store summarizes stacks, back to some time.
func (x *explainer) period(since time.Time) time.Duration {
	const day = 24 * time.Hour
	switch age := x.all.until.Sub(since); {
	case age > 7*day:
		return 3 * time.Hour
	case age > day:
		return 30 * time.Minute
	}
	return 5 * time.Minute
}

// stepFor returns a step, of at least a given one, at which the stacks of a time are quick to read.
func (x *explainer) stepFor(in interval, step time.Duration) time.Duration {
	if period := x.period(in.since); x.heavy(in) {
		return (step + period - 1).Truncate(period)
	}
	return step
}

// aligned returns the whole steps in a time.
func aligned(in interval, step time.Duration) interval {
	down := func(t time.Time) time.Time { return t.Add(-time.Duration(t.UnixNano()) % step) }
	return interval{down(in.since.Add(step - 1)), down(in.until)}
}

// affordableTime returns the time in which the store's busiest session takes as many
// samples as can be read one by one in a fraction of a second.
func affordableTime(rd *query.Reader) (time.Duration, error) {
	const samples = 5e6
	sessions, err := rd.Store.Sessions()
	perSecond := 1.0
	for _, s := range sessions {
		perSecond = max(perSecond, ratio(float64(s.Samples), s.End.Sub(s.Start).Seconds()))
	}
	return max(time.Duration(samples/perSecond)*time.Second, 2*minContext), err
}

// scaleOf returns what turns an event's weights into amounts.
func scaleOf(event *query.Series) float64 {
	if event.Measure.IsTime() {
		return 1 / float64(time.Second)
	}
	return 1 / max(event.Share(), 1e-3)
}

func (l *load) add(t *query.Timeline) {
	event, seconds := t.Event, make([]float64, l.steps)
	scale := scaleOf(&event)
	newSeries := func() series {
		return series{amounts: make([]float64, l.steps), seconds: seconds, quantum: float64(event.Period()) * scale}
	}
	if l.busy.amounts == nil {
		l.busy = newSeries()
	}
	sources, parts := make([]*source, len(t.Programs)), make([]*part, len(t.Programs))
	for i, total := range t.Programs {
		key := sourceKey{total.Group[0].Label, total.Wait}
		s := l.byKey[key]
		if s == nil {
			s = &source{sourceKey: key, series: newSeries(), event: &event}
			l.byKey[key], l.sources = s, append(l.sources, s)
		}
		sources[i], parts[i] = s, &part{group: total.Group}
		s.parts = append(s.parts, parts[i])
	}
	for _, b := range t.Buckets {
		// The rate in a sliver of a step says little.
		if b.Observed < min(t.Step/2, 10*time.Second) || b.Start.Before(l.start) || !b.Start.Before(l.time(l.steps)) {
			continue
		}
		step := l.index(b.Start)
		seconds[step] += b.Observed.Seconds()
		for _, u := range b.Programs {
			s, p, amount := sources[u.Program], parts[u.Program], float64(u.Weight)*scale
			s.amounts[step] += amount
			p.uses = append(p.uses, use{step, amount})
			if s.runs() {
				l.busy.amounts[step] += amount
			}
		}
	}
}

// runningRate returns the rate at which a source's program ran.
func (l *load) runningRate(s *source, in span) float64 {
	if own := l.byKey[sourceKey{name: s.name}]; own != nil {
		return own.rate(in)
	}
	return 0
}

// present reports whether a source's program ran or waited in a span.
func (l *load) present(s *source, in span) bool {
	for kind := range sample.WaitKindNames {
		if own := l.byKey[sourceKey{s.name, sample.WaitKind(kind)}]; own != nil && own.amount(in) > 0 {
			return true
		}
	}
	return false
}

// samples returns about how many samples of running the selection has in a span.
func (l *load) samples(in span) float64 { return ratio(l.busy.amount(in), l.busy.quantum) }

// narrowed returns the selection's part that is of some sources' programs.
func narrowed(sel query.Selection, sources []*source) (query.Selection, error) {
	word := "exe:"
	for _, s := range sources {
		word += query.Selector("", s.name)[1:] + ","
	}
	return sel.And(word)
}
