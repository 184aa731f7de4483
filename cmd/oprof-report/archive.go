package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"oprof/internal/safefile"
	"oprof/internal/usage"
	"oprof/report/query"
	"oprof/store"
)

func archiveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "archive -o FILE [SELECTOR...]",
		Short: "Write one portable file that reports on any machine",
		Long: `Write a session, or a window of it, to one file with its names and binaries,
readable by you alone. Every report reads it back through the selector
archive:FILE, on any machine and architecture.

The selectors session:, exe:, comm:, user:, cgroup:, unit:, container:, pod:,
tgid:, tree:, tid: and cpu: narrow what goes in. 'oprof-report --help' explains
them. Stored command lines are left out, unless you give --arguments.`,
		Example: `  sudo oprof-report archive -o incident.oprof --since 03:00 --until 03:30
  oprof-report -l archive:incident.oprof`,
	}
	f := addNamingFlags(cmd)
	f.addWindow(cmd)
	path := cmd.Flags().StringP("output", "o", "", "write to `FILE`")
	arguments := cmd.Flags().Bool("arguments", false, "include stored command lines, which may hold secrets")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *path == "" || *path == "-" {
			return usage.Errorf("name the file to write with -o")
		}
		err := onlyTags(cmd, args,
			"session", "since", "until", "exe", "comm", "user", "cgroup", "unit", "container", "pod",
			"tgid", "pid", "tree", "tid", "cpu", "archive", "file")
		if err != nil {
			return err
		}
		f.Idle = true // a reader of the archive can still choose
		if safefile.IsStream(*path) {
			f.output = *path
			return f.run(cmd, args, func(w io.Writer, r *query.Request) error { return streamArchive(w, r, *arguments) })
		}
		return f.run(cmd, args, func(_ io.Writer, r *query.Request) error { return writeArchive(*path, r, *arguments) })
	}
	return cmd
}

// streamArchive goes through a temporary file, because an archive is not written in order.
func streamArchive(w io.Writer, r *query.Request, arguments bool) error {
	dir, err := os.MkdirTemp("", "oprof-archive-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "archive")
	if err := writeArchive(path, r, arguments); err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	// A reader that closes the pipe ends this process, with no chance to clean up.
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	_, err = io.Copy(w, file)
	return err
}

func writeArchive(path string, r *query.Request, arguments bool) error {
	if err := safefile.CheckOutput(path); err != nil {
		return err
	}
	s, err := r.Open(query.SourceLines)
	if err != nil {
		return err
	}
	defer s.Close()
	sessions, err := s.Sessions(s.Selection)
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
	for _, note := range t.Notes {
		r.Warn(note)
	}
	s.Selection.NoArguments = !arguments
	q := s.Selection.ArchiveQuery()
	q.Session = sessions[0]
	q.Keep = store.Stacks | store.Threads | store.CPUs
	defer s.FoldWarnings()()
	return s.Store.Archive(path, q, s.Name)
}
