package table

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// maxIncludes bounds the files of one table. OProfile's own use at most three.
const maxIncludes = 64

// oprofileReader reads a CPU's folder of OProfile's events and unit_masks.
type oprofileReader struct {
	root     string // what include: lines are relative to
	read     func(path string) ([]byte, error)
	includes int
	layout   Layout

	masks    map[string]*Mask
	defaults map[*Mask]string
	current  *Mask
	events   []Event
}

func loadOProfile(dir string, read func(string) ([]byte, error)) (*Table, error) {
	root := filepath.Dir(filepath.Dir(dir))
	model := oprofileModel(filepath.Base(filepath.Dir(dir)) + "/" + filepath.Base(dir))
	r := oprofileReader{
		root: root, read: read, layout: model.Layout,
		masks: map[string]*Mask{}, defaults: map[*Mask]string{},
	}
	if err := r.file(dir, "unit_masks", r.maskLine); err != nil {
		return nil, err
	}
	for name, mask := range r.masks {
		if err := mask.setDefault(r.defaults[mask]); err != nil {
			return nil, fmt.Errorf("%s: unit mask %s: %w", filepath.Join(dir, "unit_masks"), name, err)
		}
	}
	if err := r.file(dir, "events", r.eventLine); err != nil {
		return nil, err
	}
	for i := range r.events {
		r.events[i].Unsupported = unsupported(model, &r.events[i])
	}
	return &Table{Model: model, Events: r.events}, nil
}

func oprofileModel(cpuType string) Model {
	if m, ok := ModelNamed(cpuType); ok {
		return m
	}
	m := Model{Type: cpuType, Title: cpuType}
	switch {
	case isPentium4(cpuType):
	case strings.HasPrefix(cpuType, "i386/"):
		m.Layout, m.PEBS.Max = Intel, 3
	case strings.HasPrefix(cpuType, "x86-64/"):
		m.Layout = AMD
	case strings.HasPrefix(cpuType, "arm/armv7"):
		m.Layout = Armv7
	case strings.HasPrefix(cpuType, "arm/armv8"):
		m.Layout = Armv8
	case strings.HasPrefix(cpuType, "ppc64/power8"), strings.HasPrefix(cpuType, "ppc64/power9"):
		m.Layout = Power
	}
	return m
}

func isPentium4(cpuType string) bool { return strings.HasPrefix(cpuType, "i386/p4") }

// unsupported says why one of OProfile's events cannot be encoded for perf_events.
func unsupported(model Model, e *Event) string {
	mask, _ := e.Select()
	switch {
	case isPentium4(model.Type):
		return "OProfile's code for a Pentium 4 event is an index into OProfile itself, and the table lacks the " +
			"ESCR and CCCR bits; use a generic event such as cycles, or a raw config"
	case e.PMU != "":
		return "OProfile derived it from IBS samples itself; use ibs_op// or ibs_fetch//"
	case model.Layout == Unknown && mask.Value != 0:
		return "it has a unit mask, and where that goes in this CPU's config is not known"
	}
	return ""
}

// file gives parse each line of dir/kind and of the files that it includes.
func (r *oprofileReader) file(dir, kind string, parse func(line string) error) error {
	path := filepath.Join(dir, kind)
	text, err := r.read(path)
	if err != nil {
		return err
	}
	number := 0
	for line := range strings.Lines(string(text)) {
		number++
		line = strings.TrimSpace(line)
		target, included := strings.CutPrefix(line, "include:")
		target = strings.TrimSpace(target)
		switch {
		case line == "" || line[0] == '#':
		case !included:
			err = parse(line)
		case !filepath.IsLocal(target):
			err = fmt.Errorf("include:%s is outside %s", target, r.root)
		case r.includes == maxIncludes:
			return fmt.Errorf("%s:%d: more than %d includes; does a file include itself?", path, number, maxIncludes)
		default:
			r.includes++
			if err := r.file(filepath.Join(r.root, target), kind, parse); err != nil {
				return err
			}
		}
		if err != nil {
			return fmt.Errorf("%s:%d: %w", path, number, err)
		}
	}
	return nil
}

// nextWord splits off the first word.
func nextWord(s string) (word, rest string) {
	if i := strings.IndexFunc(s, unicode.IsSpace); i >= 0 {
		return s[:i], strings.TrimSpace(s[i:])
	}
	return s, ""
}

