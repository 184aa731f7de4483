package events

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"oprof/events/internal/table"
	"oprof/internal/units"
)

// Catalogue is a list of events.
type Catalogue struct {
	CPUType string   `json:"cpu_type"`
	CPU     string   `json:"cpu"`
	Events  []Listed `json:"events"`
	Notes   []string `json:"notes,omitempty"` // on what is not listed
}

// Listed is an event in a [Catalogue]. Its Name is a spec.
type Listed struct {
	Name        string       `json:"name"`
	Kind        Kind         `json:"kind"`
	PMU         string       `json:"pmu,omitempty"`
	Description string       `json:"description,omitempty"`
	Code        *Hex         `json:"code,omitempty"` // if it is from a table
	UnitMask    Hex          `json:"unit_mask,omitempty"`
	UnitMasks   []ListedMask `json:"unit_masks,omitempty"`
	Minimum     uint64       `json:"minimum,omitempty"`
	Counters    string       `json:"counters,omitempty"`
	Unconfirmed bool         `json:"unconfirmed,omitempty"`
	Unsupported string       `json:"unsupported,omitempty"` // why it can be neither explained nor opened
}

// ListedMask is one of an event's unit masks.
type ListedMask struct {
	Name        string `json:"name,omitempty"`
	Value       Hex    `json:"value"`
	Description string `json:"description,omitempty"`
}

// List returns the events whose name matches pattern, a glob, or whose name or
// description contains it. If the user chose a table, that is listed, whole.
// Otherwise the list is of what opens on the machine.
func (r *Resolver) List(pattern string) (*Catalogue, error) {
	t, err := r.table()
	if err != nil {
		return nil, err
	}
	pattern = strings.ToLower(pattern)
	if err := units.CheckPattern(pattern); err != nil {
		return nil, &SpecError{pattern, 1, "the pattern has an unclosed [ or ends in a backslash"}
	}
	c := &Catalogue{CPUType: t.Model.Type, CPU: t.Model.Title, Events: []Listed{}, Notes: slices.Clone(t.Notes)}
	for i := range t.Events {
		c.Events = append(c.Events, listRow(&t.Events[i]))
	}
	matching := func(events []Listed) []Listed {
		return slices.DeleteFunc(events, func(l Listed) bool { return !l.matches(pattern) })
	}
	if r.chosen() {
		c.Events = matching(c.Events)
		if why := r.unavailable(r.cores()[0]); why != "" {
			c.Notes = append(c.Notes, "These cannot be opened here: "+why+".")
		}
		c.noteAbsentPMUs(r)
		return c, nil
	}
	c.Events = slices.DeleteFunc(matching(r.candidates(c.Events)), func(l Listed) bool { return r.opens(l.Name) != nil })
	if len(r.machine.Cores()) == 0 {
		c.Notes = append(c.Notes, "No hardware events: "+r.machine.Absence().Cause+".")
	}
	if err := r.opens("cpu-clock"); err != nil {
		c.Notes = append(c.Notes, "Nothing opens: "+err.Error()+".")
	}
	tracepoints, note := r.listTracepoints(pattern)
	c.Events = append(c.Events, matching(tracepoints)...)
	if note != "" {
		c.Notes = append(c.Notes, note)
	}
	return c, nil
}

func (c *Catalogue) noteAbsentPMUs(r *Resolver) {
	var absent []string
	for _, l := range c.Events {
		absent = append(absent, l.PMU)
	}
	slices.Sort(absent)
	absent = slices.DeleteFunc(slices.Compact(absent), func(name string) bool {
		return name == "" || r.pmus(name) != nil
	})
	if len(absent) > 0 {
		c.Notes = append(c.Notes, "The events of these PMUs can be explained only on a machine that has them: "+
			strings.Join(absent, ", ")+".")
	}
}

func (l Listed) matches(pattern string) bool {
	name := strings.ToLower(l.Name)
	if units.IsPattern(pattern) {
		return units.Match(pattern, name)
	}
	description := strings.ToLower(l.Description)
	return strings.Contains(name, pattern) || strings.Contains(description, pattern) || pattern == string(l.Kind)
}

