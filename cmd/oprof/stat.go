package main

import (
	"encoding/json"
	"io"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
	"oprof/cmd/internal/frontend"
	"oprof/events"
	"oprof/events/stat"
	"oprof/internal/usage"
)

func statCommand() *cobra.Command {
	var (
		cfg    stat.Config
		opts   events.Options
		lists  []string
		output string
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "stat [-e SPEC]... [-a | -p PID] [-I INTERVAL] [--json] [-o FILE] [-- COMMAND...]",
		Short: "Count events for a command, a process or the machine",
		Long: `Count events. The counts follow a command or a process, its threads and its
children from CPU to CPU, and leave out whatever else the machine runs.

When there are more events than counters they take turns: each count is then
scaled up and shown with the share of the time that it really ran. Events in
braces take their turns together, so that their ratios are exact.

A ratio, such as instructions per cycle, is shown when both of its events were
counted in the same modes. An event of a shared PMU, such as a memory controller,
counts for the whole machine, and says so.

oprof exits as the command did. With -a or -p the command only decides how long
to count; without one, Ctrl-C does.`,
		Example: `  oprof stat -- make -j4
  oprof stat -e '{cycles,instructions}:u' -e page-faults -- ./prog
  oprof stat -p 4242 --per-thread --duration 10s
  sudo oprof stat -a --per-cpu -I 1s -e context-switches`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			cfg.Machine = cfg.Machine || cfg.CPUs != nil && cfg.PIDs == nil && cfg.TIDs == nil
			if len(args) > 0 {
				cfg.Command = args
			} else if !cfg.Machine && cfg.PIDs == nil && cfg.TIDs == nil {
				return usage.Errorf("say what to count: a command, -p PID, or -a for the whole machine")
			}
			r := events.NewResolver(opts)
			if lists != nil {
				cfg.Groups, err = parseLists(r, lists)
			} else {
				var missing string
				cfg.Groups, missing, err = stat.Defaults(r)
				if missing != "" {
					cli.Warnf("%s", missing)
				}
			}
			if err != nil {
				return err
			}
			return frontend.Count(cmd, cfg, output, func(w io.Writer, report *stat.Report) error {
				switch {
				case !asJSON:
					return report.WriteText(w, cfg.Interval > 0)
				case cfg.Interval > 0:
					return json.NewEncoder(w).Encode(report) // one line each
				}
				return printJSON(w, report)
			})
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.SortFlags = false
	flags.StringArrayVarP(&lists, "event", "e", nil, "count the events `SPEC,...`; repeatable. {A,B}:u is a group "+
		"(default: time, switches, migrations, faults, and whichever of cycles, instructions, branches and "+
		"branch misses open)")
	flags.BoolVarP(&cfg.Machine, "all", "a", false, "count on the whole machine")
	flags.IntSliceVarP(&cfg.PIDs, "pid", "p", nil,
		"count in the processes `PID,...`, their threads and what they start, until they end")
	flags.IntSliceVarP(&cfg.TIDs, "tid", "t", nil, "count in the threads `TID,...` alone, until they end")
	flags.FuncP("cpus", "C", "count only on the CPUs in `LIST`, such as 0,2-3; without -p or -t it implies -a",
		frontend.CPUListInto(&cfg.CPUs))
	flags.BoolVarP(&cfg.PerCPU, "per-cpu", "A", false, "show each CPU")
	flags.BoolVar(&cfg.PerThread, "per-thread", false,
		"with -p or -t, show each thread; a new one counts with its creator")
	const intervalHelp = "print the counts of each `INTERVAL`, at least 10ms, and no total; a bare number is milliseconds"
	flags.FuncP("interval", "I", intervalHelp, func(text string) (err error) {
		cfg.Interval, err = frontend.ParseInterval(text)
		return err
	})
	flags.Func("duration", durationHelp, durationInto(&cfg.Duration))
	flags.BoolVar(&asJSON, "json", false, "print JSON; with -I, one object a line")
	flags.StringVarP(&output, "output", "o", "", "write to `FILE`, and not to standard output after the command's own")
	tableFlags(flags, &opts)
	cmd.MarkFlagsMutuallyExclusive("all", "pid", "tid")
	return cmd
}
