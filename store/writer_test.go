package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"oprof/internal/sample"
	"oprof/internal/testenv"
	"oprof/store/images"
	"oprof/store/sessiondir"
)

func TestOneWriterPerDirectory(t *testing.T) {
	dir := t.TempDir()
	w := newWriter(t, dir, Options{})
	if _, err := OpenWriter(dir, Options{}); !errors.Is(err, ErrLocked) {
		t.Errorf("a second writer got %v", err)
	}
	check(t, w.Close())
	newWriter(t, dir, Options{})
}

func TestSessionsAreSavedListedAndDeleted(t *testing.T) {
	dir, first, second := t.TempDir(), makeBatch(1, epoch, 3, 20), makeBatch(2, epoch+10, 2, 20)
	w, s := newWriter(t, dir, Options{Recording: true}), openStore(t, dir)
	if err := w.Save("nothing"); !errors.Is(err, ErrEmpty) {
		t.Errorf("saving an empty session gave %v", err)
	}
	check(t, w.Append(first))
	check(t, w.Save("night run"))
	check(t, w.Append(second))
	for _, name := range []string{"night run", Current} {
		if err := w.Save(name); !errors.Is(err, ErrExists) {
			t.Errorf("saving as %q gave %v", name, err)
		}
	}
	for _, name := range []string{"", ".", "..", ".hidden", "../out", "a/b", "line\n", "\xff", strings.Repeat("x", 300)} {
		if w.Save(name) == nil || !errors.Is(s.Delete(name), ErrNoSession) {
			t.Errorf("%q was taken for a session", name)
		}
	}
	for range 2 { // an empty session replaces nothing
		_, err := w.Rotate()
		check(t, err)
	}
	wantStored(t, s, Previous, view{allDetail, 1}, second)

	sessions, err := s.Sessions()
	check(t, err)
	if len(sessions) != 3 || sessions[0].Name != Current || sessions[0].Samples != 0 || !sessions[0].Start.IsZero() {
		t.Fatalf("%+v", sessions)
	}
	idle := filter([]*sample.Batch{first}, Query{Until: at(9), Tasks: func(t *sample.Task) bool { return t.Idle }})
	if got := sessions[1]; got.Name != "night run" || got.Start != at(0) || got.End != at(3) || got.Host != testHost ||
		got.Samples != profileOf(view{}, first).samples() || got.Idle != profileOf(view{}, idle...).samples() || !slices.Equal(got.Events, first.Events) ||
		got.Bytes != folderSize(t, filepath.Join(dir, sessionsDir, got.Name)) || got.Unsealed != 1 {
		t.Errorf("%+v", got)
	}
	check(t, s.Delete("night run"))
	if _, err := s.Scan(Query{Session: "night run"}, nil); !errors.Is(err, ErrNoSession) || s.Delete(Current) == nil {
		t.Errorf("a deleted session gave %v, or the current one could be deleted", err)
	}
}

func TestInvalidBatchIsRefusedAndCounted(t *testing.T) {
	w := newWriter(t, t.TempDir(), Options{})
	for name, spoil := range map[string]func(*sample.Batch){
		"stack":  func(b *sample.Batch) { b.Slices[0].Counts[0].Stack = 1 << 31 },
		"task":   func(b *sample.Batch) { b.Tasks = nil },
		"parent": func(b *sample.Batch) { b.Stacks[1].Parent = 1 },
		"image":  func(b *sample.Batch) { b.Images = nil },
		"width":  func(b *sample.Batch) { b.Slices[0].Width = 0 },
	} {
		b := makeBatch(1, epoch, 1, 10)
		if spoil(b); w.Append(b) == nil || wantBalanced(t, w).Stored != 0 {
			t.Errorf("a batch with a bad %s was stored", name)
		}
	}
}

func TestOpenSegmentStaysASmallShareOfTheLimits(t *testing.T) {
	for _, opts := range []Options{{MaxSize: 1 << 20}, {MaxAge: time.Minute}} {
		dir, closed := quickDir(t), 0
		w := newWriter(t, dir, opts)
		for n := range int64(50) {
			if check(t, w.Append(makeBatch(1, epoch+n, 1, 100))); w.Closed() {
				closed++
			}
		}
		if closed < 3 || closed > 6 || len(segmentPaths(t, dir, Current)) < closed {
			t.Errorf("with %+v, %d segments were closed", opts, closed)
		}
	}
}

