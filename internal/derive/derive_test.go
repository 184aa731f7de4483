package derive

import (
	"bytes"
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"oprof/internal/elffile"
	"oprof/internal/testenv"
)

var compilers = map[string]string{"amd64": "x86_64-linux-gnu-gcc", "arm64": "aarch64-linux-gnu-gcc"}

func assemble(t testing.TB, arch, path string) string {
	t.Helper()
	return testenv.Compile(t, compilers[arch], "code", "-nostdlib", "-shared", path)
}

func assembleText(t testing.TB, arch, source string) *elffile.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "code.s")
	if err := os.WriteFile(path, []byte(source+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return openFile(t, assemble(t, arch, path))
}

func addressOf(t *testing.T, f *elffile.File, label string) uint64 {
	t.Helper()
	symbols, err := f.Symbols()
	i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == label })
	if i < 0 {
		t.Fatalf("no label %s (%v)", label, err)
	}
	return symbols[i].Value
}

func TestHandWrittenShapes(t *testing.T) {
	for arch := range compilers {
		t.Run(arch, func(t *testing.T) {
			s := consultOracle(t, assemble(t, arch, "testdata/shapes_"+arch+".S"))
			if s.instructions == 0 || s.ruled != s.instructions || s.wrong != 0 || s.bounded != s.functions || s.stale != 0 {
				t.Error(s)
			}
		})
	}
}

func TestKindOfRule(t *testing.T) {
	for _, c := range []struct {
		name, arch, source string
		want               Kind
	}{
		{"another stack", "amd64", "mov (%rdi), %rsp; here: pop %rbx; ret", None},
		{"paths at different depths", "amd64", "test %edi, %edi; jz here; push %rax; here: nop; ret", None},
		{"return address overwritten", "amd64", ".globl f; .type f, @function; f: mov %rax, (%rsp); here: ret", None},
		{"a piece of some other frame", "amd64", "here: add $40, %rsp; ret", None},
		{"a piece of some other frame", "arm64", "here: ldp x29, x30, [sp], 32; ret", None},
		{"link register lost", "arm64", "blr x0; here: ret", None},
		{"clone's child", "amd64", "syscall; test %eax, %eax; jnz 1f; pop %rdi; here: call *%r9; hlt; 1: ret", Outermost},
		{"clone's parent", "amd64", "syscall; test %eax, %eax; jnz here; pop %rdi; call *%r9; hlt; here: ret", Frame},
		{"clone's child", "arm64", "svc 0; cbz x0, 1f; ret; 1: ldp x1, x0, [sp], 16; here: blr x1; svc 0", Outermost},
		{"a call after a system call", "amd64", "syscall; jnz 1f; push %rax; here: call *%r9; pop %rax; 1: ret", Frame},
		{"the entry point", "amd64", "ret; .globl _start; _start: here: call f; f: ret", Outermost},
		{"just after the entry point", "amd64", "ret; .globl _start; _start: call here; here: ret", Frame},
		{"a tail call from the entry point", "arm64", "ret; .globl _start; _start: b here; here: ret", Frame},
	} {
		t.Run(c.arch+"/"+c.name, func(t *testing.T) {
			f := assembleText(t, c.arch, c.source)
			if bytes.Contains([]byte(c.source), []byte("_start")) {
				f.Entry = addressOf(t, f, "_start")
			}
			result, err := Analyze(f, nothingDescribed)
			if err != nil {
				t.Fatal(err)
			}
			got, here := None, addressOf(t, f, "here")
			for row := range result.Rows() {
				if row.Start <= here && here < row.End {
					got = row.Rule.Kind
				}
			}
			if got != c.want {
				t.Errorf("kind %d, want %d", got, c.want)
			}
		})
	}
}

