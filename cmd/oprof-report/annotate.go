package main

import (
	"strings"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/oprofile"
)

func annotateCommand() *cobra.Command { return newAnnotateCommand(false) }

// newAnnotateCommand has OProfile's layout as its default if exact is set.
func newAnnotateCommand(exact bool) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "annotate -s | -a [SELECTOR...]",
		Short: "Show source or assembly with the samples of each line",
		Long: `Print source files (-s), disassembly (-a) or both, with samples in the margin.
Without a precise event, a sample lands a little after the instruction that
caused it.

Source needs debug data. An inlined function's samples are on its own lines, or if
its source is absent on the line that calls it, and in the total of the function
that it was compiled into. Sources are not stored: they are looked for under
--search-dirs, then where they were compiled. A file that is newer than the
binary, or than the samples if the binary has been replaced, gets a warning.

--top and --threshold count files, or with -a functions. A terminal gets only the
lines near samples. For source alone, -o names a folder, which gets each file.

` + sourceRule("--search-dirs", "64") + `

Assembly comes from the stored copy of the very binary that ran, through $OBJDUMP
or else binutils' objdump for its architecture. The kernel needs --vmlinux, and
generated code cannot be shown.

` + selectorSummary,
		Example: `  oprof-report annotate -s -t 5 ./prog
  oprof-report annotate -a -i hot_loop
  oprof-report annotate -s --base-dirs /build --search-dirs ~/src -o annotated`,
	}
	f := addRequestFlags(cmd)
	f.addOutput(cmd)
	f.addLimits(cmd)
	f.addFunctions(cmd)
	report := oprofile.Opannotate{Options: &f.view, Exact: exact}
	report.AddFlags(cmd.Flags())
	addLayout(cmd, &report.Exact)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !report.Assembly && !f.view.JSON && f.output != "" && f.output != "-" {
			report.OutputDir, f.output, f.all = f.output, "", true
		}
		return f.run(cmd, args, report.Write)
	}
	return cmd
}

func opannotateCommand() *cobra.Command {
	cmd := newAnnotateCommand(true)
	cmd.Use = "op" + cmd.Use
	cmd.Example = strings.ReplaceAll(cmd.Example, "oprof-report annotate", "opannotate")
	return asOProfile(cmd)
}
