package main

import (
	"time"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
	"oprof/internal/usage"
	"oprof/report/top"
)

func topCommand() *cobra.Command {
	cfg := top.Config{Interval: 2 * time.Second, Window: 5 * time.Second}
	cmd := &cobra.Command{
		Use:   "top [SELECTOR...]",
		Short: "Watch the hottest programs and functions, live",
		Long: `Show what the running daemon sampled in the last few seconds: the hottest
programs and functions, each CPU's load, event rates and losses. Selectors are
those of oprof-report. When not on a terminal, print one snapshot.

Keys:
  up, down   move               tab   switch between the tables
  enter      a function's callers, or a program's functions
  esc        back               /     filter by name
  s          sort               e     next event
  p, space   pause              q     quit
  w          who waits now, for how long and where; event:wait starts there`,
		Example: `  sudo oprof top
  sudo oprof top cgroup:nginx.service
  sudo oprof top --window 1m > busy.txt`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cfg.Interval < 100*time.Millisecond {
				return usage.Errorf("--interval must be at least 100ms")
			}
			if cfg.Window < time.Second || cfg.Window > time.Hour {
				return usage.Errorf("--window must be from 1s to 1h; for more, use oprof-report --since")
			}
			cfg.Dir, cfg.Selectors = cli.SessionDir(cmd, cli.SystemDir), args
			return top.Run(cmd.Context(), cfg)
		},
	}
	cmd.Flags().FuncP("interval", "d", "update every `TIME`, at least 100ms (default 2s)", durationInto(&cfg.Interval))
	cmd.Flags().FuncP("window", "w", "cover the last `TIME`, from 1s to 1h (default 5s)", durationInto(&cfg.Window))
	cmd.Flags().BoolVar(&cfg.Once, "once", false, "print one snapshot, even on a terminal")
	return cmd
}
