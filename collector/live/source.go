// Package live is this machine as a source of records. It opens the perf events
// on the CPUs as they come and go, reads their rings, accounts for what the
// kernel drops, and decides when the collector sleeps.
package live

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"oprof/collector/bpf"
	"oprof/collector/machine"
	"oprof/collector/perf"
	"oprof/collector/record"
	"oprof/collector/warnings"
	"oprof/events"
	"oprof/internal/sample"
)

// Config says what to sample.
type Config struct {
	Events  []events.Event // sampled; at least one
	Counted []events.Event // only counted
	// One of Frequency and Period is the rate of events that have no period.
	Frequency, Period uint64

	Depth       int // the most frames in a stack; 0 for the sampled address alone
	Unwind      Unwind
	TableBudget int // bytes of unwind tables; 0 for the default

	CPUs []int // nil for all
	// PID limits sampling to a process, its threads and the processes that
	// they start. With AtExec, sampling begins when it execs.
	PID    int
	AtExec bool
	// Eager has new processes looked at within milliseconds, as those of PID always are.
	Eager bool

	// Waiting, unless nil, has waiting recorded too, where that is possible.
	Waiting *Effort
}

// Chosen is how a source really samples.
type Chosen struct {
	Events   []sample.Event
	Unwinder Unwind
	Reason   string        // why that unwinder
	BPF      *bpf.Unwinder // nil unless it is used
	// CgroupIDs says that samples carry PERF_SAMPLE_CGROUP.
	CgroupIDs bool
	// Waiting says that the last event is that of waiting. NoWaitingBPF is why that is read
	// from /proc, or not at all, although it was asked for.
	Waiting      bool
	NoWaitingBPF error
}

// Source owns the perf events. Only Wake and Sweep may be called from another goroutine.
type Source struct {
	cfg      Config
	facts    machine.Facts
	warnings *warnings.List
	features features
	streams  []*stream
	targets  []int // thread IDs, or -1 for the whole machine

	unwinder       Unwind
	unwinderReason string
	sidebandSize   int
	waitingBPF     *bpf.Unwinder // if only waiting needs one
	noWaitingBPF   error

	cpus   []*cpuEvents
	rings  rings
	pacer  *pacer
	health health

	// The events have been enabled since enabledAt, as far as no Clock has said
	// so yet, and until disabledAt.
	enabledAt, disabledAt uint64
	wantReadings          bool
	accountedAt           uint64
}

// Open opens the events. Side-band records flow at once; samples wait for Enable.
func Open(cfg Config, facts machine.Facts, w *warnings.List) (*Source, error) {
	s := &Source{cfg: cfg, facts: facts, warnings: w, targets: []int{-1}}
	if err := s.open(); err != nil {
		s.Close()
		return nil, err
	}
	if cfg.Waiting != nil {
		s.noWaitingBPF = s.openWaiting()
	}
	for _, st := range s.streams {
		if st.describe().KernelDenied {
			w.Add("%s leaves out the kernel, which this user may not sample", st.Name)
		}
	}
	return s, nil
}

func (s *Source) open() (err error) {
	if s.streams, err = newStreams(s.cfg); err != nil {
		return err
	}
	if s.pacer, err = newPacer(s.cfg); err != nil {
		return fmt.Errorf("preparing to wait for samples: %w", err)
	}
	online, err := s.health.open()
	if err != nil {
		return err
	}
	if err := errors.Join(s.checkCPUs(online), s.findTargets()); err != nil {
		return err
	}
	s.features = probeFeatures(cmp.Or(s.cfg.PID, -1), online[0])
	if err := s.chooseUnwinder(len(online)); err != nil {
		return err
	}
	err = s.openCPUs(online)
	if errors.Is(err, errAttach) && s.cfg.Unwind != UnwindBPF {
		s.closeBPF()
		s.setUnwinder(UnwindCopy, err.Error(), len(online))
		err = s.openCPUs(online)
	}
	return err
}

func (s *Source) wholeMachine() bool { return s.cfg.PID == 0 }

// sampled reports whether the user wants a CPU sampled. The others only carry
// side-band records, and are never interrupted once their events are open.
func (s *Source) sampled(cpu int) bool { return s.cfg.CPUs == nil || slices.Contains(s.cfg.CPUs, cpu) }

func (s *Source) checkCPUs(online []int) error {
	for _, cpu := range s.cfg.CPUs {
		if slices.Contains(online, cpu) {
			continue
		}
		if _, err := os.Stat(cpuDirectory(cpu)); err != nil {
			return fmt.Errorf("there is no CPU %d; CPUs %s are online", cpu, perf.FormatCPUList(online))
		}
		s.warnings.Add("CPU %d is offline, and is sampled once it comes online", cpu)
	}
	return nil
}

func (s *Source) findTargets() error {
	if s.wholeMachine() {
		return nil
	}
	tids, err := machine.Threads(int32(s.cfg.PID))
	if err != nil {
		return fmt.Errorf("there is no process %d", s.cfg.PID)
	}
	s.targets = nil
	for _, tid := range tids {
		s.targets = append(s.targets, int(tid))
	}
	return nil
}

