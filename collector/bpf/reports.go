package bpf

import (
	"encoding/binary"
	"runtime"
	"unsafe"

	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"oprof/collector/record"
	"oprof/collector/unwind"
)

// reportHeader is struct report in program/sweep.c.
type reportHeader struct {
	mark, flags                           uint32
	time, id, started                     uint64
	pid, tid                              int32
	cgroup, ran, queued, sleeps, switches uint64
	sign                                  record.WaitSign
	signs                                 [6]record.WaitSign
	counts                                [6]uint32
	copySize, recordSize                  uint32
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
	regs   []byte
}

// Filling reports whether the ring should be read soon.
func (r *reports) Filling() bool { return r.ring.AvailableBytes() > reportsSize/4 }

// Read hands over the *[record.Wait] and [record.Sweep] records made up to a time.
// The notes of runtimes, which come between them, go to note undecoded.
func (r *reports) Read(until uint64, handle record.Handler, note func(raw []byte)) {
	order := binary.LittleEndian
	for r.unread || r.ring.AvailableBytes() > 0 && r.ring.ReadInto(&r.next) == nil {
		raw := r.next.RawSample
		r.unread = false
		if len(raw) < 24 || order.Uint32(raw) != reportMark && order.Uint32(raw) != sweepMark {
			note(raw)
			continue
		}
		switch t := order.Uint64(raw[8:]); {
		case t > until:
			r.unread = true
			return
		case order.Uint32(raw) == sweepMark:
			handle(t, record.Sweep{Begun: order.Uint64(raw[16:])})
		case len(raw) >= reportSize:
			handle(t, r.decode(raw))
		}
	}
}

func (r *reports) decode(raw []byte) *record.Wait {
	h, w := (*reportHeader)(unsafe.Pointer(&raw[0])), &r.wait
	*w = record.Wait{
		Sample: record.Sample{PID: h.pid, TID: h.tid, Cgroup: h.cgroup},
		Ended:  h.flags&reportEnded != 0, Provisional: h.flags&reportProvisional != 0,
		ID: h.id, Started: h.started, Ran: h.ran, Queued: h.queued, Sleeps: h.sleeps, Switches: h.switches,
		Sign: h.sign, Seen: w.Seen[:0],
	}
	for i, n := range h.counts {
		if n > 0 {
			w.Seen = append(w.Seen, record.SignCount{Sign: h.signs[i], Count: n})
		}
	}
	const padding = 4
	stack := raw[min(reportSize+padding, len(raw)):]
	if int(h.recordSize) > len(stack) || !Decode(stack[:h.recordSize], &r.walked) {
		return w
	}
	walked := &r.walked
	w.HasStack, w.Kernel, w.Runtime = true, walked.Kernel, walked.Runtime
	if len(w.Kernel) > 0 {
		w.Kernel[0]-- // it is a return address like the rest
	}
	if walked.PrecedesCopy {
		r.decodeCopy(stack[h.recordSize:])
		w.Copy = &r.copy
		return w
	}
	w.User, w.Origin, w.Cut, w.Serial = walked.User, record.BPF, walked.Cut, walked.Generation
	w.LacksTable = walked.LacksTable
	return w
}

// ptRegsX86 lists the words of x86-64's pt_regs in the order of a perf sample.
var ptRegsX86 = []int{10, 5, 11, 12, 13, 14, 4, 19, 16, 9, 8, 7, 6, 3, 2, 1, 0}

// decodeCopy reads pt_regs and the stack after them.
func (r *reports) decodeCopy(raw []byte) {
	words, narrow := 34, false
	if runtime.GOARCH == "amd64" {
		words, narrow = 21, raw[8*17] == 0x23
		r.regs = r.regs[:0]
		for _, word := range ptRegsX86 {
			r.regs = append(r.regs, raw[8*word:][:8]...)
		}
	} else {
		r.regs, narrow = raw, raw[8*33]&0x10 != 0
	}
	abi := uint64(unix.PERF_SAMPLE_REGS_ABI_64)
	if narrow {
		abi = unix.PERF_SAMPLE_REGS_ABI_32
	}
	r.copy = record.StackCopy{Regs: unwind.Native.ParseRegs(abi, r.regs), Stack: raw[8*words:]}
}
