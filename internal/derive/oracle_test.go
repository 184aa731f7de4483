package derive

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"oprof/internal/ehframe"
	"oprof/internal/elffile"
	"oprof/internal/testenv"
)

// The oracle derives rules for all of a file's code as if it had no .eh_frame,
// and compares them with that .eh_frame, instruction by instruction.

var (
	libraries = flag.String("libraries", "", "the folder that testdata/fetch-libraries filled, for TestOracleInFull")
	listing   = flag.Bool("wrong", false, "log each instruction that gets a wrong rule")
)

const leastRuled, mostWrong = 98, 0.01 // per cent

func openFile(t testing.TB, path string) *elffile.File {
	t.Helper()
	file, err := os.Open(path)
	if err != nil {
		testenv.Missing(t, "%v", err)
	}
	t.Cleanup(func() { _ = file.Close() })
	info, err := file.Stat()
	if err != nil {
		t.Fatal(err)
	}
	f, err := elffile.New(file, info.Size())
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func nothingDescribed(func(Range) bool) {}

type score struct {
	instructions, ruled, wrong int
	// Of the described functions: those found with the same start and no
	// further one inside, and those left out because their description is stale.
	functions, bounded, stale int
}

func (s *score) add(other score) {
	s.instructions += other.instructions
	s.ruled += other.ruled
	s.wrong += other.wrong
	s.functions += other.functions
	s.bounded += other.bounded
	s.stale += other.stale
}

func percent(part, whole int) float64 { return 100 * float64(part) / float64(whole) }

func (s score) String() string {
	return fmt.Sprintf("%d instructions, %.2f%% ruled, %d wrong (%.4f%%); %d functions, %.1f%% bounded, %d left out",
		s.instructions, percent(s.ruled, s.instructions), s.wrong, percent(s.wrong, s.ruled),
		s.functions, percent(s.bounded, s.functions), s.stale)
}

// truth is a row of .eh_frame.
type truth struct {
	Range
	rule Rule
}

func locationOf(at ehframe.Location, register uint8) Location {
	switch {
	case at.Register >= registerCount:
	case at.How == ehframe.Unchanged:
		return Location{How: InRegister, Register: register}
	case at.How == ehframe.AtCFA:
		return Location{How: AtCFA, Offset: int32(at.Offset)}
	case at.How == ehframe.InRegister:
		return Location{How: InRegister, Register: at.Register, Offset: int32(at.Offset)}
	case at.How == ehframe.AtRegister:
		return Location{How: AtRegister, Register: at.Register, Offset: int32(at.Offset)}
	}
	return Location{}
}

// eachInstruction visits those of a range that are not padding.
func (a *analysis) eachInstruction(r Range, visit func(in *instruction, address uint64, pos int)) {
	var in instruction
	for address := r.Start; address < r.End; address += uint64(in.size) {
		pos, ok := a.position(address)
		if !ok {
			return
		}
		a.decodeAt(&in, a.stretchAt(pos), pos)
		if !in.padding {
			visit(&in, address, pos)
		}
	}
}

// isStale reports whether a row is wrong by its own terms, as a few are: the
// CFA keeps its distance from a register that changes.
func (a *analysis) isStale(row truth) (stale bool) {
	if row.rule.CFA.How == InRegister {
		a.eachInstruction(row.Range, func(in *instruction, address uint64, _ int) {
			stale = stale || in.writes(row.rule.CFA.Register) && address+uint64(in.size) < row.End
		})
	}
	return stale
}

func readTruth(t testing.TB, f *elffile.File, a *analysis) (rows []truth, functions []Range, stale int) {
	t.Helper()
	section, err := ehframe.Open(f)
	if err != nil {
		t.Fatal(err)
	}
	fdes, err := section.FDEs()
	if err != nil {
		t.Fatal(err)
	}
	for _, fde := range fdes {
		if _, ok := a.position(fde.Start); !ok {
			continue
		}
		first := len(rows)
		err := section.Rows(fde, func(row *ehframe.Row) {
			r := Rule{Kind: Frame, CFA: locationOf(row.CFA, 0), Addend: int32(row.CFA.Addend)}
			r.Saved[0], r.Saved[1] = locationOf(row.Return, a.preserved[0]), locationOf(row.Saved[a.fp], a.fp)
			if r.CFA.How != Lost && r.Saved[0].How != Lost && !row.Signal {
				rows = append(rows, truth{Range{row.Start, row.End}, r})
			}
		})
		if err != nil || slices.ContainsFunc(rows[first:], a.isStale) {
			rows = rows[:first]
			stale++
			continue
		}
		functions = append(functions, Range{fde.Start, fde.End()})
	}
	return rows, functions, stale
}

// agrees reports whether the derived state has the CFA, the return address and
// the saved frame pointer where a described rule has them. Two rules can be
// right and differ, as when one goes by the frame pointer and one does not.
func (a *analysis) agrees(s *state, derived, described *Rule) bool {
	fp, sp := described.Saved[1], s.registers[a.sp]
	popped := sp.base == cfa && fp.Offset < sp.offset // descriptions go on naming such a slot
	claimed := fp.How == AtCFA && !popped && derived.Saved[1].How != Lost
	return s.satisfies(derived) && s.satisfies(described) && (!claimed || s.evaluate(fp) == value{callers, 1})
}

func consultOracle(t testing.TB, path string) (s score) {
	t.Helper()
	f := openFile(t, path)
	a, err := load(f, nothingDescribed)
	if err != nil {
		t.Fatal(err)
	}
	rows, functions, stale := readTruth(t, f, a)
	s.functions, s.stale = len(functions), stale
	described := make([]*Rule, len(a.code))
	for i, row := range rows {
		a.eachInstruction(row.Range, func(_ *instruction, _ uint64, pos int) { described[pos] = &rows[i].rule })
	}
	right := make([]bool, len(a.code))
	a.observe = func(pos int, s *state, r *Rule) {
		right[pos] = described[pos] != nil && a.agrees(s, r, described[pos])
	}
	found := a.run(f).Functions

	for pos, want := range described {
		if want == nil {
			continue
		}
		s.instructions++
		got := &a.rules[a.ruleAt[pos]]
		if got.Kind == None {
			continue
		}
		s.ruled++
		if !right[pos] {
			s.wrong++
			if *listing {
				t.Logf("%s %#x: CFA %v, saved %v; described %v, %v", filepath.Base(path),
					a.stretchAt(pos).address(pos), got.CFA, got.Saved[:2], want.CFA, want.Saved[:2])
			}
		}
	}
	for _, want := range functions {
		i, ok := slices.BinarySearchFunc(found, want, func(x, y Range) int { return cmp.Compare(x.Start, y.Start) })
		if ok && (i+1 == len(found) || found[i+1].Start >= want.End) {
			s.bounded++
		}
	}
	return s
}

func checkAgainstOracle(t *testing.T, paths []string) {
	t.Helper()
	var total score
	for _, path := range paths {
		s := consultOracle(t, path)
		t.Logf("%s: %v", filepath.Base(path), s)
		total.add(s)
	}
	t.Logf("all %d: %v", len(paths), total)
	if percent(total.ruled, total.instructions) < leastRuled || percent(total.wrong, total.ruled) >= mostWrong {
		t.Errorf("want at least %v%% ruled and under %v%% wrong", leastRuled, mostWrong)
	}
}

func TestOracle(t *testing.T) {
	for folder, names := range map[string][]string{
		"/usr/lib/x86_64-linux-gnu":  {"libc.so.6", "libm.so.6", "libsqlite3.so.0", "libxml2.so.2", "libzstd.so.1"},
		"/usr/aarch64-linux-gnu/lib": {"libc.so.6", "libm.so.6", "libtsan.so.2", "libgomp.so.1", "libstdc++.so.6"},
	} {
		t.Run(folder, func(t *testing.T) {
			for i := range names {
				names[i] = filepath.Join(folder, names[i])
			}
			checkAgainstOracle(t, names)
		})
	}
}

func TestOracleInFull(t *testing.T) {
	if *libraries == "" {
		t.Skip("run testdata/fetch-libraries DIR, then pass -libraries DIR")
	}
	for _, arch := range []string{"amd64", "arm64"} {
		t.Run(arch, func(t *testing.T) {
			const leastLibraries = 50
			paths, err := filepath.Glob(filepath.Join(*libraries, arch, "*.so*"))
			if err != nil || len(paths) < leastLibraries {
				t.Fatalf("found %d libraries (%v), want %d", len(paths), err, leastLibraries)
			}
			checkAgainstOracle(t, paths)
		})
	}
}
