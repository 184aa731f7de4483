package query

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"oprof/internal/units"
)

// TimeLayout is how reports print a time, in the local zone. [ParseWindow]
// reads it back.
const TimeLayout = time.DateTime

// ParseWindow reads the two ends of a window; an empty one stays zero. Each is
// an age (15m, 2d), a time of day (03:12), a date with or without a time
// (2026-12-25 03:12, yesterday 03:12), RFC 3339, @SECONDS or "now". until may
// also be a length that counts from since (+12s). Times without a zone are in
// now's.
//
// A time of day means its latest occurrence, except that an until which follows
// a since on the clock or the calendar is its first occurrence after that.
func ParseWindow(since, until string, now time.Time) (from, to time.Time, err error) {
	start, err := parseTime(since, now)
	if err != nil {
		return from, to, fmt.Errorf("since %w", err)
	}
	end, err := parseTime(until, now)
	if err != nil {
		return from, to, fmt.Errorf("until %w", err)
	}
	switch {
	case start.form == length:
		return from, to, fmt.Errorf("since %q cannot begin with +, which counts forwards from since; "+
			"leave the + out for an age", since)
	case end.form == length && start.IsZero():
		return from, to, fmt.Errorf("until %q counts from since, which is not given; leave the + out for an age", until)
	case end.form == length:
		end.Time = start.Add(end.length)
	case start.IsZero() || end.IsZero():
		return start.Time, end.Time, nil
	case end.form == timeOfDay && (start.form != age || !end.After(start.Time)):
		end.Time = nextOccurrence(end.Time, start.In(now.Location()), now)
	}
	if !end.After(start.Time) {
		return from, to, fmt.Errorf("the window is empty: since (%s) is not before until (%s); "+
			"swap them, or give both with their dates", start.Format(TimeLayout), end.Format(TimeLayout))
	}
	return start.Time, end.Time, nil
}

// nextOccurrence returns clock's time of day on since's date or, if that is before
// since and the window makes sense as a night, on the next. Two times that were
// swapped would otherwise select nearly a day.
func nextOccurrence(clock, since, now time.Time) time.Time {
	const (
		longestNight        = 18 * time.Hour
		longestUnendedNight = 12 * time.Hour
	)
	sameDay := onDay(clock, since)
	nextDay := sameDay.AddDate(0, 0, 1)
	longest := longestNight
	if nextDay.After(now) {
		longest = longestUnendedNight
	}
	if sameDay.Before(since) && nextDay.Sub(since) <= longest {
		return nextDay
	}
	return sameDay
}

// bound is one end of a window, as it was written.
type bound struct {
	time.Time
	form   timeForm
	length time.Duration // for that form, which has no Time
}

type timeForm int

const (
	absolute timeForm = iota
	age
	timeOfDay
	length
)

var (
	clockLayouts = []string{"15:04", "15:04:05", "3:04PM", "3:04 PM", "3:04:05PM", "3:04:05 PM", "3PM", "3 PM"}
	dateLayouts  = []string{"2006-1-2", "2006/1/2"}
	zoneLayouts  = []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700"}
)

func parseTime(typed string, now time.Time) (bound, error) {
	spaced := strings.Join(strings.Fields(unquoted(typed)), " ")
	text := strings.ToUpper(spaced)
	switch text {
	case "":
		return bound{}, nil
	case "NOW":
		return bound{Time: now, form: age}, nil
	}
	seconds, err := strconv.ParseInt(strings.TrimPrefix(text, "@"), 10, 40)
	isNumber := err == nil
	if isNumber && (text[0] == '@' || len(text) == 10 && text[0] != '+') {
		return bound{Time: time.Unix(seconds, 0).In(now.Location())}, nil
	}
	if t, ok := parseClock(text, now); ok {
		return bound{Time: t, form: timeOfDay}, nil
	}
	if t, ok := parseDate(text, now); ok {
		return bound{Time: t}, nil
	}
	b, err := parseRelative(spaced, now)
	if errors.Is(err, units.ErrNotDuration) || err != nil && isNumber {
		err = errors.New("give an age with its unit (15m, 2d), a time of day (03:12), " +
			"a date with the year first (2026-12-25 03:12) or RFC 3339")
	}
	if err != nil {
		return bound{}, fmt.Errorf("%q is not a time: %w", typed, err)
	}
	return b, nil
}

// parseRelative reads 15m, -15m, "15 minutes ago" or +15m.
func parseRelative(text string, now time.Time) (bound, error) {
	if rest, ok := strings.CutPrefix(text, "+"); ok {
		d, err := units.ParseAge(rest)
		return bound{form: length, length: d}, err
	}
	const ago = " ago"
	if n := len(text) - len(ago); n > 0 && strings.EqualFold(text[n:], ago) {
		text = text[:n]
	}
	d, err := units.ParseAge(strings.TrimPrefix(text, "-"))
	return bound{Time: now.Add(-d), form: age}, err
}

// parseClock returns the latest occurrence of a time of day, given in upper case.
func parseClock(text string, now time.Time) (time.Time, bool) {
	for _, layout := range clockLayouts {
		clock, err := time.Parse(layout, text)
		if err != nil {
			continue
		}
		t := onDay(clock, now)
		if t.After(now) {
			t = t.AddDate(0, 0, -1)
		}
		return t, true
	}
	return time.Time{}, false
}

// parseDate reads a date, with or without a time and zone, given in upper case.
func parseDate(text string, now time.Time) (time.Time, bool) {
	today, yesterday := now.Format(time.DateOnly), now.AddDate(0, 0, -1).Format(time.DateOnly)
	text = strings.NewReplacer("TODAY", today, "YESTERDAY", yesterday, " UTC", "Z", " GMT", "Z").Replace(text)
	text = strings.Replace(text, "T", " ", 1)
	for _, date := range dateLayouts {
		layouts := []string{date}
		for _, clock := range clockLayouts {
			for _, offset := range zoneLayouts {
				layouts = append(layouts, date+" "+clock+offset)
			}
		}
		for _, layout := range layouts {
			if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
				return t.In(now.Location()), true
			}
		}
	}
	return time.Time{}, false
}

// onDay returns clock's time of day on day's date, in day's zone.
func onDay(clock, day time.Time) time.Time {
	return time.Date(day.Year(), day.Month(), day.Day(), clock.Hour(), clock.Minute(), clock.Second(), 0, day.Location())
}

// Span describes a stretch of time, giving the date once where it can.
func Span(start, end time.Time) string {
	start, end = start.Local(), end.Local()
	if start.Format(time.DateOnly) == end.Format(time.DateOnly) {
		return start.Format(TimeLayout) + " to " + end.Format(time.TimeOnly)
	}
	return start.Format(TimeLayout) + " to " + end.Format(TimeLayout)
}

// FormatObserved spells a time that was sampled, with a fraction only if it is short.
func FormatObserved(d time.Duration) string {
	if d < time.Minute {
		return d.Round(10 * time.Millisecond).String()
	}
	return units.FormatDuration(d.Round(time.Second))
}
