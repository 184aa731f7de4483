package query

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"oprof/internal/sample"
	"oprof/internal/units"
	"oprof/store"
)

// Query returns the store's part of the selection: all but sessions, events and
// images.
func (s *Selection) Query() store.Query {
	q := store.Query{Since: s.Since, Until: s.Until, Tasks: s.matchTask, CPUs: s.CPUs}
	if s.byID() {
		q.Need |= store.Threads
	}
	if len(s.CPUs) > 0 {
		q.Need |= store.CPUs
	}
	return q
}

// ArchiveQuery is [Selection.Query] for a copy, which keeps waiting whether or not it was asked for.
func (s *Selection) ArchiveQuery() store.Query {
	q := s.Query()
	q.Tasks, q.NoArguments = s.matchThread, s.NoArguments
	return q
}

// plan returns the cheapest scan that gives some detail and lets the rest of the
// selection be applied to what comes back.
func (s *Selection) plan(keep store.Detail) store.Query {
	q := s.Query()
	q.Keep = keep | s.GroupBy.detail()
	if s.byID() {
		q.Keep |= store.Threads // shows whether an ID was reused
	}
	if s.byStack() {
		q.Keep |= store.Stacks
	} else if (s.byImage() || s.GroupBy.Has(ByImage)) && keep&store.Stacks == 0 {
		q.Keep |= store.Stacks
	}
	if s.Coarse || keep&store.Stacks == 0 {
		q.Coarse = s.coarseTask
	}
	return q
}

// coarseTask returns a task without the facts that nothing after the scan depends on: its
// program, the keys of GroupBy and the filter of builds.
func (s *Selection) coarseTask(task *sample.Task) sample.Task {
	t := *task
	unless := func(fact *string, keys ...Key) {
		if !slices.ContainsFunc(keys, s.GroupBy.Has) {
			*fact = ""
		}
	}
	if t.Exe != "" {
		unless(&t.Comm, ByThread)
	}
	if len(s.Builds) == 0 && !slices.ContainsFunc(s.also, func(s Selection) bool { return len(s.Builds) > 0 }) {
		unless(&t.Build, ByBuild)
	}
	unless(&t.Parent, ByParent)
	unless(&t.User, ByUser)
	unless(&t.Cgroup, ByCgroup, ByUnit, ByPod)
	unless(&t.Container, ByContainer)
	unless(&t.ContainerName, ByContainer)
	unless(&t.Pod, ByContainer, ByPod)
	t.UID = 0
	return t
}

// scan runs q on the selected sessions. Its batches all have numbered stacks.
func (rd *Reader) scan(sel *Selection, q store.Query, visit func(*sample.Batch) error) (store.Result, error) {
	q.Sessions = func(existing []string) ([]string, error) { return rd.chooseSessions(sel, existing) }
	return rd.Store.Scan(q, func(b *sample.Batch) error {
		b.Numbered, b.Stacks, b.Names = numberedStacks(b), nil, nil
		return visit(b)
	})
}

// scanSelected is scan for a visitor that wants only the selected events and images.
func (rd *Reader) scanSelected(sel *Selection, q store.Query, visit func(*sample.Batch) error) (store.Result, error) {
	return rd.scan(sel, q, func(b *sample.Batch) error {
		rd.filter(sel, b)
		return visit(b)
	})
}

// filter applies to a batch what the store could not.
func (rd *Reader) filter(sel *Selection, b *sample.Batch) {
	if sel.Waiting() {
		rd.selectWaiting(sel, b)
	}
	sel.filter(b)
	for _, s := range append([]Selection{*sel}, sel.also...) {
		if len(s.Builds) > 0 {
			s.filterBuilds(b)
		}
		if len(s.Functions) > 0 {
			rd.filterFunctions(&s, b)
		}
	}
	if sel.NoArguments {
		for i := range b.Tasks {
			b.Tasks[i].Arguments = ""
		}
	}
}

// Live reports whether a daemon could hold samples that the selection wants.
func (s *Selection) Live() bool { return s.Archive == "" && s.MatchSession(store.Current) }

// MatchSession reports whether the selectors allow a session.
func (s *Selection) MatchSession(name string) bool {
	return (len(s.Sessions) == 0 || units.MatchAny(s.Sessions, name)) && !units.MatchAny(s.ExcludeSessions, name)
}

// Sessions returns the names of the sessions that sel covers; "" stands for the
// store's default.
func (rd *Reader) Sessions(sel Selection) ([]string, error) {
	all, err := rd.Store.Sessions()
	if err != nil {
		return nil, err
	}
	return rd.chooseSessions(&sel, sessionNames(all))
}

func sessionNames(sessions []store.Session) []string {
	names := make([]string, len(sessions))
	for i := range sessions {
		names[i] = sessions[i].Name
	}
	return names
}

func (rd *Reader) chooseSessions(sel *Selection, existing []string) ([]string, error) {
	if sel.Archive != "" && sel.Archive != rd.archive {
		return nil, errors.New("archive: and file: cannot be chosen here; give one when starting the command")
	}
	if len(sel.Sessions) == 0 && len(sel.ExcludeSessions) == 0 {
		return []string{""}, nil
	}
	if rd.archive == "" && slices.Contains(sel.Sessions, store.Current) && !slices.Contains(existing, store.Current) {
		existing = append(slices.Clone(existing), store.Current) // it always exists, if only empty
	}
	for _, name := range sel.Sessions {
		if !units.IsPattern(name) && sel.MatchSession(name) && !slices.Contains(existing, name) {
			return nil, rd.NoSession(fmt.Sprintf("there is no session %q", name))
		}
	}
	names := slices.DeleteFunc(slices.Clone(existing), func(name string) bool { return !sel.MatchSession(name) })
	if len(names) == 0 {
		return nil, rd.NoSession("no session matches " + strings.Join(sel.words, " "))
	}
	return names, nil
}

// Extent returns the span of the selected sessions within the selected window.
// Both times are zero if there is none.
func (rd *Reader) Extent(sel Selection) (start, end time.Time, err error) {
	all, err := rd.Store.Sessions()
	if err != nil {
		return start, end, err
	}
	names, err := rd.chooseSessions(&sel, sessionNames(all))
	if err != nil {
		return start, end, err
	}
	for _, session := range all {
		isDefault := session.Name == store.Current || rd.archive != ""
		chosen := slices.Contains(names, session.Name) || names[0] == "" && isDefault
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
