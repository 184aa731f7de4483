package perf

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Sysctl returns the number in /proc/sys/kernel/name.
func Sysctl(name string) (value int, ok bool) {
	text, err := os.ReadFile("/proc/sys/kernel/" + name)
	if err != nil {
		return 0, false
	}
	value, err = strconv.Atoi(strings.TrimSpace(string(text)))
	return value, err == nil
}

// Denied reports whether err is a refusal for want of privilege.
func Denied(err error) bool { return errors.Is(err, unix.EACCES) || errors.Is(err, unix.EPERM) }

// explained is an error that already names its cause and cure.
type explained struct {
	cause string
	err   error
}

func (e explained) Error() string { return fmt.Sprintf("%s (%v)", e.cause, e.err) }
func (e explained) Unwrap() error { return e.err }

// Because wraps err in its cause and cure, which [Explain] then leaves alone.
func Because(err error, format string, args ...any) error {
	return explained{fmt.Sprintf(format, args...), err}
}

// Explained reports whether err has been through [Because].
func Explained(err error) bool { return errors.As(err, new(explained)) }

// Explain adds the responsible setting, and the cure, to the error of a refused
// [Open] or of a ring's mmap. It wraps err, and returns it as it is if there is
// nothing to add. An EPERM that is not from [Open] is taken to be from mmap.
func Explain(err error) error {
	if err == nil || Explained(err) {
		return err
	}
	var call *os.SyscallError
	opening := errors.As(err, &call) && call.Syscall == openCall
	switch {
	case errors.Is(err, unix.EPERM) && !opening:
		perUser, _ := Sysctl("perf_event_mlock_kb")
		return Because(err, "the sample buffers exceed the locked memory allowed (ulimit -l is %s, kernel.perf_event_mlock_kb is %d): raise either, or grant CAP_IPC_LOCK",
			limit(unix.RLIMIT_MEMLOCK, 1024), perUser)
	case Denied(err):
		return Because(err, "%s", denial())
	case errors.Is(err, unix.EMFILE):
		return Because(err, "out of file descriptors (ulimit -n is %s), and each event needs one for every CPU or thread: raise ulimit -n, or name fewer events or CPUs",
			limit(unix.RLIMIT_NOFILE, 1))
	case errors.Is(err, unix.ENFILE):
		return Because(err, "the machine is out of file descriptors: raise fs.file-max")
	case errors.Is(err, unix.ENOSYS):
		return Because(err, "perf events are not available: the kernel needs CONFIG_PERF_EVENTS, and a sandbox must let perf_event_open through")
	}
	return err
}

func denial() string {
	level, ok := Sysctl("perf_event_paranoid")
	// Levels above 2 are Debian's and Ubuntu's, and CAP_PERFMON may not lift them.
	if !ok || HasCapability(unix.CAP_SYS_ADMIN) || level <= 2 && Privileged() {
		return "access is denied despite the privileges held: a seccomp filter, a security module, kernel lockdown or a user namespace is in the way; a container needs --cap-add PERFMON"
	}
	const cure, sysctl = "run as root or with CAP_PERFMON", "'sysctl kernel.perf_event_paranoid"
	switch {
	case level > 2:
		return fmt.Sprintf("kernel.perf_event_paranoid is %d, which forbids perf events without CAP_SYS_ADMIN: run as root, or have root run %s=2', which allows one's own processes, and everything with CAP_PERFMON", level, sysctl)
	case level == 2:
		return "kernel.perf_event_paranoid is 2, which allows only one's own processes, in user mode: " + cure + ", or have root run " + sysctl + "=1' to see into the kernel (0 for the whole machine)"
	case level == 1:
		return "kernel.perf_event_paranoid is 1, which allows only one's own processes: " + cure + ", or have root run " + sysctl + "=0'"
	}
	return fmt.Sprintf("kernel.perf_event_paranoid is %d, but another user's process, a kernel breakpoint or a filtered container needs more: %s", level, cure)
}

// Privileged reports whether the process has a capability that lifts
// kernel.perf_event_paranoid.
func Privileged() bool { return HasCapability(unix.CAP_PERFMON) || HasCapability(unix.CAP_SYS_ADMIN) }

// HasCapability reports whether a capability is in the effective set.
func HasCapability(capability int) bool {
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return false
	}
	return sets[capability/32].Effective&(1<<(capability%32)) != 0
}

func limit(resource int, unit uint64) string {
	var l unix.Rlimit
	if err := unix.Getrlimit(resource, &l); err != nil || l.Cur == unix.RLIM_INFINITY {
		return "unlimited"
	}
	return strconv.FormatUint(l.Cur/unit, 10)
}
