package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"

	"oprof/cmd/internal/oprofile"
	"oprof/internal/usage"
	"oprof/report/query"
	"oprof/report/text"
	"oprof/store"
)

// mainReport is the report that runs without a subcommand, and as opreport.
type mainReport struct {
	*requestFlags
	opreport oprofile.Opreport
	asked    bool // for OProfile's layouts
}

func textCommand(name string) *cobra.Command {
	cmd := &cobra.Command{Use: name + " [SELECTOR...]", Args: cobra.ArbitraryArgs}
	f := addRequestFlags(cmd)
	f.addTable(cmd)
	f.addLimits(cmd)
	f.addFunctions(cmd)
	f.addInlines(cmd, false)
	f.addSources(cmd)
	f.addSort(cmd, "self", oprofile.SortKeys...)
	m := &mainReport{requestFlags: f, opreport: oprofile.Opreport{Options: &f.view}, asked: name == "opreport"}
	m.opreport.AddFlags(cmd.Flags())
	addLayout(cmd, &m.asked)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return suggestCommand(cmd, args, f.run(cmd, args, m.write))
	}
	cmd.SetFlagErrorFunc(func(failed *cobra.Command, err error) error {
		if failed != cmd {
			return err
		}
		return suggestCommand(cmd, cmd.Flags().Args(), err)
	})
	return cmd
}

// suggestCommand adds to an error. A subcommand that is mistyped, or follows a selector, reads as the name of a program.
func suggestCommand(root *cobra.Command, words []string, err error) error {
	if err == nil {
		return nil
	}
	for i, word := range words {
		switch near := nearestCommand(root, word); {
		case i == 0 && near != "":
			return fmt.Errorf("%w\nDid you mean the command %q?", err, near)
		case near == word && near != "":
			return fmt.Errorf("%w\nDid you mean the command %q? It goes before the selectors", err, near)
		}
	}
	return err
}

// nearestCommand returns the subcommand that a word may be meant for, or "".
func nearestCommand(root *cobra.Command, word string) string {
	if _, err := os.Stat(word); err == nil || len(word) < 3 {
		return ""
	}
	near := root.SuggestionsFor(word)
	if len(near) == 0 {
		return ""
	}
	return slices.MinFunc(near, func(a, b string) int {
		return cmp.Compare(levenshtein.ComputeDistance(word, a), levenshtein.ComputeDistance(word, b))
	})
}

func (m *mainReport) write(w io.Writer, r *query.Request) error {
	o := &m.opreport
	o.Sort = m.sort
	if err := o.Check(r.IsPair()); err != nil {
		return usage.Wrap(err)
	}
	needs := o.LayoutFlag()
	switch {
	case m.asked:
		needs = "--layout oprofile"
	case r.IsPair() && (o.JSON || len(r.GroupBy) > 0):
		return usage.Errorf("to compare two selections, use 'oprof-report diff'")
	case r.IsPair():
		needs = "a pair of braces"
	}
	if needs != "" {
		return m.writeOProfile(w, r, needs)
	}
	r.Coarse = !o.Details && !o.Sources
	switch {
	case o.ByFunction() || len(m.sort) > 0 && len(r.GroupBy) == 0:
		return m.writeFunctions(w, r)
	case len(r.GroupBy) > 0:
		return writeTotals(w, r, m.view, text.Groups)
	case r.OnlyWaiting():
		r.Coarse = false
		return writeWaiting(w, r, m.view)
	}
	r.GroupBy = text.SummaryKeys
	return writeTotals(w, r, m.view, text.Summary)
}

// writeOProfile prints one of OProfile's layouts. needs says what asked for it.
func (m *mainReport) writeOProfile(w io.Writer, r *query.Request, needs string) error {
	const conflict = "%s gives one of OProfile's layouts, which have no %s"
	switch {
	case m.view.JSON:
		return usage.Errorf(conflict, needs, "--json")
	case len(r.GroupBy) > 0:
		return usage.Errorf(conflict, needs, "--group-by")
	case slices.Contains(m.sort, "total"):
		return usage.Errorf(conflict, needs, "--sort total")
	}
	return m.opreport.Write(w, r)
}

func (m *mainReport) writeFunctions(w io.Writer, r *query.Request) error {
	detail := text.NoDetail
	if m.opreport.CallGraph {
		detail = text.Calls
	} else if m.opreport.Details {
		detail = text.Addresses
	}
	p, err := r.Load(m.view.NameDetail(), store.Stacks)
	if err != nil {
		return err
	}
	showWindowIfNoHeader(r, p, m.view)
	return text.Functions(w, p, r.GroupBy, detail, m.view)
}

func showWindowIfNoHeader(r *query.Request, p *query.Profile, o text.Options) {
	if o.NoHeader && !o.JSON {
		r.ShowWindow(p)
	}
}

func writeTotals(
	w io.Writer, r *query.Request, o text.Options, write func(io.Writer, *query.Totals, text.Options) error,
) error {
	s, err := r.Open(query.Symbols)
	if err != nil {
		return err
	}
	defer s.Close()
	t, err := s.Totals()
	if err != nil {
		return err
	}
	showWindowIfNoHeader(r, t.Profile, o)
	return write(w, t, o)
}

func writeWaiting(w io.Writer, r *query.Request, o text.Options) error {
	s, err := r.Open(query.Symbols)
	if err != nil {
		return err
	}
	defer s.Close()
	p, err := s.Profile(store.Stacks)
	if err != nil {
		return err
	}
	return text.Waiting(w, p, s.LoadBefore(s.Selection, p), o)
}

// asOProfile gives a tool OProfile's spelling of help.
func asOProfile(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolP("help", "?", false, "show this help")
	for _, name := range []string{"layout", "json", "all", "group-by"} {
		if flag := cmd.Flags().Lookup(name); flag != nil {
			flag.Hidden = true
		}
	}
	return cmd
}

func opreportCommand() *cobra.Command {
	cmd := textCommand("opreport")
	cmd.Short = "Report on oprof's samples with OProfile's flags and layouts"
	cmd.Long = "opreport is 'oprof-report --layout oprofile' under the name of OProfile's tool.\n\n" + reportHelp
	cmd.Example = `  opreport -l ./prog
  opreport -gdf | op2calltree
  opreport -l ./prog { session:before } { }`
	return asOProfile(cmd)
}
