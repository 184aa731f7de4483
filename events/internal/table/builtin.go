package table

import (
	"embed"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// The format of these files is described in tables/README.md.
//
//go:embed tables/*.txt
var tables embed.FS

// Builtin returns the table that comes with oprof for a model.
func Builtin(m Model) (*Table, error) {
	t := &Table{Model: m}
	if m.table == "" {
		return t, nil
	}
	r := builtinReader{groups: map[string]*Mask{}}
	err := r.read(m.table)
	t.Events = r.events
	return t, err
}

// L2Controller returns the events of the L2C-220 and L2C-310 (PL310) cache
// controllers, whose PMUs are named l2c_220 and l2c_310.
func L2Controller(name string) (*Table, error) {
	t, err := Builtin(Model{Title: "Arm L2 cache controller", Layout: L2C, table: name})
	for i := range t.Events {
		t.Events[i].PMU = name
	}
	return t, err
}

type builtinReader struct {
	events  []Event
	groups  map[string]*Mask
	minimum uint64
}

func (r *builtinReader) read(name string) error {
	text, err := tables.ReadFile("tables/" + name + ".txt")
	if err != nil {
		return err
	}
	// A record is a line and the indented lines after it.
	var records [][]string
	for line := range strings.Lines(string(text)) {
		switch line[0] {
		case '#', '\n':
		case '\t':
			records[len(records)-1] = append(records[len(records)-1], line)
		default:
			records = append(records, []string{line})
		}
	}
	for _, record := range records {
		if err := r.record(record[0], record[1:]); err != nil {
			return fmt.Errorf("built-in table %s, at %q: %w", name, record[0], err)
		}
	}
	return nil
}

func splitLine(line string) (words []string, text string) {
	head, text, _ := strings.Cut(line, " : ")
	return strings.Fields(head), strings.TrimSpace(text)
}

func (r *builtinReader) record(line string, entries []string) (err error) {
	words, text := splitLine(line)
	switch words[0] {
	case "include":
		return r.read(words[1])
	case "minimum":
		r.minimum, err = strconv.ParseUint(words[1], 10, 64)
		return err
	case "group":
		mask, err := builtinMask(words[2], entries)
		r.groups[words[1]] = &mask
		return err
	}
	e := Event{Name: words[1], Description: text, Minimum: r.minimum}
	if e.Code, err = strconv.ParseUint(words[0], 0, 64); err != nil {
		return err
	}
	for _, word := range words[2:] {
		if err := r.attribute(&e, word, entries); err != nil {
			return err
		}
	}
	r.events = append(r.events, e)
	return nil
}

func (r *builtinReader) attribute(e *Event, word string, entries []string) error {
	key, value, _ := strings.Cut(word, "=")
	switch key {
	case "unconfirmed":
		e.Unconfirmed = true
	case "counters":
		e.Counters = value
	case "one", "any":
		mask, err := builtinMask(word, entries)
		e.Masks = append(e.Masks, mask)
		return err
	case "groups":
		for name := range strings.SplitSeq(value, ",") {
			if r.groups[name] == nil {
				return errors.New("no group " + name)
			}
			e.Masks = append(e.Masks, *r.groups[name])
		}
	default:
		number, err := strconv.ParseUint(value, 0, 64)
		switch key {
		case "minimum":
			e.Minimum = number
		case "umask":
			e.Masks = fixedMask(number)
		default:
			e.Terms = append(e.Terms, Term{key, number})
		}
		return err
	}
	return nil
}

// builtinMask reads "one=DEFAULT" or "any=DEFAULT" and the entries.
func builtinMask(head string, lines []string) (Mask, error) {
	kind, fallback, _ := strings.Cut(head, "=")
	mask := Mask{Combines: kind == "any"}
	for _, line := range lines {
		words, text := splitLine(line)
		value, err := strconv.ParseUint(words[0], 0, 64)
		if err != nil {
			return mask, err
		}
		entry := Entry{Name: words[1], Description: text, Value: value}
		for _, word := range words[2:] {
			key, digits, _ := strings.Cut(word, "=")
			if value, err = strconv.ParseUint(digits, 0, 64); err != nil {
				return mask, err
			}
			entry.Terms = append(entry.Terms, Term{key, value})
		}
		mask.Entries = append(mask.Entries, entry)
	}
	return mask, mask.setDefault(fallback)
}
