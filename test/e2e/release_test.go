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
		if diff := cmp.Diff(rowsOf(string(report.Data)), rowsOf(s.Report(args...))); diff != "" {
			t.Errorf("oprof-report %s (-release +now):\n%s", report.Name, diff)
		}
	}
}
