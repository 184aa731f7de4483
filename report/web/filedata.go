package web

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"oprof/internal/sample"
	"oprof/internal/usage"
	"oprof/report/annotate"
	"oprof/report/query"
	"oprof/store"
)

// fileSteps is the most steps that a file's timeline has. A range in it is made of whole steps.
const fileSteps = 120

// fileKeys are the groupings of a file. Telling CPUs apart would make it half as large again.
var fileKeys = slices.DeleteFunc(slices.Clone(query.AllKeys), func(k query.Key) bool { return k == query.ByCPU })

// fileData is the FileData of page/file.js.
type fileData struct {
	Contents []string     `json:"contents"`
	Chart    *chart       `json:"chart"` // its lanes are those of counted events
	HeldUp   []string     `json:"heldUp"`
	Events   []fileEvent  `json:"events"`
	Sources  []sourceFile `json:"sources"` // nil unless they were asked for
	*stackTable
}

type fileEvent struct {
	Lane    lane     `json:"lane"` // without layers
	Unit    string   `json:"unit"`
	Measure string   `json:"measure"`
	Share   float64  `json:"share"` // of the time for which it had a counter
	Notes   []string `json:"notes"`
	Counts  counts   `json:"counts"`
}

// fileReader gathers the data of a file.
type fileReader struct {
	*choice
	options FileOptions
	chart   *chart
	stacks  *stackBuilder
	events  []fileEvent
	readers []*annotate.Sources // one for each event, if sources are wanted
	warned  map[string]bool
	warn    func(string)
}

func readFileData(r *query.Request, o FileOptions) (*fileData, error) {
	if err := checkSourceDirs(o.SourceDirs); err != nil {
		return nil, err
	}
	selected, err := r.Open(query.SourceLines)
	if err != nil {
		return nil, err
	}
	defer selected.Close()
	f := &fileReader{
		options: o, chart: newChart(r), stacks: newStackBuilder(o.Sources), warned: map[string]bool{}, warn: r.Warn,
	}
	if err := f.choose(selected); err != nil {
		return nil, err
	}
	var firstEmpty error
	for _, event := range f.chart.Events {
		if event == wallEvent && slices.Contains(f.chart.Events, sample.WaitEvent) {
			continue // the page adds it up
		}
		if err := f.addEvent(event); isEmpty(err) && firstEmpty == nil {
			firstEmpty = err
		} else if err != nil && !isEmpty(err) {
			return nil, err
		}
	}
	if len(f.events) == 0 {
		return nil, firstEmpty
	}
	data := f.finish()
	for _, sentence := range f.contents(data, query.Span(time.Unix(f.chart.First, 0), time.Unix(f.chart.End, 0))) {
		r.Inform(sentence)
		data.Contents = append(data.Contents, pageNote(sentence))
	}
	return data, nil
}

// choose settles the session, the events and the times.
func (f *fileReader) choose(selected *query.Selected) error {
	sel := selected.Selection
	sel.GroupBy = query.Keys{query.ByProgram}
	sel.NoArguments = true
	sessions, err := selected.Sessions(sel)
	if err != nil {
		return err
	}
	if len(sessions) > 1 {
		return usage.Errorf("a file holds one session; choose one of %s", strings.Join(sessions, ", "))
	}
	if sessions[0] == "" && sel.Live() {
		sessions[0] = store.Current
	}
	params := url.Values{"session": sessions, "wait": {"all"}, "last": {"all"}, "buckets": {strconv.Itoa(fileSteps)}}
	f.choice = &choice{source: selected.Reader, selection: sel, params: params}
	if _, err := f.chart.chooseSession(f.choice, allComplete); err != nil {
		return err
	}
	f.chart.Sessions, f.chart.Groups = []string{f.chart.Session}, fileKeys
	return f.chart.chooseWindow(params)
}

