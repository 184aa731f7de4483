package symbolize_test

import (
	"cmp"
	"debug/elf"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"testing"

	"oprof/internal/elffile"
	"oprof/internal/sample"
	"oprof/internal/testenv"
	"oprof/symbolize"
)

// binary is an ELF file as the collector would have recorded it.
type binary struct {
	sample.Image
	*elffile.File
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t testing.TB, path string, data []byte) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func move(t testing.TB, from, to string) {
	t.Helper()
	write(t, to, must(os.ReadFile(from)))
	if err := os.Remove(from); err != nil {
		t.Fatal(err)
	}
}

// load reads a file into memory, so that the test may then change or remove it.
func load(path string) binary {
	f := must(elffile.FromBytes(must(os.ReadFile(path))))
	return binary{sample.Image{Kind: sample.Native, Key: must(f.Key()), Path: path, BuildID: f.BuildID()}, f}
}

// functions returns the function symbols that have a size.
func (b binary) functions() []elf.Symbol {
	return slices.DeleteFunc(must(b.Symbols()), func(s elf.Symbol) bool {
		return elf.ST_TYPE(s.Info) != elf.STT_FUNC || s.Size == 0 || s.Section == elf.SHN_UNDEF
	})
}

func (b binary) function(t testing.TB, name string) elf.Symbol {
	t.Helper()
	for _, s := range b.functions() {
		if s.Name == name {
			return s
		}
	}
	t.Fatalf("%s has no function %s", b.Path, name)
	return elf.Symbol{}
}

func (b binary) offsets(addresses ...uint64) []uint64 {
	offsets := make([]uint64, len(addresses))
	for i, address := range addresses {
		offsets[i], _ = b.Offset(address)
	}
	return offsets
}

// offsetsIn returns the offset of every byte of the named functions.
func (b binary) offsetsIn(t testing.TB, names ...string) (offsets []uint64) {
	t.Helper()
	for _, name := range names {
		s := b.function(t, name)
		for i := range s.Size {
			offsets = append(offsets, b.offsets(s.Value+i)...)
		}
	}
	return offsets
}

// randomCode draws addresses evenly from the bytes of functions.
func randomCode(functions []elf.Symbol, n int) []uint64 {
	var ends []uint64
	var total uint64
	for _, s := range functions {
		total += s.Size
		ends = append(ends, total)
	}
	random := rand.New(rand.NewPCG(1, 2))
	addresses := make([]uint64, n)
	for i := range addresses {
		at := random.Uint64N(total)
		k := sort.Search(len(ends), func(k int) bool { return ends[k] > at })
		addresses[i] = functions[k].Value + functions[k].Size - (ends[k] - at)
	}
	return addresses
}

// setup is what a Symbolizer is made from.
type setup struct {
	Cached      func(key string) (*os.File, error)
	ImagePaths  []string
	Vmlinux     string
	Debuginfod  func(buildID, artifact string) (*os.File, error)
	SymbolsOnly bool
	Progress    func(image string, done, total int)
}

func (s setup) symbolizer(warn func(string)) *symbolize.Symbolizer {
	return symbolize.New(s.Cached, symbolize.Options{
		ImagePaths: s.ImagePaths, Vmlinux: s.Vmlinux, Debuginfod: s.Debuginfod,
		SymbolsOnly: s.SymbolsOnly, Progress: s.Progress, Warn: warn,
	})
}

// name returns the warning, if there is one, as an error.
func (s setup) name(img sample.Image, offsets []uint64, stored []sample.Name) (names []sample.Name, warning error) {
	names = s.symbolizer(func(text string) { warning = errors.New(text) }).Name(img, offsets, stored)
	return names, warning
}

func (s setup) open(img sample.Image) (*os.File, error) { return s.symbolizer(nil).Open(img) }

func try(s setup, img sample.Image, offsets []uint64) ([]sample.Name, error) {
	return s.name(img, offsets, nil)
}

// name names offsets, and expects no warning.
func name(t testing.TB, s setup, img sample.Image, offsets []uint64) []sample.Name {
	t.Helper()
	names, err := try(s, img, offsets)
	if err != nil {
		t.Fatalf("warning: %v", err)
	}
	return names
}

func warns(t testing.TB, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("the warning is %v, want one with %q", err, phrase)
		}
	}
}

// chain joins a name's functions, innermost first.
func chain(n sample.Name) string {
	var functions []string
	for _, line := range n.Lines {
		functions = append(functions, line.Function)
	}
	return strings.Join(functions, " < ")
}

// chains returns the distinct chains of names, sorted.
func chains(names []sample.Name) []string {
	var all []string
	for _, n := range names {
		all = append(all, chain(n))
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func linkerName(l sample.Line) string { return cmp.Or(l.SystemName, l.Function) }

// cacheOf is an image cache that holds data under every key.
func cacheOf(t testing.TB, data []byte) func(string) (*os.File, error) {
	path := write(t, filepath.Join(t.TempDir(), "copy"), data)
	return func(string) (*os.File, error) { return os.Open(path) }
}

// compileC builds testdata/mill.c.
func compileC(t testing.TB, flags ...string) string {
	t.Helper()
	return testenv.Compile(t, "gcc", "mill", append([]string{"-O2", "-g", "testdata/mill.c"}, flags...)...)
}
