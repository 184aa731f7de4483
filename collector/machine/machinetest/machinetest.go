// Package machinetest is a machine in memory, whose clock moves only when a test moves it.
package machinetest

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"oprof/collector/machine"
	"oprof/collector/perf"
	"oprof/collector/process"
	"oprof/internal/sample"
)

// Machine implements [machine.Machine]. Its wall clock equals its monotonic one.
type Machine struct {
	Time  uint64
	Known machine.Facts
	// Processes is what /proc shows.
	Processes map[int32]*process.Snapshot
	// Cgroups is what the cgroup file system shows, and ProcCgroups /proc/TID/cgroup.
	Cgroups     map[uint64]string
	ProcCgroups map[int32][]string
	Symbols     string // kallsyms
	// Memories holds what processes have at some addresses.
	Memories map[int32]Memory
	// UIDs and CommandLines are by PID, UserNames by UID and Containers by cgroup.
	UIDs         map[int32]uint32
	CommandLines map[int32]string
	UserNames    map[uint32]string
	Containers   map[string]machine.Container
	// NoInotify makes every watch fail.
	NoInotify bool

	files           map[string]*File
	lastInode       uint64
	modified, ended []machine.Watch
}

// New returns a machine that has been up for an hour and has no processes.
func New() *Machine {
	return &Machine{
		Time:        uint64(time.Hour),
		Known:       machine.Facts{Host: sample.Host{BootID: "boot"}},
		Processes:   map[int32]*process.Snapshot{},
		Cgroups:     map[uint64]string{},
		ProcCgroups: map[int32][]string{},
		Memories:    map[int32]Memory{},
		files:       map[string]*File{},
	}
}

// Sleep moves the clock on.
func (m *Machine) Sleep(d time.Duration) { m.Time += uint64(d) }

// Start makes a process show in /proc.
func (m *Machine) Start(pid int32, exe string, mappings ...perf.Mmap) {
	m.Processes[pid] = &process.Snapshot{
		PID: pid, Started: m.Time, Exe: exe, Threads: map[int32]string{pid: path.Base(exe)}, Mappings: mappings,
	}
}

// File is an inode.
type File struct {
	Device uint64
	UID    uint32
	// ReadError, if set, is what every read gives.
	ReadError error
	// Reads counts the calls of ReadAt.
	Reads int

	machine *Machine
	data    []byte
	inode   uint64
	written int64
	watched bool
}

// Write creates a file, or overwrites it in place.
func (m *Machine) Write(path string, data []byte) *File {
	f := m.files[path]
	if f == nil {
		m.lastInode++
		f = &File{machine: m, Device: 1, inode: m.lastInode}
		m.files[path] = f
	}
	if f.watched {
		f.watched, m.modified = false, append(m.modified, machine.Watch(f.inode))
		m.ended = append(m.ended, machine.Watch(f.inode))
	}
	f.data, f.written = data, int64(m.Time)
	return f
}

// Append adds to a file.
func (m *Machine) Append(path, text string) {
	var data []byte
	if f := m.files[path]; f != nil {
		data = f.data
	}
	m.Write(path, append(data, text...))
}

// Remove puts a file out of reach.
func (m *Machine) Remove(path string) {
	if f := m.files[path]; f != nil && f.watched {
		m.ended = append(m.ended, machine.Watch(f.inode))
	}
	delete(m.files, path)
}

// Mmap returns the record for a mapping of 1 MiB of a file, or of anonymous
// memory if there is no such file.
func (m *Machine) Mmap(pid int32, start uint64, path string) perf.Mmap {
	r := perf.Mmap{PID: pid, Start: start, Size: 1 << 20, Path: path}
	if f := m.files[path]; f != nil {
		r.Device, r.Inode = f.Device, f.inode
	}
	return r
}

// ELF returns an ELF file whose code is the given text.
func ELF(text string) []byte {
	const headers = 64 + 56
	size := uint64(headers + len(text))
	header := elf.Header64{
		Type: uint16(elf.ET_DYN), Machine: uint16(elf.EM_X86_64), Version: 1,
		Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 1,
	}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	segment := elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Filesz: size, Memsz: size}
	data, _ := binary.Append(nil, binary.LittleEndian, header) // both have a fixed size
	data, _ = binary.Append(data, binary.LittleEndian, segment)
	return append(data, text...)
}

// Now implements [machine.Machine].
func (m *Machine) Now() uint64 { return m.Time }

// FromWall implements [machine.Machine].
func (m *Machine) FromWall(t int64) uint64 { return uint64(t) }

// Facts implements [machine.Machine].
func (m *Machine) Facts() machine.Facts { return m.Known }

// Exists implements [machine.Machine].
func (m *Machine) Exists(pid, _ int32) bool { return m.Processes[pid] != nil }

// Modified implements [machine.Machine].
func (m *Machine) Modified() (modified, ended []machine.Watch) {
	modified, ended, m.modified, m.ended = m.modified, m.ended, nil, nil
	return modified, ended
}

// Unwatch implements [machine.Machine].
func (m *Machine) Unwatch(machine.Watch) {}

// Process implements [machine.Machine].
func (m *Machine) Process(pid int32) (*process.Snapshot, error) {
	if m.Processes[pid] == nil {
		return nil, fs.ErrNotExist
	}
	snapshot := *m.Processes[pid]
	snapshot.Begun = m.Time
	return &snapshot, nil
}

