package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"oprof/internal/units"
	"oprof/report/query"
	"oprof/report/text"
	"oprof/store"
	"oprof/symbolize"
)

func sessionsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "sessions [session:PATTERN | archive:FILE]",
		SuggestFor: []string{"list"},
		Short:      "List the stored sessions with their times and sizes",
		Long: `List each session with its time range, its samples, how many of those were idle,
how many more were lost, its size on disk and its events.`,
		Example: `  oprof-report sessions
  oprof-report sessions --json archive:incident.oprof`,
	}
	f := new(requestFlags)
	f.addOutput(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := onlyTags(cmd, args, "archive", "file", "session", "session-exclude"); err != nil {
			return err
		}
		return f.run(cmd, args, func(w io.Writer, r *query.Request) error {
			sessions, err := selectSessions(r)
			if err != nil {
				return err
			}
			if f.view.JSON {
				return text.SessionsJSON(w, sessions)
			}
			return text.Sessions(w, sessions)
		})
	}
	return cmd
}

// selectSessions returns the selected sessions. To have none is worth only a warning.
func selectSessions(r *query.Request) ([]store.Session, error) {
	s, err := r.Open(query.NoNames)
	if _, empty := errors.AsType[*query.EmptyError](err); empty {
		r.Warn(err.Error())
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer s.Close()
	sessions, err := s.Store.Sessions()
	if err != nil {
		return nil, err
	}
	sel := &s.Selection
	sessions = slices.DeleteFunc(sessions, func(session store.Session) bool {
		included := len(sel.Sessions) == 0 || units.MatchAny(sel.Sessions, session.Name)
		return !included || units.MatchAny(sel.ExcludeSessions, session.Name)
	})
	if len(sessions) == 0 {
		r.Warn("there are no such sessions in " + cmp.Or(sel.Archive, r.Dir))
	}
	for _, session := range sessions {
		if n := len(session.Problems); n > 0 {
			r.Warn(fmt.Sprintf("session %s has %d segments that cannot be read, which 'oprof-report check' lists; "+
				"the first is %v", session.Name, n, session.Problems[0]))
		}
	}
	return sessions, nil
}

func deleteCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "delete NAME...",
		Short:   "Remove saved sessions",
		Long:    "Remove saved sessions for good. 'oprof reset' erases the current one.",
		Example: "  sudo oprof-report delete before-upgrade",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			for i := range names {
				names[i] = strings.TrimPrefix(names[i], "session:")
			}
			return deleteSessions(sessionDir(cmd), names)
		},
	}
}

// deleteSessions removes saved sessions. If one of them is not there, it removes none.
func deleteSessions(dir string, names []string) error {
	source, err := query.Open(dir, symbolize.Options{})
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
