package main

import (
	"cmp"
	"io"

	"github.com/spf13/cobra"

	"oprof/report/query"
	"oprof/report/text"
)

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [--repair] [archive:FILE]",
		Short: "Verify the stored samples",
		Long: `Read every segment of every session and verify its checksums. Exit 1 if any is
damaged or cannot be read. --repair replaces a damaged segment by what can be read
of it and sets the original aside; one in a newer format is left untouched.`,
		Example: `  oprof-report check
  sudo oprof-report check --repair`,
	}
	f := new(requestFlags)
	f.addOutput(cmd)
	repair := cmd.Flags().Bool("repair", false, "keep what can be read of damaged segments, and set the rest aside")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := onlyTags(cmd, args, "archive"); err != nil {
			return err
		}
		var verdict error // the report is whole even so
		err := f.run(cmd, args, func(w io.Writer, r *query.Request) error {
			s, err := r.Open(query.NoNames)
			if err != nil {
				return err
			}
			defer s.Close()
			result, err := s.Store.Check(*repair)
			if err != nil {
				return err
			}
			verdict = text.CheckVerdict(result, !*repair && s.Selection.Archive == "")
			return text.Check(w, result, f.view)
		})
		return cmp.Or(err, verdict)
	}
	return cmd
}
