package events

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"strings"

	"golang.org/x/sys/unix"

	"oprof/events/internal/pmu"
)

// parser builds one event.
type parser struct {
	*Resolver
	event    Event
	parts    []*part
	masks    []token // unit masks by name, or one by number
	settings []token // FIELD=VALUE, which override the table
	count    token
	// countless is set if the fields begin with the unit mask.
	countless bool
}

// Parse reads one spec. An error in the spec itself is a [*SpecError].
func (r *Resolver) Parse(spec string) (Event, error) { return r.parse(spec, false) }

// ParseCountless is Parse for ocount's NAME[:unitmask[:kernel[:user]]].
func (r *Resolver) ParseCountless(spec string) (Event, error) { return r.parse(spec, true) }

func (r *Resolver) parse(spec string, countless bool) (Event, error) {
	if _, err := r.Model(); err != nil {
		return Event{}, err
	}
	if len(spec) > maxSpec {
		problem := fmt.Sprintf("a spec has at most %d characters", maxSpec)
		return Event{}, &SpecError{spec[:40] + "...", maxSpec + 1, problem}
	}
	p := parser{Resolver: r, countless: countless}
	p.event = Event{Spec: strings.TrimSpace(spec), Unit: "count", resolver: r}
	if err := p.read(token{text: p.event.Spec}); err != nil {
		if m, ok := errors.AsType[*SpecError](err); ok {
			m.Spec = p.event.Spec
		}
		return Event{}, err
	}
	return p.event, nil
}

func (p *parser) read(spec token) error {
	if specs := Split(spec.text); len(specs) > 1 || strings.HasPrefix(spec.text, "{") {
		excess := token{at: len(specs[0]) % len(spec.text)} // the first comma, or the brace
		return excess.errorf("one event is wanted here; repeat -e for each (groups in braces are for 'oprof stat')")
	}
	var fields []token
	var err error
	switch {
	case spec.text == "":
		return spec.errorf("the event has no name; 'oprof events' lists them")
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
			return p.count.errorf("%s", problem)
		}
	}
	return nil
}

// named resolves the name, or the tracepoint, that the fields begin with, and
// returns the rest.
func (p *parser) named(fields []token) ([]token, error) {
	name, rest := p.cutName(fields)
	found, err := p.lookup(name, nil)
	// The JSON tables have a row NAME.MASK where OProfile has a unit mask.
	for i := 0; i < min(2, len(rest)) && !found && err == nil; i++ {
		found, err = p.inTable(token{name.text + "." + rest[i].text, name.at}, nil)
		if found {
			rest[i].text = ""
		}
	}
	if err != nil {
		return nil, err
	}
	switch {
	case found:
		return rest, nil
	case len(rest) > 0 && mayNameTracepoint(rest[0]):
		return rest[1:], p.tracepoint(name, rest[0])
	}
	return nil, p.unknown(name)
}

// mayNameTracepoint tells the EVENT of SYSTEM:EVENT from a count and from
// modifiers. Some begin with a digit, as 9p_client_req does.
func mayNameTracepoint(t token) bool {
	return t.text != "" && !t.isModifiers() && (!t.numeric() || strings.Contains(t.text, "_"))
}

// cutName returns the first field or, where a vendor's table has a name with
// colons in it, as many as make up the longest such name.
func (p *parser) cutName(fields []token) (name token, rest []token) {
	name, rest = fields[0], fields[1:]
	if p.opts.EventsDir == "" {
		return name, rest
	}
	t, err := p.table()
	if err != nil {
		return name, rest
	}
	joined := name.text
	for i := 1; i < len(fields); i++ {
		joined += ":" + fields[i].text
		if t.Find(joined) != nil {
			name.text, rest = joined, fields[i+1:]
		}
	}
	return name, rest
}

func (p *parser) unknown(name token) error {
	if hint := suggest(name.text, p.knownNames()); hint != "" {
		return name.errorf("unknown event %q%s", name.text, hint)
	}
	return name.errorf("unknown event %q; 'oprof events' lists this machine's, and --events-dir loads a vendor's",
		name.text)
}

func (p *parser) tracepoint(system, event token) error {
	tracefs, err := p.machine.Tracefs()
	if err != nil {
		if suggest(system.text, p.knownNames()) != "" {
			return fmt.Errorf("%w\nIf it is a tracepoint, %w", p.unknownIn(system), err)
		}
		return fmt.Errorf("event %s:%s is not in the tables, and cannot be looked up as a tracepoint: %w",
			system.text, event.text, err)
	}
	name, id, ok := tracefs.Find(system.text, event.text)
	if !ok {
		wrong := system.text + ":" + event.text
		if hint := suggest(wrong, tracefs.Names()); hint != "" {
			return system.errorf("unknown tracepoint %q%s", wrong, hint)
		}
		if suggest(system.text, p.knownNames()) != "" {
			return p.unknown(system)
		}
		return system.errorf("unknown tracepoint %q; 'oprof events %s:' lists that subsystem's", wrong, system.text)
	}
	p.event.Name, p.event.Kind = name, Tracepoint
	p.event.Description = "Times that the kernel passed this tracepoint"
	p.parts = []*part{fixedPart("tracepoint", unix.PERF_TYPE_TRACEPOINT, pmu.Config{id})}
	return nil
}

// unknownIn is unknown for an error that is formatted before Parse returns.
func (p *parser) unknownIn(name token) error {
	err := p.unknown(name)
	err.(*SpecError).Spec = p.event.Spec
	return err
}

// The kernel's HW_BREAKPOINT_* access bits.
const (
	breakRead = 1 << iota
	breakWrite
	breakExecute
)

var accesses = map[string]uint32{
	"r": breakRead, "w": breakWrite, "rw": breakRead | breakWrite, "wr": breakRead | breakWrite, "x": breakExecute,
}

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
		access = accesses[letters]
		if access == 0 {
			return nil, fields[0].errorf("access %q is not r, w, rw or x", fields[0].text)
		}
		p.event.Name, fields = p.event.Name+":"+letters, fields[1:]
	}
	if access == breakExecute {
		length = bits.UintSize / 8
	}
	if sized {
		length, err = size.number("length", math.MaxUint64)
		if err != nil || length > 8 || bits.OnesCount64(length) != 1 {
			return nil, size.errorf("length %q is not 1, 2, 4 or 8", size.text)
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
		return nil, tail.errorf("the closing / is missing, as in cpu/event=0xc0/")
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
			err = key.errorf("a term is empty")
		case lower == "name" && valued:
			label = strings.Trim(value.text, `'"`)
		case lower == "period" && valued:
			err = p.setCount(value)
		case lower == "freq":
			err = key.errorf("give a frequency with -F, or a period here")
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
		return name.errorf("PMU %s has no event or field %q%s", head.text, name.text, suggest(name.text, names))
	}
	var names []string
	for _, unit := range p.machine.PMUs() {
		names = append(names, unit.Name)
	}
	return head.errorf("%q is neither an event nor one of this machine's PMUs (%s)%s",
		head.text, strings.Join(names, ", "), suggest(head.text, append(names, p.knownNames()...)))
}
