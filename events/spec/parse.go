package spec

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"strings"

	"golang.org/x/sys/unix"

	"oprof/events/pmu"
)

// parser builds one event.
type parser struct {
	*Resolver
	event    *Event
	parts    []*part
	masks    []token // unit masks by name, or one by number
	settings []token // FIELD=VALUE, which override the table
	count    token
	// countless is set if the fields begin with the unit mask.
	countless bool
}

// Parse reads one spec. An error in the spec itself is a [*Mistake].
func (r *Resolver) Parse(spec string) (*Event, error) { return r.parse(spec, false) }

// ParseCountless is Parse for ocount's NAME[:unitmask[:kernel[:user]]].
func (r *Resolver) ParseCountless(spec string) (*Event, error) { return r.parse(spec, true) }

func (r *Resolver) parse(spec string, countless bool) (*Event, error) {
	if _, err := r.Model(); err != nil {
		return nil, err
	}
	if len(spec) > maxSpec {
		return nil, &Mistake{spec[:40] + "...", maxSpec + 1, fmt.Sprintf("a spec has at most %d characters", maxSpec)}
	}
	p := parser{Resolver: r, countless: countless, event: &Event{Spec: strings.TrimSpace(spec), resolver: r}}
	if err := p.read(token{text: p.event.Spec}); err != nil {
		if m, ok := errors.AsType[*Mistake](err); ok {
			m.Spec = p.event.Spec
		}
		return nil, err
	}
	return p.event, nil
}

func (p *parser) read(spec token) error {
	if specs := Split(spec.text); len(specs) > 1 || strings.HasPrefix(spec.text, "{") {
		return token{at: len(specs[0]) % len(spec.text)}.mistake("one event is wanted here; repeat -e for each (groups in braces are for 'oprof stat')")
	}
	var fields []token
	var err error
	switch {
	case spec.text == "":
		return spec.mistake("the event has no name; 'oprof events' lists them")
	case isBreakpoint(spec.text):
		fields, err = p.breakpoint(spec)
	case strings.Contains(spec.text, "/"):
		fields, err = p.slashed(spec)
	default:
		fields, err = p.named(spec.split(":"))
	}
	if err != nil {
		return err
	}
	var modifiers token
	if n := len(fields); n > 0 && fields[n-1].isModifiers() && !p.hasMask(fields[n-1].text) {
		fields, modifiers = fields[:n-1], fields[n-1]
	}
	exclude, err := p.oprofileFields(fields)
	if err != nil {
		return err
	}
	if err := p.encode(); err != nil {
		return err
	}
	if err := p.modify(modifiers, exclude); err != nil {
		return err
	}
	if p.event.Period != 0 {
		if problem := p.event.periodProblem(p.event.Period); problem != "" {
			return p.count.mistake("%s", problem)
		}
	}
	return nil
}

// named resolves the name, or the tracepoint, that the fields begin with, and
// returns the rest.
func (p *parser) named(fields []token) ([]token, error) {
	name, rest := fields[0], fields[1:]
	found, err := p.lookup(name, nil)
	// The JSON tables have a row NAME.MASK where OProfile has a unit mask.
	for i := 0; i < min(2, len(rest)) && !found && err == nil; i++ {
		if found, err = p.inTable(token{name.text + "." + rest[i].text, name.at}, nil); found {
			rest[i].text = ""
		}
	}
	if err != nil {
		return nil, err
	}
	maybeTracepoint := len(rest) > 0 && rest[0].text != "" && !rest[0].isModifiers() && (!rest[0].numeric() || strings.Contains(rest[0].text, "_"))
	switch {
	case found:
		return rest, nil
	case maybeTracepoint:
		return rest[1:], p.tracepoint(name, rest[0])
	}
	return nil, p.unknown(name)
}

func (p *parser) unknown(name token) error {
	if hint := suggest(name.text, p.knownNames()); hint != "" {
		return name.mistake("unknown event %q%s", name.text, hint)
	}
	return name.mistake("unknown event %q; 'oprof events' lists this machine's, and --events-dir loads a vendor's", name.text)
}