func listRow(row *table.Event) Listed {
	l := Listed{
		Name: row.Name, Kind: Core, PMU: row.PMU, Description: row.Description, Code: new(Hex(row.Code)),
		Minimum: row.Minimum, Counters: row.Counters, Unconfirmed: row.Unconfirmed, Unsupported: row.Unsupported,
	}
	if row.PMU != "" && !strings.HasPrefix(row.PMU, "cpu_") {
		l.Kind = Other
	}
	fallback, _ := row.Select()
	l.UnitMask = Hex(fallback.Value)
	for _, mask := range row.Masks {
		for _, entry := range mask.Entries {
			if len(mask.Entries) > 1 || entry.Name != "" {
				l.UnitMasks = append(l.UnitMasks, ListedMask{entry.Name, Hex(entry.Value), entry.Description})
			}
		}
	}
	return l
}

// candidates returns the generic events, those rows of the table that the PMU
// may have, and the events in sysfs.
func (r *Resolver) candidates(rows []Listed) []Listed {
	var list []Listed
	for _, g := range generics() {
		l := Listed{Name: g.names[0], Kind: Core, Description: g.description}
		if g.typ == unix.PERF_TYPE_SOFTWARE {
			l.Kind = Software
		}
		list = append(list, l)
	}
	slices.SortStableFunc(list, func(a, b Listed) int { return -cmp.Compare(a.Kind, b.Kind) })
	// Arm's driver opens any code, and lists the common events that the core has.
	arm := r.cores()[0]
	list = append(list, slices.DeleteFunc(rows, func(l Listed) bool {
		_, has := arm.Alias(l.Name)
		return l.PMU != "" || r.model().Layout == table.Armv8 && !has
	})...)
	for _, unit := range r.machine.PMUs() {
		for _, name := range unit.AliasNames() {
			l := Listed{Name: unit.Family() + "/" + name + "/", Kind: Other, PMU: unit.Family()}
			_, _, isGeneric := findGeneric(name)
			if !slices.ContainsFunc(list, func(other Listed) bool {
				return other.Name == l.Name || unit.Core && (isGeneric || strings.EqualFold(other.Name, name))
			}) {
				list = append(list, l)
			}
		}
	}
	return list
}

// opens tries a spec on the first of its PMUs, as a counter that stays disabled.
func (r *Resolver) opens(spec string) error {
	e, err := r.Parse(spec)
	if err != nil {
		return err
	}
	return e.Probe()
}

// Probe reports whether the event opens as a counter.
func (e Event) Probe() error {
	s := e.Sources[0]
	pid, cpu := 0, -1
	if s.pmu.Shared && len(s.pmu.CPUs) > 0 {
		pid, cpu = -1, s.pmu.CPUs[0]
	}
	s.Attr.Bits |= unix.PerfBitDisabled
	fd, err := e.Open(&s.Attr, pid, cpu)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

// listTracepoints lists them only for a pattern, as there are thousands. It
// tries just one, since closing a tracepoint takes tens of milliseconds.
func (r *Resolver) listTracepoints(pattern string) (list []Listed, note string) {
	names, err := r.Tracepoints()
	if err != nil {
		return nil, fmt.Sprintf("No tracepoints: %v.", err)
	}
	if pattern == "" {
		return nil, fmt.Sprintf("There are also %d tracepoints; give a pattern such as sched: or '*:*' to list them.",
			len(names))
	}
	slices.Sort(names)
	for _, name := range names {
		list = append(list, Listed{Name: name, Kind: Tracepoint})
	}
	return list, ""
}

// Tracepoints returns the names of the kernel's tracepoints, if one of them opens.
func (r *Resolver) Tracepoints() ([]string, error) {
	tracefs, err := r.machine.Tracefs()
	if err != nil {
		return nil, err
	}
	return tracefs.Names(), r.opens("sched:sched_switch")
}
