package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"time"

	"oprof/internal/safefile"
	"oprof/internal/sample"
	"oprof/store/internal/part"
	"oprof/store/internal/segment"
	"oprof/store/sessiondir"
)

// importedNumber is the number of a segment whose samples come from elsewhere. It
// lies below all that a writer gives out, so the cursor of a push is past it.
const importedNumber = 100_000_000

// Scratch makes a store of batches that come from elsewhere. That store is an
// archive in a temporary file with no name, so nothing outlasts the process.
type Scratch struct {
	file     *os.File
	out      *segment.Appender // nil once it is closed
	position uint64
}

// NewScratch returns an empty one. It must be closed, unless [Scratch.Open] succeeds.
func NewScratch() (*Scratch, error) {
	file, err := safefile.CreateNameless()
	if err != nil {
		return nil, err
	}
	out, err := createBeside(file)
	if err != nil {
		file.Close()
		return nil, err
	}
	return &Scratch{file: file, out: out, position: importedNumber << indexBits}, nil
}

// Append adds a batch, whose slices are in order of time.
func (s *Scratch) Append(b *sample.Batch) error {
	p, err := part.Encode(b, 0)
	if p == nil {
		return err
	}
	p.First, p.Last = s.position, s.position+p.Last-p.First
	s.position = p.Last + 1
	return s.out.Commit(p.Key(), p.Values)
}

// Open returns the store of what was appended, as one session. images opens the
// bytes that have a key, or gives fs.ErrNotExist; it may be nil.
func (s *Scratch) Open(session string, images func(key string) (*os.File, error)) (*Store, error) {
	err := s.out.Close()
	s.out = nil
	if err != nil {
		return nil, err
	}
	info, err := s.file.Stat()
	if err != nil {
		return nil, err
	}
	if checkName(session) != nil {
		session = Current
	}
	return &Store{archive: &archive{file: s.file, info: info, session: session, images: images}}, nil
}

// Close discards what was appended.
func (s *Scratch) Close() {
	if s.out != nil {
		_ = s.out.Close() // nobody will read it
	}
	s.file.Close()
}

// CheckNewSession returns an error unless a session directory, which need not
// exist, can get a saved session with a name.
func CheckNewSession(dir, session string) error {
	if err := checkName(session); err != nil {
		return err
	}
	if slices.Contains([]string{Current, Previous}, session) {
		return fmt.Errorf("session %q is for what oprof records; choose another name", session)
	}
	if _, err := os.Lstat(path.Join(dir, sessionsDir, session)); err == nil {
		return errTaken(session)
	}
	return nil
}

// SaveAs copies the store's default session into a session directory, which it
// makes if need be, with the names that name finds. A daemon may be running there.
func (s *Store) SaveAs(dirPath, session string, name NameFunc) error {
	if err := CheckNewSession(dirPath, session); err != nil {
		return err
	}
	dir, err := sessiondir.Create(dirPath)
	if err != nil {
		return explainReadOnly(err)
	}
	defer dir.Close()
	// The lock file is what shows a directory to be a store.
	lock, err := dir.OpenForWriting(sessiondir.WriterLock, os.O_RDWR)
	if err != nil {
		return explainReadOnly(err)
	}
	lock.Close()

	// Until it is whole it lies among the trash, which clears it after a crash.
	draft := path.Join(sessionsDir, trashPrefix+strconv.FormatInt(time.Now().UnixNano(), 36))
	defer emptyTrash(dir.Root)
	if err := s.writeSession(dir, draft, name); err != nil {
		return err
	}
	if err := dir.Rename(draft, path.Join(sessionsDir, session)); errors.Is(err, fs.ErrExist) {
		return errTaken(session)
	} else if err != nil {
		return err
	}
	return sessiondir.SyncDir(dir.Root, sessionsDir)
}

// writeSession fills a new folder with one sealed segment.
func (s *Store) writeSession(dir *sessiondir.Dir, folder string, name NameFunc) error {
	snap, err := s.snapshot("")
	if err != nil {
		return err
	}
	defer s.release(snap)
	access := dir.Access()
	if err := access.Mkdir(dir.Root, folder); err != nil {
		return err
	}
	id := segmentID{first: importedNumber, last: importedNumber, generation: 1}
	f, err := access.Create(dir.Root, path.Join(folder, id.name()))
	if err != nil {
		return err
	}
	out, err := segment.Create(f, segment.AtClose)
	if err != nil {
		return err
	}
	_, err = s.copyParts(out, snap, Query{}, name)
	return errors.Join(err, out.Close(), sessiondir.SyncDir(dir.Root, folder))
}