func TestReach(t *testing.T) {
	sources := map[string]string{
		"amd64": `call f; direct: call *8(%rax); indirect: call stub; stubbed: nop; nop; plain: ret
			f: jz tail; inside: ret; .skip 99, 0xcc; other: ret; .skip 99, 0xcc; tail: ret; stub: jmp *%rax`,
		"arm64": `bl f; direct: blr x0; indirect: bl stub; stubbed: nop; plain: ret
			f: cbz x0, tail; inside: ret; .skip 96; other: ret; .skip 96; tail: ret; stub: br x17`,
	}
	for arch, source := range sources {
		t.Run(arch, func(t *testing.T) {
			f := assembleText(t, arch, source)
			offset := func(label string) uint64 {
				offset, _ := f.Offset(addressOf(t, f, label))
				return offset
			}
			for after, want := range map[string][]string{
				"direct":   {"inside", "tail"},
				"indirect": {"inside", "other", "tail"},
				"stubbed":  {"inside", "other", "tail"},
				"plain":    nil,
			} {
				reach := ReachOf(f, offset(after))
				for _, label := range []string{"inside", "other", "tail"} {
					if got := reach.Anywhere || reach.Contains(offset(label)); got != slices.Contains(want, label) {
						t.Errorf("the call before %s reaches %s: %v", after, label, got)
					}
				}
			}
		})
	}
}

// fileOf presents bytes as the code of a program.
func fileOf(machine elf.Machine, code []byte) *elffile.File {
	r := bytes.NewReader(code)
	header := elf.ProgHeader{Type: elf.PT_LOAD, Flags: elf.PF_X, Vaddr: 0x1000, Filesz: uint64(len(code))}
	return &elffile.File{Reader: r, Size: r.Size(), File: &elf.File{
		FileHeader: elf.FileHeader{Class: elf.ELFCLASS64, Machine: machine, Type: elf.ET_EXEC, Entry: 0x1010},
		Progs:      []*elf.Prog{{ProgHeader: header, ReaderAt: r}},
	}}
}

// Each jump starts an orphan that runs through all the code and then fails.
func TestWorkIsBounded(t *testing.T) {
	code := append(bytes.Repeat([]byte{0xeb, 0x00}, 20_000), 0x58, 0xc3)
	f := fileOf(elf.EM_X86_64, code)
	a, err := load(f, nothingDescribed)
	if err != nil {
		t.Fatal(err)
	}
	decoded, counting := 0, amd64
	counting.decode = func(in *instruction, code []byte, pc uint64) {
		decoded++
		decodeX86(in, code, pc)
	}
	a.architecture = &counting
	a.run(f)
	if most := 3 * (baseSteps + stepsPerByte*len(code)); decoded > most {
		t.Errorf("decoded %d instructions, want at most %d", decoded, most)
	}
}

func FuzzAnalyze(f *testing.F) {
	for arch := range compilers {
		code, err := openFile(f, assemble(f, arch, "testdata/shapes_"+arch+".S")).SectionData(".text", 1<<20)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(code, uint8(40), uint8(9))
	}
	f.Fuzz(func(t *testing.T, code []byte, start, size uint8) {
		described := Range{0x1000 + uint64(start), 0x1000 + uint64(start) + uint64(size)}
		for _, machine := range []elf.Machine{elf.EM_X86_64, elf.EM_AARCH64} {
			file := fileOf(machine, code)
			result, err := Analyze(file, slices.Values([]Range{described}))
			if err != nil {
				t.Fatal(err)
			}
			var rows []Range
			for row := range result.Rows() {
				rows = append(rows, row.Range)
			}
			for _, ranges := range [][]Range{rows, result.Functions} {
				done := uint64(0x1000)
				for _, r := range ranges {
					overlaps := max(r.Start, described.Start) < min(r.End, described.End)
					if r.Start < done || r.End <= r.Start || r.End > 0x1000+uint64(len(code)) || overlaps {
						t.Fatalf("%x in %x", r, ranges)
					}
					done = r.End
				}
			}
			ReachOf(file, uint64(start))
		}
	})
}

func BenchmarkAnalyze(b *testing.B) {
	f := openFile(b, "/usr/lib/x86_64-linux-gnu/libc.so.6")
	b.SetBytes(int64(f.Section(".text").Size))
	b.ReportAllocs()
	for b.Loop() {
		if _, err := Analyze(f, nothingDescribed); err != nil {
			b.Fatal(err)
		}
	}
}
