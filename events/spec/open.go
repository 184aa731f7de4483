package spec

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/events/pmu"
)

// UserOnly is what [Event.Open] adds to Bits for want of privilege.
const UserOnly = unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv

// Open is perf_event_open for an attr derived from a source's. It lowers the
// precise level for :P, and leaves out the kernel for an unprivileged user
// unless the spec names it; on success attr holds what was obtained. The error
// wraps the errno and, where the PMU as a whole is at fault, a [pmu.Verdict].
func (e *Event) Open(attr *unix.PerfEventAttr, pid, cpu, group int) (int, error) {
	if e.Unavailable != "" {
		return -1, fmt.Errorf("event %s: %w", e.Name, unavailable(e.Unavailable))
	}
	call := attempt{e, e.sourceOf(attr), *attr, pid, cpu, group}
	for {
		tried := call
		fd, err := tried.open()
		if err == nil {
			*attr = tried.attr
			return fd, nil
		}
		level := perf.Precise(&call.attr)
		if !e.highest || level == 0 || errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ESRCH) {
			return -1, fmt.Errorf("event %s: %w", e.Name, call.explain(err))
		}
		perf.SetPrecise(&call.attr, level-1)
		if level == 1 && e.onAMD(call.source) {
			call.attr.Ext2 &^= ibsFilter
		}
	}
}

// unavailable is a refusal that never reached the kernel.
type unavailable string

func (u unavailable) Error() string { return string(u) }
func (unavailable) Unwrap() error   { return unix.ENOENT }

func (e *Event) sourceOf(attr *unix.PerfEventAttr) Source {
	i := slices.IndexFunc(e.Sources, func(s Source) bool { return s.Attr.Type == attr.Type && s.Attr.Config == attr.Config })
	return e.Sources[max(i, 0)]
}

// attempt is the arguments of one perf_event_open.
type attempt struct {
	event           *Event
	source          Source
	attr            unix.PerfEventAttr
	pid, cpu, group int
}

func (a *attempt) open() (int, error) {
	open := func(attr *unix.PerfEventAttr, pid, cpu, group int) (int, error) {
		// Recent kernels want privilege for kernel call chains, even of an event
		// that can have none.
		if attr.Bits&unix.PerfBitExcludeKernel != 0 && attr.Sample_type&unix.PERF_SAMPLE_CALLCHAIN != 0 {
			attr.Bits |= unix.PerfBitExcludeCallchainKernel
		}
		return a.event.resolver.machine.Open(attr, pid, cpu, group)
	}
	fd, err := open(&a.attr, a.pid, a.cpu, a.group)
	if !perf.Denied(err) || a.event.namesKernel || a.pid == -1 || a.attr.Bits&unix.PerfBitExcludeKernel != 0 {
		return fd, err
	}
	user := *a
	user.attr.Bits |= UserOnly
	if user.source.Attr = user.attr; a.event.usesIBS(user.source) && a.event.ibsFilters() {
		user.attr.Ext2 |= ibsFilter
	}
	fd, userErr := open(&user.attr, a.pid, a.cpu, a.group)
	switch {
	case userErr == nil:
		a.attr = user.attr
	case errors.Is(userErr, unix.EINVAL) || errors.Is(userErr, unix.EOPNOTSUPP):
		// Either the PMU has no filter for modes, and privilege is the cure, or
		// the fault lies in what the caller added to the source's attributes.
		if !user.opensWith(func(b *attempt) { b.attr.Sample, b.attr.Bits = 0, b.attr.Bits&^unix.PerfBitFreq }) {
			return -1, fmt.Errorf("the PMU will not count it in user mode alone, and %w", perf.Explain(err))
		}
	}
	return fd, userErr
}

// opensWith reports whether the bare event, with nothing that a caller added
// but its rate, opens after a change.
func (a attempt) opensWith(change func(*attempt)) bool {
	const kept = filterBits | unix.PerfBitFreq | unix.PerfBitPreciseIPBit1 | unix.PerfBitPreciseIPBit2
	a.attr = unix.PerfEventAttr{
		Type: a.attr.Type, Config: a.attr.Config, Ext1: a.attr.Ext1, Ext2: a.attr.Ext2, Bp_type: a.attr.Bp_type,
		Sample: a.attr.Sample, Bits: a.attr.Bits&kept | unix.PerfBitDisabled,
	}
	a.group = -1
	change(&a)
	fd, err := a.event.resolver.machine.Open(&a.attr, a.pid, a.cpu, a.group)
	if perf.Denied(err) && !a.event.namesKernel {
		a.attr.Bits |= UserOnly
		fd, err = a.event.resolver.machine.Open(&a.attr, a.pid, a.cpu, a.group)
	}
	if err == nil {
		unix.Close(fd)
	}
	return err == nil
}

