package daemon

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"oprof/store/sessiondir"
)

const (
	maxLog = 1 << 20 // then the file becomes oprofd.log.1
	// readyLine is the last thing that a detached daemon tells its launcher.
	readyLine = "oprofd is ready\n"
)

// logFile is the log of a detached daemon. The file takes the place of the
// standard outputs, so that it would hold the trace of a crash too.
type logFile struct {
	dir *sessiondir.Dir

	mu       sync.Mutex
	detached bool
	early    []byte // what was logged while the launcher was still listening
	size     int64
}

// detach tells the launcher that the start succeeded, and lets go of it.
func (l *logFile) detach(dir *sessiondir.Dir) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dir = dir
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
		if l.dir.Rename(sessiondir.Log, sessiondir.Log+".1") != nil {
			_ = l.dir.Remove(sessiondir.Log) // if this fails too, the file grows
		}
		l.reopen()
	}
	n, _ := os.Stderr.Write(text)
	l.size += int64(n)
}

func (l *logFile) reopen() {
	f, err := l.dir.OpenForWriting(sessiondir.Log, os.O_WRONLY|os.O_APPEND)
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
