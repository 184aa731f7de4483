package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
	"oprof/internal/printable"
	"oprof/internal/usage"
	"oprof/report/importer"
	"oprof/report/query"
	"oprof/report/text"
	"oprof/symbolize/debuginfod"
)

// requestFlags holds the flags that choose samples and name their frames.
type requestFlags struct {
	query.Request
	output string
	view   text.Options
	sort   []string // as given
	all    bool
}

// addNamingFlags gives cmd the flags that say where binaries and debug data are.
func addNamingFlags(cmd *cobra.Command) *requestFlags {
	f := new(requestFlags)
	flags := cmd.Flags()
	flags.StringSliceVarP(&f.Names.ImagePaths, "image-path", "p", nil,
		"also look for binaries and debug files in these `DIRS`")
	flags.StringVar(&f.Names.Vmlinux, "vmlinux", "", "take the kernel's source lines and code from `FILE`")
	return f
}

// addRequestFlags gives cmd the flags for the window, idle time and names.
func addRequestFlags(cmd *cobra.Command) *requestFlags {
	f := addNamingFlags(cmd)
	f.addWindow(cmd)
	f.addIdle(cmd)
	cmd.Flags().BoolVar(&f.InterpreterFrames, "interpreter-frames", false,
		"show the frames through which Python's interpreter goes from one function to the next")
	return f
}

func (f *requestFlags) addWindow(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.Since, "since", "", "begin at `TIME`: 15m, 03:12, '2026-12-25 03:12' or RFC 3339")
	cmd.Flags().StringVar(&f.Until, "until", "", "end just before `TIME`; +30s counts from --since")
}

func (f *requestFlags) addIdle(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.Idle, "idle", false, "include the time in which CPUs were idle")
}

// sessionDir returns the directory to read. Where the user named none, it says
// which of the two defaults it took.
func sessionDir(cmd *cobra.Command) string {
	if dir := cli.SessionDir(cmd, ""); dir != "" {
		return dir
	}
	dir := defaultDir()
	inform("Using " + dir + " for samples.")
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

func warn(note string)   { cli.Warnf("%s", note) }
func inform(note string) { fmt.Fprintln(os.Stderr, printable.Text(note)) }

// request returns what the flags and selectors ask for.
func (f *requestFlags) request(cmd *cobra.Command, selectors []string) query.Request {
	r := f.Request
	r.Selectors = query.TagFiles(selectors)
	r.Warn = warn
	r.Inform = inform
	r.Names.Warn = warn
	r.Names.Debuginfod = debuginfod.FromEnvironment()
	if _, readsDir := r.Archives(); readsDir {
		r.Dir = sessionDir(cmd)
	}
	return r
}

// run runs one report, into the file that --output names or else standard output.
func (f *requestFlags) run(cmd *cobra.Command, selectors []string, write func(io.Writer, *query.Request) error) error {
	if err := f.checkInclude(); err != nil {
		return err
	}
	r := f.request(cmd, selectors)
	for _, path := range append([]string{r.Names.Vmlinux}, r.Names.ImagePaths...) {
		if _, err := os.Stat(path); path != "" && err != nil {
			warn(fmt.Sprintf("cannot take names from %s: %v", path, errors.Unwrap(err)))
		}
	}
	f.view.Screen = f.screen(cmd)
	out, err := newOutput(f.output, &r)
	if err != nil {
		return err
	}
	defer out.close()

	progress := showProgress(os.Stderr)
	defer progress.stop()
	r.Warn = func(note string) { progress.above(func() { warn(note) }) }
	r.Inform = func(note string) { progress.above(func() { inform(note) }) }
	r.Names.Progress = progress.naming
	out.beforeWrite = progress.stop

	if err := write(out, &r); err != nil {
		return err
	}
	return out.commit()
}

// checkInclude refuses "-i perf.data", which is how perf is given a file.
func (f *requestFlags) checkInclude() error {
	for _, word := range f.view.Include {
		if _, err := os.Stat(word); err == nil && importer.IsProfile(word) {
			return usage.Errorf("-i chooses functions; to read the file %s, leave -i out", word)
		}
	}
	return nil
}

// onlyTags refuses a selector that a command would otherwise ignore.
func onlyTags(cmd *cobra.Command, selectors []string, tags ...string) error {
	for _, word := range query.TagFiles(selectors) {
		tag, _, tagged := strings.Cut(word, ":")
		if !tagged || !slices.Contains(tags, strings.ToLower(tag)) {
			return usage.Errorf("%s cannot select by %q; it takes %s", cmd.Name(), word, strings.Join(tags, ":, ")+":")
		}
	}
	return nil
}

// warnOfOtherEvents is for a report that has room for one event.
func warnOfOtherEvents(r *query.Request, shown string, all []string) {
	others := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return name == shown })
	if len(others) > 0 {
		r.Warn(fmt.Sprintf("this shows %s alone; choose %s with event:NAME", shown, strings.Join(others, " or ")))
	}
}
