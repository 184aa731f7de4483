package query

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"oprof/internal/sample"
)

// ending says how a stack ends.
type ending struct {
	cut  sample.Cut
	user bool // it has a frame outside the kernel, or a marker
}

// stackEndings returns the ending of each of a batch's stacks.
func stackEndings(b *sample.Batch) []ending {
	endings := make([]ending, len(b.Stacks))
	for id := 1; id < len(b.Stacks); id++ {
		node := &b.Stacks[id]
		e := endings[node.Parent]
		if node.Frame.Kind == sample.Marker {
			e.cut = sample.Cut(node.Frame.Offset)
		}
		e.user = e.user || node.Frame.Kind != sample.Kernel
		endings[id] = e
	}
	return endings
}

// cuts counts samples by how their stacks end. Those with no user context have
// no outermost frame to reach, and are left out.
type cuts [256]uint64

func (c *cuts) add(e ending, samples uint64) {
	if e.user {
		c[e.cut] += samples
	}
}

func (c *cuts) addBatch(b *sample.Batch) {
	endings := stackEndings(b)
	for i := range b.Slices {
		for _, count := range b.Slices[i].Counts {
			if b.Events[count.Event].Unwinder != "none" {
				c.add(endings[count.Stack], count.Samples)
			}
		}
	}
}

var cutCures = map[sample.Cut]string{
	sample.CutDepth:  "raise --callgraph",
	sample.CutCopy:   "the eBPF unwinder, which needs root, has no such limit",
	sample.CutBudget: "sample less often",
}

func (c *cuts) note() []string {
	var total uint64
	var reasons []sample.Cut
	for cut, n := range c {
		total += n
		if n > 0 && sample.Cut(cut) != sample.Whole {
			reasons = append(reasons, sample.Cut(cut))
		}
	}
	if float64(c[sample.Whole]) >= goodShare*float64(total) {
		return nil
	}
	slices.SortStableFunc(reasons, func(a, b sample.Cut) int { return cmp.Compare(c[b], c[a]) })
	var parts []string
	for _, cut := range reasons {
		part := fmt.Sprintf("%s %s", cut, percent(c[cut], total))
		if cure := cutCures[cut]; cure != "" {
			part += " (" + cure + ")"
		}
		parts = append(parts, part)
	}
	return []string{fmt.Sprintf("only %s of stacks are whole; "+
		"the rest lack their outer callers and end in a [cut] frame: %s",
		percent(c[sample.Whole], total), strings.Join(parts, ", "))}
}
