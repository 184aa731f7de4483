package opreport

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"

	"oprof/report/query"
)

// CheckDifferential reports why the options cannot show a differential profile.
func (o *Options) CheckDifferential() error {
	if o.Details || o.CallGraph || len(o.Separate) > 0 {
		return errors.New("a differential profile cannot be shown with --details, --callgraph or --separate")
	}
	return nil
}

// WriteDifferential lists the functions of changed, each with the relative
// change of its share since base: +++ if it is new, and --- if it is gone.
// Functions are matched by name, so that two builds compare under any paths.
func WriteDifferential(w io.Writer, base, changed *query.Profile, o *Options) error {
	pairs, err := query.PairSeries(base, changed)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w)
	var tables [2]*symbolTable
	for i, p := range []*query.Profile{base, changed} {
		classes, err := classify(p, o)
		if err != nil {
			return err
		}
		tables[i] = (&report{out: out, profile: p, options: o, classes: classes}).symbolTable()
	}
	before, after := tables[0], tables[1]
	r := after.report
	was, is := before.byName(), after.byName()

	rows, err := after.rows()
	if err != nil {
		return err
	}
	old, _ := before.rows() // with none, nothing is gone
	for _, s := range old {
		if is[s.name] == nil {
			rows = append(rows, &symbol{function: s.function, program: s.program, self: r.classes.amounts()})
		}
	}
	rows = top(rows, o.Top)

	r.writeHeader()
	table := r.newTable(rows)
	table.change = true
	table.writeTitles()
	running := r.classes.amounts()
	for _, s := range rows {
		changes := slices.Repeat([]string{"    +++"}, len(s.self))
		for _, pair := range pairs {
			changes[pair.Changed] = relativeChange(was.share(s.name, pair.Base, before.total()), is.share(s.name, pair.Changed, after.total()))
		}
		running.AddAll(s.self)
		table.writeSymbol("", s, figures{amounts: s.self, running: running, total: after.total(), changes: changes}, "")
	}
	return out.Flush()
}

type amountsByName map[string]Amounts

func (t *symbolTable) byName() amountsByName {
	names := amountsByName{}
	for _, s := range t.symbols {
		if names[s.name] == nil {
			names[s.name] = t.report.classes.amounts()
		}
		names[s.name].AddAll(s.self)
	}
	return names
}

func (n amountsByName) share(name string, column int, total Amounts) float64 {
	if n[name] == nil {
		return 0
	}
	return n[name][column].PercentOf(total[column])
}

func relativeChange(was, is float64) string {
	switch {
	case was == is:
		return Percent(0)
	case was == 0:
		return "    +++"
	case is == 0:
		return "    ---"
	}
	// Six digits at most, as in the other percentages.
	text := fmt.Sprintf("%+8.4f", 100*(is-was)/was)
	return text[:max(8, len(text)-len(".0000"))]
}
