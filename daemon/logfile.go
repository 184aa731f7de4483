package daemon

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	logName = "oprofd.log"
	maxLog  = 1 << 20 // then the file becomes oprofd.log.1
	// readyLine is the last thing that a detached daemon tells its launcher.
	readyLine = "oprofd is ready\n"
)

// logFile is the log of a detached daemon. The file takes the place of the
// standard outputs, so that it would hold the trace of a crash too.
type logFile struct {
	path string

	mu       sync.Mutex
	detached bool
	early    []byte // what was logged while the launcher was still listening
	size     int64
}

// detach tells the launcher that the start succeeded, and lets go of it.
func (l *logFile) detach() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = os.Stderr.WriteString(readyLine) // the launcher may have been interrupted
	l.reopen()
	l.append(l.early)
	l.detached, l.early = true, nil
}

// Write never fails: a full disk is no reason to stop sampling.
func (l *logFile) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.detached {
		l.append(line)
	} else {
		l.early = append(l.early, line...)
	}
	return len(line), nil
}

func (l *logFile) append(text []byte) {
	if l.size > maxLog {
		if os.Rename(l.path, l.path+".1") != nil {
			os.Remove(l.path)
		}
		l.reopen()
	}
	n, _ := os.Stderr.Write(text)
	l.size += int64(n)
}

func (l *logFile) reopen() {
	f, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		f = os.Stdin // the launcher opened /dev/null
	} else {
		defer f.Close()
	}
	l.size = 0
	if info, err := f.Stat(); err == nil {
		l.size = info.Size()
	}
	for _, fd := range []int{unix.Stdout, unix.Stderr} {
		if unix.Dup3(int(f.Fd()), fd, 0) != nil {
			unix.Close(fd)
		}
	}
}
