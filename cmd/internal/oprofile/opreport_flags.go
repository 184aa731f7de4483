package oprofile

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"oprof/report/query"
)

// Opreport prints profiles with opreport's flags and layouts, which people know
// and which op2calltree and gprof2dot parse.
type Opreport struct {
	// Output is the file that -o names.
	Output string

	functionFlags
	symbols, details, callGraph, inlines bool
	debugInfo, longNames, address        bool
	accumulated, globalPercent, noHeader bool
	threshold                            percentage
	top                                  int
	sort                                 []string
	reverse                              bool
	separate, merge                      []string
	xml                                  bool
}

// AddFlags defines the flags. Those that choose samples or names are bound to r.
func (o *Opreport) AddFlags(flags *pflag.FlagSet, r *query.Request) {
	flags.BoolVarP(&o.symbols, "symbols", "l", false,
		"list each function of each program; columns for image and program appear when the rows need them")
	flags.BoolVarP(&o.details, "details", "d", false, "list functions, and each address in percent of its function")
	flags.BoolVarP(&o.callGraph, "callgraph", "c", false,
		"list each function with its callers above, and its callees and [self] below, in percent of their group")
	flags.BoolVar(&o.inlines, "inlines", false,
		"charge the innermost inlined function, as pprof -top does, and not the one it was compiled into; "+
			"slower, since it reads debug data")
	flags.BoolVarP(&o.debugInfo, "debug-info", "g", false, "show source files and lines")
	flags.BoolVarP(&o.longNames, "long-filenames", "f", false, "show whole paths")
	flags.BoolVarP(&o.address, "show-address", "w", false, "show each function's address, or 0 if it is unknown")
	flags.BoolVarP(&o.accumulated, "accumulated", "a", false, "show running totals")
	flags.BoolVarP(&o.globalPercent, "global-percent", "%", false, "make every percentage one of all the selected samples")
	flags.BoolVarP(&o.noHeader, "no-header", "n", false, "leave out the header and the column titles")
	flags.VarP(&o.threshold, "threshold", "t", "leave out rows whose own share is under `PERCENT` in every column")
	flags.IntVar(&o.top, "top", 0, "show only the `N` busiest rows, by the first event over all its columns")
	flags.StringSliceVarP(&o.sort, "sort", "s", nil, "sort by `KEYS`: sample, image, app-name, symbol, debug, vma")
	flags.BoolVarP(&o.reverse, "reverse-sort", "r", false, "reverse the order")
	flags.StringSliceVar(&o.separate, "separate", nil,
		"give a pair of columns to each of `WHAT`: cpu, tgid, tid; 1,024 pairs at most")
	flags.StringSliceVarP(&o.merge, "merge", "m", nil,
		"add up across `WHAT`: lib (a library's functions across programs), cpu, tgid, tid, unitmask, all")
	flags.StringVarP(&o.Output, "output-file", "o", "", "write to `FILE`")
	o.addFunctionFlags(flags, r)
	flags.BoolVarP(&o.xml, "xml", "X", false, "")
	flags.Lookup("xml").Hidden = true
}

func (o *Opreport) check(differential bool) error {
	switch {
	case o.xml:
		return errors.New("--xml is not offered; " +
			"'oprof-report pprof' and 'oprof-report folded' write formats for other programs")
	case o.details && o.callGraph:
		return errors.New("--details and --callgraph cannot be shown together")
	case differential && (o.details || o.callGraph || len(o.separate) > 0):
		return errors.New("a differential profile cannot be shown with --details, --callgraph or --separate")
	case o.top < 0:
		return fmt.Errorf("--top %d is negative", o.top)
	}
	return errors.Join(
		checkWords("--sort", o.sort, "sample", "image", "app-name", "symbol", "debug", "vma"),
		checkWords("--separate", o.separate, "cpu", "tgid", "tid"),
		checkWords("--merge", o.merge, "cpu", "lib", "tid", "tgid", "unitmask", "all"),
		o.functionFlags.check(),
	)
}

func (o *Opreport) merges(what string) bool    { return has(o.merge, what) || has(o.merge, "all") }
func (o *Opreport) separates(what string) bool { return has(o.separate, what) && !o.merges(what) }

// functionFlags holds the flags that opreport and opannotate have in common.
type functionFlags struct {
	include, exclude []string
	demangle         string
}

func (f *functionFlags) addFunctionFlags(flags *pflag.FlagSet, r *query.Request) {
	flags.StringSliceVarP(&f.include, "include-symbols", "i", nil,
		"show only these `FUNCTIONS`, by name or pattern; percentages are of what is left, except with -c or -%")
	flags.StringSliceVarP(&f.exclude, "exclude-symbols", "e", nil, "leave out these `FUNCTIONS`")
	flags.BoolVarP(&r.OwnCode, "exclude-dependent", "x", false,
		"keep only samples in the program's own file, not in libraries or the kernel")
	flags.StringVarP(&f.demangle, "demangle", "D", "normal",
		"`HOW` to show C++ and Rust names: none (mangled), normal or smart (the same as normal)")
	flags.FuncP("root", "R", "look for binaries and debug files under `DIR` too", func(dir string) error {
		return flags.Set("image-path", `"`+strings.ReplaceAll(dir, `"`, `""`)+`"`) // one CSV field
	})
	flags.StringP("verbose", "V", "", "")
	verbose := flags.Lookup("verbose")
	verbose.NoOptDefVal = "all"
	verbose.Hidden = true
}

func (f *functionFlags) check() error {
	return checkWords("--demangle", []string{f.demangle}, "none", "normal", "smart")
}

func (f *functionFlags) mangled() bool { return has([]string{f.demangle}, "none") }

// checkWords reports the first of a flag's words that is not allowed.
func checkWords(flag string, words []string, allowed ...string) error {
	for _, word := range words {
		if !has(allowed, word) {
			return fmt.Errorf("%s takes %s, not %q", flag, strings.Join(allowed, ", "), word)
		}
	}
	return nil
}

func has(words []string, word string) bool {
	return slices.ContainsFunc(words, func(w string) bool {
		return strings.EqualFold(strings.TrimSpace(w), strings.TrimSpace(word))
	})
}

// percentage is a flag's number, with or without a percent sign.
type percentage float64

func (p *percentage) Set(text string) error {
	value, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(text, "%")), 64)
	if err != nil || !(value >= 0 && value <= 100) {
		return errors.New("give a percentage from 0 to 100, such as 0.5 or 2%")
	}
	*p = percentage(value)
	return nil
}

func (p *percentage) String() string { return strconv.FormatFloat(float64(*p), 'g', -1, 64) }
func (p *percentage) Type() string   { return "percent" }
