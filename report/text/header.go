package text

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"oprof/internal/sample"
	"oprof/report/query"
)

// Header returns the lines that open a report: the window, and for each of the
// given series its event, samples, seconds and cores.
func Header(p *query.Profile, series ...query.Series) []string {
	var lines []string
	if window := describeWindow(p); window != "" {
		lines = append(lines, "Window: "+window)
	}
	for i := range series {
		lines = append(lines, "Event:  "+describeSeries(&series[i]))
	}
	return append(lines, p.Readings()...)
}

func describeWindow(p *query.Profile) string {
	switch dated, timed := p.Series[0].Times(); {
	case !dated && timed:
		return query.FormatObserved(p.Observed) + ", at a time that the file does not give"
	case !dated:
		return ""
	case !timed:
		return "at " + p.Start.Format(query.TimeLayout)
	}
	window := cmp.Or(p.Window(), query.Span(p.Start, p.End))
	if p.End.Sub(p.Start)-p.Observed < time.Second/100 {
		return window + " (" + query.FormatObserved(p.Observed) + ")"
	}
	return window + " (" + query.FormatObserved(p.Observed) + " of it observed)"
}

func describeSeries(s *query.Series) string {
	parts := []string{eventLabel(&s.Event)}
	if hasSamples(s) {
		parts = append(parts, plural(s.Samples, "sample"))
	}
	m := newMeter(s)
	switch {
	case s.Measure == sample.CPUTime:
		parts = append(parts, m.amount(s.Weight)+" CPU seconds")
	case s.Unit == "bytes":
		parts = append(parts, m.amount(s.Weight))
	default:
		parts = append(parts, m.amount(s.Weight)+" "+m.unit())
	}
	if m.rateUnit() != "" {
		parts[len(parts)-1] += " (" + m.rate(s.Weight) + " " + m.rateUnit() + ")"
	}
	return strings.Join(parts, ", ")
}

// hasSamples is false where only the weights mean anything: for waiting, and for a
// file that gives amounts and not how many samples they came from.
func hasSamples(s *query.Series) bool {
	return !s.Measure.HasWaiting() && (s.Unwinder != sample.AsImported || s.Samples != s.Weight)
}

// meter spells the weights of one series.
type meter struct {
	*query.Series
	timed    bool
	decimals int // of seconds: the same in every row, so that rows compare at a glance
}

func newMeter(s *query.Series) meter {
	m := meter{Series: s}
	_, m.timed = s.Times()
	for _, below := range []time.Duration{time.Millisecond, 10 * time.Millisecond, 100 * time.Millisecond,
		10 * time.Second, 1000 * time.Second, 100_000 * time.Second} {
		if s.Weight < uint64(below) {
			m.decimals++
		}
	}
	return m
}

func (m meter) isTime() bool { return m.Unit == sample.Nanoseconds || m.Measure.IsTime() }

func (m meter) unit() string {
	switch {
	case m.isTime():
		return "seconds"
	case m.Unit == "" || m.Unit == "count":
		return "in all"
	}
	return m.Unit
}

// title is that of a column of amounts.
func (m meter) title() string { return strings.Replace(m.unit(), "in all", "count", 1) }

func (m meter) amount(weight uint64) string {
	switch {
	case weight == 0:
		return "0"
	case m.isTime() && m.decimals == 0:
		return query.Number((weight + 5e8) / 1e9)
	case m.isTime():
		return strconv.FormatFloat(float64(weight)/1e9, 'f', m.decimals, 64)
	case m.Unit == "bytes":
		return humanize.IBytes(weight)
	}
	return query.Number(weight)
}

// rateUnit is empty where a rate would mean nothing, as of the bytes that a heap holds.
func (m meter) rateUnit() string {
	switch {
	case !m.timed:
		return ""
	case m.Measure == sample.CPUTime:
		return "cores"
	case m.Measure.HasWaiting():
		return "threads"
	case m.Unwinder == sample.AsImported:
		return ""
	}
	return "a second"
}

func (m meter) rate(weight uint64) string {
	perSecond := float64(weight) / m.Seconds()
	switch {
	case !m.Measure.IsTime():
		return brief(perSecond)
	case perSecond > 0 && perSecond < 0.005e9:
		return "<0.01"
	}
	return strconv.FormatFloat(perSecond/1e9, 'f', 2, 64)
}

func (m meter) percent(weight uint64) string {
	share := 100 * float64(weight) / float64(max(m.Weight, 1))
	if weight > 0 && share < 0.05 {
		return "<0.1%"
	}
	return strconv.FormatFloat(share, 'f', 1, 64) + "%"
}

// sampledSeries returns the indexes of the series that have samples.
func sampledSeries(p *query.Profile) []int {
	var sampled []int
	for i := range p.Series {
		if p.Series[i].Samples > 0 {
			sampled = append(sampled, i)
		}
	}
	return sampled
}

// row is a row of JSON.
type row = map[string]any

// document is what every report's JSON begins with. Values are in the unit.
type document struct {
	Event    string            `json:"event"`
	Unit     string            `json:"unit"`
	Since    time.Time         `json:"since,omitzero"`
	Until    time.Time         `json:"until,omitzero"`
	Observed float64           `json:"observed_seconds,omitempty"`
	Samples  uint64            `json:"samples,omitempty"`
	Total    uint64            `json:"total"`
	Counted  map[string]uint64 `json:"counted,omitempty"`
	Notes    []string          `json:"notes,omitempty"`
}

func newDocument(p *query.Profile, series int) document {
	s := &p.Series[series]
	d := document{Event: s.Name, Unit: cmp.Or(s.Unit, "count"), Total: s.Weight, Notes: p.Notes}
	dated, timed := s.Times()
	if dated {
		d.Since, d.Until = p.Start, p.End
	}
	if timed {
		d.Observed = s.Observed.Seconds()
	}
	if hasSamples(s) {
		d.Samples = s.Samples
	}
	d.Counted = map[string]uint64{}
	for i := range p.Counters {
		d.Counted[p.Counters[i].Name] = p.Counters[i].Estimate()
	}
	return d
}

// report is the JSON of one event's rows.
type report struct {
	document
	Rows        []row    `json:"rows"`
	OtherEvents []report `json:"other_events,omitempty"`
}

// section is one event's part of a report, in both forms.
type section interface {
	rows() []row
	write(io.Writer)
}

// writeSections writes a section for each event with samples. newSection is told how many there are.
func writeSections(w io.Writer, p *query.Profile, o *Options, newSection func(m meter, series, of int) section) error {
	sampled := sampledSeries(p)
	if len(sampled) == 0 {
		sampled = []int{0}
	}
	var reports []report
	var text strings.Builder
	for i, series := range sampled {
		s := newSection(newMeter(&p.Series[series]), series, len(sampled))
		if o.JSON {
			reports = append(reports, report{document: newDocument(p, series), Rows: append([]row{}, s.rows()...)})
			continue
		}
		switch {
		case i > 0 && o.NoHeader:
			fmt.Fprintln(&text)
		case i > 0:
			fmt.Fprintf(&text, "\nEvent:  %s\n\n", describeSeries(&p.Series[series]))
		case !o.NoHeader:
			fmt.Fprint(&text, strings.Join(Header(p, p.Series[series]), "\n"), "\n\n")
		}
		s.write(&text)
	}
	if o.JSON {
		reports[0].OtherEvents = reports[1:]
		return writeJSON(w, reports[0])
	}
	_, err := io.WriteString(w, text.String())
	return err
}
