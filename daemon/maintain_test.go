package daemon

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"oprof/internal/testenv"
)

// The children here are scripts that die as the real one would.
func TestMaintainerOutlivesItsChild(t *testing.T) {
	const naming = `echo '{"Key":"abc","Path":"/bin/huge"}'; `
	for _, c := range []struct {
		name, script string
		runs         int
		failure      string
	}{
		{"DWARF is too much", `grep -q abc && exit; ` + naming + `kill -9 $$`, 2, ""},
		{"every attempt dies", naming + `printf 'fatal error: out of memory\ngoroutine 1' >&2; exit 2`, maxAttempts, "exit status 2 fatal error: out of memory"},
		{"no image is to blame", naming + `echo '{}'; kill -9 $$`, 1, "killed"},
		{"the store fails", `echo '{"Failure":"no space left"}'; exit 1`, 1, "no space left"},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := newMaintainer(t.TempDir(), slog.New(slog.DiscardHandler))
			m.program = filepath.Join(m.dir, "child")
			script := "#!" + testenv.NeedTool(t, "sh") + "\necho >> \"$1/runs\"\n" + c.script
			if err := os.WriteFile(m.program, []byte(script), 0o700); err != nil {
				t.Fatal(err)
			}
			m.finish(config{})
			runs, _ := os.ReadFile(filepath.Join(m.dir, "runs"))
			if err := m.failure(); len(runs) != c.runs || (err == nil) != (c.failure == "") || err != nil && !strings.HasSuffix(err.Error(), c.failure) {
				t.Errorf("%d runs ended in %v; want %d and %q", len(runs), err, c.runs, c.failure)
			}
		})
	}
}
