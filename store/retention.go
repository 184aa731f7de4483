package store

import (
	"errors"
	"math"
	"slices"
	"time"

	"oprof/store/sessiondir"
)

const (
	day = 24 * time.Hour
	// Slices are a second wide for a day, and a minute wide for a week.
	secondsKept = day
	minutesKept = 7 * day
	// When space is short, the seconds of the last hours go after all minutes.
	secondsSpared = 6 * time.Hour
	// mergeFanIn is how many small segments may wait to be merged. Merging at
	// every chance would rewrite a growing segment over and over.
	mergeFanIn = 8
)

// mergedSpan is the most time that a merged segment covers. A segment ages as
// a whole, so this is also how late a roll-up or a removal can be.
func mergedSpan(width int64, policy Policy) int64 {
	span := 2 * time.Hour
	if width >= tenMinuteWidth {
		span = 2 * day
	} else if width > secondWidth {
		span = day
	}
	if policy.MaxAge > 0 {
		span = min(span, policy.MaxAge/4)
	}
	return int64(span / time.Second)
}

// span returns the time that a segment covers, and its finest width.
func (s *segmentFile) span() (start, end, width int64) {
	start, end, width = math.MaxInt64, math.MinInt64, math.MaxInt64
	for _, p := range s.parts {
		start, end, width = min(start, p.Start), max(end, p.End), min(width, p.Width)
	}
	return start, end, width
}

func (s *segmentFile) removable() bool { return s.file != nil && !s.untouchable() }

func (s *segmentFile) rewritable() bool { return s.fault == nil && len(s.parts) > 0 }

// merge joins runs of small neighbours, which then share their dictionaries.
// Unless eager, it leaves a short run that can still grow.
func (s *sessionEditor) merge(policy Policy, eager bool) error {
	for i := 0; i < len(s.segments); i++ {
		run := mergeable(s.segments[i:], policy)
		if len(run) < 2 {
			continue
		}
		if !eager && len(run) < mergeFanIn && growing(run, s.segments[i+len(run):]) {
			i += len(run) - 1
		} else if err := s.rewrite(run, 0); err != nil {
			return err
		}
	}
	return nil
}

// mergeable returns the longest run at the front that fits in one segment.
func mergeable(segments []*segmentFile, policy Policy) []*segmentFile {
	room := int64(maxSegmentBytes)
	if policy.MaxSize > 0 {
		room = min(room, policy.MaxSize/4)
	}
	first := segments[0]
	start, end, width := first.span()
	// Rewriting a large segment to add a little is not worth its cost.
	largest := room * 3 / 4
	for i, seg := range segments {
		s, e, w := seg.span()
		start, end = min(start, s), max(end, e)
		room -= seg.size()
		if !seg.rewritable() || !seg.sealed() || w != width || room < 0 || seg.size() > largest ||
			end-start > mergedSpan(width, policy) || !sameAccess(first, seg) {
			return segments[:i]
		}
	}
	return segments
}

// growing reports whether what follows a run may yet join it, once it is
// written or rolled up.
func growing(run, rest []*segmentFile) bool {
	if len(rest) == 0 {
		return true
	}
	_, _, width := run[0].span()
	_, _, next := rest[0].span()
	return next < width
}

func sameAccess(a, b *segmentFile) bool {
	x, y := sessiondir.Stat(a.info), sessiondir.Stat(b.info)
	return x.Uid == y.Uid && x.Gid == y.Gid && x.Mode == y.Mode
}

// retain holds the session to the policy. A step that fails does
// not stop the later ones, which may free the space that it lacked.
func (s *sessionEditor) retain(policy Policy) error {
	clock := s.readClock(policy.Now)
	errs := []error{s.expire(clock, policy.MaxAge)}
	for _, step := range []struct {
		age   time.Duration
		width int64
	}{{minutesKept, tenMinuteWidth}, {secondsKept, minuteWidth}} {
		errs = append(errs, s.rollUp(clock, step.age, step.width, func() bool { return true }))
	}
	errs = append(errs, s.merge(policy, false))
	if policy.MaxSize > 0 {
		errs = append(errs, s.shrink(clock, policy))
	}
	return errors.Join(errs...)
}

func (s *sessionEditor) expire(clock *clock, maxAge time.Duration) error {
	for _, seg := range slices.Clone(s.segments) {
		if maxAge > 0 && seg.removable() && clock.age(seg) > maxAge {
			if err := s.drop(seg); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *sessionEditor) drop(seg *segmentFile) error {
	if s.moved() {
		return errMoved
	}
	return s.remove(seg)
}

// rollUp widens the slices of segments of at least an age, oldest first, for
// as long as that is needed.
func (s *sessionEditor) rollUp(clock *clock, age time.Duration, width int64, needed func() bool) error {
	for _, seg := range slices.Clone(s.segments) {
		_, _, finest := seg.span()
		if seg.rewritable() && finest < width && clock.age(seg) >= age && needed() {
			if err := s.rewrite([]*segmentFile{seg}, width); err != nil {
				return err
			}
		}
	}
	return nil
}

// closedSize returns the size of the closed segments that retention may touch.
func (s *sessionEditor) closedSize() (size int64) {
	for _, seg := range s.segments {
		if seg.removable() {
			size += seg.size()
		}
	}
	return size
}

// overBudget reports whether the closed segments leave too little for the open
// one, which may grow to its limit before the next run.
func (s *sessionEditor) overBudget(policy Policy) bool {
	var open int64
	for _, seg := range s.open {
		open += seg.size()
	}
	open = max(open, min(openSegmentBytes(policy.MaxSize), policy.MaxSize/4))
	return policy.MaxSize > 0 && s.closedSize() > policy.MaxSize-open
}

// compact seals segments without names, which makes them smaller, for as long
// as that is needed.
func (s *sessionEditor) compact(needed func() bool) error {
	for _, seg := range slices.Clone(s.segments) {
		if !seg.sealed() && seg.fault == nil && needed() {
			if err := s.rewrite([]*segmentFile{seg}, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

// shrink gives up detail until the session fits, and only then the oldest data.
func (s *sessionEditor) shrink(clock *clock, policy Policy) error {
	over := func() bool { return s.overBudget(policy) }
	merge := func() error {
		if !over() {
			return nil
		}
		return s.merge(policy, true)
	}
	const anyAge = math.MinInt64
	err := errors.Join(
		s.compact(over),
		s.rollUp(clock, secondsSpared, minuteWidth, over), merge(),
		s.rollUp(clock, secondsSpared, tenMinuteWidth, over), merge(),
		s.rollUp(clock, anyAge, minuteWidth, over), merge(),
		s.rollUp(clock, anyAge, tenMinuteWidth, over), merge(),
	)
	if err != nil && !sessiondir.IsDiskFull(err) {
		return err // it may pass, and must not cost history
	}
	return errors.Join(err, s.removeOldest(policy))
}

// removeOldest removes segments until the session fits. The newest stays, even
// if it alone is too large.
func (s *sessionEditor) removeOldest(policy Policy) error {
	for _, seg := range slices.Clone(s.segments[:max(len(s.segments)-1, 0)]) {
		if seg.removable() && s.overBudget(policy) {
			s.log.Info("removing the oldest segment to stay within the size limit", "path", seg.path)
			if err := s.drop(seg); err != nil {
				return err
			}
		}
	}
	return nil
}
