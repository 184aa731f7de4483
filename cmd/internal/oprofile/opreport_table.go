package oprofile

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"oprof/report/graph"
)

// The widths of the columns.
const (
	samplesWidth        = 9
	runningSamplesWidth = 14
	percentWidth        = 9
	runningPercentWidth = 11
	changeWidth         = 10
	positionWidth       = 28
	pathWidth           = 25
)

// table prints rows of left-aligned columns. A cell that is too wide pushes the
// rest of its row along, and no row ends in padding.
type table struct {
	*layout
	addressDigits                   int // 0: no such column
	hasImage, hasProgram, hasChange bool

	row     []byte
	padding int // owed before the next cell
}

// figures are the numbers of one row.
type figures struct {
	values, running, total graph.Values
	changes                []string // by column, in a differential profile
}

// imageOf returns the text of the image column. A marker is in no image.
func imageOf(n *graph.Node) string { return cmp.Or(n.Image, "[none]") }

// newTable chooses the columns that the rows need.
func (l *layout) newTable(rows []*graph.Node) *table {
	t := &table{layout: l}
	if l.address || l.Details {
		t.addressDigits = 8
	}
	for _, n := range rows {
		t.makeRoomFor(n, rows[0])
	}
	return t
}

// makeRoomFor adds the columns that n needs beside a node that is already shown.
func (t *table) makeRoomFor(n, shown *graph.Node) {
	t.hasImage = t.hasImage || imageOf(n) != n.Group.Name
	t.hasProgram = t.hasProgram || n.Group.Name != shown.Group.Name
	if t.addressDigits > 0 && n.Entry > math.MaxUint32 {
		t.addressDigits = 16
	}
}

func (t *table) cell(text string, width int) {
	for range t.padding {
		t.row = append(t.row, ' ')
	}
	t.row = append(t.row, text...)
	t.padding = max(width-utf8.RuneCountInString(text), 1)
}

func (t *table) cellIf(shown bool, text string, width int) {
	if shown {
		t.cell(text, width)
	}
}

func (t *table) endRow() {
	_, _ = t.out.Write(append(t.row, '\n'))
	t.row = t.row[:0]
	t.padding = 0
}

func (t *table) writeTitles() {
	if t.NoHeader {
		return
	}
	t.cellIf(t.addressDigits > 0, "vma", t.addressDigits+1)
	for range t.columns.list {
		t.cell("samples", samplesWidth)
		t.cellIf(t.accumulated, "cum. samples", runningSamplesWidth)
		t.cell("%", percentWidth)
		t.cellIf(t.accumulated, "cum. %", runningPercentWidth)
		t.cellIf(t.hasChange, "diff %", changeWidth)
	}
	t.cellIf(t.Sources, "linenr info", positionWidth)
	t.cellIf(t.hasImage, "image name", pathWidth)
	t.cellIf(t.hasProgram, "app name", pathWidth)
	t.cell("symbol name", 0)
	t.endRow()
}

// writeFigures prints the columns that rows of symbols and addresses share.
func (t *table) writeFigures(indent string, address uint64, file string, line int32, f figures) {
	t.padding = len(indent)
	if t.addressDigits > 0 {
		t.cell(fmt.Sprintf("%0*x", t.addressDigits, address), t.addressDigits+1)
	}
	for i, v := range f.values {
		t.cell(strconv.FormatUint(t.graph.Samples(i, v), 10), samplesWidth)
		if t.accumulated {
			t.cell(strconv.FormatUint(t.graph.Samples(i, f.running[i]), 10), runningSamplesWidth)
		}
		t.cell(percent(v.PercentOf(f.total[i])), percentWidth)
		if t.accumulated {
			t.cell(percent(f.running[i].PercentOf(f.total[i])), runningPercentWidth)
		}
		if t.hasChange {
			t.cell(f.changes[i], changeWidth)
		}
	}
	switch {
	case !t.Sources:
	case file == "":
		t.cell("(no location information)", positionWidth)
	default:
		t.cell(t.path(file)+":"+strconv.Itoa(int(line)), positionWidth)
	}
}

func (t *table) writeSymbol(indent string, n *graph.Node, f figures, suffix string) {
	t.writeFigures(indent, n.Entry, n.Line.File, n.Line.StartLine, f)
	if t.hasImage {
		t.cell(t.path(imageOf(n)), pathWidth)
	}
	if t.hasProgram {
		t.cell(t.path(n.Group.Name), pathWidth)
	}
	t.cell(n.Name+suffix, 0)
	t.endRow()
}
