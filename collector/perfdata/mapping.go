package perfdata

import (
	"encoding/hex"
	"strings"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/collector/process"
)

// mapping is a PERF_RECORD_MMAP or PERF_RECORD_MMAP2 of code.
type mapping struct {
	perf.Mmap
	time uint64
	// buildID is set, in place of the device and inode, by perf's --buildid-mmap.
	buildID string
	kernel  bool
}

// mappingOf returns false for a mapping of data or in a guest, and for a malformed record.
func mappingOf(e entry) (mapping, bool) {
	const buildIDAt = 40
	mmap, ok := e.sideband().(perf.Mmap)
	mode := e.Misc() & unix.PERF_RECORD_MISC_CPUMODE_MASK
	m := mapping{Mmap: mmap, time: e.time, kernel: mode == unix.PERF_RECORD_MISC_KERNEL}
	if !ok || e.Misc()&unix.PERF_RECORD_MISC_MMAP_DATA != 0 || !m.kernel && mode != unix.PERF_RECORD_MISC_USER {
		return m, false
	}
	if e.Type() == unix.PERF_RECORD_MMAP2 && e.Misc()&unix.PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
		field := e.Bytes()[buildIDAt:] // a size, three reserved bytes and the ID
		m.buildID = hex.EncodeToString(field[4:][:min(field[0], buildIDSize)])
		m.Device, m.Inode, m.Generation = 0, 0, 0
	}
	return m, true
}

func (m *mapping) isFile() bool {
	return strings.HasPrefix(m.Path, "/") && !strings.HasPrefix(m.Path, "//") // as in "//anon"
}

func (m *mapping) file() process.File {
	return process.File{Device: m.Device, Inode: m.Inode, Generation: m.Generation, Path: process.WithoutDeleted(m.Path)}
}

// sameInode allows for the generation that perf leaves out of the mappings that it reads from /proc.
func (m *mapping) sameInode(o *mapping) bool {
	return m.Inode == o.Inode && (m.Generation == o.Generation || m.Generation == 0 || o.Generation == 0)
}
