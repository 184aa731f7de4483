package symbolize

import (
	"oprof/internal/derive"
	"oprof/internal/ehframe"
	"oprof/internal/elffile"
)

// derivedRanges finds the functions outside the described ranges by reading their machine code.
func derivedRanges(image *elffile.File, described []ehframe.Range) []ehframe.Range {
	result, err := derive.Analyze(image, func(yield func(derive.Range) bool) {
		for _, r := range described {
			if !yield(derive.Range(r)) {
				return
			}
		}
	})
	if err != nil {
		return nil // the code of other processors is not read
	}
	ranges := make([]ehframe.Range, len(result.Functions))
	for i, r := range result.Functions {
		ranges[i] = ehframe.Range(r)
	}
	return ranges
}
