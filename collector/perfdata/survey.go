package perfdata

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/collector/process"
	"oprof/collector/unwind"
	"oprof/internal/sample"
)

const (
	// maxSpan bounds a recording's length, each second of which is a slice.
	maxSpan = 31 * 24 * time.Hour
	// maxRemembered bounds the threads and mappings at the start, and the distinct paths.
	maxRemembered = 1 << 22

	// recordCallchainDeferred is PERF_RECORD_CALLCHAIN_DEFERRED, from Linux 6.19.
	recordCallchainDeferred = 22
	// miscLostToFilter is PERF_RECORD_MISC_LOST_SAMPLES_BPF.
	miscLostToFilter = 1 << 15
)

// survey is what a first pass over a recording learns.
type survey struct {
	*recording
	first, last uint64 // the times of its records
	samples     uint64
	described   []sample.Event // by event.id
	// pidNamespace says that some user code was sampled without a PID.
	pidNamespace bool
	// lost is the sum of the PERF_RECORD_LOSTs, and lostInAll the total that perf read
	// from the kernel at the end. That includes what was lost after the last record.
	lost, lostInAll uint64

	// What was there at the start.
	running    map[int32]*running
	kernelMaps []mapping
	others     []any // cgroups and the kernel's generated code
	remembered int

	// paths holds a mapping of each path, and reused the paths that stood for several inodes.
	paths  map[string]mapping
	reused map[string]bool
	seen   [maxRecordType + 1]bool // by type
	notes  []string
}

// running is a process that was there before the recording.
type running struct {
	process.Snapshot
	mappings []mapping
}

func newSurvey(r *recording) (*survey, error) {
	s := &survey{
		recording: r, first: math.MaxUint64,
		running: map[int32]*running{}, paths: map[string]mapping{}, reused: map[string]bool{},
	}
	if r.unfinished {
		s.note("perf did not finish this file, so its last samples and its build IDs are missing")
	}
	for _, part := range r.parts {
		switch err := r.eachEntry(part, s.add); {
		case err == errPartial && !r.piped && !r.unfinished:
			return nil, damaged("%v", err)
		case ignorePartial(err) != nil:
			return nil, err
		case err != nil && !r.unfinished:
			s.note("%v, so its last samples are missing", err)
		}
	}
	s.last = max(s.last, untimed)
	s.first = min(s.first, s.last)
	if s.last-s.first > uint64(maxSpan) {
		return nil, damaged("its times span %d days, and the limit is %d",
			(s.last-s.first)/uint64(24*time.Hour), maxSpan/(24*time.Hour))
	}
	s.describeEvents()
	s.noteUnusable()
	if s.samples == 0 {
		return nil, s.errNoSamples()
	}
	return s, nil
}

func (s *survey) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(s.notes, text) {
		s.notes = append(s.notes, text)
	}
}

func (s *survey) add(e entry) error {
	s.seen[e.Type()] = true
	if e.event == nil {
		return s.addPerfs(e.Record)
	}
	if e.time > untimed {
		s.first, s.last = min(s.first, e.time), max(s.last, e.time)
	}
	switch e.Type() {
	case unix.PERF_RECORD_SAMPLE:
		return s.addSample(e)
	case unix.PERF_RECORD_MMAP, unix.PERF_RECORD_MMAP2:
		s.addMapping(e)
	case unix.PERF_RECORD_LOST:
		lost, _ := e.sideband().(perf.Lost)
		s.lost += lost.Records
	default:
		if e.time == 0 {
			s.addInitial(e)
		}
	}
	if s.remembered+len(s.paths)+len(s.buildIDs) > maxRemembered {
		return fmt.Errorf("it describes more than %d threads, mappings and files, which is the limit", maxRemembered)
	}
	return nil
}

func (e entry) sideband() any { return e.SidebandBefore(e.event.trailer) }

func (s *survey) addSample(e entry) error {
	var decoded perf.Sample
	if !e.AnySample(&e.event.layout, &decoded) {
		return damaged("sample %d is shorter than its fields", s.samples+1)
	}
	s.samples++
	e.event.sampled = true
	s.pidNamespace = s.pidNamespace || decoded.PID == 0 && decoded.Mode == unix.PERF_RECORD_MISC_USER
	return nil
}

// addPerfs takes one of perf's own records. In pipe mode they stand in for the header.
func (s *survey) addPerfs(rec perf.Record) error {
	const updateName = 2 // PERF_EVENT_UPDATE__NAME
	c := &cursor{rest: body(rec)}
	switch rec.Type() {
	case recordHeaderAttr:
		if len(c.rest) >= minAttrSize {
			attr := c.take(uint64(max(binary.LittleEndian.Uint32(c.rest[4:]), minAttrSize)))
			if !c.short && s.samples == 0 {
				return s.addEvent(attr, c.rest)
			}
		}
		return damaged("the description of an event is malformed, or follows samples")
	case recordFeature:
		feature := c.u64()
		return s.applyFeature(feature, c.rest)
	case recordBuildID:
		return s.applyFeature(featureBuildID, rec.Bytes()[:sizeOf(rec)])
	case recordEventUpdate:
		if kind, e := c.u64(), s.byID[c.u64()]; kind == updateName && e != nil {
			e.name = cString(c.rest)
		}
	}
	return nil
}

