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
	failure    error
}

// rangeOf returns the bounds of the function at an address, by its unwind data.
func (c *code) rangeOf(address uint64) (ehframe.Range, bool) {
	if !c.rangesRead && c.image != nil {
		c.rangesRead = true
		var err error
		if c.ranges, err = ehframe.Ranges(c.image.File); err != nil {
			c.failure = fmt.Errorf("unwind data: %w", err)
		}
	}
	i := sort.Search(len(c.ranges), func(i int) bool { return c.ranges[i].Start > address }) - 1
	if i < 0 {
		return ehframe.Range{}, false
	}
	return c.ranges[i], address < c.ranges[i].End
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
