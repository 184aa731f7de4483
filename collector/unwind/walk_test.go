package unwind

import (
	"debug/elf"
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"oprof/internal/sample"
)

// The addresses of a made-up process's code.
const (
	ordinary  = 0x1010 // has a frame of 16 bytes
	start     = 0x2010
	generated = 0x3010
	untabled  = 0x4010
	pending   = 0x5010
	nowhere   = 0x6010
	stackTop  = 0x70000
)

type madeUp struct{ *Table }

func newMadeUp() madeUp {
	b := newTableBuilder()
	b.add(0x1000, 0x2000, rule{Kind: offsets, Base: Native.sp, CFA: 16, RA: -8, FP: -16})
	b.add(0x2000, 0x3000, rule{Kind: outermost})
	return madeUp{b.finish()}
}

func (s madeUp) Code(pc uint64) (*Table, uint64, CodeKind) {
	return s.Table, pc, map[uint64]CodeKind{1: Tabled, 2: Tabled, 3: Anonymous, 4: Untabled, 5: Pending}[pc>>12]
}

// thread returns a thread that is at pcs[0], called from the others, with a frame pointer in every frame.
func thread(pcs ...uint64) (Regs, []byte) {
	regs := Regs{arch: Native, PC: pcs[0]}
	regs.values[Native.sp], regs.values[Native.fp] = stackTop, stackTop
	var stack []byte
	for _, pc := range pcs[1:] {
		stack, _ = binary.Append(stack, binary.LittleEndian, []uint64{stackTop + uint64(len(stack)) + 16, pc + 1})
	}
	return regs, stack
}

func TestWalkSaysWhyItEnds(t *testing.T) {
	const depth = 4
	for name, c := range map[string]struct {
		pcs    []uint64
		frames int
		cut    sample.Cut
	}{
		"whole":                  {[]uint64{ordinary, ordinary, start}, 3, sample.Whole},
		"whole at the limit":     {[]uint64{ordinary, ordinary, ordinary, start}, 4, sample.Whole},
		"past the limit":         {[]uint64{ordinary, ordinary, ordinary, ordinary, start}, 4, sample.CutDepth},
		"past the copy":          {[]uint64{ordinary, ordinary}, 2, sample.CutCopy},
		"through generated code": {[]uint64{ordinary, generated, ordinary, start}, 4, sample.Whole},
		"through no table":       {[]uint64{ordinary, untabled, ordinary, start}, 4, sample.CutNoTable},
		"wild caller":            {[]uint64{ordinary, nowhere, start}, 1, sample.CutNoMapping},
		"wild leaf":              {[]uint64{nowhere, start}, 1, sample.CutNoMapping},
		"stack not yet touched":  {[]uint64{ordinary}, 1, sample.CutCopy},
	} {
		regs, stack := thread(c.pcs...)
		if got, cut, ok := Walk(nil, regs, stack, newMadeUp(), depth); !ok || cut != c.cut || !slices.Equal(got, c.pcs[:c.frames]) {
			t.Errorf("%s: %x, %q, %v; want %x, %q", name, got, cut, ok, c.pcs[:c.frames], c.cut)
		}
	}
}

func TestWalkWaitsForPendingTable(t *testing.T) {
	regs, stack := thread(ordinary, pending, start)
	if _, _, ok := Walk(nil, regs, stack, newMadeUp(), 10); ok {
		t.Error("the walk did not stop")
	}
}

func TestWalkDoesNotAllocate(t *testing.T) {
	regs, stack := thread(ordinary, ordinary, ordinary, start)
	space, dst := oneImage{newMadeUp().Table}, make([]uint64, 0, 10)
	if n := testing.AllocsPerRun(10, func() { dst, _, _ = Walk(dst[:0], regs, stack, space, 10) }); n != 0 || len(dst) != 4 {
		t.Errorf("%v allocations for %d frames", n, len(dst))
	}
}

func TestZeroIsARootOnlyOnASureWalk(t *testing.T) {
	const zero = math.MaxUint64 // thread adds one
	for name, c := range map[string]struct {
		pcs   []uint64
		shift uint64
		whole bool
	}{
		"entry":                      {[]uint64{ordinary, ordinary, zero}, 0, true},
		"without a call's alignment": {[]uint64{ordinary, ordinary, zero}, 8, false},
		"past a frame pointer":       {[]uint64{ordinary, generated, ordinary, zero}, 0, false},
	} {
		regs, stack := thread(c.pcs...)
		regs.values[Native.sp] += c.shift
		if got, cut, _ := Walk(nil, regs, stack, newMadeUp(), 10); (cut == sample.Whole) != c.whole || len(got) != len(c.pcs)-1 {
			t.Errorf("%s: %x, %q", name, got, cut)
		}
	}
}

// A sample of either architecture is walked on any machine.
func TestWalkOfEachArchitecture(t *testing.T) {
	for machine, order := range map[elf.Machine]struct{ sp, pc int }{elf.EM_X86_64: {7, 8}, elf.EM_AARCH64: {31, 32}} {
		a := ArchOf(machine)
		b := newTableBuilder()
		b.add(0x1000, 0x2000, rule{Kind: offsets, Base: a.sp, CFA: 16, RA: -8})
		b.add(0x2000, 0x3000, rule{Kind: outermost})
		words := make([]uint64, 33)
		words[order.sp], words[order.pc] = stackTop, ordinary
		_, stack := thread(ordinary, start)
		got, cut, _ := Walk(nil, a.ParseRegs(unix.PERF_SAMPLE_REGS_ABI_64, bytesOfWords(words)), stack, madeUp{b.finish()}, 10)
		if cut != sample.Whole || !slices.Equal(got, []uint64{ordinary, start}) {
			t.Errorf("%v: %x, %q", machine, got, cut)
		}
	}
}

func bytesOfWords(words []uint64) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, words)
	return data
}

// When a PMU interrupts the kernel, x86-64's sample has -1 for rbx and r12 to r15.
func TestRegistersThatTheKernelDidNotSaveAreUnknown(t *testing.T) {
	const bx, sp, pc, r12 = 1, 7, 8, 13 // positions in a sample
	words := make([]uint64, 17)
	words[sp], words[pc], words[bx] = stackTop, ordinary, math.MaxUint64
	copy(words[r12:], slices.Repeat([]uint64{math.MaxUint64}, 4))
	// Taken as real, -1 would lead this rule to the return address.
	b := newTableBuilder()
	b.add(0x1000, 0x2000, rule{Kind: offsets, Base: x86BX, CFA: stackTop + 17, RA: -8})
	b.add(0x2000, 0x3000, rule{Kind: outermost})
	_, stack := thread(ordinary, start)
	got, cut, _ := Walk(nil, amd64.ParseRegs(unix.PERF_SAMPLE_REGS_ABI_64, bytesOfWords(words)), stack, madeUp{b.finish()}, 10)
	if cut != sample.CutNoRule || len(got) != 1 {
		t.Errorf("%x, %q", got, cut)
	}
}
