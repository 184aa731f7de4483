package files

import (
	"math"

	"oprof/collector/machine"
)

// history says which content a file held when.
//
// An inode can be overwritten in place, and the collector looks at it only after
// a sample was taken. A content therefore names a sample only if the file is
// known to have held it both when it was mapped and when it was sampled, or to
// have been written in between and then left alone.
type history struct {
	// previous serves the samples that were taken before the last change, and are
	// read from the rings after it.
	current, previous version
}

type version struct {
	content *Content // nil if the file was never read, or is no ELF file
	// The file held content from written until at least confirmed.
	written, confirmed uint64
	// settled is when it certainly did: written is a time stamp, and those lag.
	settled uint64
	// until is the time from which it may have held something else.
	until uint64
}

const forever = math.MaxUint64

// at returns the version for a sample at time t in a mapping made at mapped, or
// an empty one. lasting says that later samples will get the same answer, until the
// history changes.
func (h *history) at(mapped, t uint64) (v version, lasting bool) {
	switch {
	case h.current.holds(mapped, t):
		return h.current, h.current.until == forever
	case h.previous.holds(mapped, t):
		return h.previous, false
	}
	return version{}, h.current.content == nil
}

func (v *version) holds(mapped, t uint64) bool {
	return v.content != nil && mapped <= v.confirmed && t < v.until &&
		(v.written <= mapped || v.written+machine.FileTick <= t)
}

// modified notes that the file was written to at some time after clean.
func (h *history) modified(clean uint64) { h.current.until = min(h.current.until, clean) }

// unchanged notes that the file's stamp was still the same at time t.
func (h *history) unchanged(t uint64) { h.current.confirmed, h.current.until = t, forever }

// changed notes that at some time from t to seen the file held c, last written at the given time.
func (h *history) changed(c *Content, written, t, seen uint64) {
	// A stamp from the future, after a clock step or from a file server, is no later than now.
	written = min(written, seen)
	h.previous = h.current
	h.previous.until = written - min(written, machine.FileTick)
	h.current = version{content: c, written: written, confirmed: t, until: forever}
	if written != 0 { // since boot
		h.current.settled = min(written+machine.FileTick, seen)
	}
}
