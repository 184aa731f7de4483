package main

import (
	"io"

	"github.com/spf13/cobra"

	"oprof/report"
)

func diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff [SELECTOR...] { SELECTOR... } { SELECTOR... }",
		Short: "Show what changed between two windows, sessions or builds",
		Long: `List functions by how much they changed from the first selection to the second.
Selectors outside the braces hold for both; --since and --until may stand inside.
Functions are matched by name, and samples are weighed by their period, so builds
and sampling rates may differ.

  --by share   each function's part of its own profile: what changed in the mix
  --by rate    its CPU for each second observed: what made the machine busier
  --by total   its CPU in all: for two runs of the same job

` + selectorHelp,
		Example: `  oprof-report diff { session:previous } { session:current }
  oprof-report diff --by rate { --since 02:00 --until 03:00 } { --since 03:12 --until 03:14 }
  oprof-report diff -o diff.pb.gz exe:server { archive:old.oprof } { --since 1h }`,
	}
	f := addRequestFlags(cmd)
	var o report.DiffOptions
	cmd.Flags().StringVar(&o.By, "by", "share", "compare by `WHAT`: share, rate or total")
	cmd.Flags().BoolVar(&o.Inlines, "inlines", false, "list inlined functions apart from those they were compiled into")
	cmd.Flags().IntVar(&o.Top, "top", 0, "show only the `N` largest changes")
	cmd.Flags().StringVarP(&f.output, "output", "o", "", "write a pprof diff to `FILE` in place of text")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		o.Pprof = f.output != ""
		return f.run(cmd, args, func(w io.Writer, r report.Request) error { return report.Diff(w, r, o) })
	}
	return cmd
}
