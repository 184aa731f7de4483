package events

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/events/internal/pmu"
)

// excludeKernel is what [Event.Open] adds to Bits for want of privilege.
const excludeKernel = unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv

// Open is perf_event_open, with close-on-exec, for an attr that the caller
// derived from a Source's. It makes three adjustments, and attr then holds what
// was obtained:
//   - for :P, it lowers precise_ip until the event opens;
//   - for an unprivileged user, it sets exclude_kernel unless the spec names the kernel;
//   - for a hardware event without :G or :H, it sets exclude_guest where that is needed.
//
// The error names the event, the cause and the fix, and wraps the errno.
func (e Event) Open(attr *unix.PerfEventAttr, pid, cpu int) (fd int, err error) {
	return e.open(attr, pid, cpu, -1)
}

// open is Open with a group leader. Where the PMU as a whole is at fault, the
// error wraps a [pmu.Verdict].
func (e Event) open(attr *unix.PerfEventAttr, pid, cpu, group int) (int, error) {
	if e.resolver == nil {
		return -1, errNotParsed
	}
	if e.unavailable != "" {
		return -1, fmt.Errorf("event %s: %w", e.Name, unavailableError(e.unavailable))
	}
	call := attempt{e, e.sourceOf(attr), *attr, pid, cpu, group}
	for {
		tried := call
		fd, err := tried.openAsAllowed()
		if err == nil {
			*attr = tried.attr
			return fd, nil
		}
		level := perf.Precise(&call.attr)
		if !e.highest || level == 0 || isErrno(err, unix.EMFILE, unix.ESRCH) {
			return -1, fmt.Errorf("event %s: %w", e.Name, call.explain(err))
		}
		perf.SetPrecise(&call.attr, level-1)
		if level == 1 && e.onAMD(call.source) {
			call.attr.Ext2 &^= ibsFilter
		}
	}
}

func isErrno(err error, errnos ...unix.Errno) bool {
	return slices.ContainsFunc(errnos, func(errno unix.Errno) bool { return errors.Is(err, errno) })
}

// unavailableError is a refusal that never reached the kernel.
type unavailableError string

func (u unavailableError) Error() string { return string(u) }
func (unavailableError) Unwrap() error   { return unix.ENOENT }

func (e Event) sourceOf(attr *unix.PerfEventAttr) Source {
	i := slices.IndexFunc(e.Sources, func(s Source) bool {
		return s.Attr.Type == attr.Type && s.Attr.Config == attr.Config
	})
	return e.Sources[max(i, 0)]
}

// attempt is the arguments of one perf_event_open.
type attempt struct {
	event           Event
	source          Source
	attr            unix.PerfEventAttr
	pid, cpu, group int
}

// open makes the system call, having chosen exclude_guest for a core PMU.
//
// An event that includes guests keeps KVM from starting a VM with a mediated PMU,
// and does not open while one runs, so the bit is set where such a VM may come.
// Elsewhere it is clear, and guests' time is sampled. Some PMUs leave no choice:
// AMD's IBS and the Cortex-A9 refuse the bit, and Apple's may require it.
func (a *attempt) open() (int, error) {
	// Recent kernels want privilege for kernel call chains, even of an event
	// that can have none.
	if a.attr.Bits&unix.PerfBitExcludeKernel != 0 && a.attr.Sample_type&unix.PERF_SAMPLE_CALLCHAIN != 0 {
		a.attr.Bits |= unix.PerfBitExcludeCallchainKernel
	}
	machine := a.event.resolver.machine
	if !a.source.pmu.Core || a.event.namesGuests {
		return machine.Open(&a.attr, a.pid, a.cpu, a.group)
	}
	attr := a.attr
	if machine.MayMediatePMU() {
		attr.Bits |= unix.PerfBitExcludeGuest
	}
	fd, err := machine.Open(&attr, a.pid, a.cpu, a.group)
	if isErrno(err, unix.EINVAL, unix.EOPNOTSUPP) {
		attr.Bits ^= unix.PerfBitExcludeGuest
		if otherFD, otherErr := machine.Open(&attr, a.pid, a.cpu, a.group); otherErr == nil {
			fd, err = otherFD, nil
		}
	}
	if err == nil {
		a.attr = attr
	}
	return fd, err
}

// openAsAllowed leaves out the kernel if the user may not see into it.
func (a *attempt) openAsAllowed() (int, error) {
	fd, err := a.open()
	if !perf.Denied(err) || a.event.namesKernel || a.pid == -1 || a.attr.Bits&unix.PerfBitExcludeKernel != 0 {
		return fd, err
	}
	user := *a
	user.attr.Bits |= excludeKernel
	user.source.Attr = user.attr
	if a.event.usesIBS(user.source) && a.event.ibsFilters() {
		user.attr.Ext2 |= ibsFilter
	}
	fd, userErr := user.open()
	switch {
	case userErr == nil:
		a.attr = user.attr
	case isErrno(userErr, unix.EINVAL, unix.EOPNOTSUPP):
		// Either the PMU has no filter for modes, and privilege is the fix, or
		// the fault lies in what the caller added to the source's attributes.
		if !user.opensWith(onlyCounting) {
			return -1, fmt.Errorf("the PMU will not count it in user mode alone, and %w", perf.Explain(err))
		}
	}
	return fd, userErr
}

