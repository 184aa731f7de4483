package main

import (
	"slices"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
	"oprof/daemon"
	"oprof/daemon/control"
	"oprof/internal/units"
	"oprof/internal/usage"
)

func recordCommand() *cobra.Command {
	r := daemon.Recording{Settings: daemon.Settings{}}
	cmd := &cobra.Command{
		Use:   "record [SETTINGS] [-a | -p PID] [--duration TIME] [-- COMMAND...]",
		Short: "Take one profile of a command, a process or the machine",
		Long: `Profile a command and everything that it starts, with no daemon and, for one's
own processes, no root. The profile becomes the session "current" in
./oprof_data, and the one that was there becomes "previous".

The command gets the input, the outputs and the signals, and oprof exits as it
did. With -a or -p it only decides how long to record; without one, Ctrl-C does.`,
		Example: `  oprof record -- make -j4 && oprof-report -l
  oprof record -p 4242 --duration 30s
  sudo oprof record -a -e page-faults:100 -- sleep 10`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if r.Command = args; len(args) == 0 && !r.All && !cmd.Flags().Changed("pid") {
				return usage.Errorf("say what to record: a command, -p PID, or -a for the whole machine")
			}
			return record(cmd, r, "", "")
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.BoolVarP(&r.All, "all", "a", false, "record the whole machine")
	flags.IntVarP(&r.PID, "pid", "p", 0, "record the process `PID`, its threads and its descendants")
	flags.Func("duration", "stop after `TIME`, and send the command SIGTERM", func(text string) (err error) {
		r.Duration, err = units.ParsePositiveDuration(text)
		return err
	})
	flags.BoolVar(&r.Append, "append", false, `add to the session "current"`)
	flags.BoolP("call-graph", "g", false, "perf's flag; stacks are always recorded")
	flags.Lookup("call-graph").Hidden = true
	cmd.MarkFlagsMutuallyExclusive("all", "pid")
	return settingsOf(cmd, r.Settings)
}

// record takes a profile for "oprof record" or operf, which differ in the words
// with which they begin and end.
func record(cmd *cobra.Command, r daemon.Recording, begun, done string) error {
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
		warnOf(report)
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
	cli.Sayf("Recorded in %s. Samples: %s.", r.Dir, describeSamples(report))
	if report.Samples.Taken == 0 {
		r.Warn("no sample was taken: the run was too short, or the event too rare, for this rate; raise -F or lower the period")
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
