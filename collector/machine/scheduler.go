package machine

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"oprof/internal/sample"
)

// Totals is /proc/PID/schedstat: a thread's nanoseconds on a CPU and on a run queue, and its turns.
type Totals struct{ Ran, Queued, Switches uint64 }

// Wait is what /proc tells of what a thread waits for.
type Wait struct {
	sample.Wait
	Sleeps       uint64
	SP, PC       uint64 // 0 while it runs, and for a thread that may not be traced
	KernelThread bool
}

var errEnded = errors.New("the thread has ended")

// ioChannels are parts of the names of kernel functions that wait with in_iowait set.
var ioChannels = []string{"io_schedule", "wait_bit", "wait_on_page", "wait_on_buffer", "bio_wait", "dio_", "rq_qos", "blk_"}

func threadFile(pid, tid int32, name string) (string, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/%s", pid, tid, name))
	return string(text), err
}

// SchedulerTotals returns a thread's totals.
func SchedulerTotals(pid, tid int32) (t Totals, err error) {
	text, err := threadFile(pid, tid, "schedstat")
	if err == nil {
		_, err = fmt.Sscan(text, &t.Ran, &t.Queued, &t.Switches)
	}
	return t, err
}

// ThreadWait returns a thread's present wait. A runnable thread counts as running.
func ThreadWait(pid, tid int32) (w Wait, err error) {
	status, err := threadFile(pid, tid, "status")
	if err != nil {
		return w, err
	}
	field := func(name string) string {
		_, rest, _ := strings.Cut(status, "\n"+name+":\t")
		value, _, _ := strings.Cut(rest, "\n")
		return value
	}
	w.KernelThread = field("VmSize") == ""
	w.Sleeps, _ = strconv.ParseUint(field("voluntary_ctxt_switches"), 10, 64)
	switch state, _, _ := strings.Cut(field("State"), " "); state {
	case "R":
		return w, nil
	case "Z", "X":
		return w, errEnded
	case "T", "t":
		w.State = sample.Stopped
	case "D":
		channel, _ := threadFile(pid, tid, "wchan")
		w.State = sample.Uninterruptible
		w.IO = slices.ContainsFunc(ioChannels, func(part string) bool { return strings.Contains(channel, part) })
	default:
		w.State = sample.Interruptible
	}
	// The number or -1, the arguments if there is a number, SP and PC.
	text, _ := threadFile(pid, tid, "syscall")
	switch call := strings.Fields(text); {
	case len(call) >= 3:
		number, _ := strconv.Atoi(call[0])
		w.Call = uint16(number + 1)
		w.SP, _ = strconv.ParseUint(call[len(call)-2], 0, 64)
		w.PC, _ = strconv.ParseUint(call[len(call)-1], 0, 64)
	case len(call) == 1: // "running"
		w.Wait = sample.Wait{}
	}
	return w, nil
}

// Children returns a process's children that have started since a time.
func Children(pid int32, since uint64) (children []int32) {
	tids, _ := Threads(pid) // none if it has ended
	for _, tid := range tids {
		text, _ := threadFile(pid, tid, "children")
		for field := range strings.FieldsSeq(text) {
			child, _ := strconv.Atoi(field)
			stat, err := statOf(child)
			if err == nil && startOf(stat)+userTick >= since {
				children = append(children, int32(child))
			}
		}
	}
	return children
}

func statOf(pid int) (procfs.ProcStat, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return proc.Stat()
}

// CopyStack returns as many of size bytes from a thread's stack pointer as can be read.
func CopyStack(tid int32, sp uint64, size int) []byte {
	memory, err := openMemory(tid)
	if err != nil {
		return nil
	}
	defer memory.Close()
	stack := make([]byte, size)
	n, _ := memory.ReadAt(stack, int64(sp)) // most stacks end sooner
	return stack[:n]
}
