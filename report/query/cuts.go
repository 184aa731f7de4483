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
	// last is the outermost frame that a cut stack reached, if it has any. Where a
	// walk by frame pointers passed generated code, it is that code, which lost the callers.
	last sample.StackID
}

// stackEndings returns the ending of each of a batch's stacks.
func stackEndings(b *sample.Batch) []ending {
	nodes, frames := b.Numbered.Nodes, b.Numbered.Frames
	endings := make([]ending, len(nodes))
	for id := 1; id < len(nodes); id++ {
		e, frame := &endings[id], &frames[nodes[id].Frame]
		*e = endings[nodes[id].Parent]
		if frame.Kind == sample.Marker {
			e.cut = sample.Cut(frame.Offset)
		} else if e.cut != sample.Whole && e.last == sample.NoStack {
			e.last = sample.StackID(id)
		} else if e.cut == sample.CutFramePointers && frame.Kind == sample.JIT {
			e.last = sample.StackID(id)
		}
		e.user = e.user || frame.Kind != sample.Kernel
	}
	return endings
}

// cuts counts samples by how their stacks end. Those with no user context have
// no outermost frame to reach, and are left out.
type cuts struct {
	byReason [256]uint64
	bySite   map[cutSite]uint64
}

func (c *cuts) add(e ending, samples uint64) {
	if e.user {
		c.byReason[e.cut] += samples
	}
}

func (c *cuts) addBatch(b *sample.Batch) {
	type siteID struct {
		image sample.ImageID
		cut   sample.Cut
		event sample.EventID
		task  sample.TaskID // only for generated code
	}
	sites := map[siteID]uint64{}
	endings := stackEndings(b)
	for i := range b.Slices {
		for _, count := range b.Slices[i].Counts {
			if !b.Events[count.Event].HasCallers() {
				continue
			}
			e := endings[count.Stack]
			if e.cut == sample.CutFramePointers && b.Events[count.Event].Unwinder == sample.PerfChains {
				e = ending{user: true} // as whole as perf's chains can be; unwinderNotes has their caveat
			}
			c.add(e, count.Samples)
			if e.last == sample.NoStack {
				continue
			}
			switch last := b.Node(e.last).Frame; last.Kind {
			case sample.Native:
				sites[siteID{last.Image, e.cut, count.Event, 0}] += count.Samples
			case sample.JIT:
				sites[siteID{last.Image, e.cut, count.Event, count.Task}] += count.Samples
			}
		}
	}
	if c.bySite == nil {
		c.bySite = map[cutSite]uint64{}
	}
	for id, samples := range sites {
		site := cutSite{image: b.Images[id.image], cut: id.cut, unwinder: b.Events[id.event].Unwinder}
		if site.image.Kind == sample.JIT {
			site.image.Key = "" // each process has its own
			site.program = BaseName(Program(&b.Tasks[id.task]))
		}
		c.bySite[site] += samples
	}
}

func (c *cuts) note() []string {
	var total uint64
	var reasons []sample.Cut
	for cut, n := range c.byReason {
		total += n
		if n > 0 && sample.Cut(cut) != sample.Whole {
			reasons = append(reasons, sample.Cut(cut))
		}
	}
	whole := c.byReason[sample.Whole]
	if float64(whole) >= goodShare*float64(total) {
		return nil
	}
	slices.SortStableFunc(reasons, func(a, b sample.Cut) int { return cmp.Compare(c.byReason[b], c.byReason[a]) })
	var parts []string
	for i, cut := range reasons {
		if i > 0 && c.byReason[cut] < total/1000 {
			parts = append(parts, "other causes under 0.1% each")
			break
		}
		part := fmt.Sprintf("%s %s", cut, percent(c.byReason[cut], total))
		if cure := cutCures[cut]; cure != "" {
			part += " (" + cure + ")"
		}
		parts = append(parts, part)
	}
	note := fmt.Sprintf("only %s of stacks are whole; the rest lack their outer callers and end in a [cut] frame: %s",
		percent(whole, total), strings.Join(parts, ", "))
	if len(c.bySite) > 0 {
		site := costliest(c.bySite, compareCutSites)
		note += fmt.Sprintf("; the most were cut in %s (%s %s)", site, site.cut, percent(c.bySite[site], total))
		if cure := site.cure(); cure != "" {
			note += ": " + cure
		}
	}
	return []string{note}
}
