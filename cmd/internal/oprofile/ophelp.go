package oprofile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"oprof/events"
	"oprof/internal/printable"
	"oprof/internal/usage"
)

type ophelp struct {
	cpuType                                         string
	getType, getDefault, check, unitMask, extraMask bool
	ignoreCount, xml                                bool
}

func ophelpCommand() *cobra.Command {
	var o ophelp
	cmd := &cobra.Command{
		Use:   "ophelp [FLAGS] [EVENT...]",
		Short: "List and check events with OProfile's command line",
		Long: `List events as OProfile's ophelp did or, given a name, print its code in decimal.
This is "oprof events" under other flags. OPROFILE_EVENTS_DIR is --events-dir.
Without --cpu-type it lists what opens on this machine.`,
		Example: "  ophelp\n  ophelp --cpu-type i386/ppro INST_RETIRED\n" +
			"  ophelp -c i386/ppro --check-events INST_RETIRED:6000 MUL:1000",
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd.OutOrStdout(), args) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&o.cpuType, "cpu-type", "c", "", "use the events of the CPU `TYPE`, such as i386/core_2")
	flags.BoolVarP(&o.getType, "get-cpu-type", "r", false, "print the CPU's name")
	flags.BoolVarP(&o.getDefault, "get-default-event", "d", false, "print the default event")
	flags.BoolVarP(&o.check, "check-events", "e", false,
		"check event specs, and print a counter for each; more events than counters will do")
	flags.BoolVarP(&o.unitMask, "unit-mask", "u", false, "print the event's default unit mask")
	flags.BoolVarP(&o.extraMask, "extra-mask", "E", false,
		"print the edge, any, inv and cmask bits of the event's unit mask")
	flags.BoolVarP(&o.ignoreCount, "ignore-count", "i", false, "the specs to check have no count, as ocount's")
	flags.Uint("callgraph", 0, "accept a `DEPTH`: stacks do not raise the minimum counts")
	flags.BoolVarP(&o.xml, "xml", "X", false, "not offered")
	flags.BoolP("help", "?", false, "show this help")
	return cmd
}

func (o *ophelp) run(out io.Writer, args []string) error {
	r := newResolver(o.cpuType)
	model, err := r.Model()
	if err != nil {
		return err
	}
	var answer string
	switch {
	case o.xml:
		return errors.New("--xml is not offered; 'oprof events --json' gives the same list")
	case o.getType:
		answer = model.Title
	case o.getDefault:
		answer = o.defaultEvent(r)
	case o.check:
		answer, err = o.checkEvents(r, args)
	case len(args) == 1:
		answer, err = o.number(r, args[0])
	case len(args) > 1 || o.unitMask || o.extraMask:
		return usage.Errorf("name one event")
	default:
		list, err := r.List("")
		if err != nil {
			return err
		}
		return writeOphelp(out, list)
	}
	if err == nil {
		_, err = fmt.Fprintln(out, answer)
	}
	return err
}

// defaultEvent spells what would be sampled, with a count as OProfile's specs
// need. Asked about a type of CPU, it names that CPU's cycles, as OProfile did.
func (o *ophelp) defaultEvent(r *events.Resolver) string {
	if o.cpuType != "" {
		for _, name := range []string{"CPU_CLK_UNHALTED", "CPU_CYCLES"} {
			if _, err := r.Parse(name); err == nil {
				return name + ":100000:0:1:1"
			}
		}
	}
	return events.Default + ":1000000:0:1:1"
}

func (o *ophelp) checkEvents(r *events.Resolver, specs []string) (string, error) {
	if len(specs) == 0 {
		return "", usage.Errorf("name the events to check")
	}
	parse := r.Parse
	if o.ignoreCount {
		parse = r.ParseCountless
	}
	var list []events.Event
	for _, spec := range specs {
		e, err := parse(spec)
		if err != nil {
			return "", err
		}
		list = append(list, e)
	}
	return strings.Trim(fmt.Sprint(assignCounters(list)), "[]"), nil
}

func (o *ophelp) number(r *events.Resolver, spec string) (string, error) {
	e, err := r.Parse(spec)
	if err != nil {
		return "", err
	}
	code, extra := e.Code()
	switch {
	case o.unitMask:
		code = e.UnitMask
	case o.extraMask:
		code = extra
	}
	return strconv.FormatUint(code, 10), nil
}

// assignCounters numbers events as OProfile did, those that only some counters
// can count first. The kernel makes the real choice, and lets events take turns,
// so a number is repeated where two events can have only the same counter.
func assignCounters(list []events.Event) []int {
	assigned := slices.Repeat([]int{-1}, len(list))
	for i, e := range list {
		for item := range strings.SplitSeq(e.Counters, ",") {
			if n, err := strconv.Atoi(item); err == nil && n >= 0 {
				assigned[i] = n
				if !slices.Contains(assigned[:i], n) {
					break
				}
			}
		}
	}
	for i, next := 0, 0; i < len(list); i++ {
		for ; assigned[i] < 0; next++ {
			if !slices.Contains(assigned, next) {
				assigned[i] = next
			}
		}
	}
	return assigned
}

// writeOphelp lists the events as ophelp does.
func writeOphelp(w io.Writer, c *events.Catalogue) error {
	var b strings.Builder
	fmt.Fprintf(&b, "oprofile: available events for CPU type %q\n\n", c.CPU)
	for _, l := range c.Events {
		fmt.Fprintf(&b, "%s: (counter: %s)\n", printable.Text(l.Name), printable.Text(cmp.Or(l.Counters, "all")))
		fmt.Fprintf(&b, "\t%s (min count: %d)\n", printable.Text(l.Description), l.Minimum)
		if l.UnitMasks != nil {
			fmt.Fprintf(&b, "\tUnit masks (default %v)\n\t----------\n", l.UnitMask)
		}
		for _, m := range l.UnitMasks {
			if m.Name != "" {
				m.Description = "(name=" + m.Name + ") " + m.Description
			}
			fmt.Fprintf(&b, "\t%#02x: %s\n", uint64(m.Value), printable.Text(m.Description))
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}
