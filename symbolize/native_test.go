package symbolize_test

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"oprof/internal/sample"
	"oprof/internal/testenv"
)

// wantMill checks the names of every byte of mill.c's function mill.
func wantMill(t testing.TB, names []sample.Name) {
	t.Helper()
	file := must(filepath.Abs("testdata/mill.c"))
	want := []sample.Line{
		{Function: "crush", File: file, Line: 9, StartLine: 7},
		{Function: "grind", File: file, Line: 14, StartLine: 12},
		{Function: "mill", File: file, Line: 21, StartLine: 18},
	}
	if !slices.ContainsFunc(names, func(n sample.Name) bool { return slices.Equal(n.Lines, want) }) {
		t.Errorf("no address is named %+v; there are %q", want, chains(names))
	}
	for _, n := range names {
		if len(n.Lines) == 0 || n.Lines[len(n.Lines)-1].Function != "mill" || n.Lines[0].File != file || n.Entry != names[0].Address {
			t.Fatalf("a byte of mill is named %+v", n)
		}
	}
}

func wantChains(t testing.TB, names []sample.Name, want ...string) {
	t.Helper()
	if got := chains(names); !slices.Equal(got, want) {
		t.Errorf("the names are %q, want %q", got, want)
	}
}

func TestLinesAndInlinedCalls(t *testing.T) {
	for _, build := range []string{
		"gcc -gdwarf-2", "gcc -gdwarf-4 -no-pie", "gcc -gdwarf-5 -static", "gcc -gdwarf64", "gcc -gz=zlib", "gcc -gz=zlib-gnu",
		"gcc -Wl,--compress-debug-sections=zstd", "gcc -fuse-ld=gold", "gcc -m32 -gz -I/usr/include/x86_64-linux-gnu",
		"clang-16 -gdwarf-4", "clang-16 -gdwarf-5 -fuse-ld=lld -ffunction-sections", "aarch64-linux-gnu-gcc",
	} {
		t.Run(build, func(t *testing.T) {
			b := compileWith(t, build, "-g", "-O2", "testdata/mill.c")
			wantMill(t, name(t, setup{}, b.Image, b.offsetsIn(t, "mill")))
			wantChains(t, name(t, setup{SymbolsOnly: true}, b.Image, b.offsetsIn(t, "mill", "sift")), "mill", "sift")
		})
	}
}

// compileWith runs a compiler, given with the flags that matter to the test.
func compileWith(t *testing.T, build string, args ...string) binary {
	words := strings.Fields(build)
	return load(testenv.Compile(t, words[0], "program", append(args, words[1:]...)...))
}

func TestDiscardedCodeLendsNoLines(t *testing.T) {
	// The linker leaves this function's DWARF covering the addresses from 0 to beyond mill's.
	source := write(t, filepath.Join(t.TempDir(), "unused.c"),
		[]byte("void unused(volatile long *p) {\n"+strings.Repeat("p[1] += 1000;\n", 1000)+"}\n#include \""+must(filepath.Abs("testdata/mill.c"))+"\"\n"))
	for _, build := range []string{"gcc -gdwarf-4", "gcc -fuse-ld=gold", "gcc -fuse-ld=lld"} {
		b := compileWith(t, build, "-g", "-O1", "-ffunction-sections", "-Wl,--gc-sections", source)
		wantMill(t, name(t, setup{}, b.Image, b.offsetsIn(t, "mill")))
		if start := name(t, setup{}, b.Image, b.offsetsIn(t, "_start"))[0]; !slices.Equal(start.Lines, []sample.Line{{Function: "_start"}}) {
			t.Errorf("%s: _start is named %+v", build, start.Lines)
		}
	}
}

func TestStrippedCodeIsGroupedByFunction(t *testing.T) {
	b := load(compileC(t, "-shared", "-fPIC", "-fno-toplevel-reorder"))
	testenv.Run(t, "strip", b.Path)
	wantChains(t, name(t, setup{}, b.Image, b.offsetsIn(t, "mill", "sift")), "mill", fmt.Sprintf("mill+%#x", b.function(t, "sift").Value))
}

