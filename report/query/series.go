package query

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/google/pprof/profile"

	"oprof/internal/printable"
	"oprof/internal/sample"
)

// Series is one event, at whichever rates it was sampled.
type Series struct {
	sample.Event // as it was last opened, but KernelDenied if it ever was; printable
	// MixedRates is set when it was opened at more than one rate.
	MixedRates bool
	// Samples and Weight are the totals of the selected samples.
	Samples, Weight uint64
	// Ledger covers everything that was sampled in the selected time.
	Ledger sample.Ledger
	// Observed is for how long the event was sampled in the selected time; see
	// also [Reader.LoadSide].
	Observed time.Duration
}

func (s *Series) add(c *sample.Count) {
	s.Samples += c.Samples
	s.Weight += c.Weight
}

func (s *Series) is(e *sample.Event) bool {
	return s.Name == printable.Text(e.Name) && s.UnitMask == e.UnitMask
}

// Period returns how many events one sample stands for, on average.
func (s *Series) Period() uint64 {
	if s.Samples == 0 || s.Event.Period != 0 && !s.MixedRates {
		return s.Event.Period
	}
	return (s.Weight + s.Samples/2) / s.Samples
}

// WeightedSamples returns a function that turns weights into samples of the
// series' mean period, for an output whose only figure is a number of samples.
// Raw counts would mislead there, because a period can vary a thousandfold.
//
// Each call takes the weight of one row. Rounding is carried from row to row, so
// the rows of the whole series add up to Samples, and a light row may get 0.
// Where the period never varied, each row gets exactly its own samples.
func (s *Series) WeightedSamples() func(weight uint64) uint64 {
	if s.Samples == 0 || s.Weight == 0 {
		return func(uint64) uint64 { return 0 }
	}
	carried := s.Weight / 2
	return func(weight uint64) uint64 {
		hi, lo := bits.Mul64(min(weight, s.Weight), s.Samples)
		lo, carry := bits.Add64(lo, carried, 0)
		var samples uint64
		samples, carried = bits.Div64(hi+carry, lo, s.Weight)
		return samples
	}
}

// Share returns the part of the time for which the event had a counter.
func (s *Series) Share() float64 {
	if s.Ledger.Running >= s.Ledger.Enabled {
		return 1
	}
	return float64(s.Ledger.Running) / float64(s.Ledger.Enabled)
}

// Times reports whether it is known when the event was sampled, and for how long.
// Another profiler's file may say neither, and is then filed under the second in
// which it was written.
func (s *Series) Times() (dated, timed bool) {
	if s.Unwinder != sample.AsImported {
		return true, s.Observed > 0
	}
	header, err := profile.ParseUncompressed([]byte(s.Pprof))
	if err != nil {
		return false, false
	}
	return header.TimeNanos > 0, header.DurationNanos > 0
}

// Seconds is what a weight is divided by to give a rate: the time observed, less
// that for which the event was multiplexed out.
func (s *Series) Seconds() float64 { return s.countingTime(s.Observed) }

func (s *Series) countingTime(observed time.Duration) float64 {
	return observed.Seconds() * cmp.Or(s.Share(), 1)
}

// Estimate returns the event's own count, scaled up for the time during which
// it had no counter.
func (s *Series) Estimate() uint64 {
	if share := s.Share(); share > 0 && share < 1 {
		return uint64(float64(s.Ledger.Value) / share)
	}
	return s.Ledger.Value
}

// addSeries groups the profile's events into series, and totals them. A series
// whose ledgers do not say for how long it was sampled gets the time given.
func (p *Profile) addSeries(observed time.Duration) {
	p.seriesOf = make([]int, len(p.Events))
	for id, e := range p.Events {
		if e.Counted {
			p.seriesOf[id] = -1 - joinSeries(&p.Counters, e)
		} else {
			p.seriesOf[id] = joinSeries(&p.Series, e)
		}
	}
	for i := range p.Slices {
		slice := &p.Slices[i]
		for j := range slice.Ledgers {
			p.series(slice.Ledgers[j].Event).Ledger.Add(&slice.Ledgers[j])
		}
		for j := range slice.Counts {
			p.series(slice.Counts[j].Event).add(&slice.Counts[j])
		}
	}
	for id, e := range p.Events {
		series := p.series(sample.EventID(id))
		series.Observed = cmp.Or(series.Ledger.Sampled, observed)
		if !e.Counted {
			p.Observed = max(p.Observed, series.Observed)
		}
	}
	p.Observed = cmp.Or(p.Observed, observed)
}

// series returns the element of Series or Counters that an event belongs to.
func (p *Profile) series(event sample.EventID) *Series {
	at := p.seriesOf[event]
	if at < 0 {
		return &p.Counters[-1-at]
	}
	return &p.Series[at]
}

// joinSeries returns the index of e's series in a list, adding one if need be.
func joinSeries(list *[]Series, e sample.Event) int {
	at := slices.IndexFunc(*list, func(s Series) bool { return s.is(&e) })
	e.Name, e.Description, e.Unit = printable.Text(e.Name), printable.Text(e.Description), printable.Text(e.Unit)
	if at < 0 {
		*list = append(*list, Series{Event: e})
		return len(*list) - 1
	}
	series := &(*list)[at]
	series.MixedRates = series.MixedRates || series.Event.Period != e.Period || series.Frequency != e.Frequency
	e.KernelDenied = e.KernelDenied || series.KernelDenied
	series.Event = e
	return at
}
