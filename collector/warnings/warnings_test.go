package warnings

import (
	"log/slog"
	"slices"
	"testing"
)

func TestWarningsOfOneKindFoldIntoOne(t *testing.T) {
	l := New(slog.New(slog.DiscardHandler))
	l.Add("interrupts have stopped on CPU %d", 1)
	for pid := range 20 {
		l.Add("process %d has no names", pid)
		l.Add("process %d has no names", pid)
	}
	for n := range 1000 {
		l.Add("table %d is too large", n)
	}
	l.Add("%s does not answer", "/mnt")
	l.Remove("%s does not answer", "/mnt")
	want := []string{
		"interrupts have stopped on CPU 1",
		"process 19 has no names (and 19 more like it)",
		"table 999 is too large (and at least 63 more like it)",
	}
	if got := l.Lines(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
