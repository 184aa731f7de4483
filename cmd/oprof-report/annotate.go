package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"oprof/report"
)

func annotateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "annotate -s | -a [SELECTOR...]",
		Short: "Show source or assembly with the samples of each line",
		Long: `Print source files (-s), disassembly (-a) or both, with samples in the margin.
Source needs debug data, and is read from where it was compiled; a file that is
newer than the binary gets a warning. Assembly comes from the stored copy of the
very binary that ran, through objdump (binutils, or the one that $OBJDUMP names).

` + selectorHelp,
		Example: `  oprof-report annotate -s -t 5 ./prog
  oprof-report annotate -a -i hot_loop
  oprof-report annotate -s --base-dirs /build --search-dirs ~/src -o annotated`,
	}
	f, flags := addRequestFlags(cmd), cmd.Flags()
	var o report.AnnotateOptions
	flags.BoolVarP(&o.Source, "source", "s", false, "show source")
	flags.BoolVarP(&o.Assembly, "assembly", "a", false, "show assembly")
	flags.VarP((*percentage)(&o.Threshold), "threshold", "t", "leave out files, or with -a functions, under `PERCENT`")
	flags.StringVarP(&o.OutputDir, "output-dir", "o", "", "write each annotated source file under `DIR`")
	flags.StringSliceVarP(&o.SearchDirs, "search-dirs", "d", nil, "look for source files in these `DIRS`")
	flags.StringSliceVarP(&o.BaseDirs, "base-dirs", "b", nil, "cut these `DIRS` from the front of source paths before searching")
	flags.StringSliceVar(&o.IncludeFiles, "include-file", nil, "show only the source files that match these `PATTERNS`")
	flags.StringSliceVar(&o.ExcludeFiles, "exclude-file", nil, "leave out the source files that match these `PATTERNS`")
	flags.StringSliceVar(&o.ObjdumpArgs, "objdump-params", nil, "pass `ARGS` on to objdump, such as -Mintel")
	addFunctionFlags(cmd, f, &o.Include, &o.Exclude, &o.Demangle)
	flags.StringSliceP("merge", "m", nil, "") // programs, threads and CPUs are always added up here
	flags.Lookup("merge").Hidden = true
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		o.CommandLine = strings.Join(append([]string{filepath.Base(os.Args[0])}, os.Args[1:]...), " ")
		return f.run(cmd, args, func(w io.Writer, r report.Request) error { return report.Annotate(w, r, o) })
	}
	return cmd
}

func opannotateCommand() *cobra.Command {
	cmd := annotateCommand()
	cmd.Use = "op" + cmd.Use
	cmd.Example = strings.ReplaceAll(cmd.Example, "oprof-report annotate", "opannotate")
	return asOProfile(cmd)
}
