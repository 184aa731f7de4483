package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"oprof/internal/sample"
	"oprof/store/images"
	"oprof/store/sessiondir"
)

// Store reads a session directory or an archive. It holds no lock, sees what
// has been committed by the time of each call, and is safe for concurrent use.
type Store struct {
	dir     string
	archive *archive // nil for a directory
}

// Open opens a session directory.
func Open(dir string) (*Store, error) {
	if _, err := os.Stat(dir); err != nil {
		return nil, explainDenied(err)
	}
	s := &Store{dir: dir}
	if _, err := s.sessionNames(); err != nil {
		return nil, err
	}
	return s, nil
}

// Close releases the store.
func (s *Store) Close() error {
	if s.archive != nil {
		return s.archive.file.Close()
	}
	return nil
}

func (s *Store) sessionNames() ([]string, error) {
	if s.archive != nil {
		return []string{s.archive.session}, nil
	}
	entries, err := os.ReadDir(filepath.Join(s.dir, sessionsDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return sessionNames(entries), explainDenied(err)
}

// snapshot opens a session's segments, which release closes. The current
// session always exists, if only empty.
func (s *Store) snapshot(name string) (snapshot, error) {
	if s.archive != nil {
		return s.archive.snapshot(name)
	}
	name = cmp.Or(name, Current)
	if checkName(name) != nil {
		return nil, noSession(name)
	}
	session, err := os.OpenRoot(filepath.Join(s.dir, sessionsDir, name))
	var snap snapshot
	if err == nil {
		defer session.Close()
		snap, err = takeSnapshot(session)
	}
	if errors.Is(err, fs.ErrNotExist) {
		if name == Current {
			return nil, nil
		}
		return nil, noSession(name)
	}
	return snap, explainDenied(err)
}

func (s *Store) release(snap snapshot) {
	if s.archive == nil {
		snap.close()
	}
}

func noSession(name string) error {
	return fmt.Errorf("%w: %q; 'oprof-report sessions' lists them", ErrNoSession, name)
}

// Sessions describes every session, in order of name.
func (s *Store) Sessions() ([]Session, error) {
	names, err := s.sessionNames()
	if err != nil {
		return nil, err
	}
	var sessions []Session
	for _, name := range names {
		session := Session{Name: name}
		snap, err := s.snapshot(name)
		switch {
		case errors.Is(err, ErrNoSession):
			continue // deleted meanwhile
		case errors.Is(err, fs.ErrPermission):
			session.Problems = []Problem{{filepath.Join(s.dir, sessionsDir, name), explainDenied(fs.ErrPermission)}}
		case err != nil:
			return nil, err
		default:
			for _, seg := range snap {
				session.add(seg)
			}
			session.Problems = snap.problems()
			s.release(snap)
		}
		sessions = append(sessions, session)
	}
	return sessions, nil
}

func (s *Session) add(seg *segmentFile) {
	seg.load()
	s.Bytes += seg.size()
	s.Segments++
	if !seg.sealed() {
		s.Unsealed++
	}
	for _, ref := range seg.parts {
		r, err := ref.open()
		if seg.damaged(err) {
			continue
		}
		if start := time.Unix(r.Start, 0); s.Start.IsZero() || start.Before(s.Start) {
			s.Start = start
		}
		if end := time.Unix(r.End, 0); end.After(s.End) {
			s.End = end
		}
		s.Host = r.Host
		s.Samples += r.Samples
		s.Idle += r.Idle
		s.Lost += r.Lost
		for _, e := range r.Events {
			s.Waiting = s.Waiting || e.Measure == sample.WaitTime
			if e.Measure != sample.WaitTime && !slices.Contains(s.Events, e) {
				s.Events = append(s.Events, e)
			}
		}
	}
}

// OpenImage opens the stored copy of an image or, for a stripped one, the copy
// of the same build with symbols. The error matches fs.ErrNotExist if there is none.
func (s *Store) OpenImage(key string) (*os.File, error) {
	if s.archive != nil {
		return s.archive.openImage(key)
	}
	return images.Open(s.dir, key)
}

// Delete removes a saved session.
func (s *Store) Delete(session string) error {
	if s.archive != nil {
		return errors.New("an archive cannot be changed; remove the file instead")
	}
	if session == Current {
		return fmt.Errorf("session %q is the one being written; erase it with 'oprof reset'", Current)
	}
	if checkName(session) != nil {
		return noSession(session)
	}
	dir, err := sessiondir.Open(s.dir)
	if err == nil {
		defer dir.Close()
		err = discard(dir.Root, session)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return noSession(session)
	}
	return explainReadOnly(err)
}

func explainReadOnly(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; only the session directory's owner can change it", err)
	}
	return err
}
