package perfdata

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"oprof/collector/machine"
	"oprof/collector/process"
	"oprof/internal/sample"
)

// recordedMachine is the [machine.Machine] that a recording was made on, as far as
// its header and the files here can stand in for it. Its files never change, and
// its processes have all gone.
type recordedMachine struct {
	*survey
	cfg   Config
	facts machine.Facts
	// wallOffset turns a record's time into Unix nanoseconds.
	wallOffset int64
	// mayBeHere says that the recording names this host, or none.
	mayBeHere bool

	files  *fileFinder
	kernel *kernelFinder
	cache  *imageCache
}

var errNotRecorded = errors.New("a recording does not hold that")

func newRecordedMachine(s *survey, cfg Config) *recordedMachine {
	m := &recordedMachine{survey: s, cfg: cfg, wallOffset: s.wallOffset, cache: newImageCache()}
	if m.wallOffset == 0 {
		written := min(max(cfg.Written.Unix(), 0), maxTime/int64(time.Second))
		m.wallOffset = written*int64(time.Second) + int64(cfg.Written.Nanosecond()) - int64(s.last)
	}
	hostname, _ := os.Hostname()
	m.mayBeHere = s.host.Name == "" || s.host.Name == hostname
	m.facts = machine.Facts{Host: s.host, PIDNamespace: s.pidNamespace}
	// perf does not record the boot's ID. This one keeps two recordings' PIDs apart.
	m.facts.BootID = fmt.Sprintf("perf-%x-%x", s.first, s.samples)
	m.files, m.kernel = newFileFinder(m), newKernelFinder(m)
	return m
}

// latestWall returns the latest that the wall clock can have shown at a record's time.
// A copied file has a later time stamp than it had, but no boot began later than this one.
func (m *recordedMachine) latestWall(t uint64) time.Time {
	const drift = 5000 // perf's clock strays from CLOCK_MONOTONIC by less than one part in this
	t = max(t, m.first)
	offset := m.wallOffset
	if m.survey.wallOffset == 0 && m.mayBeHere {
		offset = min(offset, machine.WallOffset()+int64(time.Second)+int64(t/drift))
	}
	return time.Unix(0, int64(t)+offset)
}

// keyAbsentImages gives keys to the images whose bytes were not found, from which
// reports know what to ask for.
func (m *recordedMachine) keyAbsentImages(b *sample.Batch) {
	for i := range b.Images {
		switch img := &b.Images[i]; {
		case img.Key != "":
		case img.Path == sample.KernelPath && m.kernel.symbols == nil:
			img.Key = sample.UnidentifiedKey
		case img.Kind == sample.Native && img.Path[0] == '/':
			img.BuildID = m.files.absent[img.Path]
			img.Key = sample.KeyOfAbsent(img.BuildID)
		}
	}
}

func (m *recordedMachine) Facts() machine.Facts { return m.facts }
func (m *recordedMachine) Kernel() sample.Image { return m.kernel.image }

func (m *recordedMachine) Kallsyms() (io.ReadCloser, error) { return m.kernel.open() }

func (m *recordedMachine) MappedFile(mapped machine.Mapped, _ machine.Stamp) (machine.File, error) {
	if mapped.Backing == process.VDSO {
		return m.files.vdso()
	}
	return m.files.open(mapped.File.Value().Inode)
}

// File serves the search for debug files, which checks what it is given.
func (m *recordedMachine) File(_, _ int32, path string) (machine.File, error) { return statFile(path) }

// Process is asked about one that no record has announced. The answer leaves it
// with what later records have said.
func (m *recordedMachine) Process(pid int32) (*process.Snapshot, error) {
	return &process.Snapshot{PID: pid, Begun: untimed, Exe: sample.UnknownPath}, nil
}

func (m *recordedMachine) Now() uint64                               { return m.last }
func (*recordedMachine) FromWall(int64) uint64                       { return 0 }
func (*recordedMachine) Exists(_, _ int32) bool                      { return true }
func (*recordedMachine) Modified() (modified, ended []machine.Watch) { return nil, nil }
func (*recordedMachine) Unwatch(machine.Watch)                       {}

func (*recordedMachine) MountPoint(int32, uint64) string           { return "" }
func (*recordedMachine) CgroupPaths() map[uint64]string            { return nil }
func (*recordedMachine) CgroupsOf(int32) ([]string, error)         { return nil, nil }
func (*recordedMachine) Memory(_, _ int32) (machine.Memory, error) { return nil, errNotRecorded }

func (*recordedMachine) Credentials(_, _ int32) (machine.Credentials, error) {
	return machine.Credentials{}, errNotRecorded
}

func (*recordedMachine) UID(int32) (uint32, error) { return 0, errNotRecorded }

func (*recordedMachine) UserName(uint32) string { return "" }

func (*recordedMachine) Arguments(int32) string { return "" }

func (*recordedMachine) Container(string) machine.Container { return machine.Container{} }

func (*recordedMachine) Directory(_, _ int32, _ string) (machine.Directory, error) {
	return nil, errNotRecorded
}
