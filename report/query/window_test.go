package query

import (
	"strings"
	"testing"
	"time"
)

var (
	zone = time.FixedZone("CET", 3600)
	now  = time.Date(2026, 12, 25, 9, 30, 0, 0, zone)
)

func spell(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.In(zone).Format(time.DateTime)
}

func TestSpellingsOfOneTimeAgree(t *testing.T) {
	for want, spellings := range map[string][]string{
		"2026-12-25 03:12:00": {
			"03:12", "3:12", "03:12:00", "3:12am", "3:12 AM", " 03:12\r\n", "today 03:12", "2026-12-25 03:12", "2026-12-25  3:12", "2026/12/25 03:12",
			"2026-12-25T03:12", "2026-12-25t03:12:00", "2026-12-25T03:12:00+01:00", "2026-12-25T02:12:00Z", "2026-12-25t02:12:00.000z",
			"2026-12-25 02:12 UTC", "2026-12-25 04:12:00 +0200", "2026-12-25 03:12:00+01", "@1798164720", "1798164720", "6h18m",
		},
		"2026-12-25 09:15:00": {"15m", "15MIN", "15min", "15 minutes", "15 minutes ago", "-15m", "900s", "0.25h"},
		"2026-12-24 23:00:00": {"23:00", "11pm", "Yesterday 23:00"},
		"2026-12-23 09:30:00": {"2d", "2 days ago", "48h"},
		"2026-12-24 00:00:00": {"2026-12-24", "yesterday"},
		"2026-12-25 09:30:00": {"now"},
	} {
		for _, text := range spellings {
			if got, _, err := ParseWindow(text, "", now); err != nil || spell(got) != want {
				t.Errorf("%q is %s, %v; want %s", text, spell(got), err, want)
			}
		}
	}
}

func TestUntilFollowsSince(t *testing.T) {
	for _, c := range []struct{ since, until, from, to string }{
		{"09:00", "10:00", "2026-12-25 09:00:00", "2026-12-25 10:00:00"},
		{"23:50", "00:10", "2026-12-24 23:50:00", "2026-12-25 00:10:00"},
		{"22:00", "23:00", "2026-12-24 22:00:00", "2026-12-24 23:00:00"},
		{"2026-12-20 03:00", "03:15", "2026-12-20 03:00:00", "2026-12-20 03:15:00"},
		{"3d", "03:15", "2026-12-22 09:30:00", "2026-12-25 03:15:00"},
		{"15m", "09:45", "2026-12-25 09:15:00", "2026-12-25 09:45:00"},
		{"", "10:00", "", "2026-12-24 10:00:00"},
		{"17:00", "09:00", "2026-12-24 17:00:00", "2026-12-25 09:00:00"},
		{"09:14:08", "+12s", "2026-12-25 09:14:08", "2026-12-25 09:14:20"},
		{"2d", "+ 1 hour", "2026-12-23 09:30:00", "2026-12-23 10:30:00"},
	} {
		from, to, err := ParseWindow(c.since, c.until, now)
		if err != nil || spell(from) != c.from || spell(to) != c.to {
			t.Errorf("%+v: got %s to %s, %v", c, spell(from), spell(to), err)
		}
	}
}

func TestAmbiguousTimesAreRefused(t *testing.T) {
	for _, c := range []struct{ since, until, want string }{
		{"15", "", "with its unit"},
		{"01/02/2026", "", "year first"},
		{"", "25:00", `until "25:00"`},
		{"2026-02-30", "", "not a time"},
		{"2026-12-25 03:12 CST", "", "not a time"},
		{"5m", "10m", "window is empty"},
		{"03:12", "03:12", "window is empty"},
		{"09:10", "09:00", "swap them"},
		{"23:00", "22:00", "swap them"},
		{"10:00", "09:00", "swap them"},
		{"15m", "09:00", "swap them"},
		{"2026-12-20 03:15", "03:00", "swap them"},
		{"1M", "", "ambiguous"},
		{"2d", "+1M", "ambiguous"},
		{"3 months ago", "", "write days"},
		{"+5m", "", "cannot begin with +"},
		{"", "+5m", "counts from since"},
		{"5m", "+12", "with its unit"},
	} {
		if _, _, err := ParseWindow(c.since, c.until, now); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
