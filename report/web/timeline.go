package web

import (
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"oprof/daemon/control"
	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/report/query"
	"oprof/store"
)

const (
	stackedPrograms = 9    // the rest are summed; the page has ten colours
	listedPrograms  = 500  // in the menu
	maxBuckets      = 2000 // that the page may ask for
	defaultSpan     = 24 * 60 * 60
)

// chart is what page/main.js and page/timeline.js draw. Times are Unix seconds,
// and each list of figures has one for every step from Since to Until.
type chart struct {
	Host  string `json:"host"`
	State string `json:"state"` // "live", "paused" or ""
	// Empty says why the store has nothing to show at all.
	Empty string   `json:"empty"`
	Notes []string `json:"notes,omitempty"`

	Session    string   `json:"session"`
	Sessions   []string `json:"sessions,omitempty"`
	Event      string   `json:"event"`
	Events     []string `json:"events,omitempty"`
	Choices    []series `json:"choices,omitempty"`
	Containers []string `json:"containers,omitempty"`

	First int64  `json:"first"` // of the session
	End   int64  `json:"end"`
	Last  string `json:"last"` // the parameter in effect
	Since int64  `json:"since"`
	Until int64  `json:"until"`
	Step  int64  `json:"step"`

	Measure  string    `json:"measure"`
	Programs []series  `json:"programs,omitempty"`
	Counters []series  `json:"counters,omitempty"`
	Observed []float64 `json:"observed,omitempty"` // seconds
	Lost     []uint64  `json:"lost,omitempty"`
}

// series is a program or a counted event, as rates.
type series struct {
	Name   string    `json:"name"`
	Path   string    `json:"path,omitempty"`
	Values []float32 `json:"values,omitempty"`
}

func (s *server) timeline(w http.ResponseWriter, r *http.Request) error {
	c := &chart{}
	if err := s.history.fill(c, r.URL.Query()); isEmpty(err) {
		c.Empty = err.Error()
	} else if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(c) // the browser has gone
	return nil
}

func (h *history) fill(c *chart, params url.Values) error {
	sel, err := h.filtered(params)
	if err != nil {
		return err
	}
	source, err := h.open()
	if err != nil {
		return err
	}
	complete := int64(math.MaxInt64)
	if sel.Live() {
		complete = c.askDaemon(h.request.Dir, source)
	}
	if err := c.chooseSession(source, &sel, complete); err != nil {
		return err
	}
	if err := c.chooseWindow(params); err != nil {
		return err
	}
	sel = span{c.Since, c.Until}.of(sel)
	step := time.Duration(c.Step) * time.Second
	t, err := source.Timeline(sel, step)
	if isEmpty(err) {
		t = &query.Timeline{Step: step}
		t.Event.Name, t.Event.Measure = c.Event, sample.CPUTime
	} else if err != nil {
		return err
	}
	c.plot(t)

	// The menus go on offering what they have filtered out.
	if params.Get("program")+params.Get("container") != "" {
		own, _ := h.selection() // it parsed a moment ago
		sel.Programs, sel.Containers = own.Programs, own.Containers
		if all, err := source.Timeline(sel, step); err == nil {
			t = all
		}
	}
	c.Containers, c.Choices = t.Containers, programNames(t.Programs, listedPrograms)
	return nil
}

