package unwind

// maySkipCallers reports whether a step by frame pointer from JIT code may skip frames,
// because the function has not set the frame pointer. The frame record is then a
// caller's, and a return address into that caller lies below it.
//
// A word left by an earlier call can look the same. The BPF program rules most of those
// out by finding the function's prologue; a copy of the stack does not have the code.
func (w *walker) maySkipCallers(space Space) bool {
	const largestSearch = 2048
	sp, fp := w.sp(), w.values[w.arch.fp]
	if w.Narrow || !w.has(w.arch.fp) || fp-sp > maxFrame || w.IsJavaScript != nil || w.looksLikeV8Frame(fp) {
		return false
	}
	if fp-sp > largestSearch {
		return true
	}
	for slot := sp; slot < fp; slot += 8 {
		word, _ := w.load(slot)
		table, offset, kind := space.Code(word&w.arch.AddressMask - 1)
		if kind == Anonymous || kind == Untabled {
			return true
		}
		// Native code keeps the stack aligned, and its rule says whether it has a frame record.
		if kind == Tabled && (w.arch.arm || slot%16 == 8) {
			if r := table.lookup(offset); r.FP != 0 && (w.arch.arm || r.Base == w.arch.fp) {
				return true
			}
		}
	}
	return false
}

// looksLikeV8Frame reports whether the record at fp is followed by a context and a
// function, as tagged pointers. V8 always sets the frame pointer.
func (w *walker) looksLikeV8Frame(fp uint64) bool {
	isTagged := func(address uint64) bool {
		word, _ := w.load(address)
		return word%8 == 1 && word>>32 != 0 && word>>48 == 0
	}
	return isTagged(fp-8) && isTagged(fp-16)
}
