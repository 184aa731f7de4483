package main

import (
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"oprof/internal/usage"
	"oprof/report"
)

func pprofCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pprof -o FILE [SELECTOR...]",
		Short: "Write a pprof file that is complete without the binaries",
		Long: `Write the selected samples as a gzipped profile.proto, with names, source lines
and inlined functions. Samples carry the labels comm, exe, pid, tid and cpu, and
cgroup and container where there is one. A selection that is too varied for
bounded memory loses cpu and then pid and tid, with a warning.

` + selectorHelp,
		Example: `  oprof-report pprof -o cpu.pb.gz && go tool pprof -top cpu.pb.gz
  oprof-report pprof -o default.pgo --since 1h exe:server   # for go build -pgo`,
	}
	f := addRequestFlags(cmd)
	cmd.Flags().StringVarP(&f.output, "output", "o", "", "write to `FILE` (default: standard output, unless it is a terminal)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if f.output == "" && term.IsTerminal(int(os.Stdout.Fd())) {
			return usage.Errorf("a pprof profile is binary: name a file with -o")
		}
		return f.run(cmd, args, report.Pprof)
	}
	return cmd
}
