package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"oprof/internal/sample"
	"oprof/store/internal/part"
)

// Cursor is a place in the order in which a directory's slices were written.
// The zero value is before all of them.
type Cursor struct{ position uint64 }

// MarshalText implements [encoding.TextMarshaler].
func (c Cursor) MarshalText() ([]byte, error) { return strconv.AppendUint(nil, c.position, 10), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (c *Cursor) UnmarshalText(text []byte) error {
	position, err := strconv.ParseUint(string(text), 10, 64)
	if err != nil {
		return fmt.Errorf("%.40q is not a place in a store", text)
	}
	c.position = position
	return nil
}

// End is the cursor after every slice that will ever be written.
var End = Cursor{math.MaxUint64}

// Step is one answer of [Store.Next].
type Step struct {
	Batch    *sample.Batch // nil if there is nothing
	Cursor   Cursor        // after the batch
	Problems []Problem     // damage that was met
	// Straddling is the time of a slice that was left out, because it has been
	// rolled up from slices on both sides of the first cursor. It is mostly zero.
	Straddling Stretch
}

// Next returns what was written after one cursor and up to another, in any
// session. The batch has every detail, and whole slices: at least one, and more
// while their counts stay within maxCounts.
//
// No sample comes twice, through saving, sealing, rolling up and steps of the
// clock: a slice that straddles either cursor is left out. What is damaged is
// passed over. A segment that is too new or may not be read is an error, since
// its samples are still there.
func (s *Store) Next(after, through Cursor, maxCounts int) (Step, error) {
	segments, err := s.segmentsAfter(after)
	if err != nil {
		return Step{}, err
	}
	defer s.release(segments)
	sc := &nextScan{partMerger: partMerger{step: 1}, sel: everything, sampled: wholeSeconds{}}
	step := Step{Cursor: after}
	for _, seg := range segments {
		// A writer may have added to this segment since it was opened, and
		// started the next; but that one is not among these.
		seg.load()
		if seg.untouchable() && sc.batch == nil {
			return Step{}, Problem{seg.path, seg.fault}
		} else if seg.untouchable() {
			break
		}
		room := sc.takeAfter(seg, &step, through, maxCounts)
		step.Problems = append(step.Problems, snapshot{seg}.problems()...)
		if !room {
			break
		}
	}
	if b := sc.finish(); b != nil {
		step.Batch = &b.Batch
	}
	return step, nil
}

// nextScan fills the batch of one step.
type nextScan struct {
	partMerger
	sel     selection
	sampled wholeSeconds
}

// takeAfter adds a segment's slices after the step's cursor, which it advances,
// and reports whether there is room for more.
func (sc *nextScan) takeAfter(seg *segmentFile, step *Step, through Cursor, maxCounts int) bool {
	cursor := &step.Cursor
	// A rolled-up slice has the position of the last that went into it. So if the
	// cursor is in this segment and at no slice, it is inside the next one.
	inside := seg.first > 0 && seg.first <= cursor.position>>indexBits
	isAtCursor := func(s *part.Slice) bool { return s.Position == cursor.position }
	for _, ref := range seg.parts {
		inside = inside && ref.Last != cursor.position
		if ref.Last <= cursor.position {
			continue
		}
		sc.sel.after = cursor.position
		p, err := loadPart(ref, &sc.sel, Stacks|Threads|CPUs)
		if seg.damaged(err) || !p.any(sc.sel.takes) {
			continue
		}
		if sc.batch != nil && len(sc.batch.Slices) == 0 {
			sc.batch = nil
		}
		if sc.batch != nil && (sc.batch.Host != p.Host || sc.full()) {
			return false
		}
		inside = inside && !p.any(isAtCursor)
		sc.sampled.fill(p)
		sc.bind(p)
		room := true
		for i := 0; room && i < len(p.blocks); i++ {
			p.read(p.blocks[i], func(s *part.Slice, counts []sample.Count) {
				fits := len(sc.batch.Slices) == 0 || sc.size()+len(counts) <= maxCounts
				room = room && fits && s.Position <= through.position
				if !room {
					return
				}
				if inside && rolledUp(s) {
					step.Straddling = Stretch{time.Unix(s.Start, 0), time.Unix(s.Start+s.Width, 0)}
				} else {
					sc.addSlice(p, s, counts)
				}
				cursor.position, inside = s.Position, false
			})
		}
		p.addNames()
		if !room {
			return false
		}
	}
	return true
}

// segmentsAfter opens the segments that may hold slices after the cursor, in
// order, and with none missing in between.
func (s *Store) segmentsAfter(after Cursor) (snapshot, error) {
	if s.archive != nil {
		return s.archive.snapshot("")
	}
	const attempts = 100
	for range attempts {
		names, err := s.sessionNames()
		if err != nil {
			return nil, err
		}
		segments, err := s.openAfter(names, after)
		// A session that was saved meanwhile may have been missed under both names.
		if again, _ := s.sessionNames(); err == nil && slices.Equal(names, again) {
			return segments, nil
		}
		segments.close()
		if err != nil && !errors.Is(err, ErrNoSession) && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%s keeps changing; try again", filepath.Join(s.dir, sessionsDir))
}

func (s *Store) openAfter(names []string, after Cursor) (segments snapshot, err error) {
	// Current goes first: it has the newest segment, and whatever leaves it
	// afterwards is then found under its new name.
	if i := slices.Index(names, Current); i >= 0 {
		names = slices.Concat([]string{Current}, names[:i], names[i+1:])
	}
	for _, name := range names {
		snap, err := s.snapshot(name)
		if err != nil {
			return segments, err
		}
		for _, seg := range snap {
			if seg.last > 0 && seg.last >= after.position>>indexBits {
				segments = append(segments, seg)
			} else {
				seg.close()
			}
		}
	}
	slices.SortStableFunc(segments, func(a, b *segmentFile) int { return cmp.Compare(a.first, b.first) })
	return segments, nil
}
