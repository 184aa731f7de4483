// Package annotate prints source files and disassembly with the samples of each
// line and instruction, in the layout of OProfile's opannotate.
package annotate

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/report/internal/opreport"
	"oprof/report/query"
)

// Options chooses what is annotated. With both Source and Assembly, the source
// lines stand among the instructions.
type Options struct {
	Source, Assembly bool
	// Threshold leaves out the files, or for Assembly the functions, with less
	// than this percentage of the samples.
	Threshold        float64
	Include, Exclude []string // names or patterns of functions
	Demangle         string   // none, normal or smart

	IncludeFiles, ExcludeFiles []string // patterns of source files
	// A source file is looked for under each of SearchDirs, with any of
	// BaseDirs cut from the front of its path, and then where it was compiled.
	SearchDirs, BaseDirs []string
	OutputDir            string // write one file for each source file here

	ObjdumpArgs []string
	CommandLine string // for the heading
}

// Check reports what is wrong with the options as they were typed.
func (o *Options) Check() error {
	switch {
	case !o.Source && !o.Assembly:
		return errors.New("choose --source, --assembly or both")
	case o.Assembly && o.OutputDir != "":
		return errors.New("--output-dir is for source alone; redirect the output of --assembly to a file")
	case !o.Assembly && len(o.ObjdumpArgs) > 0:
		return errors.New("--objdump-params needs --assembly")
	case len(o.BaseDirs) > 0 && len(o.SearchDirs) == 0:
		return errors.New("--base-dirs needs --search-dirs, to say where the sources are now")
	case !(o.Threshold >= 0 && o.Threshold <= 100):
		return fmt.Errorf("--threshold %v is not a percentage from 0 to 100", o.Threshold)
	}
	return opreport.CheckWords("--demangle", []string{cmp.Or(o.Demangle, "normal")}, "none", "normal", "smart")
}

// Images opens the very bytes that were sampled.
type Images interface {
	OpenImage(sample.Image) (*os.File, error)
}

// Write annotates p. What cannot be shown is told to warn, unless that is
// everything, which is an error.
func Write(w io.Writer, p *query.Profile, images Images, o *Options, warn func(string)) error {
	a := &annotator{profile: p, images: images, options: o, warn: warn}
	if err := a.collect(); err != nil {
		return err
	}
	out := bufio.NewWriter(w)
	write := a.writeSources
	if o.Assembly {
		write = a.writeAssembly
	}
	return cmp.Or(write(out), out.Flush())
}

type annotator struct {
	profile *query.Profile
	images  Images
	options *Options
	warn    func(string)

	hits  []hit
	total tally
}

// hit is a place that samples struck.
type hit struct {
	*query.Site
	tally tally
}

// function returns the function that the hit was compiled into.
func (h *hit) function() *sample.Line { return &h.Lines[len(h.Lines)-1] }

// tally holds one amount for each event. The nil tally is empty.
type tally = opreport.Amounts

func plus(t, other tally) tally {
	if t == nil {
		return slices.Clone(other)
	}
	t.AddAll(other)
	return t
}

func (a *annotator) collect() error {
	p := a.profile
	bySite := make([]tally, len(p.Sites))
	for c := range p.Counts {
		site := p.Leaf(c.Stack)
		if bySite[site] == nil {
			bySite[site] = make(tally, len(p.Series))
		}
		bySite[site].Add(p.SeriesOf(c.Event), c)
	}
	for id, t := range bySite {
		// A function is wanted by its own name, or that of one it was inlined into.
		among := func(patterns []string) bool {
			return slices.ContainsFunc(p.Sites[id].Lines, func(l sample.Line) bool { return query.Wanted(&l, patterns, nil) })
		}
		if t != nil && among(a.options.Include) && (len(a.options.Exclude) == 0 || !among(a.options.Exclude)) {
			a.hits = append(a.hits, hit{&p.Sites[id], t})
			a.total = plus(a.total, t)
		}
	}
	if len(a.hits) == 0 {
		return opreport.ErrNoFunction
	}
	return nil
}

func (a *annotator) reaches(t tally) bool {
	return t.Reaches(a.options.Threshold, a.total)
}

func (a *annotator) name(function *sample.Line) string {
	if strings.EqualFold(a.options.Demangle, "none") {
		return cmp.Or(function.SystemName, function.Function)
	}
	return function.Function
}

// figures spells a count and a percentage for each event.
func (a *annotator) figures(t tally) string {
	parts := make([]string, len(t))
	for i, amount := range t {
		parts[i] = fmt.Sprintf("%6d %s", amount.Samples, opreport.Percent(amount.PercentOf(a.total[i])))
	}
	return strings.Join(parts, " ")
}

// writeLine prints text behind a margin of fifteen columns for each event.
func (a *annotator) writeLine(out *bufio.Writer, t tally, text string) {
	parts := strings.Split(text, "\t")
	for i, part := range parts {
		parts[i] = printable.Text(part)
	}
	fmt.Fprintf(out, "%*s :%s\n", 15*len(a.total)-1, a.figures(t), strings.Join(parts, "\t"))
}

func (a *annotator) totalComment(name string, t tally) string {
	return " /* " + name + " total: " + a.figures(t) + " */"
}

func writeComment(out *bufio.Writer, lines ...string) {
	fmt.Fprint(out, "/* \n")
	for _, line := range lines {
		fmt.Fprintln(out, " *", line)
	}
	fmt.Fprint(out, " */\n")
}

func (a *annotator) writeHeading(out *bufio.Writer, meaning ...string) {
	writeComment(out, slices.Concat(
		[]string{"Command line: " + printable.Text(a.options.CommandLine) + " ", "", "Interpretation of command line:"},
		meaning, []string{""}, opreport.Header(a.profile))...)
}

// some lists the first few names and counts the rest.
func some(names []string) string {
	const most = 3
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