// opensWith reports whether the bare event, with nothing that a caller added
// but its rate, opens after a change.
func (a attempt) opensWith(change func(*unix.PerfEventAttr)) bool {
	const kept = filterBits | unix.PerfBitFreq | unix.PerfBitPreciseIPBit1 | unix.PerfBitPreciseIPBit2
	a.attr = unix.PerfEventAttr{
		Type: a.attr.Type, Config: a.attr.Config, Ext1: a.attr.Ext1, Ext2: a.attr.Ext2, Bp_type: a.attr.Bp_type,
		Sample: a.attr.Sample, Bits: a.attr.Bits&kept | unix.PerfBitDisabled,
	}
	a.group = -1
	change(&a.attr)
	fd, err := a.open()
	if perf.Denied(err) && !a.event.namesKernel {
		a.attr.Bits |= excludeKernel
		fd, err = a.open()
	}
	if err == nil {
		unix.Close(fd)
	}
	return err == nil
}

// Changes for opensWith.
func unchanged(*unix.PerfEventAttr)       {}
func imprecise(attr *unix.PerfEventAttr)  { perf.SetPrecise(attr, 0) }
func unfiltered(attr *unix.PerfEventAttr) { attr.Bits &^= filterBits }

func onlyHost(attr *unix.PerfEventAttr) {
	attr.Bits = attr.Bits&^unix.PerfBitExcludeHost | unix.PerfBitExcludeGuest
}

func onlyCounting(attr *unix.PerfEventAttr) {
	attr.Sample = 0
	attr.Bits &= filterBits | unix.PerfBitDisabled
}

// explain finds the cause of a refusal. The kernel gives one errno for many, so
// it asks again with one feature less at a time.
func (a attempt) explain(err error) error {
	e, unit, machine := a.event, a.source.pmu, a.event.resolver.machine
	because := func(format string, args ...any) error { return perf.Because(err, format, args...) }
	verdict := func(v pmu.Verdict) error { return fmt.Errorf("%w (%w)", v, err) }
	online := machine.Online()
	rate, _ := machine.Sysctl("perf_event_max_sample_rate")
	switch {
	case perf.Explained(err):
		return err
	case e.Kind == Core && len(machine.Cores()) == 0 &&
		isErrno(err, unix.ENOENT, unix.ENODEV, unix.EOPNOTSUPP, unix.EACCES):
		return verdict(machine.Absence())
	case unit.Shared && a.pid != -1 && isErrno(err, unix.EINVAL, unix.EOPNOTSUPP):
		return because("PMU %s serves a whole cache or package, and knows nothing of tasks: "+
			"use 'oprof stat' or 'oprof start --count'", unit.Name)
	case isErrno(err, unix.ESRCH):
		return because("there is no process or thread %d", a.pid)
	case isErrno(err, unix.ENOSPC) && e.Kind == Breakpoint:
		return because("every hardware breakpoint is in use; most CPUs have four")
	case isErrno(err, unix.EBUSY):
		return because("another user has the PMU to itself; stop the other profiler")
	case !isErrno(err, unix.EINVAL, unix.ENOENT, unix.ENODEV, unix.EOPNOTSUPP, unix.ENXIO):
		return perf.Explain(err)
	case a.cpu >= 0 && online != nil && !slices.Contains(online, a.cpu):
		return because("CPU %d is not online; these are: %s", a.cpu, perf.FormatCPUList(online))
	case a.attr.Bits&unix.PerfBitFreq != 0 && rate > 0 && a.attr.Sample > uint64(rate):
		return because("%d samples a second exceed kernel.perf_event_max_sample_rate, which is %d: "+
			"lower -F or raise the limit", a.attr.Sample, rate)
	case a.opensWith(unchanged):
		if a.group >= 0 {
			return because("it opens alone but not in its group, which needs more counters than the PMU has " +
				"or mixes PMUs: make the group smaller")
		}
		return because("the kernel knows the event but refuses the options that it was opened with")
	case e.namesGuests && a.opensWith(onlyHost):
		return because("PMU %s cannot count in guests, as when a running VM has a mediated PMU: leave out G", unit.Name)
	case perf.Precise(&a.attr) > 0 && a.opensWith(imprecise):
		if a.pid != -1 && e.onAMD(a.source) {
			return because("AMD's IBS follows a task only since Linux 6.2: sample the whole machine, or leave out p")
		}
		return because("it cannot be sampled at precise level %d here; :P chooses the highest level that opens",
			perf.Precise(&a.attr))
	case a.attr.Bits&filterBits != 0 && a.opensWith(unfiltered):
		return because("PMU %s cannot tell user from kernel, or apply the other filters: count both modes", unit.Name)
	case a.attr.Sample != 0 && a.opensWith(onlyCounting):
		if e.Kind == Core && isErrno(err, unix.EOPNOTSUPP) {
			return verdict(machine.Diagnose(unit, pmu.NeverInterrupts, pmu.Progress{}))
		}
		return because("PMU %s can count it but not sample it: use 'oprof stat', or --count beside a sampled event",
			unit.Name)
	case e.Kind == Breakpoint:
		return because("the CPU cannot watch this: the address must be aligned to the length, " +
			"and x86 cannot watch reads alone (use rw)")
	}
	return because("PMU %s does not have this event; 'oprof events' lists those that open here", unit.Name)
}
