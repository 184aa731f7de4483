package web

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/google/pprof/profile"

	"oprof/internal/sample"
	"oprof/report/annotate"
	"oprof/report/internal/pprofui"
	"oprof/report/pprof"
	"oprof/report/query"
	"oprof/store"
)

// loader reads a selection with some amount of detail.
type loader func(*query.Reader, query.Selection) (*query.Profile, error)

func loadStacks(s *query.Reader, sel query.Selection) (*query.Profile, error) {
	return s.Load(sel, store.Stacks)
}

// loaded is what the page shows: a range, less its baseline if it has one.
type loaded struct {
	*profile.Profile
	notes   []string
	changed *query.Profile // the range alone
}

func (h *history) load(choice url.Values, read loader) (*loaded, error) {
	source, err := h.open()
	if err != nil {
		return nil, err
	}
	sel, err := h.filtered(choice)
	if err != nil {
		return nil, err
	}
	loadSpan := func(name string) (*query.Profile, error) {
		s, err := parseSpan(choice, name)
		if err != nil {
			return nil, err
		}
		return read(source, s.of(sel))
	}
	changed, err := loadSpan("range")
	if err != nil {
		return nil, err
	}
	if !choice.Has("base") {
		return &loaded{pprof.Convert(changed), changed.Notes, changed}, nil
	}
	base, err := loadSpan("base")
	if isEmpty(err) {
		// An idle machine is a fair baseline.
		notes := append([]string{"the baseline has no samples, so all of this is new"}, changed.Notes...)
		return &loaded{pprof.Convert(changed), notes, changed}, nil
	}
	if err != nil {
		return nil, err
	}
	notes := changed.Notes
	for _, note := range base.Notes {
		if !slices.Contains(changed.Notes, note) {
			notes = append(notes, "in the baseline, "+note)
		}
	}
	diff, err := pprof.Diff(base, changed, query.ByRate)
	return &loaded{diff, notes, changed}, err
}

func (s *server) download(w http.ResponseWriter, r *http.Request) error {
	leave, err := s.enter(r.Context())
	if err != nil {
		return err
	}
	defer leave()
	p, err := s.history.load(r.URL.Query(), (*query.Reader).LoadBounded)
	if err != nil {
		return err
	}
	sendProfile(w, p.Profile)
	return nil
}

// sendTimeout keeps a client that has stopped reading from holding its turn.
const sendTimeout = 2 * time.Minute

func sendProfile(w http.ResponseWriter, p *profile.Profile) {
	w.Header().Set("Content-Type", "application/octet-stream")
	began := time.Unix(0, p.TimeNanos).Format("20060102-150405")
	w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="oprof-%s.pb.gz"`, began))
	// Either fails only when the client has gone.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(sendTimeout))
	_ = pprof.Write(w, p)
}

// profilePage serves one of pprof's pages. Its reader is a person looking at a
// frame, so whatever goes wrong is told as a page too.
func (s *server) profilePage(w http.ResponseWriter, r *http.Request) {
	choice, err := url.ParseQuery(r.PathValue("choice"))
	if err != nil || !pprofui.Offers(r.PathValue("page")) {
		http.NotFound(w, r)
		return
	}
	leave, err := s.enter(r.Context())
	if err != nil {
		return
	}
	defer leave()
	pages, err := s.pages(choice)
	if err != nil {
		pprofui.Message(w, err.Error())
		return
	}
	// This fails only when the client has gone.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(sendTimeout))
	pages.Serve(w, r, r.PathValue("page"))
}

func (s *server) pages(choice url.Values) (*pprofui.Pages, error) {
	key := choice.Encode()
	if pages := s.recent.get(key); pages != nil {
		return pages, nil
	}
	p, err := s.history.load(choice, loadStacks)
	if err != nil {
		return nil, err
	}
	sources := annotate.NewSources(p.changed, annotate.Search{Dirs: s.sourceDirs, MaxSize: pprofui.MaxSourceSize})
	pages, err := pprofui.New(forDisplay(p.Profile), p.notes, sources)
	if err == nil {
		s.recent.put(key, pages)
	}
	return pages, err
}

// forDisplay stands each stack on its program, without which every main would
// be one box, and files each function that has no source under its image. It
// then merges the stacks that look alike, which keeps the pages small.
func forDisplay(p *profile.Profile) *profile.Profile {
	functions := map[profile.Function]*profile.Function{}
	function := func(name, file string) *profile.Function {
		key := profile.Function{Name: name, Filename: file}
		if functions[key] == nil {
			functions[key] = &profile.Function{ID: uint64(len(p.Function) + 1), Name: name, Filename: file}
			p.Function = append(p.Function, functions[key])
		}
		return functions[key]
	}
	for _, loc := range p.Location {
		for i, line := range loc.Line {
			if line.Function.Filename == "" && loc.Mapping != nil {
				loc.Line[i].Function = function(line.Function.Name, loc.Mapping.File)
			}
		}
		loc.Address = 0
	}
	roots := map[string]*profile.Location{}
	for _, s := range p.Sample {
		program := query.BaseName(query.Program(taskOf(s)))
		if roots[program] == nil {
			line := profile.Line{Function: function(program, "")}
			roots[program] = &profile.Location{ID: uint64(len(p.Location) + 1), Line: []profile.Line{line}}
			p.Location = append(p.Location, roots[program])
		}
		s.Location = append(s.Location, roots[program])
		base := s.DiffBaseSample()
		s.Label, s.NumLabel, s.NumUnit = nil, nil, nil
		if base {
			s.Label = map[string][]string{"pprof::base": {"true"}}
		}
	}
	return p.Compact()
}

// taskOf reads a sample's program and thread name back from its labels.
func taskOf(s *profile.Sample) *sample.Task {
	first := func(key string) string { return append(slices.Clip(s.Label[key]), "")[0] }
	return &sample.Task{Exe: first("exe"), Comm: first("comm")}
}

// recentPages keeps the last profile shown for a minute, so that moving between
// its views does not read the store again.
type recentPages struct {
	mu     sync.Mutex
	key    string
	pages  *pprofui.Pages
	expiry *time.Timer
}

func (r *recentPages) get(key string) *pprofui.Pages {
	r.mu.Lock()
	defer r.mu.Unlock()
	if key != r.key {
		return nil
	}
	return r.pages
}

func (r *recentPages) put(key string, pages *pprofui.Pages) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.expiry != nil {
		r.expiry.Stop()
	}
	r.key = key
	r.pages = pages
	if pages != nil {
		r.expiry = time.AfterFunc(time.Minute, func() { r.put("", nil) })
	}
}
