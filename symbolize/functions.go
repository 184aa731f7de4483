package symbolize

import (
	"fmt"
	"sort"

	"oprof/internal/ehframe"
	"oprof/internal/sample"
	"oprof/symbolize/internal/symtab"
)

// code knows where an image's functions are.
type code struct {
	image *opened // nil if only a debug file is left
	names *nameTable

	ranges     []ehframe.Range
	rangesRead bool
	// derived has the functions that no unwind data describes.
	derived     []ehframe.Range
	derivedRead bool
	failure     error
}

// rangeOf returns the bounds of the function at an address, by its unwind data
// or else by its machine code. Failing both, it gives the last described function before.
func (c *code) rangeOf(address uint64) (ehframe.Range, bool) {
	if !c.rangesRead && c.image != nil {
		c.rangesRead = true
		var err error
		c.ranges, err = ehframe.Ranges(c.image.File)
		if err != nil {
			c.failure = fmt.Errorf("unwind data: %w", err)
		}
	}
	r, inside := lastRangeFrom(c.ranges, address)
	if inside || c.image == nil {
		return r, inside
	}
	if !c.derivedRead {
		c.derivedRead = true
		c.derived = derivedRanges(c.image.File, c.ranges)
	}
	if derived, inside := lastRangeFrom(c.derived, address); inside {
		return derived, true
	}
	return r, false
}

// lastRangeFrom returns the last range that starts at or before an address, and whether it holds it.
func lastRangeFrom(ranges []ehframe.Range, address uint64) (ehframe.Range, bool) {
	i := sort.Search(len(ranges), func(i int) bool { return ranges[i].Start > address }) - 1
	if i < 0 {
		return ehframe.Range{}, false
	}
	return ranges[i], address < ranges[i].End
}

func (c *code) nameRanges(frames []*frame, image string) {
	var last ehframe.Range
	var name string
	for _, fr := range frames {
		if r, ok := c.rangeOf(fr.Address); ok {
			if r != last {
				last, name = r, rangeName(image, r.Start)
			}
			fr.Entry, fr.Lines = r.Start, []sample.Line{{Function: name}}
		}
	}
}

// reaches says whether a label, which has no size, may name an address.
func (c *code) reaches(label symtab.Symbol, address uint64) bool {
	r, inside := c.rangeOf(address)
	if inside {
		return r.Start <= label.Start
	}
	return c.image != nil && !label.Exported && r.End <= label.Start
}
