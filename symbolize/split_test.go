package symbolize_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"oprof/internal/testenv"
)

// compileApart compiles each source by itself, so that any .dwo lies beside its
// object in a folder that lasts, and links them.
func compileApart(t *testing.T, build string, sources ...string) binary {
	words := strings.Fields(build + " -w -O2 -g")
	var objects []string
	for _, source := range sources {
		object := filepath.Join(t.TempDir(), strings.TrimSuffix(filepath.Base(source), filepath.Ext(source))+".o")
		cmd := exec.Command(testenv.NeedTool(t, words[0]), append(words[1:], "-c", must(filepath.Abs(source)))...)
		cmd.Dir = filepath.Dir(object)
		testenv.Output(t, cmd)
		objects = append(objects, object)
	}
	return compileWith(t, build, objects...)
}

// dwoFiles returns the .dwo files that the test has made.
func dwoFiles(t *testing.T) []string {
	return must(filepath.Glob(filepath.Join(filepath.Dir(t.TempDir()), "*", "*.dwo")))
}

// pack moves the test's .dwo files into a package beside b.
func pack(t *testing.T, b binary, packer string) {
	files := dwoFiles(t)
	testenv.Run(t, packer, append([]string{"-o", b.Path + ".dwp"}, files...)...)
	for _, file := range files {
		if err := os.Remove(file); err != nil {
			t.Fatal(err)
		}
	}
}

// otherUnit comes first in a program, so that no table of the next begins at 0.
func otherUnit(t *testing.T) string {
	return write(t, filepath.Join(t.TempDir(), "other.c"), []byte(`
		volatile int v;
		int one(int n) { return v += n; }
		int other(int n) { while (n--) { int m = v; if (m > n) v = m * n; } return v; }`))
}

func TestSplitDWARF(t *testing.T) {
	for build, packer := range map[string]string{
		"gcc -gdwarf-4":                     "dwp",
		"gcc -gdwarf-5":                     "", // llvm-dwp 16 loops for ever on these
		"gcc -gdwarf-5 -gz":                 "",
		"gcc -gdwarf-5 -gdwarf64":           "",
		"clang-16 -gdwarf-4":                "llvm-dwp-16",
		"clang-16 -gdwarf-5":                "llvm-dwp-16",
		"aarch64-linux-gnu-gcc -gdwarf-5":   "",
		"clang-16 -fsplit-dwarf-inlining":   "",
		"gcc -gdwarf-5 -ffunction-sections": "",
	} {
		t.Run(build, func(t *testing.T) {
			b := compileApart(t, build+" -gsplit-dwarf", otherUnit(t), "testdata/mill.c")
			wantMill(t, name(t, setup{}, b.Image, b.offsetsIn(t, "mill")))
			if packer != "" {
				pack(t, b, packer)
				wantMill(t, name(t, setup{}, b.Image, b.offsetsIn(t, "mill")))
			}
		})
	}
}

func TestAgreesWithLLVMOnSplitDWARF(t *testing.T) {
	for build, packer := range map[string]string{
		"g++ -gdwarf-4 -fdebug-types-section": "dwp",
		"clang++-16 -gdwarf-5":                "llvm-dwp-16",
	} {
		t.Run(build, func(t *testing.T) {
			b := compileApart(t, build+" -gsplit-dwarf -ffunction-sections", otherUnit(t), "testdata/shapes.cc")
			agreeWithLLVM(t, b, b)
			pack(t, b, packer)
			agreeWithLLVM(t, b, b)
		})
	}
}

func TestSplitUnitThatIsMissingOrStale(t *testing.T) {
	b := compileApart(t, "gcc -gsplit-dwarf", "testdata/mill.c")
	offsets, dwo := b.offsetsIn(t, "mill"), dwoFiles(t)[0]
	elsewhere := filepath.Join(t.TempDir(), "kept")
	move(t, dwo, filepath.Join(elsewhere, "mill.dwo"))

	stored, err := try(setup{}, b.Image, offsets)
	wantChains(t, stored, "mill")
	warns(t, err, "inlined functions are missing", dwo+" does not exist", "--image-path")
	if stored[0].Lines[0].Line == 0 {
		t.Error("the skeleton's lines were not used")
	}

	compileApart(t, "gcc -gsplit-dwarf -Dcrush=impostor", "testdata/mill.c")
	move(t, dwoFiles(t)[0], dwo)
	names, err := try(setup{}, b.Image, offsets)
	wantChains(t, names, "mill")
	warns(t, err, dwo+" belongs to another build")

	names, err = setup{ImagePaths: []string{elsewhere}}.name(b.Image, offsets, stored)
	if err != nil {
		t.Error(err)
	}
	wantMill(t, names)
}

func TestSplitUnitThatTheProgramsOwnerMayNotRead(t *testing.T) {
	testenv.NeedRoot(t)
	b := compileApart(t, "gcc -gsplit-dwarf", "testdata/mill.c")
	offsets, dwo := b.offsetsIn(t, "mill"), dwoFiles(t)[0]
	const nobody = 65534
	if err := os.Chown(b.Path, nobody, nobody); err != nil {
		t.Fatal(err)
	}
	if err := os.Chmod(filepath.Dir(dwo), 0o700); err != nil {
		t.Fatal(err)
	}
	// The cache's copy is root's, and must not lend the program root's rights.
	for _, s := range []setup{{}, {Cached: cacheOf(t, must(os.ReadFile(b.Path)))}} {
		names, err := try(s, b.Image, offsets)
		wantChains(t, names, "mill")
		warns(t, err, dwo, "may read")
	}
	wantMill(t, name(t, setup{ImagePaths: []string{filepath.Dir(dwo)}}, b.Image, offsets))
}