// askDaemon has the daemon, if there is one, write out what it holds. It returns
// the first second that may still gain samples.
func (c *chart) askDaemon(dir string, source *query.Reader) int64 {
	status, err := control.Status(dir)
	if err == nil && status.State == control.Running && time.Since(status.Flushed) > time.Second {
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
	return math.MaxInt64
}

// chooseSession narrows sel to one session: the one asked for, else the current
// one, else the latest to have samples.
func (c *chart) chooseSession(source *query.Reader, sel *query.Selection, complete int64) error {
	sessions, err := source.Store.Sessions()
	if err != nil {
		return err
	}
	var chosen *store.Session
	for i := range sessions {
		session := &sessions[i]
		c.Sessions = append(c.Sessions, session.Name)
		if !sel.MatchSession(session.Name) || session.Start.IsZero() {
			continue
		}
		later := chosen == nil || chosen.Name != store.Current && session.End.After(chosen.End)
		if later || session.Name == store.Current {
			chosen = session
		}
	}
	if chosen == nil {
		c.Session = append(sel.Sessions, "")[0]
		return source.Unmatched(*sel)
	}
	c.Session, c.Host, sel.Sessions = chosen.Name, printable.Text(chosen.Host.Name), []string{chosen.Name}
	c.First, c.End = max(chosen.Start.Unix(), sel.Since.Unix()), chosen.End.Unix()
	if !sel.Until.IsZero() {
		c.End = min(c.End, sel.Until.Unix())
	}
	if c.End <= c.First {
		return source.Unmatched(*sel)
	}
	if chosen.Name != store.Current {
		c.State = ""
	} else if complete > c.First {
		c.End = min(c.End, complete)
	}
	for _, event := range chosen.Events {
		if name := printable.Text(event.Name); !event.Counted && !slices.Contains(c.Events, name) {
			c.Events = append(c.Events, name)
		}
	}
	c.Event = slices.Concat(sel.Events, c.Events, []string{""})[0]
	return nil
}

func (c *chart) chooseWindow(params url.Values) error {
	c.Since, c.Until = c.First, c.End
	if params.Has("window") {
		window, err := parseSpan(params, "window")
		if err != nil {
			return err
		}
		if window.until <= c.First || window.since >= c.End {
			c.Since, c.Until = window.since, window.until
		}
		c.Since, c.Until = max(c.Since, window.since), min(c.Until, window.until)
	} else {
		c.Last = params.Get("last")
		if c.Last == "" && c.End-c.First > defaultSpan {
			c.Last = strconv.Itoa(defaultSpan)
		}
		c.Last = cmp.Or(c.Last, "all")
		if c.Last != "all" {
			seconds, err := strconv.ParseUint(c.Last, 10, 31)
			if err != nil || seconds == 0 {
				return badRequest(`last must be a number of seconds, or "all"`)
			}
			c.Since = max(c.First, c.End-int64(seconds))
		}
	}
	buckets, err := strconv.Atoi(cmp.Or(params.Get("buckets"), "400"))
	if err != nil || buckets < 1 || buckets > maxBuckets {
		return badRequest("buckets must be from 1 to %d", maxBuckets)
	}
	c.setStep(query.StepFor(time.Duration(c.Until-c.Since)*time.Second, buckets))
	return nil
}

// setStep also moves Since back to where its step begins.
func (c *chart) setStep(step time.Duration) {
	c.Step = int64(step / time.Second)
	c.Since -= c.Since % c.Step
}

func (c *chart) plot(t *query.Timeline) {
	c.setStep(t.Step)
	c.Event, c.Measure, c.Notes = t.Event.Name, t.Event.Name+" per second", append(c.Notes, t.Notes...)
	if t.Event.Measure.HasWaiting() {
		c.Measure = "threads"
	}
	if t.Event.Measure == sample.CPUTime {
		c.Measure = "CPUs in use"
		if t.CPUs > 0 {
			c.Measure += ", of " + strconv.Itoa(t.CPUs)
		}
	}
	c.Programs = programNames(t.Programs, stackedPrograms)
	if rest := len(t.Programs) - stackedPrograms; rest > 0 {
		c.Programs = append(c.Programs, series{Name: strconv.Itoa(rest) + " more"})
	}
	for _, counter := range t.Counters {
		c.Counters = append(c.Counters, series{Name: counter.Name})
	}
	count := (c.Until - c.Since + c.Step - 1) / c.Step
	c.Observed, c.Lost = make([]float64, count), make([]uint64, count)
	for _, list := range [][]series{c.Programs, c.Counters} {
		for i := range list {
			list[i].Values = make([]float32, count)
		}
	}
	for _, b := range t.Buckets {
		at := (b.Start.Unix() - c.Since) / c.Step
		if at < 0 || at >= count {
			continue
		}
		c.Observed[at], c.Lost[at] = b.Observed.Seconds(), b.Lost
		for _, use := range b.Programs {
			c.Programs[min(use.Program, stackedPrograms)].Values[at] += float32(t.Rate(&b, use.Weight))
		}
		for i, reading := range b.Counters {
			c.Counters[i].Values[at] = float32(reading.Rate())
		}
	}
}

// programNames names the busiest programs, by whole path where base names clash.
func programNames(programs []query.ProgramTotal, most int) []series {
	programs = programs[:min(len(programs), most)]
	uses := map[string]int{}
	for _, p := range programs {
		uses[p.Name]++
	}
	var named []series
	for _, p := range programs {
		if uses[p.Name] > 1 {
			p.Name = p.Path
		}
		named = append(named, series{Name: p.Name, Path: p.Path})
	}
	return named
}
