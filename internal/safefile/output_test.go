package safefile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"oprof/internal/testenv"
)

const otherUser = 12345

func TestOutputIsSharedOnlyWithTheOriginalsGroup(t *testing.T) {
	for original, want := range map[fs.FileMode]fs.FileMode{0o600: 0o600, 0o640: 0o640, 0o750: 0o640, 0o644: 0o600} {
		dir := t.TempDir()
		store, path := filepath.Join(dir, "store"), filepath.Join(dir, "out")
		if err := errors.Join(os.WriteFile(store, nil, 0o600), os.Chmod(store, original)); err != nil {
			t.Fatal(err)
		}
		out, err := CreateOutput(path)
		if err != nil {
			t.Fatal(err)
		}
		out.ShareLike(store)
		if err := errors.Join(out.Commit(), out.Close()); err != nil {
			t.Fatal(err)
		}
		info, err := os.Stat(path)
		if err != nil {
			t.Fatal(err)
		}
		if info.Mode() != want {
			t.Errorf("from a store of mode %v came %v, want %v", original, info.Mode(), want)
		}
	}
}

func TestOutputRefusesWhatAnotherUserPlanted(t *testing.T) {
	testenv.NeedRoot(t)
	t.Setenv("SUDO_UID", "")
	dir := t.TempDir()
	pipe, link := filepath.Join(dir, "pipe"), filepath.Join(dir, "link")
	err := errors.Join(syscall.Mkfifo(pipe, 0o666), os.Chown(pipe, otherUser, otherUser),
		os.Symlink(t.TempDir(), link), os.Lchown(link, otherUser, otherUser))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := CreateOutput(pipe); err == nil || !strings.Contains(err.Error(), "another user's pipe") {
		t.Errorf("a pipe gives %v", err)
	}
	if _, err := CreateOutputIn(link+"/", "a/b"); err == nil || !strings.Contains(err.Error(), "another user's link") {
		t.Errorf("a link gives %v", err)
	}
	own, toTheirs := filepath.Join(dir, "own"), filepath.Join(dir, "to-theirs")
	if err := errors.Join(os.Symlink(".", own), os.Symlink("link", toTheirs)); err != nil {
		t.Fatal(err)
	}
	for folder, refused := range map[string]bool{link: true, toTheirs: true, own: false, "/proc/self/root" + own: false} {
		_, inErr := CreateOutputIn(folder+"/new", "a")
		for _, err := range []error{CheckOutput(folder + "/out"), inErr} {
			if (err != nil) != refused || refused && !strings.Contains(err.Error(), "another user's link") {
				t.Errorf("%s on the way gives %v", folder, err)
			}
		}
	}
}
