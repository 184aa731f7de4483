package symbolize_test

import (
	"debug/elf"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"oprof/internal/sample"
	"oprof/internal/testenv"
)

var (
	otherImage = flag.String("image", "", "also compare with llvm-symbolizer on this ELF `file`")
	otherDebug = flag.String("debug", "", "the separate debug `file` of -image")
)

const (
	agreementSample = 10000
	maxDisagreeing  = agreementSample / 1000
)

// llvmAnswer is what llvm-symbolizer says of one address.
type llvmAnswer struct {
	Symbol []struct {
		FunctionName, FileName string
		Line, StartLine        int32
	}
}

// agreeWithLLVM compares the names of random addresses in b, whose symbols and
// DWARF are in debug, with llvm-symbolizer's. It returns the names.
func agreeWithLLVM(t *testing.T, b, debug binary) []sample.Name {
	t.Helper()
	functions := debug.functions()
	addresses := randomCode(functions, agreementSample)
	var input strings.Builder
	for _, address := range addresses {
		fmt.Fprintf(&input, "%#x\n", address)
	}
	cmd := exec.Command(testenv.NeedTool(t, "llvm-symbolizer-16", "llvm-symbolizer"), "--output-style=JSON", "--no-demangle", "--obj="+debug.Path)
	cmd.Stdin, cmd.Env = strings.NewReader(input.String()), append(os.Environ(), "DEBUGINFOD_URLS=")
	answers := json.NewDecoder(strings.NewReader(testenv.Output(t, cmd)))

	symbolsAt := map[uint64][]string{}
	for _, s := range must(debug.Symbols()) {
		symbolsAt[s.Value] = append(symbolsAt[s.Value], s.Name)
	}
	names := name(t, setup{ImagePaths: []string{debug.Path}}, b.Image, b.offsets(addresses...))
	var disagreeing, aliased, inlined, sourced int
	for i, got := range names {
		var answer llvmAnswer
		if err := answers.Decode(&answer); err != nil {
			t.Fatal(err)
		}
		var have, want []string
		for _, l := range got.Lines {
			have = append(have, describe(unmarked(l), l.File, l.Line, l.StartLine))
		}
		for k, s := range answer.Symbol {
			if s.Line == 0 && len(got.Lines) == 1 && got.Lines[0].File == "" {
				s.FileName = "" // llvm-symbolizer falls back on the symbol table's file
			}
			// Either of two symbols at the function's start is right.
			if k == len(got.Lines)-1 && s.FunctionName != unmarked(got.Lines[k]) && slices.Contains(symbolsAt[got.Entry], s.FunctionName) {
				s.FunctionName = unmarked(got.Lines[k])
				aliased++
			}
			want = append(want, describe(s.FunctionName, s.FileName, s.Line, s.StartLine))
		}
		if len(have) > 1 {
			inlined++
		}
		if len(have) > 0 && got.Lines[0].File != "" {
			sourced++
		}
		if !slices.Equal(have, want) || got.Address != addresses[i] {
			if disagreeing++; disagreeing <= maxDisagreeing {
				t.Logf("%#x\n  we say   %s\n  llvm says %s", addresses[i], strings.Join(have, " < "), strings.Join(want, " < "))
			}
		}
	}
	t.Logf("%d of %d disagree; %d have lines, %d are inlined, %d go by another alias", disagreeing, len(names), sourced, inlined, aliased)
	if disagreeing > maxDisagreeing || inlined < len(names)/20 {
		t.Errorf("want at most %d to disagree, and at least %d inlined", maxDisagreeing, len(names)/20)
	}
	return names
}

func unmarked(l sample.Line) string { return strings.TrimSuffix(linkerName(l), sample.SharedMark) }

func describe(function, file string, line, startLine int32) string {
	// llvm-symbolizer joins a relative folder of compilation to itself, so only
	// absolute paths can be compared whole.
	if file = path.Clean(file); !path.IsAbs(file) {
		file = path.Base(file)
	}
	return fmt.Sprintf("%s (%d) %s:%d", function, startLine, file, line)
}

// AddressSanitizer's runtime is the largest C++ that comes with GCC and its DWARF.
func TestAgreesWithLLVMOnLargeCXX(t *testing.T) {
	path := strings.TrimSpace(testenv.Run(t, "gcc", "-print-file-name=libasan.so"))
	if !filepath.IsAbs(path) || load(path).Section(".debug_info") == nil {
		testenv.Missing(t, "GCC's libasan is not installed with its DWARF")
	}
	b := load(path)
	agreeWithLLVM(t, b, b)
}

func TestAgreesWithLLVMOnTheCLibrary(t *testing.T) {
	b, debug := systemLibc(t)
	agreeWithLLVM(t, b, debug)
}

// systemLibc returns the C library and its separate debug file.
func systemLibc(t testing.TB) (libc, debug binary) {
	libc = load(filepath.Clean(strings.TrimSpace(testenv.Run(t, "gcc", "-print-file-name=libc.so.6"))))
	path := filepath.Join("/usr/lib/debug/.build-id", libc.Image.BuildID[:2], libc.Image.BuildID[2:]+".debug")
	if _, err := os.Stat(path); err != nil {
		testenv.Missing(t, "the C library's debug file is not installed (libc6-dbg)")
	}
	return libc, load(path)
}

