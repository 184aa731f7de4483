// Package pprofui serves pprof's own flame graph, top, callers and source pages
// for a profile whose names and paths any user of the machine may have chosen.
//
// The pages that run outside tools or write settings are not offered, and the
// source page sees only copies of files that [annotate.Sources] has read.
package pprofui

import (
	"bytes"
	_ "embed"
	"fmt"
	"html/template"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/google/pprof/profile"

	"oprof/report/annotate"
)

var (
	//go:embed page.css
	pageCSS string
	//go:embed page.js
	pageJS string
)

// Offers reports whether name is one of the pages served.
func Offers(name string) bool {
	return slices.Contains([]string{"flamegraph", "top", "peek", "source"}, name)
}

// Pages draws one profile. It is safe for concurrent use.
type Pages struct {
	profile  *profile.Profile
	handlers map[string]http.Handler
	notes    []string
	sources  *annotate.Sources
}

// New takes over p. Notes stand at the head of each page.
func New(p *profile.Profile, notes []string, sources *annotate.Sources) (*Pages, error) {
	pages, err := handlers(p)
	if err != nil {
		return nil, fmt.Errorf("pprof cannot show this profile: %w", err)
	}
	return &Pages{p, pages, notes, sources}, nil
}

// Serve answers with a page for which [Offers] holds.
func (p *Pages) Serve(w http.ResponseWriter, r *http.Request, name string) {
	page, notes := &response{header: http.Header{}}, p.notes
	if name == "source" {
		more, err := p.renderSource(page, r)
		if err != nil {
			Message(w, err.Error())
			return
		}
		notes = append(more, notes...)
	} else {
		if name == "peek" {
			r = allowPlaces(r)
		}
		p.handlers["/"+name].ServeHTTP(page, r)
	}
	if page.failed {
		Message(w, strings.TrimSpace(page.String()))
		return
	}
	maps.Copy(w.Header(), page.header)
	policy := page.header.Get("Content-Security-Policy")
	w.Header().Set("Content-Security-Policy", policy+"; frame-ancestors 'self'")
	_, _ = w.Write(dress(page.Bytes(), policy, notes)) // the browser has gone
}

// allowPlaces lets a focus such as ^main$ match "main main.c:3", which is how
// the callers page names a function.
func allowPlaces(r *http.Request) *http.Request {
	query := r.URL.Query()
	query.Set("f", regexp.MustCompile(`([^\\])\$(\||$)`).ReplaceAllString(query.Get("f"), "$1( |$$)$2"))
	r = r.Clone(r.Context())
	r.URL.RawQuery = query.Encode()
	return r
}

// dress adds our style, colours and notes to one of pprof's pages. Should pprof
// change its markup, the page merely stays plain.
func dress(page []byte, policy string, notes []string) []byte {
	head := "<style>" + pageCSS + "</style>"
	if nonce := regexp.MustCompile(`'nonce-(\w+)'`).FindStringSubmatch(policy); nonce != nil {
		head += `<script nonce="` + nonce[1] + `">` + pageJS + "</script>"
		page = bytes.Replace(page, []byte("\n    stackViewer("), []byte("\n    colouredByFile(stackViewer)("), 1)
	}
	page = bytes.Replace(page, []byte("</head>"), []byte(head+"</head>"), 1)
	const anchor = `<div id="errors">`
	return bytes.Replace(page, []byte(anchor), []byte(notesHTML(notes)+anchor), 1)
}

func notesHTML(notes []string) string {
	if len(notes) == 0 {
		return ""
	}
	first := template.HTMLEscapeString(notes[0])
	if len(notes) == 1 {
		return `<div class="oprof-notes">` + first + "</div>"
	}
	var b strings.Builder
	fmt.Fprintf(&b, `<details class="oprof-notes"><summary>%s <i>(and %d more)</i></summary>`, first, len(notes)-1)
	for _, note := range notes[1:] {
		fmt.Fprintf(&b, "<div>%s</div>", template.HTMLEscapeString(note))
	}
	return b.String() + "</details>"
}

// Message answers with a page that says why there is no profile to look at.
func Message(w http.ResponseWriter, text string) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'")
	fmt.Fprintf(w, `<!DOCTYPE html><title>oprof</title><style>%s</style><p class="oprof-message">%s</p>`,
		pageCSS, template.HTMLEscapeString(text))
}

// response holds a page until it is dressed.
type response struct {
	bytes.Buffer
	header http.Header
	failed bool
}

func (r *response) Header() http.Header    { return r.header }
func (r *response) WriteHeader(status int) { r.failed = status != http.StatusOK }
