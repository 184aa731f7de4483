package collector

import (
	"cmp"
	"time"

	"golang.org/x/sys/unix"

	"oprof/collector/bpf"
	"oprof/collector/internal/clock"
	"oprof/collector/perf"
	"oprof/collector/unwind"
	"oprof/internal/sample"
)

// feed is one ring: the samples of one event on one CPU, or that CPU's
// side-band records.
type feed struct {
	*perf.Ring
	stream *stream // nil for side-band
	cpu    int32
	walked uint64 // the ID of the event through which the BPF unwinder writes

	samples, copies uint64 // records read
	lastPeriod      uint64
	throttled       bool
	// overflowed says that the ring was nearly full: at this drain for
	// side-band, and since the last reading of the event for samples.
	overflowed bool
	// The kernel tells of losses twice: in records, late, and with the
	// event's count. These are both running totals, and the greater.
	lostInRecords, lost uint64
	// dropped is the rest of the event's own tally: losses while the ring had room.
	dropped uint64
}

// nearlyFull reports whether a record may have found no room.
func (f *feed) nearlyFull() bool {
	largest := perf.MaxSideband
	if f.stream != nil {
		largest += 8*f.stream.maxChain + int(f.stream.opened.Sample_stack_user)
	}
	return f.Size()-f.Refresh() < largest
}

// noteLost raises the feed's total of losses.
func (p *pipeline) noteLost(f *feed, at, total uint64) {
	if total <= f.lost {
		return
	}
	if f.stream == nil {
		p.tally.at(at).Ledgers[0].LostRecords += total - f.lost
	} else {
		p.tally.lose(at, f.stream.id, sample.LostRing, total-f.lost)
	}
	f.lost = total
}

// drain reads the records made up to now.
//
// Whatever caused a record was written in full before that record's time was
// taken, so reading the clock before the rings' heads leaves no cause behind.
// Samples need no order among themselves, only against side-band records.
func (p *pipeline) drain(feeds []*feed, now func() uint64) {
	answers := p.workers.collect()
	p.advance(now())

	p.sideband.Reset()
	p.samples.Reset()
	for i, f := range feeds {
		if f.stream == nil {
			f.overflowed = f.nearlyFull()
			p.sideband.Add(f.Ring, i)
		} else {
			f.Refresh()
			p.samples.Add(f.Ring, i)
		}
	}
	for {
		i, at, ok := p.sideband.First(p.now)
		if !ok {
			break
		}
		p.readSamples(feeds, at)
		p.readSideband(feeds[i], at)
		p.sideband.Fix()
	}
	p.readSamples(feeds, p.now)

	overflowed := false
	for _, f := range feeds {
		if f.nearlyFull() {
			f.overflowed, overflowed = true, overflowed || f.stream == nil
		}
		f.Release()
		if f.walked != 0 {
			p.tables.kernel.CopiesDrained(int(f.stream.id), int(f.cpu), f.copies)
		}
	}
	if overflowed {
		p.doubt(now())
	}

	// Answers are applied last: a snapshot must not run ahead of the records.
	for _, apply := range answers {
		if apply != nil {
			apply()
		}
	}
	p.retryHeld()
	p.publish()
	p.tidy()
	p.workers.dispatch(p.now, len(p.held) > 0 || p.flushing || p.newCode)
}

// advance moves the pipeline's time on, and marks the seconds passed as observed.
func (p *pipeline) advance(now uint64) {
	const second, longestPause = uint64(time.Second), uint64(time.Minute)
	p.tally.wallOffset = clock.WallOffset()
	if now-p.now < longestPause {
		for t := p.now + second; t < now; t += second {
			p.tally.at(t)
		}
	}
	p.tally.at(now)
	p.now = now
}

func (p *pipeline) readSideband(f *feed, at uint64) {
	switch r := f.Next(&p.scratch).Sideband().(type) {
	case perf.Lost:
		f.lostInRecords += r.Records
		p.noteLost(f, at, f.lostInRecords)
	case perf.Cgroup:
		p.cgroups.created(r)
	case perf.Ksymbol:
		p.kernel.generated(p, r)
	case perf.Mmap:
		p.processes.Apply(at, r)
		if r.PID > 0 {
			program := p.processes.Program(r.PID)
			if r.Inode != 0 {
				p.mapping[program] = at
			}
			p.republish(program)
		}
	default:
		p.processes.Apply(at, r)
	}
	if f.overflowed && f.Empty() {
		p.doubt(p.now)
	}
}

