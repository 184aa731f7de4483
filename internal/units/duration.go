package units

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/xhit/go-str2duration/v2"
)

// ErrNotDuration is the error for text that does not have the form of a duration.
// Other errors say why a number or its unit is ambiguous.
var ErrNotDuration = errors.New("write a length of time such as 500ms, 10s, 1h30m or 30d")

var (
	bareNumber    = regexp.MustCompile(`^[0-9.]+$`)
	durationTerm  = regexp.MustCompile(`([0-9.]+) ?(\pL+)`)
	wholeDuration = regexp.MustCompile(`^(` + durationTerm.String() + `,? ?)+$`)
)

// timeUnits lists the spellings of each unit, in lower case. The first is str2duration's.
var timeUnits = [][]string{
	{"ns", "nsec", "nsecs", "nanosecond", "nanoseconds"},
	{"us", "µs", "μs", "usec", "usecs", "microsecond", "microseconds"},
	{"ms", "msec", "msecs", "millisecond", "milliseconds"},
	{"s", "sec", "secs", "second", "seconds"},
	{"m", "min", "mins", "minute", "minutes"},
	{"h", "hr", "hrs", "hour", "hours"},
	{"d", "day", "days"},
	{"w", "wk", "wks", "week", "weeks"},
}

var calendarUnits = []string{"mo", "mos", "mon", "month", "months", "y", "yr", "yrs", "year", "years"}

// ParseDuration reads a length of time, which may be zero: 10ms, 1h30m, 1.5h,
// "30 days", 2w. A bare number is seconds. Pass the text in the case in which it
// was typed, since 1m is a minute and 1M is refused.
func ParseDuration(text string) (time.Duration, error) {
	text, err := ungrouped(singleSpaced(text))
	if err != nil {
		return 0, err
	}
	if bareNumber.MatchString(text) {
		text += "s"
	}
	if !wholeDuration.MatchString(text) {
		return 0, ErrNotDuration
	}
	var canonical strings.Builder
	for _, term := range durationTerm.FindAllStringSubmatch(text, -1) {
		number, unit := term[1], strings.ToLower(term[2])
		i := slices.IndexFunc(timeUnits, func(spellings []string) bool { return slices.Contains(spellings, unit) })
		switch {
		case slices.Contains(calendarUnits, unit):
			return 0, errors.New("months and years vary in length; write days, as in 90d")
		case term[2] == "M" && !minutesByPlace.MatchString(text):
			return 0, errors.New("an M is ambiguous: it could be minutes or months; write min, or days as in 90d")
		case i < 0:
			return 0, ErrNotDuration
		}
		unit = timeUnits[i][0]
		// Three decimals are usual for seconds and their parts, as in 1.250s.
		if err := checkPoint(number); err != nil && !strings.HasSuffix(unit, "s") {
			return 0, err
		}
		canonical.WriteString(number + unit)
	}
	d, err := str2duration.ParseDuration(canonical.String())
	if err != nil {
		return 0, ErrNotDuration
	}
	return d, nil
}

// minutesByPlace matches an M that follows hours or precedes seconds, as in 1H30M.
var minutesByPlace = regexp.MustCompile(`[hH] ?[0-9.]+ ?M|M ?[0-9.]+ ?[sS]`)

// ParsePositiveDuration is [ParseDuration] for what cannot be zero.
func ParsePositiveDuration(text string) (time.Duration, error) {
	d, err := ParseDuration(text)
	if err == nil && d == 0 {
		return 0, errors.New("write a length of time above zero, such as 500ms, 10s, 1h30m or 30d")
	}
	return d, err
}

// ParseAge is [ParseDuration] for how far back something lies. There a bare
// number other than 0 is refused: it is as likely to mean days or minutes.
func ParseAge(text string) (time.Duration, error) {
	d, err := ParseDuration(text)
	if err == nil && d != 0 && !durationTerm.MatchString(singleSpaced(text)) {
		return 0, errors.New("give a unit, as in 15m, 12h or 30d")
	}
	return d, err
}

// FormatDuration spells a duration briefly, as [ParseDuration] reads it: 90s is
// 1m30s, and 24h is 1d.
func FormatDuration(d time.Duration) string { return str2duration.String(d) }
