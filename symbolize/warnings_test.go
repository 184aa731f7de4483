package symbolize

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"oprof/internal/sample"
)

func TestWarningsOfOneKindFoldIntoOneLine(t *testing.T) {
	var lines []string
	s := New(nil, Options{Warn: func(line string) { lines = append(lines, line) }})
	dir := t.TempDir()
	name := func(n int, key string) {
		s.Name(sample.Image{Kind: sample.Native, Key: key, Path: fmt.Sprint(dir, "/", key, "-", n)}, []uint64{0}, nil)
	}
	for range 2 {
		done := s.FoldWarnings()
		for n := range 35 {
			name(n, "")
		}
		name(0, "0123456789abcdef")
		done()
	}
	name(35, "")
	want := []string{"/-0 and 34 more files: the file was gone", "/0123456789abcdef-0: ", "/-35: the file was gone"}
	if !slices.EqualFunc(lines, want, strings.Contains) {
		t.Errorf("got the warnings %q, want %q", lines, want)
	}
}
