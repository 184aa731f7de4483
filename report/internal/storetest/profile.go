package storetest

import (
	"testing"

	"oprof/report/query"
	"oprof/store"
	"oprof/symbolize"
)

// Profile stores the recording and loads it with its stacks.
func (r *Recording) Profile(t testing.TB) *query.Profile {
	t.Helper()
	dir := t.TempDir()
	r.Write(t, dir)
	source, err := query.Open(dir, symbolize.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer source.Close()
	p, err := source.Load(query.Selection{}, store.Stacks)
	if err != nil {
		t.Fatal(err)
	}
	return p
}
