package main

import (
	"cmp"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"oprof/internal/usage"
	"oprof/report/pprof"
	"oprof/report/query"
	"oprof/report/text"
	"oprof/store"
)

func diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff [SELECTOR...] { SELECTOR... } { SELECTOR... }",
		Short: "Show what changed between two windows, sessions or builds",
		Long: `List functions by how much they changed from the first selection to the second.
Selectors outside the braces hold for both; --since and --until may stand inside.
Functions are matched by name, and samples are weighed by their period, so builds
and sampling rates may differ; those of a stripped file, named by address, match
only within one build. Rows are in order of the change in a function's own samples.
~ marks a change of under three standard deviations, taking samples as Poisson counts.

  --by share   each function's part of its own profile: what changed in the mix
  --by rate    its CPU for each second sampled: what made the machine busier
  --by total   its CPU in all: for two runs of the same job

Waiting and wall time are compared by rate unless --by says otherwise, and are then
listed by kind, program and place.

` + selectorSummary,
		Example: `  oprof-report diff { session:previous } { session:current }
  oprof-report diff --by rate { --since 02:00 --until 03:00 } { --since 03:12 --until 03:14 }
  oprof-report diff -o diff.pb.gz exe:server { archive:old.oprof } { --since 1h }`,
	}
	f := addRequestFlags(cmd)
	var o text.DiffOptions
	flags := cmd.Flags()
	by := flags.String("by", "share", "compare by `WHAT`: share, rate or total")
	flags.BoolVar(&o.Inlines, "inlines", false, "list inlined functions apart from those they were compiled into")
	flags.IntVar(&o.Top, "top", 0, "show only the `N` largest changes")
	flags.StringVarP(&f.output, "output", "o", "",
		"write a pprof diff to `FILE` in place of text, as -diff_base would, with the first side scaled to the second")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		o.Basis = query.Basis(strings.ToLower(strings.TrimSpace(cmp.Or(*by, "share"))))
		if o.Basis != query.ByShare && o.Basis != query.ByRate && o.Basis != query.ByTotal {
			return usage.Errorf("--by takes share, rate, total, not %q", *by)
		}
		if err := checkTop(o.Top); err != nil {
			return err
		}
		return f.run(cmd, query.PairFiles(args), func(w io.Writer, r *query.Request) error {
			if r.OnlyWaiting() && f.output == "" && (o.Basis == query.ByRate || !flags.Changed("by")) {
				return writeWaitingDiff(w, r, o.Top)
			}
			return writeDiff(w, r, o, f.output != "")
		})
	}
	return cmd
}

func writeWaitingDiff(w io.Writer, r *query.Request, top int) error {
	base, changed, err := r.LoadPair(query.Symbols, store.Stacks, query.ByRate)
	if err != nil {
		return err
	}
	return text.WaitingDiff(w, base, changed, top)
}

func writeDiff(w io.Writer, r *query.Request, o text.DiffOptions, asPprof bool) error {
	names := query.Symbols
	if asPprof || o.Inlines {
		names = query.SourceLines
	}
	var keep store.Detail
	if asPprof {
		keep = store.Stacks
	}
	base, changed, err := r.LoadPair(names, keep, o.Basis)
	if err != nil {
		return err
	}
	for _, note := range o.Basis.Notes(base, changed) {
		r.Warn(note)
	}
	if !asPprof {
		return text.Diff(w, base, changed, o)
	}
	r.ShowWindow(base)
	r.ShowWindow(changed)
	diff, err := pprof.Diff(base, changed, o.Basis)
	if err != nil {
		return err
	}
	return pprof.Write(w, diff)
}
