package store

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"oprof/store/internal/part"
	"oprof/store/internal/segment"
)

// Maintain seals the closed segments of every session, writing names into
// them, and merges small ones. It then applies the policy to [Current].
//
// It may run beside a [Writer] and readers, and may be killed at any instant.
// A second call waits for the first. Damaged segments are logged and left for
// [Store.Check]. name may be nil, and then frames stay unnamed.
func Maintain(dir string, policy Policy, name NameFunc, log *slog.Logger) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	held, err := lock(root, maintainLock, unix.LOCK_EX)
	if err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	defer unlock(held) //nolint:errcheck // exiting releases it too
	emptyTrash(root)
	if policy.Now.IsZero() {
		policy.Now = time.Now()
	}
	log = orSilent(log)

	// A session that is saved meanwhile turns up in the next round.
	var errs []error
	for done := map[string]bool{}; ; {
		entries, err := readDir(root, sessionsDir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
		names := slices.DeleteFunc(sessionNames(entries), func(name string) bool { return done[name] })
		if len(names) == 0 {
			return errors.Join(errs...)
		}
		for _, session := range names {
			done[session] = true
			if err := maintainSession(root, session, policy, name, log); err != nil {
				errs = append(errs, fmt.Errorf("session %q: %w", session, err))
			}
		}
	}
}

func maintainSession(root *os.Root, session string, policy Policy, name NameFunc, log *slog.Logger) error {
	k, err := newKeeper(root, session, name, log)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil // gone, or another user's
	} else if err != nil {
		return err
	}
	defer k.close()
	if session == Current {
		err = k.retain(policy)
	} else {
		err = errors.Join(k.seal(), k.merge(Policy{}, false))
	}
	for _, p := range k.segments.problems() {
		log.Warn("a segment cannot be maintained; see 'oprof-report check'", "path", p.Path, "error", p.Err)
	}
	if k.moved() {
		return nil
	}
	return err
}

// keeper rewrites and removes the segments of one session. Its caller holds
// the lock that excludes other keepers.
type keeper struct {
	root, session *os.Root
	sessionName   string
	name          NameFunc
	log           *slog.Logger
	segments      snapshot // the closed ones, in order
	open          []*segmentFile
}

const rewritingName = ".rewriting"

var errMoved = errors.New("the session was saved or erased meanwhile")

func newKeeper(root *os.Root, name string, namer NameFunc, log *slog.Logger) (*keeper, error) {
	session, err := root.OpenRoot(path.Join(sessionsDir, name))
	if err != nil {
		return nil, err
	}
	k := &keeper{root: root, session: session, sessionName: name, name: namer, log: log}
	all, err := takeSnapshot(session)
	if err != nil {
		session.Close()
		return nil, err
	}
	for _, seg := range all {
		// Only what is read after the writer has let go is final.
		if seg.live() {
			k.open = append(k.open, seg)
		} else {
			seg.load()
			k.segments = append(k.segments, seg)
		}
	}
	k.tidy()
	return k, nil
}

// tidy removes what an interrupted keeper left behind.
func (k *keeper) tidy() {
	_ = k.session.Remove(rewritingName) // mostly not there
	l, _ := list(k.session, ".")
	if len(l.superseded) == 0 || syncDir(k.session, ".") != nil {
		return
	}
	for _, id := range l.superseded {
		_ = k.session.Remove(id.name()) // readers ignore it either way
	}
}

func (k *keeper) close() {
	k.segments.close()
	snapshot(k.open).close()
	k.session.Close()
}

// moved reports whether the session has lost its name. What was current and
// has been saved must not be rolled up or removed.
func (k *keeper) moved() bool {
	named, err1 := k.root.Stat(path.Join(sessionsDir, k.sessionName))
	held, err2 := k.session.Stat(".")
	return err1 != nil || err2 != nil || !os.SameFile(named, held)
}

// seal gives names to every closed segment that has none.
func (k *keeper) seal() error {
	for _, seg := range slices.Clone(k.segments) {
		if (!seg.sealed() || k.name != nil && seg.unnamed()) && seg.fault == nil {
			if err := k.rewrite([]*segmentFile{seg}, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *segmentFile) unnamed() bool {
	return slices.ContainsFunc(s.parts, func(ref partRef) bool {
		r, err := ref.open()
		return !s.damaged(err) && r.Unnamed
	})
}

// rewrite replaces neighbouring segments by one, rolled up to a width. If one
// of them turns out to be damaged, it is marked so and nothing changes.
func (k *keeper) rewrite(sources []*segmentFile, width int64) error {
	parts, err := k.write(sources, &rewriter{sel: everything, width: width, name: k.name})
	if snapshot(sources).problems() != nil {
		err = nil
	} else if err == nil && width > 0 && k.moved() {
		err = errMoved
	} else if err == nil {
		err = k.replace(sources, parts)
	}
	_ = k.session.Remove(rewritingName) // gone already, if all went well
	return err
}

// write runs rw into a hidden file with the sources' owner and mode, and
// returns how many parts that holds.
func (k *keeper) write(sources []*segmentFile, rw *rewriter) (parts int, err error) {
	f, err := access{}.create(k.session, rewritingName)
	if err != nil {
		return 0, err
	}
	like := sources[0].info
	if err := errors.Join(f.Chmod(like.Mode()&0o666), f.Chown(int(statOf(like).Uid), int(statOf(like).Gid))); err != nil {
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

// replace puts the hidden file in the place of its sources.
func (k *keeper) replace(sources []*segmentFile, parts int) error {
	sources = slices.Clone(sources) // they may be a part of k.segments
	if parts > 0 {
		id := segmentID{first: sources[0].first, last: sources[len(sources)-1].last}
		for _, seg := range sources {
			id.generation = max(id.generation, seg.generation+1)
		}
		if err := failpoint("publish"); err != nil {
			return err
		}
		if err := k.session.Rename(rewritingName, id.name()); err != nil {
			return err
		}
		seg, err := openSegment(k.session, id, id.name())
		if err != nil {
			k.segments.close()
			k.segments = nil // they no longer describe the folder
			return err
		}
		seg.load()
		k.segments = slices.Insert(k.segments, slices.Index(k.segments, sources[0]), seg)
		k.forget(sources...)
		if err := syncDir(k.session, "."); err != nil {
			return err
		}
	}
	for _, seg := range sources {
		if err := k.remove(seg); err != nil {
			return err
		}
	}
	return nil
}

func (k *keeper) forget(gone ...*segmentFile) {
	k.segments = slices.DeleteFunc(k.segments, func(seg *segmentFile) bool { return slices.Contains(gone, seg) })
	snapshot(gone).close()
}

func (k *keeper) remove(seg *segmentFile) error {
	if err := failpoint("remove"); err != nil {
		return err
	}
	if err := k.session.Remove(filepath.Base(seg.path)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	k.forget(seg)
	return nil
}
