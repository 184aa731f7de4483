package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
	"oprof/internal/printable"
	"oprof/report"
	"oprof/symbolize"
	"oprof/symbolize/debuginfod"
)

// requestFlags holds the flags that choose samples and name their frames.
type requestFlags struct {
	since, until  string
	idle, ownCode bool
	names         symbolize.Options
	roots         []string
	output        string
}

// addNamingFlags gives cmd the flags that say where binaries and debug data are.
func addNamingFlags(cmd *cobra.Command) *requestFlags {
	f := new(requestFlags)
	f.addNames(cmd)
	return f
}

// addRequestFlags gives cmd the flags for the window, idle time and names.
func addRequestFlags(cmd *cobra.Command) *requestFlags {
	f := addNamingFlags(cmd)
	f.addWindow(cmd)
	f.addIdle(cmd)
	return f
}

func (f *requestFlags) addNames(cmd *cobra.Command) {
	cmd.Flags().StringSliceVarP(&f.names.ImagePaths, "image-path", "p", nil, "also look for binaries and debug files in these `DIRS`")
	cmd.Flags().StringVar(&f.names.Vmlinux, "vmlinux", "", "take the kernel's source lines from `FILE`")
}

func (f *requestFlags) addWindow(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.since, "since", "", "begin at `TIME`: 15m, 03:12, '2026-12-25 03:12' or RFC 3339")
	cmd.Flags().StringVar(&f.until, "until", "", "end just before `TIME`")
}

func (f *requestFlags) addIdle(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.idle, "idle", false, "include the time in which CPUs were idle")
}

// sessionDir returns the directory to read. Where the user named none, it says
// which of the two defaults it took.
func sessionDir(cmd *cobra.Command) string {
	if dir := cli.SessionDir(cmd, ""); dir != "" {
		return dir
	}
	dir := defaultDir()
	fmt.Fprintf(os.Stderr, "Using %s for samples.\n", printable.Text(dir))
	return dir
}

func defaultDir() string {
	if info, err := os.Stat(cli.RecordDir); err == nil && info.IsDir() {
		if dir, err := filepath.Abs(cli.RecordDir); err == nil {
			return dir
		}
	}
	return cli.SystemDir
}

func warn(note string) { cli.Warnf("%s", note) }

// request returns what the flags and selectors ask for.
func (f *requestFlags) request(cmd *cobra.Command, selectors []string) report.Request {
	r := report.Request{Selectors: selectors, Since: f.since, Until: f.until, Idle: f.idle, OwnCode: f.ownCode, Names: f.names, Warn: warn}
	if r.Dir = cli.SessionDir(cmd, defaultDir()); r.ReadsDir() {
		r.Dir = sessionDir(cmd)
	}
	r.Names.Warn, r.Names.Debuginfod = warn, debuginfod.FromEnvironment()
	r.Names.ImagePaths = append(r.Names.ImagePaths, f.roots...)
	return r
}

// run runs one report, into the file that --output names or else standard output.
func (f *requestFlags) run(cmd *cobra.Command, selectors []string, write func(io.Writer, report.Request) error) error {
	r := f.request(cmd, selectors)
	for _, path := range append([]string{r.Names.Vmlinux}, r.Names.ImagePaths...) {
		if _, err := os.Stat(path); path != "" && err != nil {
			warn(fmt.Sprintf("cannot take names from %s: %v", path, errors.Unwrap(err)))
		}
	}
	out, err := openOutput(f.output)
	if err != nil {
		return err
	}
	defer out.discard()

	progress := showProgress(os.Stderr)
	defer progress.stop()
	r.Warn = func(note string) { progress.above(func() { warn(note) }) }
	r.Names.Warn, r.Names.Progress = r.Warn, progress.naming
	out.before = progress.stop

	if err := write(out, r); err != nil {
		return err
	}
	return out.keep()
}
