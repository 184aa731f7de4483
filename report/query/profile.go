package query

import (
	"fmt"
	"math/bits"
	"slices"
	"time"

	"oprof/internal/jitmap"
	"oprof/internal/printable"
	"oprof/internal/sample"
)

// Profile is a batch whose frames have names. One from [Source.Load] has a
// single slice. The batch's own strings are raw bytes; see package printable.
type Profile struct {
	*sample.Batch
	// Start and End bound the data, which need not fill the selected window.
	Start, End time.Time
	// Observed is for how long sampling was on, in whole seconds.
	Observed time.Duration
	// Series holds the sampled events and Counters the counted ones.
	Series, Counters []Series
	// Sites holds each distinct frame once.
	Sites []Site
	// Notes are the caveats, each a printable sentence.
	Notes []string

	seriesOf []int               // by EventID; -1 for a counted event
	siteOf   []SiteID            // by StackID
	siteAt   []map[uint64]SiteID // by image and offset; markers come last
}

// Series is one event, at whichever rates it was sampled.
type Series struct {
	sample.Event // as it was last opened, but KernelDenied if it ever was; printable
	// MixedRates is set when it was opened at more than one rate.
	MixedRates bool
	// Samples and Weight are the totals of the selected samples.
	Samples, Weight uint64
	// Ledger covers everything that was sampled in the selected time.
	Ledger sample.Ledger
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

// Estimate returns the event's own count, scaled up for the time during which
// it had no counter.
func (s *Series) Estimate() uint64 {
	if share := s.Share(); share > 0 && share < 1 {
		return uint64(float64(s.Ledger.Value) / share)
	}
	return s.Ledger.Value
}

// SiteID indexes [Profile.Sites].
type SiteID uint32

// Site is a frame and what it means.
type Site struct {
	Frame sample.Frame
	// Name is printable, and its Lines are never empty.
	sample.Name
	// Named is false for a marker, and when Lines holds only a stand-in such
	// as libc.so.6+0x1234.
	Named bool
}

// noFrames stands for the stack of a sample that has none.
const noFrames = "[no stack]"

// newProfile indexes b. Its sites have no names yet.
func newProfile(b *sample.Batch) *Profile {
	p := &Profile{Batch: b, siteOf: make([]SiteID, len(b.Stacks)), siteAt: make([]map[uint64]SiteID, len(b.Images)+1)}
	for i := range p.siteAt {
		p.siteAt[i] = map[uint64]SiteID{}
	}
	p.Sites = make([]Site, 1, 1+len(b.Names)+len(b.Names)/8)
	p.Sites[0] = Site{Frame: sample.Frame{Kind: sample.Marker}, Name: sample.Name{Lines: []sample.Line{{Function: noFrames}}}}
	for id := 1; id < len(b.Stacks); id++ {
		frame := b.Stacks[id].Frame
		sites := p.sitesBeside(frame)
		site, ok := sites[frame.Offset]
		if !ok {
			site = SiteID(len(p.Sites))
			sites[frame.Offset] = site
			p.Sites = append(p.Sites, Site{Frame: frame})
		}
		p.siteOf[id] = site
	}
	p.groupEvents()
	for i := range b.Slices {
		slice := &b.Slices[i]
		if start := slice.Time(); i == 0 || start.Before(p.Start) {
			p.Start = start
		}
		if end := time.Unix(slice.Start+slice.Width, 0); end.After(p.End) {
			p.End = end
		}
		for _, c := range slice.Counts {
			series := &p.Series[p.seriesOf[c.Event]]
			series.Samples += c.Samples
			series.Weight += c.Weight
		}
	}
	p.Observed = p.End.Sub(p.Start)
	return p
}

// sitesBeside returns the sites of a frame's image, by offset.
func (p *Profile) sitesBeside(f sample.Frame) map[uint64]SiteID {
	if f.Kind == sample.Marker {
		return p.siteAt[len(p.Images)]
	}
	return p.siteAt[f.Image]
}

func (p *Profile) groupEvents() {
	for id, e := range p.Events {
		e.Name, e.Description, e.Unit = printable.Text(e.Name), printable.Text(e.Description), printable.Text(e.Unit)
		list := &p.Series
		if e.Counted {
			list = &p.Counters
		}
		at := slices.IndexFunc(*list, func(s Series) bool { return s.is(&e) })
		if at < 0 {
			at = len(*list)
			*list = append(*list, Series{Event: e})
		}
		series := &(*list)[at]
		series.MixedRates = series.MixedRates || series.Event.Period != e.Period || series.Frequency != e.Frequency
		e.KernelDenied = e.KernelDenied || series.KernelDenied
		series.Event = e
		for i := range p.Slices {
			for _, ledger := range p.Slices[i].Ledgers {
				if int(ledger.Event) == id {
					series.Ledger.Add(&ledger)
				}
			}
		}
		if e.Counted {
			at = -1
		}
		p.seriesOf = append(p.seriesOf, at)
	}
}

// setName gives a site its name, or a stand-in if it has none. symbols says
// whether any frame of its image has a name.
func (p *Profile) setName(site *Site, name sample.Name, symbols bool) {
	frame := site.Frame
	if site.Named = len(name.Lines) > 0; site.Named {
		site.Name = name
		for i, line := range name.Lines {
			line.Function, line.SystemName, line.File = printable.Text(line.Function), printable.Text(line.SystemName), printable.Text(line.File)
			if line != name.Lines[i] {
				site.Lines = slices.Clone(site.Lines) // name's may be shared
				site.Lines[i] = line
			}
		}
		return
	}
	offset, label := frame.Offset, ""
	if frame.Kind == sample.JIT {
		offset = jitmap.Address(offset)
	}
	switch {
	case frame.Kind == sample.Marker:
		offset, label = 0, sample.Cut(offset).Label()
	case frame.Kind == sample.Kernel && !symbols:
		label = p.Images[frame.Image].Path
	default:
		label = fmt.Sprintf("%s+%#x", BaseName(p.Images[frame.Image].Path), offset)
	}
	if name.Address != 0 {
		offset = name.Address
	}
	site.Name = sample.Name{Address: offset, Entry: offset, Lines: []sample.Line{{Function: printable.Text(label)}}}
}

// Lines returns the functions of one of the profile's frames, the innermost
// inlined one first. The result is never empty and is printable.
func (p *Profile) Lines(f sample.Frame) []sample.Line {
	return p.Sites[p.sitesBeside(f)[f.Offset]].Lines
}

// Leaf returns the site of a stack's innermost frame.
func (p *Profile) Leaf(stack sample.StackID) SiteID { return p.siteOf[stack] }

// Path appends the sites of a stack to dst, innermost first. There is at least one.
func (p *Profile) Path(dst []SiteID, stack sample.StackID) []SiteID {
	for {
		dst = append(dst, p.siteOf[stack])
		if stack = p.Stacks[stack].Parent; stack == sample.NoStack {
			return dst
		}
	}
}

// SeriesOf returns the index in Series of a sampled event.
func (p *Profile) SeriesOf(event sample.EventID) int { return p.seriesOf[event] }

// ImagePath returns the raw path of a site's image, or "" for a marker.
func (p *Profile) ImagePath(site *Site) string {
	if site.Frame.Kind == sample.Marker {
		return ""
	}
	return p.Images[site.Frame.Image].Path
}

// Counts yields the counts of every slice.
func (p *Profile) Counts(yield func(*sample.Count) bool) {
	for i := range p.Slices {
		counts := p.Slices[i].Counts
		for j := range counts {
			if !yield(&counts[j]) {
				return
			}
		}
	}
}
