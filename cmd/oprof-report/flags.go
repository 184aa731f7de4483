package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"oprof/report/query"
	"oprof/report/text"
)

// Each flag that several reports have is defined here, once.

// addOutput gives cmd the flags that say where a report goes, and whether as JSON.
func (f *requestFlags) addOutput(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.view.JSON, "json", false, "print JSON")
	flags.StringVarP(&f.output, "output", "o", "", "write to `FILE`")
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "output-file" || name == "output-dir" { // OProfile's
			name = "output"
		}
		return pflag.NormalizedName(name)
	})
}

// addLimits gives cmd the flags that leave out rows.
func (f *requestFlags) addLimits(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Var((*count)(&f.view.Top), "top", "show only the `N` busiest rows")
	flags.VarP((*percentage)(&f.view.Threshold), "threshold", "t", "leave out rows under `PERCENT`")
	flags.BoolVar(&f.all, "all", false, "show on a terminal what a pipe would get, and not just a screenful")
}

// addTable gives cmd the flags of every report that is a table.
func (f *requestFlags) addTable(cmd *cobra.Command) {
	f.addOutput(cmd)
	flags := cmd.Flags()
	flags.Var(&f.GroupBy, "group-by", "make rows of `KEYS`: "+strings.ReplaceAll(query.AllKeys.String(), ",", ", "))
	flags.BoolVarP(&f.view.NoHeader, "no-header", "n", false, "leave out the header and the column titles")
	flags.BoolVarP(&f.view.WholePaths, "long-filenames", "f", false, "show whole paths")
}

// addFunctions gives cmd the flags that choose functions and spell their names.
func (f *requestFlags) addFunctions(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVarP(&f.view.Include, "include-symbols", "i", nil, "show only these `FUNCTIONS`, by name or pattern")
	flags.StringSliceVarP(&f.view.Exclude, "exclude-symbols", "e", nil, "leave out these `FUNCTIONS`")
	flags.BoolVarP(&f.OwnCode, "exclude-dependent", "x", false,
		"keep only samples in the program's own file, not in libraries or the kernel")
	f.addDemangle(cmd, "short")
}

func (f *requestFlags) addDemangle(cmd *cobra.Command, usual string) {
	styles := map[string]text.NameStyle{
		"short": text.ShortNames, "full": text.FullNames, "none": text.MangledNames,
		"smart": text.ShortNames, "normal": text.FullNames, // OProfile's
	}
	f.view.Names = styles[usual]
	help := "`HOW` to show C++ and Rust names: short, full or none (mangled); the default is " + usual
	cmd.Flags().FuncP("demangle", "D", help, func(word string) error {
		style, ok := styles[asTyped(word)]
		if !ok {
			return errors.New("it takes short, full or none")
		}
		f.view.Names = style
		return nil
	})
}

// addInlines gives cmd --inlines and --no-inlines. Its help shows the one that is not usual there.
func (f *requestFlags) addInlines(cmd *cobra.Command, usual bool) {
	flags := cmd.Flags()
	flags.BoolVar(&f.view.Inlines, "inlines", usual,
		"show inlined functions apart from those they were compiled into; slower, since it reads debug data")
	flags.BoolFunc("no-inlines", "count inlined functions for those they were compiled into", func(value string) error {
		off, err := strconv.ParseBool(value)
		f.view.Inlines = !off
		return err
	})
	flags.Lookup("inlines").Hidden = usual
	flags.Lookup("no-inlines").Hidden = !usual
}

func (f *requestFlags) addSources(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.view.Sources, "debug-info", "g", false, "show source files and lines")
}

// addSort gives cmd --sort. Keys other than self and total are refused, unless they are among more.
func (f *requestFlags) addSort(cmd *cobra.Command, usual string, more ...string) {
	f.view.ByTotal = usual == "total"
	help := "order functions by `WHAT`: self or total (default " + usual + ")"
	if len(more) > 0 {
		help += "; OProfile's layouts take " + strings.Join(more, ", ")
	}
	known := append([]string{"self", "total"}, more...)
	cmd.Flags().FuncP("sort", "s", help, func(list string) error {
		for word := range strings.SplitSeq(list, ",") {
			if !slices.Contains(known, asTyped(word)) {
				return fmt.Errorf("it takes %s", strings.Join(known, ", "))
			}
			f.sort = append(f.sort, asTyped(word))
		}
		f.view.ByTotal = f.sort[0] == "total"
		return nil
	})
}

// addLayout gives cmd --layout, which sets *oprofile.
func addLayout(cmd *cobra.Command, oprofile *bool) {
	cmd.Flags().Func("layout", "print OProfile's layouts, if `NAME` is oprofile", func(name string) error {
		*oprofile = asTyped(name) == "oprofile"
		if !*oprofile && asTyped(name) != "oprof" {
			return errors.New("it takes oprofile, or oprof for the default")
		}
		return nil
	})
}

func asTyped(word string) string { return strings.ToLower(strings.TrimSpace(word)) }

// screen returns the size of the terminal that a report is to fit, or zero.
func (f *requestFlags) screen(cmd *cobra.Command) text.Screen {
	stdout := int(os.Stdout.Fd())
	everyRow := f.all || f.view.Top == 0 && cmd.Flags().Changed("top")
	if everyRow || f.view.JSON || f.output != "" && f.output != "-" || !term.IsTerminal(stdout) {
		return text.Screen{}
	}
	columns, rows, err := term.GetSize(stdout)
	if err != nil || rows == 0 {
		return text.Screen{Rows: 24}
	}
	return text.Screen{Rows: rows, Columns: columns}
}

// count is a flag's number of rows.
type count int

func (c *count) Set(typed string) error {
	n, err := strconv.Atoi(strings.TrimSpace(typed))
	if err != nil || n < 0 {
		return errors.New("give a whole number that is not negative")
	}
	*c = count(n)
	return nil
}

func (c *count) String() string { return strconv.Itoa(int(*c)) }
func (c *count) Type() string   { return "int" }

// percentage is a flag's number, with or without a percent sign.
type percentage float64

func (p *percentage) Set(typed string) error {
	value, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(typed), "%")), 64)
	if err != nil || !(value >= 0 && value <= 100) {
		return errors.New("give a percentage from 0 to 100, such as 0.5 or 2%")
	}
	*p = percentage(value)
	return nil
}

func (p *percentage) String() string { return strconv.FormatFloat(float64(*p), 'g', -1, 64) }
func (p *percentage) Type() string   { return "percent" }
