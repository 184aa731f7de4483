package bpf

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	"oprof/collector/unwind"
	"oprof/internal/sample"
	"oprof/internal/testenv"
	"oprof/test/workloads"
)

// TestUnwindersAgree has the kernel emit a stack copy for the very samples that
// the program walked, and requires the same frames from the daemon's unwinder.
func TestUnwindersAgree(t *testing.T) {
	testenv.NeedRoot(t)
	shapes, goShapes := workloads.Shapes.Path(t), workloads.StrippedGoShapes.Path(t)
	type workload struct {
		name    string
		command []string
		shapes  string
		// beyondCopy lists the shapes that a copy cannot hold.
		beyondCopy string
	}
	for _, w := range []workload{
		{"C", []string{shapes}, "plain calls stubs vdso signals variable realigned syscalls faults threads jit scratch sliding coroutine zeroed", "deep large altstack redzone"},
		{"lazy binding", []string{"env", "LD_BIND_NOT=1", shapes}, "stubs", ""},
		{"static", []string{workloads.StaticShapes.Path(t)}, "calls signals syscalls threads", ""},
		{"debug_frame", []string{workloads.DebugFrameShapes.Path(t)}, "calls variable", ""},
		{"Go", []string{"env", "GODEBUG=asyncpreemptoff=1", goShapes}, "plain switched clock garbage", ""},
		{"Go with signals", []string{goShapes}, "", "plain garbage growth"},
		{"cgo", []string{workloads.CgoShapes.Path(t)}, "", "cgo cgo"},
	} {
		t.Run(w.name, func(t *testing.T) {
			names := strings.Fields(w.shapes + " " + w.beyondCopy)
			r := newRig(t, Config{alwaysCopy: true}, slices.Concat(w.command, []string{workloads.Milliseconds(80), "wait"}, strings.Fields(strings.Join(names, " wait ")+" wait"))...)
			r.publish(1, later)
			for i, name := range names {
				c := compare(r)
				t.Logf("%-10s %+v", name, c)
				// A few samples fall where nothing can be known, such as between two stacks.
				if allowed := 1 + c.samples/25; c.samples < 10 || c.samples-c.whole > allowed {
					t.Errorf("%s: the program walked %d of %d stacks whole", name, c.whole, c.samples)
				} else if i < len(strings.Fields(w.shapes)) && c.samples-c.identical > allowed {
					t.Errorf("%s: %d of %d stacks are identical", name, c.identical, c.samples)
				}
			}
		})
	}
}

func TestUnwindersAgreeOn32BitProcess(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("32-bit programs are built only for x86")
	}
	testenv.NeedRoot(t)
	program := workloads.Shapes
	program.Flags = []string{"-m32", "-I/usr/include/x86_64-linux-gnu", "-O2", "-fno-omit-frame-pointer", "-pthread"}
	r := newRig(t, Config{alwaysCopy: true}, program.Build(t, "amd64", t.TempDir()), "100", "wait", "plain", "wait")
	r.publish(1, later)
	// spin, three of descend, plain, repeat, main
	if c := compare(r); c.identical < 30 || c.deepest < 7 || c.whole != 0 {
		t.Errorf("%+v, want chains of 7 frames or more that do not claim to be whole", c)
	}
}

type comparison struct{ samples, whole, identical, deepest int }

// compare runs the workload's next shape. Where the copy does not hold a stack,
// the frames that it gives must begin the program's.
func compare(r *rig) (c comparison) {
	r.resume(func(o observation) {
		if !o.copied || (o.walked != nil && len(o.walked.User) == 0) {
			return
		}
		c.samples++
		if o.walked == nil {
			return
		}
		if o.walked.Cut == sample.Whole {
			c.whole++
		} else if !o.regs.Narrow && c.samples-c.whole < 5 {
			r.Logf("%v: %x", o.walked.Cut, r.offsets(o.walked.User))
		}
		c.deepest = max(c.deepest, len(o.walked.User))
		frames, cut, _ := unwind.Walk(nil, o.regs, o.stack, r, testDepth)
		shared := 0
		for shared < min(len(frames), len(o.walked.User)) && frames[shared] == o.walked.User[shared] {
			shared++
		}
		switch {
		case slices.Equal(frames, o.walked.User) && cut == o.walked.Cut:
			c.identical++
		case shared == len(frames) && (cut == sample.CutCopy || len(o.stack) == 0):
		case isCallback(frames, o.walked.User, shared) && cut == sample.CutCopy:
		default:
			r.Errorf("the unwinders differ:\nkernel %x, %v\ndaemon %x, %v", r.offsets(o.walked.User), o.walked.Cut, r.offsets(frames), cut)
		}
	})
	return c
}

// isCallback reports whether short is long with one frame in place of several:
// a copy of a goroutine's stack does not hold the C frames under a callback.
func isCallback(short, long []uint64, shared int) bool {
	rest := len(short) - shared - 1
	return rest > 0 && len(long) > len(short) && slices.Equal(short[shared+1:], long[len(long)-rest:])
}

func (r *rig) offsets(pcs []uint64) (offsets []uint64) {
	for _, pc := range pcs {
		_, offset, _ := r.Code(pc)
		offsets = append(offsets, offset)
	}
	return offsets
}
