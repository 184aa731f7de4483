package perf

import (
	"math/bits"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Record is one perf record, header first.
type Record []uint64

// Type returns the record's PERF_RECORD_ constant.
func (r Record) Type() uint32 { return uint32(r[0]) }

// Misc returns the header's PERF_RECORD_MISC_ bits.
func (r Record) Misc() uint16 { return uint16(r[0] >> 32) }

// Bytes returns the record's words as bytes.
func (r Record) Bytes() []byte { return bytesOf(r) }

// CommonFields must be in the sample_type of every event whose ring is read,
// together with sample_id_all. They put the time at a known place.
const CommonFields = unix.PERF_SAMPLE_IDENTIFIER | unix.PERF_SAMPLE_IP | unix.PERF_SAMPLE_TID | unix.PERF_SAMPLE_TIME

const (
	sampleTimeWord = 4
	trailerWords   = 3 // after other records: PID and TID, time, event ID
)

// Layout says which fields an event's samples have.
type Layout struct {
	Fields   uint64 // sample_type
	RegsMask uint64 // sample_regs_user
	// Only other programs' events have these.
	ReadFormat   uint64 // read_format
	BranchType   uint64 // branch_sample_type
	IntrRegsMask uint64 // sample_regs_intr
}

// Sample is a decoded sample. Its slices point into the record.
type Sample struct {
	IP       uint64
	PID, TID int32
	Time     uint64
	Mode     uint16 // PERF_RECORD_MISC_KERNEL, _USER and so on
	Period   uint64
	// Kernel and User are the two parts of the kernel's call chain.
	Kernel, User []uint64
	Raw          []byte
	ABI          uint64 // 0 without user registers
	Regs         []byte
	Stack        []byte // the part of the copy that the kernel could read
	Cgroup       uint64

	// Only [Record.AnySample] gives these.
	CPU  int32    // -1 if the sample does not say
	Read []uint64 // struct read_format
}

// EventID returns the ID of the event that wrote a sample.
func (r Record) EventID() uint64 {
	if len(r) < 2 {
		return 0
	}
	return r[1]
}

// Sample decodes a PERF_RECORD_SAMPLE into s, and reports whether it was well formed.
// Its event has [CommonFields], and beyond those any of period, call chain, raw
// data, user registers, user stack and cgroup.
func (r Record) Sample(l Layout, s *Sample) bool {
	if len(r) <= sampleTimeWord {
		return false
	}
	*s = Sample{}
	s.IP, s.PID, s.TID, s.Time = r[2], int32(r[3]), int32(r[3]>>32), r[sampleTimeWord]
	s.Mode = r.Misc() & unix.PERF_RECORD_MISC_CPUMODE_MASK
	f := fields{rest: r[sampleTimeWord+1:]}
	if l.Fields&unix.PERF_SAMPLE_PERIOD != 0 {
		s.Period = f.word()
	}
	return f.decodeStacks(&l, s)
}

// decodeStacks decodes the fields from the call chain on.
func (f *fields) decodeStacks(l *Layout, s *Sample) bool {
	if l.Fields&unix.PERF_SAMPLE_CALLCHAIN != 0 {
		s.Kernel, s.User = splitChain(f.words(f.word()))
	}
	if l.Fields&unix.PERF_SAMPLE_RAW != 0 {
		if len(f.rest) == 0 {
			return false
		}
		size := uint64(uint32(f.rest[0]))
		if raw := bytesOf(f.words((4 + size + 7) / 8)); !f.short {
			s.Raw = raw[4 : 4+size]
		}
	}
	if l.Fields&unix.PERF_SAMPLE_BRANCH_STACK != 0 {
		f.skipBranches(l)
	}
	if l.Fields&unix.PERF_SAMPLE_REGS_USER != 0 {
		s.ABI = f.word()
		if s.ABI != unix.PERF_SAMPLE_REGS_ABI_NONE {
			s.Regs = bytesOf(f.words(uint64(bits.OnesCount64(l.RegsMask))))
		}
	}
	if l.Fields&unix.PERF_SAMPLE_STACK_USER != 0 {
		if size := f.word(); size != 0 {
			stack := bytesOf(f.words(size / 8))
			s.Stack = stack[:min(f.word(), uint64(len(stack)))]
		}
	}
	if l.Fields&unix.PERF_SAMPLE_CGROUP != 0 {
		if l.Fields&beforeCgroup != 0 {
			f.skipToCgroup(l)
		}
		s.Cgroup = f.word()
	}
	return !f.short
}

// fields reads a record's variable part. Past its end it gives zeros.
type fields struct {
	rest  []uint64
	short bool
}

func (f *fields) words(n uint64) []uint64 {
	if n > uint64(len(f.rest)) {
		f.short = true
		return nil
	}
	taken := f.rest[:n]
	f.rest = f.rest[n:]
	return taken
}

func (f *fields) word() uint64 {
	if w := f.words(1); w != nil {
		return w[0]
	}
	return 0
}

func bytesOf(words []uint64) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), 8*len(words))
}

// The markers that open the parts of a call chain.
const (
	ContextKernel = 1<<64 + unix.PERF_CONTEXT_KERNEL
	ContextUser   = 1<<64 + unix.PERF_CONTEXT_USER
	firstContext  = 1<<64 + unix.PERF_CONTEXT_MAX
)

func splitChain(chain []uint64) (kernel, user []uint64) {
	if len(chain) > 0 && chain[0] == ContextKernel {
		end := 1
		for end < len(chain) && chain[end] < firstContext {
			end++
		}
		kernel, chain = chain[1:end], chain[end:]
	}
	if len(chain) > 0 && chain[0] == ContextUser {
		user = chain[1:]
	}
	return kernel, user
}
