package symbolize_test

import (
	"bytes"
	"compress/zlib"
	"debug/elf"
	endian "encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"oprof/internal/elffile"
	"oprof/internal/sample"
	"oprof/internal/testenv"
)

// frugal fails the test if naming takes the CPU time or memory of a runaway.
// A well-behaved run takes milliseconds and a megabyte.
func frugal(t testing.TB, s setup, img sample.Image, offsets []uint64) ([]sample.Name, error) {
	t.Helper()
	used := func() (time.Duration, uint64) {
		var usage unix.Rusage
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		if err := unix.Getrusage(unix.RUSAGE_SELF, &usage); err != nil {
			t.Fatal(err)
		}
		return time.Duration(usage.Utime.Nano()), memory.TotalAlloc
	}
	cpuBefore, bytesBefore := used()
	names, err := try(s, img, offsets)
	if cpu, bytes := used(); cpu-cpuBefore > 5*time.Second || bytes-bytesBefore > 200<<20 {
		t.Errorf("naming took %v and %d MiB", cpu-cpuBefore, (bytes-bytesBefore)>>20)
	}
	// A panic is recovered, but no input that we know of should need that.
	if err != nil && strings.Contains(err.Error(), "runtime error") {
		t.Errorf("naming panicked: %v", err)
	}
	return names, err
}

// withSection returns b's file with other bytes, and a changed header, for a section.
func withSection(b binary, name string, content []byte, edit func(*elf.Section64)) []byte {
	data := slices.Clone(must(b.Bytes(0, uint64(b.Size))))
	entry := data[endian.LittleEndian.Uint64(data[0x28:])+64*uint64(slices.Index(b.Sections, b.Section(name))):]
	var header elf.Section64
	must(endian.Decode(entry, endian.LittleEndian, &header))
	if content != nil {
		header.Off, header.Size = uint64(len(data)), uint64(len(content))
	}
	if edit != nil {
		edit(&header)
	}
	must(endian.Encode(entry, endian.LittleEndian, header))
	return append(data, content...)
}

func deflated(claimed uint64, data []byte) []byte {
	out := bytes.NewBuffer(must(endian.Append(nil, endian.LittleEndian, elf.Chdr64{Type: uint32(elf.COMPRESS_ZLIB), Size: claimed})))
	w := must(zlib.NewWriterLevel(out, zlib.BestSpeed))
	must(w.Write(data))
	w.Close()
	return out.Bytes()
}

func TestMalformedDebugDataCostsOnlyLines(t *testing.T) {
	b := load(compileC(t))
	info := must(b.Section(".debug_info").Data())
	compressed := func(s *elf.Section64) { s.Flags |= uint64(elf.SHF_COMPRESSED) }
	flipped := deflated(uint64(len(info)), info)
	flipped[len(flipped)-1]++
	for _, c := range []struct {
		what, want string
		data       []byte
	}{
		{"truncated entries", "unit", withSection(b, ".debug_info", info[:len(info)/2], nil)},
		{"a section beyond the file", "beyond the end", withSection(b, ".debug_info", nil, func(s *elf.Section64) { s.Size = 1 << 40 })},
		{"truncated abbreviations", "abbreviations", withSection(b, ".debug_abbrev", nil, func(s *elf.Section64) { s.Size /= 2 })},
		{"truncated lines", "line table", withSection(b, ".debug_line", nil, func(s *elf.Section64) { s.Size /= 2 })},
		{"no range lists", "range list", withSection(b, ".debug_rnglists", []byte{}, nil)},
		{"a bomb", "expand beyond", withSection(b, ".debug_info", deflated(1<<40, make([]byte, 16<<20)), compressed)},
		{"a bomb that hides its size", "longer than its header", withSection(b, ".debug_info", deflated(100, make([]byte, 16<<20)), compressed)},
		{"a wrong checksum", "checksum", withSection(b, ".debug_info", flipped, compressed)},
	} {
		t.Run(c.what, func(t *testing.T) {
			write(t, b.Path, c.data)
			names, err := frugal(t, setup{}, b.Image, b.offsetsIn(t, "mill"))
			wantChains(t, names, "mill")
			warns(t, err, "lines are missing", c.want)
		})
	}
}

