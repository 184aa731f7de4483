package main

import (
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
	"oprof/events"
	"oprof/events/stat"
	"oprof/internal/usage"
)

func ocountCommand() *cobra.Command {
	var (
		cfg    stat.Config
		lists  []string
		output string
		brief  bool
	)
	cmd := &cobra.Command{
		Use:     "ocount [FLAGS] (--system-wide | --cpu-list CPUS | --process-list PIDS | --thread-list TIDS | COMMAND...)",
		Short:   "Count events with OProfile's command line",
		Long:    `Count events as OProfile's ocount did. This is "oprof stat" under other flags.`,
		Example: "  ocount -e page-faults ./prog\n  sudo ocount --system-wide --separate-cpu -e INST_RETIRED:0:1:0 -i 1000:5",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(args) > 0 {
				cfg.Command = args
			}
			targets := 0
			for _, given := range []bool{cfg.Command != nil, cfg.Machine, cfg.CPUs != nil, cfg.PIDs != nil, cfg.TIDs != nil} {
				if given {
					targets++
				}
			}
			if targets != 1 {
				return usage.Errorf("give exactly one of a command, --system-wide, --cpu-list, --process-list and --thread-list")
			}
			cfg.Machine = cfg.Machine || cfg.CPUs != nil
			if cfg.Groups, err = ocountEvents(oprofileResolver(""), lists); err != nil {
				return err
			}
			if cfg.Command == nil && cfg.Intervals == 0 {
				cli.Sayf("ocount: Press Ctrl-C or 'kill -SIGINT' to stop counting")
			}
			return count(cmd, cfg, output, func(w io.Writer, report *stat.Report) error {
				var stamp time.Time
				if cfg.Interval > 0 {
					stamp = time.Now()
				}
				return report.WriteOcount(w, brief, stamp)
			})
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.SetInterspersed(false)
	flags.BoolVarP(&cfg.Machine, "system-wide", "s", false, "count on the whole machine until SIGINT")
	flags.FuncP("cpu-list", "C", "count on the CPUs in `LIST`", cpuListInto(&cfg.CPUs))
	flags.IntSliceVarP(&cfg.PIDs, "process-list", "p", nil, "count in the processes `PID,...`")
	flags.IntSliceVarP(&cfg.TIDs, "thread-list", "r", nil, "count in the threads `TID,...`")
	flags.StringArrayVarP(&lists, "events", "e", nil, "count the events `NAME[:unitmask[:kernel[:user]]],...` (default cycles, else task-clock)")
	flags.Func("event", "", func(list string) error { return flags.Set("events", list) }) // ocount took abbreviations
	flags.Lookup("event").Hidden = true
	flags.BoolVarP(&cfg.PerCPU, "separate-cpu", "c", false, "show each CPU")
	flags.BoolVarP(&cfg.PerThread, "separate-thread", "t", false, "show each thread of the process or thread list")
	flags.BoolVarP(&brief, "brief-format", "b", false, "print [thread,][cpu,]event,count,percent")
	flags.StringVarP(&output, "output-file", "f", "", "write to `FILE`")
	flags.FuncP("time-interval", "i", "print every `MS[:N]` milliseconds, and stop after N times", func(text string) (err error) {
		length, times, limited := strings.Cut(text, ":")
		if limited {
			if cfg.Intervals, err = strconv.Atoi(times); err != nil || cfg.Intervals < 1 {
				return errors.New("the number of intervals must be 1 or more")
			}
		}
		cfg.Interval, err = parseInterval(length)
		return err
	})
	flags.BoolP("verbose", "V", false, "accepted")
	return cmd
}

func ocountEvents(r *events.Resolver, lists []string) ([]events.Group, error) {
	if lists == nil {
		groups, err := r.ParseList("cycles")
		if err != nil || groups[0][0].Probe() == nil {
			return groups, err
		}
		cli.Warnf("cycles cannot be counted here ('oprof doctor' says why), so task-clock is, in nanoseconds")
		return r.ParseList("task-clock")
	}
	var groups []events.Group
	for _, text := range events.Split(strings.Join(lists, ",")) {
		e, err := r.ParseCountless(text)
		if err != nil {
			return nil, err
		}
		groups = append(groups, events.Group{e})
	}
	return groups, nil
}
