package symbolize_test

import (
	"debug/elf"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"oprof/internal/sample"
	"oprof/internal/testenv"
)

const foldAll = " -ffunction-sections -Wl,--icf=all"

// calledFromMain returns what the functions at the symbols are called under
// each place in main that tells, in the order of those places.
func calledFromMain(t *testing.T, s setup, program, callee binary, symbols ...string) (called []string) {
	t.Helper()
	var offsets []uint64
	for _, symbol := range symbols {
		offsets = append(offsets, callee.offsetsIn(t, symbol)[0])
	}
	shared := name(t, s, callee.Image, offsets)
	for _, n := range shared {
		if !n.Shared() {
			t.Errorf("%s is not marked as shared", chain(n))
		}
	}
	// Sealing names callers and callees together; top may name them apart.
	callers := program.offsetsIn(t, "main")
	if program.Path == callee.Path && !s.SymbolsOnly {
		callers = append(callers, offsets...)
	}
	for _, caller := range name(t, s, program.Image, callers) {
		for _, n := range shared {
			resolved, ok := n.CalledBy(&caller, program.Path == callee.Path)
			if !ok {
				continue
			}
			called = append(called, chain(resolved))
			// The two of a pair are on consecutive lines.
			line := resolved.Lines[0]
			want := map[string]int32{"add_left()": 10, "add_right()": 11, "mask_left": 24, "mask_right": 25}[line.Function]
			if want != 0 && line.Line != 0 && line.Line != want {
				t.Errorf("%s is given line %d", line.Function, line.Line)
			}
		}
	}
	return called
}

func wantCalled(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("main is said to call %q, want %q", got, want)
	}
}

func TestFoldedFunctionsAreToldApartByCallSites(t *testing.T) {
	for _, build := range []string{
		"g++ -fno-ipa-icf -fuse-ld=lld" + foldAll,
		"g++ -fno-ipa-icf -gdwarf-4 -fuse-ld=lld" + foldAll,
		"clang++-16 -fuse-ld=lld" + foldAll,
		"clang++-16 -gsplit-dwarf -fuse-ld=lld" + foldAll,
		"clang++-16 --target=aarch64-linux-gnu -nostdlib++ -nostdlib -Wl,-e,main -fuse-ld=lld" + foldAll,
	} {
		t.Run(build, func(t *testing.T) {
			b := compileApart(t, build, "testdata/twins.cc")
			for _, s := range []setup{{}, {SymbolsOnly: true}} {
				wantCalled(t, calledFromMain(t, s, b, b, "_Z8add_leftv", "_ZL9flip_leftv", "mask_left"),
					"add_left()", "add_right()", "flip_left()", "flip_right()", "mask_left", "mask_right")
			}
			wantChains(t, name(t, setup{}, b.Image, b.offsetsIn(t, "_ZN7CounterC1Ev")), "Counter::Counter()")
		})
	}
	t.Run("folded by GCC", func(t *testing.T) {
		b := compileWith(t, "g++", "-O2", "-g", "testdata/twins.cc")
		wantCalled(t, calledFromMain(t, setup{}, b, b, "_ZL9flip_leftv"), "flip_left()", "flip_right()")
	})
	t.Run("gold, which drops a local symbol", func(t *testing.T) {
		b := compileWith(t, "g++ -fno-ipa-icf -fuse-ld=gold"+foldAll, "-O2", "-g", "testdata/twins.cc")
		wantCalled(t, calledFromMain(t, setup{}, b, b, "_Z8add_leftv", "_ZL9flip_leftv"),
			"add_left()", "add_right()", "flip_left()", "flip_right")
	})
}

func TestFoldedFunctionsStayMarkedWithoutDWARF(t *testing.T) {
	b := compileWith(t, "clang++-16 -fuse-ld=lld"+foldAll, "-O2", "testdata/twins.cc")
	wantCalled(t, calledFromMain(t, setup{}, b, b, "_Z8add_leftv", "mask_left"))
}

func TestFoldedExportsAreToldApartByImports(t *testing.T) {
	library := compileWith(t, "clang++-16 -fuse-ld=lld"+foldAll, "-O2", "-DLIBRARY", "-shared", "-fPIC", "testdata/twins.cc")
	testenv.Run(t, "strip", library.Path)
	for _, build := range []string{"g++", "g++ -fno-plt"} {
		program := compileWith(t, build, "-O2", "-DIMPORT", "testdata/twins.cc", library.Path)
		wantCalled(t, calledFromMain(t, setup{}, program, library, "_Z8add_leftv"), "add_left()", "add_right()")
	}
}

func TestRustFunctionsThatWereMergedAreMarked(t *testing.T) {
	source := write(t, filepath.Join(t.TempDir(), "pair.rs"), []byte(`
		#[inline(never)] pub fn north(n: u64) -> u64 { n.rotate_left(7) ^ 0x55 }
		#[inline(never)] pub fn south(n: u64) -> u64 { n.rotate_left(7) ^ 0x55 }`))
	b := load(testenv.Compile(t, "rustc", "libpair.so", "--crate-type=dylib", "-Cprefer-dynamic", "-O", "-g", source))
	functions := b.functions()
	south := functions[slices.IndexFunc(functions, func(s elf.Symbol) bool { return strings.Contains(s.Name, "5south") })]
	got := name(t, setup{}, b.Image, b.offsets(south.Value))[0]
	if !got.Shared() || len(got.Exports) != 2 {
		t.Errorf("the code of north and south is named %+v", got)
	}
}

func TestAliasesInTheCLibraryAreNotMarked(t *testing.T) {
	libc, debug := systemLibc(t)
	var addresses []uint64
	for _, s := range debug.functions() {
		addresses = append(addresses, s.Value)
	}
	// Without its build ID, the library is not led to its debug file.
	bare := filepath.Join(t.TempDir(), "libc.so.6")
	testenv.Run(t, "objcopy", "--remove-section=.note.gnu.build-id", "--remove-section=.gnu_debuglink", libc.Path, bare)
	for _, b := range []binary{libc, load(bare)} {
		marked := slices.DeleteFunc(chains(name(t, setup{SymbolsOnly: true}, b.Image, b.offsets(addresses...))),
			func(c string) bool { return !strings.HasSuffix(c, sample.SharedMark) })
		// A few, such as getutmp and getutmpx, look no different from folded functions.
		if len(marked) > 3 {
			t.Errorf("in %s, these are marked: %q", b.Path, marked)
		}
	}
}
