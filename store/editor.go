package store

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"slices"

	"oprof/store/internal/part"
	"oprof/store/internal/segment"
	"oprof/store/sessiondir"
)

// sessionEditor rewrites and removes the closed segments of one session. Whatever
// replaces or removes one needs the directory's maintenance lock.
type sessionEditor struct {
	root, session *os.Root
	name          string
	log           *slog.Logger
	segments      snapshot // the closed ones, in order
	open          snapshot
}

var errMoved = errors.New("the session was saved or erased meanwhile")

func editSession(root *os.Root, name string, log *slog.Logger) (*sessionEditor, error) {
	session, err := root.OpenRoot(path.Join(sessionsDir, name))
	if err != nil {
		return nil, err
	}
	s := &sessionEditor{root: root, session: session, name: name, log: log}
	all, err := takeSnapshot(session)
	if err != nil {
		session.Close()
		return nil, err
	}
	for _, seg := range all {
		// Only what is read after the writer has let go is final.
		if seg.live() {
			s.open = append(s.open, seg)
		} else {
			seg.load()
			s.segments = append(s.segments, seg)
		}
	}
	return s, nil
}

// removeLeftovers removes what an interrupted rewrite left behind.
func (s *sessionEditor) removeLeftovers() {
	_ = s.session.Remove(rewritingName) // mostly not there
	l, _ := list(s.session, ".")
	if len(l.superseded) == 0 || sessiondir.SyncDir(s.session, ".") != nil {
		return
	}
	for _, id := range l.superseded {
		_ = s.session.Remove(id.name()) // readers ignore it either way
	}
}

func (s *sessionEditor) close() {
	s.segments.close()
	s.open.close()
	s.session.Close()
}

// moved reports whether the session has lost its name. What was current and
// has been saved must not be rolled up or removed.
func (s *sessionEditor) moved() bool {
	named, err1 := s.root.Stat(path.Join(sessionsDir, s.name))
	held, err2 := s.session.Stat(".")
	return err1 != nil || err2 != nil || !os.SameFile(named, held)
}

// rewrite replaces neighbouring segments by one, rolled up to a width. If one
// of them turns out to be damaged, it is marked so and nothing changes.
func (s *sessionEditor) rewrite(sources []*segmentFile, width int64) error {
	defer s.session.Remove(rewritingName) //nolint:errcheck // gone already, if all went well
	unnamed := slices.ContainsFunc(sources, func(seg *segmentFile) bool { return !seg.sealed() || seg.unnamed() })
	parts, err := s.write(rewritingName, sources, &rewriter{sel: everything, width: width, unnamed: unnamed})
	switch {
	case snapshot(sources).problems() != nil:
		return nil
	case err != nil:
		return err
	case width > 0 && s.moved():
		return errMoved
	}
	return s.replace(rewritingName, sources, parts)
}

// write runs rw into a draft with the sources' owner and mode, and returns how
// many parts that holds.
func (s *sessionEditor) write(draft string, sources []*segmentFile, rw *rewriter) (parts int, err error) {
	f, err := sessiondir.Access{}.Create(s.session, draft)
	if err != nil {
		return 0, err
	}
	like := sources[0].info
	owner := sessiondir.Stat(like)
	if err := errors.Join(f.Chown(int(owner.Uid), int(owner.Gid)), f.Chmod(like.Mode()&0o666)); err != nil {
		// Without the right to give files away, it stays private to this user.
		if err := f.Chmod(0o600); err != nil {
			f.Close()
			return 0, err
		}
	}
	out, err := segment.Create(f, segment.AtClose)
	if err != nil {
		return 0, err
	}
	rw.emit = func(p *part.Part) error {
		parts++
		return errors.Join(out.Commit(p.Key(), p.Values), failpoint("rewrite"))
	}
	err = rw.run(sources)
	return parts, errors.Join(err, out.Close())
}

// replace puts a draft in the place of its sources.
func (s *sessionEditor) replace(draft string, sources []*segmentFile, parts int) error {
	sources = slices.Clone(sources) // they may be a part of s.segments
	if parts > 0 {
		id := segmentID{first: sources[0].first, last: sources[len(sources)-1].last}
		for _, seg := range sources {
			id.generation = max(id.generation, seg.generation+1)
		}
		if err := failpoint("publish"); err != nil {
			return err
		}
		if err := s.session.Rename(draft, id.name()); err != nil {
			return err
		}
		seg, err := openSegment(s.session, id, id.name())
		if err != nil {
			s.segments.close()
			s.segments = nil // they no longer describe the folder
			return err
		}
		seg.load()
		s.segments = slices.Insert(s.segments, slices.Index(s.segments, sources[0]), seg)
		s.forget(sources...)
		if err := sessiondir.SyncDir(s.session, "."); err != nil {
			return err
		}
	}
	for _, seg := range sources {
		if err := s.remove(seg); err != nil {
			return err
		}
	}
	return nil
}

func (s *sessionEditor) forget(gone ...*segmentFile) {
	s.segments = slices.DeleteFunc(s.segments, func(seg *segmentFile) bool { return slices.Contains(gone, seg) })
	snapshot(gone).close()
}

func (s *sessionEditor) remove(seg *segmentFile) error {
	if err := failpoint("remove"); err != nil {
		return err
	}
	if err := s.session.Remove(seg.name()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.forget(seg)
	return nil
}
