package code_test

import (
	"path"
	"slices"
	"testing"

	"oprof/collector/code"
	"oprof/collector/machine/machinetest"
	"oprof/collector/resolve"
	"oprof/collector/resolve/resolvetest"
	"oprof/internal/sample"
)

// This is the kind of code that docs/internals/collector.md adds.

var image = sample.Image{Kind: sample.Native, Path: "[toy]"}

type toy struct{ code.Base }

func newToy(*code.Env) code.Kind { return toy{} }

func (toy) Resolve(_ *code.Sample, f *code.Frame, out *code.Stack) code.Result {
	if f.Mapping == nil || path.Base(f.Mapping.Path()) != "libtoy.so" {
		return code.Declined
	}
	if !out.EndsIn(image) {
		out.AddNamed(image, 0, sample.Line{Function: "toy"})
	}
	return code.Resolved
}

func TestAToyKind(t *testing.T) {
	r := resolvetest.New(t, func(_ *machinetest.Machine, cfg *resolve.Config) { cfg.Kinds = slices.Insert(cfg.Kinds, 0, newToy) })
	r.Run(1, "/bin/app")
	r.Install("/lib/libtoy.so", "v1")
	r.Tell(r.Mmap(1, resolvetest.Library, "/lib/libtoy.so"))
	r.Sample(1, resolvetest.Library+8, resolvetest.Library, resolvetest.Text)
	r.Expect(resolvetest.Counts{"app: [toy]<toy> app<v1>": 1})
}
