package sample

import (
	"encoding/binary"
	"iter"
)

// Task is a thread while it ran one program under one name in one cgroup.
// The strings may hold any bytes, and are empty where nothing is known.
type Task struct {
	PID, TID int32 // in the collector's PID namespace, or [Dropped]
	// Started tells apart processes with one PID: when the process was
	// created, in nanoseconds since boot. It is 0 if unknown or dropped.
	// A pprof file has no processes, and there it is the sample's place in the file.
	Started   uint64
	Ancestors Ancestors
	// Arguments is the command line, with a NUL between its words. It is recorded only on request.
	Arguments string

	// The rest outlasts rolling up.

	Comm          string // the thread's name
	Exe           string // the program's path; empty for a kernel thread
	Build         string // the program's [Image.Build]
	Parent        string // the program that its parent ran when it was created
	User          string // the name of UID on the host, or else the number
	Cgroup        string // empty for the root cgroup
	Container     string // the container's ID, if any
	ContainerName string
	Pod           string // NAMESPACE/NAME
	Labels        string // those of a sample in a pprof file, as report/importer spells them
	UID           uint32 // the real one; meaningless without User
	Idle          bool   // the kernel's idle loop
	Wait          Wait   // set for the counts of waiting time, and for no others
}

// WithoutIDs returns what is left of t when threads are not told apart.
func (t Task) WithoutIDs() Task {
	t.PID, t.TID, t.Started, t.Ancestors, t.Arguments = Dropped, Dropped, 0, "", ""
	return t
}

// OutsiderComm names the one task that stands for every thread outside the
// collector's PID namespace.
const OutsiderComm = "[outside]"

// InterruptsComm names the task, and the program, that stands for interrupts
// and softirqs that ran on an otherwise idle CPU.
const InterruptsComm = "[interrupts]"

// Ancestors lists the processes from which one descends, the oldest first and its
// parent last. They need not have been sampled. Each is a PID and a start time,
// as two varints; it is a string so that tasks stay comparable.
type Ancestors string

// MaxAncestors bounds the list. A longer one loses its middle.
const MaxAncestors = 64

// All yields the PID and the start time of each ancestor.
func (a Ancestors) All() iter.Seq2[int32, uint64] {
	return func(yield func(int32, uint64) bool) {
		for rest := []byte(a); len(rest) > 0; {
			pid, n := binary.Uvarint(rest)
			started, m := binary.Uvarint(rest[max(n, 0):])
			if n <= 0 || m <= 0 || !yield(int32(pid), started) {
				return
			}
			rest = rest[n+m:]
		}
	}
}

// With returns the ancestors of a child of the process whose ancestors are a.
func (a Ancestors) With(pid int32, started uint64) Ancestors {
	put := func(list []byte, pid int32, started uint64) []byte {
		return binary.AppendUvarint(binary.AppendUvarint(list, uint64(pid)), started)
	}
	length := 0
	for range a.All() {
		length++
	}
	list := make([]byte, 0, len(a)+2*binary.MaxVarintLen64)
	at := 0
	for pid, started := range a.All() {
		if length < MaxAncestors || at != MaxAncestors/2 {
			list = put(list, pid, started)
		}
		at++
	}
	return Ancestors(put(list, pid, started))
}
