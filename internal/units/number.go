// Package units reads the values that people type: durations, sizes, counts, paths
// and glob patterns. Every flag, setting, selector and URL parameter goes through
// it, so a spelling means the same everywhere. What could mean two things is
// refused, with an error that says what to write and leaves it to the caller to
// name the flag and the value.
package units

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// ParseSize reads a number of bytes: 500MiB, 1.5 GiB, 2G. A unit of one letter
// is binary, as it is for du and systemd; "GB" is decimal.
func ParseSize(text string) (int64, error) {
	text, err := plainNumber(text)
	if err != nil {
		return 0, err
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

var (
	errCount  = errors.New("write a whole number such as 1000 or 20k")
	exponents = strings.NewReplacer(" k", "e3", " m", "e6", " g", "e9", "k", "e3", "m", "e6", "g", "e9")
)

// ParseCount reads a whole number: 20000, 20,000, 20k, 2e4 or 0x4e20.
func ParseCount(text string) (uint64, error) {
	text, err := plainNumber(text)
	if err != nil {
		return 0, err
	}
	if strings.HasPrefix(text, "0x") {
		n, err := strconv.ParseUint(text, 0, 63)
		if err != nil {
			return 0, errCount
		}
		return n, nil
	}
	n, err := strconv.ParseFloat(exponents.Replace(text), 64)
	if err != nil || n < 0 || n > 1<<53 || n != math.Trunc(n) {
		return 0, errCount
	}
	return uint64(n), nil
}

var (
	// groupedDigits matches all of a number that has separators in it.
	groupedDigits = regexp.MustCompile(`[0-9.]+([,_'’ ][0-9.]+)+`)
	thousands     = regexp.MustCompile(`^[1-9][0-9]{0,2}([,_'’ ][0-9]{3})+(\.[0-9]+)?$`)
	separators    = strings.NewReplacer(",", "", "_", "", "'", "", "’", "", " ", "")
	// dottedThousands is a fraction in English, and a whole number in most of Europe.
	dottedThousands = regexp.MustCompile(`^([1-9][0-9]{0,2}(\.[0-9]{3})+)([^0-9]|$)`)
)

// plainNumber returns a size or a count in lower case, without the separators
// between its thousands.
func plainNumber(text string) (string, error) {
	text = strings.ToLower(singleSpaced(text))
	if err := checkPoint(text); err != nil {
		return "", err
	}
	return ungrouped(text)
}

// checkPoint refuses a number such as 1.000 at the start of text.
func checkPoint(text string) error {
	m := dottedThousands.FindStringSubmatch(text)
	if m == nil {
		return nil
	}
	return fmt.Errorf("%s is ambiguous: the point could separate thousands or a fraction; "+
		"write %s for thousands, or the fraction with fewer or more decimals", m[1], strings.ReplaceAll(m[1], ".", ""))
}

// singleSpaced trims text and turns each run of white space, of any kind, into one space.
func singleSpaced(text string) string { return strings.Join(strings.Fields(text), " ") }

// ungrouped removes the separators between thousands. It refuses a separator
// anywhere else, as it may be a decimal comma.
func ungrouped(text string) (string, error) {
	for _, number := range groupedDigits.FindAllString(text, -1) {
		if !thousands.MatchString(number) {
			return "", errors.New("a comma or a space can only separate thousands; " +
				"write a fraction with a point, as in 1.5")
		}
	}
	return groupedDigits.ReplaceAllStringFunc(text, separators.Replace), nil
}
