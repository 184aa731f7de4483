package query

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	str2duration "github.com/xhit/go-str2duration/v2"
)

// TimeLayout is how reports print a time, in the local zone. [ParseWindow]
// reads it back.
const TimeLayout = time.DateTime

// ParseWindow reads the two ends of a window; an empty one stays zero. Each is
// an age (15m, 2d), a time of day (03:12), a date with or without a time
// (2026-12-25 03:12, yesterday 03:12), RFC 3339, @SECONDS or "now". Times
// without a zone are in now's.
//
// A time of day means its latest occurrence, except that an until which follows
// a since on the clock or the calendar is its first occurrence after that.
func ParseWindow(since, until string, now time.Time) (from, to time.Time, err error) {
	from, fromForm, err := parseTime(since, now)
	if err != nil {
		return time.Time{}, time.Time{}, fmt.Errorf("since %w", err)
	}
	to, toForm, err := parseTime(until, now)
	if err != nil {
		return time.Time{}, time.Time{}, fmt.Errorf("until %w", err)
	}
	if from.IsZero() || to.IsZero() {
		return from, to, nil
	}
	if toForm == timeOfDay && (fromForm != age || !to.After(from)) {
		if to = onDay(to, from.In(now.Location())); to.Before(from) {
			to = to.AddDate(0, 0, 1)
		}
	}
	if !to.After(from) {
		return time.Time{}, time.Time{}, fmt.Errorf("the window is empty: since (%s) is not before until (%s)", from.Format(TimeLayout), to.Format(TimeLayout))
	}
	return from, to, nil
}

type timeForm int

const (
	absolute timeForm = iota
	age
	timeOfDay
)

var (
	clockLayouts = []string{"15:04", "15:04:05", "3:04PM", "3:04 PM", "3:04:05PM", "3:04:05 PM", "3PM", "3 PM"}
	dateLayouts  = []string{"2006-1-2", "2006/1/2"}
	zoneLayouts  = []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700"}
	// longUnits shortens the units that people spell out, longest first.
	longUnits = strings.NewReplacer(" ", "", "seconds", "s", "second", "s", "secs", "s", "sec", "s", "minutes", "m", "minute", "m", "mins", "m", "min", "m",
		"hours", "h", "hour", "h", "hrs", "h", "hr", "h", "days", "d", "day", "d", "weeks", "w", "week", "w")
)

// ParseDuration reads a length of time such as 90s, 1h30m, 2d or "5 minutes".
func ParseDuration(text string) (time.Duration, error) {
	return str2duration.ParseDuration(longUnits.Replace(strings.ToLower(text)))
}

func parseTime(typed string, now time.Time) (time.Time, timeForm, error) {
	text := strings.ToUpper(strings.Join(strings.Fields(typed), " "))
	zone := now.Location()
	switch text {
	case "":
		return time.Time{}, absolute, nil
	case "NOW":
		return now, age, nil
	}
	if seconds, err := strconv.ParseInt(strings.TrimPrefix(text, "@"), 10, 40); err == nil && (text[0] == '@' || len(text) == 10) {
		return time.Unix(seconds, 0).In(zone), absolute, nil
	}
	if d, err := ParseDuration(strings.TrimPrefix(strings.TrimSuffix(text, " AGO"), "-")); err == nil && d >= 0 {
		return now.Add(-d), age, nil
	}
	for _, clock := range clockLayouts {
		if t, err := time.Parse(clock, text); err == nil {
			if t = onDay(t, now); t.After(now) {
				t = t.AddDate(0, 0, -1)
			}
			return t, timeOfDay, nil
		}
	}
	text = strings.NewReplacer("TODAY", now.Format(time.DateOnly), "YESTERDAY", now.AddDate(0, 0, -1).Format(time.DateOnly), " UTC", "Z", " GMT", "Z").Replace(text)
	text = strings.Replace(text, "T", " ", 1)
	for _, date := range dateLayouts {
		if t, err := time.ParseInLocation(date, text, zone); err == nil {
			return t, absolute, nil
		}
		for _, clock := range clockLayouts {
			for _, offset := range zoneLayouts {
				if t, err := time.ParseInLocation(date+" "+clock+offset, text, zone); err == nil {
					return t.In(zone), absolute, nil
				}
			}
		}
	}
	return time.Time{}, absolute, fmt.Errorf("%q is not a time: give an age with its unit (15m, 2d), a time of day (03:12), a date with the year first (2026-12-25 03:12) or RFC 3339", typed)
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

// Length spells a duration briefly: 90s is 1m30s, and 24h is 1d.
func Length(d time.Duration) string { return str2duration.String(d) }
