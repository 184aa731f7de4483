package report

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"oprof/internal/printable"
	"oprof/internal/units"
	"oprof/internal/usage"
	"oprof/report/query"
	"oprof/store"
)

// Sessions writes what is stored: each session's time range, samples, size and
// events. Of the selectors it heeds archive:, session: and session-exclude:.
func Sessions(w io.Writer, r Request, asJSON bool) error {
	sessions, err := r.sessions()
	if err != nil {
		return err
	}
	if asJSON {
		return writeJSON(w, sessionsJSON(sessions))
	}
	if len(sessions) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "session\tfrom\tto\tsamples\tidle\tlost\tsize\tevents")
	for _, s := range sessions {
		from, to := "-", "-"
		if !s.Start.IsZero() {
			from, to = s.Start.Local().Format(query.TimeLayout), s.End.Local().Format(query.TimeLayout)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%d\t%s\t%s\n", printable.Text(s.Name), from, to, s.Samples, s.Idle, s.Lost,
			humanize.IBytes(uint64(s.Bytes)), strings.Join(eventNames(&s), ", "))
	}
	return table.Flush()
}

// sessions returns the selected sessions. To have none is worth only a warning.
func (r *Request) sessions() ([]store.Session, error) {
	if err := r.onlyTags("sessions", "archive", "session", "session-exclude"); err != nil {
		return nil, err
	}
	s, err := r.open(false)
	if _, empty := errors.AsType[*query.EmptyError](err); empty {
		r.warn(err.Error())
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer s.Close()
	sessions, err := s.Store.Sessions()
	if err != nil {
		return nil, err
	}
	sel := &s.Selection
	sessions = slices.DeleteFunc(sessions, func(session store.Session) bool {
		return len(sel.Sessions) > 0 && !units.MatchAny(sel.Sessions, session.Name) || units.MatchAny(sel.ExcludeSessions, session.Name)
	})
	if len(sessions) == 0 {
		r.warn("there are no such sessions in " + r.Dir)
	}
	for _, session := range sessions {
		if n := len(session.Problems); n > 0 {
			r.warn(fmt.Sprintf("session %s has %d segments that cannot be read, which 'oprof-report check' lists; the first is %v", session.Name, n, session.Problems[0]))
		}
	}
	return sessions, nil
}

// onlyTags refuses a selector that a command would otherwise ignore.
func (r *Request) onlyTags(command string, tags ...string) error {
	for _, word := range r.Selectors {
		if tag, _, _ := strings.Cut(word, ":"); !slices.Contains(tags, strings.ToLower(tag)) || tag == word {
			return usage.Errorf("%s cannot select by %q; it takes %s:", command, word, strings.Join(tags, ":, ")) //nolint:staticcheck // tags end in a colon
		}
	}
	return nil
}

func eventNames(s *store.Session) []string {
	names := []string{}
	for _, e := range s.Events {
		if name := printable.Text(e.Name); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func sessionsJSON(sessions []store.Session) any {
	type event struct {
		Name      string `json:"name"`
		Period    uint64 `json:"period,omitempty"`
		Frequency uint64 `json:"frequency,omitempty"`
		Counted   bool   `json:"counted,omitempty"`
		Precise   uint8  `json:"precise,omitempty"`
		Unwinder  string `json:"unwinder,omitempty"`
	}
	type session struct {
		Name     string    `json:"name"`
		Start    time.Time `json:"start,omitzero"`
		End      time.Time `json:"end,omitzero"`
		Samples  uint64    `json:"samples"`
		Idle     uint64    `json:"idle"`
		Lost     uint64    `json:"lost"`
		Bytes    int64     `json:"bytes"`
		Segments int       `json:"segments"`
		Unsealed int       `json:"unsealed"`
		Host     string    `json:"host"`
		Arch     string    `json:"arch"`
		Events   []event   `json:"events"`
	}
	list := []session{}
	for _, s := range sessions {
		events := []event{}
		for _, e := range s.Events {
			events = append(events, event{printable.Text(e.Name), e.Period, e.Frequency, e.Counted, e.Precise, e.Unwinder})
		}
		list = append(list, session{printable.Text(s.Name), s.Start, s.End, s.Samples, s.Idle, s.Lost, s.Bytes, s.Segments, s.Unsealed, printable.Text(s.Host.Name), printable.Text(s.Host.Arch), events})
	}
	return map[string]any{"sessions": list}
}

// Delete removes saved sessions. If one of them is not there, it removes none.
func Delete(dir string, names ...string) error {
	source, err := query.Open(dir, Request{}.Names)
	if err != nil {
		return err
	}
	defer source.Close()
	sessions, err := source.Store.Sessions()
	if err != nil {
		return err
	}
	for _, name := range names {
		if name == store.Current {
			return errors.New("only saved sessions can be deleted; 'oprof reset' erases the current one")
		}
		if !slices.ContainsFunc(sessions, func(s store.Session) bool { return s.Name == name }) {
			return source.NoSession(fmt.Sprintf("there is no session %q", name))
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if err := source.Store.Delete(name); err != nil {
			return err
		}
	}
	return nil
}

// Check reads every segment of a session directory, or of the archive that the
// request names, and writes what it found. With repair, it replaces each damaged
// segment by what can be read of it. It is an error if any problem remains.
func Check(w io.Writer, r Request, repair bool) error {
	if err := r.onlyTags("check", "archive"); err != nil {
		return err
	}
	s, err := r.open(false)
	if err != nil {
		return err
	}
	defer s.Close()
	result, err := s.Store.Check(repair)
	if err != nil {
		return err
	}
	var text strings.Builder
	line := func(format string, args ...any) {
		text.WriteString(printable.Text(fmt.Sprintf(format, args...)) + "\n")
	}
	for _, fixed := range result.Repairs {
		line("repaired: %v; kept %s samples and set the original aside as %s", fixed.Problem, query.Number(fixed.Kept), fixed.SetAside)
	}
	damaged := 0
	for _, problem := range result.Problems {
		if errors.Is(problem, store.ErrTooNew) || errors.Is(problem, fs.ErrPermission) {
			line("not read: %v", problem)
			continue
		}
		line("damaged: %v", problem)
		damaged++
	}
	line("%s in %s of %s can be read", plural(result.Samples, "sample"), plural(result.Segments, "segment"), plural(result.Sessions, "session"))
	if _, err := io.WriteString(w, text.String()); err != nil {
		return err
	}
	switch {
	case damaged > 0 && !repair && s.Archive == "":
		return fmt.Errorf("found damage in %s; 'oprof-report check --repair' keeps what can be read and sets the rest aside", plural(damaged, "segment"))
	case damaged > 0:
		return fmt.Errorf("damage remains in %s", plural(damaged, "segment"))
	case len(result.Problems) > 0:
		return fmt.Errorf("left %s untouched and unchecked", plural(len(result.Problems), "segment"))
	}
	return nil
}

func plural[N int | uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return query.Number(uint64(n)) + " " + noun
}

// Archive writes the selected samples of one session, with their names, to one
// file that reports on any machine through the selector archive:FILE.
func Archive(path string, r Request) error {
	err := r.onlyTags("archive", "session", "since", "until", "exe", "comm", "cgroup", "container", "tgid", "pid", "tid", "cpu", "archive")
	if err != nil {
		return err
	}
	r.Idle = true // a reader of the archive can still choose
	s, err := r.open(true)
	if err != nil {
		return err
	}
	defer s.Close()
	sessions, err := s.Source.Sessions(s.Selection)
	if err != nil {
		return err
	}
	if len(sessions) > 1 {
		return usage.Errorf("an archive holds one session; choose one of %s", strings.Join(sessions, ", "))
	}
	// Summaries show cheaply whether there is anything, and with which caveats.
	t, err := s.Timeline(s.Selection, 24*time.Hour)
	if err != nil {
		return err
	}
	if len(t.Programs) == 0 {
		return s.Unmatched(s.Selection)
	}
	r.warn(t.Notes...)
	q := s.Query()
	q.Session, q.Keep = sessions[0], store.Stacks|store.Threads|store.CPUs
	return s.Store.Archive(path, q, s.Name)
}
