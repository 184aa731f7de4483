// Oprof controls the profiling daemon, records single profiles and counts
// events.
package main

import (
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
)

func subcommands() []*cobra.Command {
	return []*cobra.Command{
		startCommand(),
		stopCommand(),
		dumpCommand(),
		saveCommand(),
		resetCommand(),
		shutdownCommand(),
		setupCommand(),
		statusCommand(),
		topCommand(),
		recordCommand(),
		statCommand(),
		eventsCommand(),
		doctorCommand(),
	}
}

// links holds the tools of OProfile that this program acts as when it is run
// under their names. They exit 1 on wrong usage too.
var links = map[string]func() *cobra.Command{
	"opcontrol": opcontrolCommand,
	"ocount":    ocountCommand,
	"ophelp":    ophelpCommand,
	"operf":     operfCommand,
}

func main() {
	if link, ok := links[filepath.Base(os.Args[0])]; ok {
		os.Exit(runAsOProfile(link(), os.Args[1:]))
	}
	if wantsOpcontrol(os.Args[1:]) {
		os.Exit(cli.Run(newOpcontrol("oprof"), os.Args[1:]))
	}
	os.Exit(cli.Run(rootCommand(), os.Args[1:]))
}

// runAsOProfile is [cli.Run] with OProfile's exit code for wrong usage. The
// exit code of a command that the tool ran is left alone.
func runAsOProfile(tool *cobra.Command, args []string) int {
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

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "oprof",
		Short: "Sample the whole machine all day, or one command once",
		Long: `oprof is a flight recorder for CPU time. Its daemon samples every process and
the kernel, with whole stacks, and keeps the history on this machine. Read what
it stored with oprof-report.

OProfile's long forms work too: oprof --start, --dump, --stop, --status, ...`,
		Example: `  sudo oprof start                  # sample the whole machine from now on
  sudo oprof-report -l --since 15m  # what ran in the last quarter of an hour
  oprof record -- make -j4          # profile one command, without root
  oprof doctor                      # what works on this machine`,
	}
	root.AddCommand(subcommands()...)
	return root
}
