package main

import (
	"io"
	"slices"

	"github.com/spf13/cobra"

	"oprof/report/query"
	"oprof/report/text"
	"oprof/store"
)

func foldedCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "folded [SELECTOR...]",
		Short: "Print one line for each stack, for flame graph tools",
		Long: `Print each distinct stack on one line: the thread's name, then the functions from
the outermost in, joined by semicolons, then the samples of the first selected
event. A semicolon in a name becomes a colon. Where the period varied, the samples
are weighted by it, so a light stack can get 0; --weights is exact. For
event:wait and event:wall the number is microseconds.

` + selectorSummary,
		Example: `  oprof-report folded --since 5m | flamegraph.pl > cpu.svg
  oprof-report folded event:page-faults --weights comm:postgres`,
	}
	f := addRequestFlags(cmd)
	f.addOutput(cmd)
	f.addInlines(cmd, true)
	f.addDemangle(cmd, "full")
	cmd.Flags().Var(&f.GroupBy, "group-by", "begin each line with `KEYS` in place of the thread's name")
	weights := cmd.Flags().Bool("weights", false, "give events, such as nanoseconds, in place of samples")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return f.run(cmd, args, func(w io.Writer, r *query.Request) error {
			return writeFolded(w, r, text.FoldedOptions{Options: f.view, Weights: *weights})
		})
	}
	return cmd
}

func writeFolded(w io.Writer, r *query.Request, o text.FoldedOptions) error {
	o.Keys = r.GroupBy
	if len(o.Keys) == 0 {
		o.Keys = query.Keys{query.ByThread}
	}
	r.Coarse, r.GroupBy = true, o.Keys
	p, err := r.Load(o.NameDetail(), store.Stacks)
	if err != nil {
		return err
	}
	r.ShowWindow(p)
	var sampled []string
	for _, series := range p.Series {
		if series.Samples > 0 {
			sampled = append(sampled, series.Name)
		}
	}
	warnOfOtherEvents(r, sampled[0], sampled)
	o.Series = slices.IndexFunc(p.Series, func(s query.Series) bool { return s.Samples > 0 })
	return text.Folded(w, p, o)
}
