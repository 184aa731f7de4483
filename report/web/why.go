package web

import (
	"strings"
	"time"

	"oprof/internal/sample"
	"oprof/report/query"
	"oprof/report/why"
)

// stretch and cause are the Stretch and Cause of page/types.js.
type stretch struct {
	Range  [2]int64 `json:"range"`
	Base   [2]int64 `json:"base"`
	Causes []cause  `json:"causes"`
}

type cause struct {
	Headline string   `json:"headline"`
	Details  []string `json:"details"`
	Path     string   `json:"path"`
	// Address holds the parameters that show the cause.
	Address map[string]string `json:"address"`
}

// explain answers as "oprof-report why" does for the range. It looks at running and waiting alike.
func explain(r *ranges) (*view, error) {
	sel := r.selection
	sel.Sessions, sel.Since, sel.Until, sel.GroupBy = r.changed.Sessions, r.changed.Since, r.changed.Until, nil
	report, err := why.Explain(r.source, sel)
	if err != nil {
		return nil, err
	}
	v := &view{Notes: pageNotes(report.Notes), Measure: "count"}
	if len(report.Stretches) == 0 {
		v.Empty = pageNote("Nothing stands out from noise from " + query.Span(report.Since, report.Until))
	}
	for _, s := range report.Stretches {
		out := stretch{
			Range: [2]int64{s.Since.Unix(), s.Until.Unix()}, Base: [2]int64{s.BaselineSince.Unix(), s.BaselineUntil.Unix()},
			Causes: []cause{},
		}
		for i := range s.Causes {
			out.Causes = append(out.Causes, newCause(&s.Causes[i]))
		}
		v.Stretches = append(v.Stretches, out)
	}
	return v, nil
}

func newCause(c *why.Cause) cause {
	out := cause{Headline: c.Headline(), Details: []string{}, Path: c.ShortPath()}
	out.Address = map[string]string{"select": c.Selector, "event": c.Event, "wait": "", "function": c.Function}
	if c.Wait != sample.NotWaiting {
		out.Address["wait"] = c.Wait.String()
	}
	var times []time.Time
	if c.NewBuild != nil {
		times = append(times, c.NewBuild.First)
	}
	if c.Process != nil {
		times = append(times, c.Process.First)
	}
	for _, detail := range c.Details() {
		// These times have no date, by which pageNote would know them.
		for _, t := range times {
			clock := t.Local().Format(time.TimeOnly)
			detail = strings.ReplaceAll(detail, "since "+clock, "since "+t.UTC().Format(time.RFC3339))
		}
		out.Details = append(out.Details, detail)
	}
	return out
}
