package resolve

import (
	"cmp"

	"oprof/collector/code"
	"oprof/collector/record"
	"oprof/internal/sample"
)

// stacks is what turns a sample's words into a stack of the batch.
type stacks struct {
	cache stackCache
	// The cache agrees with these versions of the files and of the kinds.
	filesVersion, kindsVersion uint64
	cleared, filesChanged      uint64 // times

	// Buffers that each sample uses anew.
	out            code.Stack
	frame          code.Frame
	callee         code.Frame
	interpreted    code.Frame
	unwound, mixed []uint64
	runtime        record.Runtime
	sps            []uint32
}

var (
	unknownImage = sample.Image{Path: sample.UnknownPath}
	guestImage   = sample.Image{Kind: sample.Kernel, Path: sample.GuestPath}
)

// expireStacks empties the cache if a file or a kind says that its answers have changed.
func (r *Resolver) expireStacks() {
	st := &r.stacks
	files, kinds := r.env.Files.Version(), uint64(0)
	for _, kind := range r.kinds {
		kinds += kind.Version()
	}
	if files != st.filesVersion {
		st.filesChanged = r.Now()
	}
	if files != st.filesVersion || kinds != st.kindsVersion {
		st.cache.clear()
		st.filesVersion, st.kindsVersion = files, kinds
	}
}

// stackOf returns s's stack in the batch, or false if s must be held.
func (r *Resolver) stackOf(s *pending) (sample.StackID, bool) {
	st := &r.stacks
	if s.Copy != nil {
		if len(s.Runtime.Frames) > 0 {
			st.sps = append(st.sps[:0], s.Runtime.SPs...)
			s.Copy.Regs.SPs = &st.sps
			if s.Runtime.Language == sample.JavaScript {
				s.Copy.Regs.IsJavaScript = s.hasMarker
			}
		}
		user, cut, ok := r.unwinder.Unwind(append(st.unwound[:0], s.User...), &s.Sample, s.Copy)
		if !ok {
			return 0, false
		}
		st.unwound = user
		s.User, s.Cut, s.Copy, s.Runtime.SPs = user, cmp.Or(s.Cut, cut), nil, st.sps[:min(len(user), len(st.sps))]
	}
	if s.PreciseIP != 0 && len(s.User) > 0 && s.User[0]>>escapeShift != escape {
		s.User[0] = s.PreciseIP
	}
	s.words, s.cut = s.User, s.Cut
	if len(s.Runtime.Frames) > 0 && !r.mix(s) {
		return 0, false
	}

	slot := st.cache.slot(s)
	if st.cache.holds(slot, s) && !s.Guest {
		return slot.stack, true
	}
	st.out.Reset(r.batch.Builder)
	if s.Guest {
		st.out.Add(guestImage, 0)
	}
	result := r.addKernelFrames(s)
	cut, userResult := r.addUserFrames(s)
	result = max(result, userResult)
	if result == code.Wait {
		return 0, false
	}
	stack := r.finishStack(cut)
	if result == code.Resolved && !s.Overdue && !s.Guest {
		st.cache.put(slot, s, stack)
	}
	return stack, true
}

// finishStack applies the depth limit, marks a cut, and enters the stack in the batch.
func (r *Resolver) finishStack(cut sample.Cut) sample.StackID {
	out, depth := &r.stacks.out, r.env.Depth
	if len(out.Frames) == 0 {
		out.Add(unknownImage, 0)
	}
	limit := max(depth, 1)
	for _, position := range out.Uncounted {
		if position <= limit && depth > 1 {
			limit++
		}
	}
	if len(out.Frames) > limit {
		out.Frames, cut = out.Frames[:limit], sample.CutDepth
	}
	if cut != sample.Whole && depth > 0 {
		out.Frames = append(out.Frames, cut.Frame())
	}
	return r.batch.Stack(out.Frames)
}

// The functions below return the least lasting of their frames' results. They go
// on after a Wait, so that all that a sample needs is asked for at once.

