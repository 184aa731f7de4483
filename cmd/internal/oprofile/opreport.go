package oprofile

import (
	"bufio"
	"cmp"
	"fmt"
	"io"

	"oprof/internal/printable"
	"oprof/report/graph"
	"oprof/report/query"
	"oprof/report/text"
	"oprof/store"
)

// Write prints the samples that r selects: by program and image, by function,
// by address or as a call graph. Selectors in two groups of braces give a
// differential profile. The flags have passed [Opreport.Check].
func (o *Opreport) Write(w io.Writer, r *query.Request) error {
	out := bufio.NewWriterSize(w, 64<<10)
	write := o.writeOne
	if r.IsPair() {
		write = o.writeDifferential
	}
	if err := write(out, r); err != nil {
		return err
	}
	return out.Flush()
}

func (o *Opreport) writeOne(out *bufio.Writer, r *query.Request) error {
	names, granularity := o.names(), graph.ByFunction
	switch {
	case !o.ByFunction():
		names, granularity = query.NoNames, graph.ByImage
	case o.Details:
		granularity = graph.ByBuild
	}
	p, err := r.Load(names, o.detail())
	if err != nil {
		return err
	}
	if o.NoHeader {
		r.ShowWindow(p)
	}
	l, err := o.newLayout(out, p, granularity)
	switch {
	case err != nil:
		return err
	case o.CallGraph:
		return l.writeCallGraph()
	case o.ByFunction():
		return l.writeSymbols()
	}
	l.writeSummary()
	return nil
}

// ByFunction reports whether a flag asks for rows of functions.
func (o *Opreport) ByFunction() bool {
	return o.symbols || o.Details || o.CallGraph || o.Inlines || o.Sources || o.address || o.accumulated ||
		len(o.Include)+len(o.Exclude) > 0
}

// names returns what rows of functions need to know of each frame.
func (o *Opreport) names() query.NameDetail {
	if o.Inlines || o.Sources || has(o.Sort, "debug") {
		return query.SourceLines
	}
	return query.Symbols
}

// detail returns what the layout needs the store to keep.
func (o *Opreport) detail() store.Detail {
	var keep store.Detail
	if o.CallGraph {
		keep |= store.Stacks
	}
	if o.separates("cpu") {
		keep |= store.CPUs
	}
	if o.separates("tgid") || o.separates("tid") {
		keep |= store.Threads
	}
	return keep
}

// path spells a file as the flags ask.
func (o *Opreport) path(file string) string {
	if !o.WholePaths {
		file = query.BaseName(file)
	}
	return printable.Text(file)
}

// layout is one run of opreport. Errors of out surface when it is flushed.
type layout struct {
	*Opreport
	out     *bufio.Writer
	graph   *graph.Graph
	columns *columns
}

func (o *Opreport) newLayout(out *bufio.Writer, p *query.Profile, granularity graph.Granularity) (*layout, error) {
	columns, err := o.columnsOf(p)
	if err != nil {
		return nil, err
	}
	options := graph.Options{
		Granularity: granularity,
		Inlines:     o.Inlines,
		Mangled:     o.Names == text.MangledNames,
		Columns:     columns.forGraph(),
		Calls:       o.CallGraph,
		Sites:       o.Details,
	}
	if !o.merges("lib") {
		options.GroupBy = query.Program
	}
	return &layout{Opreport: o, out: out, graph: graph.New(p, options), columns: columns}, nil
}

func (l *layout) writeHeader() {
	if l.NoHeader {
		return
	}
	for _, line := range append(header(l.graph.Profile), l.columns.legend()...) {
		fmt.Fprintln(l.out, line)
	}
}

// header returns the lines that open a report: the CPU, each event and the
// window. op2calltree takes a line that begins with "Counted" for a pair of
// columns and one that begins with a hex digit for a function, so no other may.
func header(p *query.Profile) []string {
	model := printable.Text(cmp.Or(p.Host.CPUModel, p.Host.Arch, "unknown"))
	lines := []string{fmt.Sprintf("CPU: %s, speed %.6g MHz (estimated)", model, p.Host.MHz)}
	for i := range p.Series {
		series := &p.Series[i]
		mask := "No unit mask"
		if series.UnitMask != 0 {
			mask = "as selected"
		}
		line := fmt.Sprintf("Counted %s events (%s) with a unit mask of 0x%02x (%s) count %d",
			series.Name, cmp.Or(series.Description, series.Name), series.UnitMask, mask, series.Period())
		if series.Precise > 0 {
			line += fmt.Sprintf(", precise level %d", series.Precise)
		}
		if series.KernelDenied {
			line += ", without the kernel"
		}
		lines = append(lines, line)
	}
	lines = append(lines, p.Readings()...)
	if window := p.Window(); window != "" {
		lines = append(lines, "Window: "+window)
	}
	return lines
}

// percent spells a percentage in seven columns, as OProfile does.
func percent(p float64) string {
	switch {
	case p == 0:
		return "      0"
	case p > 0 && p <= 0.001:
		return fmt.Sprintf("%7.1e", p)
	case p >= 99.99995:
		return fmt.Sprintf("%7.3f", p)
	}
	return fmt.Sprintf("%7.4f", p)
}

// top returns the first n rows, or all of them if n is 0.
func top[T any](rows []T, n int) []T {
	if n > 0 && n < len(rows) {
		return rows[:n]
	}
	return rows
}
