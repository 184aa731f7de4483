package main

import (
	"io"
	"time"

	"github.com/spf13/cobra"

	"oprof/internal/units"
	"oprof/internal/usage"
	"oprof/report/query"
	"oprof/report/text"
)

func timelineCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "timeline [SELECTOR...]",
		Short: "Show activity over time, with the top programs of each stretch",
		Long: `Print a row for each step of time: how many CPUs were busy (or, for an event that
is not a clock, how many there were a second), the busiest programs or groups, the
readings of counted events, and any gaps and losses. A row's time suits --since.
Rows are aligned to the Unix epoch, and are widened to hold whole slices of
rolled-up data. There are 100,000 at most.

--json gives event, unit, step_seconds, any warnings as notes, and rows, each with
start, observed_seconds (0 in a gap), samples, weight, lost, throttled, programs
(with --group-by, groups) and counted.

` + selectorSummary,
		Example: `  oprof-report timeline --since 12h
  oprof-report timeline --since 03:10 --until 03:15 --step 5s
  oprof-report timeline --group-by container --json`,
	}
	f := new(requestFlags)
	f.addWindow(cmd)
	f.addIdle(cmd)
	flags := cmd.Flags()
	step := flags.String("step", "", "the `DURATION` of a row, such as 1s or 10m (default: about a screenful of rows)")
	f.addTable(cmd)
	f.view.Top = 3
	flags.Var((*count)(&f.view.Top), "top", "name only the `N` busiest programs or groups of each row")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		step, err := parseStep(*step)
		if err != nil {
			return err
		}
		if f.view.JSON && len(f.GroupBy) > 0 && !flags.Changed("top") {
			f.view.Top = 0 // so that the groups add up
		}
		return f.run(cmd, args, func(w io.Writer, r *query.Request) error {
			t, err := loadTimeline(r, step)
			if err != nil {
				return err
			}
			return text.Timeline(w, t, f.view)
		})
	}
	return cmd
}

// parseStep returns 0 if no step was given.
func parseStep(typed string) (time.Duration, error) {
	if typed == "" {
		return 0, nil
	}
	step, err := units.ParseDuration(typed)
	if err != nil {
		return 0, usage.Errorf("--step: %w", err)
	}
	if step < time.Second || step%time.Second != 0 {
		return 0, usage.Errorf("--step %q is not a whole number of seconds, such as 1s, 5m or 1h", typed)
	}
	return step, nil
}

func loadTimeline(r *query.Request, step time.Duration) (*query.Timeline, error) {
	s, err := r.Open(query.NoNames)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	if step == 0 {
		const screenful = 48
		start, end, err := s.Extent(s.Selection)
		if err != nil {
			return nil, err
		}
		step = query.StepFor(end.Sub(start), screenful)
	}
	t, err := s.Timeline(s.Selection, step)
	if err != nil {
		return nil, err
	}
	if len(t.Programs) == 0 && len(t.Counters) == 0 {
		return nil, s.Unmatched(s.Selection)
	}
	for _, note := range t.Notes {
		r.Warn(note)
	}
	warnOfOtherEvents(r, t.Event.Name, t.Events)
	return t, nil
}
