// Oprof-report reads the sessions that oprof has stored. It needs neither the
// daemon nor root.
package main

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/cli"
)

func subcommands() []*cobra.Command {
	return []*cobra.Command{
		pprofCommand(),
		foldedCommand(),
		sessionsCommand(),
		deleteCommand(),
		timelineCommand(),
		diffCommand(),
		annotateCommand(),
		archiveCommand(),
		checkCommand(),
		serveCommand(),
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
		if open && (flag == "--since" || flag == "--until") && (joined || i+1 < len(args) && args[i+1] != "}") {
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

const selectorHelp = `Selectors narrow a report. All must hold; a comma separates alternatives, and
names may be shell patterns.

  PATH, image:PATH   a program, or a library that samples struck
  exe:, lib-image:   only the first, or only the second, of those meanings
  comm:NAME          a thread's name
  tgid:N, tid:N      a process, a thread
  cpu:0-3            CPUs
  cgroup:PATH        a cgroup and those below it
  container:ID       a container, by its ID or the beginning of it
  event:NAME         one of several sampled events
  session:NAME       a saved session (default: current)
  archive:FILE       a file written by 'oprof-report archive'

Also image-exclude:, session-exclude:, count: and unit-mask:. A TIME is an age
(15m), a time of day (03:12), a date (2026-12-25 03:12) or RFC 3339.`

func rootCommand() *cobra.Command {
	root := textCommand("oprof-report")
	root.Short = "Report on the samples that oprof has stored"
	root.Long = `oprof-report shows where the time went: by program and library, by function
(-l), by address (-d), or with callers and callees (-c). It reads ./` + cli.RecordDir + ` if
that exists and otherwise ` + cli.SystemDir + `, after asking a running daemon to
write out its latest samples.

` + selectorHelp
	root.Example = `  oprof-report                                  # by program and library
  oprof-report -l --top 20 --since 15m          # the hottest functions lately
  oprof-report -c -t 1 ./server                 # callers and callees in one program
  oprof-report -l --since 03:10 --until 03:15   # last night's spike
  oprof-report pprof -o cpu.pb.gz && go tool pprof -http :8080 cpu.pb.gz`
	root.SuggestionsMinimumDistance = 2
	root.AddCommand(subcommands()...)
	return root
}
