package main

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
	"oprof/cmd/internal/frontend"
	"oprof/daemon"
	"oprof/daemon/control"
	"oprof/internal/printable"
)

const exitNoDaemon = 3

func statusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what the daemon is doing and what it has lost",
		Long: `Show the daemon's state, events and unwinder, and account for every sample
taken since it was launched. Taken is the sum of stored, filtered, lost and those
waiting for the disk. The exit code is 3 when there is no daemon.`,
		Example: "  sudo oprof status\n  sudo oprof status --json | jq .samples.lost",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			report, err := frontend.Status(cli.SessionDir(cmd, cli.SystemDir))
			if err != nil {
				return err
			}
			if asJSON {
				err = printJSON(cmd.OutOrStdout(), report)
			} else {
				printStatus(cmd.OutOrStdout(), report)
			}
			if err == nil && report.State == control.Stopped {
				return cli.Exit{Code: exitNoDaemon}
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

var launchers = map[control.Launcher]string{
	control.ByStart:   "launched by oprof start",
	control.ByHand:    "in the foreground",
	control.BySystemd: "run by systemd",
	control.ByRecord:  "oprof record",
}

func printStatus(w io.Writer, r *control.Report) {
	row := func(title, format string, args ...any) {
		fmt.Fprintf(w, "%-12s%s\n", title+":", printable.Text(fmt.Sprintf(format, args...)))
	}
	if r.State == control.Stopped {
		row("State", "stopped (no daemon is running in %s)", r.SessionDir)
		return
	}
	row("State", "%s (pid %d, %s)", r.State, r.PID, launchers[r.Launcher])
	row("Launched", "%s", r.Started.Local().Format(time.DateTime))
	row("Directory", "%s", r.SessionDir)
	if len(r.Events) > 0 {
		row("Events", "%s", frontend.DescribeEvents(r))
		row("Unwinder", "%s", frontend.DescribeUnwinder(r))
		row("Waiting", "%s", frontend.DescribeWaiting(r))
	}
	if len(r.Settings) > 0 {
		row("Settings", "%s", daemon.Settings(r.Settings))
	}
	row("Samples", "%s", frontend.DescribeSamples(r))
	if r.StoreError != "" {
		row("Store", "cannot write, and keeps trying: %s", r.StoreError)
	}
	for _, warning := range r.Warnings {
		row("Warning", "%s", warning)
	}
}
