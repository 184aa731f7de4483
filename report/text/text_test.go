package text

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"

	"oprof/internal/sample"
	"oprof/report/internal/storetest"
	"oprof/report/query"
)

var shop = sample.Task{PID: 1, Exe: "/srv/shop"}

// service has a caller with no samples of its own, which spreads so many over 200
// callees that the change in each is noise.
func service(t *testing.T, validating uint64) *query.Profile {
	r := storetest.NewRecording()
	r.Second(0)
	for i := range 200 {
		r.Add(validating, shop, fmt.Sprintf("main;serve;validate;rule%d", i))
		r.Add(40, shop, fmt.Sprintf("main;serve;price;ns::Table<%s>::row%d(int)", strings.Repeat("int, ", 50), i))
	}
	return r.Profile(t)
}

func printed(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var text strings.Builder
	if err := write(&text); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func wantLines(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("no line matches %q in:\n%s", pattern, text)
		}
	}
}

func wantToFit(t *testing.T, text string, screen Screen) {
	t.Helper()
	lines := strings.Split(text, "\n")
	for _, line := range lines {
		if len(lines) > screen.Rows || ansi.StringWidth(line) > screen.Columns {
			t.Fatalf("%+v cannot hold:\n%s", screen, text)
		}
	}
}

var terminal = Options{Screen: Screen{Rows: 24, Columns: 80}, ByTotal: true}

func TestDiffShowsACallerWhoseTimeIsAllInCallees(t *testing.T) {
	before, after := service(t, 16), service(t, 22)
	text := printed(t, func(w io.Writer) error { return Diff(w, before, after, nil, query.ByTotal, terminal) })
	wantLines(t, text, `function\n.* \+3[78]% .* validate$`, `^and 401 rows within noise`)
	wantToFit(t, text, terminal.Screen)

	text = printed(t, func(w io.Writer) error { return Diff(w, before, after, nil, query.ByShare, Options{}) })
	wantLines(t, text, `^ *0.00 +0.00 +0.00 +28.57 +35.48 +\+6.91 .* validate$`, `~ .* rule7$`)

	text = printed(t, func(w io.Writer) error { return Diff(w, before, before, nil, query.ByShare, terminal) })
	wantLines(t, text, `^No share changed`)
}

func TestATerminalGetsAScreenfulAndAPipeEverything(t *testing.T) {
	p := service(t, 16)
	text := printed(t, func(w io.Writer) error { return Functions(w, p, nil, NoDetail, terminal) })
	wantLines(t, text, ` ns::Table::row0$`, `^and 387 more functions`)
	wantToFit(t, text, terminal.Screen)

	whole := terminal
	whole.Names = FullNames
	text = printed(t, func(w io.Writer) error { return Functions(w, p, nil, NoDetail, whole) })
	wantLines(t, text, `ns::Table<.*….*>::row0\(int\)$`)
	wantToFit(t, text, terminal.Screen)

	text = printed(t, func(w io.Writer) error { return Functions(w, p, nil, NoDetail, Options{NoHeader: true}) })
	if rows := strings.Count(text, "\n"); rows != 404 {
		t.Errorf("a pipe got %d of 404 rows", rows)
	}
}

func TestDeepBranchesLeaveRoomOnATerminal(t *testing.T) {
	r := storetest.NewRecording()
	r.Second(0)
	framework := "main"
	for i := range 100 {
		framework += fmt.Sprint(";filter", i)
	}
	for depth := range 60 {
		r.Add(10, shop, framework+strings.Repeat(";parse", 1+depth))
	}
	r.Add(50, shop, framework+";render")
	p := r.Profile(t)
	text := printed(t, func(w io.Writer) error { return Tree(w, p, nil, false, terminal) })
	wantLines(t, text, `… 97 calls$`, ` parse$`, ` render$`)
	wantToFit(t, text, terminal.Screen)

	text = printed(t, func(w io.Writer) error { return Tree(w, p, nil, false, Options{}) })
	wantLines(t, text, ` \[101\] render$`, ` \[160\] parse$`)
}
