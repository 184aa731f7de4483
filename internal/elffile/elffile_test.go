package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"strings"
	"testing"
)

// crafted returns a file whose sections all have the first of names as theirs.
func crafted(sections int, names []byte, edit func(*elf.Header64, *elf.Section64)) []byte {
	header := elf.Header64{Version: 1, Shoff: 64 + uint64(len(names)), Shentsize: 64, Shnum: uint16(sections), Shstrndx: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	section := elf.Section64{Type: uint32(elf.SHT_STRTAB), Off: 64, Size: uint64(len(names))}
	edit(&header, &section)
	data, _ := binary.Append(nil, binary.LittleEndian, header)
	entry, _ := binary.Append(nil, binary.LittleEndian, section)
	return append(append(data, names...), bytes.Repeat(entry, sections)...)
}

func unedited(*elf.Header64, *elf.Section64) {}

func TestHeadersThatWouldExhaustMemoryAreRefused(t *testing.T) {
	short := []byte(".shstrtab\x00")
	if f, err := FromBytes(crafted(3, short, unedited)); err != nil || f.Sections[2].Name != ".shstrtab" {
		t.Fatalf("the file that the others derive from: %v", err)
	}
	for want, data := range map[string][]byte{
		"section names may exceed": crafted(30000, append(bytes.Repeat([]byte("x"), 4<<20), 0), unedited),
		"names are compressed":     crafted(3, short, func(_ *elf.Header64, s *elf.Section64) { s.Flags = uint64(elf.SHF_COMPRESSED) }),
		"32768 sections":           crafted(3, short, func(h *elf.Header64, _ *elf.Section64) { h.Shnum = 0 }),
		"1024 segments":            crafted(3, short, func(h *elf.Header64, _ *elf.Section64) { h.Phnum = 60000 }),
	} {
		if _, err := FromBytes(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestKeyFollowsContentWithoutABuildID(t *testing.T) {
	keys := map[string]bool{}
	for _, name := range []string{"a\x00", "a\x00", "b\x00"} {
		f, err := FromBytes(crafted(2, []byte(name), unedited))
		if err != nil {
			t.Fatal(err)
		}
		key, err := f.Key()
		if err != nil || !strings.HasPrefix(key, "sha256-") {
			t.Fatalf("got %q, %v", key, err)
		}
		keys[key] = true
	}
	if len(keys) != 2 {
		t.Errorf("two contents have the keys %v", keys)
	}
}

func FuzzNew(f *testing.F) {
	f.Add(crafted(3, []byte(".note.gnu.build-id\x00"), unedited))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := FromBytes(data)
		if err != nil {
			return
		}
		if key, err := file.Key(); err != nil || strings.Trim(key, "sh-0123456789abcdef") != "" {
			t.Errorf("key %q, %v", key, err)
		}
		for _, s := range file.Sections {
			if data, _ := file.SectionData(s.Name, 1<<10); len(data) > 1<<10 {
				t.Errorf("%d bytes, over the limit", len(data))
			}
		}
	})
}
