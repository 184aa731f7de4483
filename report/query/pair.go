package query

import (
	"fmt"
	"regexp"
	"slices"
	"sync"
	"time"

	"oprof/internal/usage"
	"oprof/store"
)

// LoadPair is [Request.Load] for selectors of the form COMMON { BASE } { CHANGED }.
func (r *Request) LoadPair(names NameDetail, keep store.Detail, basis Basis) (base, changed *Profile, err error) {
	sides, err := r.readPair(names, basis, func(_ int, s *Selected, other Selection) (*Profile, error) {
		return s.LoadSide(s.Selection, other, keep, basis)
	})
	return sides[0], sides[1], err
}

// TotalsPair is [Request.LoadPair] for [Totals].
func (r *Request) TotalsPair(basis Basis) (base, changed *Totals, err error) {
	var sides [2]*Totals
	_, err = r.readPair(Symbols, basis, func(side int, s *Selected, other Selection) (*Profile, error) {
		sel := s.Selection
		sel.mayBeEmpty = sel.OnlyWaiting()
		t, err := s.Reader.Totals(sel)
		if err != nil {
			return nil, err
		}
		sides[side] = t
		if basis == ByRate && sel.namesProcesses(&other) {
			err = s.limitToLifetimes(&sel, t.Profile)
		}
		return t.Profile, err
	})
	return sides[0], sides[1], err
}

var sideNames = [2]string{"before", "after"}

// readPair reads the two sides at once, and warns of their caveats: once of those that both have.
func (r *Request) readPair(
	names NameDetail, basis Basis, read func(side int, s *Selected, other Selection) (*Profile, error),
) (profiles [2]*Profile, err error) {
	groups, err := splitPair(r.Selectors)
	if err != nil {
		return profiles, usage.Wrap(err)
	}
	now := time.Now()
	var selections [2]Selection
	for i, selectors := range groups {
		selections[i], err = r.Selection(selectors, now)
		if err != nil {
			return profiles, err
		}
	}
	var notes [2][]string
	defer func() { r.warnOfPair(notes) }()
	var errs [2]error
	var reading sync.WaitGroup
	for i := range sideNames {
		request := *r
		request.Warn = func(note string) { notes[i] = append(notes[i], note) }
		s, err := request.open(selections[i], names)
		if err != nil {
			errs[i] = err
			break
		}
		other := selections[1-i]
		reading.Go(func() {
			defer s.Close()
			profiles[i], errs[i] = s.finish(read(i, s, other))
		})
	}
	reading.Wait()
	for i, side := range sideNames {
		if errs[i] != nil {
			return profiles, fmt.Errorf("%s: %w", side, errs[i])
		}
		if _, timed := profiles[i].Series[0].Times(); basis == ByRate && !timed && profiles[i].Imported() {
			return profiles, fmt.Errorf("%s: the file does not say how long it was sampled for, so it has no rates; "+
				"compare --by share or --by total", side)
		}
	}
	for _, note := range basis.Notes(profiles[0], profiles[1]) {
		r.Warn(note)
	}
	return profiles, nil
}

// warnOfPair gives the notes that differ only in their figures one line.
func (r *Request) warnOfPair(notes [2][]string) {
	later := slices.Clone(notes[1])
	for _, note := range notes[0] {
		at := slices.IndexFunc(later, func(other string) bool { return noteKind(other) == noteKind(note) })
		switch {
		case at < 0:
			r.Warn("before: " + note)
			continue
		case later[at] == note:
			r.Warn(note)
		default:
			r.Warn(fmt.Sprintf("after: %s (before: %s)", later[at], shareInNote.FindString(note)))
		}
		later = slices.Delete(later, at, at+1)
	}
	for _, note := range later {
		r.Warn("after: " + note)
	}
}

var (
	shareInNote  = regexp.MustCompile(`(under )?[0-9.]+%`)
	figureInNote = regexp.MustCompile(`(under )?[0-9][0-9.,]*`)
)

// noteKind is the same for notes that give different shares of the same thing.
func noteKind(note string) string {
	if !shareInNote.MatchString(note) {
		return note
	}
	return figureInNote.ReplaceAllString(note, "")
}
