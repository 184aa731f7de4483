package text

import (
	"io"

	"oprof/report/graph"
	"oprof/report/query"
)

func (r *waitRow) fields() row {
	return row{"wait": r.Kind.String(), "program": r.Program, "where": r.Where}
}

// waitingJSON is [Waiting] for programs, as one list.
func waitingJSON(w io.Writer, p *query.Profile, rows []*waitRow, o *Options) error {
	var list rowList
	for _, r := range rows {
		if r.time > 0 {
			fields := r.fields()
			fields["total"], fields["threads"] = r.time.Nanoseconds(), r.now
			list = append(list, fields)
		}
	}
	return writeJSON(w, report{document: newDocument(p, 0), Rows: append([]row{}, list[:o.limit(len(list), 1)]...)})
}

// waitingDiffJSON is [WaitingDiff] for programs. Its figures are nanoseconds a second, as any rate's are.
func waitingDiffJSON(w io.Writer, base, changed *query.Profile, rows []*waitRow) error {
	list := make([]row, len(rows))
	for i, r := range rows {
		list[i] = r.fields()
		list[i]["total"] = row{"before": 1e9 * r.before, "after": 1e9 * r.now, "change": 1e9 * (r.now - r.before)}
	}
	return writeJSON(w, newDiffReport(base, changed, graph.Pair{}, query.ByRate, list))
}