func (f *fileReader) addEvent(event string) error {
	c := f.chart
	sel, err := f.of(c.Session, event, span{c.Since, c.Until})
	if err != nil {
		return err
	}
	// The whole profile gives the caveats, and says what may be read of sources.
	sel.Coarse = !f.options.Sources
	whole, err := f.source.Load(sel, store.Stacks)
	if err != nil {
		return err
	}
	for _, note := range whole.Notes {
		if !f.warned[note] {
			f.warn(note)
		}
		f.warned[note] = true
	}
	if f.options.Sources {
		search := annotate.Search{Dirs: f.options.SourceDirs, MaxSize: maxSourceSize}
		f.readers = append(f.readers, annotate.NewSources(whole, search))
	}
	t, err := c.read(f.choice, event, len(f.events) == 0)
	if err != nil {
		return err
	}
	if len(f.events) == 0 {
		c.Lanes = append(c.Lanes, c.counterLanes(t)...)
	}
	added := fileEvent{
		Lane: c.eventLane(f.choice, event, t), Unit: t.Event.Unit, Measure: measureOf(&t.Event.Event),
		Share: t.Event.Share(), Notes: pageNotes(whole.Notes),
	}
	added.Lane.Layers = []layer{}
	sel.GroupBy, sel.Coarse = fileKeys, false
	f.stacks.beginEvent()
	err = f.source.Steps(sel, time.Duration(c.Step)*time.Second, 0, func(p *query.Profile) error {
		return f.stacks.add(p, event, c)
	})
	f.events = append(f.events, added)
	return err
}

func (f *fileReader) finish() *fileData {
	data := &fileData{Chart: f.chart, HeldUp: f.waits(), Events: f.events}
	if len(f.selection.Waits) == 0 {
		data.HeldUp = heldUp
	}
	var byEvent []counts
	data.stackTable, byEvent = f.stacks.finish()
	var events []string
	for i := range data.Events {
		data.Events[i].Counts = byEvent[i]
		events = append(events, data.Events[i].Lane.Event)
	}
	runs := slices.ContainsFunc(data.Events, func(e fileEvent) bool { return e.Measure == "cpu" })
	if runs && slices.Contains(events, sample.WaitEvent) {
		events = append(events, wallEvent)
	}
	f.chart.Events, f.chart.Event = events, events[0]
	if !slices.ContainsFunc(events, isWaiting) {
		f.chart.Waits = []string{}
	}
	if f.options.Sources {
		data.Sources = f.sources(data.stackTable)
	}
	return data
}

// sources returns an excerpt of each file that the frames name, in the order of the table's files.
func (f *fileReader) sources(t *stackTable) []sourceFile {
	sampled := make([]map[int32]*figures, len(t.Files))
	for i, file := range t.Frames.File {
		if sampled[file] == nil {
			sampled[file] = map[int32]*figures{}
		}
		sampled[file][t.Frames.Line[i]] = nil
	}
	files := make([]sourceFile, len(t.Files))
	for i := 1; i < len(files); i++ {
		files[i] = excerpt(f.readers, t.Files[i], sampled[i])
	}
	return files
}

// contents says what whoever gets the file can learn from it.
func (f *fileReader) contents(data *fileData, when string) []string {
	programs := map[int32]bool{}
	for _, task := range data.Tasks {
		programs[task[slices.Index(fileKeys, query.ByProgram)]] = true
	}
	from := " from " + when
	if f.chart.Timeless {
		from = ""
	}
	if f.chart.Host != "" {
		from += " on " + f.chart.Host
	}
	sentences := []string{fmt.Sprintf("This file holds the stacks of %s%s (%s), with the names of functions, "+
		"libraries, processes, threads, users, cgroups and containers. It has no binaries and no command lines.",
		plural(len(programs), "program"), from, strings.Join(f.chart.Events, ", "))}
	if !f.options.Sources {
		return append(sentences, "It has no source code; --sources adds the lines that were sampled.")
	}
	included := map[string]bool{}
	for _, file := range data.Sources {
		if slices.ContainsFunc(file.Lines, func(l sourceLine) bool { return l.Text != "" }) {
			included[file.Path] = true
		}
	}
	const mostListed = 5
	paths := slices.Sorted(maps.Keys(included))
	listed := strings.Join(paths[:min(len(paths), mostListed)], ", ")
	if len(paths) > mostListed {
		listed += ", …"
	}
	return append(sentences, strings.TrimSuffix(fmt.Sprintf("It has source code, the sampled lines and those around "+
		"them, from %s: %s", plural(len(paths), "file"), listed), ": "))
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return query.Number(uint64(n)) + " " + noun + "s"
}
