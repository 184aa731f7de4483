package perf

import (
	"math/bits"

	"golang.org/x/sys/unix"
)

// This file decodes the records of events that another program opened, with
// whatever sample_type it chose.

// LayoutOf returns the layout of an event's samples.
func LayoutOf(attr *unix.PerfEventAttr) Layout {
	return Layout{
		Fields: attr.Sample_type, RegsMask: attr.Sample_regs_user,
		ReadFormat: attr.Read_format, BranchType: attr.Branch_sample_type, IntrRegsMask: attr.Sample_regs_intr,
	}
}

// Words returns how many of some one-word fields the layout has.
func (l *Layout) Words(fields uint64) int { return bits.OnesCount64(l.Fields & fields) }

// AnySample is [Record.Sample] for any layout. A field that it lacks is left 0, but
// the PID, TID and CPU are then -1.
func (r Record) AnySample(l *Layout, s *Sample) bool {
	*s = Sample{}
	s.PID, s.TID, s.CPU, s.Mode = -1, -1, -1, r.Misc()&unix.PERF_RECORD_MISC_CPUMODE_MASK
	f := fields{rest: r[1:]}
	f.skip(l.Words(unix.PERF_SAMPLE_IDENTIFIER))
	if l.Fields&unix.PERF_SAMPLE_IP != 0 {
		s.IP = f.word()
	}
	if l.Fields&unix.PERF_SAMPLE_TID != 0 {
		ids := f.word()
		s.PID, s.TID = int32(ids), int32(ids>>32)
	}
	if l.Fields&unix.PERF_SAMPLE_TIME != 0 {
		s.Time = f.word()
	}
	f.skip(l.Words(unix.PERF_SAMPLE_ADDR | unix.PERF_SAMPLE_ID | unix.PERF_SAMPLE_STREAM_ID))
	if l.Fields&unix.PERF_SAMPLE_CPU != 0 {
		s.CPU = int32(f.word())
	}
	if l.Fields&unix.PERF_SAMPLE_PERIOD != 0 {
		s.Period = f.word()
	}
	if l.Fields&unix.PERF_SAMPLE_READ != 0 {
		s.Read = f.readFormat(l)
	}
	return f.decodeStacks(l, s)
}

func (f *fields) skip(n int) { f.words(uint64(n)) }

// readWords returns the words of struct read_format that are its times, and those of each counter.
func (l *Layout) readWords() (times, counter int) {
	times = bits.OnesCount64(l.ReadFormat & (unix.PERF_FORMAT_TOTAL_TIME_ENABLED | unix.PERF_FORMAT_TOTAL_TIME_RUNNING))
	return times, 1 + bits.OnesCount64(l.ReadFormat&(unix.PERF_FORMAT_ID|unix.PERF_FORMAT_LOST))
}

func (f *fields) readFormat(l *Layout) []uint64 {
	times, counter := l.readWords()
	if l.ReadFormat&unix.PERF_FORMAT_GROUP == 0 {
		return f.words(uint64(times + counter))
	}
	counters := min(f.word(), uint64(len(f.rest)+1))
	f.skip(times)
	return f.words(counters * uint64(counter))
}

// Counters calls visit with the ID and value of each counter that a sample read.
// It needs PERF_FORMAT_ID.
func (l *Layout) Counters(s *Sample, visit func(id, value uint64)) {
	times, counter := l.readWords()
	if l.ReadFormat&unix.PERF_FORMAT_GROUP == 0 {
		visit(s.Read[1+times], s.Read[0])
		return
	}
	for i := 0; i < len(s.Read); i += counter {
		visit(s.Read[i+1], s.Read[i])
	}
}

func (f *fields) skipBranches(l *Layout) {
	const branchCounters = 1 << 19 // PERF_SAMPLE_BRANCH_COUNTERS
	branches, words := min(f.word(), uint64(len(f.rest)+1)), uint64(3)
	if l.BranchType&unix.PERF_SAMPLE_BRANCH_HW_INDEX != 0 {
		f.skip(1)
	}
	if l.BranchType&branchCounters != 0 {
		words++
	}
	f.words(branches * words)
}

// The fields that lie between the user stack and the cgroup.
const (
	beforeIntrRegs = unix.PERF_SAMPLE_WEIGHT | unix.PERF_SAMPLE_WEIGHT_STRUCT | unix.PERF_SAMPLE_DATA_SRC |
		unix.PERF_SAMPLE_TRANSACTION
	beforeCgroup = beforeIntrRegs | unix.PERF_SAMPLE_REGS_INTR | unix.PERF_SAMPLE_PHYS_ADDR
)

func (f *fields) skipToCgroup(l *Layout) {
	f.skip(l.Words(beforeIntrRegs))
	if l.Fields&unix.PERF_SAMPLE_REGS_INTR != 0 && f.word() != unix.PERF_SAMPLE_REGS_ABI_NONE {
		f.skip(bits.OnesCount64(l.IntrRegsMask))
	}
	f.skip(l.Words(unix.PERF_SAMPLE_PHYS_ADDR))
}
