package query

import (
	"slices"
	"strings"

	"oprof/internal/sample"
)

// A wait's kind follows from the facts that were stored with it and from the names
// on its stack, so stored waits gain from every rule that is added here.

// call is a system call in which threads wait, with its numbers on x86-64 and arm64.
type call struct {
	name         string
	amd64, arm64 int // -1 where there is none
	kind         sample.WaitKind
}

var calls = []call{
	{"futex", 202, 98, sample.WaitLock}, {"futex_waitv", 449, 449, sample.WaitLock},
	{"futex_wait", 455, 455, sample.WaitLock}, {"flock", 73, 32, sample.WaitLock},
	{"fcntl", 72, 25, sample.WaitLock}, {"semop", 65, 193, sample.WaitLock}, {"semtimedop", 220, 192, sample.WaitLock},

	{"nanosleep", 35, 101, sample.WaitSleep}, {"clock_nanosleep", 230, 115, sample.WaitSleep},
	{"pause", 34, -1, sample.WaitSleep}, {"rt_sigsuspend", 130, 133, sample.WaitSleep},
	{"rt_sigtimedwait", 128, 137, sample.WaitSleep},

	{"wait4", 61, 260, sample.WaitChild}, {"waitid", 247, 95, sample.WaitChild}, {"vfork", 58, -1, sample.WaitChild},
	{"clone", 56, 220, sample.WaitChild}, {"clone3", 435, 435, sample.WaitChild},

	{"fsync", 74, 82, sample.WaitDisk}, {"fdatasync", 75, 83, sample.WaitDisk}, {"sync", 162, 81, sample.WaitDisk},
	{"syncfs", 306, 267, sample.WaitDisk}, {"sync_file_range", 277, 84, sample.WaitDisk},
	{"msync", 26, 227, sample.WaitDisk}, {"io_getevents", 208, 4, sample.WaitDisk},
	{"io_pgetevents", 333, 292, sample.WaitDisk},

	{"read", 0, 63, sample.WaitIO}, {"write", 1, 64, sample.WaitIO}, {"readv", 19, 65, sample.WaitIO},
	{"writev", 20, 66, sample.WaitIO}, {"pread64", 17, 67, sample.WaitIO}, {"pwrite64", 18, 68, sample.WaitIO},
	{"open", 2, -1, sample.WaitIO}, {"openat", 257, 56, sample.WaitIO}, {"poll", 7, -1, sample.WaitIO},
	{"ppoll", 271, 73, sample.WaitIO}, {"select", 23, -1, sample.WaitIO}, {"pselect6", 270, 72, sample.WaitIO},
	{"epoll_wait", 232, -1, sample.WaitIO}, {"epoll_pwait", 281, 22, sample.WaitIO},
	{"epoll_pwait2", 441, 441, sample.WaitIO}, {"accept", 43, 202, sample.WaitIO}, {"accept4", 288, 242, sample.WaitIO},
	{"connect", 42, 203, sample.WaitIO}, {"recvfrom", 45, 207, sample.WaitIO}, {"recvmsg", 47, 212, sample.WaitIO},
	{"recvmmsg", 299, 243, sample.WaitIO}, {"sendto", 44, 206, sample.WaitIO}, {"sendmsg", 46, 211, sample.WaitIO},
	{"sendmmsg", 307, 269, sample.WaitIO}, {"sendfile", 40, 71, sample.WaitIO}, {"splice", 275, 76, sample.WaitIO},
	{"msgrcv", 70, 188, sample.WaitIO}, {"msgsnd", 69, 189, sample.WaitIO}, {"mq_timedsend", 242, 182, sample.WaitIO},
	{"mq_timedreceive", 243, 183, sample.WaitIO}, {"io_uring_enter", 426, 426, sample.WaitIO},
}

// callOf returns the system call of a wait, or the zero value.
func callOf(arch string, w sample.Wait) call {
	number := int(w.Call) - 1
	i := slices.IndexFunc(calls, func(c call) bool {
		return number >= 0 && (arch == "amd64" && c.amd64 == number || arch == "arm64" && c.arm64 == number)
	})
	if i < 0 {
		return call{}
	}
	return calls[i]
}

// rule gives a kind to the waits that have, on their stack, a function whose name
// holds one of some texts.
type rule struct {
	kind  sample.WaitKind
	texts []string
}

// kernelRules tell what the system call does not: one that was restarted, that of
// a 32-bit process, or a page fault. The first that applies counts.
var kernelRules = []rule{
	{sample.WaitStopped, []string{"do_freezer_trap"}},
	{sample.WaitLock, []string{"futex_wait", "futex_lock", "locks_lock", "fcntl_setlk", "do_semtimedop"}},
	{sample.WaitSleep, []string{"nanosleep", "sys_pause", "sigsuspend", "sigtimedwait"}},
	{sample.WaitChild, []string{"do_wait", "kernel_wait4"}},
	{sample.WaitIO, []string{"do_sys_poll", "do_select", "ep_poll", "pipe_read", "pipe_write", "sock_", "tty_", "io_wq_"}},
}

