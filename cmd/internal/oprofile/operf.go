package oprofile

import (
	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
	"oprof/cmd/internal/frontend"
	"oprof/daemon"
	"oprof/internal/usage"
)

func operfCommand() *cobra.Command {
	r := daemon.Recording{Settings: daemon.Settings{}}
	cmd := &cobra.Command{
		Use:     "operf [FLAGS] (--system-wide | --pid PID | COMMAND...)",
		Short:   "Take one profile with OProfile's command line",
		Long:    `Take one profile as OProfile's operf did. This is "oprof record" under other flags.`,
		Example: "  operf ./prog && opreport -l\n  sudo operf --system-wide -e cpu-clock:1000000",
		RunE: func(cmd *cobra.Command, args []string) error {
			if !exactlyOne(len(args) > 0, r.All, cmd.Flags().Changed("pid")) {
				return usage.Errorf("give exactly one of a command, --pid and --system-wide")
			}
			r.Command = args
			return frontend.Record(cmd, r, "operf: Profiler started", "Profiling done.")
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.SetInterspersed(false)
	flags.BoolVarP(&r.All, "system-wide", "s", false, "profile the whole machine until SIGINT")
	flags.IntVarP(&r.PID, "pid", "p", 0, "profile the process `PID` until it ends, or SIGINT")
	addEvents := func(list string) error { return r.Settings.Set("event", list) }
	flags.FuncP("events", "e", "sample on the events `SPEC,...`", addEvents)
	flags.Func("event", "", addEvents) // operf took abbreviations, and this one is common
	flags.Lookup("event").Hidden = true
	flags.StringP("session-dir", "d", "",
		"keep sessions in `DIR` (default $OPROF_SESSION_DIR, else ./"+cli.RecordDir+")")
	flags.BoolVarP(&r.Append, "append", "a", false, `add to the session "current", which otherwise becomes "previous"`)
	flags.BoolP("callgraph", "g", false, "accepted: stacks are always recorded")
	flags.BoolP("separate-cpu", "c", false, "accepted: CPUs are always recorded")
	flags.BoolP("separate-thread", "t", false, "accepted: threads are always recorded")
	flags.BoolP("lazy-conversion", "l", false, "accepted: there is nothing to convert")
	flags.StringP("vmlinux", "k", "", "accept a `FILE`: kernel names come from the running kernel")
	flags.StringP("verbose", "V", "", "accept a `LEVEL`")
	return cmd
}
