package resolve

import (
	"cmp"
	"slices"

	"oprof/collector/record"
	"oprof/internal/sample"
)

// A stack is words, so that one hash finds it in the cache. A frame that is no
// address takes two: one with escape in its top bits, which no user address has,
// and the language and the instruction below that; then the frame's ID. BPF writes
// Java's frames in this form itself.
const escape, escapeShift = 0xfffffe, 40

// mix puts s's runtime frames among its native ones, in s.words. It returns false
// if s must be held.
func (r *Resolver) mix(s *pending) bool {
	runtime := &r.stacks.runtime
	frames := append(runtime.Frames[:0], s.Runtime.Frames...)
	*runtime = s.Runtime
	runtime.Frames = frames
	for _, interpreter := range r.interpreters {
		if !interpreter.Mark(&s.Sample, s.User, runtime) {
			return false
		}
	}
	s.words, s.cut = interleave(r.stacks.mixed[:0], s.User, s.Cut, runtime)
	r.stacks.mixed = s.words
	return true
}

// hasMarker reports whether an address is the marker of one of s's runtime frames.
func (s *pending) hasMarker(address uint64) bool {
	return slices.ContainsFunc(s.Runtime.Frames, func(f record.RuntimeFrame) bool { return f.Marker == uint32(address)|1 })
}

// interleave appends a stack's words to dst. Runtime frames go just inside the
// native frame whose part of the stack holds their marker.
func interleave(dst, native []uint64, cut sample.Cut, runtime *record.Runtime) ([]uint64, sample.Cut) {
	frames, sps := runtime.Frames, runtime.SPs
	place := func(n int) {
		for _, f := range frames[:n] {
			dst = append(dst, escape<<escapeShift|uint64(runtime.Language)<<32|uint64(uint32(f.Instruction)), f.ID)
		}
		frames = frames[n:]
	}
	afterLast := 0
	for i, address := range native {
		replaced := false
		for i+1 < len(sps) {
			last := slices.IndexFunc(frames, func(f record.RuntimeFrame) bool { return f.Marker != 0 })
			if last < 0 || !reached(frames[last].Marker, sps[i], sps[i+1]) {
				break
			}
			// A JavaScript function runs in a native frame of its own, which adds nothing.
			replaced = runtime.Language == sample.JavaScript && frames[last].Marker-sps[i] < sps[i+1]-sps[i]
			place(last + 1)
			afterLast = len(dst)
			if !replaced {
				afterLast++
			}
		}
		if !replaced {
			dst = append(dst, address)
		}
	}

	switch {
	case runtime.Cut != sample.Whole:
		// The native frames further out run frames that are not known.
		dst = dst[:cmp.Or(afterLast, len(dst))]
		place(len(frames))
		return dst, runtime.Cut
	case cut != sample.Whole:
		place(len(frames)) // their native frames lie beyond the cut
	case len(frames) > 0 && afterLast > 0:
		return dst[:afterLast], sample.CutSwitching // the interpreter was changing its frames
	}
	return dst, cut
}

// reached reports whether a marker lies in the native frame from sp up to the
// caller's, or a little below. The three are the low halves of addresses, so
// they are compared by unsigned differences, which hold across a multiple of 4 GiB.
func reached(marker, sp, callerSP uint32) bool {
	// A larger step is one to another stack.
	const largestFrame, slack = 1 << 20, 1 << 12
	size := callerSP - sp
	return size <= largestFrame && callerSP-1-marker < size+slack
}
