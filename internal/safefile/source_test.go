package safefile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"oprof/internal/testenv"
)

func TestSourceRightsByOwner(t *testing.T) {
	testenv.NeedRoot(t)
	for _, c := range []struct {
		dirMode, fileMode fs.FileMode
		filesOwner, owner int
		allowed           bool
	}{
		{0o755, 0o644, 0, Anyone, true},
		{0o700, 0o644, 0, Anyone, false},
		{0o700, 0o644, 0, 0, true},
		{0o755, 0o600, 0, 0, false},
		{0o700, 0o644, 0, otherUser, false},
		{0o755, 0o640, 0, otherUser, false},
		{0o700, 0o600, otherUser, otherUser, true},
		{0o700, 0o600, otherUser, otherUser + 1, false},
		{0o700, 0o600, otherUser, Anyone, false},
	} {
		dir := testenv.PublicDir(t)
		path := filepath.Join(dir, "a.c")
		err := errors.Join(os.WriteFile(path, []byte("text"), 0o600), os.Chmod(path, c.fileMode), os.Chmod(dir, c.dirMode),
			os.Chown(path, c.filesOwner, 0), os.Chown(dir, c.filesOwner, 0))
		if err != nil {
			t.Fatal(err)
		}
		f, err := OpenSource(path, nil, c.owner)
		f.Close()
		if (err == nil) != c.allowed || err != nil && !errors.Is(err, ErrPrivate) {
			t.Errorf("%+v gives %v", c, err)
		}
	}
}
