package sample

import "time"

// WaitEvent is the name of the event that measures waiting.
const WaitEvent = "wait"

// WaitPeriod is the weight of one sample of waiting.
const WaitPeriod = uint64(time.Millisecond)

// Wait is the facts about what a thread waited for. The zero value is a thread
// that was running.
type Wait struct {
	State WaitState
	IO    bool // task_struct.in_iowait
	// Call is the number of the system call plus one, on the host's architecture.
	// It is 0 outside a call.
	Call uint16
	// Kind is what reports make of these facts and of the stack. It is not stored.
	Kind WaitKind
}

// WaitState is a thread's state in the scheduler.
type WaitState uint8

// The states. The BPF program uses the same numbers.
const (
	Running         WaitState = iota
	Runnable                  // on a run queue
	Throttled                 // runnable, in a cgroup that has used up its quota
	Interruptible             // TASK_INTERRUPTIBLE, or TASK_IDLE
	Uninterruptible           // TASK_UNINTERRUPTIBLE
	Stopped                   // by a signal, a tracer or the freezer
	Unseen                    // blocked, but never while it was looked at
)

// Blocked reports whether the thread waits for something other than a CPU.
func (s WaitState) Blocked() bool { return s >= Interruptible }

// Waits reports whether the task's counts are waiting time.
func (t *Task) Waits() bool { return t.Wait.State != Running }

// WaitKind is a kind of waiting, as users select it.
type WaitKind uint8

// The kinds. Those before [WaitIO] hold up work; the others are also how threads
// pass the time when there is none.
const (
	NotWaiting WaitKind = iota
	WaitLock
	WaitDisk
	WaitRunQueue
	WaitThrottled
	WaitKernel
	WaitStopped
	WaitIO
	WaitCondition
	WaitSleep
	WaitChild
	WaitOther
)

// WaitKindNames holds the kinds' names, by number.
var WaitKindNames = []string{
	"running", "lock", "disk", "runqueue", "throttled", "kernel", "stopped", "io", "condition", "sleep", "child", "other",
}

func (k WaitKind) String() string { return WaitKindNames[k] }

// MayBeIdle reports whether threads with nothing to do wait in this way.
func (k WaitKind) MayBeIdle() bool { return k >= WaitIO }
