package frontend

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"oprof/cmd/internal/cli"
	"oprof/collector/perf"
	"oprof/events/stat"
	"oprof/internal/safefile"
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
	out := cmd.OutOrStdout()
	if output != "" && output != "-" {
		file, err := createCountsFile(output)
		if err != nil {
			return err
		}
		defer file.Close()
		out = file
	}
	warned := map[string]bool{}
	code, err := stat.Run(cfg, func(report *stat.Report) error {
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

// countsFile is the output of a count. A bad path fails before the command runs.
// The file takes its name at the first write, so that a run that fails leaves the
// old one, and intervals can be read as they come.
type countsFile struct {
	pending *safefile.Output // nil once it has its name
	file    *os.File         // outlives pending's own descriptor
}

func createCountsFile(path string) (*countsFile, error) {
	pending, err := safefile.CreateOutput(path)
	if err != nil {
		return nil, err
	}
	if !safefile.IsStream(path) {
		_ = pending.Chmod(countsMode(path)) // a file that stays private is still right
	}
	fd, err := unix.FcntlInt(pending.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		pending.Close()
		return nil, fmt.Errorf("cannot write %s: %w", path, err)
	}
	return &countsFile{pending, os.NewFile(uintptr(fd), path)}, nil
}

// countsMode lets others read counts, which come from no store, as far as the
// umask and the file that they replace allow.
func countsMode(path string) fs.FileMode {
	umask := unix.Umask(0o077)
	unix.Umask(umask)
	mode := fs.FileMode(0o644 &^ umask)
	if old, err := os.Lstat(path); err == nil {
		mode &= old.Mode().Perm() | 0o600
	}
	return mode
}

func (c *countsFile) Write(p []byte) (int, error) {
	n, err := c.file.Write(p)
	if err == nil && c.pending != nil {
		if err = c.pending.Commit(); err == nil {
			c.pending = nil
		}
	}
	return n, err
}

func (c *countsFile) Close() error {
	if c.pending != nil {
		c.pending.Close()
	}
	return c.file.Close()
}
