package opreport

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"oprof/internal/sample"
	"oprof/report/query"
)

// imageRow is a program or an image in the default layout.
type imageRow struct {
	path    string
	amounts Amounts
	images  map[string]*imageRow // what a program's samples struck
}

func (r *report) imageRowIn(parent *imageRow, path string) *imageRow {
	row := parent.images[path]
	if row == nil {
		row = &imageRow{path: path, amounts: r.classes.amounts(), images: map[string]*imageRow{}}
		parent.images[path] = row
	}
	return row
}

// writeSummary lists the programs, each with the images that its samples struck.
func (r *report) writeSummary() {
	p, byImage := r.profile, r.options.merges("lib")
	all := &imageRow{amounts: r.classes.amounts(), images: map[string]*imageRow{}}
	for c := range p.Counts {
		column := r.classes.of(c)
		all.amounts.Add(column, c)
		parent := all
		if !byImage {
			parent = r.imageRowIn(all, query.Program(&p.Tasks[c.Task]))
			parent.amounts.Add(column, c)
		}
		image := cmp.Or(p.ImagePath(&p.Sites[p.Leaf(c.Stack)]), sample.UnknownPath)
		r.imageRowIn(parent, image).amounts.Add(column, c)
	}
	r.writeHeader()
	r.writeImageRows("", all, all.amounts)
}

func (r *report) writeImageRows(indent string, parent *imageRow, all Amounts) {
	o, total := r.options, parent.amounts
	if o.GlobalPercent {
		total = all
	}
	rows := slices.SortedFunc(maps.Values(parent.images), func(a, b *imageRow) int {
		return cmp.Or(HeavierFirst(a.amounts, b.amounts), cmp.Compare(a.path, b.path))
	})
	rows = slices.DeleteFunc(rows, func(row *imageRow) bool { return !row.amounts.Reaches(o.Threshold, total) })
	if rows = top(rows, o.Top); len(rows) == 0 {
		return
	}
	if len(o.Sort) > 0 && (has(o.Sort[:1], "image") || has(o.Sort[:1], "app-name")) {
		slices.SortStableFunc(rows, func(a, b *imageRow) int { return cmp.Compare(o.path(a.path), o.path(b.path)) })
	}
	if o.Reverse {
		slices.Reverse(rows)
	}
	if !o.NoHeader {
		r.writeColumnTitles(indent)
	}
	for _, row := range rows {
		fmt.Fprint(r.out, indent)
		for i, a := range row.amounts {
			fmt.Fprintf(r.out, "%9d %s ", a.Samples, Percent(a.PercentOf(total[i])))
		}
		fmt.Fprintln(r.out, o.path(row.path))
		if len(row.images) > 1 || len(row.images) == 1 && row.images[row.path] == nil {
			r.writeImageRows("\t", row, all)
		}
	}
}

func (r *report) writeColumnTitles(indent string) {
	const width = 17
	fmt.Fprint(r.out, indent)
	for _, class := range r.classes.list {
		title := []rune(r.classes.title(class))
		if len(title) > width {
			title = append(title[:width-3], '.', '.', '.')
		}
		fmt.Fprintf(r.out, "%*s|", width, string(title))
	}
	n := len(r.classes.list)
	fmt.Fprintf(r.out, "\n%s%s\n%s%s\n", indent, strings.Repeat("  samples|      %|", n), indent, strings.Repeat("-", n*(width+1)))
}

// top returns the first n rows, or all of them if n is 0.
func top[T any](rows []T, n int) []T {
	if n > 0 && n < len(rows) {
		return rows[:n]
	}
	return rows
}
