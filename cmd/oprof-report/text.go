package main

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"oprof/internal/usage"
	"oprof/report"
)

// textCommand is the report that runs without a subcommand, and as opreport.
func textCommand(name string) *cobra.Command {
	cmd := &cobra.Command{Use: name + " [SELECTOR...]", Args: cobra.ArbitraryArgs}
	f, flags := addRequestFlags(cmd), cmd.Flags()
	var o report.TextOptions
	flags.BoolVarP(&o.Symbols, "symbols", "l", false, "list functions")
	flags.BoolVarP(&o.Details, "details", "d", false, "list functions and the addresses in them")
	flags.BoolVarP(&o.CallGraph, "callgraph", "c", false, "list functions with their callers and callees")
	flags.BoolVar(&o.Inlines, "inlines", false, "list inlined functions apart from those they were compiled into, as pprof does")
	flags.BoolVarP(&o.DebugInfo, "debug-info", "g", false, "show source files and lines")
	flags.BoolVarP(&o.LongNames, "long-filenames", "f", false, "show whole paths")
	flags.BoolVarP(&o.Address, "show-address", "w", false, "show each function's address")
	flags.BoolVarP(&o.Accumulated, "accumulated", "a", false, "show running totals")
	flags.BoolVarP(&o.GlobalPercent, "global-percent", "%", false, "make every percentage one of all the selected samples")
	flags.BoolVarP(&o.NoHeader, "no-header", "n", false, "leave out the header and the column titles")
	flags.VarP((*percentage)(&o.Threshold), "threshold", "t", "leave out rows under `PERCENT`")
	flags.IntVar(&o.Top, "top", 0, "show only the `N` busiest rows")
	flags.StringSliceVarP(&o.Sort, "sort", "s", nil, "sort by `KEYS`: sample, image, app-name, symbol, debug, vma")
	flags.BoolVarP(&o.Reverse, "reverse-sort", "r", false, "reverse the order")
	flags.StringSliceVar(&o.Separate, "separate", nil, "give a pair of columns to each of `WHAT`: cpu, tgid, tid")
	flags.StringSliceVarP(&o.Merge, "merge", "m", nil, "add up across `WHAT`: lib (programs), cpu, tgid, tid, unitmask, all")
	flags.StringVarP(&f.output, "output-file", "o", "", "write to `FILE`")
	addFunctionFlags(cmd, f, &o.Include, &o.Exclude, &o.Demangle)
	xml := flags.BoolP("xml", "X", false, "")
	flags.Lookup("xml").Hidden = true

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *xml {
			return usage.Errorf("--xml is not offered; 'oprof-report pprof' and 'oprof-report folded' write formats for other programs")
		}
		err := f.run(cmd, args, func(w io.Writer, r report.Request) error { return report.Text(w, r, o) })
		// A mistyped subcommand reads as the name of a program.
		if err != nil && len(args) > 0 && len(args[0]) > 2 {
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("%w\nDid you mean the command %q?", err, near[0])
			}
		}
		return err
	}
	return cmd
}

// addFunctionFlags adds the flags that opreport and opannotate have in common.
func addFunctionFlags(cmd *cobra.Command, f *requestFlags, include, exclude *[]string, demangle *string) {
	flags := cmd.Flags()
	flags.StringSliceVarP(include, "include-symbols", "i", nil, "show only these `FUNCTIONS`; patterns are allowed")
	flags.StringSliceVarP(exclude, "exclude-symbols", "e", nil, "leave out these `FUNCTIONS`")
	flags.BoolVarP(&f.ownCode, "exclude-dependent", "x", false, "leave out samples in libraries and the kernel")
	flags.StringVarP(demangle, "demangle", "D", "normal", "`HOW` to show C++ and Rust names: none, normal or smart (the same as normal)")
	flags.FuncP("root", "R", "look for binaries and debug files under `DIR` too", func(dir string) error {
		f.roots = append(f.roots, dir)
		return nil
	})
	flags.StringP("verbose", "V", "", "")
	verbose := flags.Lookup("verbose")
	verbose.NoOptDefVal, verbose.Hidden = "all", true
}

// percentage is a flag's number, with or without a percent sign.
type percentage float64

func (p *percentage) Set(text string) error {
	value, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(text, "%")), 64)
	if err != nil {
		return errors.New("give a percentage such as 0.5 or 2%")
	}
	*p = percentage(value)
	return nil
}

func (p *percentage) String() string { return strconv.FormatFloat(float64(*p), 'g', -1, 64) }
func (p *percentage) Type() string   { return "percent" }

// asOProfile gives a tool OProfile's spelling of help.
func asOProfile(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolP("help", "?", false, "show this help")
	return cmd
}

func opreportCommand() *cobra.Command {
	cmd := textCommand("opreport")
	cmd.Short = "Report on oprof's samples with OProfile's flags"
	cmd.Long = "opreport is oprof-report under the name of OProfile's tool.\n\n" + selectorHelp
	cmd.Example = `  opreport -l ./prog
  opreport -gdf | op2calltree
  opreport -l ./prog { session:before } { }`
	return asOProfile(cmd)
}
