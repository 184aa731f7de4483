package harness

import (
	"bufio"
	"net/url"
	"os"
	"strings"
	"testing"

	"oprof/internal/testenv"
)

// HostileFunction is how the name of the hostile function of [Phases] is shown.
const HostileFunction = `</script><img src=x onerror=pwned=1>\x1b]2;pwned\a`

// Phases builds test/workloads/viewing/phases.c as a program with the given name.
func Phases(t testing.TB, name string, flags ...string) string {
	t.Helper()
	return testenv.Compile(t, "gcc", name, append(flags, "-O1", testenv.Source("test", "workloads", "viewing", "phases.c"))...)
}

// Serve runs "oprof-report serve" until the test ends, and returns the address
// that it prints.
func (s *Session) Serve(args ...string) *url.URL {
	s.t.Helper()
	read, write, err := os.Pipe()
	if err != nil {
		s.t.Fatal(err)
	}
	defer read.Close()
	cmd := s.Command("oprof-report", append([]string{"serve"}, args...)...)
	cmd.Stdout = write
	server := Start(s.t, cmd)
	write.Close()
	line, err := bufio.NewReader(read).ReadString('\n')
	if err != nil {
		s.t.Fatalf("serve printed no address: %+v", server.Result())
	}
	address, err := url.Parse(strings.TrimSpace(line))
	if err != nil {
		s.t.Fatal(err)
	}
	return address
}
