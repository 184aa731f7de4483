// Package opreport prints profiles in the layouts of OProfile's opreport, which
// people know and which op2calltree and gprof2dot parse.
package opreport

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"oprof/internal/printable"
	"oprof/report/query"
	"oprof/store"
)

// Options chooses a layout. The zero value lists programs and their images.
type Options struct {
	Symbols   bool // one row for each function
	Details   bool // and one for each address in it
	CallGraph bool // callers and callees of each function
	// Inlines makes a row of an inlined function. Otherwise its samples go to
	// the function that it was compiled into.
	Inlines bool

	DebugInfo     bool // a column of source positions
	LongNames     bool // whole paths
	Address       bool // a column of addresses
	Accumulated   bool // running totals
	GlobalPercent bool // every percentage is of all the selected samples
	NoHeader      bool

	Threshold float64  // leave out rows under this percentage
	Top       int      // show at most this many rows; 0 for all
	Sort      []string // sample, image, app-name, symbol, debug, vma
	Reverse   bool

	Separate []string // cpu, tgid, tid: a pair of columns for each
	Merge    []string // lib adds programs together; cpu, tgid and tid undo Separate
	Demangle string   // none, normal or smart

	Include, Exclude []string // names or patterns of functions
}

// Check reports what is wrong with the options as they were typed.
func (o *Options) Check() error {
	switch {
	case o.Details && o.CallGraph:
		return errors.New("--details and --callgraph cannot be shown together")
	case !(o.Threshold >= 0 && o.Threshold <= 100):
		return fmt.Errorf("--threshold %v is not a percentage from 0 to 100", o.Threshold)
	case o.Top < 0:
		return fmt.Errorf("--top %d is negative", o.Top)
	}
	return errors.Join(
		CheckWords("--sort", o.Sort, "sample", "image", "app-name", "symbol", "debug", "vma"),
		CheckWords("--separate", o.Separate, "cpu", "tgid", "tid"),
		CheckWords("--merge", o.Merge, "cpu", "lib", "tid", "tgid", "unitmask", "all"),
		CheckWords("--demangle", []string{cmp.Or(o.Demangle, "normal")}, "none", "normal", "smart"),
	)
}

// CheckWords reports the first of a flag's words that is not allowed.
func CheckWords(flag string, words []string, allowed ...string) error {
	for _, word := range words {
		if !has(allowed, word) {
			return fmt.Errorf("%s takes %s, not %q", flag, strings.Join(allowed, ", "), word)
		}
	}
	return nil
}

func has(words []string, word string) bool {
	return slices.ContainsFunc(words, func(w string) bool { return strings.EqualFold(strings.TrimSpace(w), strings.TrimSpace(word)) })
}

func (o *Options) merges(what string) bool    { return has(o.Merge, what) || has(o.Merge, "all") }
func (o *Options) separates(what string) bool { return has(o.Separate, what) && !o.merges(what) }

// ByFunction reports whether the layout needs the names of functions.
func (o *Options) ByFunction() bool {
	return o.Symbols || o.Details || o.CallGraph || o.Inlines || o.DebugInfo || o.Address || o.Accumulated || len(o.Include)+len(o.Exclude) > 0
}

// BySource reports whether the layout needs debug data as well.
func (o *Options) BySource() bool { return o.Inlines || o.DebugInfo || has(o.Sort, "debug") }

// Detail returns what the layout needs the store to keep.
func (o *Options) Detail() store.Detail {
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

func (o *Options) path(file string) string {
	if !o.LongNames {
		file = query.BaseName(file)
	}
	return printable.Text(file)
}

// Write prints p in the layout that o chooses.
func Write(w io.Writer, p *query.Profile, o *Options) error {
	classes, err := classify(p, o)
	if err != nil {
		return err
	}
	r := &report{out: bufio.NewWriterSize(w, 64<<10), profile: p, options: o, classes: classes}
	switch {
	case !o.ByFunction():
		r.writeSummary()
	case o.CallGraph:
		err = r.writeCallGraph()
	default:
		err = r.writeSymbols()
	}
	if err != nil {
		return err
	}
	return r.out.Flush()
}

// report is one run of a layout. Errors of out surface when it is flushed.
type report struct {
	out     *bufio.Writer
	profile *query.Profile
	options *Options
	classes *classes
}

func (r *report) writeHeader() {
	if r.options.NoHeader {
		return
	}
	for _, line := range append(Header(r.profile), r.classes.legend()...) {
		fmt.Fprintln(r.out, line)
	}
}

// Header returns the lines that open a report: the CPU and each event.
// op2calltree takes a line that begins with "Counted" for a pair of columns and
// one that begins with a hex digit for a function, so no other line may.
func Header(p *query.Profile) []string {
	lines := []string{fmt.Sprintf("CPU: %s, speed %.6g MHz (estimated)", printable.Text(cmp.Or(p.Host.CPUModel, p.Host.Arch, "unknown")), p.Host.MHz)}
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
		lines = append(lines, line)
	}
	return append(lines, p.Readings()...)
}
