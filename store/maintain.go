package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"oprof/store/sessiondir"
)

// Maintain seals the closed segments of every session, writing names into them,
// and then does what [Retain] does. name may be nil, and then frames stay unnamed.
//
// It may run beside a [Writer], readers and [Retain], and may be killed at any
// instant. It holds no lock while it calls name, so retention never waits for
// that. Damaged segments are logged and left for [Store.Check].
func Maintain(path string, policy Policy, name NameFunc, log *slog.Logger) error {
	dir, err := sessiondir.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	m := newMaintenance(dir, policy, log)
	// The limits come first, since naming may take long or never end.
	limitErr := m.locked(func() error { return m.inSession(Current, m.enforceLimits) })
	if limitErr != nil {
		m.log.Warn("retention failed before sealing", "error", limitErr)
	}
	const attempts = 8
	for range attempts {
		err = m.inEverySession(func(s *sessionEditor) error { return m.seal(s, name) })
		if !errors.Is(err, errOvertaken) {
			break
		}
	}
	return errors.Join(err, m.retain())
}

// Retain merges small segments, and applies the policy to [Current]. It names
// nothing: a segment that it has to rewrite gets its names from a later [Maintain].
func Retain(path string, policy Policy, log *slog.Logger) error {
	dir, err := sessiondir.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return newMaintenance(dir, policy, log).retain()
}

// Trim holds [Current] to the policy only by removing its oldest segments. It is
// the last resort when [Retain] fails, and takes little memory. It does not wait
// for other maintenance, but fails.
func Trim(dir *sessiondir.Dir, policy Policy, log *slog.Logger) error {
	m := newMaintenance(dir, policy, log)
	lock, err := dir.Lock(sessiondir.MaintainLock, unix.LOCK_EX|unix.LOCK_NB)
	if err != nil {
		return err
	}
	defer lock.Unlock()
	return m.inSession(Current, func(s *sessionEditor) error {
		err := s.expire(s.readClock(m.policy.Now), policy.MaxAge)
		return errors.Join(err, s.removeOldest(policy))
	})
}

// maintenance is one run over a session directory.
type maintenance struct {
	dir    *sessiondir.Dir
	policy Policy
	log    *slog.Logger
}

func newMaintenance(dir *sessiondir.Dir, policy Policy, log *slog.Logger) *maintenance {
	if policy.Now.IsZero() {
		policy.Now = time.Now()
	}
	return &maintenance{dir: dir, policy: policy, log: orSilent(log)}
}

// locked runs f while nobody else may replace or remove a closed segment.
func (m *maintenance) locked(f func() error) error {
	lock, err := m.dir.Lock(sessiondir.MaintainLock, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Unlock()
	return f()
}

// inEverySession runs f on each session. One that is saved meanwhile turns up
// under its new name.
func (m *maintenance) inEverySession(f func(*sessionEditor) error) error {
	var errs []error
	done := map[string]bool{}
	for {
		entries, err := sessiondir.ReadDir(m.dir.Root, sessionsDir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
		names := slices.DeleteFunc(sessionNames(entries), func(name string) bool { return done[name] })
		if len(names) == 0 {
			return errors.Join(errs...)
		}
		for _, name := range names {
			done[name] = true
			errs = append(errs, m.inSession(name, f))
		}
	}
}

func (m *maintenance) inSession(name string, f func(*sessionEditor) error) error {
	s, err := editSession(m.dir.Root, name, m.log)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil // gone, or another user's
	}
	if err == nil {
		defer s.close()
		err = f(s)
		if s.moved() {
			return nil
		}
	}
	if err != nil {
		return fmt.Errorf("session %q: %w", name, err)
	}
	return nil
}

// enforceLimits does only as much of retention as cannot wait for names.
func (m *maintenance) enforceLimits(s *sessionEditor) error {
	s.removeLeftovers()
	if m.policy.MaxSize > 0 && s.closedSize() > m.policy.MaxSize {
		return s.retain(m.policy)
	}
	return s.expire(s.readClock(m.policy.Now), m.policy.MaxAge)
}

func (m *maintenance) retain() error {
	return m.locked(func() error {
		emptyTrash(m.dir.Root)
		return m.inEverySession(func(s *sessionEditor) (err error) {
			s.removeLeftovers()
			if s.name == Current {
				err = s.retain(m.policy)
			} else {
				err = s.merge(Policy{}, false)
			}
			for _, p := range s.segments.problems() {
				m.log.Warn("a segment cannot be maintained; see 'oprof-report check'", "path", p.Path, "error", p.Err)
			}
			return err
		})
	})
}

// errOvertaken means that what has taken a segment's place may still lack names.
var errOvertaken = errors.New("retention rewrote a segment while it was being named")

// seal rewrites each closed segment that lacks names. It takes the lock only to
// put the result in place.
func (m *maintenance) seal(s *sessionEditor, name NameFunc) error {
	for _, file := range ownFiles(s.session, ".") {
		if strings.HasPrefix(file, namingPrefix) && !isBeingWritten(s.session, file) {
			_ = s.session.Remove(file) // of a run that was killed
		}
	}
	// The others are closed, so that their space is free if retention removes them.
	isDone := func(seg *segmentFile) bool {
		return seg.fault != nil || seg.sealed() && (name == nil || !seg.unnamed())
	}
	for _, seg := range slices.Clone(s.segments) {
		if isDone(seg) {
			s.forget(seg)
		}
	}
	var errs []error
	for _, seg := range slices.Clone(s.segments) {
		errs = append(errs, m.sealSegment(s, seg, name))
	}
	return errors.Join(errs...)
}

func isBeingWritten(session *os.Root, name string) bool {
	draft, err := openSegment(session, segmentID{}, name)
	if err != nil {
		return false
	}
	defer draft.close()
	return draft.live()
}

func (m *maintenance) sealSegment(s *sessionEditor, seg *segmentFile, name NameFunc) error {
	draft := namingPrefix + rand.Text()
	defer s.session.Remove(draft) //nolint:errcheck // gone already, if all went well
	sources := []*segmentFile{seg}
	parts, err := s.write(draft, sources, &rewriter{sel: everything, name: name, unnamed: name == nil})
	if seg.fault != nil {
		m.log.Warn("a segment cannot be sealed; see 'oprof-report check'", "path", seg.path, "error", seg.fault)
		return nil
	}
	if err != nil {
		return err
	}
	return m.locked(func() error {
		now, err := list(s.session, ".")
		switch {
		case err != nil:
			return err
		case slices.Contains(now.segments, seg.segmentID) && exists(s.session, draft):
			return s.replace(draft, sources, parts)
		case slices.ContainsFunc(now.segments, seg.within):
			return errOvertaken
		}
		return nil // it has been removed
	})
}
