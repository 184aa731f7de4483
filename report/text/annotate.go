package text

import (
	"io"

	"oprof/internal/printable"
	"oprof/report/annotate"
)

// AnnotationJSON writes a row for each line of source, or each instruction, that has samples.
func AnnotationJSON(w io.Writer, a *annotate.Annotation, files []*annotate.File, code []*annotate.Listing) error {
	return writeSections(w, a.Graph.Profile, &Options{JSON: true}, func(_ meter, series, _ int) section {
		var rows rowList
		add := func(line annotate.Line, r row) {
			if v := line.Values.At(series); v.Samples > 0 {
				r["self"], r["text"] = v.Weight, line.Printable()
				rows = append(rows, r)
			}
		}
		for _, f := range files {
			for i, line := range f.Lines {
				add(line, row{"file": printable.Text(f.Path), "line": i + 1})
			}
			add(annotate.Line{Values: f.Unplaced}, row{"file": printable.Text(f.Path)})
		}
		for _, f := range code {
			for _, line := range f.Lines {
				add(line, row{"function": f.Name, "image": printable.Text(f.Image.Path)})
			}
		}
		return rows
	})
}

// rowList is a section that is only ever JSON.
type rowList []row

func (l rowList) rows() []row   { return l }
func (rowList) write(io.Writer) {}
