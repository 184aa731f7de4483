// Package part encodes a stretch of profile that stands alone: a host's
// dictionaries, and slices of counts that refer to them. Each flush of the
// daemon is one part; sealing merges many into one. docs/internals/store.md describes
// the values and their columns.
package part

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"oprof/internal/sample"
)

// The values of a part. Blocks of counts are named by blockName.
const (
	headValue     = "head"
	programsValue = "programs"
	threadsValue  = "threads"
	stacksValue   = "stacks"
	namesValue    = "names"
	totalsValue   = "totals"
	slicesValue   = "slices"

	threadSumsValue = "threadsums"
)

func blockName(n int) string { return fmt.Sprintf("counts%06d", n) }

// MaxTime bounds the start, either side of the epoch, and the width of a
// slice, in seconds. It keeps sums of them from overflowing.
const MaxTime = 1 << 40

// Extent is what a part covers. It is kept in the record's key, so that parts
// outside a window are passed over unread.
type Extent struct {
	First, Last uint64 // the positions of its slices in the order of commits
	Start, End  int64  // Unix seconds
	Width       int64  // of its widest slice
}

const keyPrefix = "p"

// Key returns the key of the part's record. Keys sort by position.
func (e Extent) Key() string {
	key := []byte(keyPrefix)
	for _, v := range []uint64{e.First, e.Last, uint64(e.Start), uint64(e.End), uint64(e.Width)} {
		key = binary.BigEndian.AppendUint64(key, v)
	}
	return string(key)
}

// ParseKey reverses [Extent.Key]. It fails for records that are not parts.
func ParseKey(key string) (Extent, bool) {
	const fields = 5
	if len(key) != len(keyPrefix)+8*fields || key[:len(keyPrefix)] != keyPrefix {
		return Extent{}, false
	}
	field := func(i int) uint64 { return binary.BigEndian.Uint64([]byte(key[len(keyPrefix)+8*i:][:8])) }
	return Extent{field(0), field(1), int64(field(2)), int64(field(3)), int64(field(4))}, true
}

// Slice is a slice as it is stored.
type Slice struct {
	sample.Slice
	// Position orders slices by commit. A rolled-up slice has the position of
	// the last one that went into it.
	Position uint64
	// Seconds is in how many of the slice's seconds any event was sampled.
	Seconds int64
}

// Head is what a listing needs to know of a part.
type Head struct {
	Host   sample.Host
	Events []sample.Event
	// Booted is when the machine booted, in Unix seconds, by the wall clock as
	// it stood at the commit. It changes when the clock is stepped.
	Booted              int64
	Samples, Idle, Lost uint64 // without waiting
	// Unnamed marks a part that was rewritten with nothing to name it, as by a
	// repair, so that it is sealed again.
	Unnamed bool
	// SummaryWidth is that of the periods of the part's summaries, in seconds, or 0 if it has none.
	SummaryWidth int64
	// HasWaits says that the summaries include [Waits].
	HasWaits bool
}

const (
	headFigures = iota
	headHost
	headEvents
	headUnnamed      // absent unless true
	headMeasures     // by event; absent from what the first release wrote
	headKernelDenied // likewise
	headMachineID    // absent if unknown
	headPprof        // by event; absent if none has it
	headSummaryWidth // absent without summaries
	headHasWaits     // absent unless true
	headColumns
)

func (h *Head) columns() []column {
	cols := make([]column, headColumns)
	c := &cols[headFigures]
	c.int(h.Booted)
	for _, v := range []uint64{h.Samples, h.Idle, h.Lost} {
		c.uint(v)
	}
	c = &cols[headHost]
	for _, s := range []string{h.Host.Name, h.Host.Arch, h.Host.Kernel, h.Host.BootID, h.Host.CPUModel} {
		c.string(s)
	}
	c.uint(math.Float64bits(h.Host.MHz))
	c.int(int64(h.Host.CPUs))
	c = &cols[headEvents]
	for _, e := range h.Events {
		for _, s := range []string{e.Name, e.Description, e.Unit, e.Unwinder} {
			c.string(s)
		}
		for _, v := range []uint64{e.UnitMask, e.Period, e.Frequency, uint64(e.Precise)} {
			c.uint(v)
		}
		c.bool(e.Counted)
		cols[headMeasures].uint(uint64(e.Measure))
		cols[headKernelDenied].bool(e.KernelDenied)
	}
	if slices.ContainsFunc(h.Events, func(e sample.Event) bool { return e.Pprof != "" }) {
		for _, e := range h.Events {
			cols[headPprof].string(e.Pprof)
		}
	}
	if h.Host.MachineID != "" {
		cols[headMachineID].string(h.Host.MachineID)
	}
	if h.SummaryWidth != 0 {
		cols[headSummaryWidth].int(h.SummaryWidth)
	}
	if h.HasWaits {
		cols[headHasWaits].bool(true)
	}
	if h.Unnamed {
		cols[headUnnamed].bool(true)
	}
	return cols
}