func TestAliasesAndLabels(t *testing.T) {
	var source strings.Builder
	function := func(attribute string, names ...string) {
		for _, name := range names {
			fmt.Fprintf(&source, "%s\n.type %s, %%function\n.size %[2]s, 16\n%[2]s:\n", strings.ReplaceAll(attribute, "NAME", name), name)
			attribute = ".globl NAME"
		}
		source.WriteString(".zero 16\n")
	}
	source.WriteString(".text\n.balign 16\n")
	function(".weak NAME", "take", "__libc_take", "__take")
	function("", "loc", "__global")
	function(".weak NAME", "weak", "strong")
	source.WriteString(".type outer, %function\n.size outer, 32\nouter: .zero 8\nmark: .zero 8\n")
	source.WriteString(".type inner, %function\n.size inner, 8\ninner: .zero 16\n.zero 8\nlabel: .zero 8\n")
	b := load(testenv.Compile(t, "gcc", "aliases", "-shared", "-nostdlib", write(t, filepath.Join(t.TempDir(), "a.s"), []byte(source.String()))))

	want := []string{"take", "take", "__global", "__global", "strong", "strong", "outer", "outer", "inner", "outer", "", "label", ""}
	for i, want := range want {
		address := b.function(t, "take").Value + 8*uint64(i) + 4
		if got := chain(name(t, setup{}, b.Image, b.offsets(address))[0]); got != want {
			t.Errorf("word %d is named %q, want %q", i, got, want)
		}
	}
}

func TestStubsAgreeWithObjdump(t *testing.T) {
	for _, build := range []string{
		"gcc", "gcc -no-pie -Wl,-z,now", "gcc -fcf-protection -Wl,-z,ibtplt", "gcc -fuse-ld=gold", "gcc -fuse-ld=lld",
		"gcc -m32 -I/usr/include/x86_64-linux-gnu", "gcc -m32 -no-pie -I/usr/include/x86_64-linux-gnu",
		"aarch64-linux-gnu-gcc", "aarch64-linux-gnu-gcc -no-pie -Wl,-z,force-bti,-z,pac-plt", "arm-linux-gnueabihf-gcc",
	} {
		t.Run(build, func(t *testing.T) {
			b := compileWith(t, build, "-O2", "-s", "testdata/mill.c")
			listing := testenv.Run(t, strings.Replace(strings.Fields(build)[0], "gcc", "objdump", 1), "-d", b.Path)
			stubs := regexp.MustCompile(`(?m)^([0-9a-f]+) <(\w+@plt)>:`).FindAllStringSubmatch(listing, -1)
			if len(stubs) < 2 {
				t.Fatalf("objdump shows the stubs %q", stubs)
			}
			for _, stub := range stubs {
				start := must(strconv.ParseUint(stub[1], 16, 64))
				for _, got := range name(t, setup{}, b.Image, b.offsets(start, start+4, start+7)) {
					if chain(got) != stub[2] || got.Entry != start {
						t.Errorf("%#x is named %+v, want %s", got.Address, got, stub[2])
					}
				}
			}
		})
	}
}

func TestStubsOfIndirectFunctions(t *testing.T) {
	b := load(compileC(t, "-static"))
	var addresses []uint64
	for plt, i := b.Section(".plt"), uint64(0); i < plt.Size; i += 4 {
		addresses = append(addresses, plt.Addr+i)
	}
	if got := chains(name(t, setup{}, b.Image, b.offsets(addresses...))); !slices.Contains(got, "strlen@plt") {
		t.Errorf("the stubs are %q, want strlen@plt among them", got)
	}
}

