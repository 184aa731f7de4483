package symtab

import (
	"bytes"
	"cmp"
	"debug/elf"
	"fmt"
	"slices"

	"oprof/symbolize/internal/demangle"
)

// maxCompared bounds the aliases of one function that are compared with each other.
const maxCompared = 16

// prefer orders a function's aliases, the one that its callers would write
// first: malloc, then __libc_malloc, then __GI___libc_malloc.
func prefer(a, b Symbol) int {
	if demangle.IsMangled(a.Name) && demangle.IsMangled(b.Name) {
		// No spelling is the better. The last in the table is what llvm-symbolizer shows.
		return cmp.Or(count(a.Exported)-count(b.Exported), b.index-a.index)
	}
	rank := func(s Symbol) []int {
		name := s.Name
		// The vDSO's own names tell its functions from the C library's.
		for _, prefix := range []string{"__vdso_", "__kernel_"} {
			name = bytes.TrimPrefix(name, []byte(prefix))
		}
		return []int{
			count(isBoundary(s.Name)),
			count(s.binding == elf.STB_LOCAL),
			count(s.oldVersion && !s.Exported),
			len(name) - len(bytes.TrimLeft(name, "_")),
			count(s.binding == elf.STB_WEAK),
			len(name),
		}
	}
	return cmp.Or(slices.Compare(rank(a), rank(b)), bytes.Compare(a.Name, b.Name), count(a.Exported)-count(b.Exported))
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}

// UnrelatedAliases returns the names of s that may each be a function of its
// own in the source, or nil unless there are several.
//
// A symbol table does not say whether a second name was written as an alias
// or left by folding. So this leaves out what libraries write: old versions,
// indirect functions, and in C weak names, reserved names, variations on a
// name, and all names of a function that has an internal one.
func (s Symbol) UnrelatedAliases() [][]byte {
	var names [][]byte
	written := s.hasInternalName()
	for _, alias := range slices.Backward(s.Aliases) {
		if alias.oldVersion || alias.indirect {
			continue
		}
		if !demangle.IsMangled(alias.Name) && (written || alias.binding == elf.STB_WEAK || IsReserved(alias.Name)) {
			continue
		}
		if !slices.ContainsFunc(names, func(name []byte) bool { return related(name, alias.Name) }) {
			names = append(names, alias.Name)
		}
		if len(names) == maxCompared {
			break
		}
	}
	if len(names) < 2 {
		return nil
	}
	return names
}

// IsReserved reports whether a name is one that the C library keeps for itself.
func IsReserved(name []byte) bool {
	return bytes.HasPrefix(name, []byte("__")) || bytes.HasPrefix(name, []byte("_IO_"))
}

// hasInternalName reports whether s has a name like __libc_malloc beside malloc.
func (s Symbol) hasInternalName() bool {
	if len(s.Aliases) > 4*maxCompared {
		return false // nobody writes that many
	}
	for _, internal := range s.Aliases {
		if internal.Name[0] != '_' || demangle.IsMangled(internal.Name) {
			continue
		}
		for _, public := range s.Aliases {
			prefix, ok := bytes.CutSuffix(internal.Name, public.Name)
			if ok && bytes.HasSuffix(prefix, []byte("_")) {
				return true
			}
		}
	}
	return false
}

// related reports whether one name is a variation on the other, as _exit,
// open64, parse.localalias and je_malloc are.
func related(a, b []byte) bool {
	if demangle.IsMangled(a) || demangle.IsMangled(b) {
		return bytes.Equal(a, b)
	}
	stem := func(name []byte) []byte {
		name, _, _ = bytes.Cut(bytes.TrimLeft(name, "_"), []byte("."))
		return bytes.ReplaceAll(name, []byte("64"), nil)
	}
	short, long := stem(a), stem(b)
	if len(short) > len(long) {
		short, long = long, short
	}
	prefix, ok := bytes.CutSuffix(long, short)
	return ok && (len(prefix) == 0 || len(prefix) == len("je_") && prefix[2] == '_')
}

// Named returns the names of s that can stand for the function that DWARF
// calls name. That is the linker's name without a clone's suffix or, for a
// local C++ function built by GCC, its bare name in the source.
func (s Symbol) Named(name []byte) [][]byte {
	aliases := s.Aliases
	if aliases == nil {
		aliases = []Symbol{s}
	}
	matching := func(match func(alias []byte) bool) (names [][]byte) {
		for _, alias := range aliases {
			known := slices.ContainsFunc(names, func(name []byte) bool { return bytes.Equal(name, alias.Name) })
			if !known && len(names) < maxCompared && match(alias.Name) {
				names = append(names, alias.Name)
			}
		}
		return names
	}
	if names := matching(func(alias []byte) bool { return bytes.Equal(alias, name) }); names != nil || len(name) == 0 {
		return names
	}
	bare, _, _ := bytes.Cut(name, []byte("<"))
	clone, component := fmt.Appendf(nil, "%s.", name), fmt.Appendf(nil, "%d%s", len(bare), bare)
	return matching(func(alias []byte) bool {
		return bytes.HasPrefix(alias, clone) || demangle.IsMangled(alias) && bytes.Contains(alias, component)
	})
}
