package perfdata

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// perf's HEADER_ constants.
const (
	featureBuildID   = 2
	featureHostname  = 3
	featureOSRelease = 4
	featureArch      = 6
	featureNrCPUs    = 7
	featureCPUDesc   = 8
	featureEventDesc = 12
	featureDirFormat = 24
	featureClockData = 29
)

var featureReaders = map[uint64]func(*recording, *cursor){
	featureBuildID:   (*recording).readBuildIDs,
	featureHostname:  func(r *recording, c *cursor) { r.host.Name = c.text() },
	featureOSRelease: func(r *recording, c *cursor) { r.host.Kernel = c.text() },
	featureArch:      func(r *recording, c *cursor) { r.host.Arch = goArch(c.text()) },
	featureNrCPUs:    (*recording).readCPUs,
	featureCPUDesc:   func(r *recording, c *cursor) { r.host.CPUModel = c.text() },
	featureEventDesc: (*recording).readEventNames,
	featureClockData: (*recording).readClock,
}

func (r *recording) applyFeature(feature uint64, data []byte) error {
	read, c := featureReaders[feature], &cursor{rest: data}
	if read != nil && len(data) > 0 { // perf leaves empty what it could not learn
		read(r, c)
	}
	if c.short {
		return damaged("feature %d of its header is malformed", feature)
	}
	return nil
}

// cursor reads little-endian fields. Past the end it gives zeros.
type cursor struct {
	rest  []byte
	short bool
}

func (c *cursor) take(n uint64) []byte {
	if n > uint64(len(c.rest)) {
		c.rest, c.short = nil, true
		return make([]byte, 8)
	}
	taken := c.rest[:n]
	c.rest = c.rest[n:]
	return taken
}

func (c *cursor) u16() uint64 { return uint64(binary.LittleEndian.Uint16(c.take(2))) }
func (c *cursor) u32() uint64 { return uint64(binary.LittleEndian.Uint32(c.take(4))) }
func (c *cursor) u64() uint64 { return binary.LittleEndian.Uint64(c.take(8)) }

// text reads a struct perf_header_string.
func (c *cursor) text() string {
	const longest = 1024
	s := cString(c.take(c.u32()))
	return s[:min(len(s), longest)]
}

// goArch spells uname's machine as GOARCH does.
func goArch(machine string) string {
	if strings.HasPrefix(machine, "armv") {
		return "arm"
	}
	return cmp.Or(map[string]string{"x86_64": "amd64", "aarch64": "arm64", "i686": "386"}[machine], machine)
}

func (r *recording) readCPUs(c *cursor) {
	const most = 1 << 16
	c.u32() // those that are possible
	r.host.CPUs = int(min(c.u32(), most))
}

func (r *recording) readClock(c *cursor) {
	c.take(8) // the version and the clock's ID
	if wall, clock := c.u64(), c.u64(); wall < maxTime && clock < maxTime {
		r.wallOffset = int64(wall) - int64(clock)
	}
}

// readEventNames reads the events again, in the same order, with their names.
func (r *recording) readEventNames(c *cursor) {
	events, attrSize := c.u32(), c.u32()
	for i := uint64(0); i < events && !c.short; i++ {
		c.take(attrSize)
		ids := c.u32()
		name := c.text()
		c.take(8 * ids)
		if i < uint64(len(r.events)) {
			r.events[i].name = name
		}
	}
}

const (
	buildIDSize = 20
	// miscBuildIDSize is PERF_RECORD_MISC_BUILD_ID_SIZE. Without it, a shorter ID is padded with zeros.
	miscBuildIDSize = 1 << 15
)

// readBuildIDs reads a run of struct perf_record_header_build_id.
func (r *recording) readBuildIDs(c *cursor) {
	const beforePath, md5Size = 36, 16
	for len(c.rest) > 0 {
		c.u32() // the type
		misc, size := c.u16(), c.u16()
		c.u32() // the PID of a guest
		padded, path := c.take(buildIDSize+4), cString(c.take(size-beforePath))
		mode := misc & unix.PERF_RECORD_MISC_CPUMODE_MASK
		if c.short || mode != unix.PERF_RECORD_MISC_USER && mode != unix.PERF_RECORD_MISC_KERNEL {
			continue
		}
		id := padded[:buildIDSize]
		if misc&miscBuildIDSize != 0 {
			id = id[:min(padded[buildIDSize], buildIDSize)]
		} else if slices.Max(id[md5Size:]) == 0 {
			id = id[:md5Size]
		}
		// Two are enough to show that the path is no guide.
		if text, known := hex.EncodeToString(id), r.buildIDs[path]; len(known) < 2 && !slices.Contains(known, text) {
			r.buildIDs[path] = append(known, text)
		}
	}
}
