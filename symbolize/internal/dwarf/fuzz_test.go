package dwarf

import (
	"debug/elf"
	"slices"
	"testing"

	"oprof/internal/testenv"
)

// FuzzSections mutates the sections themselves, which symbolize's FuzzELF
// reaches only through a file's headers.
func FuzzSections(f *testing.F) {
	for _, version := range []string{"-gdwarf-4", "-gdwarf-5"} {
		file, err := elf.Open(testenv.Compile(f, "gcc", "mill", "-O2", version, testenv.Source("symbolize", "testdata", "mill.c")))
		if err != nil {
			f.Fatal(err)
		}
		defer file.Close()
		read := func(names ...string) (data []byte) {
			for _, name := range names {
				if s := file.Section(".debug_" + name); s != nil {
					if data, err = s.Data(); err != nil {
						f.Fatal(err)
					}
				}
			}
			return data
		}
		f.Add(read("info"), read("abbrev"), read("line"), read("ranges", "rnglists"), read("aranges"), read("str"))
	}
	var addresses []uint64
	for address := uint64(0x1000); address < 0x1300; address += 5 {
		addresses = append(addresses, address)
	}
	f.Fuzz(func(t *testing.T, info, abbrev, line, ranges, aranges, str []byte) {
		file := newFile(newBudget(len(addresses)))
		file.firstCode, file.shared = addresses[0], file
		for i, data := range [][]byte{info, abbrev, line, str, str, str, str, ranges, ranges, aranges} {
			*file.sections()[i] = section{data: data, size: uint64(len(data))}
		}
		var visited []int
		_ = file.lookup(addresses, func(i int, _ uint64, frames []Frame) {
			if slices.Contains(visited, i) || len(frames) == 0 || len(frames) > maxFrames {
				t.Errorf("address %d is visited again, or with %d frames", i, len(frames))
			}
			visited = append(visited, i)
		})
	})
}
