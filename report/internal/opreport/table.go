package opreport

import (
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"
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
	*report
	addressDigits  int // 0: no such column
	image, program bool
	change         bool
	row            []byte
	padding        int // owed before the next cell
}

// figures are the numbers of one row.
type figures struct {
	amounts, running, total Amounts
	changes                 []string // by class, in a differential profile
}

// newTable chooses the columns that the shown symbols need.
func (r *report) newTable(shown []*symbol) *table {
	t := &table{report: r}
	if r.options.Address || r.options.Details {
		t.addressDigits = 8
	}
	for _, s := range shown {
		t.image = t.image || s.image != s.program
		t.program = t.program || s.program != shown[0].program
		if t.addressDigits > 0 && s.entry > math.MaxUint32 {
			t.addressDigits = 16
		}
	}
	return t
}

func (t *table) cell(text string, width int) {
	for range t.padding {
		t.row = append(t.row, ' ')
	}
	t.row = append(t.row, text...)
	t.padding = max(width-utf8.RuneCountInString(text), 1)
}

func (t *table) endRow() {
	_, _ = t.out.Write(append(t.row, '\n'))
	t.row, t.padding = t.row[:0], 0
}

func (t *table) cellIf(shown bool, text string, width int) {
	if shown {
		t.cell(text, width)
	}
}

func (t *table) writeTitles() {
	o := t.options
	if o.NoHeader {
		return
	}
	t.cellIf(t.addressDigits > 0, "vma", t.addressDigits+1)
	for range t.classes.list {
		t.cell("samples", samplesWidth)
		t.cellIf(o.Accumulated, "cum. samples", runningSamplesWidth)
		t.cell("%", percentWidth)
		t.cellIf(o.Accumulated, "cum. %", runningPercentWidth)
		t.cellIf(t.change, "diff %", changeWidth)
	}
	t.cellIf(o.DebugInfo, "linenr info", positionWidth)
	t.cellIf(t.image, "image name", pathWidth)
	t.cellIf(t.program, "app name", pathWidth)
	t.cell("symbol name", 0)
	t.endRow()
}

// writeFigures prints the columns that rows of symbols and addresses share.
func (t *table) writeFigures(indent string, address uint64, at position, f figures) {
	o := t.options
	t.padding = len(indent)
	if t.addressDigits > 0 {
		t.cell(fmt.Sprintf("%0*x", t.addressDigits, address), t.addressDigits+1)
	}
	for i, a := range f.amounts {
		t.cell(strconv.FormatUint(a.Samples, 10), samplesWidth)
		if o.Accumulated {
			t.cell(strconv.FormatUint(f.running[i].Samples, 10), runningSamplesWidth)
		}
		t.cell(Percent(a.PercentOf(f.total[i])), percentWidth)
		if o.Accumulated {
			t.cell(Percent(f.running[i].PercentOf(f.total[i])), runningPercentWidth)
		}
		if t.change {
			t.cell(f.changes[i], changeWidth)
		}
	}
	switch {
	case !o.DebugInfo:
	case at.file == "":
		t.cell("(no location information)", positionWidth)
	default:
		t.cell(o.path(at.file)+":"+strconv.Itoa(int(at.line)), positionWidth)
	}
}

func (t *table) writeSymbol(indent string, s *symbol, f figures, suffix string) {
	t.writeFigures(indent, s.entry, s.position, f)
	t.cellIf(t.image, t.options.path(s.image), pathWidth)
	t.cellIf(t.program, t.options.path(s.program), pathWidth)
	t.cell(s.name+suffix, 0)
	t.endRow()
}

func (t *table) writeAddress(address uint64, at position, f figures) {
	t.writeFigures("  ", address, at, f)
	t.endRow()
}
