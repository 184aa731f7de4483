package query

import "oprof/internal/sample"

// shareIn spells the share of the profile's samples whose
// stacks pass through some images.
func (p *Profile) shareIn(images []sample.Image) string {
	affected := map[sample.Image]bool{}
	for _, img := range images {
		affected[img] = true
	}
	chosen := make([]bool, len(p.Images))
	for id, img := range p.Images {
		chosen[id] = affected[img]
	}
	passes := make([]bool, len(p.Stacks))
	for id := 1; id < len(p.Stacks); id++ {
		frame := p.Sites[p.Leaf(sample.StackID(id))].Frame
		passes[id] = passes[p.Stacks[id].Parent] || frame.Kind != sample.Marker && chosen[frame.Image]
	}
	var part, total uint64
	for c := range p.Counts {
		total += c.Samples
		if passes[c.Stack] {
			part += c.Samples
		}
	}
	return percent(part, max(total, 1)) + " of samples"
}