func TestMalformedSymbols(t *testing.T) {
	b := load(compileC(t, "-g0"))
	offsets, whole := b.offsetsIn(t, "mill"), must(os.ReadFile(b.Path))
	for want, edit := range map[string]func(*elf.Section64){
		"no string table": func(s *elf.Section64) { s.Link = 9999 },
		"larger than":     func(s *elf.Section64) { s.Size = 1 << 40 },
	} {
		write(t, b.Path, withSection(b, ".symtab", nil, edit))
		names, err := frugal(t, setup{}, b.Image, offsets)
		wantRange(t, b, names)
		warns(t, err, ".symtab", want)
	}

	bomb := []byte(testenv.Run(t, "xz", "-0", "--stdout", write(t, filepath.Join(t.TempDir(), "zeros"), make([]byte, 16<<20))))
	for want, packed := range map[string][]byte{"expands to more": bomb, "not a whole xz stream": bomb[:len(bomb)/2]} {
		write(t, b.Path, whole)
		withMiniDebugInfo(t, b, packed)
		names, err := frugal(t, setup{}, b.Image, offsets)
		wantRange(t, b, names)
		warns(t, err, ".gnu_debugdata", want)
	}
}

func TestUnreadableImage(t *testing.T) {
	b := load(compileC(t))
	offsets, whole := b.offsetsIn(t, "mill"), must(os.ReadFile(b.Path))
	check := func(want string) {
		t.Helper()
		names, err := frugal(t, setup{}, b.Image, offsets)
		wantChains(t, names, "")
		warns(t, err, want)
	}
	for _, size := range []int{len(whole) - 1, len(whole) / 2, 100, 3} {
		write(t, b.Path, whole[:size])
		check("not a readable ELF file")
	}
	write(t, b.Path, nil)
	check("empty")
	if err := os.Remove(b.Path); err != nil {
		t.Fatal(err)
	}
	check("the file is gone")
	if err := unix.Mkfifo(b.Path, 0o600); err != nil {
		t.Fatal(err)
	}
	check("not a regular file")
}

// assemble builds a library of one function, f, of 4096 bytes, with more assembly code after it.
func assemble(t *testing.T, name, more string) (b binary, offsets []uint64) {
	source := fmt.Sprintf(".text\n.type %s, %%function\n.size %[1]s, 4096\n%[1]s:\n.Lf: .zero 4096\n%s", name, more)
	b = load(testenv.Compile(t, "gcc", "crafted", "-shared", "-nostdlib", write(t, filepath.Join(t.TempDir(), "a.s"), []byte(source))))
	return b, b.offsetsIn(t, name)
}

func TestCraftedDWARFIsCutShort(t *testing.T) {
	// Entry 1 is the unit, 2 a function with a range list and an origin, 3 a block.
	const unit = `
.section .debug_abbrev
.byte 1, 0x11, 1, 0x11, 0x01, 0x12, 0x06, 0, 0
.byte 2, 0x2e, 0, 0x55, 0x17, 0x31, 0x13, 0, 0
.byte 3, 0x0b, 1, 0, 0
.byte 0
.section .debug_ranges
.rept %d
.quad 0, 4096
.endr
.quad 0, 0
.section .debug_info
.Lunit: .long .Lend - .Lunit - 4
.short 4
.long 0
.byte 8, 1
.quad .Lf
.long 4096
.Lfirst:
.rept %d
%s
.endr
.byte 0
.Lend:
`
	const function = ".byte 2\n.long 0, .Lfirst - .Lunit"
	for _, c := range []struct {
		what, want      string
		ranges, entries int
		entry           string
	}{
		{"a function that is its own origin", "", 1, 1, function},
		{"many functions with one long range list", "far more work", 10000, 10000, function},
		{"endless nesting", "nested", 1, 100000, ".byte 3"},
	} {
		t.Run(c.what, func(t *testing.T) {
			b, offsets := assemble(t, "f", fmt.Sprintf(unit, c.ranges, c.entries, c.entry))
			names, err := frugal(t, setup{}, b.Image, offsets)
			wantChains(t, names, "f")
			if c.want != "" {
				warns(t, err, c.want)
			}
		})
	}
}

