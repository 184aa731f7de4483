package oprofile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"oprof/internal/sample"
	"oprof/report/graph"
)

// imageRow is a program or an image in the default layout.
type imageRow struct {
	path   string
	values graph.Values
	images []imageRow // that a program's samples are in
}

func imageRows(group *graph.Group) []imageRow {
	var rows []imageRow
	for _, n := range group.Nodes {
		// Samples without a frame go with those in no known image.
		path := cmp.Or(n.Image, sample.UnknownPath)
		same := -1
		if path == sample.UnknownPath {
			same = slices.IndexFunc(rows, func(row imageRow) bool { return row.path == path })
		}
		if same >= 0 {
			rows[same].values = slices.Clone(n.Self).Plus(rows[same].values)
		} else {
			rows = append(rows, imageRow{path: path, values: n.Self})
		}
	}
	return rows
}

// writeSummary lists the programs, each with the images that its samples are in.
func (l *layout) writeSummary() {
	var rows []imageRow
	for _, program := range l.graph.Groups {
		if l.merges("lib") {
			rows = imageRows(program)
		} else {
			rows = append(rows, imageRow{program.Name, program.Total, imageRows(program)})
		}
	}
	l.writeHeader()
	l.writeImageRows("", rows, l.graph.Total)
}

func (l *layout) writeImageRows(indent string, rows []imageRow, total graph.Values) {
	if l.globalPercent {
		total = l.graph.Total
	}
	rows = slices.DeleteFunc(rows, func(row imageRow) bool { return !row.values.Reaches(l.Threshold, total) })
	if len(rows) == 0 {
		return
	}
	slices.SortFunc(rows, func(a, b imageRow) int {
		return cmp.Or(l.graph.Heavier(a.values, b.values), cmp.Compare(a.path, b.path))
	})
	rows = top(rows, l.Top)
	if len(l.Sort) > 0 && has([]string{"image", "app-name"}, l.Sort[0]) {
		slices.SortStableFunc(rows, func(a, b imageRow) int { return cmp.Compare(l.path(a.path), l.path(b.path)) })
	}
	if l.reverse {
		slices.Reverse(rows)
	}
	if !l.NoHeader {
		l.writeColumnTitles(indent)
	}
	for _, row := range rows {
		fmt.Fprint(l.out, indent)
		for i, v := range row.values {
			fmt.Fprintf(l.out, "%9d %s ", l.graph.Samples(i, v), percent(v.PercentOf(total[i])))
		}
		fmt.Fprintln(l.out, l.path(row.path))
		if slices.ContainsFunc(row.images, func(image imageRow) bool { return image.path != row.path }) {
			l.writeImageRows("\t", row.images, row.values)
		}
	}
}

func (l *layout) writeColumnTitles(indent string) {
	const width = 17
	fmt.Fprint(l.out, indent)
	for _, column := range l.columns.list {
		title := []rune(l.columns.title(column))
		if len(title) > width {
			title = append(title[:width-3], '.', '.', '.')
		}
		fmt.Fprintf(l.out, "%*s|", width, string(title))
	}
	n := len(l.columns.list)
	fmt.Fprintf(l.out, "\n%s%s\n", indent, strings.Repeat("  samples|      %|", n))
	fmt.Fprintf(l.out, "%s%s\n", indent, strings.Repeat("-", n*(width+1)))
}