func TestAgreesWithLLVMOnTemplates(t *testing.T) {
	for _, build := range [][]string{
		{"g++", "-gdwarf-5", "-flto"},
		{"clang++-16", "-gdwarf-5", "-fuse-ld=lld"},
	} {
		t.Run(strings.Join(build, " "), func(t *testing.T) {
			b := load(testenv.Compile(t, build[0], "shapes", append(build[1:], "-std=c++17", "-O2", "-ffunction-sections", "testdata/shapes.cc")...))
			const want = "shapes::Box<long>::area() const < shapes::Shelf::total(long) const"
			if got := chains(agreeWithLLVM(t, b, b)); !slices.Contains(build, "-flto") && !slices.Contains(got, want) {
				t.Errorf("no address is named %s", want)
			}
		})
	}
}

func TestAgreesWithLLVMOnRust(t *testing.T) {
	b := load(testenv.Compile(t, "rustc", "words", "--edition=2021", "-O", "-g", "testdata/words.rs"))
	agreeWithLLVM(t, b, b)

	functions := b.functions()
	digest := functions[slices.IndexFunc(functions, func(s elf.Symbol) bool { return strings.Contains(s.Name, "5words6digest") })]
	got := chains(name(t, setup{}, b.Image, b.offsetsIn(t, digest.Name)))
	if !slices.ContainsFunc(got, func(c string) bool {
		return strings.Contains(c, "words::stir < ") && strings.Contains(c, " < words::digest") && !strings.Contains(c, "::h")
	}) {
		t.Errorf("want words::stir inlined into words::digest, without hashes, among:\n%s", strings.Join(got, "\n"))
	}
}

func TestAgreesWithLLVMOnOtherImage(t *testing.T) {
	if *otherImage == "" {
		t.Skip("-image names no file")
	}
	b := load(*otherImage)
	debug := b
	if *otherDebug != "" {
		debug = load(*otherDebug)
	}
	agreeWithLLVM(t, b, debug)
}

// withoutTypeArguments spells a generic function as the runtime prints it.
func withoutTypeArguments(function string) string {
	if open, end := strings.Index(function, "["), strings.LastIndex(function, "]"); 0 <= open && open < end {
		return function[:open] + "[...]" + function[end+1:]
	}
	return function
}

func TestAgreesWithTheGoRuntime(t *testing.T) {
	for _, build := range []struct {
		name  string
		cgo   bool
		flags []string
	}{
		{"large", false, []string{"-tags=large", "-ldflags=-w"}},
		{"stripped", false, []string{"-ldflags=-s -w"}},
		{"stripped with cgo", true, []string{"-ldflags=-s -w -linkmode=external"}},
		{"position-independent by lld", true, []string{"-buildmode=pie", "-ldflags=-linkmode=external -compressdwarf=false -extldflags=-fuse-ld=lld"}},
	} {
		t.Run(build.name, func(t *testing.T) {
			program := filepath.Join(t.TempDir(), "oracle")
			cmd := exec.Command(testenv.NeedTool(t, "go"), slices.Concat([]string{"build", "-buildvcs=false", "-o", program}, build.flags, []string{"./testdata/oracle"})...)
			cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
			if build.cgo {
				testenv.NeedTool(t, "ld.lld")
				cmd.Env = append(cmd.Env, "CGO_ENABLED=1", "CC="+testenv.NeedTool(t, "gcc"))
			}
			testenv.Output(t, cmd)
			var offsets []uint64
			var want []string
			for line := range strings.Lines(testenv.Output(t, exec.Command(program))) {
				offset, frames, _ := strings.Cut(strings.TrimSpace(line), "\t")
				offsets, want = append(offsets, must(strconv.ParseUint(offset, 10, 64))), append(want, frames)
			}
			b := load(program)
			var disagreeing, inlined int
			for i, got := range name(t, setup{}, b.Image, offsets) {
				var have []string
				for _, l := range got.Lines {
					have = append(have, fmt.Sprintf("%s\t%s\t%d\t%d", withoutTypeArguments(l.Function), l.File, l.Line, l.StartLine))
				}
				if len(have) > 1 {
					inlined++
				}
				// The runtime takes name offset 0 for none, and so cannot name its first function.
				if strings.Join(have, "\t") != want[i] {
					if disagreeing++; disagreeing <= maxDisagreeing {
						t.Logf("%#x\n  we say           %s\n  the runtime says %s", got.Address, strings.Join(have, "\t"), want[i])
					}
				}
			}
			t.Logf("%d of %d disagree; %d are inlined", disagreeing, len(offsets), inlined)
			if len(offsets) != agreementSample || disagreeing > maxDisagreeing || inlined < len(offsets)/20 {
				t.Errorf("want at most %d of %d to disagree, and at least %d inlined", maxDisagreeing, agreementSample, len(offsets)/20)
			}
			if build.cgo && b.Section(".symtab") != nil {
				for _, got := range name(t, setup{}, b.Image, b.offsetsIn(t, "from_c")) {
					if chain(got) != "from_c" || filepath.Base(got.Lines[0].File) != "cgo.go" {
						t.Errorf("the program's C is named %+v", got)
					}
				}
			}
		})
	}
}
