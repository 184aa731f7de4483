package frontend

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
	"oprof/collector/perf"
	"oprof/events/stat"
	"oprof/internal/units"
	"oprof/internal/usage"
)

// CPUListInto returns the function of a flag that takes a list of CPUs.
func CPUListInto(cpus *[]int) func(string) error {
	return func(list string) (err error) {
		*cpus, err = perf.ParseCPUList(list)
		if err == nil && *cpus == nil {
			return errors.New("the list is empty")
		}
		return err
	}
}

const minInterval = 10 * time.Millisecond

// ParseInterval takes a bare number as milliseconds, as perf and ocount do.
func ParseInterval(text string) (time.Duration, error) {
	if _, err := units.ParseDuration(text + "ms"); err == nil { // It had no unit.
		text += "ms"
	}
	interval, err := units.ParsePositiveDuration(text)
	if err == nil && interval < minInterval {
		return 0, fmt.Errorf("the shortest interval is %v", minInterval)
	}
	return interval, err
}

// Count runs "oprof stat" or ocount, which differ in how they write a report.
func Count(cmd *cobra.Command, cfg stat.Config, output string, write func(io.Writer, *stat.Report) error) error {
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
		out = file
		if isRegular(file) {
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
