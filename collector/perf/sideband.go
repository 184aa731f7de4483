package perf

import (
	"bytes"

	"golang.org/x/sys/unix"
)

// MaxSideband is the size of the largest side-band record: a mapping with a
// path of PATH_MAX bytes.
const MaxSideband = 4096 + 128

// Mmap announces an executable mapping.
type Mmap struct {
	PID                 int32
	Start, Size, Offset uint64
	Device, Inode       uint64
	Generation          uint64 // of the inode; tells a reused number apart
	Path                string
}

// Comm announces a thread's new name, or that its process began a new program.
type Comm struct {
	PID, TID int32
	Name     string
	Exec     bool
}

// Fork announces a thread, which is a new process if PID equals TID.
type Fork struct {
	PID, TID             int32
	ParentPID, ParentTID int32
}

// Exit announces the end of one thread.
type Exit struct{ PID, TID int32 }

// Lost says how many records found the ring full.
type Lost struct{ Records uint64 }

// Cgroup announces a new cgroup.
type Cgroup struct {
	ID   uint64
	Path string
}

// Ksymbol announces that the kernel made or removed code, such as a BPF program.
type Ksymbol struct {
	Start, Size uint64
	Name        string
	Removed     bool
}

// Sideband decodes any record but a sample into one of this file's types. It
// returns nil for other and malformed records.
func (r Record) Sideband() any { return r.SidebandBefore(trailerWords) }

// SidebandBefore is [Record.Sideband] for an event whose struct sample_id has some number of words.
func (r Record) SidebandBefore(trailer int) any {
	if len(r) < 1+trailer {
		return nil
	}
	body := r[1 : len(r)-trailer]
	switch kind, n := r.Type(), len(body); {
	case kind == unix.PERF_RECORD_MMAP2 && n > 8:
		return Mmap{
			PID: int32(body[0]), Start: body[1], Size: body[2], Offset: body[3],
			Device: unix.Mkdev(uint32(body[4]), uint32(body[4]>>32)), Inode: body[5], Generation: body[6],
			Path: text(body[8:]),
		}
	case kind == unix.PERF_RECORD_MMAP && n > 4:
		return Mmap{PID: int32(body[0]), Start: body[1], Size: body[2], Offset: body[3], Path: text(body[4:])}
	case kind == unix.PERF_RECORD_COMM && n > 1:
		return Comm{
			PID: int32(body[0]), TID: int32(body[0] >> 32), Name: text(body[1:]),
			Exec: r.Misc()&unix.PERF_RECORD_MISC_COMM_EXEC != 0,
		}
	case kind == unix.PERF_RECORD_FORK && n > 1:
		return Fork{PID: int32(body[0]), ParentPID: int32(body[0] >> 32), TID: int32(body[1]), ParentTID: int32(body[1] >> 32)}
	case kind == unix.PERF_RECORD_EXIT && n > 1:
		return Exit{PID: int32(body[0]), TID: int32(body[1])}
	case kind == unix.PERF_RECORD_LOST && n > 1:
		return Lost{Records: body[1]}
	case kind == unix.PERF_RECORD_LOST_SAMPLES && n > 0:
		return Lost{Records: body[0]}
	case kind == unix.PERF_RECORD_CGROUP && n > 1:
		return Cgroup{ID: body[0], Path: text(body[1:])}
	case kind == unix.PERF_RECORD_KSYMBOL && n > 2:
		return Ksymbol{
			Start: body[0], Size: uint64(uint32(body[1])), Name: text(body[2:]),
			Removed: body[1]>>48&unix.PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER != 0,
		}
	}
	return nil
}

func text(words []uint64) string {
	s, _, _ := bytes.Cut(bytesOf(words), []byte{0})
	return string(s)
}
