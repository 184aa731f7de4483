package perfdata

import (
	"debug/elf"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"oprof/collector/machine"
	"oprof/collector/perf"
	"oprof/collector/process"
	"oprof/internal/elffile"
	"oprof/internal/safefile"
	"oprof/internal/sample"
)

// fileFinder finds the files that ran. A file here counts as one if it has the
// recorded build ID. Where none was recorded, it must be the very inode that was
// mapped, and not have been written to since.
type fileFinder struct {
	machine *recordedMachine
	// The resolver knows a file by a number, which stands where the inode did.
	numbers map[identity]uint64
	found   []func() (*localFile, error) // by number less one
	stats   map[string]fs.FileInfo       // by path; nil for what is not there
	// absent holds the build ID of each path that was sampled and not found, or ""
	// unless it had exactly one.
	absent map[string]string
	vdso   func() (machine.File, error)
}

// identity is all that is known of a mapped file.
type identity struct {
	process.File
	buildID string
	// untouched says that the file now at its path has not been written to since the mapping.
	untouched bool
}

func newFileFinder(m *recordedMachine) *fileFinder {
	f := &fileFinder{machine: m, numbers: map[identity]uint64{}, stats: map[string]fs.FileInfo{}, absent: map[string]string{}}
	f.vdso = sync.OnceValues(f.findVDSO)
	return f
}

// enter returns a mapping as the resolver is to see it.
func (f *fileFinder) enter(m mapping) perf.Mmap {
	entered := m.Mmap
	entered.Device, entered.Inode, entered.Generation = 0, 0, 0
	if !m.isFile() {
		return entered
	}
	id := f.identify(&m)
	if f.numbers[id] == 0 {
		f.found = append(f.found, sync.OnceValues(func() (*localFile, error) { return f.find(id) }))
		f.numbers[id] = uint64(len(f.found))
	}
	entered.Inode = f.numbers[id]
	return entered
}

func (f *fileFinder) identify(m *mapping) identity {
	id := identity{File: m.file(), buildID: m.buildID}
	if id.buildID != "" {
		return id
	}
	// The header gives build IDs by path alone, as perf found them when it had finished.
	ids, replaced := f.machine.buildIDs[m.Path], f.machine.reused[m.Path]
	if info := f.stat(id.Path); info != nil {
		mapped := f.machine.latestWall(m.time)
		id.untouched = untouchedSince(id.Path, info, mapped)
		replaced = replaced || info.ModTime().After(mapped) && !info.ModTime().After(f.machine.latestWall(f.machine.last))
	}
	if len(ids) == 1 && !replaced {
		id.buildID = ids[0]
	}
	return id
}

// stat returns nil unless the recording may have been made here, and a file has the path.
func (f *fileFinder) stat(path string) fs.FileInfo {
	info, known := f.stats[path]
	if !known && f.machine.mayBeHere {
		if safefile.Probe(path) == nil {
			info, _ = os.Stat(path)
		}
		f.stats[path] = info
	}
	return info
}

// untouchedSince reports whether a file's content is as it was at some time. Only
// its change time cannot be set back. But that also moves when perf links the file
// into its build-ID cache and when that is cleared, so the modification time serves
// for a file that has a second name, or that a package manager would have replaced whole.
func untouchedSince(path string, info fs.FileInfo, t time.Time) bool {
	stat := info.Sys().(*syscall.Stat_t)
	top, _, _ := strings.Cut(strings.TrimPrefix(path[1:], "usr/"), "/")
	packaged := slices.Contains([]string{"bin", "sbin", "lib", "lib32", "lib64", "libexec"}, top)
	return !info.ModTime().After(t) && (!time.Unix(stat.Ctim.Unix()).After(t) || stat.Nlink > 1 || packaged)
}

func (f *fileFinder) open(number uint64) (machine.File, error) {
	found, err := f.found[number-1]()
	if err != nil {
		return nil, err
	}
	return &localFile{path: found.path, info: found.info}, nil
}

