package perfdata

import (
	"cmp"
	"math/bits"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/collector/record"
	"oprof/internal/sample"
)

// defaultMaxStack is the default of kernel.perf_event_max_stack.
const defaultMaxStack = 127

// decoder turns a PERF_RECORD_SAMPLE of any layout into the resolver's samples.
type decoder struct {
	events map[uint64]*event
	apply  func(rec any)
	// counted holds each counter's last reading.
	counted map[counter]uint64

	// Buffers that each sample uses anew.
	raw          perf.Sample
	sample       record.Sample
	copy         record.StackCopy
	user, kernel []uint64
	regs         []byte
}

// counter is an event on one CPU, and if it is inherited, in one thread.
type counter struct {
	id  uint64
	tid int32
}

func (d *decoder) decode(rec entry) {
	e, raw := rec.event, &d.raw
	if !e.sampled || !rec.AnySample(&e.layout, raw) {
		return // the file has changed since the survey
	}
	if !e.has(unix.PERF_SAMPLE_READ) || e.layout.ReadFormat&unix.PERF_FORMAT_ID == 0 {
		if !e.has(unix.PERF_SAMPLE_PERIOD) {
			raw.Period = e.attr.Sample
		}
		d.emit(e, e.id, raw.Period)
		return
	}
	// As in perf's own reports, each counter that has moved gets a sample of that weight.
	e.layout.Counters(raw, func(id, value uint64) {
		member, key := d.events[id], counter{id: id}
		if e.attr.Bits&unix.PerfBitInherit != 0 {
			key.tid = raw.TID
		}
		if last := d.counted[key]; member != nil && member.sampled && value > last {
			d.counted[key] = value
			d.emit(e, member.id, value-last)
		}
	})
}

// emit applies the sample in hand, which event e took, as one of another event.
func (d *decoder) emit(e *event, id sample.EventID, weight uint64) {
	raw, s := &d.raw, &d.sample
	*s = record.Sample{}
	s.PID, s.TID, s.CPU, s.Event, s.Weight, s.Cgroup = raw.PID, raw.TID, max(raw.CPU, sample.Dropped), id, weight, raw.Cgroup
	if raw.Mode == unix.PERF_RECORD_MISC_GUEST_KERNEL || raw.Mode == unix.PERF_RECORD_MISC_GUEST_USER {
		s.Guest = true
	} else {
		d.setStacks(e)
	}
	d.apply(s)
}

// setStacks makes PERF_SAMPLE_IP the innermost frame, and adds whatever leads to its callers.
func (d *decoder) setStacks(e *event) {
	raw, s := &d.raw, &d.sample
	inUser := raw.Mode == unix.PERF_RECORD_MISC_USER
	if raw.Mode == unix.PERF_RECORD_MISC_KERNEL {
		d.kernel = append(append(d.kernel[:0], raw.IP), raw.Kernel[min(1, len(raw.Kernel)):]...)
		s.Kernel = d.kernel
	}
	if e.arch != nil && raw.ABI != unix.PERF_SAMPLE_REGS_ABI_NONE {
		d.copy = record.StackCopy{Regs: e.arch.ParseRegs(raw.ABI, d.generalRegisters(e)), Stack: raw.Stack}
		d.copy.Regs.Chain = raw.User
		s.Copy = &d.copy
		if inUser && raw.IP != d.copy.Regs.PC {
			s.PreciseIP = raw.IP
		}
		return
	}

	d.user = append(d.user[:0], raw.User...)
	for i := 1; i < len(d.user); i++ {
		d.user[i]-- // from the return address into the call
	}
	if inUser {
		d.user = append(d.user[:0], raw.IP)[:max(1, len(d.user))]
	}
	s.User, s.Origin = d.user, record.FramePointers
	switch {
	case len(raw.Kernel)+len(raw.User) >= int(cmp.Or(e.attr.Sample_max_stack, defaultMaxStack)):
		s.Cut = sample.CutDepth
	case len(s.User) > 0 && e.has(unix.PERF_SAMPLE_CALLCHAIN):
		s.Cut = sample.CutFramePointers // nothing shows that every function kept one
	}
}

// generalRegisters picks from a sample's registers those that the unwinder takes.
func (d *decoder) generalRegisters(e *event) []byte {
	d.regs = d.regs[:0]
	for mask, at := e.layout.RegsMask, 0; mask != 0; mask, at = mask&(mask-1), at+8 {
		if e.arch.RegsMask>>bits.TrailingZeros64(mask)&1 != 0 {
			d.regs = append(d.regs, d.raw.Regs[at:at+8]...)
		}
	}
	return d.regs
}
