package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"oprof/internal/safefile"
	"oprof/store/internal/part"
	"oprof/store/internal/segment"
	"oprof/store/sessiondir"
)

// Every segment that the writer starts takes the directory's next number, and
// a slice's position is that number above the slice's index in the segment.
// Positions never repeat and never go back, whatever the clock does.
const (
	indexBits  = 24
	maxNumber  = 1<<(64-indexBits) - 1
	nameSuffix = ".db"
)

// segmentID is what a segment's file name says: the numbers that it stands
// for, and how often it has been rewritten. Giving a rewritten file its name
// supersedes its sources in one step; removing them only frees space.
type segmentID struct {
	first, last uint64
	generation  uint64 // 0 until sealed
}

func (id segmentID) sealed() bool { return id.generation > 0 }

// within reports whether other stands for all of id's numbers.
func (id segmentID) within(other segmentID) bool {
	return other.first <= id.first && id.last <= other.last
}

func (id segmentID) name() string {
	if !id.sealed() {
		return fmt.Sprintf("%d%s", id.first, nameSuffix)
	}
	return fmt.Sprintf("%d-%d-%d%s", id.first, id.last, id.generation, nameSuffix)
}

func parseName(name string) (id segmentID, ok bool) {
	fields := [...]*uint64{&id.first, &id.last, &id.generation}
	for i, text := range strings.SplitN(strings.TrimSuffix(name, nameSuffix), "-", len(fields)) {
		*fields[i], _ = strconv.ParseUint(text, 10, 64) // the comparison below catches errors
	}
	if !id.sealed() {
		id.last = id.first
	}
	return id, id.name() == name && id.first <= id.last && id.last <= maxNumber
}

// listing is the files of a session, by name alone.
type listing struct {
	segments     []segmentID // in order
	superseded   []segmentID
	unrecognised []string // named like a segment, but not by oprof
}

func list(root *os.Root, dir string) (listing, error) {
	entries, err := sessiondir.ReadDir(root, dir)
	var l listing
	var all []segmentID
	for _, entry := range entries {
		name := entry.Name()
		if id, ok := parseName(name); ok {
			all = append(all, id)
		} else if name[0] != '.' && strings.HasSuffix(name, nameSuffix) {
			l.unrecognised = append(l.unrecognised, name)
		}
	}
	slices.SortFunc(all, func(a, b segmentID) int {
		return cmp.Or(cmp.Compare(a.first, b.first), cmp.Compare(b.last, a.last), cmp.Compare(b.generation, a.generation))
	})
	for _, id := range all {
		if n := len(l.segments); n > 0 && id.last <= l.segments[n-1].last {
			l.superseded = append(l.superseded, id)
		} else {
			l.segments = append(l.segments, id)
		}
	}
	return l, err
}

// sessionNames returns the sessions in a sessions folder, sorted.
func sessionNames(entries []fs.DirEntry) []string {
	var names []string
	for _, entry := range entries {
		if entry.IsDir() && checkName(entry.Name()) == nil {
			names = append(names, entry.Name())
		}
	}
	slices.Sort(names)
	return names
}

// segmentFile is an open segment, as of one commit.
type segmentFile struct {
	segmentID
	path    string
	file    *os.File    // nil if it could not be opened
	info    fs.FileInfo // likewise
	records []*segment.Record
	parts   []partRef
	fault   error      // the first thing found wrong with it
	faultMu sync.Mutex // for a scan, which reads parts side by side
}

// partRef is a part that has not been read yet.
type partRef struct {
	part.Extent
	record  *segment.Record
	segment *segmentFile
}

func (p partRef) open() (*part.Reader, error) { return part.Open(p.Extent, p.record) }

// load lists the segment's parts.
func (s *segmentFile) load() {
	if s.file == nil {
		return
	}
	f := segment.Read(s.file)
	s.records, s.parts = f.Records, nil
	s.damaged(f.Damage)
	if f.Version > segment.Format {
		s.fault = fmt.Errorf("%w, in store format %d (this one reads format %d); upgrade oprof to read it",
			ErrTooNew, f.Version, segment.Format)
	}
	for _, record := range f.Records {
		if extent, ok := part.ParseKey(record.Key); ok {
			s.parts = append(s.parts, partRef{extent, record, s})
		}
	}
}

