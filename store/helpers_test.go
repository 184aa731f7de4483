package store

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"oprof/internal/sample"
)

// epoch is when the tests' samples start: a multiple of ten minutes.
const epoch = 1_800_000_000

const allDetail = Stacks | Threads | CPUs

var testHost = sample.Host{Name: "box", Arch: "amd64", Kernel: "6.1", BootID: "boot-1", CPUModel: "model", MHz: 2400.5, CPUs: 4}

// tester is what *testing.T and *rapid.T share.
type tester interface {
	Helper()
	Fatal(...any)
	Fatalf(string, ...any)
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// makeBatch returns some seconds of made-up samples, the same for one seed.
// The fixture of format 1 was written from it, so it must not change.
func makeBatch(seed uint64, start int64, seconds, perSecond int) *sample.Batch {
	r := rand.New(rand.NewPCG(seed, 1))
	b := sample.NewBuilder(testHost)
	events := []sample.Event{
		{Name: "cpu-clock", Description: "time", Measure: sample.CPUTime, Unit: sample.Nanoseconds, Frequency: 99, Unwinder: "bpf"},
		{Name: "cycles", Unit: "count", UnitMask: 3, Period: 100_000, Precise: 2, Unwinder: "copy"},
		{Name: "page-faults", Unit: "count", Counted: true},
	}
	images := []sample.Image{
		{Kind: sample.Native, Key: "aa11", Path: "/bin/a", BuildID: "aa11"},
		{Kind: sample.Native, Path: "/bin/gone\n\xff"},
		{Kind: sample.Kernel, Key: "kernel-1", Path: sample.KernelPath},
		{Kind: sample.JIT, Key: "jit-1", Path: sample.JITPath},
		{Kind: 9, Key: "later-1", Path: "a kind from a later version"},
	}
	for second := range int64(seconds) {
		s := sample.Slice{Start: start + second, Width: 1}
		for range perSecond {
			stack := sample.NoStack
			if r.IntN(8) == 0 {
				stack = b.Push(stack, sample.CutDepth.Frame())
			}
			for depth := r.IntN(6); depth > 0; depth-- {
				img := images[r.IntN(len(images))]
				offset := uint64(r.IntN(3*depth)) * 40
				if img.Kind == sample.Kernel {
					offset |= 0xffffffff81000000
				}
				stack = b.Push(stack, sample.Frame{Kind: img.Kind, Image: b.Image(img), Offset: offset})
			}
			pid := int32(r.IntN(5))
			task := sample.Task{PID: pid, TID: pid + int32(r.IntN(2)), Started: uint64(pid) * 1e9, Comm: fmt.Sprint("p", pid%3), Exe: "/bin/a", Idle: pid == 0}
			if pid == 4 {
				task.Cgroup, task.Container = "/docker/\x1b[0m", "abc"
			}
			event := r.IntN(2)
			c := sample.Count{Samples: uint64(1 + r.IntN(3)), Task: b.Task(task), Stack: stack, CPU: int32(r.IntN(4)), Event: b.Event(events[event])}
			c.Weight = c.Samples*10_101_010 + uint64(event*r.IntN(1000))
			s.Counts = append(s.Counts, c)
			s.Ledger(c.Event).Taken += c.Samples
		}
		l := s.Ledger(b.Event(events[0]))
		l.Filtered, l.Lost[r.IntN(int(sample.LostDisk))], l.Throttled, l.LostRecords = uint64(r.IntN(3)), uint64(r.IntN(3)), uint64(r.IntN(2)), uint64(r.IntN(2))
		l.Taken += l.Filtered + l.TotalLost()
		l = s.Ledger(b.Event(events[2]))
		l.Value, l.Enabled, l.Running = uint64(r.IntN(1e6)), 4e9, uint64(r.Int64N(4e9))
		b.Slices = append(b.Slices, s)
	}
	return &b.Batch
}

func testName(img sample.Image, offset uint64) sample.Name {
	name := sample.Name{Address: offset + 0x400000, Entry: offset&^127 + 0x400000}
	if offset%7 == 0 {
		name.Lines = append(name.Lines, sample.Line{Function: "inlined", SystemName: "_Z7inlined", File: "a.h", Line: 3, StartLine: 1})
	}
	if offset%1000 != 200 {
		name.Lines = append(name.Lines, sample.Line{Function: fmt.Sprintf("%s.f%x", img.Key, offset>>7), File: "a.c", Line: int32(offset % 1000), StartLine: 9})
	}
	return name
}

func testNamer(img sample.Image, offsets []uint64, _ []sample.Name) []sample.Name {
	names := make([]sample.Name, len(offsets))
	for i, offset := range offsets {
		names[i] = testName(img, offset)
	}
	return names
}

// profile is samples and ledgers spelled out, so that equal ones compare equal
// however they were batched and numbered.
type profile map[string][2]uint64

// view says how a profile is told apart.
type view struct {
	keep Detail
	step int64 // 0 for no times
}

func (p profile) put(key string, a, b uint64) {
	if a != 0 || b != 0 {
		p[key] = [2]uint64{p[key][0] + a, p[key][1] + b}
	}
}

func (p profile) add(b *sample.Batch, v view) profile {
	for _, s := range b.Slices {
		where := fmt.Sprint(b.Host)
		if v.step > 0 {
			where += fmt.Sprint(alignDown(s.Start, v.step))
		}
		for _, c := range s.Counts {
			task := b.Tasks[c.Task]
			if v.keep&Threads == 0 {
				task = task.WithoutIDs()
			}
			key := fmt.Sprintf("%s %v %#v", where, b.Events[c.Event], task)
			if v.keep&CPUs != 0 {
				key += fmt.Sprint(" cpu", c.CPU)
			}
			for _, f := range b.Frames(nil, c.Stack) {
				if v.keep&Stacks == 0 {
					break
				}
				if key += fmt.Sprintf(" %d:%x", f.Kind, f.Offset); f.Kind != sample.Marker {
					key += fmt.Sprint(b.Images[f.Image])
				}
			}
			p.put(key, c.Samples, c.Weight)
		}
		for _, l := range s.Ledgers {
			key := fmt.Sprintf("ledger %s %v ", where, b.Events[l.Event])
			p.put(key+"taken", l.Taken, l.Filtered)
			p.put(key+"notes", l.Throttled, l.LostRecords)
			p.put(key+"time", l.Enabled, l.Running)
			p.put(key+"value", l.Value, 0)
			for cause, n := range l.Lost {
				p.put(key+sample.Loss(cause).String(), n, 0)
			}
		}
	}
	return p
}

func profileOf(v view, batches ...*sample.Batch) profile {
	p := profile{}
	for _, b := range batches {
		p.add(b, v)
	}
	return p
}

func (p profile) samples() (n uint64) {
	for key, figures := range p {
		if !strings.HasPrefix(key, "ledger") {
			n += figures[0]
		}
	}
	return n
}

func wantSame(t tester, got, want profile) {
	t.Helper()
	differ := len(got) != len(want)
	for key := range want {
		differ = differ || got[key] != want[key]
	}
	if differ {
		t.Fatalf("%d samples, want %d (-want +got):\n%.3000s", got.samples(), want.samples(), cmp.Diff(want, got))
	}
}

func openStore(t tester, dir string) *Store {
	t.Helper()
	s, err := Open(dir)
	check(t, err)
	return s
}

func scanAll(t tester, s *Store, q Query) ([]*sample.Batch, Result) {
	t.Helper()
	var batches []*sample.Batch
	result, err := s.Scan(q, func(b *sample.Batch) error { batches = append(batches, spelledOut(b)); return nil })
	check(t, err)
	return batches, result
}

// spelledOut gives a batch Stacks and Names in place of numbered ones.
func spelledOut(b *sample.Batch) *sample.Batch {
	if b.Numbered == nil {
		return b
	}
	b.Stacks, b.Names = make([]sample.Node, len(b.Numbered.Nodes)), map[sample.Frame]sample.Name{}
	for id := sample.StackID(1); int(id) < len(b.Stacks); id++ {
		b.Stacks[id] = b.Node(id)
		if name := b.Name(id); name.Address != 0 || len(name.Lines) > 0 {
			b.Names[b.Stacks[id].Frame] = name
		}
	}
	b.Numbered = nil
	return b
}

// wantStored requires a session to be healthy and to hold exactly the batches.
func wantStored(t tester, s *Store, session string, v view, want ...*sample.Batch) {
	t.Helper()
	got, result := scanAll(t, s, Query{Session: session, Keep: v.keep, Step: time.Duration(v.step) * time.Second})
	if result.Problems != nil {
		t.Fatal(result.Problems)
	}
	wantSame(t, profileOf(v, got...), profileOf(v, want...))
}

// wantNamed requires every frame that can have a name to have its own.
func wantNamed(t tester, batches []*sample.Batch) {
	t.Helper()
	for _, b := range batches {
		for i, node := range b.Stacks[1:] {
			var want sample.Name
			if f := node.Frame; f.Kind != sample.Marker && b.Images[f.Image].Key != "" {
				want = testName(b.Images[f.Image], f.Offset)
			}
			if got := b.Name(sample.StackID(1 + i)); fmt.Sprint(got) != fmt.Sprint(want) {
				t.Fatalf("%v is named %v, want %v", node.Frame, got, want)
			}
		}
	}
}

func wantHealthy(t tester, dir string) {
	t.Helper()
	result, err := openStore(t, dir).Check(false)
	if err != nil || result.Problems != nil {
		t.Fatal(err, result.Problems)
	}
}

func newWriter(t *testing.T, dir string, opts Options) *Writer {
	t.Helper()
	w, err := OpenWriter(dir, opts)
	check(t, err)
	t.Cleanup(func() { w.Close() })
	return w
}

// writeSegment appends batches to the current session, and closes it.
func writeSegment(t tester, dir string, batches ...*sample.Batch) {
	t.Helper()
	w, err := OpenWriter(dir, Options{})
	check(t, err)
	for _, b := range batches {
		check(t, w.Append(b))
	}
	check(t, w.Close())
}

// maintainAt runs Maintain at some time after the epoch.
func maintainAt(t tester, dir string, after time.Duration, policy Policy) {
	t.Helper()
	policy.Now = time.Unix(epoch, 0).Add(after)
	check(t, Maintain(dir, policy, testNamer, nil))
}

func segmentPaths(t tester, dir, session string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, sessionsDir, session, "*.db"))
	check(t, err)
	return paths
}

func folderSize(t tester, dir string) (size int64) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
	}
	return size
}

func setFailpoint(t *testing.T, f func(step string) error) {
	old := failpoint
	failpoint = f
	t.Cleanup(func() { failpoint = old })
}

// quickDir returns a temporary folder in memory where there is one, for tests
// that would otherwise spend their time in fsync.
func quickDir(t testing.TB) string {
	dir, err := os.MkdirTemp("/dev/shm", "oprof-store-")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}
