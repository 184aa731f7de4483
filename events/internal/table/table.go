// Package table holds what is known of each CPU's events: the built-in
// tables, the readers of OProfile's and the vendors' files, and the layouts of
// the control registers.
package table

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"oprof/events/internal/pmu"
)

// Table is the events of one kind of CPU.
type Table struct {
	Model Model
	// CPU is the very CPU that a vendor's table is for, where it says.
	CPU    pmu.CPU
	Events []Event
	// Notes says what the files hold, or should hold, that is not among Events.
	Notes []string
}

// Event is one row of a table.
type Event struct {
	Name, Description string
	// PMU names the unit that counts the event. It is empty for the core PMU of
	// a CPU that has one kind of core.
	PMU     string
	Code    uint64
	Terms   []Term // further fields that are always set
	Masks   []Mask // the parts of the unit mask, each chosen by itself
	Minimum uint64 // the least period
	// Counters lists the counters that can count the event; empty means any.
	Counters string
	// ByteMask is set if only the low byte of the unit mask is programmed.
	// OProfile did that, and its Atom table has wider values.
	ByteMask bool
	// Unconfirmed marks a code that only one source gives.
	Unconfirmed bool
	// Unsupported, if not empty, says why the row cannot be encoded.
	Unsupported string
}

// Term sets one field of a PMU's format. "precise" asks for precise sampling.
type Term struct {
	Name  string
	Value uint64
}

// Mask is a choice among values for some bits of the unit mask.
type Mask struct {
	Combines bool // several entries may be ORed
	Default  Entry
	Entries  []Entry
}

// Entry is one value of a [Mask].
type Entry struct {
	Name, Description string // either may be empty
	Value             uint64
	Terms             []Term
}

// Find returns the first event of that name for each PMU. Case matters only in a
// table that has the very spelling, as some of OProfile's have two.
func (t *Table) Find(name string) []*Event {
	var found []*Event
	exact := slices.ContainsFunc(t.Events, func(e Event) bool { return e.Name == name })
	for i := range t.Events {
		e := &t.Events[i]
		matches := e.Name == name || !exact && strings.EqualFold(e.Name, name)
		if matches && !slices.ContainsFunc(found, func(f *Event) bool { return f.PMU == e.PMU }) {
			found = append(found, e)
		}
	}
	return found
}

// OtherCodes returns the codes of the rows that repeat e's name and that Find
// therefore hides. OProfile has such a row for each counter on some CPUs.
func (t *Table) OtherCodes(e *Event) []uint64 {
	var codes []uint64
	for _, other := range t.Events {
		if other.Name == e.Name && other.PMU == e.PMU && other.Code != e.Code && !slices.Contains(codes, other.Code) {
			codes = append(codes, other.Code)
		}
	}
	return codes
}

// Select returns the unit mask made of the named entries and, for each part
// that they leave open, its default.
func (e *Event) Select(names ...string) (Entry, error) {
	chosen := make([][]Entry, len(e.Masks))
	for _, name := range names {
		part, entry, err := e.entry(name)
		if err != nil {
			return Entry{}, err
		}
		if len(chosen[part]) > 0 && !e.Masks[part].Combines {
			return Entry{}, fmt.Errorf("unit masks %s and %s of %s exclude each other",
				chosen[part][0].Name, entry.Name, e.Name)
		}
		chosen[part] = append(chosen[part], entry)
	}
	var sum Entry
	var texts []string
	for part, entries := range chosen {
		for _, entry := range entries {
			texts = append(texts, entry.Name)
		}
		if entries == nil {
			entries = []Entry{e.Masks[part].Default}
		}
		for _, entry := range entries {
			sum.Value |= entry.Value
			sum.Terms = append(sum.Terms, entry.Terms...)
		}
	}
	sum.Name = strings.Join(texts, "+")
	return sum, nil
}

func (e *Event) entry(name string) (part int, found Entry, err error) {
	matches := 0
	for i, mask := range e.Masks {
		for _, entry := range mask.Entries {
			if entry.Name != "" && strings.EqualFold(entry.Name, name) {
				part, found = i, entry
				matches++
			}
		}
	}
	switch matches {
	case 0:
		return 0, Entry{}, fmt.Errorf("%s has no unit mask %q; %s", e.Name, name, e.choices())
	case 1:
		return part, found, nil
	}
	return 0, Entry{}, fmt.Errorf("%s has %d unit masks named %q, so give the number; %s",
		e.Name, matches, name, e.choices())
}

// SelectValue checks a unit mask given as a number. Zero stands for the default
// where no entry has that value, since scripts write it to reach later fields.
func (e *Event) SelectValue(value uint64) (Entry, error) {
	if len(e.Masks) == 1 {
		same := slices.Clone(e.Masks[0].Entries)
		same = slices.DeleteFunc(same, func(entry Entry) bool { return entry.Value != value })
		if slices.ContainsFunc(same, func(entry Entry) bool { return !slices.Equal(entry.Terms, same[0].Terms) }) {
			return Entry{}, fmt.Errorf("unit mask %#x of %s stands for several settings, so give a name: %s",
				value, e.Name, listEntries(same))
		}
		if len(same) > 0 {
			return same[0], nil
		}
	}
	fallback, _ := e.Select()
	if value == 0 || value == fallback.Value {
		return fallback, nil
	}
	var covered uint64
	for _, mask := range e.Masks {
		var part uint64
		for _, entry := range mask.Entries {
			switch {
			case entry.Value&^value != 0:
			case mask.Combines:
				part |= entry.Value
			default:
				part = max(part, entry.Value)
			}
		}
		covered |= part
	}
	if covered != value {
		return Entry{}, fmt.Errorf("%s has no unit mask %#x; %s", e.Name, value, e.choices())
	}
	return Entry{Value: value}, nil
}

func (e *Event) choices() string {
	var parts []string
	for _, mask := range e.Masks {
		switch {
		case len(mask.Entries) == 1:
			parts = append(parts, listEntries(mask.Entries))
		case mask.Combines:
			parts = append(parts, "any of "+listEntries(mask.Entries))
		default:
			parts = append(parts, "one of "+listEntries(mask.Entries))
		}
	}
	if parts == nil {
		return "it takes only 0"
	}
	return "it takes " + strings.Join(parts, ", with ")
}

func listEntries(entries []Entry) string {
	items := make([]string, len(entries))
	for i, entry := range entries {
		items[i] = fmt.Sprintf("%#x", entry.Value)
		if entry.Name != "" {
			items[i] = entry.Name + " (" + items[i] + ")"
		}
	}
	return strings.Join(items, ", ")
}

// fixedMask is the unit mask of an event that has just one.
func fixedMask(value uint64) []Mask {
	if value == 0 {
		return nil
	}
	entry := Entry{Value: value}
	return []Mask{{Default: entry, Entries: []Entry{entry}}}
}

// setDefault takes the default, once the entries are known, by name or number.
func (m *Mask) setDefault(text string) error {
	i := slices.IndexFunc(m.Entries, func(e Entry) bool { return strings.EqualFold(e.Name, text) })
	if i >= 0 && text != "" {
		m.Default = m.Entries[i]
		return nil
	}
	value, err := strconv.ParseUint(text, 0, 64)
	if err != nil {
		return fmt.Errorf("default %q is neither a number nor one of the entries", text)
	}
	m.Default = Entry{Value: value}
	// An entry's extra fields belong to the default only if no plain entry has its value.
	for _, entry := range slices.Backward(m.Entries) {
		if entry.Value == value && (m.Default.Name == "" || len(entry.Terms) <= len(m.Default.Terms)) {
			m.Default = entry
		}
	}
	return nil
}
