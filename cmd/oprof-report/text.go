package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"oprof/cmd/internal/oprofile"
	"oprof/report/query"
	"oprof/report/text"
	"oprof/store"
)

// textCommand is the report that runs without a subcommand, and as opreport.
func textCommand(name string) *cobra.Command {
	cmd := &cobra.Command{Use: name + " [SELECTOR...]", Args: cobra.ArbitraryArgs}
	f := addRequestFlags(cmd)
	var report oprofile.Opreport
	report.AddFlags(cmd.Flags(), &f.Request)
	layout := cmd.Flags().String("layout", "", "print OProfile's layouts, if `NAME` is oprofile")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		f.output = report.Output
		err := f.run(cmd, args, func(w io.Writer, r *query.Request) error {
			if top, plain := report.Plain(); plain && name != "opreport" && *layout == "" && !r.IsPair() && r.OnlyWaiting() {
				return writeWaiting(w, r, top)
			}
			return report.Write(w, r)
		})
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

func writeWaiting(w io.Writer, r *query.Request, top int) error {
	s, err := r.Open(query.Symbols)
	if err != nil {
		return err
	}
	defer s.Close()
	p, err := s.Profile(store.Stacks)
	if err != nil {
		return err
	}
	return text.Waiting(w, p, s.LoadBefore(s.Selection, p), top)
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
