package pmu

import (
	"encoding/binary"
	"os"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
)

// TrialPeriod is the period of a trial: a few thousand interrupts a second on
// a fast CPU's cycles, a few hundred on a slow one's.
const TrialPeriod = 1_000_000

const (
	// sampleTimeout is the CPU time without a sample after which none will come.
	sampleTimeout = 250 * time.Millisecond
	// deadline ends a trial that other work keeps from the CPU.
	deadline = 1500 * time.Millisecond
	// overdue is how many periods must pass unsampled to blame the interrupt.
	overdue = 4
)

// Code says how a PMU fared. The values appear in "oprof doctor --json".
type Code string

// The verdicts on a PMU.
const (
	OK                Code = "ok"
	Absent            Code = "absent"
	Denied            Code = "denied"
	Busy              Code = "busy"
	NeverCounts       Code = "never-counts"
	NeverInterrupts   Code = "never-interrupts"
	InterruptsStopped Code = "interrupts-stopped"
	InterruptDisabled Code = "interrupt-disabled"
	Throttled         Code = "throttled"
)

// Samples reports whether a PMU with this verdict gives samples.
func (c Code) Samples() bool { return c == OK || c == Throttled }

// Progress is what a sampling event has done since it was opened.
type Progress struct {
	perf.Reading
	Samples, Throttles uint64
	CPU, Wall          time.Duration
}

// Watch calls work, which burns a little CPU and reports the progress, until
// the event has given want samples or clearly never will.
func Watch(want uint64, work func() (Progress, error)) (Code, Progress, error) {
	var lastSample Progress
	for {
		now, err := work()
		if err != nil {
			return "", now, err
		}
		if now.Samples > lastSample.Samples {
			lastSample = now
		}
		silent := now.CPU-lastSample.CPU >= sampleTimeout
		if now.Samples < want && !silent && now.Wall < deadline {
			continue
		}
		unsampled := now.Count-lastSample.Count >= overdue*TrialPeriod
		// A starved trial ends before it is silent. It then takes more overflows to
		// blame the PMU, since an emulator can be late with a few.
		stopped := silent && (unsampled || now.Throttles == 0) || now.Count-lastSample.Count >= 8*overdue*TrialPeriod
		switch {
		case now.Samples > 0 && stopped:
			return InterruptsStopped, now, nil
		case now.Throttles > 0:
			return Throttled, now, nil
		case now.Samples > 0:
			return OK, now, nil
		case now.Running == 0:
			return Busy, now, nil
		case unsampled:
			return NeverInterrupts, now, nil
		case silent || now.Count == 0:
			return NeverCounts, now, nil
		}
		return OK, now, nil // It counts, and was starved before a sample fell due.
	}
}

// Try samples a busy loop of its own, on one CPU or on any if cpu is -1. open
// must open the event for the calling thread with a period of [TrialPeriod].
func Try(cpu int, want uint64, open func() (fd int, err error)) (Code, Progress, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if cpu >= 0 {
		restore, err := pin(cpu)
		if err != nil {
			return "", Progress{}, err
		}
		defer restore()
	}
	fd, err := open()
	if err != nil {
		return "", Progress{}, err
	}
	defer unix.Close(fd)
	ring, err := unix.Mmap(fd, 0, 2*os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return "", Progress{}, perf.Explain(os.NewSyscallError("mmap", err))
	}
	defer func() { _ = unix.Munmap(ring) }()

	var p Progress
	began, cpuBefore := time.Now(), threadTime()
	return Watch(want, func() (Progress, error) {
		runtime.KeepAlive(spin())
		p.Reading, err = perf.Read(fd)
		p.drain(ring)
		p.CPU, p.Wall = threadTime()-cpuBefore, time.Since(began)
		return p, err
	})
}

// drain counts the records in a ring and frees their room.
func (p *Progress) drain(ring []byte) {
	page := (*unix.PerfEventMmapPage)(unsafe.Pointer(&ring[0]))
	data := ring[len(ring)/2:]
	head := atomic.LoadUint64(&page.Data_head)
	for tail := page.Data_tail; tail < head; {
		// Records are aligned to eight bytes, so a header never wraps.
		header := data[tail%uint64(len(data)):]
		switch binary.NativeEndian.Uint32(header) {
		case unix.PERF_RECORD_SAMPLE:
			p.Samples++
		case unix.PERF_RECORD_THROTTLE:
			p.Throttles++
		}
		tail += uint64(max(8, binary.NativeEndian.Uint16(header[6:])))
	}
	atomic.StoreUint64(&page.Data_tail, head)
}

// AllowedCPUs returns those of the PMU's CPUs that this thread may run on.
func (p *PMU) AllowedCPUs() []int {
	var set unix.CPUSet
	if unix.SchedGetaffinity(0, &set) != nil {
		return nil
	}
	cpus := p.CPUs
	if cpus == nil {
		cpus, _ = perf.OnlineCPUs()
	}
	var allowed []int
	for _, cpu := range cpus {
		if set.IsSet(cpu) {
			allowed = append(allowed, cpu)
		}
	}
	return allowed
}

func pin(cpu int) (restore func(), err error) {
	var before, only unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return nil, os.NewSyscallError("sched_getaffinity", err)
	}
	only.Set(cpu)
	restore = func() { _ = unix.SchedSetaffinity(0, &before) }
	return restore, os.NewSyscallError("sched_setaffinity", unix.SchedSetaffinity(0, &only))
}

func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // This clock cannot fail.
	return time.Duration(now.Nano())
}

// spin runs about a million instructions in user mode.
//
//go:noinline
func spin() (x uint32) {
	for range 250_000 {
		x = x*1664525 + 1013904223
	}
	return x
}
