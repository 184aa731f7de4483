package main

import (
	"errors"
	"io"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/oprofile"
	"oprof/internal/usage"
	"oprof/report/pprof"
	"oprof/report/query"
	"oprof/report/text"
	"oprof/store"
)

func diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "diff [SELECTOR...] { SELECTOR... } { SELECTOR... }",
		Short:      "Show what changed between two windows, sessions or builds",
		SuggestFor: []string{"compare"},
		Long: `List functions by how much they changed from the first selection to the second, in
their own samples (self) and with all that they call (total). --group-by compares
groups, and with -l each group's functions.

Selectors outside the braces hold for both; --since and --until may stand inside.
Functions are matched by name, and samples are weighed by their period, so builds
and sampling rates may differ; those of a stripped file, named by address, match
only within one build. ~ marks a change of under three standard deviations, and a
terminal does not get the rows that have no other.

  --by share   each function's part of its own profile: what changed in the mix
  --by rate    its CPU for each second sampled: what made the machine busier
  --by total   its CPU in all: for two runs of the same job

Waiting and wall time are compared by rate unless --by says otherwise, and without
-l are then listed by kind, program and place.

An --output whose name ends in .gz, .pb, .pprof or .prof gets what
'oprof-report pprof' writes for the two selections.

` + selectorSummary,
		Example: `  oprof-report diff { session:previous } { session:current }
  oprof-report diff --by rate { --since 02:00 --until 03:00 } { --since 03:12 --until 03:14 }
  oprof-report diff --by rate --group-by container { --since 2h --until 1h } { --since 1h }`,
	}
	f := addRequestFlags(cmd)
	f.addTable(cmd)
	f.addLimits(cmd)
	f.addFunctions(cmd)
	f.addInlines(cmd, false)
	f.addSources(cmd)
	f.addSort(cmd, "total")
	basis := addBasis(cmd)
	symbols := cmd.Flags().BoolP("symbols", "l", false, "list functions, also with --group-by and for waiting")
	var asOpreport bool
	addLayout(cmd, &asOpreport)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return f.run(cmd, query.PairFiles(args), func(w io.Writer, r *query.Request) error {
			o := f.view
			if asOpreport && cmd.Flags().Changed("by") {
				return usage.Errorf("OProfile's layouts compare shares, and have no --by")
			}
			if asOpreport {
				m := mainReport{requestFlags: f, opreport: oprofile.Opreport{Options: &o}, asked: true}
				return m.write(w, r)
			}
			if !o.JSON && slices.Contains([]string{".gz", ".pb", ".pprof", ".prof"}, filepath.Ext(f.output)) {
				return writePprofDiff(w, r, *basis)
			}
			waiting := r.OnlyWaiting()
			if waiting && !cmd.Flags().Changed("by") {
				*basis = query.ByRate
			}
			byFunction := *symbols || o.Inlines || o.Sources || len(o.Include)+len(o.Exclude) > 0
			switch {
			case !byFunction && len(r.GroupBy) > 0:
				return writeGroupDiff(w, r, *basis, o)
			case !byFunction && len(f.sort) == 0 && waiting && *basis == query.ByRate:
				return writeWaitingDiff(w, r, o)
			}
			return writeDiff(w, r, *basis, o)
		})
	}
	return cmd
}

func addBasis(cmd *cobra.Command) *query.Basis {
	basis := query.ByShare
	cmd.Flags().Func("by", "compare two selections by `WHAT`: share (default), rate or total", func(word string) error {
		basis = query.Basis(asTyped(word))
		if basis != query.ByShare && basis != query.ByRate && basis != query.ByTotal {
			return errors.New("it takes share, rate or total")
		}
		return nil
	})
	return &basis
}

func writeWaitingDiff(w io.Writer, r *query.Request, o text.Options) error {
	base, changed, err := r.LoadPair(query.Symbols, store.Stacks, query.ByRate)
	if err != nil {
		return err
	}
	return text.WaitingDiff(w, base, changed, o)
}

func writeGroupDiff(w io.Writer, r *query.Request, basis query.Basis, o text.Options) error {
	base, changed, err := r.TotalsPair(basis)
	if err != nil {
		return err
	}
	return text.GroupDiff(w, base, changed, basis, o)
}

func writeDiff(w io.Writer, r *query.Request, basis query.Basis, o text.Options) error {
	r.Coarse = !o.Sources
	base, changed, err := r.LoadPair(o.NameDetail(), store.Stacks, basis)
	if err != nil {
		return err
	}
	return text.Diff(w, base, changed, r.GroupBy, basis, o)
}

func writePprofDiff(w io.Writer, r *query.Request, basis query.Basis) error {
	base, changed, err := r.LoadPair(query.SourceLines, store.Stacks, basis)
	if err != nil {
		return err
	}
	r.ShowWindow(base)
	r.ShowWindow(changed)
	return pprof.ExportDiff(w, base, changed, basis)
}
