package machine

import (
	"io"
	"os"
	"strconv"
	"strings"

	"oprof/internal/safefile"
)

const (
	// maxArguments bounds a stored command line. A longer one loses its middle, since
	// what tells it from the next is often at its end. maxCommandLine is how much is read.
	maxArguments   = 2 << 10
	maxCommandLine = 256 << 10
	maxPasswd      = 16 << 20
)

// UID implements [Machine].
func (*Host) UID(pid int32) (uint32, error) {
	status, err := statusOf(pid)
	return uint32(status.UIDs[0]), err
}

// UserName implements [Machine].
func (h *Host) UserName(uid uint32) string {
	name, _ := h.roots.user(uid)
	return name
}

// user returns a user's name and home folder, or two empty strings.
func (r roots) user(uid uint32) (name, home string) {
	number := strconv.FormatUint(uint64(uid), 10)
	for passwd := range r.read("/etc/passwd", maxPasswd, anyOwner) {
		for line := range strings.Lines(string(passwd)) {
			if fields := strings.Split(line, ":"); len(fields) == 7 && fields[2] == number && len(fields[0]) <= maxName {
				return strings.Clone(fields[0]), fields[5]
			}
		}
	}
	return "", ""
}

// Arguments implements [Machine].
func (*Host) Arguments(pid int32) string {
	for tid := range waysInto(pid, pid) {
		f, err := safefile.Open("/proc/" + strconv.Itoa(int(tid)) + "/cmdline")
		if err != nil {
			continue
		}
		if arguments := readArguments(f); arguments != "" {
			return arguments
		}
	}
	return ""
}

func readArguments(f *os.File) string {
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, maxCommandLine)) // nothing, if the process has just ended
	return shortArguments(string(text))
}

func shortArguments(line string) string {
	const ellipsis = "..."
	line = strings.TrimRight(line, "\x00 ") // a process that sets its title pads it
	if len(line) <= maxArguments {
		return strings.Clone(line)
	}
	return line[:maxArguments/2] + ellipsis + line[len(line)-maxArguments/2+len(ellipsis):]
}
