package spec

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"oprof/events/pmu"
	"oprof/events/table"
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

// lookup finds an event by name or code, on the given PMUs or, if they are nil,
// on any. A table that the user chose comes before the generic names.
func (p *parser) lookup(name token, on []*pmu.PMU) (found bool, err error) {
	steps := []func(token, []*pmu.PMU) (bool, error){p.inGenerics, p.asNumber, p.inTable, p.inSysfs}
	switch {
	case p.chosen():
		steps = []func(token, []*pmu.PMU) (bool, error){p.inTable, p.inGenerics, p.asNumber, p.inSysfs}
	case on != nil && !on[0].Core:
		steps = []func(token, []*pmu.PMU) (bool, error){p.inSysfs, p.inTable, p.asNumber}
	}
	for _, step := range steps {
		if found, err = step(name, on); found || err != nil {
			break
		}
	}
	return found, err
}

func (p *parser) orCores(on []*pmu.PMU) []*pmu.PMU {
	if on == nil {
		return p.cores()
	}
	return on
}

func (p *parser) inGenerics(name token, on []*pmu.PMU) (bool, error) {
	g, spelled, ok := findGeneric(name.text)
	software := g.typ == unix.PERF_TYPE_SOFTWARE
	if !ok || on != nil && (software || !on[0].Core) {
		return false, nil
	}
	p.event.Name, p.event.Description, p.event.Role = spelled, g.description, g.names[0]
	if software {
		p.event.Kind = Software
		p.parts = []*part{fixedPart("software", g.typ, pmu.Config{g.config})}
		return true, nil
	}
	for _, unit := range p.orCores(on) {
		p.parts = append(p.parts, p.genericPart(g, unit))
	}
	return true, nil
}

// hybridShift is where a generic event's config names one of several core PMUs.
const hybridShift = 32

func (r *Resolver) genericPart(g generic, unit *pmu.PMU) *part {
	part := &part{pmu: unit, typ: g.typ, config: pmu.Config{g.config}, generic: &g}
	if !unit.Present() || len(r.machine.Cores()) == 1 {
		return part
	}
	// Arm's drivers accept the PMU in config only since Linux 6.6.
	if config, ok := r.rawConfig(g, unit); ok && r.machine.CPU(unit).Vendor == pmu.Arm {
		part.typ, part.config = unit.Type, config
	} else {
		part.config[0] |= uint64(unit.Type) << hybridShift
	}
	return part
}

// rawConfig returns what a generic event is on one PMU.
func (r *Resolver) rawConfig(g generic, unit *pmu.PMU) (config pmu.Config, ok bool) {
	if g.typ != unix.PERF_TYPE_HARDWARE {
		return config, false
	}
	config[0], ok = r.model().Layout.Generic()[g.config]
	// The Cortex-A9's driver lists inst_retired, and counts something else.
	if r.model().Layout == table.CortexA9 {
		return config, ok
	}
	for _, name := range g.sysfsNames() {
		if alias, found := unit.Alias(name); found {
			part := part{pmu: unit}
			err := part.setAlias(alias)
			return part.config, err == nil
		}
	}
	return config, ok
}

func (p *parser) addRaw(on []*pmu.PMU, config uint64) {
	p.event.Description = "An event of PMU " + on[0].Family() + ", given by its fields"
	for _, unit := range on {
		p.parts = append(p.parts, &part{pmu: unit, typ: unit.Type, config: pmu.Config{config}})
	}
}

// asNumber reads perf's rCONFIG, or an event's code, as OProfile allows.
func (p *parser) asNumber(name token, on []*pmu.PMU) (bool, error) {
	lower := strings.ToLower(name.text)
	if raw, _ := regexp.MatchString(`^r(0x)?[0-9a-f]+$`, lower); raw {
		config, err := token{"0x" + strings.TrimPrefix(lower[1:], "0x"), name.at}.number("raw config", math.MaxUint64)
		p.addRaw(p.orCores(on), config)
		p.event.Name = lower
		return true, err
	}
	if !strings.HasPrefix(lower, "0x") {
		return false, nil
	}
	p.addRaw(p.orCores(on), 0)
	p.event.Name = lower
	var code uint64
	for _, part := range p.parts {
		field, _ := field(part.pmu, codeField(part.pmu))
		var err error
		if code, err = name.number("event code", field.Max()); err != nil {
			return true, err
		}
		field.Set(&part.config, code)
	}
	// A code takes any unit mask, and the table's minimum and words if it has them.
	t, err := p.table()
	if err != nil || !p.parts[0].pmu.Core {
		return true, err
	}
	var rows []table.Event
	for _, row := range t.Events {
		if row.Code == code && row.PMU == "" {
			rows = append(rows, row)
		}
	}
	if len(rows) > 0 {
		p.event.Minimum = slices.MinFunc(rows, func(a, b table.Event) int { return cmp.Compare(a.Minimum, b.Minimum) }).Minimum
	}
	if len(rows) == 1 {
		p.event.Description = rows[0].Name + ": " + rows[0].Description
	}
	return true, nil
}