// damaged notes err, if it is one, and reports whether it is.
func (s *segmentFile) damaged(err error) bool {
	if err == nil {
		return false
	}
	s.faultMu.Lock()
	defer s.faultMu.Unlock()
	s.fault = cmp.Or(s.fault, err)
	return true
}

// untouchable reports whether the segment is unreadable through no fault of
// its own, so that it must be neither repaired nor removed.
func (s *segmentFile) untouchable() bool {
	return errors.Is(s.fault, ErrTooNew) || errors.Is(s.fault, fs.ErrPermission)
}

// live reports whether a writer may still append to the segment.
func (s *segmentFile) live() bool {
	if s.sealed() || s.file == nil {
		return false
	}
	if unix.Flock(int(s.file.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil {
		return true
	}
	_ = unix.Flock(int(s.file.Fd()), unix.LOCK_UN) // closing the file would do the same
	return false
}

func (s *segmentFile) name() string { return filepath.Base(s.path) }

func (s *segmentFile) size() int64 {
	if s.info == nil {
		return 0
	}
	return s.info.Size()
}

func (s *segmentFile) close() {
	if s.file != nil {
		s.file.Close()
	}
}

// openSegment fails only for reasons that say nothing about the file.
func openSegment(session *os.Root, id segmentID, name string) (*segmentFile, error) {
	s := &segmentFile{segmentID: id, path: filepath.Join(session.Name(), name)}
	var err error
	s.file, err = safefile.OpenIn(session, name, os.O_RDONLY)
	if err == nil {
		s.info, err = s.file.Stat()
		if err != nil {
			s.file.Close()
			return nil, err
		}
	}
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.EWOULDBLOCK),
		errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE), errors.Is(err, unix.ENOMEM):
		return nil, err
	case errors.Is(err, fs.ErrPermission):
		s.fault = explainDenied(fs.ErrPermission)
	}
	s.damaged(err)
	return s, nil
}

func explainDenied(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; read it with sudo, or as a member of the group that oprof was given with --group", err)
	}
	return err
}

// snapshot is the segments that a session had at one instant, held open so
// that sealing and retention cannot take them away.
type snapshot []*segmentFile

func takeSnapshot(session *os.Root) (snapshot, error) {
	const attempts = 100
	for range attempts {
		before, err := list(session, ".")
		if err != nil {
			return nil, err
		}
		snap, err := openListed(session, before)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		// Listing a folder is not atomic, and can miss both a rewritten
		// segment and its sources. A segment started since does not matter.
		after, err := list(session, ".")
		n := len(before.segments)
		if err == nil && len(after.segments) >= n && slices.Equal(after.segments[:n], before.segments) &&
			!slices.ContainsFunc(after.segments[n:], segmentID.sealed) {
			return snap, nil
		}
		snap.close()
	}
	return nil, fmt.Errorf("%s keeps changing; try again", session.Name())
}

func openListed(session *os.Root, l listing) (snap snapshot, err error) {
	for _, name := range l.unrecognised {
		s, err := openSegment(session, segmentID{}, name)
		if err != nil {
			snap.close()
			return nil, err
		}
		// It may be a copy of a segment, and must not be counted again.
		s.load()
		if !s.untouchable() {
			s.fault = errors.New("not a segment's name")
		}
		s.close()
		s.file, s.parts, s.records = nil, nil, nil
		snap = append(snap, s)
	}
	for _, id := range l.segments {
		s, err := openSegment(session, id, id.name())
		if err != nil {
			snap.close()
			return nil, err
		}
		snap = append(snap, s)
	}
	return snap, nil
}

func (snap snapshot) close() {
	for _, s := range snap {
		s.close()
	}
}

func (snap snapshot) problems() (problems []Problem) {
	for _, s := range snap {
		if s.fault != nil {
			problems = append(problems, Problem{s.path, s.fault})
		}
	}
	return problems
}

// unnamed reports whether a segment was rewritten without names that it lacked.
func (s *segmentFile) unnamed() bool {
	return slices.ContainsFunc(s.parts, func(ref partRef) bool {
		r, err := ref.open()
		return !s.damaged(err) && r.Unnamed
	})
}
