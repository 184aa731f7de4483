package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

func reportMust(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestSourcesAreThoseThatTheBinarysOwnerCouldRead(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.NeedTool(t, "objdump")
	s := harness.NewSession(t)
	dir := testenv.PublicDir(t)
	write := func(name, text string, mode fs.FileMode, owner int) string {
		path := filepath.Join(dir, name)
		reportMust(t, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), mode))
		reportMust(t, os.Chmod(path, mode), os.Chown(path, owner, owner))
		return path
	}
	const secret = "root's secret"
	rootOnly := write("root-only", secret, 0o600, 0)
	inRootsHome := write("root/notes", secret, 0o644, 0)
	own := write("home/own.c", "the owner own text", 0o600, harness.Nobody)
	public := write("public.c", "a public text", 0o644, 0)
	link := filepath.Join(dir, "home", "link.c")
	reportMust(t, os.Chown(filepath.Dir(own), harness.Nobody, harness.Nobody), os.Symlink(rootOnly, link))

	// Each function is all on line 1 of a file of its choice.
	var code, calls string
	for i, path := range []string{rootOnly, inRootsHome, link, dir + "/home/../root-only", own, public} {
		code += fmt.Sprintf("#line 1 %q\nvoid f%d(void) { for (volatile int i = 0; i < 30000000; i++); }\n", path, i)
		calls += fmt.Sprintf("f%d();", i)
	}
	program := filepath.Join(dir, "program")
	const buildID = "-Wl,--build-id=0x0123456789abcdef0123456789abcdef"
	testenv.CompileTo(t, "cc", program, "-g", buildID, write("program.c", code+"int main() {"+calls+"}", 0o644, 0))
	reportMust(t, os.Chown(program, harness.Nobody, harness.Nobody))
	s.Oprof("record", "-e", "cpu-clock", "--", program)

	served := func() string {
		server := serveWithToken(t, s)
		_, index := serveGet(t, server, "")
		base := regexp.MustCompile(`<base href="\./([^"]*)"`).FindStringSubmatch(index)
		if base == nil {
			t.Fatalf("the page begins %.400s", index)
		}
		var all string
		for i := range 6 {
			_, view := serveGet(t, server, fmt.Sprintf("%sprofile?view=source&function=f%d", base[1], i))
			all += view
		}
		return all
	}
	saved := func() (all string) {
		out := filepath.Join(t.TempDir(), "out")
		s.Report("annotate", "-s", "-o", out)
		reportMust(t, filepath.WalkDir(out, func(path string, entry fs.DirEntry, err error) error {
			info, statErr := os.Lstat(path)
			if statErr == nil && info.Mode()&0o077 != 0 {
				t.Errorf("%s has the mode %v", path, info.Mode())
			}
			text, _ := os.ReadFile(path) // nothing, for a folder
			all += string(text)
			return errors.Join(err, statErr)
		}))
		return all
	}
	checkAge := func(want bool) {
		for output, text := range map[string]string{
			"annotate -s":  s.Must("oprof-report", "annotate", "-s").Stderr,
			"annotate -as": s.Must("oprof-report", "annotate", "-as").Stderr,
			"serve":        served(),
		} {
			if strings.Contains(text, "public.c is newer than the binary") != want {
				t.Errorf("%s: want a warning of the changed source: %v", output, want)
			}
		}
	}
	checkAge(false)
	reportMust(t, os.Chtimes(public, time.Time{}, time.Now()))
	checkAge(true)

	check := func(when string, want ...string) {
		for output, text := range map[string]string{
			"annotate -s":    s.Report("annotate", "-s"),
			"annotate -s -d": s.Report("annotate", "-s", "-d", s.Work),
			"annotate -as":   s.Report("annotate", "-as", "-x"),
			"annotate -s -o": saved(),
			"serve":          served(),
		} {
			if strings.Contains(text, secret) {
				t.Errorf("%s, %s shows a file of root's", when, output)
			}
			for _, phrase := range want {
				if !strings.Contains(text, phrase) {
					t.Errorf("%s, %s lacks %q", when, output, phrase)
				}
			}
		}
	}
	check("with the user's binary in place", "a public text", "the owner own text")
	harness.Contains(t, s.Must("oprof-report", "annotate", "-s").Stderr,
		"root-only", "not every user may read it", "--search-dirs")
	harness.Contains(t, s.Report("annotate", "-s", "-d", filepath.Dir(inRootsHome)), secret)

	// The user copied the build ID and symbols of a program of root's, and now links to that.
	roots := filepath.Join(dir, "roots")
	innocent := regexp.MustCompile(`#line .*\n`).ReplaceAllString(code, "")
	testenv.CompileTo(t, "cc", roots, "-g", buildID, write("program.c", innocent+"int main() {"+calls+"}", 0o644, 0))
	reportMust(t, os.Remove(program), os.Symlink(roots, program))
	check("with a link in its place", "a public text")
}

