package e2e

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

// topTerminal is an 80 by 24 terminal in a tmux server of its own.
type topTerminal struct {
	t            *testing.T
	tmux, socket string
}

func (term topTerminal) run(args ...string) string {
	term.t.Helper()
	return harness.Must(term.t, exec.Command(term.tmux, append([]string{"-u", "-f", "/dev/null", "-S", term.socket}, args...)...)).Stdout
}

func (term topTerminal) screen() string { return term.run("capture-pane", "-p") }

// press types keys, and waits for a screen that matches pattern and not unwanted.
func (term topTerminal) press(keys, pattern, unwanted string) string {
	term.t.Helper()
	if keys != "" {
		term.run(append([]string{"send-keys"}, strings.Fields(keys)...)...)
	}
	for deadline := time.Now().Add(harness.Patience); ; time.Sleep(50 * time.Millisecond) {
		screen := term.screen()
		if regexp.MustCompile("(?s)"+pattern).MatchString(screen) && (unwanted == "" || !strings.Contains(screen, unwanted)) {
			return screen
		}
		if time.Now().After(deadline) {
			term.t.Fatalf("after %q, want %s and no %q on\n%s", keys, pattern, unwanted, screen)
		}
	}
}

func TestTop(t *testing.T) {
	t.Parallel()
	s := harness.NewSession(t)
	s.Try("oprof", "top").Fails(t, 1, "no daemon", "oprof start")
	program, hostile := harness.Phases(t, "phases"), harness.Phases(t, "x\x1b]2;pwned\a")
	s.Start("-e", "cpu-clock", "-F", "499", "--count", "context-switches", "--image", program+","+hostile)
	harness.Start(t, s.Command(program, "spike", "60000", "2000"))
	harness.Start(t, s.Command(program, "steady", "60000", "10000"))
	harness.Start(t, s.Command(hostile, "hostile", "60000", "10000"))

	t.Run("snapshot", func(t *testing.T) {
		var out string
		harness.Eventually(t, "a snapshot has the hostile function", func() bool {
			out = s.Oprof("top")
			return strings.Contains(out, harness.HostileFunction)
		})
		harness.Contains(t, out, "spike_work", "phases", `x\x1b]2;pwned\a`, "CPUs    0 [", "context-switches", " lost")
		if strings.ContainsAny(out, "\x1b\a") {
			t.Errorf("control characters in %q", out)
		}
	})

	term := topTerminal{t, testenv.NeedTool(t, "tmux"), filepath.Join(s.Work, "tmux")}
	term.run("new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", `"$0" top -d 300ms --session-dir "$1"; echo "exit $?"; sleep 600`, harness.Bin("oprof"), s.Dir)
	defer term.run("kill-server")

	term.press("", `^oprof top .*\nCPUs .*%.*\nEvents +cpu-clock .*context-switches \d.* lost.*PROGRAM[^\n]*\n[^\n]* phases .*FUNCTION[^\n]*\n[^\n]* spike_work .*\nq quit[^\n]*\n$`, "")
	term.press("/ i m g Enter", regexp.QuoteMeta(`x\x1b]2;pwned\a`)+".*</script><img src=x onerror=pwned=1>", "spike_work")
	if title := term.run("display-message", "-p", "#{pane_title}"); strings.Contains(title, "pwned") {
		t.Error("a name set the terminal's title")
	}
	term.press("Escape", "spike_work", "")
	term.press("/ S P I K E Enter Enter", `CALLERS of spike_work [^\n]*\n[^\n]* handle_request `, "steady_work")
	term.press("Enter", `CALLERS of spike_work < handle_request [^\n]*\n[^\n]* main `, "")
	term.press("Left Left Left s", `TOTAL▾ +FUNCTION[^\n]*\n +0\.0% .* main .* spike_work `, "")
	term.press("s", "FUNCTION▾", "")
	term.press("s Tab Enter", `FUNCTION in phases .*spike_work`, "img")

	frozen := term.press("p", "PAUSED.*q quit", "")
	time.Sleep(1200 * time.Millisecond)
	if now := term.screen(); now != frozen {
		t.Errorf("paused, the screen went from\n%s\nto\n%s", frozen, now)
	}
	s.Oprof("shutdown")
	term.press("p", "no daemon is running", "PAUSED")
	term.press("q", "exit 0", "oprof top")
}
