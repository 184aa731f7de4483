package query

import (
	"slices"
	"strings"

	"oprof/internal/sample"
)

// splitFunctions is splitList for the names of functions, whose commas within brackets are their own.
func splitFunctions(list string) []string {
	var escaped strings.Builder
	depth := 0
	for i, c := range []byte(list) {
		switch {
		case c == '(' || c == '<' || c == '[':
			depth++
		case c == ')' || c == '>' || c == ']':
			depth = max(depth-1, 0)
		case c == ',' && depth > 0 && list[i-1] != '\\':
			escaped.WriteByte('\\')
		}
		escaped.WriteByte(c)
	}
	return splitList(escaped.String())
}

// namedAsStored is [Reader.Named] for a batch that must not change.
func (rd *Reader) namedAsStored(b *sample.Batch) *Profile {
	defer rd.FoldWarnings()()
	p := newProfile(b, 0)
	p.nameSites(rd.Name)
	return p
}

// filterFunctions keeps the counts that have a selected function on their stack, inlined or not.
func (rd *Reader) filterFunctions(s *Selection, b *sample.Batch) {
	p := rd.namedAsStored(b)
	wanted := map[string]bool{}
	matches := func(line sample.Line) bool {
		match, known := wanted[line.Function]
		if !known {
			match = Wanted(&line, s.Functions, nil)
			wanted[line.Function] = match
		}
		return match
	}
	bySite := make([]bool, len(p.Sites))
	for i := range p.Sites {
		bySite[i] = slices.ContainsFunc(p.Sites[i].Lines, matches)
	}
	byStack := make([]bool, len(p.Stacks))
	for id := 1; id < len(p.Stacks); id++ {
		byStack[id] = byStack[p.Stacks[id].Parent] || bySite[p.Leaf(sample.StackID(id))]
	}
	keepCounts(b, func(c *sample.Count) bool { return byStack[c.Stack] })
}

// similarFunctions returns the sampled functions whose names hold one of the selected,
// in any case, with their samples.
func (rd *Reader) similarFunctions(sel Selection) (map[string]uint64, error) {
	var texts []string
	for _, pattern := range sel.Functions {
		texts = append(texts, strings.ToLower(strings.Trim(pattern, "*")))
	}
	samples := map[string]uint64{}
	q := sel.plan(0)
	sel.Functions = nil
	_, err := rd.scanSelected(&sel, q, func(b *sample.Batch) error {
		p := rd.namedAsStored(b)
		under := make([]uint64, len(p.Stacks))
		for c := range p.Counts {
			under[c.Stack] += c.Samples
		}
		bySite := make([]uint64, len(p.Sites))
		for id := len(p.Stacks) - 1; id > 0; id-- {
			under[p.Stacks[id].Parent] += under[id]
			bySite[p.Leaf(sample.StackID(id))] += under[id]
		}
		for site, n := range bySite {
			for _, line := range p.Sites[site].Lines {
				name := strings.ToLower(line.Function)
				if n > 0 && slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(name, text) }) {
					samples[ShortName(line.Function)] += n
				}
			}
		}
		return nil
	})
	return samples, err
}