func TestOutputFilesReplaceTheNameAndStayPrivate(t *testing.T) {
	s := harness.NewSession(t)
	kitchen, source := reportKitchen(t, "kitchen", "-O1")
	s.Oprof("record", "-e", "cpu-clock", "--", kitchen, "50", "50")
	target := filepath.Join(s.Work, "target")
	commands := map[string][]string{
		"text": {"-l"}, "pprof": {"pprof"}, "folded": {"folded"},
		"diff": {"diff", "{", "}", "{", "}"}, "archive": {"archive"},
	}
	checkReplaced := func(t *testing.T, path string) {
		t.Helper()
		info, err := os.Lstat(path)
		reportMust(t, err)
		if text, _ := os.ReadFile(target); info.Mode() != 0o600 || info.Size() == 0 || len(text) > 0 {
			t.Errorf("%s has the mode %v and %d bytes, and the link's target %d", path, info.Mode(), info.Size(), len(text))
		}
	}
	plants := map[string]func(string, string) error{"symbolic": os.Symlink, "hard": os.Link}
	for name, command := range commands {
		t.Run(name, func(t *testing.T) {
			for kind, plant := range plants {
				path := filepath.Join(s.Work, name+"-"+kind)
				reportMust(t, os.WriteFile(target, nil, 0o666), os.Chmod(target, 0o666), plant(target, path))
				s.Report(append(command, "-o", path)...)
				checkReplaced(t, path)
			}
			if s.Report(append(command, "-o", "/dev/fd/1")...) == "" {
				t.Error("nothing came through /dev/fd/1")
			}
			pipe := filepath.Join(s.Work, name+"-pipe")
			reportMust(t, syscall.Mkfifo(pipe, 0o600))
			reader := harness.Start(t, s.Command(testenv.NeedTool(t, "cat"), pipe))
			s.Report(append(command, "-o", pipe)...)
			if reader.Result().Stdout == "" {
				t.Error("nothing came through a named pipe")
			}
		})
	}

	t.Run("annotate", func(t *testing.T) {
		path := filepath.Join(s.Work, "out", source)
		reportMust(t, os.WriteFile(target, nil, 0o666), os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(target, path))
		s.Report("annotate", "-s", "-o", "out")
		checkReplaced(t, path)

		elsewhere := t.TempDir()
		reportMust(t, os.RemoveAll(filepath.Dir(path)), os.Symlink(elsewhere, filepath.Dir(path)))
		s.Try("oprof-report", "annotate", "-s", "-o", "out").Fails(t, 1, "cannot write")
		if written, _ := os.ReadDir(elsewhere); len(written) > 0 {
			t.Errorf("%v was written outside the output directory", written)
		}
	})

	t.Run("standard output is appended to", func(t *testing.T) {
		s.Must(testenv.NeedTool(t, "sh"), "-c",
			`echo first > log; "$0" folded -o /dev/stdout >> log`, harness.Bin("oprof-report"))
		text, err := os.ReadFile(filepath.Join(s.Work, "log"))
		reportMust(t, err)
		harness.Contains(t, string(text), "first\n", ";boil ")
	})
}