func (p *parser) tracepoint(system, event token) error {
	tracefs, err := p.machine.Tracefs()
	if err != nil {
		if suggest(system.text, p.knownNames()) != "" {
			return fmt.Errorf("%w\nIf it is a tracepoint, %w", p.unknownIn(system), err)
		}
		return fmt.Errorf("event %s:%s is not in the tables, and cannot be looked up as a tracepoint: %w", system.text, event.text, err)
	}
	name, id, ok := tracefs.Find(system.text, event.text)
	if !ok {
		wrong := system.text + ":" + event.text
		if hint := suggest(wrong, tracefs.Names()); hint != "" {
			return system.mistake("unknown tracepoint %q%s", wrong, hint)
		}
		if suggest(system.text, p.knownNames()) != "" {
			return p.unknown(system)
		}
		return system.mistake("unknown tracepoint %q; 'oprof events %s:' lists that subsystem's", wrong, system.text)
	}
	p.event.Name, p.event.Description, p.event.Kind = name, "Times that the kernel passed this tracepoint", Tracepoint
	p.parts = []*part{fixedPart("tracepoint", unix.PERF_TYPE_TRACEPOINT, pmu.Config{id})}
	return nil
}

// unknownIn is unknown for an error that is formatted before Parse returns.
func (p *parser) unknownIn(name token) error {
	err := p.unknown(name)
	err.(*Mistake).Spec = p.event.Spec
	return err
}

// The kernel's HW_BREAKPOINT_* access bits.
const (
	breakRead = 1 << iota
	breakWrite
	breakExecute
)

// breakpoint reads mem:ADDRESS[/LENGTH][:rwx] and returns the fields after it.
func (p *parser) breakpoint(spec token) ([]token, error) {
	fields := spec.split(":")[1:]
	start, size, sized := fields[0].cut("/")
	address, err := start.number("address", math.MaxUint64)
	if err != nil {
		return nil, err
	}
	p.event.Name, fields = "mem:"+fields[0].text, fields[1:]
	access, length := uint32(breakRead|breakWrite), uint64(4)
	if len(fields) > 0 && fields[0].text != "" && !fields[0].numeric() && !fields[0].isModifiers() {
		letters := strings.ToLower(fields[0].text)
		var ok bool
		if access, ok = map[string]uint32{"r": breakRead, "w": breakWrite, "rw": access, "wr": access, "x": breakExecute}[letters]; !ok {
			return nil, fields[0].mistake("access %q is not r, w, rw or x", fields[0].text)
		}
		p.event.Name, fields = p.event.Name+":"+letters, fields[1:]
	}
	if access == breakExecute {
		length = bits.UintSize / 8
	}
	if sized {
		if length, err = size.number("length", math.MaxUint64); err != nil || length > 8 || bits.OnesCount64(length) != 1 {
			return nil, size.mistake("length %q is not 1, 2, 4 or 8", size.text)
		}
	}
	p.event.Kind, p.event.Description = Breakpoint, "Accesses to this address"
	p.parts = []*part{fixedPart("breakpoint", unix.PERF_TYPE_BREAKPOINT, pmu.Config{0, address, length})}
	p.parts[0].access = access
	return fields, nil
}

