// Oprof-report reads the sessions that oprof has stored. It needs neither the
// daemon nor root.
package main

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
	"oprof/symbolize"
)

func subcommands() []*cobra.Command {
	return []*cobra.Command{
		treeCommand(),
		pprofCommand(),
		foldedCommand(),
		sessionsCommand(),
		deleteCommand(),
		timelineCommand(),
		diffCommand(),
		whyCommand(),
		annotateCommand(),
		archiveCommand(),
		importCommand(),
		checkCommand(),
		serveCommand(),
		htmlCommand(),
		pushCommand(),
	}
}

// links holds the tools of OProfile that this program acts as when it is run
// under their names.
var links = map[string]func() *cobra.Command{
	"opreport":   opreportCommand,
	"opannotate": opannotateCommand,
}

func main() {
	symbolize.RunIfChild()
	paceCollector()
	args := windowsInBraces(os.Args[1:])
	if link, ok := links[filepath.Base(os.Args[0])]; ok {
		os.Exit(min(cli.Run(link(), args), 1)) // OProfile's tools exit 1 on wrong usage too
	}
	os.Exit(cli.Run(rootCommand(), args))
}

// windowsInBraces turns --since and --until between braces into the selectors
// since: and until:. As flags they would lose their place and hold for both groups.
func windowsInBraces(args []string) []string {
	var out []string
	open := false
	for i := 0; i < len(args); i++ {
		word, opens := strings.CutPrefix(args[i], "{")
		open = open || opens
		flag, value, joined := strings.Cut(word, "=")
		hasValue := joined || i+1 < len(args) && args[i+1] != "}"
		if open && (flag == "--since" || flag == "--until") && hasValue {
			if !joined {
				i++
				value = args[i]
			}
			if opens {
				out = append(out, "{")
			}
			out = append(out, flag[2:]+":"+value)
		} else {
			out = append(out, args[i])
		}
		open = open && !strings.HasSuffix(args[i], "}")
	}
	return out
}

func rootCommand() *cobra.Command {
	root := textCommand("oprof-report")
	root.Short = "Report on the samples that oprof has stored"
	root.Long = `oprof-report shows where the time went: by program and library, by function
(-l), with callers and callees (-c), or by anything in --group-by. 'oprof report'
runs it too.

` + reportHelp
	root.Example = `  oprof-report                                  # by program and library
  oprof-report -l --since 15m                   # the hottest functions lately
  oprof-report --group-by container,process     # who used the CPU
  oprof-report tree ./server                    # the calls of one program
  oprof-report -l --since 03:10 --until 03:15   # last night's spike
  oprof-report pprof -o cpu.pb.gz && go tool pprof -http :8080 cpu.pb.gz`
	root.SuggestionsMinimumDistance = 2
	root.AddCommand(subcommands()...)
	return root
}
