package web

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/internal/units"
	"oprof/report/query"
	"oprof/store"
)

// wallEvent is running and waiting together.
const wallEvent = "wall"

// heldUp lists the kinds of waiting that are no idleness. The page shows these unless asked.
var heldUp = sample.WaitKindNames[sample.WaitLock:sample.WaitIO]

// choice is what the page's address selects. It can only narrow what the command was given.
type choice struct {
	source *query.Reader
	// selection has the filters and the grouping. Its events, sessions and times are the command's.
	selection query.Selection
	sessions  []store.Session // those that the command allows
	params    url.Values
}

func (h *history) choose(params url.Values) (*choice, error) {
	sel, err := h.selection()
	if err != nil {
		return nil, err
	}
	sel, err = narrow(sel, params)
	if err != nil {
		return nil, badRequest("%w", err)
	}
	source, err := h.open()
	if err != nil {
		return nil, err
	}
	return &choice{source: source, selection: sel, params: params}, nil
}

// narrow applies the filters and the grouping.
func narrow(sel query.Selection, params url.Values) (query.Selection, error) {
	words := params["select"]
	if program := params.Get("program"); program != "" {
		words = append(slices.Clip(words), query.Selector("exe", program))
	}
	if container := params.Get("container"); container != "" {
		words = append(slices.Clip(words), query.Selector("container", container))
	}
	for _, word := range words {
		var err error
		sel, err = sel.And(word)
		if err != nil {
			return sel, err
		}
	}
	sel.GroupBy = nil
	if err := sel.GroupBy.Set(cmp.Or(params.Get("group"), string(query.ByProgram))); err != nil {
		return sel, fmt.Errorf("group: %w", err)
	}
	sel.GroupBy = sel.GroupBy[:1]
	return sel, nil
}

// listSessions fills in the sessions.
func (c *choice) listSessions() error {
	all, err := c.source.Store.Sessions()
	c.sessions = slices.DeleteFunc(all, func(s store.Session) bool { return !c.selection.MatchSession(s.Name) })
	return err
}

// sessionAt returns the session to show for a time: the preferred one if it was
// sampled then, or else the one that was for longest. So an address still leads
// to its samples after "oprof save". Failing both it is the preferred or the latest.
func (c *choice) sessionAt(when span, preferred string) *store.Session {
	var best *store.Session
	rank := func(s *store.Session) []int64 {
		overlap := max(0, min(when.until, s.End.Unix())-max(when.since, s.Start.Unix()))
		var isPreferred int64
		if s.Name == preferred {
			isPreferred = 1
		}
		// Neighbours share the second in which one was saved.
		return []int64{isPreferred * min(overlap/2, 1), overlap, isPreferred, s.End.Unix()}
	}
	for i := range c.sessions {
		if s := &c.sessions[i]; !s.Start.IsZero() && (best == nil || slices.Compare(rank(s), rank(best)) > 0) {
			best = s
		}
	}
	return best
}

// session returns the session that the address names, or else that of a time.
func (c *choice) session(when span) (*store.Session, error) {
	name := c.params.Get("session")
	if name == "" {
		if s := c.sessionAt(when, store.Current); s != nil {
			return s, nil
		}
		return nil, c.source.Unmatched(c.selection)
	}
	if !c.selection.MatchSession(name) {
		return nil, badRequest("the session %q is not among those that this server was started with", name)
	}
	at := slices.IndexFunc(c.sessions, func(s store.Session) bool { return s.Name == name && !s.Start.IsZero() })
	if at < 0 {
		sel := c.selection
		sel.Sessions = []string{name}
		return nil, c.source.Unmatched(sel)
	}
	return &c.sessions[at], nil
}

// events returns the events of a session that the command allows: those that were sampled, then waiting.
func (c *choice) events(session *store.Session) []string {
	own := c.selection
	own.GroupBy = nil // or grouping by wait would ask for waiting
	var names []string
	var runs bool
	for _, event := range session.Events {
		name := printable.Text(event.Name)
		if event.Counted || slices.Contains(names, name) {
			continue
		}
		runs = runs || event.Measure == sample.CPUTime
		if !own.OnlyWaiting() && (len(own.Events) == 0 || matchEvent(own.Events, name)) {
			names = append(names, name)
		}
	}
	everything := len(own.Events) == 0 && !own.Waiting()
	if slices.Contains(own.Events, wallEvent) {
		return append(names, wallEvent)
	}
	if own.Waiting() || everything && session.Waiting {
		names = append(names, sample.WaitEvent)
	}
	if everything && session.Waiting && runs {
		names = append(names, wallEvent)
	}
	return names
}

