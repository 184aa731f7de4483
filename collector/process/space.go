package process

import (
	"slices"
	"sort"
	"strings"
	"unique"

	"oprof/collector/perf"
	"oprof/internal/sample"
)

// MaxMappings bounds the executable mappings kept for one process. It is the
// kernel's default limit for mappings of all kinds.
const MaxMappings = 65530

// File is a mapped file as the kernel reported it.
type File struct {
	Device, Inode, Generation uint64
	Path                      string
}

// Backing says what lies behind a mapping.
type Backing uint8

// The backings.
const (
	Anonymous Backing = iota
	FileBacked
	VDSO
)

// Mapping is a range of executable addresses.
type Mapping struct {
	Start, End uint64
	Offset     uint64 // of Start in the file
	File       unique.Handle[File]
	// Time is when the mapping was made, or since when it is known to exist.
	// It says nothing about earlier samples.
	Time uint64
	// Replaced is the space's Serial when this mapping took the place of other
	// code, and 0 if it did not.
	Replaced uint32
	PID      int32 // of the process that made it; a child inherits its parent's mappings
	Backing  Backing
	// Unlinked says that the file had no name when it was mapped, as a memfd has none.
	Unlinked bool
	// Under is the file mapping that anonymous or unlinked memory took the place
	// of. Loaders of huge pages do that to move a program's text.
	Under *Mapping
}

// WithoutDeleted removes the note that the kernel adds to an unlinked file's path.
func WithoutDeleted(path string) string { return strings.TrimSuffix(path, " (deleted)") }

func newMapping(time uint64, r perf.Mmap) Mapping {
	m := Mapping{Start: r.Start, End: r.Start + r.Size, Time: time, PID: r.PID}
	switch path := WithoutDeleted(r.Path); {
	case path == sample.VDSOPath:
		m.Backing = VDSO
	case r.Inode != 0 && path != "/dev/zero" && path != "/anon_hugepage" && !strings.HasPrefix(path, "/SYSV"):
		m.Backing, m.Offset, m.Unlinked = FileBacked, r.Offset, path != r.Path
		m.File = unique.Make(File{r.Device, r.Inode, r.Generation, path})
	}
	return m
}

// Path returns the path of the mapped file, or a name in brackets.
func (m *Mapping) Path() string {
	switch m.Backing {
	case FileBacked:
		return m.File.Value().Path
	case VDSO:
		return sample.VDSOPath
	}
	return sample.JITPath
}

// FileOffset returns where an address in the mapping lies in its file.
func (m *Mapping) FileOffset(address uint64) uint64 { return address - m.Start + m.Offset }

// sameCode reports whether o, which covers m's start, has the same bytes there.
func (m *Mapping) sameCode(o *Mapping) bool {
	if m.Backing != FileBacked || o.Backing != FileBacked {
		return m.Backing == o.Backing
	}
	a, b := m.File.Value(), o.File.Value()
	return a.Inode == b.Inode && a.Path == b.Path && m.Start-m.Offset == o.Start-o.Offset
}

// original returns the file mapping whose bytes next may hold, when it takes m's place.
func (m *Mapping) original(next *Mapping) *Mapping {
	switch {
	case m.Under != nil:
		return m.Under
	case m.Backing != FileBacked || m.File == next.File:
		return nil
	}
	original := *m
	return &original
}

// Space is the executable part of an address space.
type Space struct {
	// Mappings are sorted and disjoint.
	Mappings []Mapping
	// Version is equal for two spaces of a table only if their mappings are.
	Version uint64
	// Serial grows with each change during one program.
	Serial uint32
	frozen bool
}

// Freeze returns s, and ensures that later changes go to a copy.
func (s *Space) Freeze() *Space {
	s.frozen = true
	return s
}

// firstEndingAfter returns the index of the first mapping that ends after address.
func (s *Space) firstEndingAfter(address uint64) int {
	return sort.Search(len(s.Mappings), func(i int) bool { return s.Mappings[i].End > address })
}

// Find returns the mapping that holds address, or nil.
func (s *Space) Find(address uint64) *Mapping {
	if i := s.firstEndingAfter(address); i < len(s.Mappings) && s.Mappings[i].Start <= address {
		return &s.Mappings[i]
	}
	return nil
}

// sameInode returns the file under the path by which the space has mapped it, if it has.
func (s *Space) sameInode(f unique.Handle[File]) unique.Handle[File] {
	for _, m := range s.Mappings {
		if m.Backing == FileBacked && m.File.Value().Device == f.Value().Device && m.File.Value().Inode == f.Value().Inode {
			return m.File
		}
	}
	return f
}

// At returns the mapping that held address at time t, or nil.
func (s *Space) At(address, t uint64) *Mapping {
	if m := s.Find(address); m != nil && m.Time <= t {
		return m
	}
	return nil
}

// with returns the space once m is laid over it. The kernel reports no
// unmapping, so this is the only way in which a mapping goes.
func (s *Space) with(m Mapping, version uint64) *Space {
	first := s.firstEndingAfter(m.Start)
	end := first
	replaces := false
	for ; end < len(s.Mappings) && s.Mappings[end].Start < m.End; end++ {
		old := &s.Mappings[end]
		if m.Under == nil && (m.Backing == Anonymous || m.Unlinked) {
			m.Under = old.original(&m)
		}
		if m.Backing == Anonymous && old.Backing == Anonymous {
			if old.Start <= m.Start && m.End <= old.End {
				return s // a JIT changing its pages' protection
			}
			m.Time = min(m.Time, old.Time)
		} else {
			replaces = true
		}
	}
	if m.End <= m.Start || len(s.Mappings)-(end-first) >= MaxMappings {
		return s
	}
	if s.frozen {
		s = &Space{Mappings: slices.Clone(s.Mappings), Serial: s.Serial}
	}
	s.Version = version
	s.Serial++
	if replaces {
		m.Replaced = s.Serial
	}

	pieces := make([]Mapping, 0, 3)
	if first < end && s.Mappings[first].Start < m.Start {
		left := s.Mappings[first]
		left.End = m.Start
		pieces = append(pieces, left)
	}
	pieces = append(pieces, m)
	if first < end && s.Mappings[end-1].End > m.End {
		right := s.Mappings[end-1]
		right.Offset += m.End - right.Start
		right.Start = m.End
		pieces = append(pieces, right)
	}
	s.Mappings = slices.Replace(s.Mappings, first, end, pieces...)
	return s
}
