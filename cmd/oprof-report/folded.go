package main

import (
	"io"

	"github.com/spf13/cobra"

	"oprof/report"
)

func foldedCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "folded [SELECTOR...]",
		Short: "Print one line for each stack, for flame graph tools",
		Long: `Print each distinct stack on one line: the thread's name, then the functions from
the outermost in, joined by semicolons, then the number of samples.

` + selectorHelp,
		Example: `  oprof-report folded --since 5m | flamegraph.pl > cpu.svg
  oprof-report folded event:page-faults --weights comm:postgres`,
	}
	f := addRequestFlags(cmd)
	var o report.FoldedOptions
	cmd.Flags().BoolVar(&o.NoInlines, "no-inlines", false, "leave out inlined functions, and read no debug data")
	cmd.Flags().BoolVar(&o.Weights, "weights", false, "give events, such as nanoseconds, in place of samples")
	cmd.Flags().StringVarP(&f.output, "output", "o", "", "write to `FILE`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return f.run(cmd, args, func(w io.Writer, r report.Request) error { return report.Folded(w, r, o) })
	}
	return cmd
}
