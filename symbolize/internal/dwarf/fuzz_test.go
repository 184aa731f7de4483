package dwarf

import (
	"debug/elf"
	"os"
	"slices"
	"testing"

	"oprof/internal/elffile"
	"oprof/internal/testenv"
)

var mill = testenv.Source("symbolize", "testdata", "mill.c")

// addresses cover the code of mill.c.
var addresses = func() (all []uint64) {
	for address := uint64(0x1000); address < 0x1300; address += 5 {
		all = append(all, address)
	}
	return all
}()

// FuzzSections mutates the sections themselves, which symbolize's FuzzELF
// reaches only through a file's headers.
func FuzzSections(f *testing.F) {
	for _, version := range []string{"-gdwarf-4", "-gdwarf-5"} {
		file, err := elf.Open(testenv.Compile(f, "gcc", "mill", "-O2", version, mill))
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
	f.Fuzz(func(t *testing.T, info, abbrev, line, ranges, aranges, str []byte) {
		file := newFile(newBudget(len(addresses)))
		file.firstCode, file.shared = addresses[0], file
		for i, data := range [][]byte{info, abbrev, line, str, str, str, str, ranges, ranges, aranges} {
			*file.sections()[i] = section{data: data, size: uint64(len(data))}
		}
		lookUp(t, file, addresses, &splitUnits{})
	})
}

func lookUp(t *testing.T, f *file, addresses []uint64, split *splitUnits) (inlined int) {
	var visited []int
	_ = f.lookup(addresses, split, func(i int, found *Location) {
		if n := len(found.Frames); slices.Contains(visited, i) || n == 0 || n > maxFrames {
			t.Errorf("address %d is visited again, or with %d frames", i, n)
		}
		visited = append(visited, i)
		inlined += len(found.Frames) - 1
	})
	return inlined
}

// FuzzPackage mutates the sections of a .dwp, and so the split units in it.
func FuzzPackage(f *testing.F) {
	var images []*elffile.File
	for i, version := range []string{"-gdwarf-4", "-gdwarf-5"} {
		object := testenv.Compile(f, "clang-16", "mill.o", "-c", "-O2", "-gsplit-dwarf", version, mill)
		program := testenv.Compile(f, "clang-16", "mill", object)
		testenv.Run(f, "llvm-dwp-16", "-e", program, "-o", program+".dwp")
		images = append(images, load(f, program))
		p, err := openFile(load(f, program+".dwp"), dwoSuffix, newBudget(0))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(uint8(i), p.cuIndex.all(), p.info.all(), p.abbrev.all(), p.strOffsets.all(), p.str.all(), p.rnglists.all())
	}
	f.Fuzz(func(t *testing.T, which uint8, index, info, abbrev, strOffsets, str, rnglists []byte) {
		work := newBudget(len(addresses))
		image, err := openFile(images[which%2], "", work)
		if err != nil {
			t.Fatal(err)
		}
		p := newFile(work)
		for s, data := range map[*section][]byte{
			&p.cuIndex: index, &p.info: info, &p.abbrev: abbrev, &p.strOffsets: strOffsets, &p.str: str, &p.rnglists: rnglists,
		} {
			*s = section{data: data, size: uint64(len(data))}
		}
		inlined := lookUp(t, image, addresses, &splitUnits{packages: []*file{p}})
		if len(index) == 0 && inlined != 0 {
			t.Error("a package without an index gave inlined calls")
		}
	})
}

func load(t testing.TB, path string) *elffile.File {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	f, err := elffile.FromBytes(data)
	if err != nil {
		t.Fatal(err)
	}
	return f
}
