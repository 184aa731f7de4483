package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
	"oprof/collector/perf"
	"oprof/events"
	"oprof/events/stat"
	"oprof/internal/units"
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
				if cfg.Groups, missing, err = stat.Defaults(r); missing != "" {
					cli.Warnf("%s", missing)
				}
			}
			if err != nil {
				return err
			}
			return count(cmd, cfg, output, func(w io.Writer, report *stat.Report) error {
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
	flags.StringArrayVarP(&lists, "event", "e", nil, "count the events `SPEC,...`; {A,B} is a group (default: time, switches, faults, cycles, instructions, branches)")
	flags.BoolVarP(&cfg.Machine, "all", "a", false, "count on the whole machine")
	flags.IntSliceVarP(&cfg.PIDs, "pid", "p", nil, "count in the processes `PID,...`, their threads and what they start")
	flags.IntSliceVarP(&cfg.TIDs, "tid", "t", nil, "count in the threads `TID,...` alone")
	flags.FuncP("cpus", "C", "count only on the CPUs in `LIST`, such as 0,2-3; without -p or -t it implies -a", cpuListInto(&cfg.CPUs))
	flags.BoolVarP(&cfg.PerCPU, "per-cpu", "A", false, "show each CPU")
	flags.BoolVar(&cfg.PerThread, "per-thread", false, "with -p or -t, show each thread; a new one counts with its creator")
	flags.FuncP("interval", "I", "print the counts of each `INTERVAL`, such as 500ms; a bare number is milliseconds", func(text string) (err error) {
		cfg.Interval, err = parseInterval(text)
		return err
	})
	flags.Func("duration", "stop after `TIME`, and send the command SIGTERM", func(text string) (err error) {
		cfg.Duration, err = units.ParsePositiveDuration(text)
		return err
	})
	flags.BoolVar(&asJSON, "json", false, "print JSON; with -I, one object a line")
	flags.StringVarP(&output, "output", "o", "", "write to `FILE`, apart from the command's output")
	tableFlags(flags, &opts)
	cmd.MarkFlagsMutuallyExclusive("all", "pid", "tid")
	return cmd
}

func cpuListInto(cpus *[]int) func(string) error {
	return func(list string) (err error) {
		if *cpus, err = perf.ParseCPUList(list); err == nil && *cpus == nil {
			return errors.New("the list is empty")
		}
		return err
	}
}

const minInterval = 10 * time.Millisecond

// parseInterval takes a bare number as milliseconds, as perf and ocount do.
func parseInterval(text string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "ms"
	}
	interval, err := units.ParsePositiveDuration(text)
	if err == nil && interval < minInterval {
		return 0, fmt.Errorf("the shortest interval is %v", minInterval)
	}
	return interval, err
}

// count runs "oprof stat" or ocount, which differ in how they write a report.
func count(cmd *cobra.Command, cfg stat.Config, output string, write func(io.Writer, *stat.Report) error) error {
	if cfg.PerThread && cfg.PIDs == nil && cfg.TIDs == nil {
		return usage.Errorf("counts for each thread need running processes or threads to attach to")
	}
	out, begin := cmd.OutOrStdout(), func() error { return nil }
	if output != "" && output != "-" {
		// A bad path fails before the command runs, and a run that fails leaves the old content.
		file, err := os.OpenFile(output, os.O_WRONLY|os.O_CREATE, 0o666)
		if err != nil {
			return err
		}
		defer file.Close()
		if out = file; isRegular(file) {
			begin = func() error { return file.Truncate(0) }
		}
	}
	warned, first := map[string]bool{}, true
	code, err := stat.Run(cfg, func(report *stat.Report) error {
		if first {
			first = false
			if err := begin(); err != nil {
				return err
			}
		}
		err := write(out, report)
		for _, warning := range report.Warnings {
			if !warned[warning] {
				warned[warning] = true
				cli.Warnf("%s", warning)
			}
		}
		return err
	})
	if err == nil && code != 0 {
		return cli.Exit{Code: code}
	}
	return err
}

func isRegular(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}
