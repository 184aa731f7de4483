package e2e

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

// The first release labelled a frame without a name by its file offset. The
// label is the frame's address, which in this store is 0x400000 higher, or else
// says that it is an offset.
var unnamedLabel = regexp.MustCompile(`(?:\+0x4000+|@offset=0x)([0-9a-f]+)`)

// It also gave generated code without a name a row for each address.
var unnamedJIT = regexp.MustCompile(`\[jit\]\+0x[0-9a-f]+`)

// rowsOf leaves out what the length and spelling of those labels decide: the
// widths of columns and the order of rows.
func rowsOf(report string) []string {
	var rows []string
	report = unnamedJIT.ReplaceAllString(report, "[jit]")
	for line := range strings.Lines(unnamedLabel.ReplaceAllString(report, "+0x$1")) {
		rows = append(rows, strings.Join(strings.Fields(line), " "))
	}
	slices.Sort(rows)
	return rows
}

// figuresOf keeps, of the reports whose layout has changed, the figures that the release had.
var figuresOf = map[string]func(report string) string{
	"timeline": func(report string) string {
		return strings.Join(regexp.MustCompile(`(?m)^\d{4}-.*$`).FindAllString(report, -1), "\n")
	},
	"diff": func(report string) (self string) {
		for _, row := range regexp.MustCompile(`(?m)^ *(\d+\.\d\d) +(\d+\.\d\d) .* (\S+)$`).FindAllStringSubmatch(report, -1) {
			if row[1] != "0.00" || row[2] != "0.00" {
				self += strings.Join(row[1:], " ") + "\n"
			}
		}
		return self
	},
}

func TestStoreOfFirstReleaseReportsTheSame(t *testing.T) {
	reports, err := txtar.ParseFile("testdata/format1.txtar")
	if err != nil {
		t.Fatal(err)
	}
	s := harness.NewSession(t)
	s.Env = append(s.Env, "TZ=UTC")
	fixture := testenv.Source("store", "testdata", "format1")
	if err := os.CopyFS(s.Dir, os.DirFS(fixture)); err != nil {
		t.Fatal(err)
	}
	for _, report := range reports.Files {
		args := strings.Fields(strings.ReplaceAll(report.Name, "archive:", "archive:session/"))
		want := string(report.Data)
		if strings.HasPrefix(args[0], "-") {
			args = append(args, "--layout", "oprofile")
		}
		got := s.Report(args...)
		if figures := figuresOf[args[0]]; figures != nil {
			want, got = figures(want), figures(got)
		}
		if diff := cmp.Diff(rowsOf(want), rowsOf(got)); diff != "" {
			t.Errorf("oprof-report %s (-release +now):\n%s", report.Name, diff)
		}
	}
}