// Credentials implements [machine.Machine].
func (m *Machine) Credentials(pid, _ int32) (machine.Credentials, error) {
	_, err := m.Process(pid)
	return machine.Credentials{OwnPID: pid}, err
}

// UID implements [machine.Machine].
func (m *Machine) UID(pid int32) (uint32, error) {
	_, err := m.Process(pid)
	return m.UIDs[pid], err
}

// UserName implements [machine.Machine].
func (m *Machine) UserName(uid uint32) string { return m.UserNames[uid] }

// Arguments implements [machine.Machine].
func (m *Machine) Arguments(pid int32) string { return m.CommandLines[pid] }

// Container implements [machine.Machine].
func (m *Machine) Container(cgroup string) machine.Container { return m.Containers[cgroup] }

// MappedFile implements [machine.Machine].
func (m *Machine) MappedFile(where machine.Mapped, _ machine.Stamp) (machine.File, error) {
	if where.Backing == process.VDSO {
		return machine.MemoryFile(ELF("<vdso>")), nil
	}
	if f := m.files[where.Path()]; f != nil && f.inode == where.File.Value().Inode {
		return f, nil
	}
	return nil, machine.ErrGone
}

// File implements [machine.Machine].
func (m *Machine) File(_, _ int32, path string) (machine.File, error) {
	return directory{m, "/"}.File(path)
}

// Memory implements [machine.Machine].
func (m *Machine) Memory(pid, _ int32) (machine.Memory, error) {
	_, err := m.Process(pid)
	return m.Memories[pid], err
}

// Memory holds runs of bytes by their addresses.
type Memory map[uint64][]byte

// ReadAt implements [machine.Memory].
func (m Memory) ReadAt(p []byte, address int64) (int, error) {
	for start, data := range m {
		if offset := uint64(address) - start; offset < uint64(len(data)) {
			return bytes.NewReader(data).ReadAt(p, int64(offset))
		}
	}
	return 0, unix.EIO
}

// Close implements [machine.Memory].
func (Memory) Close() error { return nil }

// Directory implements [machine.Machine].
func (m *Machine) Directory(_, _ int32, path string) (machine.Directory, error) {
	return directory{m, path}, nil
}

// MountPoint implements [machine.Machine]. It is the folder of a file on that device.
func (m *Machine) MountPoint(_ int32, device uint64) string {
	for name, f := range m.files {
		if f.Device == device {
			return path.Dir(name)
		}
	}
	return ""
}

// CgroupPaths implements [machine.Machine].
func (m *Machine) CgroupPaths() map[uint64]string { return m.Cgroups }

// CgroupsOf implements [machine.Machine].
func (m *Machine) CgroupsOf(tid int32) ([]string, error) {
	groups, ok := m.ProcCgroups[tid]
	if !ok {
		return nil, fs.ErrNotExist
	}
	return groups, nil
}

// Kernel implements [machine.Machine].
func (m *Machine) Kernel() sample.Image {
	return sample.Image{Kind: sample.Kernel, Key: "kernel-boot", Path: sample.KernelPath}
}

// Kallsyms implements [machine.Machine].
func (m *Machine) Kallsyms() (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader(m.Symbols)), nil
}

type directory struct {
	machine *Machine
	path    string
}

func (d directory) File(name string) (machine.File, error) {
	if f := d.machine.files[path.Join(d.path, name)]; f != nil {
		return f, nil
	}
	return nil, fs.ErrNotExist
}

func (directory) Close() {}

// ReadAt implements [machine.File].
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	f.Reads++
	if f.ReadError != nil {
		return 0, f.ReadError
	}
	return bytes.NewReader(f.data).ReadAt(p, offset)
}

// Stamp implements [machine.File].
func (f *File) Stamp() (machine.Stamp, error) {
	return machine.Stamp{
		Device: f.Device, Inode: f.inode, Size: int64(len(f.data)), Modified: f.written, Changed: f.written, UID: f.UID,
	}, nil
}

// Watch implements [machine.File].
func (f *File) Watch() machine.Watch {
	if f.machine.NoInotify {
		return 0
	}
	f.watched = true
	return machine.Watch(f.inode)
}

// Keep implements [machine.File].
func (f *File) Keep(cache machine.ImageCache, key string) {
	machine.MemoryFile(f.data).Keep(cache, key)
}

// Close implements [machine.File].
func (f *File) Close() {}

// Cache is a [machine.ImageCache] in memory.
type Cache map[string][]byte

// Has implements [machine.ImageCache].
func (c Cache) Has(key string) bool { return c[key] != nil }

// Read implements [machine.ImageCache].
func (c Cache) Read(key string, size int64) []byte {
	if int64(len(c[key])) != size {
		return nil
	}
	return c[key]
}

// KeepFile implements [machine.ImageCache].
func (c Cache) KeepFile(key string, f *os.File) {
	defer f.Close()
	_ = c.Keep(key, f)
}

// Keep implements [machine.ImageCache].
func (c Cache) Keep(key string, r io.Reader) (err error) {
	c[key], err = io.ReadAll(r)
	return err
}

// Append implements [machine.ImageCache].
func (c Cache) Append(key string, data []byte) error {
	c[key] = append(c[key], data...)
	return nil
}
