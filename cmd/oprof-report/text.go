package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/oprofile"
)

// textCommand is the report that runs without a subcommand, and as opreport.
func textCommand(name string) *cobra.Command {
	cmd := &cobra.Command{Use: name + " [SELECTOR...]", Args: cobra.ArbitraryArgs}
	f := addRequestFlags(cmd)
	var report oprofile.Opreport
	report.AddFlags(cmd.Flags(), &f.Request)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		f.output = report.Output
		err := f.run(cmd, args, report.Write)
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

// asOProfile gives a tool OProfile's spelling of help.
func asOProfile(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolP("help", "?", false, "show this help")
	return cmd
}

func opreportCommand() *cobra.Command {
	cmd := textCommand("opreport")
	cmd.Short = "Report on oprof's samples with OProfile's flags"
	cmd.Long = "opreport is oprof-report under the name of OProfile's tool.\n\n" + reportHelp
	cmd.Example = `  opreport -l ./prog
  opreport -gdf | op2calltree
  opreport -l ./prog { session:before } { }`
	return asOProfile(cmd)
}