// openCPUs opens the events on every CPU, with smaller rings if it must.
func (s *Source) openCPUs(online []int) error {
	for i := 0; i < len(online); i++ {
		if err := s.openCPU(online[i], s.cfg.AtExec); err != nil {
			s.closeCPUs()
			if !errors.Is(err, errRing) || !s.shrinkRings() {
				return err
			}
			i = -1 // start again
		}
	}
	for _, st := range s.streams {
		if st.opened.Size == 0 && s.cfg.CPUs != nil && slices.ContainsFunc(online, s.sampled) {
			return fmt.Errorf("%s cannot be counted on CPUs %s; leave out --cpus", st.Name, perf.FormatCPUList(s.cfg.CPUs))
		}
	}
	return nil
}

// Chosen returns how the events were really opened.
func (s *Source) Chosen() Chosen {
	c := Chosen{Unwinder: s.unwinder, Reason: s.unwinderReason, BPF: s.rings.bpf, CgroupIDs: s.features.cgroups}
	for _, st := range s.streams {
		c.Events = append(c.Events, st.describe())
	}
	c.Waiting, c.NoWaitingBPF = s.rings.sweeps != nil, s.noWaitingBPF
	if c.Waiting {
		c.Events, c.BPF = append(c.Events, s.waitEvent()), cmp.Or(c.BPF, s.waitingBPF)
	}
	return c
}

// Enable starts sampling, unless the target's exec will.
func (s *Source) Enable() error {
	if err := s.enable(s.cpus); err != nil {
		return err
	}
	s.enabledAt, s.accountedAt = machine.Now(), machine.Now()
	if s.rings.sweeps != nil {
		s.rings.sweeps.start()
	}
	return nil
}

func (s *Source) enable(cpus []*cpuEvents) error {
	for _, c := range cpus {
		if err := c.ioctl(unix.PERF_EVENT_IOC_ENABLE); err != nil {
			return fmt.Errorf("starting the events on CPU %d: %w", c.cpu, err)
		}
	}
	if s.wholeMachine() {
		staggerTimers(cpus)
	}
	return nil
}

// Disable ends sampling. The rings can still be read.
func (s *Source) Disable() {
	for _, c := range s.cpus {
		_ = c.ioctl(unix.PERF_EVENT_IOC_DISABLE) // closing stops them too
	}
	s.disabledAt = machine.Now()
}

// RequestReadings has the next Read account for the counters of all events,
// and so for every sample that the kernel has dropped.
func (s *Source) RequestReadings() { s.wantReadings = true }

// Read hands over one round of records: all that were made up to now.
func (s *Source) Read(handle record.Handler) {
	s.takeBPFWakeups() // this round answers them
	var changes hotplug
	enabled := s.enabledAt != 0
	healthCheck := enabled && s.health.due()
	if healthCheck {
		changes = s.checkHealth()
	}
	// Counters are read before the rings, so that every sample behind a reading
	// has then been read or is known to be lost.
	all := s.wantReadings || len(changes.gone) > 0
	s.wantReadings = false
	haveReadings := all || healthCheck && len(s.cfg.Counted) > 0
	if haveReadings {
		s.readCounters(all)
	}

	now := machine.Now()
	clock := &s.rings.clock
	*clock = record.Clock{WallOffset: machine.WallOffset()}
	if enabled {
		clock.Since, clock.Until = s.enabledAt, cmp.Or(s.disabledAt, now)
		s.enabledAt = clock.Until
	}
	handle(now, clock)
	if s.rings.read(now, handle) {
		handle(now, record.Gap{Until: machine.Now()})
	}

	if s.rings.sweeps != nil && (healthCheck || all) {
		s.rings.sweeps.account(now, handle)
	}
	if haveReadings {
		s.account(now, handle)
	}
	if s.applyHotplug(changes) {
		handle(now, record.Gap{Until: machine.Now()}) // processes have run on the new CPUs unseen
	}
}

// Sleep waits until another round is due. due is asked once the sleep can no
// longer miss a Wake, and ends it by returning true.
func (s *Source) Sleep(activity record.Activity, due func() bool) {
	s.pacer.sleep(activity, s.cpus, func() bool { return due() || s.rings.filling() || s.takeBPFWakeups() })
}

// Wake ends the present or the next Sleep.
func (s *Source) Wake() { s.pacer.waiter.Wake() }

func (s *Source) closeCPUs() {
	for _, c := range s.cpus {
		c.close()
	}
	s.setCPUs(nil)
}

// Close closes the events.
func (s *Source) Close() {
	if s.rings.sweeps != nil {
		s.rings.sweeps.close()
	}
	if s.waitingBPF != nil {
		_ = s.waitingBPF.Close()
	}
	s.closeCPUs()
	s.closeBPF()
	s.health.close()
	if s.pacer != nil {
		_ = s.pacer.waiter.Close()
	}
}
