package web

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"

	"oprof/daemon/control"
	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/report/query"
	"oprof/store"
)

const (
	maxBuckets  = 2000 // that the page may ask for
	defaultSpan = 24 * 60 * 60
	// flushAfter is how old the daemon's last flush may be before an open page asks for another.
	flushAfter = 1500 * time.Millisecond
	// allComplete stands for the first second that may gain samples, where none may.
	allComplete int64 = math.MaxInt64
)

// chart is the Chart of page/types.js.
type chart struct {
	Version  string   `json:"version"`
	Host     string   `json:"host"`
	State    string   `json:"state"`
	Behind   float64  `json:"behind"`
	Empty    string   `json:"empty"`
	Notes    []string `json:"notes"`
	Scope    []string `json:"scope"`
	Timeless bool     `json:"timeless"`

	Session  string     `json:"session"`
	Sessions []string   `json:"sessions"`
	Event    string     `json:"event"`
	Events   []string   `json:"events"`
	Group    query.Key  `json:"group"`
	Groups   query.Keys `json:"groups"`
	Waits    []string   `json:"waits"`

	First int64  `json:"first"` // of the session
	End   int64  `json:"end"`
	Last  string `json:"last"` // the parameter in effect
	Since int64  `json:"since"`
	Until int64  `json:"until"`
	Step  int64  `json:"step"`
	Lanes []lane `json:"lanes"`
}

func newChart(r *query.Request) *chart {
	c := &chart{
		Notes: []string{}, Scope: []string{}, Sessions: []string{}, Events: []string{}, Groups: query.Keys{},
		Waits: []string{}, Lanes: []lane{}, Group: query.ByProgram,
	}
	for _, word := range r.Selectors {
		c.Scope = append(c.Scope, printable.Text(word))
	}
	if r.Since != "" {
		c.Scope = append(c.Scope, "--since "+printable.Text(r.Since))
	}
	if r.Until != "" {
		c.Scope = append(c.Scope, "--until "+printable.Text(r.Until))
	}
	return c
}

// errUnchanged says that the page has the chart already.
var errUnchanged = errors.New("the chart has not changed")

func (s *server) timeline(w http.ResponseWriter, r *http.Request) error {
	c := newChart(&s.history.request)
	switch err := s.history.fill(c, r.URL.Query()); {
	case errors.Is(err, errUnchanged):
		w.WriteHeader(http.StatusNoContent)
		return nil
	case isEmpty(err):
		c.Empty = pageNote(err.Error())
	case err != nil:
		return err
	}
	if c.State == "live" {
		c.Behind = time.Since(time.Unix(c.End, 0)).Seconds()
	}
	sendJSON(w, c)
	return nil
}

func (h *history) fill(c *chart, params url.Values) error {
	chosen, err := h.choose(params)
	if err != nil {
		return err
	}
	complete := allComplete
	if chosen.selection.Live() {
		complete = c.askDaemon(h.request.Dir, chosen.source)
	}
	session, err := c.chooseSession(chosen, complete)
	if err != nil {
		return err
	}
	if err := c.chooseWindow(params); err != nil {
		return err
	}
	c.Version = strconv.FormatUint(xxhash.Sum64(fmt.Append(nil, *c, session.Samples)), 36)
	if c.State != "live" && c.Version == params.Get("known") {
		return errUnchanged
	}
	if c.Timeless {
		return nil
	}
	return c.addLanes(chosen)
}

// askDaemon has the daemon, if there is one, write out what it holds. It returns
// the first second that may still gain samples.
func (c *chart) askDaemon(dir string, source *query.Reader) int64 {
	status, err := control.Status(dir)
	if err == nil && status.State == control.Running && time.Since(status.Flushed) > flushAfter {
		if err := source.Refresh(); err != nil {
			c.Notes = append(c.Notes, printable.Text(err.Error()))
		}
		status, err = control.Status(dir)
	}
	switch {
	case errors.Is(err, control.ErrNoDaemon):
	case err != nil:
		c.Notes = append(c.Notes, printable.Text(err.Error()))
	case status.State == control.Paused:
		c.State = "paused"
	case status.State == control.Running:
		c.State = "live"
		return status.Flushed.Unix()
	}
	return allComplete
}

