// Package dwarf finds the files, lines and inlined functions of a set of
// addresses in DWARF 2 to 5, also where it is split into .dwo or .dwp files.
//
// It reads only the compilation units that hold those addresses, each in one
// pass, in place, and keeps nothing of a unit once it is done. debug/dwarf
// cannot serve: it wants every section whole in memory, allocates for every
// entry that it passes, and does not follow dwz's references.
package dwarf

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"oprof/internal/elffile"
)

const (
	// maxNesting bounds the depth of a unit's entries.
	maxNesting = 4096
	// maxFrames bounds the frames of one address. Beyond it, the innermost
	// ones and the enclosing function are kept.
	maxFrames = 256
	// maxScopes bounds the functions and inlined calls, in one unit, that hold an address.
	maxScopes = 1 << 20
)

// Frame is a position in one function.
type Frame struct {
	// Function is the linkage name if there is one, else the name in the
	// source. It is empty if DWARF has neither.
	Function        []byte
	File            string
	Line, StartLine int32
}

// Location is what DWARF says of one address.
type Location struct {
	Frames []Frame // innermost first; never empty
	Entry  uint64  // the start of the enclosing function
	// Rival names another function of the unit that claims the same code. The
	// frames may then mix the two.
	Rival []byte
	// Callee names the function that is called, if the address is the last
	// byte of a direct call and DWARF has a call site for it.
	Callee []byte
}

// Visitor receives the location of addresses[i], which lasts only for the call.
type Visitor func(i int, found *Location)

// Files holds one image's DWARF. All but Main may be nil.
type Files struct {
	Main *elffile.File
	// Shared is the file that dwz made for Main.
	Shared *elffile.File
	// Packages returns the .dwp files that may be the image's.
	Packages func() []*elffile.File
	// Object calls use with each file that may be the .dwo with a name,
	// compiled in dir. It returns nil as soon as use does.
	Object func(dir, name string, use func(*elffile.File) error) error
}

// Lookup calls visit for each of the ascending addresses that files describe.
// A malformed unit yields nothing, and the error is that of the first; the
// others are still read.
func Lookup(files Files, addresses []uint64, visit Visitor) (err error) {
	work := newBudget(len(addresses))
	f, err := openFile(files.Main, "", work)
	if err != nil {
		return err
	}
	// A section that would not decompress is the cause of any other error.
	defer func() { err = cmp.Or(f.close(), err) }()
	if files.Shared != nil {
		f.shared, err = openFile(files.Shared, "", work)
		if err != nil {
			return err
		}
		defer func() { err = cmp.Or(f.shared.close(), err) }()
	}
	split := &splitUnits{Files: files, work: work}
	defer split.close()
	return f.lookup(addresses, split, visit)
}

func (f *file) lookup(addresses []uint64, split *splitUnits, visit Visitor) error {
	byUnit, failure := f.assign(addresses)
	s := search{split: split, visit: visit}
	for _, start := range slices.Sorted(maps.Keys(byUnit)) {
		u, err := f.unitAt(start)
		if err == nil {
			err = s.run(u, addresses, byUnit[start])
		}
		if errors.Is(err, ErrNoSplitUnit) {
			failure = cmp.Or(failure, err)
		}
		if err != nil && failure == nil {
			failure = fmt.Errorf("unit at %#x: %w", start, err)
		}
		if f.work.left < 0 {
			break
		}
	}
	if f.work.left < 0 {
		return errors.New("it takes far more work than its size warrants")
	}
	return failure
}

// budget keeps time linear in the size of the input. Without it a small file
// could have millions of entries share one long list, or cover every address.
type budget struct{ left int64 }

func newBudget(addresses int) *budget { return &budget{1<<20 + 1<<14*int64(addresses)} }

// allow adds the share of a section, but not without end: a sparse file can be of any size.
func (b *budget) allow(sectionSize uint64) { b.left += int64(min(16*sectionSize, 1<<32)) }

func (b *budget) spend(steps int) bool {
	b.left -= int64(steps)
	return b.left >= 0
}

// within returns the range of the ascending addresses that lie in s.
func (b *budget) within(addresses []uint64, s span) (first, end int) {
	first, _ = slices.BinarySearch(addresses, s.start)
	for end = first; end < len(addresses) && addresses[end] < s.end && b.spend(1); {
		end++
	}
	return first, end
}

// assign returns the indices of the addresses in each unit, by its offset.
// Where units claim the same code, as all users of a C++ inline function may,
// the first has it: that is the copy that linkers keep.
func (f *file) assign(addresses []uint64) (map[uint64][]int, error) {
	const none = math.MaxUint64
	owners := slices.Repeat([]uint64{none}, len(addresses))
	claim := func(unit uint64, s span) {
		first, end := f.work.within(addresses, s)
		for i := first; i < end; i++ {
			owners[i] = min(owners[i], unit)
		}
	}
	var listed []uint64
	wellFormed := f.eachListed(func(unit uint64, s span) {
		claim(unit, s)
		if len(listed) == 0 || listed[len(listed)-1] != unit && len(listed) < maxUnits {
			listed = append(listed, unit)
		}
	})
	if !wellFormed {
		owners, listed = slices.Repeat([]uint64{none}, len(addresses)), nil
	}

	// Clang lists no units, so those that are not listed speak for themselves.
	var failure error
	if slices.Contains(owners, none) {
		slices.Sort(listed)
		failure = f.indexThrough(none)
		for _, start := range f.starts[:len(f.starts)-1] {
			if _, ok := slices.BinarySearch(listed, start); ok || f.work.left < 0 {
				continue
			}
			u, err := f.unitAt(start)
			if err == nil {
				err = u.eachSpan(&u.root, func(s span) { claim(start, s) })
			}
			failure = cmp.Or(failure, err)
		}
	}
	byUnit := map[uint64][]int{}
	for i, owner := range owners {
		if owner != none {
			byUnit[owner] = append(byUnit[owner], i)
		}
	}
	return byUnit, failure
}
