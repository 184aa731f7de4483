package query

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"oprof/internal/sample"
	"oprof/internal/testenv/property"
)

func mustSelect(t rapid.TB, words ...string) Selection {
	t.Helper()
	sel, err := ParseSelection(words, "", "", now)
	if err != nil {
		t.Fatal(err)
	}
	return sel
}

func TestSelectorsMatchTasks(t *testing.T) {
	task := sample.Task{PID: 40, TID: 41, Comm: "io, fast", Exe: "/opt/app/bin/server", Cgroup: "/system.slice/app.service/workers", Container: "3f2a9c0d"}
	for want, words := range map[bool][]string{
		true: {
			"tgid:40", "TGID:39,40", "pid:30-50", "tid:41", "tid:all", `comm:io\, fast`, "comm:io*", "comm:x, io*", "exe:server", "exe:/opt/*/server",
			"cgroup:/", "cgroup:/system.slice/", "cgroup:system.slice/app.service", "cgroup:/sys/fs/cgroup/system.slice", "cgroup:app.service", "cgroup:*workers",
			"container:3F2A", "container:containerd://3f2a9c0d", "image-exclude:client",
		},
		false: {"tgid:41", "tid:40", "comm:io", "exe:serve", "exe:/bin/server", "cgroup:/system", "cgroup:/user.slice", "container:2a9c", "image-exclude:server"},
	} {
		for _, word := range words {
			if sel := mustSelect(t, word); sel.matchTask(&task) != want {
				t.Errorf("%s: want %v", word, want)
			}
		}
	}
}

func TestPathsAreResolvedAsTheKernelReportsThem(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	program := filepath.Join(dir, "python3.11")
	if err := os.WriteFile(program, nil, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(program, filepath.Join(dir, "python3")); err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	t.Setenv("PATH", dir)
	for _, word := range []string{"./python3", "python3", "./python3.11", "python3.*", dir + "//python3"} {
		if !MatchPath(mustSelect(t, word).Images, program) {
			t.Errorf("%s does not select %s", word, program)
		}
	}
	if kernel := mustSelect(t, "[kernel]").Images; MatchPath(kernel, "/bin/k") || !MatchPath(kernel, sample.KernelPath) {
		t.Error("[kernel] was taken for a set of letters")
	}
}

func TestBadSelectorsNameTheCause(t *testing.T) {
	for word, want := range map[string]string{
		"sesion:a": "did you mean session:", "colour:red": "the tags are archive, build, cgroup", "cpu:": "no value", "cpu:,": "no value", "": "no value",
		"cpu:3-1": "not a number", "tid:x": "not a number", "count:-1": "not a number", "cpu:0-2000000000": "more than 65536", "since:soon": "not a time",
	} {
		if _, err := ParseSelection([]string{word}, "", "", now); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", word, err, want)
		}
	}
}

func TestSelectorSelectsExactlyItsValue(t *testing.T) {
	check := func(t rapid.TB, value, other string) {
		sel := mustSelect(t, Selector("comm", value))
		if !sel.matchTask(&sample.Task{Comm: value}) || other != value && sel.matchTask(&sample.Task{Comm: other}) {
			t.Fatalf("%q does not tell %q from %q", Selector("comm", value), value, other)
		}
	}
	check(t, "[a]*", "a")
	check(t, "\n*", "name")
	name := rapid.StringOfN(rapid.SampledFrom([]rune("an, *?[]\n\x1b")), 1, 6, -1)
	property.Check(t, func(t *rapid.T) { check(t, name.Draw(t, "value"), name.Draw(t, "other")) })
}

func FuzzParseSelection(f *testing.F) {
	f.Add("cpu:0-3,all", "15m", "03:12")
	f.Add(`comm:a\,[b*`, "2026-12-25T03:12:00Z", "@1798168320")
	f.Add("cgroup:/a/../b", "yesterday 3pm", "1w2d")
	f.Fuzz(func(t *testing.T, word, since, until string) {
		sel, err := ParseSelection([]string{word}, since, until, now)
		if err != nil {
			return
		}
		if !sel.Since.IsZero() && !sel.Until.IsZero() && !sel.Until.After(sel.Since) {
			t.Errorf("accepted the empty window from %v to %v", sel.Since, sel.Until)
		}
		sel.matchTask(&sample.Task{Comm: word, Exe: since, Cgroup: until, Container: word})
	})
}
