package unwind

import (
	"bufio"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"oprof/internal/ehframe"
	"oprof/internal/elffile"
	"oprof/internal/testenv"
)

func openELF(t testing.TB, path string) *elffile.File {
	t.Helper()
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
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

// toolchainFile returns the path of a file that a C compiler uses.
func toolchainFile(t testing.TB, compiler, name string) string {
	t.Helper()
	path := strings.TrimSpace(testenv.Run(t, compiler, "-print-file-name="+name))
	if path == name {
		testenv.Missing(t, "%s has no %s", compiler, name)
	}
	return path
}

func compile(t testing.TB, f *elffile.File) *Table {
	t.Helper()
	table, err := Compile(f)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

// readelfRow is a line of "readelf --debug-dump=frames-interp".
type readelfRow struct {
	start, end uint64
	cfa        string
	columns    map[string]string
}

// readelfRows visits the rows of a file's FDEs.
func readelfRows(t *testing.T, path string, visit func(readelfRow)) {
	cmd := exec.Command(testenv.NeedTool(t, "readelf"), "--debug-dump=frames-interp", "--debug-dump=no-follow-links", path)
	lines := bufio.NewScanner(strings.NewReader(testenv.Output(t, cmd) + "\n\n"))
	var (
		cies       = map[string]readelfRow{}
		cie, names = "", []string(nil)
		row        readelfRow // the last one read; it ends where the next begins
		end        uint64     // of the FDE; 0 in a CIE
	)
	hex := func(s string) uint64 { n, _ := strconv.ParseUint(s, 16, 64); return n }
	flush := func(at uint64) {
		row.end = min(at, end)
		if row.start < row.end {
			visit(row)
		}
	}
	for lines.Scan() {
		// A register is spelled "r5 (rdi)".
		switch fields := strings.Fields(strings.ReplaceAll(lines.Text(), " (", "(")); {
		case len(fields) == 0:
			flush(end)
			end = 0
		case len(fields) > 3 && fields[3] == "CIE":
			cie = fields[0]
		case len(fields) > 5 && fields[3] == "FDE":
			first, last, _ := strings.Cut(strings.TrimPrefix(fields[5], "pc="), "..")
			// An FDE without instructions has its CIE's row, and no line of its own.
			row, end = cies[strings.TrimPrefix(fields[4], "cie=")], hex(last)
			row.start = hex(first)
		case fields[0] == "LOC":
			names = fields[2:]
		case len(fields[0]) == 16 && len(fields) == 2+len(names):
			flush(hex(fields[0]))
			row = readelfRow{start: hex(fields[0]), cfa: fields[1], columns: map[string]string{}}
			for i, name := range names {
				row.columns[name] = fields[2+i]
			}
			if end == 0 {
				cies[cie] = row
			}
		}
	}
}

func (a *Arch) registerName(register uint8) string {
	switch {
	case a == &amd64:
		return strings.Fields("rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15")[register]
	case register == armSP:
		return "sp"
	}
	return fmt.Sprintf("x%d", register)
}

// disagreement says in which column a rule differs from readelf's row, or "".
// readelf writes "u" for a register without a rule too, and "exp" for any expression.
func (a *Arch) disagreement(table *Table, r rule, row readelfRow) string {
	is := func(column string, want ...string) bool { return slices.Contains(want, row.columns[column]) }
	saved := func(column string, offset int) bool {
		if offset == 0 {
			return is(column, "", "u", "s")
		}
		return is(column, fmt.Sprintf("c%+d", offset))
	}
	switch r.Kind {
	case outermost:
		if !is("ra", "u") {
			return "ra"
		}
		return ""
	case signalReturn:
		if row.cfa != "exp" || !is("ra", "exp") {
			return "signal frame"
		}
		return ""
	case expressions:
		return a.disagreementInRest(table, r, row)
	}
	register := fmt.Sprintf("r%d(", r.RA)
	fp := a.registerName(a.fp)
	switch {
	case row.cfa == "exp" && r.Kind == offsets && (r.Base != x86SP || (r.CFA != 8 && r.CFA != 16)): // a linkage table
		return "CFA"
	case r.Kind == loadedCFA && row.cfa != "exp", row.cfa != "exp" && row.cfa != fmt.Sprintf("%s%+d", a.registerName(r.Base), r.CFA):
		return "CFA"
	case r.Flags&raInRegister == 0 && !saved("ra", int(r.RA)),
		r.Flags&raInRegister != 0 && !strings.HasPrefix(row.columns["ra"], register) && (!a.arm || !saved("ra", 0)):
		return "ra"
	case r.Flags&fpAtFP != 0 && !is(fp, "exp"), r.Flags&fpAtFP == 0 && r.FP != lostFP && !saved(fp, int(r.FP)):
		return fp
	case a == &amd64 && r.Kind == offsets && r.BX != lostBX && !saved("rbx", 8*int(r.BX)):
		return "rbx"
	}
	return a.disagreementInRest(table, r, row)
}

// disagreementInRest requires the other registers to be kept where readelf has
// no rule for them, and to be loaded from the slots that it gives.
func (a *Arch) disagreementInRest(table *Table, r rule, row readelfRow) string {
	const cfa = 1 << 40
	slots := map[uint8]string{}
	for list := table.columnsAt(r.Rest); list.count > 0; {
		register, expression := list.next()
		// Each word of this memory holds its own address.
		address, _ := ehframe.Evaluate(expression, cfa,
			func(uint64) (uint64, bool) { return 0, false }, func(at uint64) (uint64, bool) { return at, true })
		slots[register] = fmt.Sprintf("c%+d", int64(address-cfa))
	}
	for register := range uint8(ehframe.Registers) {
		if a.others()>>register&1 == 0 {
			continue
		}
		name := a.registerName(register)
		if want := row.columns[name]; strings.HasPrefix(want, "c") && (slots[register] != want || r.Flags&keepsOthers != 0) {
			return name
		}
	}
	return ""
}

func TestTablesAgreeWithReadelf(t *testing.T) {
	for _, file := range [][2]string{
		{"x86_64-linux-gnu-gcc", "libc.so.6"}, {"x86_64-linux-gnu-gcc", "libstdc++.so.6"}, {"gcc", "cc1plus"},
		{"x86_64-linux-gnu-gcc", "ld-linux-x86-64.so.2"},
		{"aarch64-linux-gnu-gcc", "libc.so.6"}, {"aarch64-linux-gnu-gcc", "libstdc++.so.6"},
	} {
		t.Run(file[0]+"/"+file[1], func(t *testing.T) {
			path := toolchainFile(t, file[0], file[1])
			f := openELF(t, path)
			table, a := compile(t, f), &amd64
			if f.Machine == elf.EM_AARCH64 {
				a = &arm64
			}
			var rows, unhandled, partly, wrong int
			readelfRows(t, path, func(row readelfRow) {
				rows++
				for i, address := range []uint64{row.start, row.end - 1} {
					offset, _ := f.Offset(address)
					r := table.lookup(offset)
					if r.Kind == noRule || r.Kind == planted || r.Kind == switching || r.Kind == landing {
						unhandled++
						return
					}
					if i == 0 && r.Kind == expressions {
						partly++
					}
					if column := a.disagreement(table, r, row); column != "" {
						wrong++
						if wrong <= 5 {
							t.Errorf("at %#x, %s differs: %+v, but readelf has %s %v", address, column, r, row.cfa, row.columns)
						}
					}
				}
			})
			t.Logf("%d rows: %d without a rule, %d that only the Go walker follows; the table has %d bytes", rows, unhandled, partly, table.Size())
			if rows < 1000 || unhandled+partly > rows/200 {
				t.Errorf("of %d rows, %d are not fully handled", rows, unhandled+partly)
			}
		})
	}
}
