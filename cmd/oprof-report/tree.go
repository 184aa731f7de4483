package main

import (
	"io"

	"github.com/spf13/cobra"

	"oprof/internal/usage"
	"oprof/report/query"
	"oprof/report/text"
	"oprof/store"
)

func treeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "tree [--bottom-up] [SELECTOR...]",
		Short:      "Show a call tree, from the programs down or from the busy functions up",
		SuggestFor: []string{"callers", "callees", "callgraph", "calltree"},
		Long: `Print each program's calls, from the outermost function in. --bottom-up begins with
the functions in which samples fell, and puts each one's callers under it.
--group-by makes groups the first level, and -i begins the tree at a function.

Calls under 0.5% of the tree are left out, unless --threshold, --top or --all is
given. A tree has 500,000 calls at most, the heaviest. A terminal gets a screenful,
in which the middle of a long chain of calls is one line.

--json gives the same lines as rows, each after its parent, with a depth.

` + selectorSummary,
		Example: `  oprof-report tree exe:server --since 15m
  oprof-report tree --bottom-up -i memcpy      # who calls memcpy
  oprof-report tree --group-by thread pid:4242`,
	}
	f := addRequestFlags(cmd)
	f.addTable(cmd)
	f.addLimits(cmd)
	f.addFunctions(cmd)
	f.addInlines(cmd, false)
	f.addSources(cmd)
	cmd.Flags().Lookup("exclude-symbols").Hidden = true
	bottomUp := cmd.Flags().Bool("bottom-up", false, "begin with the innermost functions, and show their callers")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(f.view.Exclude) > 0 && len(f.view.Include) == 0 {
			return usage.Errorf("a tree has every function of its stacks; " +
				"--exclude-symbols only narrows what -i begins it at")
		}
		if !f.all && !cmd.Flags().Changed("threshold") && !cmd.Flags().Changed("top") {
			f.view.Threshold = 0.5
		}
		return f.run(cmd, args, func(w io.Writer, r *query.Request) error { return writeTree(w, r, *bottomUp, f.view) })
	}
	return cmd
}

func writeTree(w io.Writer, r *query.Request, bottomUp bool, o text.Options) error {
	r.Coarse = !o.Sources
	p, err := r.Load(o.NameDetail(), store.Stacks)
	if err != nil {
		return err
	}
	showWindowIfNoHeader(r, p, o)
	keys := r.GroupBy
	if len(keys) == 0 && !bottomUp && len(o.Include) == 0 {
		keys = query.Keys{query.ByProgram}
	}
	return text.Tree(w, p, keys, bottomUp, o)
}
