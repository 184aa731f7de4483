package symbolize_test

import (
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"oprof/internal/elffile"
	"oprof/internal/sample"
	"oprof/internal/testenv"
)

// swapped returns two programs with one build ID, the same symbols and the
// same sections, which hold the functions brief and lengthy in either order.
func swapped(t *testing.T) (first, second binary) {
	const function = ".balign 16\n.type %s, %%function\n%[1]s: .cfi_startproc\n.fill %d, 1, 0x90\nret\n.cfi_endproc\n.size %[1]s, . - %[1]s\n"
	build := func(functions string) binary {
		source := write(t, filepath.Join(t.TempDir(), "a.s"), []byte(".file \"a\"\n.local brief, lengthy\n.text\n"+functions))
		return load(testenv.Compile(t, "gcc", "program", "-g", "-shared", "-nostdlib", "-Wl,--build-id=0x"+strings.Repeat("ab", 20), source))
	}
	brief, lengthy := fmt.Sprintf(function, "brief", 31), fmt.Sprintf(function, "lengthy", 95)
	return build(brief + lengthy), build(lengthy + brief)
}

func TestOneBuildIDForTwoPrograms(t *testing.T) {
	a, b := swapped(t)
	offsets := b.offsetsIn(t, "lengthy")
	if a.Image.Key == b.Image.Key {
		t.Fatalf("both have the key %s", a.Image.Key)
	}
	original := must(os.ReadFile(b.Path))

	write(t, b.Path, must(os.ReadFile(a.Path)))
	names, err := try(setup{}, b.Image, offsets)
	wantChains(t, names, "")
	warns(t, err, "is no longer the file that ran")

	// Neither the other's unstripped file nor its debug file names a stripped one.
	write(t, b.Path, original)
	own, other := t.TempDir(), t.TempDir()
	unstripped := write(t, filepath.Join(t.TempDir(), "unstripped"), must(os.ReadFile(a.Path)))
	split(t, a, buildIDPath(other, a))
	split(t, b, buildIDPath(own, b))
	stripped := load(b.Path)
	if load(a.Path).Image.Key == stripped.Image.Key {
		t.Fatalf("once stripped, both have the key %s", stripped.Image.Key)
	}
	bounds := fmt.Sprintf("program+%#x", b.function(t, "lengthy").Value)
	stored := name(t, setup{ImagePaths: []string{unstripped}}, stripped.Image, offsets)
	wantChains(t, stored, bounds)
	names, err = try(setup{ImagePaths: []string{other}}, stripped.Image, offsets)
	wantChains(t, names, bounds)
	warns(t, err, "another build")
	wantChains(t, name(t, setup{ImagePaths: []string{other, own}}, stripped.Image, offsets), "lengthy")
}

func TestPatchedCodeHasAnotherKey(t *testing.T) {
	b := load(compileC(t))
	patched := must(os.ReadFile(b.Path))
	patched[b.offsetsIn(t, "mill")[0]]++
	if same := must(must(elffile.FromBytes(patched)).Matches(b.Image.Key)); same {
		t.Error("the patched file passes for the original")
	}
}

func TestStrippingKeepsAFilesIdentity(t *testing.T) {
	for _, build := range []string{"gcc", "gcc -fuse-ld=gold", "gcc -fuse-ld=lld -Wl,--build-id"} {
		b := compileWith(t, build, "-g", "-O2", "testdata/mill.c")
		for _, tool := range []string{"strip", "llvm-strip-16"} {
			path := filepath.Join(t.TempDir(), "stripped")
			testenv.Run(t, tool, "-o", path, b.Path)
			stripped := load(path)
			isTwin := elffile.IsUnstrippedKeyOf(b.Image.Key, stripped.Image.Key)
			if !isTwin || !must(stripped.Matches(b.Image.Key)) || !must(b.Matches(stripped.Image.Key)) {
				t.Errorf("%s, %s: the key %s became %s", build, tool, b.Image.Key, stripped.Image.Key)
			}
		}
	}
}

func TestKeysWithoutAHashOfTheCode(t *testing.T) {
	b := load(compileC(t))
	id, sum := b.Image.BuildID, crc32.ChecksumIEEE(must(b.Section(".strtab").Data()))
	for _, key := range []string{id, fmt.Sprintf("%s-%08x", id, sum)} {
		wantMill(t, name(t, setup{}, sample.Image{Key: key, Path: b.Path}, b.offsetsIn(t, "mill")))
	}
	_, err := try(setup{}, sample.Image{Key: fmt.Sprintf("%s-%08x", id, sum+1), Path: b.Path}, b.offsetsIn(t, "mill"))
	warns(t, err, "is no longer the file that ran")
}

func TestUnnamedFramesHaveTheLinkersAddress(t *testing.T) {
	b := load(compileC(t, "-no-pie", "-fno-asynchronous-unwind-tables"))
	testenv.Run(t, "strip", b.Path)
	data := b.Section(".rodata").Addr
	addresses := []uint64{b.function(t, "mill").Value + 1, data}
	for i, n := range name(t, setup{}, b.Image, b.offsets(addresses...)) {
		if n.Address != addresses[i] || n.Quality() >= sample.HasSymbol {
			t.Errorf("%#x is named %+v", addresses[i], n)
		}
	}
}
