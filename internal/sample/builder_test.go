package sample

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"oprof/internal/testenv/property"
)

func TestBuilderKeepsEachStackOnce(t *testing.T) {
	frame := rapid.Custom(func(t *rapid.T) Frame {
		return Frame{
			Offset: rapid.Uint64Range(0, 5).Draw(t, "offset"),
			Image:  ImageID(rapid.IntRange(0, 2).Draw(t, "image")),
			Kind:   Kind(rapid.IntRange(0, int(Marker)).Draw(t, "kind")),
		}
	})
	property.Check(t, func(t *rapid.T) {
		stacks := rapid.SliceOfN(rapid.SliceOfN(frame, 0, 12), 50, 100).Draw(t, "stacks")
		b := NewBuilder(Host{})
		ids := map[string]StackID{}
		for _, frames := range stacks {
			ids[fmt.Sprint(frames)] = b.Stack(frames)
		}
		for _, frames := range stacks {
			id := b.Stack(frames)
			if want := ids[fmt.Sprint(frames)]; id != want {
				t.Fatalf("stack %v was %d and is now %d", frames, want, id)
			}
			if got := b.Frames(nil, id); !slices.Equal(got, frames) {
				t.Fatalf("stack %v came back as %v", frames, got)
			}
		}
	})
}