func (f *fileFinder) find(id identity) (*localFile, error) {
	var found *localFile
	if id.buildID != "" {
		found = f.byBuildID(id.buildID, id.Path)
	} else if id.untouched {
		found = f.byInode(id.File)
	}
	if found != nil {
		return found, nil
	}
	if other, known := f.absent[id.Path]; known && other != id.buildID {
		id.buildID = ""
	}
	f.absent[id.Path] = id.buildID
	return nil, machine.ErrGone
}

func (f *fileFinder) byInode(want process.File) *localFile {
	file, err := safefile.Open(want.Path)
	if err != nil {
		return nil
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || want.Inode == 0 || !machine.IsMapped(file, want) || !sameContent(info, f.stat(want.Path)) {
		return nil
	}
	// FS_IOC_GETVERSION tells a reused inode number apart, on the file systems that reuse them.
	const getVersion = 0x80007601 | uint(unsafe.Sizeof(uintptr(0)))<<16
	generation, err := unix.IoctlGetUint32(int(file.Fd()), getVersion)
	if err == nil && want.Generation != 0 && generation != uint32(want.Generation) {
		return nil
	}
	return &localFile{path: want.Path, info: info}
}

// inCaches returns where perf's build-ID caches would keep a file.
func (f *fileFinder) inCaches(buildID, name string) (paths []string) {
	for _, dir := range f.machine.cfg.ImagePaths {
		if len(buildID) > 2 {
			entry := filepath.Join(dir, ".build-id", buildID[:2], buildID[2:])
			paths = append(paths, filepath.Join(entry, name), entry) // before Linux 4.8, the entry was the file
		}
	}
	return paths
}

// byBuildID returns a file with code and a build ID, and if there is one, with symbols.
// GNU ld leaves symbols out of a build ID, so the copy that perf made counts before
// whatever has the path today.
func (f *fileFinder) byBuildID(buildID, path string) (stripped *localFile) {
	paths := f.inCaches(buildID, "elf")
	for _, dir := range f.machine.cfg.ImagePaths {
		paths = append(paths, dir, filepath.Join(dir, path), filepath.Join(dir, filepath.Base(path)))
	}
	for _, path := range append(paths, path) {
		found, symbols := withBuildID(path, buildID)
		if symbols {
			return found
		}
		if stripped == nil {
			stripped = found
		}
	}
	if stripped == nil {
		stripped, _ = withBuildID(f.fetch(buildID, "executable"), buildID)
	}
	return stripped
}

// fetch returns the path of a file from debuginfod, or "".
func (f *fileFinder) fetch(buildID, artifact string) string {
	if f.machine.cfg.Debuginfod == nil {
		return ""
	}
	file, err := f.machine.cfg.Debuginfod(buildID, artifact)
	if err != nil {
		if !os.IsNotExist(err) {
			f.machine.note("%v", err)
		}
		return ""
	}
	defer file.Close()
	return file.Name()
}

// withBuildID returns the file at a path if it holds the code of a build, and says whether it has symbols too.
func withBuildID(path, buildID string) (found *localFile, symbols bool) {
	file, err := statFile(path)
	if err != nil {
		return nil, false
	}
	defer file.Close()
	parsed, err := elffile.New(file, file.info.Size())
	if err != nil || parsed.BuildID() != buildID {
		return nil, false
	}
	if text := parsed.Section(".text"); text != nil && text.Type == elf.SHT_NOBITS {
		return nil, false // a debug file
	}
	return file, parsed.SectionByType(elf.SHT_SYMTAB) != nil
}

// findVDSO returns the recorded kernel's vDSO: from a cache, or this process's own if that is the same.
func (f *fileFinder) findVDSO() (machine.File, error) {
	own, err := machine.OwnVDSO()
	ids := f.machine.buildIDs[sample.VDSOPath]
	if len(ids) == 0 && f.machine.kernel.isRunning() {
		return own, err
	}
	for _, id := range ids {
		if bytes, ok := own.(machine.MemoryFile); ok {
			if parsed, err := elffile.FromBytes(bytes); err == nil && parsed.BuildID() == id {
				return own, nil
			}
		}
		for _, path := range f.inCaches(id, "vdso") {
			if found, _ := withBuildID(path, id); found != nil {
				return found, nil
			}
		}
	}
	return nil, machine.ErrGone
}
