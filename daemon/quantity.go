package daemon

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/xhit/go-str2duration/v2"
)

// parseSize reads bytes. A unit of one letter is binary, as it is for du and
// systemd; "GB" is decimal.
func parseSize(text string) (int64, error) {
	text, ok := ungrouped(strings.ToLower(text))
	if !ok {
		return 0, errComma
	}
	if last := len(text) - 1; last > 0 && strings.ContainsRune("kmgt", rune(text[last])) {
		text += "ib"
	}
	n, err := humanize.ParseBytes(text)
	if err != nil || n > math.MaxInt64 {
		return 0, errors.New("write a size such as 500MiB or 2G")
	}
	return int64(n), nil
}

// parseCount reads a whole number: 20000, 20,000, 20k, 2e4 or 0x4e20.
func parseCount(text string) (uint64, error) {
	text, ok := ungrouped(strings.ToLower(text))
	if !ok {
		return 0, errComma
	}
	errCount := errors.New("write a whole number such as 1000 or 20k")
	if strings.HasPrefix(text, "0x") {
		n, err := strconv.ParseUint(text, 0, 63)
		if err != nil {
			return 0, errCount
		}
		return n, nil
	}
	exponent := strings.NewReplacer("k", "e3", "m", "e6", "g", "e9", " ", "")
	n, err := strconv.ParseFloat(exponent.Replace(text), 64)
	if err != nil || n < 0 || n > 1<<53 || n != math.Trunc(n) {
		return 0, errCount
	}
	return uint64(n), nil
}

var errComma = errors.New("a comma can only separate thousands; write a fraction with a point, as in 1.5")

// ungrouped removes the commas between thousands. It refuses any other comma,
// which may be a decimal one.
func ungrouped(text string) (string, bool) {
	groups := strings.Split(strings.TrimSpace(text), ",")
	for _, group := range groups[1:] {
		if len(group)-len(strings.TrimLeft(group, "0123456789")) != 3 {
			return "", false
		}
	}
	return strings.Join(groups, ""), true
}

// ParseDuration reads a positive length of time as settings take it: 10ms,
// 1h30m, 1.5h, "30 days", 2w. A bare number is seconds.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.Join(strings.Fields(text), "")
	if isNumber(text) {
		text += "s"
	}
	lower := strings.ToLower(text)
	if strings.Contains(lower, "mo") || strings.Contains(lower, "y") && !strings.Contains(lower, "day") {
		return 0, errors.New("months and years vary in length; write days, as in 90d")
	}
	if strings.HasSuffix(text, "M") && !strings.Contains(lower, "h") {
		return 0, errors.New("an M could be minutes or months; write min, or days as in 90d")
	}
	var spellings []string
	for _, unit := range [][]string{
		{"ms", "millisecond", "msec"}, {"s", "second", "sec"}, {"m", "minute", "min"},
		{"h", "hour", "hr"}, {"d", "day"}, {"w", "week"},
	} {
		for _, word := range unit[1:] {
			spellings = append(spellings, word+"s", unit[0], word, unit[0])
		}
	}
	d, err := str2duration.ParseDuration(strings.NewReplacer(spellings...).Replace(lower))
	if err != nil || d <= 0 {
		return 0, errors.New("write a length of time above zero, such as 500ms, 10s, 1h30m or 30d")
	}
	return d, nil
}

func isNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789. ") == "" }