// chooseSession fills in the menus, and the times that the session covers.
func (c *chart) chooseSession(chosen *choice, complete int64) (*store.Session, error) {
	if err := chosen.listSessions(); err != nil {
		return nil, err
	}
	for _, session := range chosen.sessions {
		c.Sessions = append(c.Sessions, session.Name)
	}
	c.Session = cmp.Or(chosen.params.Get("session"), append(slices.Clip(c.Sessions), "")[0])
	// A mistake in either is reported where it is used.
	dragged, _ := parseSpan(chosen.params, "range")
	window, _ := parseSpan(chosen.params, "window")
	session, err := chosen.session(cmp.Or(dragged, window))
	if err != nil {
		return nil, err
	}
	c.Session, c.Host = session.Name, printable.Text(session.Host.Name)
	sel := span{session.Start.Unix(), session.End.Unix()}.within(chosen.selection)
	c.First, c.End = sel.Since.Unix(), sel.Until.Unix()
	if c.End <= c.First {
		sel = chosen.selection
		sel.Sessions = []string{session.Name}
		return nil, chosen.source.Unmatched(sel)
	}
	if own := chosen.selection.Until; session.Name != store.Current || !own.IsZero() && own.Unix() <= c.End {
		c.State = ""
	} else if complete > c.First {
		c.End = min(c.End, complete)
	}
	// A pprof file, like a folded one, is stored as one slice.
	fromPprof := slices.ContainsFunc(session.Events, func(e sample.Event) bool { return e.Pprof != "" })
	c.Timeless = fromPprof || c.State == "" && session.End.Sub(session.Start) <= time.Second
	c.Event, err = chosen.event(session)
	if err != nil {
		return nil, err
	}
	c.Events, c.Group, c.Groups = chosen.events(session), chosen.selection.GroupBy[0], query.AllKeys
	if slices.ContainsFunc(c.Events, isWaiting) {
		c.Waits = chosen.waits()
	}
	return session, nil
}

func (c *chart) chooseWindow(params url.Values) error {
	window, err := parseSpan(params, "window")
	if err != nil {
		return err
	}
	if window == (span{}) {
		window, err = c.recent(params)
	}
	if err != nil {
		return err
	}
	c.Since, c.Until = window.since, window.until
	if window.until > c.First && window.since < c.End {
		c.Since, c.Until = max(c.First, window.since), min(c.End, window.until)
	}
	buckets, err := strconv.Atoi(cmp.Or(params.Get("buckets"), "400"))
	if err != nil || buckets < 1 || buckets > maxBuckets {
		return badRequest("buckets must be from 1 to %d", maxBuckets)
	}
	c.setStep(query.StepFor(time.Duration(c.Until-c.Since)*time.Second, buckets))
	return nil
}

// recent returns the time in view where no window is given.
func (c *chart) recent(params url.Values) (span, error) {
	c.Last = params.Get("last")
	if c.Last == "" && c.End-c.First > defaultSpan {
		// A range that has grown old since its address was copied stays in view.
		if dragged, _ := parseSpan(params, "range"); dragged != (span{}) && dragged.since < c.End-defaultSpan {
			return span{dragged.since - defaultSpan/2, dragged.until + defaultSpan/2}, nil
		}
		c.Last = strconv.Itoa(defaultSpan)
	}
	c.Last = cmp.Or(c.Last, "all")
	if c.Last == "all" {
		return span{c.First, c.End}, nil
	}
	seconds, err := strconv.ParseUint(c.Last, 10, 31)
	if err != nil || seconds == 0 {
		return span{}, badRequest(`last must be a number of seconds, or "all"`)
	}
	return span{c.End - int64(seconds), c.End}, nil
}

// setStep also moves Since back to where its step begins.
func (c *chart) setStep(step time.Duration) {
	c.Step = int64(step / time.Second)
	c.Since -= c.Since % c.Step
}

// laneEvents returns the events that get a lane: one that was sampled, and waiting.
func (c *chart) laneEvents() []string {
	var events []string
	if !isWaiting(c.Event) {
		events = append(events, c.Event)
	} else if !isWaiting(c.Events[0]) {
		events = append(events, c.Events[0])
	}
	if slices.Contains(c.Events, sample.WaitEvent) {
		return append(events, sample.WaitEvent)
	}
	if c.Event == wallEvent {
		return []string{wallEvent}
	}
	return events
}
