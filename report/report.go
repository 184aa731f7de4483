// Package report answers questions about stored samples: as text in OProfile's
// layouts, as pprof, over time, as a difference, and beside source or assembly.
//
// Each report writes its result to a writer and hands everything else, such as
// losses and cut stacks, to [Request.Warn]. It writes nothing if it fails before
// it has a result.
package report

import (
	"io"
	"slices"
	"strings"
	"time"

	"oprof/internal/usage"
	"oprof/report/annotate"
	"oprof/report/internal/opreport"
	"oprof/report/query"
	"oprof/store"
	"oprof/symbolize"
)

// Request says which samples a report is about. docs/reports.md gives the
// syntax of selectors and times.
type Request struct {
	Dir          string // the session directory
	Selectors    []string
	Since, Until string
	Idle         bool // include the kernel's idle loop
	OwnCode      bool // leave out samples in libraries and the kernel
	Names        symbolize.Options
	// Warn receives each caveat as one sentence. It may be nil.
	Warn func(string)
}

func (r *Request) warn(notes ...string) {
	for _, note := range notes {
		if r.Warn != nil {
			r.Warn(note)
		}
	}
}

// ReadsDir reports whether the request reads Dir, and not only archives.
func (r *Request) ReadsDir() bool {
	noArchive := func(words []string) bool {
		return !slices.ContainsFunc(words, func(w string) bool { return strings.HasPrefix(strings.ToLower(w), "archive:") })
	}
	if base, changed, err := splitGroups(r.Selectors); err == nil {
		return noArchive(base) || noArchive(changed)
	}
	return noArchive(r.Selectors)
}

// selected is a request's selection in the store that holds it.
type selected struct {
	*query.Source
	query.Selection
}

func (r *Request) selection(words []string, now time.Time) (query.Selection, error) {
	sel, err := query.ParseSelection(words, r.Since, r.Until, now)
	sel.Idle, sel.OwnCode = r.Idle, r.OwnCode
	return sel, usage.Wrap(err)
}

// open opens the request's samples, once a daemon has written out what it holds.
// With lines false, functions are named from symbol tables alone, which is faster.
func (r *Request) open(lines bool) (*selected, error) {
	if hasBraces(r.Selectors) {
		return nil, usage.Errorf("braces compare two selections, which only 'oprof-report diff' and 'oprof-report -l' do")
	}
	sel, err := r.selection(r.Selectors, time.Now())
	if err != nil {
		return nil, err
	}
	return r.openSelection(sel, lines)
}

func (r *Request) openSelection(sel query.Selection, lines bool) (*selected, error) {
	names := r.Names
	names.SymbolsOnly = !lines
	if names.Warn == nil {
		names.Warn = r.Warn
	}
	source, err := query.OpenSelection(r.Dir, sel, names)
	if err != nil {
		return nil, err
	}
	if sel.Live() {
		if err := source.Refresh(); err != nil {
			r.warn("the latest samples may be missing, because the daemon could not write them out: " + err.Error())
		}
	}
	return &selected{source, sel}, nil
}

// load opens the request's samples, loads them one way, and tells their caveats.
func (r *Request) load(lines bool, how func(*selected) (*query.Profile, error)) (*query.Profile, error) {
	s, err := r.open(lines)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	p, err := how(s)
	if err != nil {
		return nil, err
	}
	r.warn(p.Notes...)
	return p, nil
}

func keeping(detail store.Detail) func(*selected) (*query.Profile, error) {
	return func(s *selected) (*query.Profile, error) { return s.Load(s.Selection, detail) }
}

// TextOptions chooses the layout of [Text].
type TextOptions = opreport.Options

// Text writes samples by program and image, by function, by address or as a
// call graph. Selectors in two groups of braces give a differential profile.
func Text(w io.Writer, r Request, o TextOptions) error {
	if err := o.Check(); err != nil {
		return usage.Wrap(err)
	}
	if hasBraces(r.Selectors) {
		if err := o.CheckDifferential(); err != nil {
			return usage.Wrap(err)
		}
		base, changed, err := r.loadPair(o.BySource(), 0, query.ByShare)
		if err != nil {
			return err
		}
		return opreport.WriteDifferential(w, base, changed, &o)
	}
	how := keeping(o.Detail())
	if !o.ByFunction() {
		how = func(s *selected) (*query.Profile, error) { return s.LoadUnnamed(s.Selection, o.Detail()) }
	}
	p, err := r.load(o.BySource(), how)
	if err != nil {
		return err
	}
	return opreport.Write(w, p, &o)
}

// Pprof writes a gzipped profile.proto that needs no binaries. Where the
// selection is too varied for bounded memory, it drops the cpu label and then
// pid and tid, and warns that it did.
func Pprof(w io.Writer, r Request) error {
	p, err := r.load(true, func(s *selected) (*query.Profile, error) { return s.LoadBounded(s.Selection) })
	if err != nil {
		return err
	}
	return query.WritePprof(w, p.Pprof())
}

// AnnotateOptions chooses what [Annotate] shows.
type AnnotateOptions = annotate.Options

// Annotate writes source or assembly with the samples of each line.
func Annotate(w io.Writer, r Request, o AnnotateOptions) error {
	if err := o.Check(); err != nil {
		return usage.Wrap(err)
	}
	s, err := r.open(true)
	if err != nil {
		return err
	}
	defer s.Close()
	p, err := s.Load(s.Selection, 0)
	if err != nil {
		return err
	}
	r.warn(p.Notes...)
	return annotate.Write(w, p, s, &o, func(note string) { r.warn(note) })
}