func TestVDSO(t *testing.T) {
	var start, end int64
	for line := range strings.Lines(string(must(os.ReadFile("/proc/self/maps")))) {
		if strings.HasSuffix(line, " [vdso]\n") {
			must(fmt.Sscanf(line, "%x-%x", &start, &end))
		}
	}
	if end == 0 {
		testenv.Missing(t, "the kernel maps no vDSO")
	}
	memory := must(os.Open("/proc/self/mem"))
	defer memory.Close()
	data := make([]byte, end-start)
	must(memory.ReadAt(data, start))
	b := load(write(t, filepath.Join(t.TempDir(), "vdso"), data))
	b.Path = sample.VDSOPath

	symbols := must(b.DynamicSymbols())
	clock := symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return strings.HasSuffix(s.Name, "_clock_gettime") })]
	addresses := []uint64{clock.Value}
	code := must(b.Bytes(b.offsets(clock.Value)[0], clock.Size))
	if jump := bytes.TrimPrefix(code, []byte("\xf3\x0f\x1e\xfa")); len(jump) == 5 && jump[0] == 0xe9 {
		addresses = append(addresses, clock.Value+clock.Size+uint64(int32(b.ByteOrder.Uint32(jump[1:])))+1)
	}
	wantChains(t, name(t, setup{Cached: cacheOf(t, data), SymbolsOnly: true}, b.Image, b.offsets(addresses...)), clock.Name)
}

func TestOnlyTheBytesThatRanGiveNames(t *testing.T) {
	for _, id := range []string{"sha1", "none", "0x01", "0x0123456789abcdef"} {
		t.Run("build ID "+id, func(t *testing.T) {
			b := load(compileC(t, "-Wl,--build-id="+id))
			original, offsets := must(os.ReadFile(b.Path)), b.offsetsIn(t, "mill")
			move(t, compileC(t, "-Wl,--build-id="+id, "-Dmill=mall"), b.Path)

			names, err := try(setup{}, b.Image, offsets)
			wantChains(t, names, "")
			warns(t, err, "is no longer the file that ran", "--image-path")
			_, err = setup{}.open(b.Image)
			warns(t, err, "is no longer the file that ran")

			root := t.TempDir()
			for _, s := range []setup{
				{Cached: cacheOf(t, original)},
				{ImagePaths: []string{filepath.Dir(write(t, filepath.Join(t.TempDir(), "mill"), original))}},
				{ImagePaths: []string{write(t, filepath.Join(t.TempDir(), "renamed"), original)}},
				{ImagePaths: []string{root}, Cached: cacheOf(t, original[:len(original)/2])},
			} {
				write(t, filepath.Join(root, b.Path), original)
				wantMill(t, name(t, s, b.Image, offsets))
				f := must(s.open(b.Image))
				if !bytes.Equal(must(os.ReadFile(f.Name())), original) || f.Close() != nil {
					t.Errorf("Open gives %s", f.Name())
				}
			}

			unverified := b.Image
			unverified.Key = ""
			names, err = try(setup{Cached: cacheOf(t, original)}, unverified, offsets)
			wantChains(t, names, "")
			warns(t, err, "before it could be identified")
		})
	}
}

// GNU ld gives these two one build ID.
func TestRenamedFunctionIsNotTakenForTheOldOne(t *testing.T) {
	b := load(compileC(t, "-g0"))
	stripped := filepath.Join(t.TempDir(), "mill")
	testenv.Run(t, "strip", "-o", stripped, b.Path)
	move(t, compileC(t, "-g0", "-Dmill=mall"), b.Path)

	names, err := try(setup{}, b.Image, b.offsetsIn(t, "mill"))
	wantChains(t, names, "")
	warns(t, err, "is no longer the file that ran")
	wantRange(t, b, name(t, setup{ImagePaths: []string{stripped}}, b.Image, b.offsetsIn(t, "mill")))
}