// slashed reads PMU/TERMS/ or EVENT/TERMS/ and returns the fields after it.
func (p *parser) slashed(spec token) ([]token, error) {
	head, rest, _ := spec.cut("/")
	terms, tail, closed := rest.cut("/")
	if !closed {
		return nil, tail.mistake("the closing / is missing, as in cpu/event=0xc0/")
	}
	pmus := p.pmus(head.text)
	name := head
	if pmus != nil {
		name = token{}
	}
	var label string
	for _, term := range terms.split(",") {
		key, value, valued := term.cut("=")
		var err error
		switch lower := strings.ToLower(key.text); {
		case lower == "":
			err = key.mistake("a term is empty")
		case lower == "name" && valued:
			label = strings.Trim(value.text, `'"`)
		case lower == "period" && valued:
			err = p.setCount(value)
		case lower == "freq":
			err = key.mistake("give a frequency with -F, or a period here")
		case !valued && pmus != nil && name.text == "" && !hasField(pmus[0], lower):
			name = key
		default:
			p.settings = append(p.settings, term)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := p.slashedBase(head, name, pmus); err != nil {
		return nil, err
	}
	p.event.Name = strings.TrimSpace(spec.text[:tail.at])
	if label != "" {
		p.event.Name, p.event.labelled = label, true
	}
	if strings.HasPrefix(tail.text, ":") {
		_, tail, _ = tail.cut(":")
	}
	return tail.split(":"), nil
}

func (p *parser) slashedBase(head, name token, pmus []*pmu.PMU) error {
	if pmus != nil && name.text == "" {
		p.addRaw(pmus, 0)
		return nil
	}
	if found, err := p.lookup(name, pmus); found || err != nil {
		return err
	}
	if pmus != nil {
		names := append(p.namesOn(pmus[0]), fieldNames(pmus[0])...)
		return name.mistake("PMU %s has no event or field %q%s", head.text, name.text, suggest(name.text, names))
	}
	var names []string
	for _, unit := range p.machine.PMUs() {
		names = append(names, unit.Name)
	}
	return head.mistake("%q is neither an event nor one of this machine's PMUs (%s)%s", head.text, strings.Join(names, ", "), suggest(head.text, append(names, p.knownNames()...)))
}

func (p *parser) setCount(count token) (err error) {
	p.count = count
	p.event.Period, err = count.number("count", math.MaxInt64)
	return err
}

// oprofileFields reads count[:unitmask[:kernel[:user]]], of which any may be
// empty, and returns the exclude bits. Unit masks by name need no count first.
func (p *parser) oprofileFields(fields []token) (exclude uint64, err error) {
	if p.countless {
		fields = append([]token{{}}, fields...)
	} else if len(fields) > 0 && fields[0].text != "" && !fields[0].numeric() {
		if first := fields[0]; !p.hasMasks() || !p.hasMask(first.split("+")[0].text) && len(first.text) <= 2 {
			return 0, first.mistake("%q is neither a count nor modifiers, which are %s", first.text, modifierHelp)
		}
		fields = append([]token{{}}, fields...)
	}
	for i, field := range fields {
		switch {
		case field.text == "":
		case i == 0:
			err = p.setCount(field)
		case i == 1:
			p.masks = append(p.masks, field.split("+")...)
		case i > 3:
			err = field.mistake("too many fields: the user flag is the last")
		default:
			var on uint64
			if on, err = field.number([]string{"kernel", "user"}[i-2]+" flag", 1); on == 0 {
				exclude |= []uint64{unix.PerfBitExcludeKernel, unix.PerfBitExcludeUser}[i-2]
			}
			p.event.namesKernel = p.event.namesKernel || i == 2 && on == 1 || i == 3 && on == 0
		}
		if err != nil {
			return 0, err
		}
	}
	if exclude == unix.PerfBitExcludeKernel|unix.PerfBitExcludeUser {
		return 0, fields[2].mistake("with kernel and user both 0, nothing would be counted")
	}
	if exclude != 0 {
		exclude |= unix.PerfBitExcludeHv
	}
	return exclude, nil
}

// modeBits are the bits that choose among privilege levels.
const modeBits = unix.PerfBitExcludeUser | unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv

// modify applies perf's modifiers on top of OProfile's exclude bits.
func (p *parser) modify(modifiers token, flags uint64) error {
	e := p.event
	has := func(letters string) bool { return strings.ContainsAny(modifiers.text, letters) }
	unless := func(letter string, bit uint64) {
		if !has(letter) {
			flags |= bit
		}
	}
	if has("ukh") && (flags != 0 || e.namesKernel) {
		return modifiers.mistake("the kernel and user fields have chosen the modes already")
	}
	// Both modes together exclude nothing, which even a PMU with no filter can do.
	if has("ukh") && (!has("u") || !has("k")) {
		unless("u", unix.PerfBitExcludeUser)
		unless("k", unix.PerfBitExcludeKernel)
		unless("h", unix.PerfBitExcludeHv)
	}
	if has("GH") {
		unless("G", unix.PerfBitExcludeGuest)
		unless("H", unix.PerfBitExcludeHost)
	}
	if has("I") {
		flags |= unix.PerfBitExcludeIdle
	}
	if has("D") {
		flags |= unix.PerfBitPinned
	}
	e.namesKernel = e.namesKernel || has("kh")
	switch flags & (unix.PerfBitExcludeUser | unix.PerfBitExcludeKernel) {
	case unix.PerfBitExcludeUser:
		e.Description += ", in the kernel only"
	case unix.PerfBitExcludeKernel:
		e.Description += ", in user mode only"
	}
	if modifiers.text != "" && !e.labelled {
		if !strings.HasSuffix(e.Name, "/") {
			e.Name += ":"
		}
		e.Name += modifiers.text
	}

	level := strings.Count(modifiers.text, "p")
	if e.highest = has("P"); level > 3 {
		return modifiers.mistake("the precise levels are p, pp and ppp, or P for the highest")
	}
	for i := range e.Sources {
		s := &e.Sources[i]
		s.Attr.Bits |= flags
		if problem := e.setPrecise(s, max(uint8(level), p.parts[i].precise)); problem != "" {
			return modifiers.mistake("%s", problem)
		}
	}
	return nil
}
