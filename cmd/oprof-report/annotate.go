package main

import (
	"strings"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/oprofile"
)

func annotateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "annotate -s | -a [SELECTOR...]",
		Short: "Show source or assembly with the samples of each line",
		Long: `Print source files (-s), disassembly (-a) or both, with samples in the margin.
Without a precise event, a sample lands a little after the instruction that
caused it.

Source needs debug data. An inlined function's samples are on its own lines, and
in the total of the function that it was compiled into. Sources are not stored:
they are looked for under --search-dirs, then where they were compiled. A file
that is newer than the binary, or than the samples if the binary has been
replaced, gets a warning.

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
	var report oprofile.Opannotate
	report.AddFlags(cmd.Flags(), &f.Request)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return f.run(cmd, args, report.Write) }
	return cmd
}

func opannotateCommand() *cobra.Command {
	cmd := annotateCommand()
	cmd.Use = "op" + cmd.Use
	cmd.Example = strings.ReplaceAll(cmd.Example, "oprof-report annotate", "opannotate")
	return asOProfile(cmd)
}
