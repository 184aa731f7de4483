package bpf

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"oprof/collector/unwind"
	"oprof/internal/sample"
	"oprof/internal/testenv"
	"oprof/internal/testenv/property"
	"oprof/test/workloads"
)

// outcomes counts how a stretch of the workload's samples came out.
type outcomes struct {
	copies int
	cuts   map[sample.Cut]int
	last   Sample
}

func (r *rig) count() outcomes {
	o := outcomes{cuts: map[sample.Cut]int{}}
	r.resume(func(s observation) {
		if s.copied {
			o.copies++
		}
		if s.walked != nil {
			o.cuts[s.walked.Cut]++
			o.last = *s.walked
		}
	})
	return o
}

// wantCopies runs the next shape and requires that it is handed over.
func (r *rig) wantCopies(why string) {
	r.Helper()
	// A sample or two may fall while the workload comes back from its wait.
	if o := r.count(); o.copies < 10 || o.cuts[sample.Whole] > 2 {
		r.Errorf("%s: %d copies and %v, want copies", why, o.copies, o.cuts)
	}
}

// wantWalks runs the next shape and requires that the program walks it.
func (r *rig) wantWalks(why string, generation uint32) {
	r.Helper()
	o := r.count()
	if o.copies > 1 || o.cuts[sample.Whole] < 10 || o.last.Generation != generation || o.last.Period != testPeriod {
		r.Errorf("%s: %d copies and %v, the last %+v; want walks of generation %d", why, o.copies, o.cuts, o.last, generation)
	}
}

// rounds returns a command that runs a shape n times, with a wait before and after each.
func rounds(program, shape string, n int) []string {
	return append([]string{program, workloads.Milliseconds(40), "wait"}, strings.Fields(strings.Repeat(shape+" wait ", n))...)
}

func monotonic() uint64 {
	var now unix.Timespec
	must(0, unix.ClockGettime(unix.CLOCK_MONOTONIC, &now))
	return uint64(now.Nano())
}

func TestHandsOverWhatItCannotTrust(t *testing.T) {
	testenv.NeedRoot(t)
	before := monotonic()
	r := newRig(t, Config{CopiesPerRing: 1 << 20}, rounds(workloads.Shapes.Path(t), "plain", 7)...)
	r.wantCopies("unknown process")
	r.publish(1, before)
	r.wantCopies("mappings older than the process")
	r.publish(2, monotonic())
	r.wantWalks("published", 2)
	r.RemoveProcess(r.pid)
	r.wantCopies("process removed")
	r.SetProcess(r.pid, 3, monotonic(), r.maps[:1])
	r.wantCopies("a mapping missing")
	for ref := range r.compiled {
		r.RemoveTable(ref)
	}
	r.SetProcess(r.pid, 4, monotonic(), r.maps)
	r.wantCopies("tables removed")
	r.publish(5, monotonic())
	r.wantWalks("published again", 5)
}

func TestRemovedTableLeavesPublishedProcess(t *testing.T) {
	testenv.NeedRoot(t)
	r := newRig(t, Config{CopiesPerRing: 1 << 20}, rounds(workloads.Shapes.Path(t), "plain", 1)...)
	r.publish(1, later)
	for ref := range r.compiled {
		r.RemoveTable(ref)
	}
	r.wantCopies("tables removed")
}

func TestExecOutdatesMappings(t *testing.T) {
	testenv.NeedRoot(t)
	const busy = `echo; read -r line; i=0; while [ $i -lt 5000 ]; do i=$((i+1)); done; echo; read -r line; exec "$@"`
	r := newRig(t, Config{CopiesPerRing: 1 << 20}, append([]string{"/bin/sh", "-c", busy, "sh"}, rounds(workloads.Shapes.Path(t), "plain", 2)...)...)
	r.count()
	asOf := monotonic()
	r.count()
	// These are the right mappings, but nothing shows that they are not the shell's.
	r.publish(1, asOf)
	r.wantCopies("published before exec")
	r.publish(2, monotonic())
	r.wantWalks("published after exec", 2)
}

func TestNestedPIDNamespace(t *testing.T) {
	testenv.NeedRoot(t)
	r := newRigWith(t, Config{CopiesPerRing: 1 << 20}, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}, rounds(workloads.Shapes.Path(t), "plain", 1))
	r.publish(1, later)
	r.wantWalks("in a nested namespace", 1)
}

