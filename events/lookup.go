package events

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"oprof/events/internal/pmu"
	"oprof/events/internal/table"
	"oprof/internal/sample"
)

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
		found, err = step(name, on)
		if found || err != nil {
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
	p.event.Name, p.event.Description, p.event.Generic = spelled, g.description, g.names[0]
	if software {
		p.event.Kind = Software
		if g.config == unix.PERF_COUNT_SW_CPU_CLOCK || g.config == unix.PERF_COUNT_SW_TASK_CLOCK {
			p.event.Measure, p.event.Unit = sample.CPUTime, sample.Nanoseconds
		}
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
		least := slices.MinFunc(rows, func(a, b table.Event) int { return cmp.Compare(a.Minimum, b.Minimum) })
		p.event.minimum = least.Minimum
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
		rows = t.Find(stem.text)
		if len(rows) > 0 && !namesMasks(rows[0]) {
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
			return false, name.errorf("%s is counted by PMU %s, which this machine does not have, "+
				"and only that PMU's format in sysfs says how to encode it", rows[0].Name, rows[0].PMU)
		}
		return false, nil
	}
	row := p.parts[0].row
	if row.Unsupported != "" {
		return false, name.errorf("%s cannot be encoded: %s", row.Name, row.Unsupported)
	}
	p.masks = masks
	p.event.Name = row.Name + strings.ToUpper(name.text[min(len(row.Name), len(name.text)):])
	p.event.Description, p.event.minimum = cmp.Or(row.Description, row.Name), row.Minimum
	if row.Unconfirmed {
		p.event.notes = append(p.event.notes, "The code is unconfirmed: only one source gives it.")
	}
	for _, code := range t.OtherCodes(row) {
		p.event.notes = append(p.event.notes, fmt.Sprintf("The table also has this name for code %#x.", code))
	}
	p.event.Counters = row.Counters
	if row.Counters != "" {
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
			return false, name.errorf("%s and %s both have this event; write %[1]s/%[3]s/",
				first[0].pmu.Family(), unit.Family(), alias.Name)
		}
		part := &part{pmu: unit, typ: unit.Type}
		if err := part.setAlias(alias); err != nil {
			return false, name.errorf("%v", err)
		}
		p.parts = append(p.parts, part)
		p.event.Name, p.event.Description = alias.Name, "Event "+alias.Name+" of PMU "+unit.Family()
		p.event.Scale, p.event.ScaleUnit = alias.Scale, alias.Unit
	}
	return p.parts != nil, nil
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
