package query

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"oprof/internal/usage"
	"oprof/store"
	"oprof/symbolize"
)

// Request is the samples of a report as the user asked for them. A mistake in
// it is a usage error, found before anything is read.
type Request struct {
	Dir               string // the session directory
	Selectors         []string
	Since, Until      string
	Idle              bool // include the kernel's idle loop
	OwnCode           bool // leave out samples in libraries and the kernel
	InterpreterFrames bool // see Selection
	Coarse            bool // likewise
	GroupBy           Keys
	Names             symbolize.Options
	// Warn receives each caveat, and Inform what else the reader should know,
	// as one sentence. Loading a profile needs both.
	Warn, Inform func(string)
}

// NameDetail is how much a report needs to know of each frame. Less is faster.
type NameDetail int

// The levels of detail.
const (
	NoNames     NameDetail = iota
	Symbols                // functions, from symbol tables
	SourceLines            // files, lines and inlined functions too, from debug data
)

// Selection parses selectors under the request's flags.
func (r *Request) Selection(selectors []string, now time.Time) (Selection, error) {
	sel, err := ParseSelection(selectors, r.Since, r.Until, now)
	sel.Idle = r.Idle
	sel.InterpreterFrames = r.InterpreterFrames
	sel.OwnCode = r.OwnCode
	// Files that the user brings may name any frame better than sealing did.
	sel.Coarse = r.Coarse && len(r.Names.ImagePaths) == 0 && r.Names.Vmlinux == ""
	sel.GroupBy = r.GroupBy
	return sel, usage.Wrap(err)
}

// OnlyWaiting reports whether the request, on both sides if it has two, asks for
// nothing but waiting or wall time.
func (r *Request) OnlyWaiting() bool {
	groups, err := splitPair(r.Selectors)
	if err != nil {
		groups = [][]string{r.Selectors}
	}
	return !slices.ContainsFunc(groups, func(selectors []string) bool {
		sel, err := r.Selection(selectors, time.Now())
		return err != nil || !sel.OnlyWaiting()
	})
}

// Archives returns the archives that the request reads, and whether it reads Dir.
func (r *Request) Archives() (files []string, readsDir bool) {
	groups, err := splitPair(r.Selectors)
	if err != nil {
		groups = [][]string{r.Selectors}
	}
	for _, selectors := range groups {
		before := len(files)
		for _, word := range selectors {
			if tag, file := splitSelector(word); isFileTag(tag) {
				files = append(files, expandHome(unquoted(file)))
			}
		}
		readsDir = readsDir || len(files) == before
	}
	return files, readsDir
}

// Selected is a request's selection in the open store that holds it.
type Selected struct {
	*Reader
	Selection Selection

	names NameDetail
	warn  func(string)
}

// Open opens the request's samples, once a daemon has written out what it holds.
func (r *Request) Open(names NameDetail) (*Selected, error) {
	if r.IsPair() {
		return nil, usage.Errorf("braces compare two selections, which only 'oprof-report diff' and 'oprof-report -l' do")
	}
	sel, err := r.Selection(r.Selectors, time.Now())
	if err != nil {
		return nil, err
	}
	return r.open(sel, names)
}

func (r *Request) open(sel Selection, names NameDetail) (*Selected, error) {
	options := r.Names
	options.SymbolsOnly = names != SourceLines && len(sel.Functions) == 0 // which may have been inlined
	options.Warn = r.Warn
	reader, err := OpenSelection(r.Dir, sel, options)
	if err != nil {
		return nil, err
	}
	if sel.Live() {
		if err := reader.Refresh(); err != nil {
			r.Warn("the latest samples may be missing, because the daemon could not write them out: " + err.Error())
		}
	}
	return &Selected{Reader: reader, Selection: sel, names: names, warn: r.Warn}, nil
}

// Profile loads the selection and warns of its caveats.
func (s *Selected) Profile(keep store.Detail) (*Profile, error) {
	if s.names == NoNames {
		return s.finish(s.LoadUnnamed(s.Selection, keep))
	}
	return s.finish(s.Load(s.Selection, keep))
}

// BoundedProfile is [Selected.Profile] with the detail of [Reader.LoadBounded].
func (s *Selected) BoundedProfile() (*Profile, error) {
	return s.finish(s.LoadBounded(s.Selection))
}

func (s *Selected) finish(p *Profile, err error) (*Profile, error) {
	if err != nil {
		return nil, err
	}
	p.since = s.Selection.Since
	p.until = s.Selection.Until
	for _, note := range p.Notes {
		s.warn(note)
	}
	return p, nil
}

// Load opens the request's samples, loads them and warns of their caveats.
func (r *Request) Load(names NameDetail, keep store.Detail) (*Profile, error) {
	s, err := r.Open(names)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return s.Profile(keep)
}

// Window says how the request's times were understood, and which part of that
// the profile covers. It is empty if the request had no times.
func (p *Profile) Window() string {
	if p.since.IsZero() && p.until.IsZero() {
		return ""
	}
	window := Span(cmp.Or(p.since, p.Start), cmp.Or(p.until, p.End))
	if covered := Span(p.Start, p.End); covered != window {
		window += ", with samples from " + covered
	}
	return window
}

// ShowWindow informs of a profile's window, for an output that has no header.
func (r *Request) ShowWindow(p *Profile) {
	if window := p.Window(); window != "" {
		r.Inform("Window: " + window)
	}
}

// IsPair reports whether the selectors use braces, to name two selections.
func (r *Request) IsPair() bool {
	return slices.ContainsFunc(r.Selectors, func(w string) bool { return strings.HasPrefix(w, "{") || w == "}" })
}

var errBraces = errors.New("name the two selections in two pairs of braces, as in: { session:before } { session:after }")

// splitPair reads COMMON { BASE } { CHANGED } and gives each group the common
// words. A brace may touch its neighbour, and a group may be one quoted word.
func splitPair(words []string) ([][]string, error) {
	var common []string
	var groups [][]string
	open := false
	for _, word := range words {
		word, opens := strings.CutPrefix(word, "{")
		switch {
		case opens && open, word == "}" && !open && !opens:
			return nil, errBraces
		case opens:
			groups = append(groups, nil)
		case !open:
			common = append(common, word)
			continue
		}
		word, closes := strings.CutSuffix(word, "}")
		members := []string{strings.TrimSpace(word)}
		if opens && closes || members[0] == "" {
			members = strings.Fields(word)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], members...)
		open = !closes
	}
	if len(groups) != 2 || open {
		return nil, errBraces
	}
	return [][]string{slices.Concat(common, groups[0]), slices.Concat(common, groups[1])}, nil
}