func TestCopyBudget(t *testing.T) {
	testenv.NeedRoot(t)
	const budget = 3
	r := newRig(t, Config{CopiesPerRing: budget}, rounds(workloads.Shapes.Path(t), "plain", 3)...)
	for round := range 3 {
		o := r.count()
		if o.copies > budget*len(r.rings) || (round > 0 && o.copies < budget) || o.cuts[sample.CutBudget] == 0 || len(o.last.User) != 1 {
			t.Errorf("round %d: %d copies and %v, the last %+v", round, o.copies, o.cuts, o.last)
		}
		// As if every copy had been lost: the second drain that finds none frees the budget.
		for cpu := range r.rings {
			r.CopiesDrained(testEvent, cpu, 0)
			r.CopiesDrained(testEvent, cpu, 0)
		}
	}
}

func TestOnlyDeepStacksWakeTheCollector(t *testing.T) {
	testenv.NeedRoot(t)
	shapes := workloads.Shapes.Path(t)
	for shape, deep := range map[string]bool{"plain": false, "threads": false, "deep": true, "deep_thread": true} {
		r := newRig(t, Config{CopiesPerRing: 1 << 20}, rounds(shapes, shape, 2)...)
		r.count()
		if r.TakeWakeups() != deep {
			t.Errorf("%s: woken is %v", shape, !deep)
		}
		r.count()
		if r.TakeWakeups() {
			t.Errorf("%s: woken again, though nothing was published", shape)
		}
	}
	r := newRig(t, Config{CopiesPerRing: 1 << 20}, rounds(workloads.GoShapes.Path(t), "clock", 1)...)
	r.count()
	if r.TakeWakeups() {
		t.Error("a shallow goroutine woke the collector")
	}
}

// A library that is only ever at the far end of deep stacks is in no copy.
func TestDeepStackComesWithItsRest(t *testing.T) {
	testenv.NeedRoot(t)
	r := newRig(t, Config{CopiesPerRing: 1 << 20}, rounds(workloads.Shapes.Path(t), "deep", 1)...)
	r.publish(1, later)
	r.SetProcess(r.pid, 2, later, r.maps[:1])
	finished := 0
	r.resume(func(o observation) {
		if w := o.walked; w != nil && w.Rest != nil {
			// The C library has two functions between main and _start.
			frames, cut, _ := unwind.Walk(nil, w.RestRegs, w.Rest, r, testDepth)
			if len(frames) != 3 || cut != sample.Whole || w.Cut != sample.Whole {
				t.Errorf("after %d frames and %q come %x and %q", len(w.User), w.Cut, r.offsets(frames), cut)
			}
			finished++
		}
	})
	if finished < 10 || !r.TakeWakeups() {
		t.Errorf("%d stacks came with their rest; want many, and a wake-up", finished)
	}
}

func TestKernelFramesAndCgroup(t *testing.T) {
	testenv.NeedRoot(t)
	r := newRig(t, Config{alwaysCopy: true}, rounds(workloads.Shapes.Path(t), "syscalls", 1)...)
	r.publish(1, later)
	inKernel := 0
	r.resume(func(o observation) {
		if o.walked == nil || !o.copied {
			return
		}
		if len(o.walked.Kernel) > 2 && len(o.walked.User) > 2 {
			inKernel++
		}
		if o.walked.Cgroup != o.cgroup || !slices.Equal(o.walked.Kernel, o.kernel) {
			t.Fatalf("cgroup %d and frames %x, but perf says %d and %x", o.walked.Cgroup, o.walked.Kernel, o.cgroup, o.kernel)
		}
	})
	if inKernel < 10 {
		t.Errorf("%d samples have both kernel and user frames", inKernel)
	}
}

