package web

import (
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"oprof/report/query"
)

// history is the store behind the server. It is opened on first use, because
// the server may be started before the daemon has made the directory.
type history struct {
	request query.Request

	mu     sync.Mutex
	source *query.Reader
}

// check fails on whatever would still be wrong once there are samples.
func (h *history) check() error {
	sel, err := h.selection()
	if err != nil {
		return err
	}
	source, err := h.open()
	if err == nil {
		_, _, err = source.Extent(sel)
	}
	if isEmpty(err) {
		return nil
	}
	return err
}

func (h *history) open() (*query.Reader, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.source == nil {
		sel, err := h.selection()
		if err != nil {
			return nil, err
		}
		h.source, err = query.OpenSelection(h.request.Dir, sel, h.request.Names)
		if err != nil {
			return nil, err
		}
		h.source.Remember()
	}
	return h.source, nil
}

func (h *history) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.source != nil {
		_ = h.source.Close() // it was only read
	}
}

// selection returns the server's own selection, with more selectors if any.
func (h *history) selection(more ...string) (query.Selection, error) {
	return h.request.Selection(slices.Concat(h.request.Selectors, more), time.Now())
}

// filtered returns the server's selection with what the page's menus chose.
func (h *history) filtered(query url.Values) (query.Selection, error) {
	sel, err := h.selection()
	menus := map[string]*[]string{
		"session":   &sel.Sessions,
		"event":     &sel.Events,
		"program":   &sel.Programs,
		"container": &sel.Containers,
	}
	for name, field := range menus {
		if value := query.Get(name); value != "" {
			*field = []string{value}
		}
	}
	return sel, err
}

func isEmpty(err error) bool {
	_, ok := errors.AsType[*query.EmptyError](err)
	return ok
}

// span is the time from since until just before until, in Unix seconds.
type span struct{ since, until int64 }

// parseSpan reads a parameter of the form SINCE-UNTIL.
func parseSpan(query url.Values, name string) (span, error) {
	from, to, _ := strings.Cut(query.Get(name), "-")
	since, err1 := strconv.ParseUint(from, 10, 33)
	until, err2 := strconv.ParseUint(to, 10, 33)
	if err1 != nil || err2 != nil || until <= since {
		return span{}, badRequest("%s must be two rising times in Unix seconds, such as 1798200000-1798200060", name)
	}
	return span{int64(since), int64(until)}, nil
}

// of returns sel over this span.
func (s span) of(sel query.Selection) query.Selection {
	sel.Since, sel.Until = time.Unix(s.since, 0), time.Unix(s.until, 0)
	return sel
}