func TestFileThatChangesWhileItIsReadGivesNoNames(t *testing.T) {
	// Debuginfod is called after the image has been checked and before its symbols are read.
	for _, change := range []func(string) error{
		func(path string) error { return os.Truncate(path, 0) },
		func(path string) error {
			return os.WriteFile(path, bytes.ReplaceAll(must(os.ReadFile(path)), []byte("mill"), []byte("mall")), 0)
		},
	} {
		b := load(compileC(t, "-g0"))
		names, err := try(setup{Debuginfod: func(string, string) (*os.File, error) {
			if err := change(b.Path); err != nil {
				t.Error(err)
			}
			return nil, os.ErrNotExist
		}}, b.Image, b.offsetsIn(t, "mill"))
		wantChains(t, names, "")
		warns(t, err, "changed while it was being read")
	}
}

func TestStoredNames(t *testing.T) {
	b := load(compileC(t))
	offsets := b.offsetsIn(t, "mill")
	full := name(t, setup{}, b.Image, offsets)
	debugDir := t.TempDir()
	debug := buildIDPath(debugDir, b)
	split(t, b, debug)
	ranged := name(t, setup{}, b.Image, offsets)
	wantRange(t, b, ranged)

	check := func(what string, s setup, stored, want []sample.Name) {
		t.Helper()
		names, err := s.name(b.Image, offsets, stored)
		if err != nil {
			t.Errorf("%s: warning: %v", what, err)
		}
		if diff := cmp.Diff(want, names); diff != "" {
			t.Errorf("%s:\n%s", what, diff)
		}
	}
	withDebug := setup{ImagePaths: []string{debugDir}}
	check("debug data arrives later", withDebug, ranged, full)
	check("nothing is read for names that cannot be bettered", setup{Cached: func(string) (*os.File, error) {
		t.Error("the image was opened")
		return nil, os.ErrNotExist
	}}, full, full)
	if err := os.Remove(b.Path); err != nil {
		t.Fatal(err)
	}
	check("the image is gone", setup{}, ranged, ranged)
	check("the image is gone, and debug data arrives", withDebug, ranged, full)
}

func TestProgress(t *testing.T) {
	libc, debug := systemLibc(t)
	var steps []int
	const n = 2000
	name(t, setup{Progress: func(image string, done, total int) {
		if image != libc.Path || total != n {
			t.Errorf("progress of %s out of %d", image, total)
		}
		steps = append(steps, done)
	}}, libc.Image, libc.offsets(randomCode(debug.functions(), n)...))
	if len(steps) < 3 || !slices.IsSorted(steps) || slices.Index(steps, n) != len(steps)-1 {
		t.Errorf("the steps are %v", steps)
	}
}

// wantRange checks that the bytes of mill are known by its unwind range alone.
func wantRange(t testing.TB, b binary, names []sample.Name) {
	t.Helper()
	wantChains(t, names, fmt.Sprintf("%s+%#x", filepath.Base(b.Path), b.function(t, "mill").Value))
}

// Assembly code often omits .size, as musl's memcpy does.
func TestSymbolsOfSizeZeroEndWithTheirFunctions(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the code is x86-64's")
	}
	source := write(t, filepath.Join(t.TempDir(), "a.s"), []byte(`
		.text
		.globl copy, entry
		.type copy, @function
		.type entry, @function
	copy:	cmp $8, %rdx
		jb 1f
		rep movsq
		ret
	1:	rep movsb
	last:	ret
		.balign 16
	hidden:	imul %rdi, %rdi
	inside:	mov %rdi, %rax
		ret
		.balign 16
	entry:	call hidden
		ret
		.size entry, . - entry
	`))
	for _, strip := range []string{"--strip-all", "--discard-all"} {
		b := load(testenv.Compile(t, "gcc", "lib", "-shared", "-nostdlib", source))
		at := map[string]uint64{}
		for _, s := range must(b.Symbols()) {
			at[s.Name] = s.Value
		}
		testenv.Run(t, "strip", strip, b.Path)
		b = load(b.Path)
		wantChains(t, name(t, setup{}, b.Image, b.offsets(at["copy"], at["copy"]+6, at["last"])), "copy")
		wantChains(t, name(t, setup{}, b.Image, b.offsets(at["hidden"], at["inside"])), fmt.Sprintf("lib+%#x", at["hidden"]))
	}
}