func matchEvent(patterns []string, name string) bool {
	bare, _, _ := strings.Cut(strings.ToLower(name), ":")
	return units.MatchAny(patterns, strings.ToLower(name)) || units.MatchAny(patterns, bare)
}

// event returns the event that the address names, or else the session's first.
func (c *choice) event(session *store.Session) (string, error) {
	names, asked := c.events(session), c.params.Get("event")
	if len(names) == 0 {
		sel := c.selection
		sel.Sessions = []string{session.Name}
		return "", c.source.Unmatched(sel)
	}
	if slices.Contains(names, asked) {
		return asked, nil
	}
	for _, name := range names {
		if asked == "" || matchEvent([]string{strings.ToLower(asked)}, name) {
			return name, nil
		}
	}
	return "", badRequest("there is no event %q here; the events are %s", asked, strings.Join(names, ", "))
}

func isWaiting(event string) bool { return event == sample.WaitEvent || event == wallEvent }

// waits returns the kinds of waiting that the command allows.
func (c *choice) waits() []string {
	if len(c.selection.Waits) == 0 {
		return sample.WaitKindNames[1:]
	}
	var names []string
	for _, kind := range c.selection.Waits {
		names = append(names, kind.String())
	}
	return names
}

// foldsIdle reports whether waiting leaves out the kinds that may be idleness.
func (c *choice) foldsIdle() bool { return c.params.Get("wait") == "" && len(c.selection.Waits) == 0 }

// of returns the selection of one session and event over a span.
func (c *choice) of(session, event string, when span) (query.Selection, error) {
	sel := when.within(c.selection)
	sel.Sessions, sel.Events, sel.Waits = []string{session}, []string{units.QuotePattern(event)}, nil
	if !isWaiting(event) {
		return sel, nil
	}
	kinds := c.waits()
	switch asked := c.params.Get("wait"); {
	case c.foldsIdle():
		kinds = heldUp
	case slices.Contains(kinds, asked):
		kinds = []string{asked}
	case asked != "" && asked != "all":
		return sel, badRequest("wait must be all, or one of %s", strings.Join(kinds, ", "))
	}
	for _, kind := range kinds {
		sel.Waits = append(sel.Waits, sample.WaitKind(slices.Index(sample.WaitKindNames, kind)))
	}
	return sel, nil
}

// span is the time from since until just before until, in Unix seconds. The zero span is all time.
type span struct{ since, until int64 }

// parseSpan reads a parameter of the form SINCE-UNTIL, which may be absent.
func parseSpan(params url.Values, name string) (span, error) {
	if params.Get(name) == "" {
		return span{}, nil
	}
	from, to, _ := strings.Cut(params.Get(name), "-")
	since, err1 := strconv.ParseUint(from, 10, 33)
	until, err2 := strconv.ParseUint(to, 10, 33)
	if err1 != nil || err2 != nil || until <= since {
		return span{}, badRequest("%s must be two rising times in Unix seconds, such as 1798200000-1798200060", name)
	}
	return span{int64(since), int64(until)}, nil
}

func (s span) String() string { return fmt.Sprintf("%d-%d", s.since, s.until) }

// of returns sel over this span.
func (s span) of(sel query.Selection) query.Selection {
	sel.Since, sel.Until = time.Unix(s.since, 0), time.Unix(s.until, 0)
	return sel
}

// within returns sel over as much of this span as its own window has.
func (s span) within(sel query.Selection) query.Selection {
	if s == (span{}) {
		return sel
	}
	if !sel.Since.IsZero() {
		s.since = max(s.since, sel.Since.Unix())
	}
	if !sel.Until.IsZero() {
		s.until = min(s.until, sel.Until.Unix())
	}
	s.until = max(s.until, s.since)
	return s.of(sel)
}
