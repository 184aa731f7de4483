package e2e

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"oprof/test/harness"
)

// The daemon dies just after it has acknowledged the samples of a binary that is
// gone, and that takes long to copy or has no room in the cache.
func TestAcknowledgedNamesOutliveTheDaemon(t *testing.T) {
	for name, c := range map[string]struct {
		cacheSize, session string
		command            []string
	}{
		"dump":         {"1GiB", "current", []string{"dump"}},
		"save no room": {"32MiB", "kept", []string{"save", "kept"}},
	} {
		t.Run(name, func(t *testing.T) {
			program := processesProgram(t, "large")
			if err := os.Truncate(program, 200<<20); err != nil {
				t.Fatal(err)
			}
			s := processesSession(t, "--image", program, "--image-cache-size", c.cacheSize)
			daemon := s.Status().PID
			_, finish := processesAwait(t, s.Command(program, "await", "300"))
			if err := os.Remove(program); err != nil {
				t.Fatal(err)
			}
			finish()
			s.Oprof(c.command...)
			if err := unix.Kill(daemon, unix.SIGKILL); err != nil {
				t.Fatal(err)
			}
			harness.Eventually(t, "the daemon has gone", func() bool { return controlGone(daemon) })
			processesExpect(t, s.Pprof("session:"+c.session), program, "large_work", 300)
		})
	}
}
