package main

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"oprof/cmd/internal/cli"
	"oprof/internal/usage"
	"oprof/report/query"
	"oprof/store"
)

func importCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import FILE NAME",
		Short: "Keep a perf.data, pprof or folded file as a saved session",
		Long: `Read another profiler's file once, and keep its samples as the saved session NAME,
with their original times and the names that can be found now. Reports then need
neither the file nor the binaries. FILE may be gzipped, or - for standard input.

Any report also reads such a file directly, as file:PATH or by its bare path.

The session goes where reports look by default. If you cannot write there, it goes
to ./` + cli.RecordDir + `, as a recording does.`,
		Example: `  oprof-report import perf.data before
  oprof-report -l session:before
  perf record -g -o - ./server | oprof-report import - run1`,
	}
	f := addNamingFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) != 2 {
			return usage.Errorf("import takes a file and a name for its session, as in: oprof-report import perf.data before")
		}
		file, session := strings.TrimPrefix(args[0], "file:"), strings.TrimPrefix(args[1], "session:")
		dir, err := importDir(cmd)
		if err != nil {
			return err
		}
		if err := store.CheckNewSession(dir, session); err != nil {
			return err
		}
		return f.run(cmd, []string{"file:" + file}, func(_ io.Writer, r *query.Request) error {
			return importSession(r, dir, session)
		})
	}
	return cmd
}

func importDir(cmd *cobra.Command) (string, error) {
	if dir := cli.SessionDir(cmd, ""); dir != "" {
		return dir, nil
	}
	if dir := defaultDir(); unix.Access(dir, unix.W_OK) == nil {
		return dir, nil
	}
	return filepath.Abs(cli.RecordDir)
}

func importSession(r *query.Request, dir, session string) error {
	s, err := r.Open(query.SourceLines)
	if err != nil {
		return err
	}
	defer s.Close()
	sessions, err := s.Store.Sessions()
	if err != nil {
		return err
	}
	done := s.FoldWarnings()
	err = s.Store.SaveAs(dir, session, s.Name)
	done()
	if err != nil {
		return err
	}
	r.Inform(fmt.Sprintf("Saved the samples from %s as session:%s in %s.",
		query.Span(sessions[0].Start, sessions[0].End), session, dir))
	return nil
}
