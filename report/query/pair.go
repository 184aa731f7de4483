package query

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"oprof/internal/usage"
	"oprof/store"
)

// LoadPair is [Request.Load] for selectors of the form COMMON { BASE } { CHANGED }.
func (r *Request) LoadPair(names NameDetail, keep store.Detail, basis Basis) (base, changed *Profile, err error) {
	var sides []*Profile
	err = r.readPair(names, basis, func(s *Selected, other Selection) (*Profile, error) {
		p, err := s.LoadSide(s.Selection, other, keep, basis)
		sides = append(sides, p)
		return p, err
	})
	if err != nil {
		return nil, nil, err
	}
	return sides[0], sides[1], nil
}

// TotalsPair is [Request.LoadPair] for [Totals].
func (r *Request) TotalsPair(basis Basis) (base, changed *Totals, err error) {
	var sides []*Totals
	err = r.readPair(Symbols, basis, func(s *Selected, other Selection) (*Profile, error) {
		sel := s.Selection
		sel.mayBeEmpty = sel.OnlyWaiting()
		t, err := s.Reader.Totals(sel)
		if err != nil {
			return nil, err
		}
		sides = append(sides, t)
		if basis == ByRate && sel.namesProcesses(&other) {
			err = s.limitToLifetimes(&sel, t.Profile)
		}
		return t.Profile, err
	})
	if err != nil {
		return nil, nil, err
	}
	return sides[0], sides[1], nil
}

var sideNames = [2]string{"before", "after"}

// readPair opens each side in turn, and warns of their caveats: once of those that both have.
func (r *Request) readPair(names NameDetail, basis Basis, read func(*Selected, Selection) (*Profile, error)) error {
	groups, err := splitPair(r.Selectors)
	if err != nil {
		return usage.Wrap(err)
	}
	now := time.Now()
	var selections [2]Selection
	for i, selectors := range groups {
		selections[i], err = r.Selection(selectors, now)
		if err != nil {
			return err
		}
	}
	var profiles [2]*Profile
	var notes [2][]string
	defer func() { r.warnOfPair(notes) }()
	for i, side := range sideNames {
		request := *r
		request.Warn = func(note string) { notes[i] = append(notes[i], note) }
		s, err := request.open(selections[i], names)
		if err != nil {
			return fmt.Errorf("%s: %w", side, err)
		}
		profiles[i], err = s.finish(read(s, selections[1-i]))
		s.Close()
		if err != nil {
			return fmt.Errorf("%s: %w", side, err)
		}
		if _, timed := profiles[i].Series[0].Times(); basis == ByRate && !timed && profiles[i].Imported() {
			return fmt.Errorf("%s: the file does not say how long it was sampled for, so it has no rates; "+
				"compare --by share or --by total", side)
		}
	}
	for _, note := range basis.Notes(profiles[0], profiles[1]) {
		r.Warn(note)
	}
	return nil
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
