package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"oprof/cmd/internal/cli"
	"oprof/events"
	"oprof/internal/units"
	"oprof/internal/usage"
)

func eventsCommand() *cobra.Command {
	var opts events.Options
	var asJSON, verbose bool
	cmd := &cobra.Command{
		Use:   "events [PATTERN]",
		Short: "List the events that can be sampled or counted",
		Long: `List the events that really open on this machine or, with --cpu-type or
--events-dir, all of that CPU's table. PATTERN is a part of a name or of a
description, or a glob; with one, unit masks and tracepoints are listed too.

The built-in CPU types are:
` + cli.Wrap(events.CPUTypes(), 78, "  "),
		Example: `  oprof events
  oprof events tlb
  oprof events 'sched:*'
  oprof events --cpu-type arm/armv7-ca9
  oprof events --events-dir ~/perfmon mem_load_retired`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			pattern := strings.Join(args, "")
			list, err := events.NewResolver(opts).List(pattern)
			if err != nil {
				return specError(err)
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), list)
			}
			err = list.WriteText(cmd.OutOrStdout(), verbose || pattern != "")
			for _, note := range list.Notes {
				cli.Sayf("%s", note)
			}
			if err == nil && len(list.Events) == 0 && pattern != "" {
				return fmt.Errorf("no event matches %q", pattern)
			}
			return err
		},
	}
	tableFlags(cmd.PersistentFlags(), &opts)
	cmd.PersistentFlags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "show unit masks and minimum counts")
	cmd.AddCommand(explainCommand(&opts, &asJSON))
	return cmd
}

func explainCommand(opts *events.Options, asJSON *bool) *cobra.Command {
	return &cobra.Command{
		Use:   "explain SPEC...",
		Short: "Show how events are encoded",
		Long: `Show the perf attributes of each event and the control register that the
kernel's driver would write, field by field. Nothing is opened, so this works
for any CPU and without privileges.

A SPEC is OProfile's NAME:count[:unitmask[:kernel[:user]]], or perf's:
cycles:pp, instructions:u, r00c0, cpu/event=0xc0,inv=1,cmask=16/,
l2c_310/drreq/, sched:sched_switch, mem:0xADDRESS[/LENGTH][:rwx].

The count is the sampling period, in events or, for the clocks, nanoseconds. The
unit mask is a number, or names joined by +. Names ignore case; the modifiers,
which come last, do not:
  u, k, h      only in user mode, the kernel, the hypervisor
  G, H         only in virtual machines, only outside them
  I            not while idle
  D            pinned: never takes turns with other events
  p, pp, ppp   that precise level; P is the highest that opens`,
		Example: `  oprof events explain cycles:u
  oprof events explain --cpu-type i386/ppro INST_RETIRED:6000:0:1:0
  oprof events explain --cpu-type i386/atom cycles:pp`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			groups, err := parseLists(events.NewResolver(*opts), args)
			if err != nil {
				return err
			}
			var list []events.Event
			for _, group := range groups {
				list = append(list, group...)
			}
			explanations, out := events.Explain(list), cmd.OutOrStdout()
			if *asJSON {
				return printJSON(out, map[string]any{"events": explanations})
			}
			for i, x := range explanations {
				if i > 0 {
					fmt.Fprintln(out)
				}
				if err := x.WriteText(out); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func tableFlags(flags *pflag.FlagSet, opts *events.Options) {
	flags.StringVar(&opts.CPUType, "cpu-type", "", "use the events of the CPU `TYPE`, such as i386/core_2; with "+
		"--events-dir also a folder or file (SKL, neoverse-n1) or an ID (GenuineIntel-6-4E, 0x410fd0c0) "+
		"(default: this machine's)")
	flags.Func("events-dir", "replace the built-in table with OProfile's events folder, Intel's perfmon, Linux's "+
		"pmu-events or Arm's data at `PATH`; one CPU's folder or JSON file will do", func(path string) error {
		opts.EventsDir = units.ExpandHome(path)
		return nil
	})
}

func parseLists(r *events.Resolver, lists []string) ([]events.Group, error) {
	var all []events.Group
	for _, list := range lists {
		groups, err := r.ParseList(list)
		if err != nil {
			return nil, specError(err)
		}
		all = append(all, groups...)
	}
	return all, nil
}

// specError makes a mistake in a spec wrong usage.
func specError(err error) error {
	if _, ok := errors.AsType[*events.SpecError](err); ok {
		return usage.Wrap(err)
	}
	return err
}

func printJSON(w io.Writer, value any) error {
	out := json.NewEncoder(w)
	out.SetIndent("", "  ")
	return out.Encode(value)
}