// tags reads KEY:VALUE words up to a word that begins with a colon, and returns
// the text after that colon.
func tags(line string, known ...string) (values map[string]string, text string, err error) {
	values = map[string]string{}
	for line != "" && line[0] != ':' {
		var word string
		word, line = nextWord(line)
		key, value, ok := strings.Cut(word, ":")
		if !ok || !slices.Contains(known, key) {
			return nil, "", fmt.Errorf("%.40q is not one of the tags %s", word, strings.Join(known, ", "))
		}
		if _, repeated := values[key]; repeated {
			return nil, "", fmt.Errorf("tag %s: is repeated", key)
		}
		values[key] = value
	}
	return values, strings.TrimSpace(strings.TrimPrefix(line, ":")), nil
}

func parseHex(text string) (uint64, error) {
	value, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(text), "0x"), 16, 64)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a hexadecimal number", text)
	}
	return value, nil
}

func (r *oprofileReader) maskLine(line string) error {
	if line[0] >= '0' && line[0] <= '9' {
		return r.entryLine(line)
	}
	values, _, err := tags(line, "name", "type", "default")
	if err != nil {
		return err
	}
	if values["name"] == "" || !slices.Contains([]string{"mandatory", "exclusive", "bitmask"}, values["type"]) {
		return errors.New("a unit mask needs a name: and a type: of mandatory, exclusive or bitmask")
	}
	r.current = &Mask{Combines: values["type"] == "bitmask"}
	r.masks[values["name"]] = r.current
	r.defaults[r.current] = values["default"]
	return nil
}

// maxEntries is four times what OProfile allows in one unit mask.
const maxEntries = 256

func (r *oprofileReader) entryLine(line string) (err error) {
	if r.current == nil || len(r.current.Entries) == maxEntries {
		return fmt.Errorf("a value must follow a name: line, which takes up to %d", maxEntries)
	}
	var entry Entry
	word, rest := nextWord(line)
	if entry.Value, err = parseHex(word); err != nil {
		return err
	}
	if strings.HasPrefix(rest, "extra:") {
		word, rest = nextWord(rest)
		entry.Name, rest = nextWord(rest)
		if entry.Terms, err = extraTerms(strings.TrimPrefix(word, "extra:")); err != nil {
			return err
		}
	}
	entry.Description = rest
	r.current.Entries = append(r.current.Entries, entry)
	return nil
}

func extraTerms(list string) ([]Term, error) {
	var terms []Term
	for _, item := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' }) {
		key, digits, _ := strings.Cut(item, "=")
		switch key {
		case "inv", "edge", "any":
			terms = append(terms, Term{key, 1})
		case "pebs":
			terms = append(terms, Term{"precise", 2})
		case "cmask":
			value, err := parseHex(digits)
			if err != nil {
				return nil, err
			}
			terms = append(terms, Term{key, value})
		default:
			return nil, fmt.Errorf("extra:%.40s is not cmask=, inv, edge, any or pebs", item)
		}
	}
	return terms, nil
}

func (r *oprofileReader) eventLine(line string) error {
	values, text, err := tags(line, "event", "counters", "um", "minimum", "filter", "ext", "name")
	if err != nil {
		return err
	}
	e := Event{Name: values["name"], Description: text, PMU: values["ext"], Counters: values["counters"]}
	if e.Name == "" || values["event"] == "" {
		return errors.New("an event needs an event: and a name: tag")
	}
	if e.Code, err = parseHex(values["event"]); err != nil {
		return err
	}
	if digits, ok := values["minimum"]; ok {
		if e.Minimum, err = strconv.ParseUint(digits, 10, 63); err != nil {
			return fmt.Errorf("minimum:%.40s is not a decimal number", digits)
		}
	}
	if e.Counters == "cpuid" {
		e.Counters = ""
	}
	for _, name := range strings.FieldsFunc(values["um"], func(r rune) bool { return r == ',' }) {
		mask, ok := r.masks[name]
		if !ok {
			return fmt.Errorf("unit_masks has no mask %.40q", name)
		}
		e.Masks = append(e.Masks, *mask)
		if r.layout == Intel && slices.ContainsFunc(mask.Entries, func(m Entry) bool { return m.Value > 0xff }) {
			e.ByteMask = true
		}
	}
	if e.Code > 0xff && r.layout == Intel {
		// The code is a whole config, with cmask and inv in their places.
		e.Terms, e.Code = []Term{{"config", e.Code &^ 0xff}}, e.Code&0xff
	}
	r.events = append(r.events, e)
	return nil
}
