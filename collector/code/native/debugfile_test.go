package native

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"unique"

	"oprof/collector/files"
	"oprof/collector/machine"
	"oprof/collector/machine/machinetest"
	"oprof/collector/process"
	"oprof/collector/unwind"
	"oprof/internal/elffile"
	"oprof/internal/testenv"
)

// split builds a program that only .debug_frame describes. All have one build ID.
func split(t *testing.T, frame string, flags ...string) (linked, unlinked, debug []byte) {
	source := filepath.Join(t.TempDir(), "main.c")
	text := "int main(int n) { volatile char pad[" + frame + "]; return pad[n]; }"
	if err := os.WriteFile(source, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	path := testenv.Compile(t, "cc", "app", append(flags, "-O2", "-g", "-fno-asynchronous-unwind-tables",
		"-fno-unwind-tables", "-Wl,--build-id=0xab0102030405060708090a0b0c0d0e0f", source)...)
	testenv.Run(t, "objcopy", "--only-keep-debug", path, path+".debug")
	testenv.Run(t, "objcopy", "--strip-all", path, path+".unlinked")
	testenv.Run(t, "objcopy", "--strip-all", "--add-gnu-debuglink="+path+".debug", path)
	read := func(suffix string) []byte {
		data, err := os.ReadFile(path + suffix)
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	return read(""), read(".unlinked"), read(".debug")
}

func TestDebugFileIsFoundAndMustBelong(t *testing.T) {
	linked, unlinked, debug := split(t, "1000")
	_, _, sameSize := split(t, "2000")
	_, _, otherSize := split(t, "1000", "-falign-functions=256")
	const byID = "/usr/lib/debug/.build-id/ab/0102030405060708090a0b0c0d0e0f.debug"
	parse := func(data []byte) *elffile.File {
		f, err := elffile.New(bytes.NewReader(data), int64(len(data)))
		if err != nil {
			t.Fatal(err)
		}
		return f
	}
	encode := func(table *unwind.Table, err error) []byte {
		if err != nil {
			t.Fatal(err)
		}
		encoded := make([]byte, table.EncodedSize())
		table.Encode(encoded)
		return encoded
	}
	for name, c := range map[string]struct {
		image, debug []byte
		at           string
		used         bool
	}{
		"beside the image":         {linked, debug, "/opt/bin/app.debug", true},
		"in .debug":                {linked, debug, "/opt/bin/.debug/app.debug", true},
		"under /usr/lib/debug":     {linked, debug, "/usr/lib/debug/opt/bin/app.debug", true},
		"by build ID":              {unlinked, debug, byID, true},
		"another checksum":         {linked, sameSize, byID, false},
		"other code under one ID":  {unlinked, otherSize, byID, false},
		"cut short":                {linked, debug[:len(debug)/2], byID, false},
		"where nothing would look": {unlinked, debug, "/opt/bin/app.debug", false},
	} {
		m := machinetest.New()
		m.Write(c.at, c.debug)
		mapping := process.Mapping{Backing: process.FileBacked, File: unique.Make(process.File{Path: "/opt/bin/app"})}
		image := &files.Opened{File: parse(c.image), Mapped: machine.Mapped{Mapping: mapping, PID: 1, TID: 1}}
		with, without := encode(unwind.CompileWithDebug(image.File, parse(debug))), encode(unwind.Compile(image.File))
		want := map[bool][]byte{true: with, false: without}[c.used]
		if bytes.Equal(with, without) || !bytes.Equal(encode(compile(m, image)), want) {
			t.Errorf("%s: want used to be %v", name, c.used)
		}
	}
}
