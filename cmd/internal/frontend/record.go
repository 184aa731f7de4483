package frontend

import (
	"slices"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
	"oprof/daemon"
	"oprof/daemon/control"
	"oprof/internal/usage"
)

// Record takes a profile for "oprof record" or operf, which differ in the words
// with which they begin and end.
func Record(cmd *cobra.Command, r daemon.Recording, begun, done string) error {
	if cmd.Flags().Changed("pid") && r.PID <= 0 {
		return usage.Errorf("%d is not a process ID", r.PID)
	}
	r.Dir = cli.SessionDir(cmd, cli.RecordDir)
	var warned []string
	r.Warn = func(message string) { cli.Warnf("%s", message) }
	r.Started = func(report *control.Report) {
		if begun != "" {
			cli.Sayf("%s", begun)
		}
		saySampling(report)
		WarnOfStatus(report)
		warned = report.Warnings
		if len(r.Command) == 0 && r.Duration == 0 {
			cli.Sayf("Press Ctrl-C to end the recording.")
		}
	}
	report, code, err := daemon.Record(r)
	if err != nil {
		return err
	}
	for _, warning := range report.Warnings {
		if !slices.Contains(warned, warning) {
			r.Warn(warning)
		}
	}
	cli.Sayf("Recorded in %s. Samples: %s.", r.Dir, DescribeSamples(report))
	if report.Samples.Taken == 0 {
		r.Warn("no sample was taken: the run was too short, or the event too rare, for this rate; " +
			"raise -F or lower the period")
	} else if report.Samples.Filtered == report.Samples.Taken {
		r.Warn("--image or --cgroup left out every sample")
	}
	if done != "" {
		cli.Sayf("%s", done)
	}
	if code != 0 {
		return cli.Exit{Code: code}
	}
	return nil
}