func (r *Resolver) addKernelFrames(s *pending) code.Result {
	result := code.Resolved
	f := &r.stacks.frame
	for i, address := range s.Kernel[:min(len(s.Kernel), r.env.Depth+1)] {
		*f = code.Frame{Address: address, Kernel: true}
		if i > 0 {
			f.Address-- // from the return address into the call
		}
		result = max(result, r.resolve(s, f, &r.stacks.out))
	}
	return result
}

func (r *Resolver) addUserFrames(s *pending) (sample.Cut, code.Result) {
	result := code.Resolved
	st := &r.stacks
	out, f := &st.out, &st.frame
	*f = code.Frame{}
	// callee is the frame before f, if a derived rule led from it to f.
	callee, derived := &r.stacks.callee, false
	mixed := len(s.Runtime.Frames) > 0 || s.Origin == record.BPF
	for i := 0; i < len(s.words); i++ {
		if word := s.words[i]; word>>escapeShift == escape && mixed && i+1 < len(s.words) {
			i++
			derived = derived && sample.Kind(word>>32) != sample.Java // which stands for a machine frame
			st.interpreted = code.Frame{Language: sample.Kind(word >> 32), ID: s.words[i], Instruction: int32(word)}
			result = max(result, r.resolve(s, &st.interpreted, out))
			derived = derived && st.interpreted.Language != sample.JavaScript // it has replaced the caller
			continue
		}

		f.Address = s.words[i]
		if !r.locate(s, f) {
			if i == 0 {
				r.addUnmappedLeaf(s)
			}
			if s.Origin == record.FramePointers && f.Address+1 == 0 { // a return address of zero
				return sample.CutFramePointers, result
			}
			if s.Space.Find(f.Address) != nil { // it was mapped after this sample
				result = max(result, code.Volatile)
			}
			return sample.CutNoMapping, result
		}
		if derived && (!f.Pending || s.Overdue) {
			called, answer := r.unwinder.Called(&s.Sample, f, callee)
			result = max(result, answer)
			if !called {
				return sample.CutNoRule, result
			}
		}
		// A precise address is not the one that the walk began at.
		derived = s.Origin != record.FramePointers && (i > 0 || s.PreciseIP == 0) && r.unwinder.Derived(f)
		if derived {
			*callee = *f
		}
		switch {
		case f.Pending && !s.Overdue:
			result = code.Wait
		case f.Lasting:
			result = max(result, r.resolve(s, f, out))
		default:
			result = max(result, r.resolve(s, f, out), code.Volatile)
		}
		if s.Serial != 0 && f.Mapping.Replaced > s.Serial {
			return sample.CutStale, result // the callers were found with the old code's table
		}
	}
	return s.cut, result
}

func (r *Resolver) addUnmappedLeaf(s *pending) {
	address := s.User[0]
	if s.Thread == r.pseudo.outside {
		address = 0 // it would mean nothing, and would fill the store
	}
	r.stacks.out.Add(unknownImage, address)
}

// locate fills in the mapping of f's address and what it held, and reports
// whether there is one. It keeps those of the frame before if they still apply.
func (r *Resolver) locate(s *pending, f *code.Frame) bool {
	if m := f.Mapping; m != nil && m.Start <= f.Address && f.Address < m.End {
		return true
	}
	f.Mapping = s.Space.At(f.Address, s.Time)
	if f.Mapping == nil {
		return false
	}
	f.View = r.env.Files.At(s.Thread, f.Mapping, s.Time)
	return true
}

// resolve offers f to each kind in turn.
func (r *Resolver) resolve(s *pending, f *code.Frame, out *code.Stack) code.Result {
	for _, kind := range r.kinds {
		if result := kind.Resolve(&s.Sample, f, out); result != code.Declined {
			return result
		}
	}
	out.Add(unknownImage, f.Address)
	return code.Resolved
}

// probe resolves f without storing it, and returns its image.
func (r *Resolver) probe(s *pending, f *code.Frame) sample.Image {
	var discarded code.Stack
	r.resolve(s, f, &discarded)
	return discarded.LastImage()
}