// MaxEvents is the most events in one part.
const MaxEvents = math.MaxUint16

func (h *Head) decode(cols []cursor) bool {
	c := &cols[headFigures]
	h.Booted, h.Samples, h.Idle, h.Lost = c.int(), c.uint(), c.uint(), c.uint()
	h.Unnamed, h.HasWaits = cols[headUnnamed].more(), cols[headHasWaits].more()
	if cols[headSummaryWidth].more() {
		h.SummaryWidth = max(cols[headSummaryWidth].int(), 0)
	}
	c = &cols[headHost]
	h.Host = sample.Host{
		Name: c.string(), Arch: c.string(), Kernel: c.string(), BootID: c.string(), CPUModel: c.string(),
		MHz: math.Float64frombits(c.uint()), CPUs: int(c.int()),
	}
	if cols[headMachineID].more() {
		h.Host.MachineID = cols[headMachineID].string()
	}
	for cols[headEvents].more() {
		if len(h.Events) == MaxEvents {
			return false
		}
		h.Events = append(h.Events, decodeEvent(cols))
	}
	return true
}

func decodeEvent(cols []cursor) sample.Event {
	c := &cols[headEvents]
	e := sample.Event{
		Name: c.string(), Description: c.string(), Unit: c.string(), Unwinder: c.string(),
		UnitMask: c.uint(), Period: c.uint(), Frequency: c.uint(), Precise: uint8(c.uint()), Counted: c.uint() != 0,
	}
	if cols[headMeasures].more() {
		e.Measure = sample.Measure(cols[headMeasures].uint())
	} else if e.Unit == sample.Nanoseconds {
		e.Measure = sample.CPUTime // the first release measured no other kind of time
	}
	if cols[headKernelDenied].more() {
		e.KernelDenied = cols[headKernelDenied].uint() != 0
	}
	if cols[headPprof].more() {
		e.Pprof = cols[headPprof].string()
	}
	return e
}

// Values gives a part's values by name.
type Values interface {
	Get(name string) ([]byte, error)
}

// Reader decodes a part, each table when it is first needed. Indexes in what
// it returns have been checked against the tables that they refer to.
type Reader struct {
	Extent
	Head
	// Tasks starts with the programs: tasks without PID, TID or start time.
	// LoadThreads appends the threads.
	Tasks    []sample.Task
	Programs int
	// Images is set by LoadStacks.
	Images []sample.Image
	// Timed is set by Blocks. Without it, the ledgers lack their Sampled.
	Timed bool

	values   Values
	prefix   Summary // empty for the part itself
	frames   []sample.Frame
	nodes    []sample.NumberedNode // by stack; Frame is an index into frames, plus one
	threads  []thread
	treeSize int // 0 before LoadStacks, and kept by DropStacks
	ranks    *ranks
	rows     rows           // scratch space for one group of counts
	counts   []sample.Count // and for one slice
}

// Open reads the head of a part.
func Open(extent Extent, values Values) (*Reader, error) {
	r := &Reader{Extent: extent, values: values}
	return r, r.decode(headValue, headColumns, r.Head.decode)
}

// decode hands the first n columns of a value to parse.
func (r *Reader) decode(name string, n int, parse func([]cursor) bool, unread ...int) error {
	name = string(r.prefix) + name
	value, err := r.values.Get(name)
	if err != nil {
		return err
	}
	cols, err := unpack(value, n, unread...)
	if err != nil || !parse(cols) || slices.ContainsFunc(cols, func(c cursor) bool { return c.bad }) {
		return fmt.Errorf("value %q is malformed", name)
	}
	return nil
}
