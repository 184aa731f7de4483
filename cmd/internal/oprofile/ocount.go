package oprofile

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
	"oprof/cmd/internal/frontend"
	"oprof/events"
	"oprof/events/stat"
	"oprof/internal/printable"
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
		Use:   "ocount [FLAGS] (-s | -C CPUS | -p PIDS | -r TIDS | COMMAND...)",
		Short: "Count events with OProfile's command line",
		Long: `Count events as OProfile's ocount did. This is "oprof stat" under other flags.
An event may also be spelled as for perf. OPROFILE_EVENTS_DIR is --events-dir.`,
		Example: `  ocount -e page-faults ./prog
  sudo ocount --system-wide --separate-cpu -e INST_RETIRED:0:1:0 -i 1000:5`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(args) > 0 {
				cfg.Command = args
			}
			if !exactlyOne(cfg.Command != nil, cfg.Machine, cfg.CPUs != nil, cfg.PIDs != nil, cfg.TIDs != nil) {
				return usage.Errorf("give exactly one of a command, --system-wide, " +
					"--cpu-list, --process-list and --thread-list")
			}
			cfg.Machine = cfg.Machine || cfg.CPUs != nil
			if cfg.Groups, err = ocountEvents(newResolver(""), lists); err != nil {
				return err
			}
			if cfg.Command == nil && cfg.Intervals == 0 {
				cli.Sayf("ocount: Press Ctrl-C or 'kill -SIGINT' to stop counting")
			}
			return frontend.Count(cmd, cfg, output, func(w io.Writer, report *stat.Report) error {
				var stamp time.Time
				if cfg.Interval > 0 {
					stamp = time.Now()
				}
				return writeOcount(w, report, brief, stamp)
			})
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.SetInterspersed(false)
	flags.BoolVarP(&cfg.Machine, "system-wide", "s", false, "count on the whole machine until SIGINT")
	flags.FuncP("cpu-list", "C", "count on the CPUs in `LIST`", frontend.CPUListInto(&cfg.CPUs))
	flags.IntSliceVarP(&cfg.PIDs, "process-list", "p", nil, "count in the processes `PID,...`")
	flags.IntSliceVarP(&cfg.TIDs, "thread-list", "r", nil, "count in the threads `TID,...`")
	flags.StringArrayVarP(&lists, "events", "e", nil,
		"count the events `NAME[:unitmask[:kernel[:user]]],...` (default cycles, else task-clock)")
	// ocount took abbreviations, and this one is common.
	flags.Func("event", "", func(list string) error { return flags.Set("events", list) })
	flags.Lookup("event").Hidden = true
	flags.BoolVarP(&cfg.PerCPU, "separate-cpu", "c", false, "show each CPU")
	flags.BoolVarP(&cfg.PerThread, "separate-thread", "t", false, "show each thread of the process or thread list")
	flags.BoolVarP(&brief, "brief-format", "b", false, "print [thread,][cpu,]event,count,percent")
	flags.StringVarP(&output, "output-file", "f", "", "write to `FILE`")
	const intervalHelp = "print every `MS[:N]` milliseconds, and stop after N times"
	flags.FuncP("time-interval", "i", intervalHelp, func(text string) (err error) {
		length, times, limited := strings.Cut(text, ":")
		if limited {
			cfg.Intervals, err = strconv.Atoi(times)
			if err != nil || cfg.Intervals < 1 {
				return errors.New("the number of intervals must be 1 or more")
			}
		}
		cfg.Interval, err = frontend.ParseInterval(length)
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

// writeOcount lays the report out as ocount does. brief is its comma-separated
// form; stamp, unless it is zero, is the time of an interval.
func writeOcount(w io.Writer, r *stat.Report, brief bool, stamp time.Time) error {
	var b strings.Builder
	lines, width := r.Lines()
	width = max(width, 24)
	seconds := fmt.Sprintf("%d.%d", stamp.Unix(), stamp.Nanosecond()/1e8)
	switch {
	case stamp.IsZero():
	case brief:
		fmt.Fprintf(&b, "timestamp,%s\n", seconds)
	default:
		fmt.Fprintf(&b, "\nCurrent time (seconds since epoch): %s\n", seconds)
	}
	if !brief {
		kind := "actual"
		if slices.ContainsFunc(lines, func(l stat.Line) bool { return l.Share < 1 }) {
			kind = "scaled"
		}
		if stamp.IsZero() {
			fmt.Fprintf(&b, "\nEvents were actively counted for %.1f seconds.\n", r.Elapsed.Seconds())
		}
		fmt.Fprintf(&b, "Event counts (%s) for %s:\n", kind, printable.Text(r.Subject))
		var titles string
		if lines[0].Thread != nil {
			titles += "Task ID   "
		}
		if lines[0].CPU != nil {
			titles += "CPU   "
		}
		fmt.Fprintf(&b, "\t%-*s %s%-24s %% time counted\n", width, "Event", titles, "Count")
	}
	for _, l := range lines {
		if brief {
			fmt.Fprintf(&b, "%s%s,%d,%.2f\n", l.Scope("%d,", "%d,"), l.Label, l.Count, 100*l.Share)
		} else {
			count := humanize.Comma(int64(min(l.Count, math.MaxInt64)))
			fmt.Fprintf(&b, "\t%-*s %s%-24s %.2f\n", width, l.Label, l.Scope("%-6d", "%-10d"), count, 100*l.Share)
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}
