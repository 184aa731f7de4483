package main

import (
	"time"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
	"oprof/cmd/internal/frontend"
	"oprof/daemon"
	"oprof/internal/units"
	"oprof/internal/usage"
)

const durationHelp = "stop after `TIME`, send the command SIGTERM, and exit 0 if that ends it"

// durationInto returns the function of a flag that takes a length of time.
func durationInto(d *time.Duration) func(string) error {
	return func(text string) (err error) {
		*d, err = units.ParsePositiveDuration(text)
		return err
	}
}

func recordCommand() *cobra.Command {
	r := daemon.Recording{Settings: daemon.Settings{}}
	cmd := &cobra.Command{
		Use:   "record [SETTINGS] [-a | -p PID] [--duration TIME] [-- COMMAND...]",
		Short: "Take one profile of a command, a process or the machine",
		Long: `Profile a command and everything that it starts, with no daemon and, for one's
own processes, no root. The profile becomes the session "current" in
./oprof_data, and the one that was there becomes "previous".

The command gets the input, the outputs and the signals, and oprof exits as it
did. With -a or -p it only decides how long to record; without one, Ctrl-C does.

Without root, kernel.perf_event_paranoid decides what may be recorded: at 2, one's
own processes in user mode; at 1, with the kernel; at 0, the whole machine.`,
		Example: `  oprof record -- make -j4 && oprof-report -l
  oprof record -p 4242 --duration 30s
  sudo oprof record -a -e page-faults:100 -- sleep 10`,
		RunE: func(cmd *cobra.Command, args []string) error {
			r.Command = args
			if len(args) == 0 && !r.All && !cmd.Flags().Changed("pid") {
				return usage.Errorf("say what to record: a command, -p PID, or -a for the whole machine")
			}
			return frontend.Record(cmd, r, "", "")
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.BoolVarP(&r.All, "all", "a", false, "record the whole machine")
	flags.IntVarP(&r.PID, "pid", "p", 0, "record the process `PID`, its threads and its descendants, until it ends")
	flags.Func("duration", durationHelp, durationInto(&r.Duration))
	flags.String("session-dir", "", "keep sessions in `DIR` (default $OPROF_SESSION_DIR, else ./"+cli.RecordDir+")")
	flags.BoolVar(&r.Append, "append", false, `add to the session "current", which otherwise becomes "previous"`)
	flags.BoolP("call-graph", "g", false, "perf's flag; stacks are always recorded")
	flags.Lookup("call-graph").Hidden = true
	cmd.MarkFlagsMutuallyExclusive("all", "pid")
	return settingsOf(cmd, r.Settings)
}
