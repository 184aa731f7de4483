package symbolize_test

import (
	"reflect"
	"strings"
	"testing"

	"oprof/internal/sample"
	"oprof/symbolize"
)

func TestMain(m *testing.M) {
	symbolize.RunIfChild()
	m.Run()
}

func TestNamesThatWereStoredMangledAreDemangled(t *testing.T) {
	stored := []sample.Name{{
		Address: 1, Entry: 1, Callee: &sample.Callee{Function: "_Z1hv"},
		Lines: []sample.Line{{Function: "_Z1fi", File: "a.cc", Line: 2}, {Function: "_Z1gv [shared]", File: "a.cc", Line: 9}},
	}}
	got := symbolize.New(nil, symbolize.Options{}).Name(sample.Image{Key: "gone", Path: "/gone"}, []uint64{1}, stored)[0]
	if chain(got) != "f(int) < g() [shared]" || got.Lines[0].SystemName != "_Z1fi" || got.Callee.Function != "h()" {
		t.Errorf("got %+v, calling %+v", got, got.Callee)
	}
	if stored[0].Lines[0].Function != "_Z1fi" || stored[0].Callee.Function != "_Z1hv" {
		t.Errorf("the caller's name became %+v", stored[0])
	}
}

func TestOneWarningForEachImage(t *testing.T) {
	var warnings []string
	namer := symbolize.New(nil, symbolize.Options{Warn: func(w string) { warnings = append(warnings, w) }})
	img := sample.Image{Key: "0123456789abcdef", Path: "/gone/\x1b[2J\nprogram"}
	stored := []sample.Name{{Address: 1, Entry: 1, Lines: []sample.Line{{Function: "kept"}}}, {}}

	if got := namer.Name(img, []uint64{1}, stored[:1]); !reflect.DeepEqual(got, stored[:1]) || len(warnings) != 0 {
		t.Errorf("with every name stored, got %+v and the warnings %q", got, warnings)
	}
	for range 2 {
		if got := namer.Name(img, []uint64{1, 2}, stored); !reflect.DeepEqual(got, stored) {
			t.Errorf("got %+v", got)
		}
	}
	if len(warnings) != 1 || !strings.HasPrefix(warnings[0], `/gone/\x1b[2J\nprogram: the file is gone`) {
		t.Errorf("the warnings are %q", warnings)
	}
	if namer.Name(sample.Image{Path: sample.UnknownPath}, []uint64{1}, nil); len(warnings) != 1 {
		t.Errorf("addresses in no mapping cost the warning %q", warnings[1])
	}
}
