package web

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"oprof/report/graph"
	"oprof/report/query"
	"oprof/store"
)

// pair is a range, and its baseline if it has one.
type pair struct {
	changed, base *side
	notes         []string
}

// sides yields the range with false, and the baseline with true.
func (p *pair) sides(yield func(s *side, isBase bool) bool) {
	if yield(p.changed, false) && p.base != nil {
		yield(p.base, true)
	}
}

// ranges is the selections of a range and of its baseline.
type ranges struct {
	*choice
	event         string
	changed, base query.Selection
	comparing     bool
}

func (h *history) ranges(params url.Values) (*ranges, error) {
	dragged, err := parseSpan(params, "range")
	if err != nil {
		return nil, err
	}
	baseline, err := parseSpan(params, "base")
	if err != nil {
		return nil, err
	}
	chosen, err := h.choose(params)
	if err != nil {
		return nil, err
	}
	if err := chosen.listSessions(); err != nil {
		return nil, err
	}
	session, err := chosen.session(dragged)
	if err != nil {
		return nil, err
	}
	r := &ranges{choice: chosen, comparing: baseline != span{}}
	r.event, err = chosen.event(session)
	if err != nil {
		return nil, err
	}
	r.changed, err = chosen.of(session.Name, r.event, dragged)
	if err != nil {
		return nil, err
	}
	r.base, err = chosen.of(chosen.sessionAt(baseline, session.Name).Name, r.event, baseline)
	return r, err
}

// sideLoader loads one side. comparing says whether it is to be compared with another.
type sideLoader func(sel query.Selection, comparing bool) (*side, error)

// load reads both sides. A baseline without samples says nothing of what grew,
// so then the range is shown alone. A range without samples shows what has stopped.
func (r *ranges) load(read sideLoader) (*pair, error) {
	p := new(pair)
	if r.comparing {
		base, err := read(r.base.OrNothing(), true)
		switch {
		case isEmpty(err) || err == nil && base.series().Observed == 0:
			p.notes = []string{"there is no comparison: nothing was sampled in the baseline, so this is the range alone"}
		case err != nil:
			return nil, err
		case base.series().Weight == 0:
			p.notes = []string{"there is no comparison: the baseline was sampled, but nothing that is selected " +
				"has samples in it, so this is the range alone"}
		default:
			p.base = base
		}
	}
	sel := r.changed
	if p.base != nil {
		sel = sel.OrNothing()
	}
	var err error
	p.changed, err = read(sel, p.base != nil)
	if err != nil {
		return nil, err
	}
	if isWaiting(r.event) && r.foldsIdle() {
		p.notes = append(p.notes, foldedNote())
	}
	p.notes = append(p.notes, p.changed.Notes...)
	if p.base == nil {
		return p, nil
	}
	for _, note := range p.base.Notes {
		if !slices.Contains(p.changed.Notes, note) {
			p.notes = append(p.notes, "in the baseline, "+note)
		}
	}
	return p, nil
}

func foldedNote() string {
	return fmt.Sprintf("this is the waiting that holds up work (%s); the Waiting menu has sockets, sleep and other "+
		"kinds that may be idleness", strings.Join(heldUp, ", "))
}

// viewParams choose what is shown of the samples, and not which samples.
var viewParams = []string{"view", "zoom", "search", "sort", "rows", "function", "image", "range", "base"}

// loadRecent returns the sides for the page, from memory if they were shown lately. The
// page's as-of parameter changes whenever they may have gained or lost samples.
func (s *server) loadRecent(ctx context.Context, r *ranges, withLines bool) (*pair, error) {
	common := url.Values{}
	for name, values := range r.params {
		if !slices.Contains(viewParams, name) {
			common[name] = values
		}
	}
	return r.load(func(sel query.Selection, comparing bool) (*side, error) {
		sel.Coarse = !withLines
		key := fmt.Sprint(common.Encode(), sel.Sessions, sel.Since.Unix(), sel.Until.Unix(), comparing, withLines)
		return s.recent.get(ctx, key, func() (*side, error) {
			return r.readSide(sel, comparing)
		})
	})
}

// readSide matches functions as the command line does: by name and image, but in a comparison by name.
func (r *ranges) readSide(sel query.Selection, comparing bool) (*side, error) {
	o := graph.Options{Keys: sel.GroupBy, Inlines: r.params.Get("inlines") != ""}
	basis := query.ByShare // which is a plain load
	if comparing {
		o.Granularity, basis = graph.ByName, query.ByRate
	}
	p, err := r.source.LoadSide(sel, sel, store.Stacks, basis)
	if err != nil {
		return nil, err
	}
	return newSide(p, r.event, o), nil
}
