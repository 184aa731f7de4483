package events

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxSpec is several times the length of a spec that sets every field of a PMU.
const maxSpec = 1024

// SpecError is an error in a spec, as opposed to one in reading a table.
type SpecError struct {
	Spec    string
	Column  int // from 1
	Problem string
}

func (m *SpecError) Error() string {
	return fmt.Sprintf("event %q, column %d: %s", m.Spec, m.Column, m.Problem)
}

// token is a piece of a spec and its offset there.
type token struct {
	text string
	at   int
}

func (t token) trim() token {
	return token{strings.TrimSpace(t.text), t.at + len(t.text) - len(strings.TrimLeft(t.text, " \t"))}
}

func (t token) cut(separator string) (before, after token, found bool) {
	a, b, found := strings.Cut(t.text, separator)
	return token{a, t.at}.trim(), token{b, t.at + len(t.text) - len(b)}.trim(), found
}

// split returns no token for an empty one.
func (t token) split(separator string) []token {
	var pieces []token
	for more := t.text != ""; more; {
		var piece token
		piece, t, more = t.cut(separator)
		pieces = append(pieces, piece)
	}
	return pieces
}

func (t token) numeric() bool { return t.text != "" && t.text[0] >= '0' && t.text[0] <= '9' }

// errorf points at t. [Resolver.Parse] fills in the spec.
func (t token) errorf(format string, args ...any) error {
	return &SpecError{Column: t.at + 1, Problem: fmt.Sprintf(format, args...)}
}

// number reads decimal, hexadecimal after 0x, or octal after 0, as C does.
func (t token) number(what string, most uint64) (uint64, error) {
	value, err := strconv.ParseUint(t.text, 0, 64)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return 0, t.errorf("%s %q is not a number; write it in decimal, or in hexadecimal after 0x", what, t.text)
	case err != nil || value > most:
		return 0, t.errorf("%s %s is out of range: 0 to %d (%#[3]x)", what, t.text, most)
	}
	return value, nil
}

const (
	modifierLetters = "ukhGHIDpP"
	modifierHelp    = "u (user), k (kernel), h (hypervisor), G (guest), H (host), I (not idle), D (pinned), " +
		"p to ppp or P (precise)"
)

func (t token) isModifiers() bool { return t.text != "" && strings.Trim(t.text, modifierLetters) == "" }

// suggest returns "; did you mean ...?" with the names nearest to a wrong one.
func suggest(wrong string, names []string) string {
	type candidate struct {
		name     string
		distance int
	}
	wrong = strings.ToLower(wrong)
	allowed := max(2, len(wrong)/4)
	var near []candidate
	for _, name := range names {
		lower := strings.ToLower(name)
		distance := allowed + 2
		if max(len(lower)-len(wrong), len(wrong)-len(lower)) <= allowed {
			distance = levenshtein.ComputeDistance(wrong, lower)
		}
		if distance > allowed && len(wrong) >= 3 && strings.Contains(lower, wrong) {
			near = append(near, candidate{name, allowed + 1})
		} else if distance <= allowed && distance < len(wrong) {
			near = append(near, candidate{name, distance})
		}
	}
	slices.SortFunc(near, func(a, b candidate) int {
		return cmp.Or(a.distance-b.distance, strings.Compare(a.name, b.name))
	})
	near = slices.Compact(near)
	var best []string
	for _, c := range near[:min(len(near), 4)] {
		best = append(best, c.name)
	}
	if best == nil {
		return ""
	}
	return "; did you mean " + strings.Join(best, ", ") + "?"
}

// Split cuts a list of specs at its commas, except those between a PMU's
// slashes or a group's braces.
func Split(list string) []string {
	var specs []string
	start, inTerms, inGroup := 0, false, false
	for i := range len(list) {
		switch list[i] {
		case '/':
			// The slash in mem:ADDRESS/LENGTH has no partner.
			item := list[strings.LastIndexAny(list[:i], ",{")+1 : i]
			inTerms = !inTerms && !isBreakpoint(strings.TrimSpace(item))
		case '{', '}':
			inGroup = list[i] == '{'
		case ',':
			if !inTerms && !inGroup {
				specs = append(specs, strings.TrimSpace(list[start:i]))
				start = i + 1
			}
		}
	}
	return append(specs, strings.TrimSpace(list[start:]))
}

func isBreakpoint(spec string) bool { return len(spec) >= 4 && strings.EqualFold(spec[:4], "mem:") }

// Group is events that are on the PMU together or not at all, so that their
// ratios are exact under multiplexing.
type Group []Event

// ParseList reads specs and groups, as in "{cycles,instructions}:u,page-faults".
// An event outside braces is a group by itself.
func (r *Resolver) ParseList(list string) ([]Group, error) {
	var groups []Group
	for _, item := range Split(list) {
		specs, modifiers := []string{item}, ""
		if inner, ok := strings.CutPrefix(item, "{"); ok {
			inner, tail, closed := strings.Cut(inner, "}")
			modifiers = strings.TrimPrefix(tail, ":")
			if !closed || tail != "" && !(token{text: modifiers}).isModifiers() {
				const problem = "a group ends with } and, if it has modifiers, a colon and any of " + modifierHelp
				return nil, &SpecError{item, len(item) - len(tail) + 1, problem}
			}
			specs = Split(inner)
		}
		var group Group
		for _, spec := range specs {
			if modifiers != "" {
				if last := (token{text: spec[strings.LastIndexAny(spec, ":/")+1:]}); !last.isModifiers() {
					spec += ":"
				}
				spec += modifiers
			}
			e, err := r.Parse(spec)
			if err != nil {
				return nil, err
			}
			group = append(group, e)
		}
		groups = append(groups, group)
	}
	return groups, nil
}
