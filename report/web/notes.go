package web

import (
	"regexp"
	"time"

	"oprof/report/query"
)

// localTimes finds a time as reports print it, or a span of [query.Span] within one day.
var localTimes = regexp.MustCompile(`(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d)(?: to (\d\d:\d\d:\d\d))?`)

// pageNote spells a note's times in UTC, which the page turns into its reader's
// zone. That may be neither the server's nor, for a file, known yet.
func pageNote(note string) string {
	return localTimes.ReplaceAllStringFunc(note, func(text string) string {
		parts := localTimes.FindStringSubmatch(text)
		inUTC := func(clock string) string {
			t, err := time.ParseInLocation(query.TimeLayout, parts[1]+" "+clock, time.Local)
			if err != nil {
				return parts[1] + " " + clock
			}
			return t.UTC().Format(time.RFC3339)
		}
		if parts[3] == "" {
			return inUTC(parts[2])
		}
		return inUTC(parts[2]) + " to " + inUTC(parts[3])
	})
}

func pageNotes(notes []string) []string {
	out := make([]string, len(notes))
	for i, note := range notes {
		out[i] = pageNote(note)
	}
	return out
}
