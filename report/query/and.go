package query

import (
	"fmt"
	"slices"
	"time"
)

// And returns the selection with a selector that must hold as well. Given together
// with the others, a second exe: would be an alternative to the first. The selector
// may choose tasks, CPUs and code, but no archive, session, event or time.
func (s Selection) And(word string) (Selection, error) {
	more, err := ParseSelection([]string{word}, "", "", time.Now())
	if err != nil {
		return s, err
	}
	others := len(more.Sessions) + len(more.ExcludeSessions) + len(more.Events) + len(more.Waits) +
		len(more.Periods) + len(more.UnitMasks)
	if others > 0 || more.Archive != "" || !more.Since.IsZero() || !more.Until.IsZero() {
		return s, fmt.Errorf("selector %q: files, sessions, events and times cannot be chosen here", word)
	}
	// These decide what the store is asked for.
	for _, field := range [][2]*[]int{{&s.CPUs, &more.CPUs}, {&s.PIDs, &more.PIDs}, {&s.TIDs, &more.TIDs}} {
		own, added := field[0], *field[1]
		if len(added) == 0 {
			continue
		}
		both := slices.DeleteFunc(slices.Clone(added), func(n int) bool { return !among(*own, n) })
		if len(both) == 0 {
			return s, fmt.Errorf("selector %q: the other selectors leave none of these", word)
		}
		*own = both
	}
	more.Idle = true // that is for s to decide
	s.also = append(slices.Clip(s.also), more)
	s.words = append(slices.Clip(s.words), word)
	return s, nil
}

// any reports whether f holds for the selection, or for what [Selection.And] added to it.
func (s *Selection) any(f func(*Selection) bool) bool {
	return f(s) || slices.ContainsFunc(s.also, func(more Selection) bool { return f(&more) })
}
