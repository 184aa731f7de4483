package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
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
taken since it was launched. The exit code is 3 when there is no daemon.`,
		Example: "  sudo oprof status\n  sudo oprof status --json | jq .samples.lost",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			report, err := statusOf(cli.SessionDir(cmd, cli.SystemDir))
			if err != nil {
				return err
			}
			if asJSON {
				out := json.NewEncoder(cmd.OutOrStdout())
				out.SetIndent("", "  ")
				err = out.Encode(report)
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

// statusOf reports the absence of a daemon as a state, not an error.
func statusOf(dir string) (*control.Report, error) {
	report, err := control.Status(dir)
	if errors.Is(err, control.ErrNoDaemon) {
		return &control.Report{State: control.Stopped, SessionDir: dir, Events: []control.Event{}}, nil
	}
	return report, err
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
		row("Events", "%s", describeEvents(r))
		row("Unwinder", "%s", describeUnwinder(r))
	}
	if len(r.Settings) > 0 {
		row("Settings", "%s", daemon.Settings(r.Settings))
	}
	row("Samples", "%s", describeSamples(r))
	if r.StoreError != "" {
		row("Store", "cannot write, and keeps trying: %s", r.StoreError)
	}
	for _, warning := range r.Warnings {
		row("Warning", "%s", warning)
	}
}

func describeUnwinder(r *control.Report) string {
	return strings.TrimSuffix(r.Unwinder+"; "+r.UnwinderReason, "; ")
}

func describeEvents(r *control.Report) string {
	var parts []string
	for _, e := range r.Events {
		switch {
		case e.Counted:
			parts = append(parts, e.Name+" counted")
		case e.Frequency != 0:
			parts = append(parts, fmt.Sprintf("%s at %d Hz", e.Name, e.Frequency))
		default:
			parts = append(parts, fmt.Sprintf("%s every %d", e.Name, e.Period))
		}
	}
	return strings.Join(parts, ", ")
}

func describeSamples(r *control.Report) string {
	s := r.Samples
	var causes []string
	for _, cause := range slices.Sorted(maps.Keys(r.Losses)) {
		if n := r.Losses[cause]; n > 0 {
			causes = append(causes, fmt.Sprintf("%s %d", cause, n))
		}
	}
	text := fmt.Sprintf("%d taken, %d stored, %d filtered, %d lost", s.Taken, s.Stored, s.Filtered, s.Lost)
	if len(causes) > 0 {
		text += " (" + strings.Join(causes, ", ") + ")"
	}
	if s.Backlog > 0 {
		text += fmt.Sprintf(", %d waiting for the disk", s.Backlog)
	}
	return text
}
