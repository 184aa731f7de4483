package oprofile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"oprof/report/text"
)

// Opreport prints profiles with opreport's flags and layouts, which people know
// and which op2calltree and gprof2dot parse.
type Opreport struct {
	*text.Options
	Sort               []string // among [SortKeys]; any other is "sample"
	Details, CallGraph bool

	symbols, address           bool
	accumulated, globalPercent bool
	reverse                    bool
	separate, merge            []string
	xml                        bool
}

// SortKeys are the keys of opreport's --sort.
var SortKeys = []string{"sample", "image", "app-name", "symbol", "debug", "vma"}

// AddFlags defines the flags that other reports do not have.
func (o *Opreport) AddFlags(flags *pflag.FlagSet) {
	const only = "(OProfile's layout) "
	flags.BoolVarP(&o.symbols, "symbols", "l", false, "list functions")
	flags.BoolVarP(&o.CallGraph, "callgraph", "c", false, "list each function with its callers above and its callees below")
	flags.BoolVarP(&o.Details, "details", "d", false, only+"list functions, and each address in percent of its function")
	flags.BoolVarP(&o.address, "show-address", "w", false, only+"show each function's address, or 0 if it is unknown")
	flags.BoolVarP(&o.accumulated, "accumulated", "a", false, only+"show running totals")
	flags.BoolVarP(&o.globalPercent, "global-percent", "%", false,
		only+"make every percentage one of all the selected samples")
	flags.BoolVarP(&o.reverse, "reverse-sort", "r", false, only+"reverse the order")
	flags.StringSliceVar(&o.separate, "separate", nil,
		only+"give a pair of columns to each of `WHAT`: cpu, tgid, tid; 1,024 pairs at most")
	flags.StringSliceVarP(&o.merge, "merge", "m", nil,
		only+"add up across `WHAT`: lib (a library's functions across programs), cpu, tgid, tid, unitmask, all")
	flags.BoolVarP(&o.xml, "xml", "X", false, "")
	flags.Lookup("xml").Hidden = true
	addCommonFlags(flags)
}

// addCommonFlags defines the flags that only opreport and opannotate have.
func addCommonFlags(flags *pflag.FlagSet) {
	flags.FuncP("root", "R", "look for binaries and debug files under `DIR` too", func(dir string) error {
		return flags.Set("image-path", `"`+strings.ReplaceAll(dir, `"`, `""`)+`"`) // one CSV field
	})
	flags.StringP("verbose", "V", "", "")
	verbose := flags.Lookup("verbose")
	verbose.NoOptDefVal = "all"
	verbose.Hidden = true
}

// LayoutFlag returns a flag that was given and has a meaning only in OProfile's layouts, or "".
func (o *Opreport) LayoutFlag() string {
	ownKey := func(key string) bool { return key != "sample" && slices.Contains(SortKeys, key) }
	switch {
	case o.Details && !o.JSON:
		return "--details"
	case o.address:
		return "--show-address"
	case o.accumulated:
		return "--accumulated"
	case o.globalPercent:
		return "--global-percent"
	case o.reverse:
		return "--reverse-sort"
	case len(o.separate) > 0:
		return "--separate"
	case len(o.merge) > 0:
		return "--merge"
	case slices.ContainsFunc(o.Sort, ownKey):
		return "--sort " + strings.Join(o.Sort, ",")
	}
	return ""
}

// Check refuses flags that do not go together.
func (o *Opreport) Check(differential bool) error {
	switch {
	case o.xml:
		return errors.New("--xml is not offered; " +
			"'oprof-report --json', 'oprof-report pprof' and 'oprof-report folded' write formats for other programs")
	case o.Details && o.CallGraph:
		return errors.New("--details and --callgraph cannot be shown together")
	case differential && (o.Details || o.CallGraph || len(o.separate) > 0):
		return errors.New("a differential profile cannot be shown with --details, --callgraph or --separate")
	}
	return errors.Join(
		checkWords("--separate", o.separate, "cpu", "tgid", "tid"),
		checkWords("--merge", o.merge, "cpu", "lib", "tid", "tgid", "unitmask", "all"),
	)
}

func (o *Opreport) merges(what string) bool    { return has(o.merge, what) || has(o.merge, "all") }
func (o *Opreport) separates(what string) bool { return has(o.separate, what) && !o.merges(what) }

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
