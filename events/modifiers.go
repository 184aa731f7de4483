package events

import (
	"math"
	"strings"

	"golang.org/x/sys/unix"
)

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
		first := fields[0]
		if !p.hasMasks() || !p.hasMask(first.split("+")[0].text) && len(first.text) <= 2 {
			return 0, first.errorf("%q is neither a count nor modifiers, which are %s", first.text, modifierHelp)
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
		case i == 2:
			var kernel uint64
			kernel, err = field.number("kernel flag", 1)
			if kernel == 0 {
				exclude |= unix.PerfBitExcludeKernel
			} else {
				p.event.namesKernel = true
			}
		case i == 3:
			var user uint64
			user, err = field.number("user flag", 1)
			if user == 0 {
				exclude |= unix.PerfBitExcludeUser
				p.event.namesKernel = true
			}
		default:
			err = field.errorf("too many fields: the user flag is the last")
		}
		if err != nil {
			return 0, err
		}
	}
	if exclude == unix.PerfBitExcludeKernel|unix.PerfBitExcludeUser {
		return 0, fields[2].errorf("with kernel and user both 0, nothing would be counted")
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
	e := &p.event
	has := func(letters string) bool { return strings.ContainsAny(modifiers.text, letters) }
	unless := func(letter string, bit uint64) {
		if !has(letter) {
			flags |= bit
		}
	}
	if has("ukh") && (flags != 0 || e.namesKernel) {
		return modifiers.errorf("the kernel and user fields have chosen the modes already")
	}
	// Both modes together exclude nothing, which even a PMU with no filter can do.
	if has("ukh") && (!has("u") || !has("k")) {
		unless("u", unix.PerfBitExcludeUser)
		unless("k", unix.PerfBitExcludeKernel)
		unless("h", unix.PerfBitExcludeHv)
	}
	e.namesGuests = has("GH")
	if e.namesGuests {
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
	e.highest = has("P")
	if level > 3 {
		return modifiers.errorf("the precise levels are p, pp and ppp, or P for the highest")
	}
	for i := range e.Sources {
		s := &e.Sources[i]
		s.Attr.Bits |= flags
		if problem := e.setPrecise(s, max(uint8(level), p.parts[i].precise)); problem != "" {
			return modifiers.errorf("%s", problem)
		}
	}
	return nil
}
