package live

import (
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"oprof/collector/machine"
	"oprof/collector/perf"
)

const (
	healthEvery = uint64(900 * time.Millisecond) // so that a quiet collector checks at each wake-up
	// maxProbed bounds the silent CPUs that are looked at in each check.
	maxProbed = 8
)

// health is the state of the checks for CPU hotplug and for PMUs that have
// stopped interrupting.
type health struct {
	online  *os.File // the list of online CPUs
	text    [4096]byte
	checked uint64
	next    int // the CPU at which the next check begins
}

// hotplug is what a health check found.
type hotplug struct {
	gone   []*cpuEvents // their events are dead
	online []int
}

func (h *health) open() (online []int, err error) {
	// os.Open would add the file to Go's poller.
	const path = "/sys/devices/system/cpu/online"
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("listing the online CPUs (is /sys mounted?): %w", err)
	}
	h.online, h.checked = os.NewFile(uintptr(fd), path), machine.Now()
	return h.onlineCPUs()
}

func (h *health) onlineCPUs() ([]int, error) {
	n, err := unix.Pread(int(h.online.Fd()), h.text[:], 0)
	if err != nil {
		return nil, fmt.Errorf("listing the online CPUs: %w", err)
	}
	return perf.ParseCPUList(string(h.text[:n]))
}

func (h *health) close() {
	if h.online != nil {
		_ = h.online.Close()
	}
}

func (h *health) due() bool {
	now := machine.Now()
	if now < h.checked+healthEvery {
		return false
	}
	h.checked = now
	return true
}

func cpuDirectory(cpu int) string { return fmt.Sprintf("/sys/devices/system/cpu/cpu%d", cpu) }

// onlining returns a number that changes each time a CPU goes offline and comes
// back: the inode of its topology directory, which the kernel makes anew. Unlike
// reading an event, this does not interrupt the CPU.
func onlining(cpu int) uint64 {
	var st unix.Stat_t
	_ = unix.Stat(cpuDirectory(cpu)+"/topology", &st) // 0 while it is offline
	return st.Ino
}

// checkHealth finds the CPUs whose events have died. Going offline ends a CPU's
// events for good, however briefly it lasts; a thread's events survive it.
func (s *Source) checkHealth() (changes hotplug) {
	if s.disabledAt != 0 {
		return changes
	}
	online, err := s.health.onlineCPUs()
	if err != nil {
		return changes
	}
	changes.online = online
	if !s.wholeMachine() {
		return changes
	}
	probed := 0
	for i := range s.cpus {
		c := s.cpus[(s.health.next+i)%len(s.cpus)]
		silent := c.silent()
		switch {
		case !slices.Contains(online, c.cpu):
			changes.gone = append(changes.gone, c)
		case !silent || probed == maxProbed:
		case onlining(c.cpu) != c.onlining:
			changes.gone = append(changes.gone, c)
		default:
			probed++
			s.checkInterrupts(c)
		}
	}
	s.health.next += maxProbed
	return changes
}

// silent reports whether some event of c has given no sample since the last check.
func (c *cpuEvents) silent() bool {
	silent := len(c.counters) == 0
	for _, k := range c.counters {
		if k.ring == nil || k.ring.signsOfLife() == k.checkedSamples && k.ring.Refresh() == 0 {
			silent = true
		} else {
			k.checkedSamples, k.silentSince = k.ring.signsOfLife(), perf.Reading{}
		}
	}
	return silent
}

// checkInterrupts warns of a hardware counter that has run on for many periods
// without giving a sample.
func (s *Source) checkInterrupts(c *cpuEvents) {
	const periodsMissed = 20
	for _, k := range c.counters {
		if k.ring == nil || k.stream.opened.Type == unix.PERF_TYPE_SOFTWARE || k.ring.Refresh() > 0 {
			continue
		}
		k.update()
		if k.silentSince == (perf.Reading{}) {
			k.silentSince = k.read
		}
		missed := k.read.Count-k.silentSince.Count > periodsMissed*k.ring.lastPeriod
		if missed && k.ring.samples > 0 && k.ring.Refresh() == 0 {
			s.warnings.Add("%s still counts on CPU %d, but its interrupts have stopped: "+
				"the kernel may have disabled them after a storm. Run 'oprof doctor', or sample with -e cpu-clock",
				k.stream.Name, c.cpu)
		}
	}
}

// applyHotplug closes the dead events and opens those of CPUs that have come
// online. It reports whether there were any of the latter.
func (s *Source) applyHotplug(changes hotplug) bool {
	if len(changes.gone) > 0 {
		for _, c := range changes.gone {
			c.close()
		}
		s.setCPUs(slices.DeleteFunc(s.cpus, func(c *cpuEvents) bool { return slices.Contains(changes.gone, c) }))
	}
	before := len(s.cpus)
	if len(changes.online) <= before && s.wholeMachine() {
		return false
	}
	const notSampled = "a CPU came online and is not sampled: %v"
	for _, cpu := range changes.online {
		if slices.ContainsFunc(s.cpus, func(c *cpuEvents) bool { return c.cpu == cpu }) {
			continue
		}
		if err := s.openCPU(cpu, false); err != nil {
			s.warnings.Add(notSampled, fmt.Errorf("CPU %d: %w", cpu, err))
		}
	}
	if err := s.enable(s.cpus[before:]); err != nil {
		s.warnings.Add(notSampled, err)
	}
	return len(s.cpus) > before
}
