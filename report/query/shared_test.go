package query

import (
	"slices"
	"testing"

	"oprof/internal/sample"
)

func TestSharedFunctionsTakeTheNameThatTheirCallerCalls(t *testing.T) {
	const callsOwner, callsTwin, callsElsewhere, callsPointer, outer, inner = 1, 2, 3, 4, 100, 200
	caller := func(callee *sample.Callee) sample.Name {
		return sample.Name{Lines: []sample.Line{{Function: "main"}}, Callee: callee}
	}
	names := map[uint64]sample.Name{
		callsOwner:     caller(&sample.Callee{Function: "owner", Entry: outer}),
		callsTwin:      caller(&sample.Callee{Function: "twin", Entry: outer}),
		callsElsewhere: caller(&sample.Callee{Function: "tailCaller", Entry: 50}),
		callsPointer:   caller(nil),
		outer: {
			Entry: outer, Callee: &sample.Callee{Function: "ownersHelper", Entry: inner},
			Lines: []sample.Line{{Function: "inlined"}, {Function: "owner [shared]"}},
		},
		inner: {Entry: inner, Lines: []sample.Line{{Function: "helper [shared]"}}},
	}
	unresolved := []string{"helper [shared]", "inlined [shared]", "owner [shared]", "main"}
	want := map[uint64][]string{
		callsOwner:     {"ownersHelper", "inlined", "owner", "main"},
		callsTwin:      {"helper [shared]", "twin", "main"},
		callsElsewhere: unresolved,
		callsPointer:   unresolved,
	}

	b := sample.NewBuilder(sample.Host{})
	image := b.Image(sample.Image{Key: "k"})
	stacks := map[uint64]sample.StackID{}
	for call := range want {
		stacks[call] = b.Stack([]sample.Frame{{Image: image, Offset: inner}, {Image: image, Offset: outer}, {Image: image, Offset: call}})
	}
	p := newProfile(&b.Batch, 0)
	p.nameSites(func(_ sample.Image, offsets []uint64, _ []sample.Name) (found []sample.Name) {
		for _, offset := range offsets {
			found = append(found, names[offset])
		}
		return found
	})
	for call, stack := range stacks {
		var got []string
		for _, site := range p.Path(nil, stack) {
			for _, line := range p.Sites[site].Lines {
				got = append(got, line.Function)
			}
		}
		if !slices.Equal(got, want[call]) {
			t.Errorf("under call %d the stack is %q, want %q", call, got, want[call])
		}
	}
}
