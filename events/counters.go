package events

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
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

// Scope is where a part of a count arose. Either field may be [Any].
type Scope struct{ Thread, CPU int }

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
	Event    Event
	ByScope  map[Scope]Value
	UserOnly bool // the kernel was left out for want of privilege
}

// Counters is a number of open counters.
type Counters struct {
	target  Target
	totals  []Total
	cells   []map[Scope]*cell // for each of totals
	leaders []int             // what Enable starts
	fds     []int
}

// cell is the counters of one event at one scope: one for each PMU.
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

// OpenCounters opens the events, disabled. Those of a PMU that knows nothing of tasks
// count for the whole machine, whatever the target.
func OpenCounters(groups []Group, target Target) (*Counters, error) {
	online, err := perf.OnlineCPUs()
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(target.CPUs, func(cpu int) bool { return !slices.Contains(online, cpu) }) {
		return nil, fmt.Errorf("not all of CPUs %s are online; these are: %s",
			perf.FormatCPUList(target.CPUs), perf.FormatCPUList(online))
	}
	if target.CPUs == nil {
		target.CPUs = online
	} else {
		target.PerCPU = true
	}
	s := &Counters{target: target}
	for _, group := range groups {
		if err := s.openGroup(group); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

// openGroup opens a copy of the group on each PMU of its hardware events.
func (s *Counters) openGroup(group Group) error {
	first := len(s.totals)
	main := group[0] // the first hardware event, if there is one
	for _, e := range slices.Backward(group) {
		if e.Kind == Core || e.Kind == Other {
			main = e
		}
	}
	for _, e := range group {
		s.totals = append(s.totals, Total{Event: e})
		s.cells = append(s.cells, map[Scope]*cell{})
	}
	failure := fmt.Errorf("event %s: its PMU serves none of CPUs %s", main.Name, perf.FormatCPUList(s.target.CPUs))
	for _, source := range main.Sources {
		for _, scope := range s.scopes(source) {
			// A thread may end before its turn comes.
			if err := s.openAt(scope, source, main, first); errors.Is(err, unix.ESRCH) {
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

func (s *Counters) scopes(source Source) []Scope {
	threads := s.target.Threads
	cpus := slices.DeleteFunc(slices.Clone(s.target.CPUs), func(cpu int) bool {
		return source.CPUs != nil && !slices.Contains(source.CPUs, cpu)
	})
	switch {
	case source.pmu.Shared && source.pmu.Present():
		threads, cpus = []int{Any}, source.CPUs
	case threads == nil:
		threads = []int{Any}
	case !s.target.PerCPU:
		cpus = []int{Any}
	}
	var scopes []Scope
	for _, thread := range threads {
		for _, cpu := range cpus {
			scopes = append(scopes, Scope{thread, cpu})
		}
	}
	return scopes
}

// openAt opens the events from totals[first] on as one group.
func (s *Counters) openAt(scope Scope, source Source, main Event, first int) error {
	leader := -1
	for i := first; i < len(s.totals); i++ {
		e := s.totals[i].Event
		match := slices.IndexFunc(e.Sources, func(own Source) bool { return own.PMU == source.PMU })
		if match < 0 && (len(e.Sources) > 1 || e.Kind == main.Kind && e.Kind == Core) {
			return fmt.Errorf("%s and %s are on different PMUs, and cannot be in one group", main.Name, e.Name)
		}
		asked := e.Sources[max(match, 0)].Attr
		attr := s.counting(asked, scope, leader)
		fd, err := e.open(&attr, scope.Thread, scope.CPU, leader)
		if err != nil {
			return err
		}
		s.keep(fd, &attr)
		if leader < 0 {
			leader = fd
		}
		s.totals[i].UserOnly = s.totals[i].UserOnly || attr.Bits&^asked.Bits&unix.PerfBitExcludeKernel != 0
		if s.cells[i][scope] == nil {
			if s.cells[i][scope], err = s.newCell(scope, main); err != nil {
				return err
			}
		}
		c := s.cells[i][scope]
		c.counters = append(c.counters, &counter{fd: fd})
	}
	return nil
}

func (s *Counters) newCell(scope Scope, main Event) (*cell, error) {
	switch {
	case scope.Thread == Any:
		return &cell{}, nil
	case scope.CPU == Any:
		return &cell{exact: main.onSomeCores()}, nil
	case main.Kind != Core:
		return &cell{exact: true}, nil
	}
	dummy := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Bits: excludeKernel}
	attr := s.counting(dummy, scope, -1)
	fd, err := perf.Open(&attr, scope.Thread, scope.CPU, -1)
	if err != nil {
		return nil, perf.Explain(err)
	}
	s.keep(fd, &attr)
	return &cell{clock: &counter{fd: fd}}, nil
}

// counting turns a source's attr into a counter's.
func (s *Counters) counting(attr unix.PerfEventAttr, scope Scope, leader int) unix.PerfEventAttr {
	attr.Read_format = perf.TimedFormat
	perf.SetPrecise(&attr, 0) // Precision is about samples, and x86 refuses it without them.
	if leader < 0 {
		attr.Bits |= unix.PerfBitDisabled
	} else {
		attr.Bits &^= unix.PerfBitPinned // Only a leader can be.
	}
	if scope.Thread != Any && s.target.Inherit {
		attr.Bits |= unix.PerfBitInherit
	}
	if scope.Thread != Any && s.target.AtExec && leader < 0 {
		attr.Bits |= unix.PerfBitEnableOnExec
	}
	return attr
}

func (s *Counters) keep(fd int, attr *unix.PerfEventAttr) {
	s.fds = append(s.fds, fd)
	if attr.Bits&(unix.PerfBitDisabled|unix.PerfBitEnableOnExec) == unix.PerfBitDisabled {
		s.leaders = append(s.leaders, fd)
	}
}

// Enable starts the counters that do not wait for an exec.
func (s *Counters) Enable() error { return s.control(unix.PERF_EVENT_IOC_ENABLE) }

// Disable stops the counters that Enable starts.
func (s *Counters) Disable() error { return s.control(unix.PERF_EVENT_IOC_DISABLE) }

func (s *Counters) control(request uint) error {
	for _, fd := range s.leaders {
		if err := unix.IoctlSetInt(fd, request, 0); err != nil {
			return os.NewSyscallError("ioctl on a counter", err)
		}
	}
	return nil
}

// Read returns each event's count since the last Read, in the order given to OpenCounters.
func (s *Counters) Read() ([]Total, error) {
	totals := slices.Clone(s.totals)
	for i := range totals {
		t := &totals[i]
		t.ByScope = make(map[Scope]Value, len(s.cells[i]))
		for scope, c := range s.cells[i] {
			value, err := c.read(scope)
			if err != nil {
				return nil, fmt.Errorf("event %s: %w", t.Event.Name, err)
			}
			t.ByScope[scope] = value
			t.Value = t.Add(value)
		}
	}
	return totals, nil
}

func (c *cell) read(scope Scope) (Value, error) {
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
	return combine(readings, scope.Thread != Any, c.exact), nil
}

// combine adds up the readings of one scope. The PMUs of a machine count side
// by side, each for itself. Those of a thread take turns as it moves between
// kinds of core, and together should cover its time.
func combine(readings []perf.Reading, thread, exact bool) Value {
	var sum Value
	var longest uint64
	for _, r := range readings {
		sum = sum.Add(Value{r, r.Scaled()})
		longest = max(longest, r.Enabled)
	}
	if thread {
		sum.Enabled = max(longest, sum.Running)
		if exact {
			sum.Enabled = sum.Running
		}
		sum.Estimate = sum.Scaled()
	}
	return sum
}

// Close frees the counters.
func (s *Counters) Close() {
	for _, fd := range s.fds {
		unix.Close(fd)
	}
	s.fds, s.leaders = nil, nil
}
