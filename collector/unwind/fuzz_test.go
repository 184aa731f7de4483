package unwind

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"os"
	"testing"

	"oprof/internal/elffile"
	"oprof/internal/sample"
	"oprof/internal/testenv"
)

const textAddress = 0x1000

// craft returns an ELF file that holds text at textAddress, which is also its
// offset, and frames in the section called name.
func craft(machine elf.Machine, text []byte, name string, frames []byte) []byte {
	const headerSize, programSize, sectionSize = 64, 56, 64
	names := "\x00.text\x00.shstrtab\x00" + name + "\x00"
	framesAt := uint64(textAddress + len(text))
	namesAt := framesAt + uint64(len(frames))
	var file []byte
	for _, part := range []any{
		elf.Header64{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(elf.ET_DYN), Machine: uint16(machine), Version: 1,
			Phoff: headerSize, Phentsize: programSize, Phnum: 1, Shoff: headerSize + programSize, Shentsize: sectionSize, Shnum: 4, Shstrndx: 2,
		},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_X), Off: textAddress, Vaddr: textAddress, Filesz: uint64(len(text))},
		[]elf.Section64{
			{},
			{
				Name: 1, Type: uint32(elf.SHT_PROGBITS), Flags: uint64(elf.SHF_EXECINSTR),
				Addr: textAddress, Off: textAddress, Size: uint64(len(text)),
			},
			{Name: 7, Type: uint32(elf.SHT_STRTAB), Off: namesAt, Size: uint64(len(names))},
			{Name: 17, Type: uint32(elf.SHT_PROGBITS), Addr: framesAt, Off: framesAt, Size: uint64(len(frames))},
		},
	} {
		file, _ = binary.Append(file, binary.LittleEndian, part)
	}
	return bytes.Join([][]byte{file, make([]byte, textAddress-len(file)), text, frames, []byte(names)}, nil)
}

// frames returns an x86-64 .eh_frame with one 16-byte function for each program.
func frames(programs ...[]byte) []byte {
	data := []byte{18, 0, 0, 0, 0, 0, 0, 0, 1, 'z', 'R', 0, 1, 0x78, 16, 1, 0x03, 0x0c, 7, 8, 0x90, 1}
	for i, program := range programs {
		data, _ = binary.Append(data, binary.LittleEndian, []uint32{uint32(13 + len(program)), uint32(len(data) + 4), uint32(textAddress + 16*i), 16})
		data = append(append(data, 0), program...)
	}
	return data
}

func compileBytes(content []byte) (*Table, error) {
	f, err := elffile.New(bytes.NewReader(content), int64(len(content)))
	if err != nil {
		return nil, err
	}
	return Compile(f)
}

// oneImage is a Space that holds a file at address 0.
type oneImage struct{ *Table }

func (s oneImage) Code(pc uint64) (*Table, uint64, CodeKind) { return s.Table, pc, Tabled }

// exercise uses a table as both unwinders would.
func exercise(t *testing.T, table *Table, stack []byte) {
	table.Encode(make([]byte, table.EncodedSize()))
	for page, first := range table.pages[:len(table.pages)-1] {
		if table.rows[first]>>16 != 0 || table.pages[page+1] <= first {
			t.Fatalf("page %d does not begin with a row", page)
		}
	}
	regs := Regs{arch: &amd64}
	for i := range regs.values {
		regs.values[i] = 0x7000
	}
	for regs.PC = textAddress; regs.PC < textAddress+64; regs.PC++ {
		if pcs, _, ok := Walk(nil, regs, stack, oneImage{table}, 20); len(pcs) > 20 || !ok {
			t.Fatalf("%d frames, ok %v", len(pcs), ok)
		}
	}
}

func FuzzCompileFile(f *testing.F) {
	program, err := os.ReadFile(testenv.Compile(f, "gcc", "tour", "-O2", "-s", "-Wl,-z,noseparate-code", "testdata/tour.c"))
	if err != nil {
		f.Fatal(err)
	}
	f.Add(program)
	f.Fuzz(func(t *testing.T, content []byte) {
		if table, err := compileBytes(content); err == nil {
			exercise(t, table, content)
		} else if bytes.Contains([]byte(err.Error()), []byte("runtime error")) {
			t.Fatal(err)
		}
	})
}

// FuzzCompileFrames keeps the headers sound, so that its time goes to the
// call-frame data and to the code that is recognised without any.
func FuzzCompileFrames(f *testing.F) {
	text := bytes.Repeat([]byte{0x55, 0x48, 0x89, 0xe5}, 32)
	f.Add(false, false, text, frames([]byte{0x41, 0x0e, 16, 0x86, 2, 0x43, 0x0d, 6, 0x0a, 0x44, 0x0c, 7, 8, 0x41, 0x0b}))
	f.Add(false, false, text, frames([]byte{0x0f, 11, 0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22}, []byte{0x0f, 3, 0x76, 0x78, 6, 0x10, 6, 2, 0x76, 0}))
	f.Add(true, true, armFunctions, []byte{})
	f.Fuzz(func(t *testing.T, arm, debug bool, text, data []byte) {
		machine, name := elf.EM_X86_64, ".eh_frame"
		if arm {
			machine = elf.EM_AARCH64
		}
		if debug {
			name = ".debug_frame"
		}
		if table, err := compileBytes(craft(machine, text, name, data)); err == nil {
			exercise(t, table, text)
		} else if bytes.Contains([]byte(err.Error()), []byte("runtime error")) {
			t.Fatal(err)
		}
	})
}

func TestMalformedFunctionCostsOnlyItself(t *testing.T) {
	sound, unknownInstruction := []byte{0x41, 0x0e, 16}, []byte{0x41, 0x0e, 16, 0x41, 0x3f}
	table, err := compileBytes(craft(elf.EM_X86_64, make([]byte, 48), ".eh_frame", frames(sound, unknownInstruction, sound)))
	if err != nil {
		t.Fatal(err)
	}
	for offset, want := range map[uint64]rule{15: pushed(1), 16: amd64.entry, 17: pushed(1), 18: {}, 31: {}, 33: pushed(1), 48: {}} {
		if got := table.lookup(textAddress + offset); got != want {
			t.Errorf("at %d: %+v, want %+v", offset, got, want)
		}
	}
	if _, cut, _ := Walk(nil, Regs{arch: &amd64, PC: textAddress + 18}, make([]byte, 64), oneImage{table}, 10); cut != sample.CutNoRule {
		t.Errorf("the stack ends with %q", cut)
	}
}
