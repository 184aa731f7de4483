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

const (
	// maxMergedSlices bounds the summaries that any reading of a part decodes.
	maxMergedSlices = 1 << 16
	// clockJitter is how far two readings of the boot time may differ, in
	// seconds, without the clock having been stepped.
	clockJitter = 60
)

// rewriter merges parts into fewer, larger ones with names. Sealing, merging,
// rolling up, repairing and archiving are all done by it.
//
// It reads its sources twice, so that their counts are never in memory
// together: first for the dictionaries and totals, then slice by slice.
type rewriter struct {
	sel   selection
	width int64 // roll narrower slices up to this width; 0 to keep them all apart
	name  NameFunc
	// rename asks for every name again, and not only for the missing ones.
	rename bool
	// salvage leaves damaged counts out of the totals too.
	salvage bool
	emit    func(*part.Part) error

	scanner *scanner
	sources []*source
	slices  int
}

func (rw *rewriter) run(segments []*segmentFile) error {
	rw.scanner = newScanner(rw.sel, Stacks, nil)
	rw.scanner.distrustTotals = rw.salvage
	for _, seg := range segments {
		for _, ref := range seg.parts {
			if !rw.sel.touches(ref.Extent) {
				continue
			}
			src := openSource(ref, &rw.sel)
			if src != nil && !rw.joins(src) {
				if err := rw.flush(); err != nil {
					return err
				}
			}
			if rw.scanner.add(src, func() {}) {
				src.DropStacks()
				rw.sources = append(rw.sources, src)
				for _, b := range src.blocks {
					rw.slices += len(b.Slices)
				}
			}
		}
	}
	return rw.flush()
}

// joins reports whether src can go into the part being built.
func (rw *rewriter) joins(src *source) bool {
	if len(rw.sources) == 0 {
		return true
	}
	first := rw.sources[0]
	return src.Host == first.Host && max(src.Booted-first.Booted, first.Booted-src.Booted) <= clockJitter &&
		max(src.Width, rw.width) == max(first.Width, rw.width) && rw.slices < maxMergedSlices && !rw.scanner.full()
}

func (rw *rewriter) flush() error {
	batch, sources := rw.scanner.finish(), rw.sources
	rw.sources, rw.slices = nil, 0
	if batch == nil {
		return nil
	}
	namer := func(frames []sample.Frame) []sample.Name { return rw.names(&batch.Batch, frames) }
	out := sliceMerger{encoder: part.NewEncoder(&batch.Batch, sources[0].Booted, namer, part.Thorough), observer: newObserver()}
	if rw.name == nil {
		out.encoder.MarkUnnamed()
	}
	batch.Slices, batch.Names = nil, nil
	keep := Stacks | Threads | CPUs
	if rw.width > secondWidth {
		keep = Stacks
	}
	for i, src := range sources {
		if src.prepare(keep) {
			src.bind(batch)
			for _, b := range src.blocks {
				src.read(b, func(s *part.Slice, counts []sample.Count) { out.add(src, s, counts, rw.width) })
			}
		}
		sources[i] = nil
	}
	out.end()
	p, err := out.encoder.Finish()
	if p == nil {
		return err
	}
	return rw.emit(p)
}

// names returns the names of some frames of one image.
func (rw *rewriter) names(b *sample.Batch, frames []sample.Frame) []sample.Name {
	names := make([]sample.Name, len(frames))
	var ask []int
	var offsets []uint64
	for i, f := range frames {
		var known bool
		if names[i], known = b.Names[f]; !known || rw.rename {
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
			if quality(found[j]) >= quality(names[i]) {
				names[i] = found[j]
			}
		}
	}
	return names
}

// sliceMerger rolls slices up on their way to an encoder. It merges only
// neighbours, so that positions keep their order when the clock does not.
type sliceMerger struct {
	encoder  *part.Encoder
	slice    part.Slice
	tally    part.Tally
	observer observer
}

func (m *sliceMerger) add(src *source, s *part.Slice, counts []sample.Count, width int64) {
	start, wide := bucket(s, width)
	if width == 0 || start != m.slice.Start || wide != m.slice.Width {
		m.end()
		m.slice.Start, m.slice.Width = start, wide
	}
	seconds := m.observer.add(s)
	m.slice.Position, m.slice.Seconds = s.Position, min(max(m.slice.Seconds+seconds, 1), wide)
	src.addLedgers(&m.slice.Slice, s)
	src.addCounts(&m.tally, counts)
}

func (m *sliceMerger) end() {
	if m.slice.Width == 0 {
		return
	}
	m.slice.Counts = m.tally.Counts
	m.encoder.Add(&m.slice)
	m.tally.Reset()
	m.slice = part.Slice{}
}
