package units

import (
	"errors"
	"strings"
	"testing"
	"time"
)

// checkSpellings checks that each spelling parses to its value, and that each
// refused one gets an error that holds the given advice.
func checkSpellings[T comparable](t *testing.T, parse func(string) (T, error), good map[T][]string, refused map[string]string) {
	t.Helper()
	for want, spellings := range good {
		for _, text := range spellings {
			if got, err := parse(text); got != want || err != nil {
				t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
			}
		}
	}
	for text, advice := range refused {
		if got, err := parse(text); err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("%q gives %v, %v; want an error with %q", text, got, err, advice)
		}
	}
}

func TestSizes(t *testing.T) {
	checkSpellings(t, ParseSize, map[int64][]string{
		1 << 30:     {"1GiB", "1G", "1g", "1 GiB", "1\u00a0GiB", "1Gi", "1024M", "1,024 MiB", "1 024 MiB", "1073741824", " 1gib "},
		3 << 29:     {"1.5G", "1.50G"},
		500_000_000: {"500MB", "500 mb", "0.5GB", "0.500GB"},
		0:           {"0"},
	}, map[string]string{
		"1,5G": "comma", "0,500G": "comma", "1.000MB": "1000 for thousands", "1.024 MiB": "1024 for thousands",
		"-1G": "500MiB", "lots": "500MiB", "": "500MiB", "G": "500MiB", "99EiB": "500MiB", "10%": "500MiB",
	})
}

func TestCounts(t *testing.T) {
	checkSpellings(t, ParseCount, map[uint64][]string{
		20000:     {"20000", "20,000", "20 000", "20\u202f000", "20'000", "20_000", "20k", "20 K", "2e4", "0x4E20", "020000", "20000.0"},
		1_500_000: {"1.5M", "1,500,000"},
	}, map[string]string{
		"1.000": "1000 for thousands", "1.000.000": "1000000 for thousands", "1,5k": "comma", "9 9": "space", "1,0000": "comma",
		"99.5": "whole", "-1": "whole", "inf": "whole", "nan": "whole", "1e30": "whole", "0xg": "whole",
	})
}

func TestDurations(t *testing.T) {
	checkSpellings(t, ParseDuration, map[time.Duration][]string{
		0:                     {"0", "0s"},
		10 * time.Millisecond: {"10ms", "10 MS", "0.01", "10 milliseconds", "10msec", "10,000us", "10000µs"},
		10 * time.Second:      {"10s", "10", "10 sec", "10 seconds", "10S", "10.000s"},
		90 * time.Second:      {"1m30s", "1M30S"},
		90 * time.Minute:      {"1h30m", "1.5h", "90min", "90 MINUTES", "1 hour 30 mins", "1 hour, 30 minutes", "1H30M"},
		14 * 24 * time.Hour:   {"14d", "14D", "14 days", "2w", "2 Weeks", "336hrs"},
	}, map[string]string{
		"1M": "minutes or months", "1M2d": "minutes or months", "1M 12h": "minutes or months", "6 months": "days", "1y": "days",
		"1,5h": "comma", "-5s": "10s", "+5s": "10s", "": "10s", "1h30": "10s", "99999999w": "10s", "1.000d": "1000 for thousands",
	})
	checkSpellings(t, ParsePositiveDuration, map[time.Duration][]string{time.Minute: {"60"}}, map[string]string{"0": "above zero"})
	checkSpellings(t, ParseAge, map[time.Duration][]string{time.Minute: {"60 s"}, 0: {"0"}}, map[string]string{"60": "unit"})
}

func TestTimesAreNotDurations(t *testing.T) {
	for _, text := range []string{"03:12", "3pm", "3 AM", "2026-12-25", "yesterday"} {
		if _, err := ParseDuration(text); !errors.Is(err, ErrNotDuration) {
			t.Errorf("%q gives %v", text, err)
		}
	}
}

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		pattern, s string
		want       bool
	}{
		{"lib*", "libc.so.6", true},
		{"*/bin/?s", "/usr/bin/ls", true},
		{"[kernel]", "[kernel]", true},
		{"[kernel]", "k", false},
		{"cc[12]", "cc1", true},
		{"operator[", "operator[", true},
		{"ls", "lsof", false},
	} {
		if got := Match(c.pattern, c.s); got != c.want {
			t.Errorf("Match(%q, %q) = %v", c.pattern, c.s, got)
		}
	}
}

func FuzzValues(f *testing.F) {
	for _, seed := range []string{"1h30m", "1,024 MiB", "2e4", "a*[b\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := ParseDuration(text); err == nil {
			if again, err := ParseDuration(FormatDuration(d)); d < 0 || again != d || err != nil {
				t.Errorf("%q is %v, which is read back as %v, %v", text, d, again, err)
			}
		}
		if n, err := ParseSize(text); err == nil && n < 0 {
			t.Errorf("%q is %d bytes", text, n)
		}
		if n, err := ParseCount(text); err == nil && int64(n) < 0 {
			t.Errorf("%q counts %d", text, n)
		}
		if !Match(QuotePattern(text), text) {
			t.Errorf("%q does not match %q", QuotePattern(text), text)
		}
	})
}
