package main

import (
	"errors"

	"github.com/spf13/cobra"

	"oprof/events/doctor"
)

func doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Try out what works on this machine, and say how to mend the rest",
		Long: `Try out privileges, the timer, the hardware counters on each CPU, precise
sampling, eBPF, kernel symbols and tracepoints, as the user who runs it. Each
fault comes with its cause and cure. Nothing is changed or stored.

The exit code is 1 only if nothing at all can be sampled.`,
		Example: "  sudo oprof doctor\n  oprof doctor --json | jq -r '.checks[] | select(.name == \"pmu\").code'",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			report := doctor.Examine()
			if asJSON {
				err = printJSON(cmd.OutOrStdout(), report)
			} else {
				err = report.WriteText(cmd.OutOrStdout())
			}
			if err == nil && !report.CanSample() {
				return errors.New("nothing can be sampled here")
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
