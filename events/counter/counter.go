// Package counter counts events on threads or CPUs, and corrects the counts for
// the time that an event had to share its hardware counter.
package counter

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/events/spec"
)

// Any stands for every thread or every CPU.
const Any = -1

// Target is what to count.
type Target struct {
	Threads []int // nil: the whole machine; 0 is the calling thread
	CPUs    []int // nil: every online CPU
	PerCPU  bool  // keep the CPUs of Threads apart
	Inherit bool  // follow the threads and processes that Threads create
	AtExec  bool  // Threads begin to count when they exec, not at Enable
}

// Place is where a part of a count arose. Either field may be [Any].
type Place struct{ Thread, CPU int }

// Value is a count over some stretch of time.
type Value struct {
	perf.Reading
	// Estimate is Count, scaled up if the event ran for only part of the time.
	Estimate uint64
}

// Add returns the sum of two values.
func (v Value) Add(other Value) Value {
	return Value{v.Reading.Add(other.Reading), v.Estimate + other.Estimate}
}

// Share returns the part of the time in which the event had a counter.
func (v Value) Share() float64 {
	if v.Running >= v.Enabled {
		return 1
	}
	return float64(v.Running) / float64(v.Enabled)
}

// Total is one event's count.
type Total struct {
	Value
	Event    *spec.Event
	ByPlace  map[Place]Value
	UserOnly bool // the kernel was left out for want of privilege
}

// Set is a number of open counters.
type Set struct {
	target  Target
	totals  []Total
	cells   []map[Place]*cell // for each of totals
	leaders []int             // what Enable starts
	fds     []int
}

// cell is the counters of one event at one place: one for each PMU.
type cell struct {
	counters []*counter
	// clock runs whenever the thread is on the cell's CPU. The kernel's own
	// enabled time goes on while the thread is on the others.
	clock *counter
	exact bool // time spent not running is no sign of multiplexing
}

type counter struct {
	fd   int
	last perf.Reading
}

func (c *counter) advance() (perf.Reading, error) {
	now, err := perf.Read(c.fd)
	if err != nil {
		return now, err
	}
	delta := now.Sub(c.last)
	c.last = now
	return delta, nil
}