func TestWriterMemoryIsFlatOverManyProcesses(t *testing.T) {
	w := newWriter(t, quickDir(t), Options{})
	live := func(from, to int) uint64 {
		for n := from; n < to; n++ {
			b := makeBatch(1, epoch+int64(n), 1, 500)
			b.Tasks = nil
			for i := range b.Slices[0].Counts {
				b.Slices[0].Counts[i].Task = sample.TaskID(i)
				b.Tasks = append(b.Tasks, sample.Task{PID: int32(n*500 + i), TID: int32(n*500 + i), Comm: "short"})
			}
			check(t, w.Append(b))
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	if early, late := live(0, 10), live(10, 210); late > early+256<<10 {
		t.Errorf("100,000 processes took the heap from %d to %d bytes", early, late)
	}
}

func newCache(t *testing.T, w *Writer) *images.Cache {
	c, err := images.New(w.dir, images.Options{MaxSize: 1 << 20, Access: w.access})
	check(t, err)
	return c
}

func wantAccess(t *testing.T, dir string, file, folder fs.FileMode, gid int) {
	t.Helper()
	for _, top := range []string{sessionsDir, sessiondir.Images} {
		check(t, filepath.Walk(filepath.Join(dir, top), func(path string, info fs.FileInfo, err error) error {
			if err == nil && (info.Mode() != file && info.Mode() != folder|fs.ModeDir || gid >= 0 && int(sessiondir.Stat(info).Gid) != gid) {
				t.Errorf("%s has mode %v and group %d", path, info.Mode(), sessiondir.Stat(info).Gid)
			}
			return err
		}))
	}
}

func TestFilesArePrivateUnlessAGroupIsGiven(t *testing.T) {
	dir, group := filepath.Join(t.TempDir(), "new"), os.Getegid()
	if os.Geteuid() == 0 {
		group = 4242
	}
	run := func(opts Options) {
		w := newWriter(t, dir, opts)
		check(t, w.Append(makeBatch(1, epoch, 1, 5)))
		check(t, newCache(t, w).Keep("kernel-1", strings.NewReader("symbols")))
		check(t, w.Close())
		maintainAt(t, dir, 0, Policy{})
	}
	run(Options{})
	wantAccess(t, dir, 0o600, 0o700, -1)
	run(Options{Group: &group})
	wantAccess(t, dir, 0o640, 0o750, group)
	if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o750 {
		t.Errorf("the group cannot enter the directory: %v, %v", info.Mode(), err)
	}
	run(Options{})
	wantAccess(t, dir, 0o600, 0o700, -1)
}

func TestLinksDoNotLeadTheWriterOutOfItsDirectory(t *testing.T) {
	for _, name := range []string{sessionsDir, currentDir, sessiondir.Images, sessiondir.Held, sessiondir.WriterLock, sessiondir.MaintainLock, openingPath,
		currentDir + "/" + rewritingName, sessiondir.Images + "/jit-1", sessiondir.Images + "/.copying-1"} {
		for kind := range 3 {
			dir, outside, group := quickDir(t), quickDir(t), os.Getegid()
			precious, planted := filepath.Join(outside, "precious"), filepath.Join(dir, name)
			check(t, errors.Join(os.WriteFile(precious, []byte("mine"), 0o600), os.MkdirAll(filepath.Dir(planted), 0o700)))
			check(t, []func() error{
				func() error { return os.Symlink(outside, planted) },
				func() error { return os.Symlink(precious, planted) },
				func() error { return os.Link(precious, planted) },
			}[kind]())
			// Each step may be refused; none may reach outside.
			if w, err := OpenWriter(dir, Options{Group: &group}); err == nil {
				cache := newCache(t, w)
				_ = errors.Join(w.Append(makeBatch(1, epoch, 1, 5)), cache.Append("jit-1", []byte("x")), cache.Keep("kernel-1", strings.NewReader("x")))
				w.CloseSegment()
				_ = errors.Join(Maintain(dir, Policy{}, testNamer, nil), w.Reset(), w.Close())
			}
			text, _ := os.ReadFile(precious)
			if info, err := os.Stat(precious); err != nil || string(text) != "mine" || info.Mode() != 0o600 || folderSize(t, outside) != 4 {
				t.Errorf("link %d at %s reached outside", kind, name)
			}
		}
	}
}

func TestRootSealsAUsersSegmentsWithoutTakingThem(t *testing.T) {
	testenv.NeedRoot(t)
	const user = 65534
	dir := quickDir(t)
	for n := range int64(mergeFanIn + 2) {
		writeSegment(t, dir, makeBatch(1, epoch+n, 1, 5))
	}
	check(t, os.Chown(segmentPaths(t, dir, Current)[0], user, user))
	maintainAt(t, dir, 0, Policy{})
	var owners []uint32
	for _, path := range segmentPaths(t, dir, Current) {
		info, err := os.Stat(path)
		check(t, err)
		owners = append(owners, sessiondir.Stat(info).Uid)
	}
	if !slices.Equal(owners, []uint32{user, 0}) {
		t.Errorf("the segments belong to %v", owners)
	}
}

// BenchmarkAppend measures a flush of ten seconds of one busy core, without the disk.
func BenchmarkAppend(b *testing.B) {
	w, err := OpenWriter(quickDir(b), Options{})
	check(b, err)
	defer w.Close()
	batch := makeBatch(1, epoch, 10, 99)
	for b.Loop() {
		if check(b, w.Append(batch)); w.Closed() {
			check(b, w.Reset())
		}
	}
}
