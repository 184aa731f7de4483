package pprofui

import (
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/pprof/profile"
	"golang.org/x/sys/unix"

	"oprof/internal/testenv"
	"oprof/report/annotate"
	"oprof/report/query"
)

// render draws a page of a profile with one sample, on line 1 of a function.
func render(t *testing.T, page, function, file string, sourceDirs ...string) string {
	t.Helper()
	fn := &profile.Function{ID: 1, Name: function, Filename: file}
	mapping := &profile.Mapping{ID: 1, File: function, HasFunctions: true}
	loc := &profile.Location{ID: 1, Mapping: mapping, Line: []profile.Line{{Function: fn, Line: 1}}}
	sources := annotate.NewSources(new(query.Profile), annotate.Search{Dirs: sourceDirs, MaxSize: MaxSourceSize})
	pages, err := New(&profile.Profile{
		SampleType: []*profile.ValueType{{Type: "samples", Unit: "count"}},
		Sample:     []*profile.Sample{{Location: []*profile.Location{loc}, Value: []int64{1}}},
		Mapping:    []*profile.Mapping{mapping}, Location: []*profile.Location{loc}, Function: []*profile.Function{fn},
		Comments: []string{function},
	}, []string{function, function}, sources)
	if err != nil {
		t.Fatal(err)
	}
	w := httptest.NewRecorder()
	page, params, _ := strings.Cut(page, "?")
	pages.Serve(w, httptest.NewRequestWithContext(t.Context(), "GET", "/?"+params, nil), page)
	return w.Body.String()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string, mode, dirMode os.FileMode) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), dirMode))
	must(t, os.WriteFile(path, []byte(text), mode))
	must(t, os.Chmod(filepath.Dir(path), dirMode))
	must(t, os.Chmod(path, mode))
	return path
}

func TestMarkupStaysText(t *testing.T) {
	const markup = `"'></title><img src=x>`
	file := write(t, filepath.Join(testenv.PublicDir(t), `<img src=x>.c`), markup, 0o644, 0o755)
	for _, page := range []string{"flamegraph", "top", "peek", "source", "top?f=" + url.QueryEscape("("+markup), "source?f=" + url.QueryEscape("("+markup)} {
		if html := render(t, page, markup, file); strings.Contains(html, "<img") || !strings.Contains(html, "img src=x") {
			t.Errorf("%s:\n%s", page, html)
		}
	}
}

// The additions find their places by pprof's markup, which an upgrade may change.
func TestPagesAreDressed(t *testing.T) {
	html := render(t, "flamegraph", "f", "f.c")
	for _, want := range []string{pageCSS, pageJS, "colouredByFile(stackViewer)(", `<details class="oprof-notes">`} {
		if !strings.Contains(html, want) {
			t.Errorf("the page lacks %.60q", want)
		}
	}
}

func TestSourceShowsOnlyWhatIsPublicOrAllowed(t *testing.T) {
	const text = "the text of the file"
	root, temporary := testenv.PublicDir(t), t.TempDir()
	t.Setenv("TMPDIR", temporary)
	public := write(t, root+"/public.c", text, 0o644, 0o755)
	private := write(t, root+"/private.c", text, 0o600, 0o755)
	hidden := write(t, root+"/home/src/hidden.c", text, 0o644, 0o755)
	must(t, os.Chmod(root+"/home", 0o700))
	must(t, os.Symlink(private, root+"/home/src/escape.c"))
	must(t, os.Symlink(public, root+"/link.c"))
	must(t, unix.Mkfifo(root+"/pipe.c", 0o644))
	must(t, os.Chmod(root+"/pipe.c", 0o644))
	must(t, os.Truncate(write(t, root+"/huge.c", text, 0o644, 0o755), MaxSourceSize+1))
	t.Chdir(root + "/home/src")
	allowed := []string{root + "/home"}

	for _, c := range []struct {
		file string
		dirs []string
		want string
	}{
		{public, nil, text},
		{root + "/link.c", nil, text},
		{hidden, allowed, text},
		{"/built/elsewhere/src/hidden.c", allowed, text},
		{private, nil, "not every user may read it"},
		{hidden, nil, "not every user may read it"},
		{root + "/home/src/escape.c", allowed, "not every user may read it"},
		{root + "/home/../private.c", allowed, "not every user may read it"},
		{"../private.c", allowed, "not every user may read it"},
		{"hidden.c", nil, "not every user may read it"},
		{"/elsewhere/src/hidden.c", nil, "not on this machine"},
		{"/proc/self/cwd/hidden.c", nil, "not every user may read it"},
		{root + "/pipe.c", nil, "not a regular file"},
		{"/dev/zero", nil, "not a regular file"},
		{"/proc/self/status", nil, "not a regular file"},
		{root + "/huge.c", nil, "too large"},
	} {
		html := render(t, "source", "f", c.file, c.dirs...)
		if !strings.Contains(html, c.want) || strings.Contains(html, text) != (c.want == text) || strings.Contains(html, temporary) {
			_, body, _ := strings.Cut(html, `<div class="oprof-notes"`)
			t.Errorf("%s with %v: want %q in\n%.1500s", c.file, c.dirs, c.want, body)
		}
	}
	if left, _ := os.ReadDir(temporary); len(left) > 0 {
		t.Errorf("%v was left behind", left)
	}
}

func TestCallersOfOneFunction(t *testing.T) {
	if html := render(t, "peek?f=^other$|^busy$", "busy", "f.c"); !strings.Contains(html, "| busy f.c:1") {
		t.Error(html[max(0, len(html)-500):])
	}
}

func TestNeedsNoHome(t *testing.T) {
	t.Setenv("HOME", "")
	if html := render(t, "top", "busy", "f.c"); !strings.Contains(html, "busy") {
		t.Error(html)
	}
}
