package launch

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"oprof/internal/testenv"
)

func init() {
	if IsHolder(os.Args) {
		os.Exit(RunHolder(os.Args))
	}
}

func TestOnlyAReleasedCommandRuns(t *testing.T) {
	sh, mark := testenv.NeedTool(t, "sh"), filepath.Join(t.TempDir(), "ran")
	hold := func() *Command {
		c, err := Hold([]string{sh, "-c", `: > "$0"; exit 7`, mark})
		if err != nil {
			t.Fatal(err)
		}
		return c
	}
	hold().Abandon()
	if _, err := os.Stat(mark); err == nil {
		t.Error("an abandoned command ran")
	}
	c := hold()
	if err := c.Release(); err != nil {
		t.Fatal(err)
	}
	code := c.ExitCode()
	if _, err := os.Stat(mark); code != 7 || err != nil {
		t.Errorf("exit code %d, %v", code, err)
	}
}

func TestExited(t *testing.T) {
	c, err := Hold([]string{testenv.NeedTool(t, "sleep"), "1000"})
	if err != nil {
		t.Fatal(err)
	}
	if err := c.Release(); err != nil {
		t.Fatal(err)
	}
	exited, err := Exited(t.Context(), c.PID())
	c.Forward(unix.SIGTERM)
	if err != nil {
		t.Fatal(err)
	}
	<-exited
	if code := c.ExitCode(); code != 128+int(unix.SIGTERM) {
		t.Errorf("exit code %d", code)
	}
	if _, err := Exited(t.Context(), c.PID()); err == nil {
		t.Error("a process that has ended can be watched")
	}
}
