package images

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"oprof/internal/testenv"
)

func TestLargeDebugDataIsPacked(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var text []byte
	for len(text) < packFrom {
		text = fmt.Appendf(text, "function_%d\x00", random.IntN(1000))
	}
	dir := t.TempDir()
	write := func(name string, data []byte) string {
		check(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		return filepath.Join(dir, name)
	}
	program := write("program", compile(t, 1, "-g", "-Wl,--build-id"))
	testenv.Run(t, testenv.NeedTool(t, "objcopy"), "--add-section", ".debug_sup="+write("text", text),
		"--add-section", ".debug_macro="+write("text", text), "--add-section", ".debug_addr="+write("zeros", make([]byte, 1<<20)), program)
	data, err := os.ReadFile(program)
	check(t, err)

	store, key := t.TempDir(), keyOf(t, data)
	offer(t, newCache(t, store, 64<<20), key, data)
	packed := imageBytes(t, store, key)
	if len(packed) > len(data)/4 || keyOf(t, packed) != key {
		t.Fatalf("%d bytes became %d, with the key %s", len(data), len(packed), keyOf(t, packed))
	}
	before, err := elf.NewFile(bytes.NewReader(data))
	check(t, err)
	after, err := elf.NewFile(bytes.NewReader(packed))
	check(t, err)
	for i, s := range before.Sections {
		if s.Type == elf.SHT_NOBITS || s.Name == ".debug_macro" {
			continue
		}
		want, _ := io.ReadAll(s.Open())
		if got, err := io.ReadAll(after.Sections[i].Open()); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s has changed: %v", s.Name, err)
		}
	}
	if after.Section(".debug_macro").Type != elf.SHT_NOBITS {
		t.Error("macros were kept")
	}
	if zeros := after.Section(".debug_addr"); zeros.Size/zeros.FileSize < 40 || zeros.Size/zeros.FileSize >= 50 {
		t.Errorf("%d zeros take %d bytes, and not the fortieth to fiftieth that their reader allows", zeros.Size, zeros.FileSize)
	}
	testenv.Run(t, testenv.NeedTool(t, "objdump"), "-d", write("packed", packed))
}