// readSamples reads the sample rings up to a time.
func (p *pipeline) readSamples(feeds []*feed, until uint64) {
	for {
		i, at, ok := p.samples.First(until)
		if !ok {
			return
		}
		for f := feeds[i]; at <= until; at = f.Peek() {
			p.readSample(f, at)
			if f.Empty() {
				break
			}
		}
		p.samples.Fix()
	}
}

func (p *pipeline) readSample(f *feed, at uint64) {
	switch record := f.Next(&p.scratch); {
	case record == nil:
		p.tally.lose(p.now, f.stream.id, sample.LostCorrupt, 1)
	case record.Type() == unix.PERF_RECORD_SAMPLE:
		f.samples++
		o := &p.current
		if !p.decode(f, record, o) {
			p.tally.lose(p.now, f.stream.id, sample.LostCorrupt, 1)
			return
		}
		f.lastPeriod = o.weight
		o.second = p.tally.at(o.time)
		o.second.Ledgers[o.event].Taken++
		if !p.settle(o) {
			p.hold(o)
		}
	case record.Type() == unix.PERF_RECORD_THROTTLE:
		f.throttled = true
		p.tally.at(at).Ledgers[f.stream.id].Throttled++
	default:
		if r, ok := record.Sideband().(perf.Lost); ok {
			if record.Type() == unix.PERF_RECORD_LOST_SAMPLES { // by the hardware, not the ring
				p.tally.lose(at, f.stream.id, sample.LostRing, r.Records)
				return
			}
			f.lostInRecords += r.Records
			p.noteLost(f, at, f.lostInRecords)
		}
	}
}

var walkedLayout = perf.Layout{Fields: unix.PERF_SAMPLE_RAW}

// decode fills o from a sample record. Its addresses point into the record or
// into p.chain.
func (p *pipeline) decode(f *feed, record perf.Record, o *observation) bool {
	s, st := &p.decoded, f.stream
	walked := f.walked != 0 && record.EventID() == f.walked
	layout := st.layout
	if walked {
		layout = walkedLayout
	}
	if !record.Sample(layout, s) {
		return false
	}
	thread := p.threadOf(s.PID, s.TID)
	// Field by field: a literal of this size is built aside and then copied.
	*o = observation{}
	o.time, o.weight, o.cgroup, o.cpu, o.event = s.Time, s.Period, s.Cgroup, f.cpu, st.id
	o.thread, o.space, o.doubted = thread, thread.Program.Space, thread.Program.Doubtful
	o.kernel, o.generation = s.Kernel, currentGeneration
	inUser := s.Mode == unix.PERF_RECORD_MISC_USER
	switch {
	case walked:
		w := &p.tables.walked
		if !bpf.Decode(s.Raw, w) {
			return false
		}
		o.weight, o.cgroup, o.cut = w.Period, w.Cgroup, w.Cut
		o.generation = cmp.Or(w.Generation, currentGeneration)
		o.kernel, o.user = w.Kernel, w.User
	case st.unwinder == UnwindFP:
		o.user, o.chained = p.lookupAddresses(s.User), true
		if len(s.Kernel)+len(s.User) >= st.maxChain {
			o.cut = sample.CutDepth
		}
	case s.ABI != unix.PERF_SAMPLE_REGS_ABI_NONE:
		o.regs, o.stack, o.unwalked = unwind.Native.ParseRegs(s.ABI, s.Regs), s.Stack, true
		if o.regs.Chain = s.User; f.walked != 0 {
			p.frameChain = p.tables.kernel.Chain(p.frameChain[:0], int(st.id), int(f.cpu), &o.regs)
			o.regs.Chain = p.frameChain
		}
	}
	if !walked {
		f.copies++
	}
	if st.period != 0 {
		o.weight = st.period
	}

	// A precise event's address is earlier than the one in its registers.
	switch {
	case inUser && (o.unwalked || len(o.user) > 0):
		if st.precise {
			o.leaf = s.IP
		}
	case inUser:
		p.chain = append(p.chain[:0], s.IP)
		o.user = p.chain
	case s.Mode != unix.PERF_RECORD_MISC_KERNEL: // a guest or the hypervisor
	case len(o.kernel) == 0 || st.precise:
		p.kernelChain = append(append(p.kernelChain[:0], s.IP), o.kernel[min(1, len(o.kernel)):]...)
		o.kernel = p.kernelChain
	}
	return true
}

// lookupAddresses moves the return addresses in a chain into their calls.
func (p *pipeline) lookupAddresses(chain []uint64) []uint64 {
	p.chain = append(p.chain[:0], chain...)
	callers := p.chain[min(1, len(chain)):]
	for i := range callers {
		callers[i]--
	}
	return p.chain
}