func TestNamesThatExpandExponentially(t *testing.T) {
	// pairs returns parameters of which each is a pair of the one before.
	pairs := func(template string, first int64) (parameters string) {
		for i := range int64(100) {
			previous := "S" + strings.ToUpper(strconv.FormatInt(first+i, 36)) + "_"
			parameters += template + "I" + previous + previous + "E"
		}
		return parameters
	}
	for symbol, want := range map[string]string{
		"_Z1f1PIiiE" + pairs("S_", 0):            "f(P<int, int>, P<P<int, int>, P<int, int> >, ",
		"_Z1f" + strings.Repeat("P", 8000) + "i": "f(int***",
		// The library copies whatever holds a template's parameter.
		"_Z1fIiEv1PIT_iE" + pairs("S0_", 2): "_Z1f",
	} {
		b, offsets := assemble(t, symbol, "")
		names, err := try(setup{}, b.Image, offsets[:1])
		got := names[0].Lines[0]
		if linkerName(got) != symbol || !strings.HasPrefix(got.Function, want) || len(got.Function) > 16<<10 {
			t.Errorf("%.40s is named %.80s, in %d bytes", symbol, got.Function, len(got.Function))
		}
		if got.Function == symbol {
			warns(t, err, "stay mangled")
		}
	}
}

// corpus returns small files that between them use every reader, and the offsets of their code.
func corpus(t testing.TB) (files [][]byte, offsets []uint64) {
	for _, flags := range [][]string{{"-gdwarf-5"}, {"-gdwarf-4", "-gz"}, {"-s"}} {
		files = append(files, must(os.ReadFile(compileC(t, append(flags, "-Wl,-z,noseparate-code")...))))
	}
	for offset := uint64(0x400); offset < 0x900; offset += 7 {
		offsets = append(offsets, offset)
	}
	return files, offsets
}

// nameBytes names offsets in data, whatever its key has become.
func nameBytes(t testing.TB, path string, data []byte, offsets []uint64) []sample.Name {
	img := sample.Image{Path: write(t, path, data), Key: "unreadable"}
	if f, err := elffile.FromBytes(data); err == nil {
		img.Key = must(f.Key())
	}
	names, _ := frugal(t, setup{}, img, offsets)
	for _, n := range names {
		if slices.ContainsFunc(n.Lines, func(l sample.Line) bool { return l.Function == "" || l.Line < 0 || l.StartLine < 0 }) {
			t.Errorf("a name is %+v", n)
		}
	}
	return names
}

func TestRandomDamage(t *testing.T) {
	files, offsets := corpus(t)
	path, random := filepath.Join(t.TempDir(), "damaged"), rand.New(rand.NewPCG(1, 2))
	for _, whole := range files {
		if got := chains(nameBytes(t, path, whole, offsets)); !slices.Contains(got, "getpid@plt") || len(got) < 5 {
			t.Fatalf("before any damage, the names are only %q", got)
		}
		for range 400 {
			data := slices.Clone(whole)
			for range 1 + random.IntN(30) {
				data[random.IntN(len(data))] = []byte{0, 0xff, 0x80, byte(random.Uint32())}[random.IntN(4)]
			}
			nameBytes(t, path, data, offsets)
		}
	}
}

func FuzzELF(f *testing.F) {
	files, offsets := corpus(f)
	for _, data := range files {
		f.Add(data)
	}
	path := filepath.Join(f.TempDir(), "fuzzed")
	f.Fuzz(func(t *testing.T, data []byte) { nameBytes(t, path, data, offsets) })
}

func FuzzKallsyms(f *testing.F) {
	f.Add([]byte(kallsyms), uint64(0xffffffff81000108))
	f.Fuzz(func(t *testing.T, text []byte, address uint64) {
		names, _ := frugal(t, setup{Cached: cacheOf(t, text)}, kernelImage(sample.BPFPath), []uint64{address})
		if n := names[0]; n.Lines != nil && (n.Entry > address || !bytes.Contains(text, []byte(linkerName(n.Lines[0])))) {
			t.Errorf("%#x is named %+v", address, n)
		}
	})
}