// userRules tell what a futex or a poll is used for. A runtime builds its locks of
// conditions and its conditions of locks, so the first rule that applies counts.
var userRules = []rule{
	{sample.WaitSleep, []string{"Thread.sleep", "JVM_Sleep", "time_sleep", "pg_sleep", "pg_usleep"}},
	{sample.WaitLock, []string{
		"pthread_mutex_", "pthread_rwlock_", "__lll_lock_wait", "take_gil", "runtime.lock2",
		"ProcSleep", "LWLockAcquire", "LockBufferForCleanup", // PostgreSQL
		"ObjectMonitor::enter", "ObjectMonitor::Enter", "Runtime1::monitorenter", "complete_monitor_locking",
		"InterpreterRuntime::monitorenter", "ReentrantLock.lock", "ReadLock.lock", "WriteLock.lock",
	}},
	{sample.WaitCondition, []string{"Condition.wait", "Thread.join", "ThreadHandle_join", "_worker@thread.py"}},
	{sample.WaitCondition, []string{"wait@threading.py", "join@threading.py"}},
	{sample.WaitLock, []string{"PyThread_acquire_lock", "_PyMutex_Lock"}},
	{sample.WaitCondition, []string{
		"pthread_cond_", "pthread_join", "pthread_clockjoin", "pthread_timedjoin", "pthread_barrier_", "sem_wait",
		"sem_timedwait", "sem_clockwait", "runtime.futexsleep", "runtime.notesleep", "runtime.notetsleep",
		"Condvar::wait", "Condvar>::wait", "::park", "mpmc::", "gomp_", "__kmp_", "ConditionVariable", "event_wait",
	}},
}

// ruleSet is the rules that the functions of a stack satisfy, as bits: userRules
// from bit 0 and kernelRules from bit 16.
type ruleSet uint32

const firstKernelRule = 16

// lostUserName marks a stack that may satisfy a rule without showing it.
const lostUserName ruleSet = 1 << 31

func (s ruleSet) first(rules []rule, from int) sample.WaitKind {
	for i := range rules {
		if s>>(from+i)&1 != 0 {
			return rules[i].kind
		}
	}
	return sample.NotWaiting
}

// siteRules returns the rules that a site satisfies. An interpreter's function is
// matched as FUNCTION@FILE.
func (p *Profile) siteRules(site *Site) (set ruleSet) {
	rules, from := userRules, 0
	if site.Frame.Kind == sample.Kernel {
		rules, from = kernelRules, firstKernelRule
	}
	if site.Frame.Kind == sample.Native && site.Lost() {
		return lostUserName
	}
	for _, line := range site.Lines {
		name := line.Function
		if site.Frame.Kind == sample.Python {
			name += "@" + BaseName(line.File)
		}
		for i, r := range rules {
			if site.Named && slices.ContainsFunc(r.texts, func(text string) bool { return strings.Contains(name, text) }) {
				set |= 1 << (from + i)
			}
		}
	}
	return set
}

// stackRules returns the rules that each stack satisfies.
func (p *Profile) stackRules() []ruleSet {
	bySite := make([]ruleSet, len(p.Sites))
	for i := range p.Sites {
		bySite[i] = p.siteRules(&p.Sites[i])
	}
	byStack := make([]ruleSet, len(p.Stacks))
	for id := 1; id < len(p.Stacks); id++ {
		byStack[id] = byStack[p.Stacks[id].Parent] | bySite[p.Stacks[id].Site]
	}
	return byStack
}

func waitKind(w sample.Wait, in call, rules ruleSet, hasStack bool) sample.WaitKind {
	byKernel, byUser := rules.first(kernelRules, firstKernelRule), rules.first(userRules, 0)
	kind := in.kind
	if kind == sample.NotWaiting {
		kind = byKernel
	}
	isFutex := kind == sample.WaitLock && (in.name == "" || strings.HasPrefix(in.name, "futex"))
	switch {
	case w.State == sample.Runnable:
		return sample.WaitRunQueue
	case w.State == sample.Throttled:
		return sample.WaitThrottled
	case w.State == sample.Stopped, byKernel == sample.WaitStopped:
		return sample.WaitStopped
	case w.IO:
		return sample.WaitDisk
	case w.State == sample.Uninterruptible && kind != sample.WaitDisk && kind != sample.WaitChild:
		return sample.WaitKernel
	case isFutex && !hasStack: // most are not locks
		return sample.WaitOther
	case isFutex && byUser != sample.NotWaiting:
		return byUser
	case isFutex && rules&lostUserName != 0:
		return sample.WaitOther
	case (kind == sample.WaitIO || kind == sample.WaitSleep) && byUser != sample.NotWaiting && byUser != sample.WaitCondition:
		return byUser
	case kind == sample.NotWaiting:
		return sample.WaitOther
	}
	return kind
}

// Classify gives the counts of waiting in a batch tasks that have a kind.
func (rd *Reader) Classify(b *sample.Batch) {
	rules := rd.namedAsStored(b).stackRules()
	in := make([]call, len(b.Tasks))
	for i := range b.Tasks {
		in[i] = callOf(b.Host.Arch, b.Tasks[i].Wait)
	}
	type key struct {
		task sample.TaskID
		kind sample.WaitKind
	}
	classified := map[key]sample.TaskID{}
	for i := range b.Slices {
		for j := range b.Slices[i].Counts {
			c := &b.Slices[i].Counts[j]
			if !b.Tasks[c.Task].Waits() {
				continue
			}
			k := key{c.Task, waitKind(b.Tasks[c.Task].Wait, in[c.Task], rules[c.Stack], c.Stack != sample.NoStack)}
			id, ok := classified[k]
			if !ok {
				id = sample.TaskID(len(b.Tasks))
				classified[k], b.Tasks = id, append(b.Tasks, b.Tasks[c.Task])
				b.Tasks[id].Wait.Kind = k.kind
			}
			c.Task = id
		}
	}
}
