package symbolize_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"oprof/internal/testenv"
)

func buildIDPath(root string, b binary) string {
	return filepath.Join(root, ".build-id", b.Image.BuildID[:2], b.Image.BuildID[2:]+".debug")
}

// split moves b's symbols and DWARF to a debug file.
func split(t testing.TB, b binary, debug string, stripFlags ...string) {
	t.Helper()
	testenv.Run(t, "objcopy", "--only-keep-debug", b.Path, write(t, debug, nil))
	testenv.Run(t, "objcopy", append(stripFlags, "--strip-all", b.Path)...)
}

func TestDebugFileByBuildID(t *testing.T) {
	b, root := load(compileC(t)), t.TempDir()
	offsets := b.offsetsIn(t, "mill")
	split(t, b, buildIDPath(filepath.Join(root, "usr/lib/debug"), b))
	for _, path := range []string{root, filepath.Join(root, "usr/lib/debug")} {
		wantMill(t, name(t, setup{ImagePaths: []string{path}}, b.Image, offsets))
		wantChains(t, name(t, setup{ImagePaths: []string{path}, SymbolsOnly: true}, b.Image, offsets), "mill")
	}
}

func TestUnstrippedFileServesAsDebugFile(t *testing.T) {
	b := load(compileC(t))
	stripped := filepath.Join(t.TempDir(), "stripped")
	testenv.Run(t, "strip", "-o", stripped, b.Path)
	wantMill(t, name(t, setup{Cached: cacheOf(t, must(os.ReadFile(stripped)))}, b.Image, b.offsetsIn(t, "mill")))
}

func TestDebugFileByLink(t *testing.T) {
	for _, id := range []string{"sha1", "none"} {
		t.Run("build ID "+id, func(t *testing.T) {
			whole := load(compileC(t, "-Wl,--build-id="+id))
			offsets, dir, root := whole.offsetsIn(t, "mill"), filepath.Dir(whole.Path), t.TempDir()
			debug := filepath.Join(dir, "symbols.dbg")
			split(t, whole, debug, "--add-gnu-debuglink="+debug)
			b, s := load(whole.Path), setup{ImagePaths: []string{root}}
			wantMill(t, name(t, s, b.Image, offsets))
			for _, folder := range []string{filepath.Join(dir, ".debug"), root, filepath.Join(root, "usr/lib/debug", dir)} {
				next := filepath.Join(folder, "symbols.dbg")
				move(t, debug, next)
				wantMill(t, name(t, s, b.Image, offsets))
				debug = next
			}

			split(t, load(compileC(t, "-Wl,--build-id="+id, "-Dmill=mall")), debug)
			names, err := try(s, b.Image, offsets)
			wantRange(t, whole, names)
			warns(t, err, debug, "another build", "ignored")
		})
	}
}

// withMiniDebugInfo strips b and embeds packed in it.
func withMiniDebugInfo(t testing.TB, b binary, packed []byte) {
	section := write(t, filepath.Join(t.TempDir(), "mini.xz"), packed)
	testenv.Run(t, "objcopy", "--strip-all", "--remove-section=.gnu_debugdata", "--add-section=.gnu_debugdata="+section, b.Path)
}

func TestMiniDebugInfo(t *testing.T) {
	b := load(compileC(t, "-rdynamic"))
	mini := filepath.Join(t.TempDir(), "mini")
	testenv.Run(t, "objcopy", "--only-keep-debug", b.Path, mini)
	// It holds only what the dynamic symbols lack.
	testenv.Run(t, "objcopy", "--strip-all", "--keep-symbol=sift", mini)
	for _, blocks := range []string{"--threads=1", "--block-size=1000"} {
		withMiniDebugInfo(t, b, []byte(testenv.Run(t, "xz", "--stdout", blocks, mini)))
		wantChains(t, name(t, setup{}, b.Image, b.offsetsIn(t, "mill", "sift")), "mill", "sift")
	}
}

func TestDwz(t *testing.T) {
	for _, flags := range [][]string{{"--relative"}, {"--dwarf-5"}} {
		t.Run(flags[0], func(t *testing.T) {
			b, root := load(compileC(t)), t.TempDir()
			debug, twin, shared := buildIDPath(root, b), filepath.Join(root, "twin.debug"), filepath.Join(root, "common.debug")
			split(t, b, debug)
			split(t, load(compileC(t, "-O1")), twin)
			testenv.Output(t, exec.Command(testenv.NeedTool(t, "dwz"), append(flags, "--multifile", shared, debug, twin)...))
			s := setup{ImagePaths: []string{root}}
			wantMill(t, name(t, s, b.Image, b.offsetsIn(t, "mill")))

			// The inlined functions' names are in the shared file.
			move(t, twin, shared)
			names, err := try(s, b.Image, b.offsetsIn(t, "mill"))
			wantChains(t, names, "mill")
			warns(t, err, "common.debug belongs to another build")
			for _, n := range names {
				if line := n.Lines[0].Line; line != 0 && line < 18 {
					t.Fatalf("mill is given line %d, which is in an inlined function", line)
				}
			}
		})
	}
}
