package demangle

import (
	"bufio"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// childName is argv[0] of this executable when it runs as the demangler.
	childName = "oprof-demangle"
	// maxTime is the CPU time that one name may take, so that a loaded machine
	// demangles all that an idle one does. A long real name takes under 1 ms.
	maxTime  = 200 * time.Millisecond
	pipeSize = 64 << 10
)

// canStartChild says that this executable calls [RunIfChild].
var canStartChild bool

// RunIfChild serves the parent and exits, if this process is a Demangler's
// child. Otherwise it returns, and Demanglers may start children from then on.
func RunIfChild() {
	if len(os.Args) == 0 || os.Args[0] != childName {
		canStartChild = true
		return
	}
	_ = os.WriteFile("/proc/self/comm", []byte(childName), 0) // else ps shows "exe"
	serve(os.Stdin, os.Stdout)
	os.Exit(0)
}

// serve returns when the input ends or a name takes too long. It has then
// written the answers to all names before that one.
func serve(in io.Reader, out io.Writer) {
	answers := make(chan string, 256)
	go answerAll(bufio.NewReaderSize(in, pipeSize), answers)

	// Writing fails only without a parent, and then the input ends too.
	w := bufio.NewWriterSize(out, pipeSize)
	ticks := time.Tick(maxTime / 4)
	answered := false // since the last tick
	lastProgress := cpuTime()
	for {
		select {
		case answer, ok := <-answers:
			if !ok {
				return
			}
			answered = true
			_, _ = w.WriteString(answer)
			_ = w.WriteByte(0)
			if len(answers) == 0 {
				_ = w.Flush()
			}
		case <-ticks:
			if answered || len(answers) > 0 {
				answered, lastProgress = false, cpuTime()
			} else if cpuTime()-lastProgress > maxTime {
				return
			}
		}
	}
}

func answerAll(requests *bufio.Reader, answers chan<- string) {
	defer close(answers)
	for {
		name, err := requests.ReadString(0)
		if err != nil {
			return
		}
		answers <- one(name[:len(name)-1])
	}
}

func cpuTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t) // fails only for an unknown clock
	return time.Duration(t.Nano())
}
