package live

import (
	"slices"

	"golang.org/x/sys/unix"

	"oprof/collector/bpf"
	"oprof/collector/perf"
	"oprof/collector/record"
	"oprof/internal/sample"
)

// ring holds the samples of one event on one CPU, or that CPU's side-band
// records. They are kept apart so that samples cannot crowd out the records
// that explain them.
type ring struct {
	*perf.Ring
	stream *stream // nil for side-band
	cpu    int32
	bpfID  uint64 // of the event through which the BPF unwinder writes, or 0

	// uid and runtime are for the next record, if that is a stack copy of the thread runtimeTID.
	runtime    record.Runtime
	runtimeTID int32
	uid        uint32

	samples, copies, throttles uint64 // records read
	lastPeriod                 uint64
	// overflowed says that the ring was nearly full: in this round for
	// side-band, and since the last reading of the event for samples.
	overflowed bool
	// lostInRecords sums PERF_RECORD_LOST, which comes only with the next record
	// that fits. lost is the greater of that and what PERF_FORMAT_LOST has shown.
	lostInRecords, lost uint64
	// dropped is the rest of PERF_FORMAT_LOST: losses while the ring had room.
	dropped uint64
}

func (r *ring) signsOfLife() uint64 { return r.samples + r.lost + r.throttles }

// nearlyFull reports whether a record may have found no room.
func (r *ring) nearlyFull() bool {
	largest := perf.MaxSideband
	if r.stream != nil {
		largest += 8*r.stream.maxChain + int(r.stream.opened.Sample_stack_user)
	}
	return r.Size()-r.Refresh() < largest
}

// raiseLost raises the ring's total of losses.
func (r *ring) raiseLost(total, t uint64, handle record.Handler) {
	if total <= r.lost {
		return
	}
	if r.stream == nil {
		handle(t, &record.Ledger{LostRecords: total - r.lost})
	} else {
		lose(r.stream.id, sample.LostRing, total-r.lost, t, handle)
	}
	r.lost = total
}

// rings reads all rings as one ordered stream.
type rings struct {
	all    []*ring
	bpf    *bpf.Unwinder // nil without one
	sweeps *sweeps       // likewise

	// Space that is used anew for each round or record.
	sideband, samples perf.Merge
	scratch           perf.Scratch
	clock             record.Clock
	decoder           decoder
}

// filling reports whether a ring has passed its watermark.
func (rs *rings) filling() bool {
	return slices.ContainsFunc(rs.all, func(r *ring) bool { return r.Refresh() >= r.Size()/4 })
}

// read hands over the records made up to now. It reports whether side-band
// records may have been lost since then.
//
// Whatever caused a record was written in full before that record's time was
// taken, so reading the clock before the rings' heads leaves no cause behind.
func (rs *rings) read(now uint64, handle record.Handler) (gap bool) {
	rs.sideband.Reset()
	rs.samples.Reset()
	for i, r := range rs.all {
		if r.stream == nil {
			r.overflowed = r.nearlyFull()
			rs.sideband.Add(r.Ring, i)
		} else {
			r.Refresh()
			rs.samples.Add(r.Ring, i)
		}
	}
	for {
		i, t, ok := rs.sideband.First(now)
		if !ok {
			break
		}
		rs.readSamples(t, now, handle)
		rs.readSideband(rs.all[i], t, now, handle)
		rs.sideband.Fix()
	}
	rs.readSamples(now, now, handle)

	for _, r := range rs.all {
		if r.nearlyFull() {
			r.overflowed = true
			gap = gap || r.stream == nil
		}
		r.Release()
		if r.bpfID != 0 {
			rs.bpf.CopiesDrained(int(r.stream.id), int(r.cpu), r.copies)
		}
	}
	return gap
}

func (rs *rings) readSideband(r *ring, t, now uint64, handle record.Handler) {
	switch rec := r.Next(&rs.scratch).Sideband().(type) {
	case nil:
	case perf.Lost:
		r.lostInRecords += rec.Records
		r.raiseLost(r.lostInRecords, t, handle)
	case perf.Fork:
		rs.sweeps.newThread()
		handle(t, rec)
	default:
		handle(t, rec)
	}
	if r.overflowed && r.Empty() {
		handle(t, record.Gap{Until: now})
	}
}

// readSamples reads the samples and the sweeps' reports up to a time. A report
// follows the samples that were taken before it.
func (rs *rings) readSamples(until, now uint64, handle record.Handler) {
	for rs.sweeps != nil {
		t, report := rs.sweeps.Next(until)
		if report == nil {
			break
		}
		if _, ofThread := report.(*record.Wait); ofThread {
			rs.readSampleRings(t, now, handle)
		}
		handle(t, report)
	}
	rs.readSampleRings(until, now, handle)
}

// readSampleRings reads the sample rings up to a time, one after another.
func (rs *rings) readSampleRings(until, now uint64, handle record.Handler) {
	for {
		i, t, ok := rs.samples.First(until)
		if !ok {
			return
		}
		for r := rs.all[i]; t <= until; t = r.Peek() {
			rs.readSample(r, t, now, handle)
			if r.Empty() {
				break
			}
		}
		rs.samples.Fix()
	}
}

func (rs *rings) readSample(r *ring, t, now uint64, handle record.Handler) {
	rec := r.Next(&rs.scratch)
	if rec == nil {
		lose(r.stream.id, sample.LostCorrupt, 1, now, handle)
		return
	}
	switch rec.Type() {
	case unix.PERF_RECORD_SAMPLE:
		decoded, ok := rs.decoder.decode(r, rec, rs.bpf)
		if s, isSample := decoded.(*record.Sample); isSample {
			r.samples++
			r.lastPeriod = s.Weight
		} else if !ok {
			r.samples++
			lose(r.stream.id, sample.LostCorrupt, 1, now, handle)
		}
		if decoded != nil {
			handle(t, decoded)
		}
	case unix.PERF_RECORD_THROTTLE:
		r.throttles++
		handle(t, &record.Ledger{Event: r.stream.id, Throttled: 1})
	case unix.PERF_RECORD_LOST_SAMPLES: // by the hardware, not the ring
		lost, _ := rec.Sideband().(perf.Lost)
		lose(r.stream.id, sample.LostRing, lost.Records, t, handle)
	case unix.PERF_RECORD_LOST:
		lost, _ := rec.Sideband().(perf.Lost)
		r.lostInRecords += lost.Records
		r.runtimeTID = 0
		r.raiseLost(rs.samplesAmong(r, r.lostInRecords), t, handle)
	}
}

// samplesAmong returns how many of the records that a ring has lost were samples.
func (rs *rings) samplesAmong(r *ring, lost uint64) uint64 {
	if r.bpfID == 0 {
		return lost
	}
	return lost - min(lost, rs.bpf.ExtrasLost(int(r.stream.id), int(r.cpu)))
}
