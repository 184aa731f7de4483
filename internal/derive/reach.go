package derive

import (
	"cmp"
	"debug/elf"
	"slices"

	"oprof/internal/elffile"
)

const (
	// The instructions that are followed from a call, and the reads for them. Past either it may lead anywhere.
	maxExplored, maxWindows = 8 << 10, 64
	// Ranges closer than this are joined, and no more than maxReachRanges are kept.
	reachSlack, maxReachRanges = 32, 16
	windowSize                 = 4096
)

// Reach is the code that can be running in the frame that a call made: the
// callee, and whatever it jumps to. The zero value stands for no call at all.
type Reach struct {
	// Anywhere is set if the call, or a jump after it, is through a pointer.
	Anywhere bool
	// Offsets are in the caller's own file.
	Offsets []Range
}

// Contains reports whether a direct way leads to an offset in the caller's file.
func (r Reach) Contains(offset uint64) bool {
	return slices.ContainsFunc(r.Offsets, func(in Range) bool { return offset >= in.Start && offset < in.End })
}

// explorer reads a file's code a window at a time.
type explorer struct {
	*architecture
	file   *elffile.File
	window []byte
	start  uint64 // the address of window[0]
	atEnd  bool   // the window ends where its segment does
	reads  int
	in     instruction
}

// ReachOf examines the call that ends at a file offset.
func ReachOf(f *elffile.File, returnOffset uint64) Reach {
	arch, err := architectureOf(f.File)
	last, ok := f.Address(returnOffset - 1)
	if err != nil || !ok {
		return Reach{}
	}
	e := explorer{architecture: arch, file: f}
	// x86 code cannot be read backwards for sure, so each length is tried.
	const longestCall = 8
	var reach Reach
	for size := arch.unit; size <= longestCall; size += arch.unit {
		if !e.decodeAt(last+1-uint64(size)) || e.in.size != size {
			continue
		}
		reach.Anywhere = reach.Anywhere || e.in.flow == indirectCall
		if target := e.in.target; e.in.flow == call && e.decodeAt(target) {
			return e.explore(target)
		}
	}
	return reach
}

// decodeAt reports whether the address is in code.
func (e *explorer) decodeAt(address uint64) bool {
	at, size := address-e.start, uint64(len(e.window))
	if at >= size || at+maxX86Size > size && !e.atEnd {
		i := slices.IndexFunc(e.file.Progs, func(p *elf.Prog) bool {
			return p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 && address-p.Vaddr < p.Filesz
		})
		if i < 0 {
			return false
		}
		p := e.file.Progs[i]
		e.reads++
		e.start = address - min(address-p.Vaddr, windowSize/8)
		e.window = slices.Grow(e.window[:0], windowSize)[:windowSize]
		n, _ := p.ReadAt(e.window, int64(e.start-p.Vaddr)) // what cannot be read holds no call
		e.window, e.atEnd, at = e.window[:n], n < windowSize, address-e.start
		if at >= uint64(n) {
			return false
		}
	}
	e.decode(&e.in, e.window[at:], address)
	return true
}

// explore follows every jump from a function's entry, and steps over calls.
func (e *explorer) explore(entry uint64) Reach {
	var runs []Range
	seen := map[uint64]bool{}
	for starts := []uint64{entry}; len(starts) > 0; starts = starts[1:] {
		address := starts[0]
		for goesOn, called := true, false; goesOn && !seen[address] && e.decodeAt(address); {
			in := &e.in
			// A retpoline is an indirect jump: "call; pause".
			if in.flow == indirectJump || called && in.pause || len(seen) == maxExplored || e.reads > maxWindows {
				return Reach{Anywhere: true}
			}
			if in.flow == jump || in.flow == branch {
				starts = append(starts, in.target)
			}
			seen[address], called = true, in.flow.calls()
			address += uint64(in.size)
			goesOn = in.flow.fallsThrough() || called
		}
		if offset, ok := e.file.Offset(starts[0]); ok {
			runs = append(runs, Range{offset, offset + address - starts[0]})
		}
	}
	slices.SortFunc(runs, func(a, b Range) int { return cmp.Compare(a.Start, b.Start) })
	var joined []Range
	for _, r := range runs {
		if last := len(joined) - 1; last >= 0 && (r.Start <= joined[last].End+reachSlack || len(joined) == maxReachRanges) {
			joined[last].End = max(joined[last].End, r.End)
		} else {
			joined = append(joined, r)
		}
	}
	return Reach{Offsets: slices.Clip(joined)}
}
