package store

import (
	"slices"

	"oprof/internal/sample"
	"oprof/store/internal/part"
)

// The widths of slices as they age, in seconds.
const (
	secondWidth    = 1
	minuteWidth    = 60
	tenMinuteWidth = 600
)

// maxMergedSlices bounds the summaries that any reading of a part decodes.
const maxMergedSlices = 1 << 16

// rewriter merges parts into fewer, larger ones with names. Sealing, merging,
// rolling up, repairing and archiving are all done by it.
//
// It reads the parts twice, so that their counts are never in memory
// together: first for the dictionaries and totals, then slice by slice.
type rewriter struct {
	sel   selection
	width int64 // roll narrower slices up to this width; 0 to keep them all apart
	name  NameFunc
	// unnamed marks the result as lacking names, for a later sealing to find.
	unnamed bool
	// rename asks for every name again, and not only for the missing ones.
	rename bool
	// salvage leaves damaged counts out of the totals too.
	salvage     bool
	noArguments bool
	emit        func(*part.Part) error

	merger  partMerger
	sampled wholeSeconds
	parts   []*partScan
	slices  int
}

func (rw *rewriter) run(segments []*segmentFile) error {
	rw.merger, rw.sampled = partMerger{distrustTotals: rw.salvage}, wholeSeconds{}
	for _, seg := range segments {
		for _, ref := range seg.parts {
			if !rw.sel.touches(ref.Extent) {
				continue
			}
			if err := rw.add(ref); err != nil {
				return err
			}
		}
	}
	return rw.flush()
}

// add makes the first pass over a part.
func (rw *rewriter) add(ref partRef) error {
	p, err := openPart(ref, &rw.sel)
	if ref.segment.damaged(err) {
		return nil
	}
	if !rw.joins(p) {
		if err := rw.flush(); err != nil {
			return err
		}
	}
	if !p.any(rw.sel.takes) || ref.segment.damaged(p.load(Stacks)) {
		return nil
	}
	rw.sampled.fill(p)
	rw.merger.add(p)
	p.DropStacks()
	p.merger.ReleaseStacks()
	rw.parts = append(rw.parts, p)
	for _, b := range p.blocks {
		rw.slices += len(b.Slices)
	}
	return nil
}

// joins reports whether p can go into the part being built.
func (rw *rewriter) joins(p *partScan) bool {
	if len(rw.parts) == 0 {
		return true
	}
	first := rw.parts[0]
	sameClock := p.Host == first.Host && !stepped(p.Booted, first.Booted)
	sameWidth := max(p.Width, rw.width) == max(first.Width, rw.width)
	return sameClock && sameWidth && rw.slices < maxMergedSlices && !rw.merger.full()
}

// flush makes the second pass, and emits the part that has been built.
func (rw *rewriter) flush() error {
	batch, parts := rw.merger.finish(), rw.parts
	rw.parts, rw.slices = nil, 0
	if batch == nil {
		return nil
	}
	namer := func(frames []sample.Frame) []sample.Name { return rw.names(&batch.Batch, frames) }
	out := rollUp{encoder: part.NewEncoder(&batch.Batch, parts[0].Booted, namer, part.Thorough), width: rw.width}
	if rw.unnamed {
		out.encoder.MarkUnnamed()
	}
	batch.Slices, batch.Names = nil, nil
	keep := Stacks | Threads | CPUs
	if rw.width > secondWidth {
		keep = Stacks
	}
	for i, p := range parts {
		parts[i] = nil
		if p.segment.damaged(p.load(keep)) {
			continue
		}
		for i := 0; rw.noArguments && i < len(p.Tasks); i++ {
			p.Tasks[i].Arguments = ""
		}
		p.merger.SetTasks(p.Tasks, keep&Threads != 0, keep&CPUs != 0)
		for _, b := range p.blocks {
			p.read(b, func(s *part.Slice, counts []sample.Count) { out.add(p, s, counts) })
		}
	}
	out.end()
	encoded, err := out.encoder.Finish()
	if encoded == nil {
		return err
	}
	return rw.emit(encoded)
}

// names returns the names of some frames of one image.
func (rw *rewriter) names(b *sample.Batch, frames []sample.Frame) []sample.Name {
	names := make([]sample.Name, len(frames))
	var ask []int
	var offsets []uint64
	for i, f := range frames {
		name, known := b.Names[f]
		names[i] = name
		if !known || rw.rename {
			ask, offsets = append(ask, i), append(offsets, f.Offset)
		}
	}
	img := b.Images[frames[0].Image]
	if rw.name == nil || img.Key == "" || len(ask) == 0 {
		return names
	}
	var stored []sample.Name
	if rw.rename {
		stored = slices.Clone(names)
	}
	if found := rw.name(img, offsets, stored); len(found) == len(ask) {
		for j, i := range ask {
			if !names[i].Better(&found[j]) {
				names[i] = found[j]
			}
		}
	}
	return names
}

// rollUp widens slices on their way to an encoder. It merges only neighbours,
// so that positions keep their order when the clock does not.
type rollUp struct {
	encoder *part.Encoder
	width   int64 // 0 to keep all slices apart
	slice   part.Slice
	sum     sample.Sum
	seconds secondCounter
}

func (r *rollUp) add(p *partScan, s *part.Slice, counts []sample.Count) {
	start, width := bucket(s, r.width)
	if r.width == 0 || start != r.slice.Start || width != r.slice.Width {
		r.end()
		r.slice.Start, r.slice.Width = start, width
	}
	r.slice.Position = s.Position
	r.slice.Seconds = min(max(r.slice.Seconds+r.seconds.add(s), 1), width)
	p.addLedgers(&r.slice.Slice, s)
	if r.width > 0 {
		p.addCounts(&r.sum, counts)
		return
	}
	for c := range p.selected(counts) { // a lone slice has no two alike
		r.slice.Counts = append(r.slice.Counts, p.merger.Count(c))
	}
}

func (r *rollUp) end() {
	if r.slice.Width == 0 {
		return
	}
	if r.width > 0 {
		r.slice.Counts = r.sum.Counts
	}
	r.encoder.Add(&r.slice)
	r.sum.Reset()
	r.slice = part.Slice{Slice: sample.Slice{Counts: r.slice.Counts[:0]}}
}
