package main

import (
	"io"

	"github.com/spf13/cobra"

	"oprof/report/query"
	"oprof/report/why"
)

func whyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why [SELECTOR...]",
		Short: "Say what changed at a time, or find the unusual times of the last day",
		Long: `With --since, compare that time with a quiet stretch beside it, and say what
changed: which programs ran or waited more, the calls that best explain it, and
whether a new build or process appeared. The likeliest cause comes first.

Without a time, list the most unusual stretches of the session's last day. A
window that has nothing beside it, or in which nothing stands out as a whole, is
searched in the same way. If nothing stands out from noise, it says so.

It looks at running and waiting, unless event: or wait: chooses one. If the
selected programs waited for a CPU, it also names those that took it.

--json gives causes, each with program, event, path, summary, since, until,
baseline_since, baseline_until, before, after and unit, and where they apply wait,
function, share_before, share_after, new_program, replaces, new_build, process,
within, outside_selection and effect.

` + selectorSummary,
		Example: `  oprof-report why
  oprof-report why --since 03:12 --until +2m
  oprof-report why unit:shop --since 10m --json`,
	}
	f := addNamingFlags(cmd)
	f.addWindow(cmd)
	f.addOutput(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return f.run(cmd, args, func(w io.Writer, r *query.Request) error {
			s, err := r.Open(query.SourceLines)
			if err != nil {
				return err
			}
			defer s.Close()
			report, err := why.Explain(s.Reader, s.Selection)
			if err != nil {
				return err
			}
			for _, note := range report.Notes {
				r.Warn(note)
			}
			if f.view.JSON {
				return why.WriteJSON(w, report)
			}
			return why.Write(w, report)
		})
	}
	return cmd
}