// inTable also reads NAME.MASK.MASK, as Intel spells its events.
func (p *parser) inTable(name token, on []*pmu.PMU) (bool, error) {
	t, err := p.table()
	if on != nil && (on[0].Name == pl310 || on[0].Name == l2c220) {
		t, err = table.L2Controller(on[0].Name)
	}
	if err != nil {
		return false, err
	}
	rows, masks := t.Find(name.text), []token(nil)
	if stem, rest, dotted := name.cut("."); rows == nil && dotted {
		if rows = t.Find(stem.text); len(rows) > 0 && !namesMasks(rows[0]) {
			return false, nil
		}
		masks = rest.split(".")
	}
	for _, row := range rows {
		for _, unit := range p.pmusOf(t, row) {
			if on == nil || slices.ContainsFunc(on, func(u *pmu.PMU) bool { return u.Name == unit.Name }) {
				p.parts = append(p.parts, &part{pmu: unit, typ: unit.Type, row: row})
			}
		}
	}
	if p.parts == nil {
		if len(rows) > 0 && on == nil {
			return false, name.mistake("%s is counted by PMU %s, which this machine does not have", rows[0].Name, rows[0].PMU)
		}
		return false, nil
	}
	row := p.parts[0].row
	p.masks = masks
	p.event.Name = row.Name + strings.ToUpper(name.text[min(len(row.Name), len(name.text)):])
	p.event.Description, p.event.Minimum = cmp.Or(row.Description, row.Name), row.Minimum
	if row.Unconfirmed {
		p.event.notes = append(p.event.notes, "The code is unconfirmed: only one source gives it.")
	}
	if p.event.counters = row.Counters; row.Counters != "" {
		p.event.notes = append(p.event.notes, "Counters that can count it: "+row.Counters+".")
	}
	return true, nil
}

func (p *parser) inSysfs(name token, on []*pmu.PMU) (bool, error) {
	candidates := on
	if on == nil && !p.foreign() {
		candidates = append(p.machine.Cores(), p.machine.PMUs()...)
	}
	for _, unit := range candidates {
		alias, ok := unit.Alias(name.text)
		if !ok || slices.ContainsFunc(p.parts, func(part *part) bool { return part.pmu == unit }) {
			continue
		}
		if len(p.parts) > 0 && p.parts[0].pmu.Core && !unit.Core {
			break
		}
		if first := p.parts; len(first) > 0 && !unit.Core && unit.Family() != first[0].pmu.Family() {
			return false, name.mistake("%s and %s both have this event; write %[1]s/%[3]s/", first[0].pmu.Family(), unit.Family(), alias.Name)
		}
		part := &part{pmu: unit, typ: unit.Type}
		if err := part.setAlias(alias); err != nil {
			return false, name.mistake("%v", err)
		}
		p.parts = append(p.parts, part)
		p.event.Name, p.event.Description = alias.Name, "Event "+alias.Name+" of PMU "+unit.Family()
		p.event.Scale, p.event.ScaleUnit = alias.Scale, alias.Unit
	}
	return p.parts != nil, nil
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

func namesMasks(row *table.Event) bool {
	return slices.ContainsFunc(row.Masks, func(m table.Mask) bool {
		return slices.ContainsFunc(m.Entries, func(e table.Entry) bool { return e.Name != "" })
	})
}

func (p *parser) hasMasks() bool {
	row := p.parts[0].row
	return row != nil && namesMasks(row)
}

func (p *parser) hasMask(name string) bool {
	if !p.hasMasks() {
		return false
	}
	_, err := p.parts[0].row.Select(name)
	return err == nil
}

// encode turns each part, with its unit mask and the user's settings, into a source.
func (p *parser) encode() error {
	e := p.event
	for i, part := range p.parts {
		mask, err := p.unitMask(part)
		if err != nil {
			return err
		}
		if part.row != nil && part.row.ByteMask && mask.Value > 0xff {
			e.notes = append(e.notes, fmt.Sprintf("The table's unit mask, %#x, is wider than the field; its low byte is used, as OProfile did.", mask.Value))
			mask.Value &= 0xff
		}
		if err := part.setRow(mask); err != nil {
			return cmp.Or(append(p.masks, token{})...).mistake("%v", err)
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
		attr := unix.PerfEventAttr{Type: part.typ, Config: part.config[0], Ext1: part.config[1], Ext2: part.config[2], Bp_type: part.access}
		source := Source{PMU: part.pmu, Attr: attr, raw: part.config, rawKnown: true}
		if part.generic != nil {
			source.raw, source.rawKnown = p.rawConfig(*part.generic, part.pmu)
		}
		e.Sources = append(e.Sources, source)
		e.Unavailable = cmp.Or(e.Unavailable, p.unavailable(part.pmu))
	}
	if first := e.Sources[0]; first.PMU.Core {
		e.Kind = Core
		if p.parts[0].generic == nil {
			e.Role = p.role(first)
		}
	} else if e.Kind == "" {
		e.Kind = Other
	}
	return nil
}

// role returns the generic event that a raw one equals, if any.
func (r *Resolver) role(s Source) string {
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
		return mask, p.masks[0].mistake("%v", err)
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
			return p.settings[0].mistake("the code of %s on this CPU is not known, so it takes no fields; name an event of the CPU's own", part.generic.names[0])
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
			return term.mistake("%v", err)
		}
	}
	if len(part.missing) > 0 {
		return token{}.mistake("the event needs a value for %s, as in %s/EVENT,%[1]s=1/", part.missing[0], part.pmu.Name)
	}
	return nil
}

// knownNames returns every name that could have been meant.
func (r *Resolver) knownNames() []string {
	names := r.namesOn(nil)
	for _, g := range generics() {
		names = append(names, g.names...)
	}
	return names
}

// namesOn returns the names in the table and in sysfs, of one PMU or of all.
func (r *Resolver) namesOn(only *pmu.PMU) []string {
	var names []string
	t, err := r.table()
	if only != nil && (only.Name == pl310 || only.Name == l2c220) {
		t, err = table.L2Controller(only.Name)
	}
	if err == nil {
		for _, row := range t.Events {
			if only == nil || row.PMU == only.Family() || row.PMU == "" && only.Core {
				names = append(names, row.Name)
			}
		}
	}
	for _, unit := range r.machine.PMUs() {
		if only == nil || only == unit {
			names = append(names, unit.AliasNames()...)
		}
	}
	return names
}
