package query

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"oprof/daemon/control"
	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/store"
	"oprof/symbolize"
)

// Source is a session directory or an archive. It is safe for concurrent use.
type Source struct {
	Store *store.Store

	dir, archive string // one is set
	names        namer
}

// Open opens a session directory.
func Open(dir string, opts symbolize.Options) (*Source, error) {
	st, err := store.Open(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, &EmptyError{Reason: fmt.Sprintf("there are no sessions in %s: take samples with 'oprof start' or 'oprof record', or name another directory with --session-dir", dir)}
	case err != nil:
		return nil, err
	}
	return &Source{Store: st, dir: dir, names: namer{namer: symbolize.New(st.OpenImage, opts)}}, nil
}

// OpenSelection opens the archive that sel names, or else dir.
func OpenSelection(dir string, sel Selection, opts symbolize.Options) (*Source, error) {
	if sel.Archive == "" {
		return Open(dir, opts)
	}
	st, err := store.OpenArchive(sel.Archive)
	if err != nil {
		return nil, err
	}
	return &Source{Store: st, archive: sel.Archive, names: namer{namer: symbolize.New(st.OpenImage, opts)}}, nil
}

// Close releases the store.
func (s *Source) Close() error { return s.Store.Close() }

// Refresh asks the directory's daemon to write out what it holds. It is no
// error that there is none, or that this user may not ask.
func (s *Source) Refresh() error {
	if s.dir == "" {
		return nil
	}
	err := control.Dump(s.dir)
	if errors.Is(err, control.ErrNoDaemon) || errors.Is(err, control.ErrHungUp) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

// Live reports whether a daemon could hold samples that the selection wants.
func (s *Selection) Live() bool {
	return s.Archive == "" && (len(s.Sessions) == 0 || GlobAny(s.Sessions, store.Current)) && !GlobAny(s.ExcludeSessions, store.Current)
}

// Sessions returns the names of the sessions that sel covers; "" stands for the
// store's default.
func (s *Source) Sessions(sel Selection) ([]string, error) {
	if sel.Archive != "" && sel.Archive != s.archive {
		return nil, errors.New("archive: cannot be chosen here; give it when starting the command")
	}
	if len(sel.Sessions) == 0 && len(sel.ExcludeSessions) == 0 {
		return []string{""}, nil
	}
	patterns := sel.Sessions
	if len(patterns) == 0 {
		patterns = []string{"*"}
	}
	var names []string
	var all []store.Session
	for _, pattern := range patterns {
		if !strings.ContainsAny(pattern, "*?[") {
			names = append(names, pattern)
			continue
		}
		if all == nil {
			var err error
			if all, err = s.Store.Sessions(); err != nil {
				return nil, err
			}
		}
		for _, session := range all {
			if Glob(pattern, session.Name) {
				names = append(names, session.Name)
			}
		}
	}
	slices.Sort(names)
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return GlobAny(sel.ExcludeSessions, name) })
	if len(names) == 0 {
		return nil, s.NoSession("no session matches " + strings.Join(sel.words, " "))
	}
	return names, nil
}

// Query returns the store's part of the selection: all but events and images.
func (s *Selection) Query() store.Query {
	q := store.Query{Since: s.Since, Until: s.Until, Tasks: s.matchTask, CPUs: s.CPUs}
	if len(s.PIDs)+len(s.TIDs) > 0 {
		q.Need |= store.Threads
	}
	if len(s.CPUs) > 0 {
		q.Need |= store.CPUs
	}
	return q
}

// scan runs q on each selected session, and adds up the results.
func (s *Source) scan(sel *Selection, q store.Query, visit func(*sample.Batch) error) (store.Result, error) {
	var all store.Result
	sessions, err := s.Sessions(*sel)
	if err != nil {
		return all, err
	}
	for _, q.Session = range sessions {
		r, err := s.Store.Scan(q, visit)
		if errors.Is(err, store.ErrNoSession) {
			return all, s.NoSession(fmt.Sprintf("there is no session %q", cmp.Or(q.Session, store.Current)))
		} else if err != nil {
			return all, err
		}
		if all.Start.IsZero() || !r.Start.IsZero() && r.Start.Before(all.Start) {
			all.Start = r.Start
		}
		if r.End.After(all.End) {
			all.End = r.End
		}
		all.Observed, all.Width, all.Overhang = all.Observed+r.Observed, max(all.Width, r.Width), all.Overhang || r.Overhang
		all.RolledUp, all.Gone, all.Problems = append(all.RolledUp, r.RolledUp...), append(all.Gone, r.Gone...), append(all.Problems, r.Problems...)
	}
	return all, nil
}

// scanNotes tells what the store could not give to a report that kept some detail.
func scanNotes(r *store.Result, keep store.Detail) []string {
	const mostProblems = 5
	var notes []string
	for i, problem := range r.Problems {
		if i == mostProblems {
			notes = append(notes, fmt.Sprintf("%d more segments were skipped; 'oprof-report check' lists them all", len(r.Problems)-i))
			break
		}
		note := "damaged data was skipped, so samples are missing: " + problem.Error() + "; 'oprof-report check --repair' keeps what can be read"
		if errors.Is(problem, store.ErrTooNew) || errors.Is(problem, fs.ErrPermission) {
			note = "a segment was skipped, so samples are missing: " + problem.Error()
		}
		notes = append(notes, printable.Text(note))
	}
	if len(r.Gone) > 0 {
		notes = append(notes, "samples from "+stretches(r.Gone)+" are left out: they have been rolled up, and no longer have the PID, TID or CPU that the selectors ask for")
	}
	if len(r.RolledUp) > 0 && keep&(store.Threads|store.CPUs) != 0 {
		notes = append(notes, "samples from "+stretches(r.RolledUp)+" have been rolled up, and no longer have a PID, TID or CPU")
	}
	if r.Overhang {
		notes = append(notes, fmt.Sprintf("this time has been rolled up into slices of up to %s, so the report covers %s, which is more than was asked for", Length(r.Width), Span(r.Start, r.End)))
	}
	return notes
}

// stretches describes the time from the first stretch to the last.
func stretches(all []store.Stretch) string {
	start := slices.MinFunc(all, func(a, b store.Stretch) int { return a.Start.Compare(b.Start) }).Start
	end := slices.MaxFunc(all, func(a, b store.Stretch) int { return a.End.Compare(b.End) }).End
	return Span(start, end)
}

// Extent returns the span of the selected sessions within the selected window.
// Both times are zero if there is none.
func (s *Source) Extent(sel Selection) (start, end time.Time, err error) {
	names, err := s.Sessions(sel)
	if err != nil {
		return start, end, err
	}
	all, err := s.Store.Sessions()
	if err != nil {
		return start, end, err
	}
	for _, session := range all {
		chosen := slices.Contains(names, session.Name) || names[0] == "" && (session.Name == store.Current || s.archive != "")
		if !chosen || session.Start.IsZero() {
			continue
		}
		if start.IsZero() || session.Start.Before(start) {
			start = session.Start
		}
		if session.End.After(end) {
			end = session.End
		}
	}
	if sel.Since.After(start) {
		start = sel.Since
	}
	if !sel.Until.IsZero() && sel.Until.Before(end) {
		end = sel.Until
	}
	if !end.After(start) {
		return time.Time{}, time.Time{}, nil
	}
	return start, end, nil
}
