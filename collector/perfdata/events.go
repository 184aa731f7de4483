package perfdata

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/collector/unwind"
	"oprof/internal/sample"
)

const minAttrSize = unix.PERF_ATTR_SIZE_VER0

// event is one of the recording's events.
type event struct {
	attr   unix.PerfEventAttr
	layout perf.Layout
	name   string // as perf spells it; empty if the file does not say
	// trailer is the words of struct sample_id, which ends each side-band record.
	trailer int

	sampled bool           // it has samples, or was meant to have some
	id      sample.EventID // if it is sampled
	// arch is set if its stack copies can be unwound.
	arch *unwind.Arch
}

// The fields of struct sample_id that come after the time, and those before it.
const (
	afterTrailerTime = unix.PERF_SAMPLE_ID | unix.PERF_SAMPLE_STREAM_ID | unix.PERF_SAMPLE_CPU | unix.PERF_SAMPLE_IDENTIFIER
	trailerFields    = unix.PERF_SAMPLE_TID | unix.PERF_SAMPLE_TIME | afterTrailerTime
	// beforeSampleTime is the fields of a sample that precede its time.
	beforeSampleTime = unix.PERF_SAMPLE_IDENTIFIER | unix.PERF_SAMPLE_IP | unix.PERF_SAMPLE_TID
)

// addEvent adds a struct perf_event_attr of any version, with the IDs that it was opened under.
func (r *recording) addEvent(attr, ids []byte) error {
	if len(r.events) == maxEvents || len(r.byID)+len(ids)/8 > maxIDs {
		return fmt.Errorf("it has more than %d events or %d IDs of events, which are the limits", maxEvents, maxIDs)
	}
	e := &event{}
	padded := make([]byte, binary.Size(e.attr))
	copy(padded, attr)
	_, _ = binary.Decode(padded, binary.LittleEndian, &e.attr) // the sizes are equal
	e.layout = perf.LayoutOf(&e.attr)
	if e.attr.Bits&unix.PerfBitSampleIDAll != 0 {
		e.trailer = e.layout.Words(trailerFields)
	}
	for ; len(ids) >= 8; ids = ids[8:] {
		r.byID[binary.LittleEndian.Uint64(ids)] = e
	}
	r.events = append(r.events, e)
	return nil
}

func (e *event) has(field uint64) bool { return e.layout.Fields&field != 0 }

// eventOf returns the event that wrote one of the kernel's records, or nil. perf
// sees to it that all events have their ID in one place.
func (r *recording) eventOf(rec perf.Record) *event {
	if len(r.events) == 0 {
		return nil
	}
	first, isSample := r.events[0], rec.Type() == unix.PERF_RECORD_SAMPLE
	var at int
	switch {
	case len(r.events) == 1, !first.has(unix.PERF_SAMPLE_IDENTIFIER | unix.PERF_SAMPLE_ID), !isSample && first.trailer == 0:
		return first
	case first.has(unix.PERF_SAMPLE_IDENTIFIER) && isSample:
		at = 1
	case first.has(unix.PERF_SAMPLE_IDENTIFIER):
		at = len(rec) - 1
	case isSample:
		at = 1 + first.layout.Words(beforeSampleTime|unix.PERF_SAMPLE_TIME|unix.PERF_SAMPLE_ADDR)
	default:
		at = len(rec) - first.layout.Words(afterTrailerTime)
	}
	switch {
	case at < 1 || at >= len(rec):
		return nil
	case !isSample && r.byID[rec[at]] == nil: // perf made it up
		return first
	}
	return r.byID[rec[at]]
}

// timeOf returns the time in one of the event's records, if it has one.
func (e *event) timeOf(rec perf.Record) (t uint64, ok bool) {
	at := 1 + e.layout.Words(beforeSampleTime)
	if rec.Type() != unix.PERF_RECORD_SAMPLE {
		at = len(rec) - 1 - e.layout.Words(afterTrailerTime)
		if e.trailer == 0 {
			return 0, false
		}
	}
	// The samples of --off-cpu have times at the end of the scale.
	if !e.has(unix.PERF_SAMPLE_TIME) || at < 1 || at >= len(rec) || rec[at] >= maxTime {
		return 0, false
	}
	return rec[at], true
}

func (e *event) isSoftware(config uint64) bool {
	return e.attr.Type == unix.PERF_TYPE_SOFTWARE && e.attr.Config == config
}

// genericNames holds the names of the kernel's generic events, by type and config.
var genericNames = map[uint32][]string{
	unix.PERF_TYPE_HARDWARE: {
		"cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses", "bus-cycles",
		"stalled-cycles-frontend", "stalled-cycles-backend", "ref-cycles",
	},
	unix.PERF_TYPE_SOFTWARE: {
		"cpu-clock", "task-clock", "page-faults", "context-switches", "cpu-migrations", "minor-faults", "major-faults",
		"alignment-faults", "emulation-faults", "dummy", "bpf-output", "cgroup-switches",
	},
}

// shortName returns the event's name with no modifier but u or k, as oprof's own events have it.
func (e *event) shortName() string {
	name := e.name
	if at := strings.LastIndexAny(name, ":/"); at > 0 && strings.Trim(name[at+1:], "ukhpPGHSDIWebR") == "" {
		name = strings.TrimSuffix(name[:at+1], ":")
	}
	if generic := genericNames[e.attr.Type]; name == "" && e.attr.Config < uint64(len(generic)) {
		name = generic[e.attr.Config]
	} else if name == "" {
		name = fmt.Sprintf("type%d-config%#x", e.attr.Type, e.attr.Config)
	}
	switch e.attr.Bits & (unix.PerfBitExcludeKernel | unix.PerfBitExcludeUser) {
	case unix.PerfBitExcludeKernel:
		name += ":u"
	case unix.PerfBitExcludeUser:
		name += ":k"
	}
	return name
}

// describe returns the event as the store keeps it, under a name that none of the others has.
func (e *event) describe(others []sample.Event) sample.Event {
	d := sample.Event{Name: e.shortName(), Description: "recorded by perf", Unit: "count", Precise: perf.Precise(&e.attr)}
	if slices.ContainsFunc(others, func(o sample.Event) bool { return o.Name == d.Name }) {
		d.Name += fmt.Sprintf("#%d", len(others)+1)
	}
	if e.isSoftware(unix.PERF_COUNT_SW_CPU_CLOCK) || e.isSoftware(unix.PERF_COUNT_SW_TASK_CLOCK) {
		d.Measure, d.Unit = sample.CPUTime, sample.Nanoseconds
	}
	switch {
	case e.has(unix.PERF_SAMPLE_READ): // its weights are whatever was counted between samples
	case e.attr.Bits&unix.PerfBitFreq != 0:
		d.Frequency = e.attr.Sample
	default:
		d.Period = e.attr.Sample
	}
	switch {
	case e.arch != nil:
		d.Unwinder = sample.PerfCopies
	case e.has(unix.PERF_SAMPLE_CALLCHAIN):
		d.Unwinder = sample.PerfChains
	default:
		d.Unwinder = sample.PerfLeaves
	}
	return d
}
