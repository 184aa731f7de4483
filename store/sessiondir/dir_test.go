package sessiondir

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"oprof/internal/testenv"
)

// Each script prepares a directory of root's, in which "d" is then opened. User
// 65534 stands for any other.
func TestWhoseDirectory(t *testing.T) {
	testenv.NeedRoot(t)
	const store = "touch d/writer.lock; "
	for _, c := range []struct {
		script, path  string
		open, setting string // a phrase of the error, or "" for none
	}{
		{script: ""},
		{script: "", path: "a/b/d"},
		{script: "mkdir -p d/lost+found; touch d/settings.conf"},
		{script: "mkdir d; " + store + "touch d/notes"},
		{script: "mkdir -p d/sessions/night; touch d/notes d/sessions/night/1798208587-1798208587-1.db"},
		{script: "mkdir e; ln -s e d; touch e/settings.conf"},
		{script: "chmod 1777 .; mkdir e; ln -s $PWD/e d; touch e/settings.conf"},
		{script: "chown 65534 ."},
		{script: "mkdir -m 775 d"}, // root's own group

		{script: "mkdir -p d/images; touch d/images/logo", open: "is no oprof store"},
		{script: "mkdir -p d/sessions/alice; touch d/sessions/alice/1.db", open: "is no oprof store"},
		{script: "mkdir d; chown 65534 d", open: "belongs to user"},
		{script: "mkdir -m 777 d", open: "other users can write"},
		{script: "mkdir -m 1777 d", open: "other users can write"},
		{script: "mkdir -m 770 d; chgrp 65534 d", open: "other users can write"},
		{script: "mkdir -p d/sessions; " + store + "chown 65534 d/sessions", open: "belongs to user"},
		{script: "mkdir e; ln -s e d; chown 65534 .", open: "not followed"},
		{script: "mkdir e; ln -s e a; chown 65534 .", path: "a/d", open: "not followed"},
		{script: "chmod 1777 .; mkdir e; ln -s e d; chown -h 65534 d", open: "not followed"},
		{script: "ln -s d d", open: "too many levels"},
		{script: "ln -s unmounted d", open: "no such file"},
		{script: "mkfifo d", open: "not a directory"},

		{script: "mkdir d; touch d/settings.conf; chown 65534 .", setting: "belongs to user"},
		{script: "mkdir -p a/d; touch a/d/settings.conf; chmod 777 .", path: "a/d", setting: "other users can write"},
		{script: "mkdir d; touch d/settings.conf; chown 65534 d/settings.conf", setting: "belongs to user"},
		{script: "mkdir d; touch d/settings.conf; chmod 666 d/settings.conf", setting: "other users can write"},
		{script: "mkdir d; mkfifo d/settings.conf", setting: "not a regular file"},
		{script: "mkdir d; touch x; ln -s ../x d/settings.conf", setting: "settings.conf"},
	} {
		for _, relative := range []bool{false, true} {
			t.Run(fmt.Sprint(c.script, " ", relative), func(t *testing.T) {
				base := testenv.PublicDir(t)
				t.Chdir(base)
				testenv.Output(t, exec.Command("sh", "-ec", c.script))
				path := c.path
				if path == "" {
					path = "d"
				}
				if !relative {
					path = filepath.Join(base, path)
				}
				dir, err := Create(path)
				wantError(t, err, c.open)
				if err != nil {
					return
				}
				defer dir.Close()
				f, err := dir.OpenSettings()
				f.Close()
				if c.setting != "" || !errors.Is(err, os.ErrNotExist) {
					wantError(t, err, c.setting)
				}
			})
		}
	}
}

func wantError(t *testing.T, err error, phrase string) {
	t.Helper()
	if (err == nil) != (phrase == "") || !strings.Contains(fmt.Sprint(err), phrase) {
		t.Errorf("got %v, want %q", err, phrase)
	}
}

func TestReachFollowsOnlyTheOwnersLinks(t *testing.T) {
	testenv.NeedRoot(t)
	t.Chdir(testenv.PublicDir(t))
	script := "mkdir home theirs roots; chown 65534 home theirs; ln -s ../theirs home/a; ln -s ../roots home/b"
	testenv.Output(t, exec.Command("sh", "-ec", script))
	for path, phrase := range map[string]string{"home/a": "", "home/b": "not followed", "/proc/self/cwd/roots": ""} {
		dir, err := Reach(path)
		dir.Close()
		wantError(t, err, phrase)
	}
}
