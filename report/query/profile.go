package query

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"oprof/internal/printable"
	"oprof/internal/sample"
)

// Profile is a batch whose frames have names. One from [Reader.Load] has a
// single slice, and its batch has neither stacks nor names. The batch's own strings
// are raw bytes; see package printable.
type Profile struct {
	*sample.Batch
	// Stacks is the prefix tree that the counts refer to. A parent precedes its children.
	Stacks []Stack
	// Start and End bound the data, which need not fill the selected window.
	Start, End time.Time
	// Observed is the longest that one of Series was sampled. Rates go by
	// [Series.Seconds].
	Observed time.Duration
	// Series holds the sampled events and Counters the counted ones.
	Series, Counters []Series
	// Sites holds each distinct frame once, and once more for each name that
	// callers give it if it is in a shared function.
	Sites []Site
	// Notes are the caveats, each a printable sentence.
	Notes []string

	since, until time.Time // as a [Request] asked; zero if unbounded

	seriesOf []int // by EventID: an index into Series, or -1 less one into Counters
}

// Stack is what Parent becomes when it calls Site.
type Stack struct {
	Parent sample.StackID
	Site   SiteID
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

// Lost reports whether a site has no name because its code could not be read. It may have one at other times.
func (s *Site) Lost() bool {
	return !s.Named && (s.Frame.Kind == sample.Kernel || s.Frame.Kind != sample.Marker && s.Address == 0)
}

// function returns the name of the function that a site's code was compiled into.
func (s *Site) function() string { return s.Lines[len(s.Lines)-1].Function }

// noFrames stands for the stack of a sample that has none.
const noFrames = "[no stack]"

// firstSites returns the sites of a profile with no frames.
func firstSites() []Site {
	return []Site{{Frame: sample.Frame{Kind: sample.Marker}, Name: sample.Name{Lines: []sample.Line{{Function: noFrames}}}}}
}

// newProfile indexes b. Its sites have only their stored names. observed is as for
// [Profile.setTimes].
func newProfile(b *sample.Batch, observed time.Duration) *Profile {
	numbered := numberedStacks(b)
	p := &Profile{Batch: b, Stacks: make([]Stack, len(numbered.Nodes))}
	p.Sites = slices.Grow(firstSites(), len(numbered.Frames))
	for i := 1; i < len(numbered.Frames); i++ {
		p.Sites = append(p.Sites, Site{Frame: numbered.Frames[i], Name: numbered.Names[i]})
	}
	for id, node := range numbered.Nodes {
		p.Stacks[id] = Stack{node.Parent, SiteID(node.Frame)}
	}
	p.setTimes(observed)
	return p
}

// setTimes sets the span and the series. observed is for how long the profile was
// sampled, should its ledgers not say; 0 stands for its whole span.
func (p *Profile) setTimes(observed time.Duration) {
	var span sample.Slice
	for i := range p.Slices {
		span.Cover(&p.Slices[i])
	}
	if span.Width > 0 {
		p.Start, p.End = span.Time(), time.Unix(span.Start+span.Width, 0)
	}
	p.addSeries(cmp.Or(observed, p.End.Sub(p.Start)))
}

// setName gives a site its name, or a stand-in if it has none. symbols says
// whether any frame of its image has a name.
func (p *Profile) setName(site *Site, name sample.Name, symbols bool) {
	frame := site.Frame
	site.Named = len(name.Lines) > 0
	if site.Named {
		site.Name = name
		for i, line := range name.Lines {
			line.Function = printable.Text(line.Function)
			line.SystemName = printable.Text(line.SystemName)
			line.File = printable.Text(line.File)
			if line != name.Lines[i] {
				site.Lines = slices.Clone(site.Lines) // name's may be shared
				site.Lines[i] = line
			}
		}
		return
	}
	address, label := p.standIn(frame, name.Address, symbols)
	site.Name = sample.Name{Address: address, Entry: address, Lines: []sample.Line{{Function: printable.Text(label)}}}
}

// standIn returns the address and the label of a frame that has no name. linked
// is its address in the ELF file, or 0 if that could not be read. After "+" comes
// only what objdump and addr2line take, or for code in no file where it ran.
func (p *Profile) standIn(frame sample.Frame, linked uint64, symbols bool) (address uint64, label string) {
	if frame.Kind == sample.Marker {
		return 0, sample.Cut(frame.Offset).Label()
	}
	path := p.Images[frame.Image].Path
	switch {
	case frame.Kind == sample.Kernel && !symbols:
		return frame.Offset, path
	case frame.Kind == sample.JIT:
		return 0, path // no tool can look up an address in code that is gone
	case linked != 0:
		address = linked
	case frame.Kind == sample.Native && path != sample.UnknownPath:
		return 0, fmt.Sprintf("%s@offset=%#x", BaseName(path), frame.Offset)
	default:
		address = frame.Offset
	}
	return address, fmt.Sprintf("%s+%#x", BaseName(path), address)
}

// Lines returns the functions of a stack's innermost frame, the innermost
// inlined one first. The result is never empty and is printable.
func (p *Profile) Lines(stack sample.StackID) []sample.Line { return p.Sites[p.Leaf(stack)].Lines }

// Leaf returns the site of a stack's innermost frame.
func (p *Profile) Leaf(stack sample.StackID) SiteID { return p.Stacks[stack].Site }

// Path appends the sites of a stack to dst, innermost first. There is at least one.
func (p *Profile) Path(dst []SiteID, stack sample.StackID) []SiteID {
	for {
		dst = append(dst, p.Stacks[stack].Site)
		stack = p.Stacks[stack].Parent
		if stack == sample.NoStack {
			return dst
		}
	}
}

// SeriesOf returns the index in Series of a sampled event, or -1 for a counted one.
func (p *Profile) SeriesOf(event sample.EventID) int { return max(p.seriesOf[event], -1) }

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
