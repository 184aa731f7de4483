package main

import (
	"io"

	"github.com/spf13/cobra"

	"oprof/report"
)

func timelineCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "timeline [SELECTOR...]",
		Short: "Show activity over time, with the top programs of each stretch",
		Long: `Print a row for each step of time: how many CPUs were busy (or, for an event that
is not a clock, how many there were a second), the busiest programs, the readings
of counted events, and any gaps and losses. A row's time can be given to --since.

` + selectorHelp,
		Example: `  oprof-report timeline --since 12h
  oprof-report timeline --since 03:10 --until 03:15 --step 5s
  oprof-report timeline container:3f2a --json`,
	}
	f := new(requestFlags)
	f.addWindow(cmd)
	f.addIdle(cmd)
	var o report.TimelineOptions
	cmd.Flags().StringVar(&o.Step, "step", "", "the `DURATION` of a row, such as 1s or 10m (default: about a screenful of rows)")
	cmd.Flags().IntVar(&o.Top, "top", 3, "name the `N` busiest programs of each row")
	cmd.Flags().BoolVar(&o.JSON, "json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return f.run(cmd, args, func(w io.Writer, r report.Request) error { return report.Timeline(w, r, o) })
	}
	return cmd
}