// explain finds the cause of a refusal. The kernel gives one errno for many, so
// it asks again with one feature less at a time.
func (a attempt) explain(err error) error {
	e, machine := a.event, a.event.resolver.machine
	because := func(format string, args ...any) error { return perf.Because(err, format, args...) }
	verdict := func(v pmu.Verdict) error { return fmt.Errorf("%w (%w)", v, err) }
	is := func(errnos ...unix.Errno) bool {
		return slices.ContainsFunc(errnos, func(errno unix.Errno) bool { return errors.Is(err, errno) })
	}
	online := machine.Online()
	rate, _ := machine.Sysctl("perf_event_max_sample_rate")
	sampling := a.attr.Sample != 0
	switch {
	case perf.Explained(err):
		return err
	case e.Kind == Core && len(machine.Cores()) == 0 && is(unix.ENOENT, unix.ENODEV, unix.EOPNOTSUPP, unix.EACCES):
		return verdict(machine.Absence())
	case a.source.PMU.Shared && a.pid != -1 && is(unix.EINVAL, unix.EOPNOTSUPP):
		return because("PMU %s serves a whole cache or package, and knows nothing of tasks: use 'oprof stat' or 'oprof start --count'", a.source.PMU.Name)
	case is(unix.ESRCH):
		return because("there is no process or thread %d", a.pid)
	case is(unix.ENOSPC) && e.Kind == Breakpoint:
		return because("every hardware breakpoint is in use; most CPUs have four")
	case is(unix.EBUSY):
		return because("another user has the PMU to itself; stop the other profiler")
	case !is(unix.EINVAL, unix.ENOENT, unix.ENODEV, unix.EOPNOTSUPP, unix.ENXIO):
		return perf.Explain(err)
	case a.cpu >= 0 && online != nil && !slices.Contains(online, a.cpu):
		return because("CPU %d is not online; these are: %s", a.cpu, perf.FormatCPUList(online))
	case a.attr.Bits&unix.PerfBitFreq != 0 && rate > 0 && a.attr.Sample > uint64(rate):
		return because("%d samples a second exceed kernel.perf_event_max_sample_rate, which is %d: lower -F or raise the limit", a.attr.Sample, rate)
	case a.opensWith(func(*attempt) {}):
		if a.group >= 0 {
			return because("it opens alone but not in its group, which needs more counters than the PMU has or mixes PMUs: make the group smaller")
		}
		return because("the kernel knows the event but refuses the options that it was opened with")
	case perf.Precise(&a.attr) > 0 && a.opensWith(func(b *attempt) { perf.SetPrecise(&b.attr, 0) }):
		if a.pid != -1 && e.onAMD(a.source) {
			return because("AMD's IBS follows a task only since Linux 6.2: sample the whole machine, or leave out p")
		}
		return because("it cannot be sampled at precise level %d here; :P chooses the highest level that opens", perf.Precise(&a.attr))
	case a.attr.Bits&filterBits != 0 && a.opensWith(func(b *attempt) { b.attr.Bits &^= filterBits }):
		return because("PMU %s cannot tell user from kernel, or apply the other filters: count both modes", a.source.PMU.Name)
	case sampling && a.opensWith(func(b *attempt) { b.attr.Sample, b.attr.Bits = 0, b.attr.Bits&filterBits|unix.PerfBitDisabled }):
		if e.Kind == Core && is(unix.EOPNOTSUPP) {
			return verdict(machine.Diagnose(a.source.PMU, pmu.NeverInterrupts, pmu.Progress{}))
		}
		return because("PMU %s can count it but not sample it: use 'oprof stat', or --count beside a sampled event", a.source.PMU.Name)
	case e.Kind == Breakpoint:
		return because("the CPU cannot watch this: the address must be aligned to the length, and x86 cannot watch reads alone (use rw)")
	}
	return because("PMU %s does not have this event; 'oprof events' lists those that open here", a.source.PMU.Name)
}
