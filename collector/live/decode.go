package live

import (
	"cmp"

	"golang.org/x/sys/unix"

	"oprof/collector/bpf"
	"oprof/collector/perf"
	"oprof/collector/record"
	"oprof/collector/unwind"
	"oprof/internal/sample"
)

// bpfLayout is that of the samples that the BPF unwinder writes.
var bpfLayout = perf.Layout{Fields: unix.PERF_SAMPLE_RAW}

// decoder turns a PERF_RECORD_SAMPLE into a [record.Sample], in place as far as
// it can. Its fields are buffers that each sample uses anew.
type decoder struct {
	raw                    perf.Sample
	note                   bpf.CodeNote
	walked                 bpf.Sample
	sample                 record.Sample
	copy                   record.StackCopy
	user, kernel, pointers []uint64
}

// decode returns a *record.Sample or one of bpf's notes. It returns nil for a record
// that only prepares the next, and false for a malformed one.
func (d *decoder) decode(r *ring, rec perf.Record, unwinder *bpf.Unwinder) (decoded any, ok bool) {
	raw, s, st := &d.raw, &d.sample, r.stream
	fromBPF := r.bpfID != 0 && rec.EventID() == r.bpfID
	layout := st.layout
	if fromBPF {
		layout = bpfLayout
	} else {
		r.copies++
	}
	if !rec.Sample(layout, raw) {
		return nil, false
	}
	if fromBPF && bpf.DecodeNote(raw.Raw, &d.note) {
		return &d.note, true
	}
	if fromBPF {
		if note := bpf.DecodeV8Note(raw.Raw); note != nil {
			return note, true
		}
	}
	runtimeTID := r.runtimeTID
	r.runtimeTID = 0
	// Field by field: a literal of this size is built aside and then copied.
	*s = record.Sample{}
	s.PID, s.TID, s.CPU, s.Event = raw.PID, raw.TID, r.cpu, st.id
	s.Weight, s.Cgroup, s.Kernel = raw.Period, raw.Cgroup, raw.Kernel

	switch {
	case fromBPF:
		w := &d.walked
		if !bpf.Decode(raw.Raw, w) {
			return nil, false
		}
		if w.PrecedesCopy {
			r.uid = w.UID
			r.runtimeTID, r.runtime.Language, r.runtime.Cut = raw.TID, w.Runtime.Language, w.Runtime.Cut
			r.runtime.Frames = append(r.runtime.Frames[:0], w.Runtime.Frames...)
			return nil, true
		}
		s.Weight, s.Cgroup, s.Owner = w.Period, w.Cgroup, record.Owner{UID: w.UID, Known: true}
		w.Fill(s, &d.copy)
		if w.Rest != nil {
			r.copies += bpf.RestCopies
		}
	case st.unwinder == UnwindFP:
		s.User, s.Origin = d.intoCalls(raw.User), record.FramePointers
		if len(raw.Kernel)+len(raw.User) >= st.maxChain {
			s.Cut = sample.CutDepth
		} else if len(raw.User) > 0 {
			// Nothing shows that every function kept a frame pointer.
			s.Cut = sample.CutFramePointers
		}
	case raw.ABI != unix.PERF_SAMPLE_REGS_ABI_NONE:
		s.Copy = &d.copy
		d.copy.Regs, d.copy.Stack = unwind.Native.ParseRegs(raw.ABI, raw.Regs), raw.Stack
		d.copy.Regs.Chain = raw.User
		if runtimeTID != 0 && runtimeTID == raw.TID {
			s.Runtime, s.Owner = r.runtime, record.Owner{UID: r.uid, Known: true}
		}
		if r.bpfID != 0 {
			d.pointers = unwinder.Chain(d.pointers[:0], int(st.id), int(r.cpu), &d.copy.Regs)
			d.copy.Regs.Chain = d.pointers
		}
	case st.unwinder.NeedsTables() && len(raw.Kernel) == 1:
		// perf_get_regs_user gives no registers while the kernel's entry is saving them.
		s.Cut = sample.CutSwitching
	}
	s.Weight = cmp.Or(st.period, s.Weight)
	d.setLeaf(perf.Precise(&st.opened) > 0)
	return s, true
}

// setLeaf makes PERF_SAMPLE_IP the innermost frame, where the chain lacks it or
// a precise event knows better.
func (d *decoder) setLeaf(precise bool) {
	raw, s := &d.raw, &d.sample
	switch raw.Mode {
	case unix.PERF_RECORD_MISC_USER:
		if s.Copy == nil && len(s.User) == 0 {
			d.user = append(d.user[:0], raw.IP)
			s.User = d.user
		} else if precise {
			s.PreciseIP = raw.IP
		}
	case unix.PERF_RECORD_MISC_KERNEL:
		if len(s.Kernel) == 0 || precise {
			d.kernel = append(append(d.kernel[:0], raw.IP), s.Kernel[min(1, len(s.Kernel)):]...)
			s.Kernel = d.kernel
		}
	case unix.PERF_RECORD_MISC_GUEST_KERNEL, unix.PERF_RECORD_MISC_GUEST_USER:
		s.Guest = true
	}
}

// intoCalls moves the return addresses of a call chain into their calls.
func (d *decoder) intoCalls(chain []uint64) []uint64 {
	d.user = append(d.user[:0], chain...)
	for i := 1; i < len(d.user); i++ {
		d.user[i]--
	}
	return d.user
}
