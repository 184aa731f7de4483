// Package cli holds what the three commands have in common: the session
// directory flag and the meaning of exit codes.
package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"oprof/internal/printable"
	"oprof/internal/units"
	"oprof/internal/usage"
	"oprof/internal/version"
)

// SystemDir is the daemon's default session directory. It is a variable so that
// the tests' builds can point it away from the machine's own, with -ldflags -X.
var SystemDir = "/var/lib/oprof"

// RecordDir is the default session directory of "oprof record".
const RecordDir = "oprof_data"

// Exit is an error that ends the program with Code. A nil Err prints nothing.
type Exit struct {
	Code int
	Err  error
}

func (e Exit) Error() string {
	if e.Err == nil {
		return fmt.Sprintf("exit status %d", e.Code)
	}
	return e.Err.Error()
}

func (e Exit) Unwrap() error { return e.Err }

const exitUsage = 2

// SessionDir returns the directory named by --session-dir or
// OPROF_SESSION_DIR, else fallback.
func SessionDir(cmd *cobra.Command, fallback string) string {
	return units.ExpandHome(cmp.Or(cmd.Flag("session-dir").Value.String(), os.Getenv("OPROF_SESSION_DIR"), fallback))
}

// Warnf prints a warning on standard error.
func Warnf(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "warning:", lines(fmt.Sprintf(format, args...)))
}

// Sayf tells of progress, on standard error.
func Sayf(format string, args ...any) {
	fmt.Fprintln(os.Stderr, printable.Text(fmt.Sprintf(format, args...)))
}

// lines makes a message safe for a terminal and keeps its line breaks.
func lines(message string) string {
	parts := strings.Split(strings.ReplaceAll(message, "\n\t", "\n  "), "\n") // cobra indents with tabs
	for i, part := range parts {
		parts[i] = printable.Text(part)
	}
	return strings.Join(parts, "\n")
}

// Run gives root the common flags, runs it on args, prints any error and
// returns the exit code. Commands do their work in RunE: an error from before
// that is wrong usage, as is one that package usage has marked.
func Run(root *cobra.Command, args []string) int {
	root.Version = version.Number
	root.SilenceErrors, root.SilenceUsage = true, true
	if root.Flags().Lookup("session-dir") == nil {
		root.PersistentFlags().String("session-dir", "",
			"keep sessions in `DIR` (default $OPROF_SESSION_DIR, else "+SystemDir+")")
	}
	began := false
	walk(root, func(cmd *cobra.Command) {
		wrapFlagHelp(cmd)
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				began = true
				return run(cmd, args)
			}
		}
	})
	root.SetArgs(append([]string{}, args...))

	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	exit := Exit{Code: 1, Err: err}
	if !errors.As(err, &exit) && (!began || usage.Is(err)) {
		exit.Code = exitUsage
	}
	if exit.Err != nil {
		fmt.Fprintf(os.Stderr, "%s: %s\n", root.Name(), lines(err.Error()))
		if exit.Code == exitUsage {
			fmt.Fprintf(os.Stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
		}
	}
	return exit.Code
}

func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		walk(sub, visit)
	}
}

// wrapFlagHelp breaks the help of each flag into lines, which pflag indents.
func wrapFlagHelp(cmd *cobra.Command) {
	const width = 66 // about 100 columns, with the flags' names
	wrap := func(flag *pflag.Flag) { flag.Usage = Wrap(strings.Fields(flag.Usage), width, "") }
	cmd.Flags().VisitAll(wrap)
	cmd.PersistentFlags().VisitAll(wrap)
}

// Wrap lays out words in lines of at most width bytes, each after indent.
func Wrap(words []string, width int, indent string) string {
	var lines []string
	for _, word := range words {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+1+len(word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, indent+word)
		}
	}
	return strings.Join(lines, "\n")
}
