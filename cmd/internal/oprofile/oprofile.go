// Package oprofile holds OProfile's command names, flags and layouts, so that old
// scripts run unchanged. It only translates: nothing else in oprof knows of them.
package oprofile

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
	"oprof/events"
)

// controlTools are the tools that oprof acts as when it is run under their names.
var controlTools = map[string]func() *cobra.Command{
	"opcontrol": func() *cobra.Command { return opcontrolCommand("opcontrol") },
	"ocount":    ocountCommand,
	"ophelp":    ophelpCommand,
	"operf":     operfCommand,
}

// Intercept runs a command line of oprof that is one of OProfile's, by the name
// of the program or by a long form such as "oprof --start". For any other, ok is false.
func Intercept(program string, args []string) (exitCode int, ok bool) {
	if tool, ok := controlTools[filepath.Base(program)]; ok {
		return runTool(tool(), args), true
	}
	if isLongForm(args) {
		return cli.Run(opcontrolCommand("oprof"), args), true
	}
	return 0, false
}

// runTool is [cli.Run] with OProfile's exit code, 1, for wrong usage. The
// exit code of a command that the tool ran is left alone.
func runTool(tool *cobra.Command, args []string) int {
	passedOn := false
	run := tool.RunE
	tool.RunE = func(cmd *cobra.Command, args []string) error {
		err := run(cmd, args)
		exit, ok := err.(cli.Exit)
		passedOn = ok && exit.Err == nil
		return err
	}
	code := cli.Run(tool, args)
	if passedOn {
		return code
	}
	return min(code, 1)
}

// newResolver honours the variable with which OProfile moved its tables.
func newResolver(cpuType string) *events.Resolver {
	return events.NewResolver(events.Options{CPUType: cpuType, EventsDir: os.Getenv("OPROFILE_EVENTS_DIR")})
}

func exactlyOne(given ...bool) bool {
	first := slices.Index(given, true)
	return first >= 0 && !slices.Contains(given[first+1:], true)
}
