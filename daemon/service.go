package daemon

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// serviceDir is the directory of oprofd.service, unless the unit names another.
const serviceDir = "/var/lib/oprof"

// errServiceStarting is why no daemon is launched where systemd is about to run
// its own: that one has a sandbox, and could not get the directory.
var errServiceStarting = errors.New("systemd is restarting oprofd.service, which has not come up; " +
	"see 'journalctl -u oprofd', or run 'systemctl stop oprofd' to do without the service")

// serviceIsStarting reports whether systemd is starting or restarting a daemon in dir.
func serviceIsStarting(dir string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, "systemctl", "show", "--property=ActiveState,ExecStart,Environment",
		"oprofd.service").Output()
	if err != nil {
		return false // there is no systemd
	}
	words := strings.Fields(strings.ReplaceAll(string(out), "=", " "))
	after := func(word, otherwise string) string {
		if i := slices.Index(words, word); i >= 0 && i+1 < len(words) {
			return words[i+1]
		}
		return otherwise
	}
	// A unit that waits out its RestartSec is "activating".
	if state := after("ActiveState", ""); state != "activating" && state != "deactivating" {
		return false
	}
	served := after("--session-dir", after("OPROF_SESSION_DIR", serviceDir))
	ours, err1 := os.Stat(dir)
	theirs, err2 := os.Stat(served)
	return err1 == nil && err2 == nil && os.SameFile(ours, theirs)
}
