package collector

import (
	"oprof/collector/internal/process"
	"oprof/collector/unwind"
	"oprof/internal/sample"
)

// stackOf returns o's stack in the batch, or false if o must wait for a file.
func (p *pipeline) stackOf(o *observation) (sample.StackID, bool) {
	if len(o.kernel) > 0 {
		if !p.kernel.ready(p, o) {
			return 0, false
		}
		if o.thread.Program.PID <= 0 || p.kernel.inTransit(o) {
			o.user, o.stack, o.unwalked, o.cut = nil, nil, false, sample.Whole
		}
	}
	if o.unwalked && !p.walk(o) {
		return 0, false
	}
	if o.leaf != 0 && len(o.user) > 0 {
		o.user[0] = o.leaf // user is in our own buffer here, never in the ring
	}

	slot := p.stacks.slot(o)
	if p.stacks.holds(slot, o) {
		return slot.stack, true
	}
	p.frames = p.frames[:0]
	if !p.kernel.appendFrames(p, o) {
		return 0, false
	}
	cut, lasting, ok := p.appendUserFrames(o)
	if !ok {
		return 0, false
	}
	if limit := max(p.depth, 1); len(p.frames) > limit {
		p.frames, cut = p.frames[:limit], sample.CutDepth
	}
	if len(p.frames) == 0 {
		p.frames = append(p.frames, p.unknownFrame(0))
	}
	if cut != sample.Whole && p.depth > 0 {
		p.frames = append(p.frames, cut.Frame())
	}
	stack := p.tally.Stack(p.frames)
	if lasting && !o.urgent {
		p.stacks.put(slot, o, stack)
	}
	return stack, true
}

func (p *pipeline) unknownFrame(address uint64) sample.Frame {
	return sample.Frame{Offset: address, Image: p.tally.Image(sample.Image{Path: sample.UnknownPath})}
}

// mappingAt returns the mapping that held address when o was taken, or nil.
func mappingAt(o *observation, address uint64) *process.Mapping {
	if m := o.space.Find(address); m != nil && m.Time <= o.time {
		return m
	}
	return nil
}

// appendUserFrames turns o's user addresses into frames. lasting says that the
// same addresses will give the same frames at a later time.
func (p *pipeline) appendUserFrames(o *observation) (cut sample.Cut, lasting, ok bool) {
	cut, lasting, ok = o.cut, true, true
	var (
		m *process.Mapping
		f *file
	)
	for i, address := range o.user {
		if m == nil || address < m.Start || address >= m.End {
			if m, f = mappingAt(o, address), nil; m == nil {
				if i == 0 {
					if o.thread == p.nobody {
						address = 0
					}
					p.frames = append(p.frames, p.unknownFrame(address))
				}
				if o.chained && address+1 == 0 { // a chain's proper end
					return sample.Whole, lasting, ok
				}
				return sample.CutNoMapping, lasting && o.space.Find(address) == nil, ok
			}
			if m.Backing != process.Anonymous {
				var ready bool
				f, ready = p.fileAt(o, m)
				ok = ok && ready // go on, so that all files are asked for at once
			}
		}
		switch {
		case !ok:
		case f == nil || f.isJIT():
			var frame sample.Frame
			frame, ok = p.jits.frame(p, o, address)
			p.frames, lasting = append(p.frames, frame), false
		default:
			verified := f.verified(m, o.time)
			lasting = lasting && (verified || f.code == nil)
			p.frames = append(p.frames, sample.Frame{Offset: address - m.Start + m.Offset, Image: p.imageOf(f, verified)})
		}
		if m.Replaced > o.generation {
			return sample.CutStale, lasting, ok // the callers were found with the old code's table
		}
	}
	return cut, lasting, ok
}

// walk unwinds o's stack copy, or returns false if a table is still to come.
func (p *pipeline) walk(o *observation) bool {
	p.tables.walking = walking{p, o}
	user, cut, ok := unwind.Walk(p.chain[:0], o.regs, o.stack, &p.tables.walking, p.depth)
	if !ok {
		return false
	}
	p.chain = user
	o.user, o.cut, o.stack, o.unwalked = user, cut, nil, false
	p.offerToKernel(o.thread.Program)
	return true
}

// walking shows the unwinder the address space of one sample.
type walking struct {
	*pipeline
	o *observation
}

func (w *walking) Code(pc uint64) (*unwind.Table, uint64, unwind.CodeKind) {
	m := mappingAt(w.o, pc)
	if m == nil {
		return nil, 0, unwind.Unmapped
	}
	if m.Backing == process.Anonymous {
		return nil, 0, unwind.Anonymous
	}
	switch f, ready := w.fileAt(w.o, m); {
	case !ready:
		return nil, 0, unwind.Pending
	case f.isJIT():
		return nil, 0, unwind.Anonymous
	case !f.verified(m, w.o.time) || f.code.table == nil:
		return nil, 0, unwind.Untabled
	default:
		return f.code.table, pc - m.Start + m.Offset, unwind.Tabled
	}
}
