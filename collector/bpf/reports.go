package bpf

import (
	"encoding/binary"
	"unsafe"

	"github.com/cilium/ebpf/ringbuf"

	"oprof/collector/record"
)

// reportHeader is struct report in program/sweep_report.h.
type reportHeader struct {
	mark, flags                           uint32
	time, id, started                     uint64
	pid, tid                              int32
	uid, _                                uint32
	cgroup, ran, queued, sleeps, switches uint64
	since                                 uint64
	sign                                  record.WaitSign
	signs                                 [6]record.WaitSign
	counts                                [6]uint32
}

const (
	reportMark, sweepMark          = 0xffffff00, 0xffffff01
	reportEnded, reportProvisional = 1, 2
	reportSize                     = int(unsafe.Sizeof(reportHeader{}))
)

// reports reads the sweeper's ring.
type reports struct {
	ring *ringbuf.Reader
	// next has been taken from the ring; unread says that it is yet to be handed over.
	next   ringbuf.Record
	unread bool

	// Space that is used anew for each record.
	wait   record.Wait
	walked Sample
	copy   record.StackCopy
	note   CodeNote
}

// Filling reports whether the ring should be read soon.
func (r *reports) Filling() bool { return r.ring.AvailableBytes() > reportsSize/4 }

// Next returns the next record made up to a time, or nil: a *[record.Wait], a
// [record.Sweep] or a runtime's note. It is valid until the next call.
func (r *reports) Next(until uint64) (t uint64, report any) {
	order := binary.LittleEndian
	for r.unread || r.ring.AvailableBytes() > 0 && r.ring.ReadInto(&r.next) == nil {
		raw := r.next.RawSample
		r.unread = false
		if len(raw) < 24 || order.Uint32(raw) != reportMark && order.Uint32(raw) != sweepMark {
			if DecodeNote(raw, &r.note) {
				return until, &r.note
			}
			if note := DecodeV8Note(raw); note != nil {
				return until, note
			}
			continue
		}
		switch t := order.Uint64(raw[8:]); {
		case t > until:
			r.unread = true
			return 0, nil
		case order.Uint32(raw) == sweepMark:
			return t, record.Sweep{Begun: order.Uint64(raw[16:])}
		case len(raw) >= reportSize:
			return t, r.decode(raw)
		}
	}
	return 0, nil
}

func (r *reports) decode(raw []byte) *record.Wait {
	h, w := (*reportHeader)(unsafe.Pointer(&raw[0])), &r.wait
	*w = record.Wait{
		Sample: record.Sample{PID: h.pid, TID: h.tid, Cgroup: h.cgroup, Owner: record.Owner{UID: h.uid, Known: true}},
		Ended:  h.flags&reportEnded != 0, Provisional: h.flags&reportProvisional != 0,
		ID: h.id, Started: h.started, Ran: h.ran, Queued: h.queued, Sleeps: h.sleeps, Switches: h.switches,
		Sign: h.sign, Since: h.since, Seen: w.Seen[:0],
	}
	for i, n := range h.counts {
		if n > 0 {
			w.Seen = append(w.Seen, record.SignCount{Sign: h.signs[i], Count: n})
		}
	}
	const padding = 4
	if !Decode(raw[min(reportSize+padding, len(raw)):], &r.walked) {
		return w
	}
	r.walked.Fill(&w.Sample, &r.copy)
	w.HasStack = true
	if len(w.Kernel) > 0 {
		w.Kernel[0]-- // it is a return address like the rest
	}
	return w
}
