package text

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"github.com/clipperhouse/displaywidth"

	"oprof/internal/printable"
	"oprof/report/graph"
	"oprof/report/query"
)

// column describes a column of a table.
type column struct {
	title string
	left  bool // it holds names, and not figures
	spare bool // a narrow terminal does without it
}

func figures(titles ...string) []column {
	columns := make([]column, len(titles))
	for i, title := range titles {
		columns[i].title = title
	}
	return columns
}

// table aligns rows. A cell that is much wider than the others pushes the rest of
// its row along, or on a terminal loses its middle.
type table struct {
	*Options
	columns []column
	cells   [][]string // a nil row is an empty line
}

const (
	gap          = "  "
	widestColumn = 40 // other than the last
	narrowest    = 30 // the last column, for which spare ones give way
)

func (t *table) add(cells ...[]string) { t.cells = append(t.cells, slices.Concat(cells...)) }

// widths returns each column's width, or 0 for one that is left out.
func (t *table) widths(rows [][]string) []int {
	widths := make([]int, len(t.columns))
	for _, cells := range rows {
		for i, cell := range cells {
			widths[i] = max(widths[i], displaywidth.String(cell))
		}
	}
	last := len(widths) - 1
	room := t.Screen.Columns
	for i := range last {
		if !t.WholePaths {
			widths[i] = min(widths[i], widestColumn)
		}
		room -= widths[i] + len(gap)
	}
	if t.Screen.Columns == 0 {
		return widths
	}
	for i := range last {
		if !t.columns[i].spare || room >= widths[last] {
			continue
		}
		const narrowSpare = 14
		freed := max(widths[i]-narrowSpare, 0)
		if room+freed < min(narrowest, widths[last]) {
			freed = widths[i] + len(gap)
		}
		widths[i] = max(widths[i]-freed, 0)
		room += freed
	}
	widths[last] = max(room, narrowest)
	return widths
}

func (t *table) write(w io.Writer) {
	rows := t.cells
	if !t.NoHeader {
		var titles []string
		for _, c := range t.columns {
			titles = append(titles, c.title)
		}
		rows = slices.Insert(rows, 0, titles)
	}
	widths := t.widths(rows)
	var line strings.Builder
	for _, cells := range rows {
		line.Reset()
		for i, cell := range cells {
			if widths[i] == 0 {
				continue
			}
			if t.Screen.Columns > 0 && t.columns[i].spare {
				cell = ansi.Truncate(cell, widths[i], "…")
			} else if t.Screen.Columns > 0 {
				cell = clip(cell, widths[i])
			}
			if i == len(cells)-1 && t.columns[i].left {
				line.WriteString(cell)
				break
			}
			padding := strings.Repeat(" ", max(widths[i]-displaywidth.String(cell), 0))
			if t.columns[i].left {
				line.WriteString(cell + padding + gap)
			} else {
				line.WriteString(padding + cell + gap)
			}
		}
		fmt.Fprintln(w, strings.TrimRight(line.String(), " "))
	}
}

// clip cuts text to a width. It keeps the indentation and most of the end, where a
// function's own name is.
func clip(text string, width int) string {
	over := displaywidth.String(text) - width
	if over <= 0 {
		return text
	}
	indent := min(len(text)-len(strings.TrimLeft(text, " ")), width/2)
	head := indent + (width-indent)/4
	return ansi.Truncate(text, head, "") + ansi.TruncateLeft(text, head+over+1, "…")
}

// writeRest counts what a limit left out.
func (o *Options) writeRest(w io.Writer, n int, noun, detail string) {
	if n == 0 || o.NoHeader {
		return
	}
	hint := ""
	if o.Top == 0 && o.Screen.Rows > 0 {
		hint = "; --all shows them"
	}
	fmt.Fprintf(w, "and %s%s%s\n", plural(n, "more "+noun), detail, hint)
}

// namer gives the columns that say what a row is of.
type namer struct {
	*Options
	keys      query.Keys
	functions bool
	ambiguous map[[2]string]bool // keys and labels that stand for several values
}

func newNamer(o *Options, keys query.Keys, functions bool, graphs ...*graph.Graph) *namer {
	n := &namer{Options: o, keys: keys, functions: functions, ambiguous: map[[2]string]bool{}}
	names := map[[2]string]string{}
	for _, g := range graphs {
		for _, group := range g.Groups {
			for _, v := range group.Values {
				label := [2]string{string(v.Key), v.Label}
				if name, seen := names[label]; seen && name != v.Name {
					n.ambiguous[label] = true
				}
				names[label] = v.Name
			}
		}
	}
	return n
}

func (n *namer) columns() []column {
	var columns []column
	for _, key := range n.keys {
		columns = append(columns, column{title: string(key), left: true})
	}
	if !n.functions {
		return columns
	}
	if n.Sources {
		columns = append(columns, column{title: "source", left: true})
	}
	if !n.keys.Has(query.ByImage) {
		columns = append(columns, column{title: "image", left: true, spare: !n.WholePaths})
	}
	return append(columns, column{title: "function", left: true})
}

func (n *namer) label(v query.Value) string {
	if n.WholePaths && v.Arguments == "" || n.ambiguous[[2]string{string(v.Key), v.Label}] {
		return v.Name
	}
	return v.Label
}

// cells names a function in a group. prefix goes before the function.
func (n *namer) cells(group *graph.Group, f *graph.Function, prefix string) []string {
	var cells []string
	for i := range n.keys {
		cells = append(cells, n.label(group.Values[i]))
	}
	if !n.functions {
		return cells
	}
	if n.Sources && f.Line.File != "" {
		cells = append(cells, fmt.Sprintf("%s:%d", n.path(f.Line.File), f.Line.StartLine))
	} else if n.Sources {
		cells = append(cells, "")
	}
	if !n.keys.Has(query.ByImage) {
		cells = append(cells, n.path(f.Image))
	}
	return append(cells, prefix+f.Label)
}

// fields is cells for JSON. Either argument may be nil.
func fields(group *graph.Group, f *graph.Function) row {
	r := row{}
	if group != nil {
		r = group.Values.Fields()
	}
	if f == nil || f.Line == nil {
		return r
	}
	r["function"] = f.Label
	if _, grouped := r["image"]; !grouped {
		r["image"] = printable.Text(f.Image)
	}
	if f.Label != f.Name {
		r["full_name"] = f.Name
	}
	if f.Line.File != "" {
		r["file"], r["line"] = f.Line.File, f.Line.StartLine
	}
	return r
}
