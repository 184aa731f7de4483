package bench

import (
	"bytes"
	"debug/elf"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"oprof/internal/testenv"
	"oprof/test/harness"
	"oprof/test/workloads"
)

var namesNamer = workloads.Program{Name: "namer", Source: "names/testdata/namer"}

const namesDWARFSize = 100 << 20

// namesELF returns the size of a file's DWARF, and its functions.
func namesELF(b *testing.B, path string) (dwarf uint64, functions []elf.Symbol) {
	f, err := elf.Open(path)
	if err != nil {
		b.Fatal(err)
	}
	defer f.Close()
	for _, s := range f.Sections {
		if strings.HasPrefix(s.Name, ".debug_") {
			dwarf += s.Size
		}
	}
	symbols, err := f.Symbols()
	if err != nil {
		b.Fatal(err)
	}
	return dwarf, slices.DeleteFunc(symbols, func(s elf.Symbol) bool { return elf.ST_TYPE(s.Info) != elf.STT_FUNC || s.Size == 0 })
}

// namesLargeObjects returns C++ objects with at least 100 MiB of DWARF. It
// compiles one unit and copies it under other namespaces, which takes seconds
// where compiling as many would take many minutes.
func namesLargeObjects(b *testing.B) (paths []string) {
	object := testenv.Compile(b, "g++", "unit.o", "-c", "-O2", "-g", "-fPIC", testenv.Source("test", "workloads", "names", "unit.cc"))
	data, err := os.ReadFile(object)
	if err != nil {
		b.Fatal(err)
	}
	size, _ := namesELF(b, object)
	// A fifth more allows for the strings that the copies share.
	for i := range namesDWARFSize*6/5/size + 1 {
		path := fmt.Sprintf("%s.%d.o", object, i)
		if err := os.WriteFile(path, bytes.ReplaceAll(data, []byte("unit0000"), fmt.Appendf(nil, "unit%04d", i)), 0o644); err != nil {
			b.Fatal(err)
		}
		paths = append(paths, path)
	}
	return paths
}

// namesCost is what naming took, and how many frames it gave.
type namesCost struct {
	cpu, wall, mib float64
	frames         int
}

// namesMeasure runs a symbolizer under GNU time. The peak in our own rusage
// would be at least this process's, which a child has until it execs.
func namesMeasure(b *testing.B, addresses string, command ...string) (cost namesCost) {
	cmd := exec.Command(testenv.NeedTool(b, "time"), append([]string{"--format=%e %M"}, command...)...)
	cmd.Stdin, cmd.Env = strings.NewReader(addresses), append(os.Environ(), "DEBUGINFOD_URLS=")
	r := harness.Must(b, cmd)
	if _, err := fmt.Sscan(r.Stderr, &cost.wall, &cost.mib); err != nil {
		b.Fatalf("%s: %v\n%s", cmd, err, r.Stderr)
	}
	cost.cpu, cost.mib = r.CPU.Seconds(), cost.mib/1024
	cost.frames = (strings.Count(r.Stdout, "\n") - strings.Count(addresses, "\n")) / 2
	return cost
}

// BenchmarkNames names 10,000 random code addresses, demangled and with their
// inlined frames, beside llvm-symbolizer. Each figure is the best of three runs.
func BenchmarkNames(b *testing.B) {
	const count = 10000
	llvm, namer := testenv.NeedTool(b, "llvm-symbolizer-16", "llvm-symbolizer"), namesNamer.Path(b)
	plain := testenv.Compile(b, "g++", "large.so", append(namesLargeObjects(b), "-shared", "-fuse-ld=gold", "-Wl,--build-id")...)
	size, functions := namesELF(b, plain)
	if size < namesDWARFSize {
		b.Fatalf("the library has only %d bytes of DWARF", size)
	}
	var addresses strings.Builder
	random := rand.New(rand.NewPCG(1, 2))
	for range count {
		f := functions[random.IntN(len(functions))]
		fmt.Fprintf(&addresses, "%#x\n", f.Value+random.Uint64N(f.Size))
	}

	compare := func(b *testing.B, library string) {
		var ours, theirs namesCost
		for run := range costScale(3, 1) {
			for cost, command := range map[*namesCost][]string{&ours: {namer, library}, &theirs: {llvm, "--obj=" + library}} {
				now := namesMeasure(b, addresses.String(), command...)
				if run == 0 {
					*cost = now
				}
				cost.cpu, cost.wall, cost.mib = min(cost.cpu, now.cpu), min(cost.wall, now.wall), min(cost.mib, now.mib)
			}
		}
		if ours.frames != theirs.frames || ours.frames < 2*count {
			b.Fatalf("we give %d frames and llvm-symbolizer %d, for %d addresses", ours.frames, theirs.frames, count)
		}
		costFigure(b, float64(size>>20), "DWARF-MiB", "at least 100")
		costFigure(b, float64(ours.frames), "frames", "")
		costFigure(b, ours.cpu, "cpu-s", fmt.Sprintf("llvm-symbolizer: %.2f", theirs.cpu))
		costFigure(b, ours.mib, "peak-MiB", fmt.Sprintf("llvm-symbolizer: %.0f", theirs.mib))
		costFigure(b, ours.cpu/theirs.cpu, "cpu/llvm", "at most 1")
		costFigure(b, ours.wall/theirs.wall, "wall/llvm", "at most 1")
		costFigure(b, ours.mib/theirs.mib, "memory/llvm", "at most 1")
	}
	b.Run("plain", func(b *testing.B) { compare(b, plain) })
	if !testing.Short() {
		b.Run("zlib", func(b *testing.B) {
			compressed := filepath.Join(b.TempDir(), "compressed.so")
			testenv.Run(b, "objcopy", "--compress-debug-sections=zlib", plain, compressed)
			compare(b, compressed)
		})
	}
}