// Open opens the events, disabled. Those of a PMU that knows nothing of tasks
// count for the whole machine, whatever the target.
func Open(groups []spec.Group, target Target) (*Set, error) {
	online, err := perf.OnlineCPUs()
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(target.CPUs, func(cpu int) bool { return !slices.Contains(online, cpu) }) {
		return nil, fmt.Errorf("not all of CPUs %s are online; these are: %s", perf.FormatCPUList(target.CPUs), perf.FormatCPUList(online))
	}
	if target.CPUs == nil {
		target.CPUs = online
	} else {
		target.PerCPU = true
	}
	s := &Set{target: target}
	for _, group := range groups {
		if err := s.openGroup(group); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

// openGroup opens a copy of the group on each PMU of its hardware events.
func (s *Set) openGroup(group spec.Group) error {
	first := len(s.totals)
	anchor := group[0]
	for _, e := range slices.Backward(group) {
		if e.Kind == spec.Core || e.Kind == spec.Other {
			anchor = e
		}
	}
	for _, e := range group {
		s.totals, s.cells = append(s.totals, Total{Event: e}), append(s.cells, map[Place]*cell{})
	}
	failure := fmt.Errorf("event %s: its PMU serves none of CPUs %s", anchor.Name, perf.FormatCPUList(s.target.CPUs))
	for _, lane := range anchor.Sources {
		for _, place := range s.places(lane) {
			// A thread may end before its turn comes.
			if err := s.openAt(place, lane, anchor, first); errors.Is(err, unix.ESRCH) {
				failure = err
			} else if err != nil {
				return err
			}
		}
	}
	if len(s.cells[first]) == 0 {
		return failure
	}
	return nil
}

func (s *Set) places(lane spec.Source) []Place {
	threads := s.target.Threads
	cpus := slices.DeleteFunc(slices.Clone(s.target.CPUs), func(cpu int) bool {
		return lane.PMU.CPUs != nil && !slices.Contains(lane.PMU.CPUs, cpu)
	})
	switch {
	case lane.PMU.Shared && lane.PMU.Present():
		threads, cpus = []int{Any}, lane.PMU.CPUs
	case threads == nil:
		threads = []int{Any}
	case !s.target.PerCPU:
		cpus = []int{Any}
	}
	var places []Place
	for _, thread := range threads {
		for _, cpu := range cpus {
			places = append(places, Place{thread, cpu})
		}
	}
	return places
}

// openAt opens the events from totals[first] on as one group.
func (s *Set) openAt(place Place, lane spec.Source, anchor *spec.Event, first int) error {
	leader := -1
	for i := first; i < len(s.totals); i++ {
		e := s.totals[i].Event
		match := slices.IndexFunc(e.Sources, func(source spec.Source) bool { return source.PMU.Name == lane.PMU.Name })
		if match < 0 && (len(e.Sources) > 1 || e.Kind == anchor.Kind && e.Kind == spec.Core) {
			return fmt.Errorf("%s and %s are on different PMUs, and cannot be in one group", anchor.Name, e.Name)
		}
		asked := e.Sources[max(match, 0)].Attr
		attr := s.counting(asked, place, leader)
		fd, err := e.Open(&attr, place.Thread, place.CPU, leader)
		if err != nil {
			return err
		}
		s.keep(fd, &attr)
		if leader < 0 {
			leader = fd
		}
		s.totals[i].UserOnly = s.totals[i].UserOnly || attr.Bits&^asked.Bits&unix.PerfBitExcludeKernel != 0
		if s.cells[i][place] == nil {
			if s.cells[i][place], err = s.newCell(place, anchor); err != nil {
				return err
			}
		}
		c := s.cells[i][place]
		c.counters = append(c.counters, &counter{fd: fd})
	}
	return nil
}

func (s *Set) newCell(place Place, anchor *spec.Event) (*cell, error) {
	switch {
	case place.Thread == Any:
		return &cell{}, nil
	case place.CPU == Any:
		return &cell{exact: anchor.OnSomeCores()}, nil
	case anchor.Kind != spec.Core:
		return &cell{exact: true}, nil
	}
	attr := s.counting(unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Bits: spec.UserOnly}, place, -1)
	fd, err := perf.Open(&attr, place.Thread, place.CPU, -1)
	if err != nil {
		return nil, perf.Explain(err)
	}
	s.keep(fd, &attr)
	return &cell{clock: &counter{fd: fd}}, nil
}

// counting turns a source's attr into a counter's.
func (s *Set) counting(attr unix.PerfEventAttr, place Place, leader int) unix.PerfEventAttr {
	attr.Read_format = perf.TimedFormat
	perf.SetPrecise(&attr, 0) // Precision is about samples, and x86 refuses it without them.
	if leader < 0 {
		attr.Bits |= unix.PerfBitDisabled
	} else {
		attr.Bits &^= unix.PerfBitPinned // Only a leader can be.
	}
	if place.Thread != Any && s.target.Inherit {
		attr.Bits |= unix.PerfBitInherit
	}
	if place.Thread != Any && s.target.AtExec && leader < 0 {
		attr.Bits |= unix.PerfBitEnableOnExec
	}
	return attr
}

func (s *Set) keep(fd int, attr *unix.PerfEventAttr) {
	s.fds = append(s.fds, fd)
	if attr.Bits&(unix.PerfBitDisabled|unix.PerfBitEnableOnExec) == unix.PerfBitDisabled {
		s.leaders = append(s.leaders, fd)
	}
}

// Enable starts the counters that do not wait for an exec.
func (s *Set) Enable() error { return s.control(unix.PERF_EVENT_IOC_ENABLE) }

// Disable stops the counters that Enable starts.
func (s *Set) Disable() error { return s.control(unix.PERF_EVENT_IOC_DISABLE) }

func (s *Set) control(request uint) error {
	for _, fd := range s.leaders {
		if err := unix.IoctlSetInt(fd, request, 0); err != nil {
			return os.NewSyscallError("ioctl on a counter", err)
		}
	}
	return nil
}

// Read returns each event's count since the last Read, in the order given to Open.
func (s *Set) Read() ([]Total, error) {
	totals := slices.Clone(s.totals)
	for i := range totals {
		t := &totals[i]
		t.ByPlace = make(map[Place]Value, len(s.cells[i]))
		for place, c := range s.cells[i] {
			value, err := c.read(place)
			if err != nil {
				return nil, fmt.Errorf("event %s: %w", t.Event.Name, err)
			}
			t.ByPlace[place], t.Value = value, t.Add(value)
		}
	}
	return totals, nil
}

func (c *cell) read(place Place) (Value, error) {
	var readings []perf.Reading
	for _, counter := range c.counters {
		r, err := counter.advance()
		if err != nil {
			return Value{}, err
		}
		readings = append(readings, r)
	}
	if c.clock != nil {
		onCPU, err := c.clock.advance()
		if err != nil {
			return Value{}, err
		}
		readings[0].Enabled = onCPU.Running
	}
	return combine(readings, place.Thread != Any, c.exact), nil
}

// combine adds up the readings of one place. The PMUs of a machine count side
// by side, each for itself. Those of a thread take turns as it moves between
// kinds of core, and together should cover its time.
func combine(readings []perf.Reading, thread, exact bool) Value {
	var sum Value
	var longest uint64
	for _, r := range readings {
		sum, longest = sum.Add(Value{r, r.Scaled()}), max(longest, r.Enabled)
	}
	if thread {
		if sum.Enabled = max(longest, sum.Running); exact {
			sum.Enabled = sum.Running
		}
		sum.Estimate = sum.Scaled()
	}
	return sum
}

// Close frees the counters.
func (s *Set) Close() {
	for _, fd := range s.fds {
		unix.Close(fd)
	}
	s.fds, s.leaders = nil, nil
}
