// Oprof controls the profiling daemon, records single profiles and counts
// events.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
	"oprof/cmd/internal/oprofile"
	"oprof/daemon"
	"oprof/symbolize"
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
		reportCommand(),
		recordCommand(),
		statCommand(),
		eventsCommand(),
		doctorCommand(),
	}
}

func main() {
	symbolize.RunIfChild()
	if os.Args[0] == daemon.ChildName {
		os.Exit(daemon.RunChild())
	}
	if code, ok := oprofile.Intercept(os.Args[0], os.Args[1:]); ok {
		os.Exit(code)
	}
	os.Exit(cli.Run(rootCommand(), os.Args[1:]))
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
