package top

import (
	"cmp"
	"slices"
	"strings"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/report/query"
)

// subject is a program or a function: a printable name, and the path of the
// program or of the function's image.
type subject struct{ name, path string }

// row is a subject's weight: its own, and with all that it called.
type row struct {
	subject
	self, total uint64
}

// order is a way to sort rows.
type order int

const (
	bySelf order = iota
	byTotal
	byName
	orders // how many there are
)

// tally sums the samples of one event of a profile.
type tally struct {
	profile *query.Profile
	series  int
	// program, if it has a path, is the only one whose functions count.
	program subject
	// filter, in lower case, is a part of the names or paths wanted.
	filter string
}

func (t tally) wants(s subject) bool {
	return strings.Contains(strings.ToLower(s.name), t.filter) || strings.Contains(strings.ToLower(query.BaseName(s.path)), t.filter)
}

// counts yields the event's counts, each with its program.
func (t tally) counts(yield func(*sample.Count, subject) bool) {
	programs := make([]subject, len(t.profile.Tasks))
	for i := range programs {
		path := printable.Text(query.Program(&t.profile.Tasks[i]))
		programs[i] = subject{query.BaseName(path), path}
	}
	for c := range t.profile.Counts {
		if t.profile.SeriesOf(c.Event) == t.series && !yield(c, programs[c.Task]) {
			return
		}
	}
}

// stacks calls visit with the functions of each count, innermost first.
// Inlined code counts as the function that holds it.
func (t tally) stacks(visit func(stack []subject, program subject, weight uint64)) {
	functions := make([]subject, len(t.profile.Sites))
	for i := range functions {
		site := &t.profile.Sites[i]
		functions[i] = subject{site.Lines[len(site.Lines)-1].Function, printable.Text(t.profile.ImagePath(site))}
	}
	var path []query.SiteID
	var stack []subject
	for c, program := range t.counts {
		if t.program.path != "" && program != t.program {
			continue
		}
		path, stack = t.profile.Path(path[:0], c.Stack), stack[:0]
		for _, site := range path {
			stack = append(stack, functions[site])
		}
		visit(stack, program, c.Weight)
	}
}

// table collects rows.
type table map[subject]*row

func (t table) at(s subject) *row {
	if t[s] == nil {
		t[s] = &row{subject: s}
	}
	return t[s]
}

func (t table) sorted(o order) []row {
	var rows []row
	for _, r := range t {
		rows = append(rows, *r)
	}
	slices.SortFunc(rows, func(a, b row) int {
		names := cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.path, b.path))
		self, total := cmp.Compare(b.self, a.self), cmp.Compare(b.total, a.total)
		switch o {
		case bySelf:
			return cmp.Or(self, total, names)
		case byTotal:
			return cmp.Or(total, self, names)
		}
		return names
	})
	return rows
}

// programs lists every program that the filter matches, or that ran a function
// which it matches.
func (t tally) programs() table {
	t.program = subject{}
	rows, wanted := table{}, map[subject]bool{}
	t.stacks(func(stack []subject, program subject, weight uint64) {
		rows.at(program).self += weight
		wanted[program] = wanted[program] || t.wants(program) || slices.ContainsFunc(stack, t.wants)
	})
	for program := range rows {
		if !wanted[program] {
			delete(rows, program)
		}
	}
	return rows
}

// functions lists those that the filter matches, and all of a program that it
// matches. Recursion counts once towards a total.
func (t tally) functions() table {
	rows, seen := table{}, map[subject]bool{}
	t.stacks(func(stack []subject, program subject, weight uint64) {
		clear(seen)
		all := t.wants(program)
		for depth, function := range stack {
			if seen[function] || !all && !t.wants(function) {
				continue
			}
			seen[function] = true
			r := rows.at(function)
			if r.total += weight; depth == 0 {
				r.self += weight
			}
		}
	})
	return rows
}

// outermost stands for the caller of a function that has none.
var outermost = subject{name: "[no caller]"}

// callers lists who called a chain of functions, given innermost first. A row's
// own weight is that of the samples in the chain's first function itself.
func (t tally) callers(chain []subject) table {
	rows, seen := table{}, map[subject]bool{}
	t.stacks(func(stack []subject, _ subject, weight uint64) {
		clear(seen)
		for depth := 0; depth+len(chain) <= len(stack); depth++ {
			if !slices.Equal(stack[depth:depth+len(chain)], chain) {
				continue
			}
			caller := outermost
			if above := depth + len(chain); above < len(stack) {
				caller = stack[above]
			}
			if seen[caller] {
				continue
			}
			seen[caller] = true
			r := rows.at(caller)
			if r.total += weight; depth == 0 {
				r.self += weight
			}
		}
	})
	return rows
}
