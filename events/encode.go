package events

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"oprof/events/internal/pmu"
	"oprof/events/internal/table"
)

// part is an event on one PMU, while it is being encoded.
type part struct {
	pmu     *pmu.PMU
	typ     uint32
	config  pmu.Config
	row     *table.Event // if it is from a table
	generic *generic     // if it is a generic hardware event
	missing []string     // fields that sysfs leaves to the user
	access  uint32       // of a breakpoint
	precise uint8        // the level that the table asks for
}

func fixedPart(name string, typ uint32, config pmu.Config) *part {
	return &part{pmu: pmu.Described(pmu.PMU{Name: name, Type: typ}, nil), typ: typ, config: config}
}

func (t *part) setAlias(alias pmu.Alias) error {
	for _, term := range (token{text: alias.Terms}).split(",") {
		key, text, _ := strings.Cut(term.text, "=")
		if text == "?" {
			t.missing = append(t.missing, key)
			continue
		}
		value, err := strconv.ParseUint(cmp.Or(text, "1"), 0, 64)
		if err == nil && key != "period" {
			err = t.set(key, value)
		}
		if err != nil {
			return fmt.Errorf("the kernel defines %s as %q, which cannot be used: %w", alias.Name, alias.Terms, err)
		}
	}
	return nil
}

func field(unit *pmu.PMU, name string) (pmu.Field, bool) {
	if field, ok := unit.Format()[name]; ok {
		return field, true
	}
	return pmu.WholeWord(name)
}

func hasField(unit *pmu.PMU, name string) bool {
	_, ok := field(unit, name)
	return ok
}

// codeField names the field for an event's code. The PL310's driver has no format.
func codeField(unit *pmu.PMU) string {
	if hasField(unit, "event") {
		return "event"
	}
	return "config"
}

func fieldNames(unit *pmu.PMU) []string {
	return append(slices.Sorted(maps.Keys(unit.Format())), "config", "config1", "config2")
}

func (t *part) set(name string, value uint64) error {
	field, ok := field(t.pmu, name)
	if !ok {
		return fmt.Errorf("PMU %s has no field %q; it has %s", t.pmu.Name, name, strings.Join(fieldNames(t.pmu), ", "))
	}
	if value > field.Max() {
		return fmt.Errorf("%s %#x is out of range: 0 to %d (%#[3]x)", name, value, field.Max())
	}
	field.Set(&t.config, value)
	t.missing = slices.DeleteFunc(t.missing, func(m string) bool { return m == name })
	return nil
}

// encode turns each part, with its unit mask and the user's settings, into a source.
func (p *parser) encode() error {
	e := &p.event
	for i, part := range p.parts {
		mask, err := p.unitMask(part)
		if err != nil {
			return err
		}
		if part.row != nil && part.row.ByteMask && mask.Value > 0xff {
			e.notes = append(e.notes, fmt.Sprintf("The table's unit mask, %#x, is wider than the field; "+
				"its low byte is used, as OProfile did.", mask.Value))
			mask.Value &= 0xff
		}
		if err := part.setRow(mask); err != nil {
			return cmp.Or(append(p.masks, token{})...).errorf("%v", err)
		}
		if err := p.applySettings(part); err != nil {
			return err
		}
		if i == 0 {
			e.UnitMask = mask.Value
			if mask.Name != "" && p.masks != nil {
				e.Description += " [" + mask.Name + "]"
			}
		}
		attr := unix.PerfEventAttr{
			Type: part.typ, Config: part.config[0], Ext1: part.config[1], Ext2: part.config[2], Bp_type: part.access,
		}
		source := Source{
			PMU: part.pmu.Name, Attr: attr, CPUs: slices.Clone(part.pmu.CPUs),
			pmu: part.pmu, raw: part.config, rawKnown: true,
		}
		if part.generic != nil {
			source.raw, source.rawKnown = p.rawConfig(*part.generic, part.pmu)
		}
		e.Sources = append(e.Sources, source)
		e.unavailable = cmp.Or(e.unavailable, p.unavailable(part.pmu))
	}
	if first := e.Sources[0]; first.pmu.Core {
		e.Kind = Core
		if p.parts[0].generic == nil {
			e.Generic = p.genericName(first)
		}
	} else if e.Kind == "" {
		e.Kind = Other
	}
	return nil
}

// genericName returns the generic event that a raw one equals, if any.
func (r *Resolver) genericName(s Source) string {
	known := r.model().Layout.Generic()
	for _, g := range generics() {
		if config, ok := known[g.config]; ok && g.typ == unix.PERF_TYPE_HARDWARE && s.raw == (pmu.Config{config}) {
			return g.names[0]
		}
	}
	return ""
}

func (p *parser) unitMask(part *part) (mask table.Entry, err error) {
	if len(p.masks) == 1 && p.masks[0].numeric() && !p.hasMask(p.masks[0].text) {
		if mask.Value, err = p.masks[0].number("unit mask", math.MaxUint64); err != nil {
			return mask, err
		}
		switch {
		case part.row != nil:
			mask, err = part.row.SelectValue(mask.Value)
		case mask.Value != 0 && (part.generic != nil || !hasField(part.pmu, "umask")):
			err = fmt.Errorf("%s has no unit mask; write 0", p.event.Name)
		}
	} else if part.row != nil {
		names := make([]string, len(p.masks))
		for i, name := range p.masks {
			names[i] = name.text
		}
		mask, err = part.row.Select(names...)
	} else if len(p.masks) > 0 {
		err = fmt.Errorf("%s has no unit masks by name", p.event.Name)
	}
	if err != nil {
		return mask, p.masks[0].errorf("%v", err)
	}
	return mask, nil
}

// setRow stores the table's code and fields, and the unit mask.
func (t *part) setRow(mask table.Entry) error {
	var terms []table.Term
	if t.row != nil {
		terms = slices.Clone(t.row.Terms)
		if t.row.Code != 0 {
			terms = append(terms, table.Term{Name: codeField(t.pmu), Value: t.row.Code})
		}
	}
	if mask.Value != 0 {
		terms = append(terms, table.Term{Name: "umask", Value: mask.Value})
	}
	for _, term := range append(terms, mask.Terms...) {
		if term.Name == "precise" {
			t.precise = uint8(term.Value)
		} else if err := t.set(term.Name, term.Value); err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) applySettings(part *part) error {
	if len(p.settings) > 0 && part.generic != nil {
		config, ok := p.rawConfig(*part.generic, part.pmu)
		if !ok {
			return p.settings[0].errorf("the code of %s on this CPU is not known, so it takes no fields; "+
				"name an event of the CPU's own", part.generic.names[0])
		}
		part.typ, part.config, part.generic = part.pmu.Type, config, nil
	}
	for _, term := range p.settings {
		key, text, valued := term.cut("=")
		value := uint64(1)
		if valued {
			var err error
			if value, err = text.number(key.text, math.MaxUint64); err != nil {
				return err
			}
		}
		if err := part.set(strings.ToLower(key.text), value); err != nil {
			return term.errorf("%v", err)
		}
	}
	if len(part.missing) > 0 {
		return token{}.errorf("the event needs a value for %s, as in %s/EVENT,%[1]s=1/", part.missing[0], part.pmu.Name)
	}
	return nil
}
