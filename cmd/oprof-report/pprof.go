package main

import (
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"oprof/internal/usage"
	"oprof/report/pprof"
	"oprof/report/query"
)

func pprofCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pprof -o FILE [SELECTOR...]",
		Short: "Write a pprof file that is complete without the binaries",
		Long: `Write the selected samples as a gzipped profile.proto, with names, source lines
and inlined functions. Warnings and counted events are repeated in its comments.

A sample's first value is samples/count, weighted where the period varied. One
follows for each event: cpu/nanoseconds for a clock, else the event's name. With
several events, samples adds them all up, so choose one with event: for a tool
that reads only that value, such as go build -pgo.

Samples carry the labels comm, exe, pid, tid and cpu, and cgroup and container
where there is one. Past 300,000 distinct samples they lose cpu and then pid and
tid, with a warning; no sample is dropped, and cpu:, tgid: and tid: still select.
An address is the file offset plus an invented base for each file.

With { BEFORE } { AFTER }, it writes their difference as -diff_base would, with the
first side scaled to the second as --by says.

` + selectorSummary,
		Example: `  oprof-report pprof -o cpu.pb.gz && go tool pprof -top cpu.pb.gz
  oprof-report pprof -o default.pgo --since 1h exe:server   # for go build -pgo`,
	}
	f := addRequestFlags(cmd)
	cmd.Flags().StringVarP(&f.output, "output", "o", "",
		"write to `FILE` (default: standard output, unless it is a terminal)")
	basis := addBasis(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if f.output == "" && term.IsTerminal(int(os.Stdout.Fd())) {
			return usage.Errorf("a pprof profile is binary: name a file with -o")
		}
		return f.run(cmd, query.PairFiles(args), func(w io.Writer, r *query.Request) error {
			if r.IsPair() {
				return writePprofDiff(w, r, *basis)
			}
			return writePprof(w, r)
		})
	}
	return cmd
}

func writePprof(w io.Writer, r *query.Request) error {
	s, err := r.Open(query.SourceLines)
	if err != nil {
		return err
	}
	defer s.Close()
	p, err := s.BoundedProfile()
	if err != nil {
		return err
	}
	r.ShowWindow(p)
	if original := pprof.Restore(p); original != nil {
		return pprof.Write(w, original)
	}
	return pprof.Export(w, p)
}
