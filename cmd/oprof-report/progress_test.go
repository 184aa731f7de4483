package main

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"oprof/internal/testenv"
)

func openTerminal(t *testing.T) (screen, terminal *os.File) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		testenv.Missing(t, "no pseudo-terminal: %v", err)
	}
	t.Cleanup(func() { screen.Close() })
	if err := unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		t.Fatal(err)
	}
	n, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	if err != nil {
		t.Fatal(err)
	}
	if terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		testenv.Missing(t, "no pseudo-terminal: %v", err)
	}
	t.Cleanup(func() { terminal.Close() })
	return screen, terminal
}

func TestProgressShowsOnATerminalAndIsErased(t *testing.T) {
	t.Setenv("TERM", "xterm")
	screen, terminal := openTerminal(t)
	p := showProgress(terminal)
	p.naming("/opt/big\x1b[2J", 1, 7)
	defer time.AfterFunc(time.Minute, func() { terminal.Close() }).Stop() // ends a read that nothing answers
	shown := bufio.NewReader(screen)
	if line, _ := shown.ReadString('f'); !strings.HasSuffix(line, `naming addresses in big\x1b[2J, 1 of`) {
		t.Errorf("the terminal shows %q", line)
	}
	p.stop()
	fmt.Fprint(terminal, "result!")
	if rest, _ := shown.ReadString('!'); !strings.HasSuffix(rest, eraseLine+"result!") {
		t.Errorf("the result follows as %q", rest)
	}
}

func TestProgressStaysOutOfFiles(t *testing.T) {
	file, err := os.CreateTemp(t.TempDir(), "stderr")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	p := showProgress(file)
	p.draw()
	p.stop()
	if text, _ := os.ReadFile(file.Name()); len(text) > 0 {
		t.Errorf("wrote %q", text)
	}
}