// TestProgramSharesOurDefinitions reads the object's type information.
func TestProgramSharesOurDefinitions(t *testing.T) {
	if object == "" {
		t.Skip("there is no program for this processor")
	}
	spec := must(ebpf.LoadCollectionSpecFromReader(strings.NewReader(object)))
	for name, size := range map[string]uintptr{
		"tables": cellSize, "mappings": unsafe.Sizeof(mappingEntry{}), "chains": unsafe.Sizeof(chain{}), "directory": 8 * ways,
		"rings": unsafe.Sizeof(ringCounts{}), "pythons": unsafe.Sizeof(pythons{}), "v8s": unsafe.Sizeof(v8s{}),
	} {
		if got := spec.Maps[name].ValueSize; uintptr(got) != size {
			t.Errorf("an element of %s has %d bytes, not %d", name, got, size)
		}
	}
	for name, want := range map[string]map[string]uint64{
		"cut": {
			"WHOLE": uint64(sample.Whole), "CUT_DEPTH": uint64(sample.CutDepth), "CUT_BUDGET": uint64(sample.CutBudget),
			"CUT_NO_MAPPING": uint64(sample.CutNoMapping), "CUT_NO_TABLE": uint64(sample.CutNoTable), "CUT_NO_RULE": uint64(sample.CutNoRule),
			"CUT_BAD_STACK": uint64(sample.CutBadStack), "CUT_FRAME_POINTERS": uint64(sample.CutFramePointers),
			"CUT_SWITCHING": uint64(sample.CutSwitching),
		},
		"code_kind": {"TABLED": uint64(unwind.Tabled), "UNTABLED": uint64(unwind.Untabled), "ANONYMOUS": uint64(unwind.Anonymous), "TRAMPOLINE": uint64(unwind.Trampoline), "HOTSPOT": uint64(unwind.HotSpot), "FRAMED": uint64(unwind.Framed)},
	} {
		var enum *btf.Enum
		must(0, spec.Types.TypeByName(name, &enum))
		for _, v := range enum.Values {
			if number, ok := want[v.Name]; ok && number == v.Value {
				delete(want, v.Name)
			}
		}
		if len(want) > 0 {
			t.Errorf("enum %s lacks %v", name, want)
		}
	}
}

func TestUnsafeKernelsAreRefused(t *testing.T) {
	for version, usable := range map[string]bool{
		"5.15.160": false, "5.17.0": true, "5.18.19": true, "5.19.0": false, "6.1.35": false, "6.1.36": true, "6.1.255": true,
		"6.2.16": false, "6.3.9": false, "6.3.10": true, "6.4.0": true, "7.0.0": true,
	} {
		var major, minor, patch uint32
		must(fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch))
		code := major<<16 | minor<<8 | patch
		if err := checkKernel(code, false); (err == nil) != usable || (err != nil && !strings.Contains(err.Error(), version)) {
			t.Errorf("%s: %v", version, err)
		}
		if err := checkKernel(code, true); err != nil {
			t.Errorf("%s, forced: %v", version, err)
		}
	}
}

func TestLoadSaysWhenItLacksPrivilege(t *testing.T) {
	if os.Geteuid() == 0 || object == "" {
		t.Skip("the test is for a user without privileges, on a 64-bit machine")
	}
	if _, err := Load(Config{Events: 1, OnlineCPUs: 1, Depth: 1, Force: true}); err == nil || !strings.Contains(err.Error(), "needs root") {
		t.Errorf("got %v", err)
	}
}

func TestPoolNeitherOverlapsNorLeaks(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		const size = 64
		p, used, taken := newPool(size), [size]bool{}, []span(nil)
		mark := func(s span, to bool) {
			for i := range s.size {
				if used[s.start+i] == to {
					t.Fatalf("element %d changed hands twice", s.start+i)
				}
				used[s.start+i] = to
			}
		}
		for _, n := range rapid.SliceOf(rapid.IntRange(-20, 20)).Draw(t, "steps") {
			if n <= 0 && len(taken) > 0 {
				i := -n % len(taken)
				p.give(taken[i])
				mark(taken[i], false)
				taken = append(taken[:i], taken[i+1:]...)
			} else if s, ok := p.take(max(n, 1)); ok {
				mark(s, true)
				taken = append(taken, s)
			}
		}
		for _, s := range taken {
			p.give(s)
		}
		if len(p) != 1 || p[0] != (span{0, size}) {
			t.Fatalf("the empty pool is %v", p)
		}
	})
}

func FuzzDecode(f *testing.F) {
	f.Add(append(append(make([]byte, 20), 1, 0, 2, 0), make([]byte, 28)...))
	f.Fuzz(func(t *testing.T, raw []byte) {
		var s Sample
		if Decode(raw, &s) && recordHeader+8*(len(s.Kernel)+len(s.User)) > len(raw) {
			t.Fatalf("%d and %d addresses from %d bytes", len(s.Kernel), len(s.User), len(raw))
		}
	})
}
