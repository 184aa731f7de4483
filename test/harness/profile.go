package harness

import (
	"slices"
	"strconv"

	"github.com/google/pprof/profile"
)

// Stack returns the names of a sample's functions, innermost first, inlined
// ones included.
func Stack(s *profile.Sample) []string {
	var names []string
	for _, location := range s.Location {
		for _, line := range location.Line {
			names = append(names, line.Function.Name)
		}
	}
	return names
}

// Leaf returns the name of a sample's innermost function, if it has one.
func Leaf(s *profile.Sample) string {
	if len(s.Location) == 0 || len(s.Location[0].Line) == 0 {
		return ""
	}
	return s.Location[0].Line[0].Function.Name
}

// Label returns a sample's label as text, be it a string or a number.
func Label(s *profile.Sample, key string) string {
	if values := s.Label[key]; len(values) > 0 {
		return values[0]
	}
	if values := s.NumLabel[key]; len(values) > 0 {
		return strconv.FormatInt(values[0], 10)
	}
	return ""
}

// SumBy sums the samples under the key that each gives.
func SumBy(p *profile.Profile, key func(*profile.Sample) string) map[string]int64 {
	sums := map[string]int64{}
	for _, s := range p.Sample {
		sums[key(s)] += s.Value[0]
	}
	return sums
}

// ByLeaf sums the samples by innermost function.
func ByLeaf(p *profile.Profile) map[string]int64 { return SumBy(p, Leaf) }

// ByLabel sums the samples by the value of a label.
func ByLabel(p *profile.Profile, key string) map[string]int64 {
	return SumBy(p, func(s *profile.Sample) string { return Label(s, key) })
}

// Count sums the samples for which keep returns true.
func Count(p *profile.Profile, keep func(*profile.Sample) bool) int64 {
	var n int64
	for _, s := range p.Sample {
		if keep(s) {
			n += s.Value[0]
		}
	}
	return n
}

// Total sums all samples.
func Total(p *profile.Profile) int64 {
	return Count(p, func(*profile.Sample) bool { return true })
}

// Under sums the samples with a function anywhere in their stack.
func Under(p *profile.Profile, function string) int64 {
	return Count(p, func(s *profile.Sample) bool { return slices.Contains(Stack(s), function) })
}