func (s *survey) process(pid int32) *running {
	p := s.running[pid]
	if p == nil {
		p = &running{Snapshot: process.Snapshot{PID: pid, Begun: untimed, Threads: map[int32]string{}}}
		s.running[pid] = p
	}
	return p
}

func (s *survey) addMapping(e entry) {
	m, ok := mappingOf(e)
	switch {
	case !ok:
	case m.kernel:
		s.kernelMaps = append(s.kernelMaps, m)
		s.remembered++
	case e.time == 0:
		p := s.process(m.PID)
		p.mappings = append(p.mappings, m)
		s.remembered++
	}
	if !ok || !m.isFile() {
		return
	}
	if before, known := s.paths[m.Path]; known && !m.sameInode(&before) {
		s.reused[m.Path] = true
	}
	s.paths[m.Path] = m
}

// addInitial takes a record that perf made up, to describe what was there before it began.
func (s *survey) addInitial(e entry) {
	s.remembered++
	switch r := e.sideband().(type) {
	case perf.Comm:
		s.process(r.PID).Threads[r.TID] = r.Name
	case perf.Fork:
		if r.PID == r.TID {
			s.process(r.PID).ParentPID = r.ParentPID
		}
	case perf.Cgroup, perf.Ksymbol:
		s.others = append(s.others, r)
	case perf.Lost:
		if e.Misc()&miscLostToFilter == 0 {
			s.lostInAll += r.Records
		}
	}
}

// describeEvents numbers the events that samples are counted under.
func (s *survey) describeEvents() {
	for _, e := range s.events {
		// A group's members have no samples of their own, but each of the leader's reads them.
		meant := e.attr.Sample != 0 && !s.seen[recordAuxtraceInfo] || e.has(unix.PERF_SAMPLE_READ)
		e.sampled = e.sampled || meant && !e.isSoftware(unix.PERF_COUNT_SW_DUMMY)
		if !e.sampled {
			continue
		}
		if e.has(unix.PERF_SAMPLE_STACK_USER) {
			e.arch = s.archOf(e)
		}
		e.id = sample.EventID(len(s.described))
		s.described = append(s.described, e.describe(s.described))
	}
}

// archOf returns the architecture by which an event's stack copies are unwound, or nil.
// A file that perf did not finish names none, but each has its own set of registers.
func (s *survey) archOf(e *event) *unwind.Arch {
	const x86Registers, arm64Registers = 0xff0fff, 1<<33 - 1
	mask := e.layout.RegsMask
	implied := map[uint64]string{x86Registers: "amd64", arm64Registers: "arm64"}[mask&arm64Registers]
	name := cmp.Or(s.host.Arch, implied)
	arch := unwind.ArchOf(map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[name])
	switch {
	case arch == nil:
		s.note("oprof unwinds stack copies of x86-64 and arm64 only, so these samples lack their user callers")
	case !e.has(unix.PERF_SAMPLE_REGS_USER) || mask&arch.RegsMask != arch.RegsMask:
		s.note("its stack copies lack some registers, so the samples lack their user callers; record without --user-regs")
	default:
		return arch
	}
	return nil
}

// unusableFields are the parts of a sample that a user asks for on purpose, and oprof passes over.
var unusableFields = []struct {
	fields uint64
	what   string
}{
	{unix.PERF_SAMPLE_BRANCH_STACK, "branch stacks (-b, -j or --call-graph lbr)"},
	{unix.PERF_SAMPLE_AUX, "samples of a hardware trace"},
	{unix.PERF_SAMPLE_RAW, "the fields of tracepoints and other raw data"},
	{unix.PERF_SAMPLE_WEIGHT | unix.PERF_SAMPLE_WEIGHT_STRUCT | unix.PERF_SAMPLE_PHYS_ADDR, "details of memory accesses"},
	{unix.PERF_SAMPLE_REGS_INTR, "interrupt registers"},
}

var unusableRecords = []struct {
	kind int
	what string
}{
	{recordAuxtraceInfo, "a hardware trace, such as Intel PT, Arm SPE or CoreSight"},
	{unix.PERF_RECORD_SWITCH, "records of context switches"},
	{unix.PERF_RECORD_SWITCH_CPU_WIDE, "records of context switches"},
	{recordCallchainDeferred, "deferred user call chains"},
}

func (s *survey) noteUnusable() {
	const format = "it holds %s, which oprof does not use"
	for _, u := range unusableFields {
		if slices.ContainsFunc(s.events, func(e *event) bool { return e.sampled && e.has(u.fields) }) {
			s.note(format, u.what)
		}
	}
	for _, u := range unusableRecords {
		if s.seen[u.kind] {
			s.note(format, u.what)
		}
	}
}

func (s *survey) errNoSamples() error {
	switch {
	case s.seen[recordAuxtraceInfo]:
		return errors.New("it holds a hardware trace and no samples; 'perf inject --itrace=i100usg --strip' makes some of it")
	case s.seen[recordStat]:
		return errors.New("it holds the counts of 'perf stat record' and no samples; 'perf stat report' shows them")
	case s.unfinished:
		return errors.New("it holds no samples: perf was killed before it wrote any, or is still recording")
	}
	return errors.New("it holds no samples")
}
