package events

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"oprof/internal/printable"
)

// WriteText lists the events under headings, with their unit masks if details is set.
func (c *Catalogue) WriteText(w io.Writer, details bool) error {
	const column = 40
	var b strings.Builder
	var heading string
	for _, l := range c.Events {
		if next := c.heading(l); next != heading {
			if heading != "" {
				b.WriteString("\n")
			}
			heading = next
			fmt.Fprintf(&b, "%s:\n", printable.Text(heading))
		}
		text := l.Description
		if l.Unconfirmed {
			text += " (unconfirmed)"
		}
		if l.Unsupported != "" {
			text += " (cannot be encoded: " + l.Unsupported + ")"
		}
		if l.Code != nil {
			text = fmt.Sprintf("%-5s %s", fmt.Sprintf("%#02x", uint64(*l.Code)), text)
		}
		writeLine(&b, "  %-*s %s", column, l.Name, text)
		if !details {
			continue
		}
		for _, m := range l.UnitMasks {
			writeLine(&b, "      %-*s %s", column-2, m.Name, fmt.Sprintf("%#02x  %s", uint64(m.Value), m.Description))
		}
		if l.Code != nil {
			writeLine(&b, "      %-*s %s", column-2, "", l.defaults())
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func writeLine(b *strings.Builder, format string, width int, name, text string) {
	b.WriteString(strings.TrimRight(fmt.Sprintf(format, width, printable.Text(name), printable.Text(text)), " ") + "\n")
}

func (l Listed) defaults() string {
	text := fmt.Sprintf("default unit mask %v", l.UnitMask)
	if l.Minimum > 0 {
		text += fmt.Sprintf(", minimum count %d", l.Minimum)
	}
	if l.Counters != "" {
		text += ", counters: " + l.Counters
	}
	return text
}

func (c *Catalogue) heading(l Listed) string {
	switch {
	case l.PMU != "":
		return "Events of PMU " + l.PMU
	case l.Code != nil:
		return "Events of " + c.CPU + " (" + c.CPUType + ")"
	case l.Kind == Core:
		return "Generic hardware events"
	case l.Kind == Software:
		return "Software events"
	}
	return "Tracepoints"
}

// WriteText shows the attributes, then the register field by field.
func (x *Explanation) WriteText(w io.Writer) error {
	t := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	row := func(name, format string, args ...any) {
		fmt.Fprintf(t, "  %s\t%s\n", name, printable.Text(fmt.Sprintf(format, args...)))
	}
	fmt.Fprintf(t, "%s: %s\n", printable.Text(x.Name), printable.Text(x.Description))
	if x.CPUs != "" {
		row("pmu", "%s, on CPU %s", x.PMU, x.CPUs)
	} else {
		row("pmu", "%s", x.PMU)
	}
	switch types := []string{"HARDWARE", "SOFTWARE", "TRACEPOINT", "HW_CACHE", "RAW", "BREAKPOINT"}; {
	case x.Type == nil:
	case *x.Type < uint32(len(types)):
		row("type", "%d (PERF_TYPE_%s)", *x.Type, types[*x.Type])
	default:
		row("type", "%d", *x.Type)
	}
	row("config", "%v", x.Config)
	if x.BreakpointOn != 0 {
		row("bp_addr", "%v", x.Config1)
		row("bp_len", "%d", x.Config2)
		row("bp_type", "%d (1 read, 2 write, 4 execute)", x.BreakpointOn)
	} else if x.Config1|x.Config2 != 0 {
		row("config1", "%v", x.Config1)
		row("config2", "%v", x.Config2)
	}
	if x.Period != 0 {
		row("sample_period", "%d", x.Period)
	}
	if x.Minimum != 0 {
		row("minimum count", "%d", x.Minimum)
	}
	if x.Flags != nil {
		row("flags", "%s", strings.Join(x.Flags, ", "))
	}
	if x.Precise != 0 {
		row("precise_ip", "%d", x.Precise)
	}
	if x.KernelAlias != nil {
		row("kernel alias", "%v on %s", x.KernelAlias, cmp.Or(x.KernelPMU, x.PMU))
	}
	if x.Register != nil {
		row("register", "%#08x in %s", uint64(*x.Register), x.RegisterName)
	}
	if err := t.Flush(); err != nil {
		return err
	}
	for _, f := range x.Fields {
		fmt.Fprintf(t, "    %s\t%s\t%v\t%s\n", f.Bits, printable.Text(f.Name), f.Value, f.Meaning)
	}
	for _, note := range x.Notes {
		fmt.Fprintf(t, "  %s\n", printable.Text(note))
	}
	return t.Flush()
}
