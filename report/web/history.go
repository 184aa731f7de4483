package web

import (
	"errors"
	"slices"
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
	sel, err := h.request.Selection(slices.Concat(h.request.Selectors, more), time.Now())
	sel.NoArguments = true // command lines hold secrets
	return sel, err
}

func isEmpty(err error) bool {
	_, ok := errors.AsType[*query.EmptyError](err)
	return ok
}
