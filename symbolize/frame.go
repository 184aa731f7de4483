package symbolize

import (
	"path"
	"strconv"

	"oprof/internal/sample"
	"oprof/symbolize/internal/symtab"
)

// frame is an offset and the best name for it so far.
type frame struct {
	offset uint64
	sample.Name

	// The functions in the symbol table that hold the frame, and that the
	// instruction there calls. Each is nil if there is none or it is not known.
	function, target *function
	// called is what DWARF says that the source calls there.
	called string
}

// function is a symbol, and whether its aliases are other functions.
type function struct {
	symtab.Symbol
	shared  bool
	exports []string // if it is shared
}

// rangeName is the name of a function of which only the bounds are known.
func rangeName(image string, entry uint64) string {
	return path.Base(image) + "+0x" + strconv.FormatUint(entry, 16)
}

// filter returns the frames that pass a test, in a new slice.
func filter(frames []*frame, keep func(*frame) bool) []*frame {
	var kept []*frame
	for _, fr := range frames {
		if keep(fr) {
			kept = append(kept, fr)
		}
	}
	return kept
}

// below returns the frames whose names are worse than q.
func below(q sample.Quality, frames []*frame) []*frame {
	return filter(frames, func(fr *frame) bool { return fr.Quality() < q })
}

func addressesOf(frames []*frame) []uint64 {
	addresses := make([]uint64, len(frames))
	for i, fr := range frames {
		addresses[i] = fr.Address
	}
	return addresses
}
