package cpython

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"oprof/collector/bpf"
	"oprof/collector/code"
	"oprof/collector/machine/machinetest"
	"oprof/internal/elffile"
	"oprof/internal/sample"
	"oprof/internal/testenv"
)

func recognizeFile(t testing.TB, path string) *interpreter {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	f, err := elffile.FromBytes(data)
	if err != nil {
		t.Fatal(err)
	}
	return recognize(f)
}

func TestLayoutsAgreeWithTheHeaders(t *testing.T) {
	for version, python := range testenv.Pythons(t) {
		t.Run(version, func(t *testing.T) {
			found := recognizeFile(t, python)
			if found == nil {
				t.Skip("this executable leaves the interpreter to libpython")
			}
			headers := testenv.PythonHeaders(t, python)
			printer := testenv.Compile(t, "cc", "layout", "-w", "-I"+headers, "-I"+headers+"/internal", "testdata/layout.c")
			for line := range strings.Lines(testenv.Run(t, printer)) {
				name, want, _ := strings.Cut(strings.TrimSpace(line), " ")
				if got := fmt.Sprint(reflect.ValueOf(found.layout).FieldByName(name)); got != want {
					t.Errorf("%s is %s, and the headers say %s", name, got, want)
				}
			}
		})
	}
}

func TestOtherFilesAndVersionsAreNotWalked(t *testing.T) {
	if found := recognizeFile(t, testenv.NeedTool(t, "sh")); found != nil {
		t.Errorf("a shell is taken for %+v", found)
	}
	for _, minor := range []uint8{0, 8, 15} {
		if l := (version{minor: minor}).layout(); l != (bpf.PythonLayout{}) {
			t.Errorf("3.%d has the layout %+v", minor, l)
		}
	}
}

func TestLinesAgreeWithTheInterpreter(t *testing.T) {
	for version, python := range testenv.Pythons(t) {
		for text := range strings.Lines(testenv.Run(t, python, "testdata/lines.py")) {
			var object struct {
				Minor uint8
				First int32
				Table string
				Lines []int32
			}
			if err := json.Unmarshal([]byte(text), &object); err != nil {
				t.Fatal(err)
			}
			table, _ := hex.DecodeString(object.Table)
			for unit, want := range object.Lines {
				instruction := int32(2 * unit)
				if object.Minor == 10 {
					instruction = int32(unit)
				}
				if got := lineOf(object.Minor, table, object.First, instruction); got != want {
					t.Fatalf("%s: instruction %d of the code at line %d is at line %d, not %d", version, unit, object.First, want, got)
				}
			}
		}
	}
}

// nameOf returns the name that a frame gets.
func nameOf(fs *functions, id uint64, instruction int32) (name sample.Name) {
	var out code.Stack
	batch := sample.NewBuilder(sample.Host{})
	out.Reset(batch)
	fs.resolve(id, instruction, &out)
	for _, f := range out.Frames {
		name = batch.Names[f]
	}
	return name
}

func TestFunctionsStayWithinTheirBound(t *testing.T) {
	var fs functions
	note := bpf.CodeNote{Minor: 12, Name: bpf.Text{Bytes: []byte("f"), Width: 1}, Lines: make([]byte, 8<<10)}
	const count = 5000
	renewals := 0
	for note.ID = 1; note.ID <= count; note.ID++ {
		if fs.add(&note) {
			renewals++
			if got := nameOf(&fs, note.ID-1, 0).Lines[0].Function; got != "f" {
				t.Errorf("a sample that was on its way is named %s", got)
			}
		}
	}
	if kept := len(fs.current) + len(fs.previous); renewals == 0 || kept*len(note.Lines) > 2*maxFunctionBytes {
		t.Errorf("%d functions are kept after %d renewals", kept, renewals)
	}
	if got := nameOf(&fs, 1, 0).Lines[0]; got != unreadLine {
		t.Errorf("a forgotten function is named %+v", got)
	}
}

func TestTextOfEveryWidth(t *testing.T) {
	for want, text := range map[string]bpf.Text{
		"größe":    {Bytes: []byte("gr\xf6\xdfe"), Width: 1},
		"名\xff.py": {Bytes: []byte("\x0d\x54\xff\xdc.\x00p\x00y\x00"), Width: 2},
		"𐐷":        {Bytes: []byte("\x37\x04\x01\x00"), Width: 4},
	} {
		if got := decodeText(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzNote(f *testing.F) {
	f.Add([]byte("\xff\xff\xff\xff\x01\x00\x00\x00identity\x01\x00\x01\x00\x03\x00\x11\x0cfg\xf0\x41\x02"), int32(2))
	f.Fuzz(func(t *testing.T, raw []byte, instruction int32) {
		var (
			note bpf.CodeNote
			fs   functions
		)
		if !bpf.DecodeNote(raw, &note) {
			return
		}
		fs.add(&note)
		if name := nameOf(&fs, note.ID, instruction); len(name.Lines) > 0 && name.Lines[0].Line < 0 {
			t.Errorf("got %+v", name)
		}
	})
}

func FuzzRecognize(f *testing.F) {
	f.Add(machinetest.ELF("_PyRuntime"))
	if program, err := os.ReadFile("/bin/true"); err == nil && len(program) < 1<<20 {
		f.Add(program)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := elffile.FromBytes(data)
		if err != nil {
			return
		}
		if found := recognize(file); found != nil && !strings.Contains(string(data), "_PyRuntime") {
			t.Errorf("got %+v", found)
		}
	})
}
