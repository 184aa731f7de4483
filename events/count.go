package events

import (
	"runtime"
	"time"
)

// Reading is what one event counted over a block of code.
type Reading struct {
	Name string
	// Count is an estimate if Running is less than Enabled: the event then had
	// to share a hardware counter, and what it saw was scaled up.
	Count            uint64
	Enabled, Running time.Duration
	// UserOnly is set if the kernel was left out for want of privilege.
	UserOnly bool
}

// Count runs block on the calling goroutine, which it locks to its thread
// meanwhile, and returns what each event counted on that thread. Other
// processes and other goroutines, those that block starts included, are not
// counted. With an event such as "instructions:k" the count is of the kernel's
// work on that thread: the block's system calls and page faults, and any
// interrupts that arrive while it runs.
//
// Starting and stopping take one system call for each event, and their edges
// are counted too; count an empty block to see how much that is.
func Count(block func(), events ...Event) ([]Reading, error) {
	groups := make([]Group, len(events))
	for i, e := range events {
		if e.resolver == nil {
			return nil, errNotParsed
		}
		groups[i] = Group{e}
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	set, err := OpenCounters(groups, Target{Threads: []int{0}})
	if err != nil {
		return nil, err
	}
	defer set.Close()
	if err := set.Enable(); err != nil {
		return nil, err
	}
	block()
	if err := set.Disable(); err != nil {
		return nil, err
	}
	totals, err := set.Read()
	if err != nil {
		return nil, err
	}
	readings := make([]Reading, len(totals))
	for i, t := range totals {
		readings[i] = Reading{t.Event.Name, t.Estimate, time.Duration(t.Enabled), time.Duration(t.Running), t.UserOnly}
	}
	return readings, nil
}
