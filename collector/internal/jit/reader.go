// Package jit follows the files in which a runtime announces the functions it
// compiles: a perf map, or a jitdump.
package jit

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"oprof/collector/internal/clock"
	"oprof/collector/internal/mapped"
	"oprof/collector/internal/process"
	"oprof/internal/jitmap"
)

const (
	// maxPoll bounds one poll's functions, and so its memory.
	maxPoll = 1 << 15
	// MaxFile is the largest map or dump that is read. A dump holds the code too.
	MaxFile = 4 << 30
)

// Announcement is a function that came into being at some time from Earliest
// to Latest.
type Announcement struct {
	jitmap.Symbol
	Earliest, Latest uint64
}

// Reader follows one process's file. Its methods may block, and only one may
// run at a time.
type Reader struct {
	started uint64
	owner   uint32
	dir     int // O_PATH; keeps a private /tmp in reach after the process has gone
	name    string
	dump    *dumpParser // nil for a perf map

	seen   mapped.Stamp
	offset int64  // how far the file has been read
	tail   []byte // the bytes before offset, which tell an append from a rewrite
	polled uint64 // when the file was last seen to end at offset
}

// Open prepares to follow a process that began at started and was sampled in
// thread tid. With dumpDir and dumpName it follows that jitdump, and else the
// perf map, which need not exist yet.
func Open(pid, tid int32, started uint64, dumpDir, dumpName string) (r *Reader, err error) {
	for tid := range process.WaysInto(pid, tid) {
		if r, err = openThrough(tid, started, dumpDir, dumpName); err == nil {
			break
		}
	}
	return r, err
}

func openThrough(tid int32, started uint64, dumpDir, dumpName string) (*Reader, error) {
	proc, err := procfs.NewProc(int(tid))
	if err != nil {
		return nil, err
	}
	status, err := proc.NewStatus()
	if err != nil {
		return nil, err
	}
	r := &Reader{started: started, owner: uint32(status.UIDs[3]), name: dumpName}
	if dumpName != "" {
		r.dump = &dumpParser{}
	} else {
		// The map is named with the PID that the process knows itself by.
		pid := uint64(status.TGID)
		if leader, err := procfs.NewProc(status.TGID); err == nil {
			if status, err := leader.NewStatus(); err == nil && len(status.NSpids) > 0 {
				pid = status.NSpids[len(status.NSpids)-1]
			}
		}
		dumpDir, r.name = "/tmp", fmt.Sprintf("perf-%d.map", pid)
	}
	if r.dir, err = mapped.InRoot(tid, dumpDir, unix.O_DIRECTORY); err != nil {
		return nil, fmt.Errorf("opening %s: %w", dumpDir, err)
	}
	return r, nil
}

// Close releases the reader.
func (r *Reader) Close() { _ = unix.Close(r.dir) }

// open returns the file if it exists and has changed.
func (r *Reader) open() (*os.File, mapped.Stamp, error) {
	fd, err := unix.Openat(r.dir, r.name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == unix.ENOENT {
		return nil, mapped.Stamp{}, nil
	} else if err != nil {
		return nil, mapped.Stamp{}, err
	}
	h, err := mapped.NewHandle(fd)
	if err != nil {
		return nil, mapped.Stamp{}, err
	}
	defer h.Close()
	var st unix.Stat_t
	switch err := unix.Fstat(fd, &st); {
	case err != nil || h.Stamp == r.seen:
		return nil, mapped.Stamp{}, err
	case st.Uid != r.owner:
		return nil, mapped.Stamp{}, fmt.Errorf("it belongs to user %d and the process to user %d", st.Uid, r.owner)
	case st.Size > MaxFile:
		return nil, mapped.Stamp{}, errors.New("it is larger than 4 GiB")
	}
	f, err := h.Open()
	return f, h.Stamp, err
}

// Poll returns the functions announced since the last call, and whether there
// are more than it could take at once.
func (r *Reader) Poll() (news []Announcement, more bool, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s is ignored: %w", r.name, err)
		}
	}()
	now := clock.Now()
	f, stamp, err := r.open()
	if f == nil {
		r.polled = now
		return nil, false, err
	}
	defer f.Close()
	if stamp.Inode != r.seen.Inode && r.seen.Inode != 0 || !bytes.Equal(r.tailAt(f), r.tail) {
		r.offset = 0
	}

	written := clock.FromWall(stamp.Modified)
	if written+clock.FileTick < r.started {
		r.offset = stamp.Size // left by an earlier process with this PID
	} else {
		rest := io.NewSectionReader(f, r.offset, stamp.Size-r.offset)
		var n int64
		if r.dump != nil {
			news, n, err = r.dump.parse(rest, r.offset == 0)
		} else {
			news, n, err = parseMap(rest)
		}
		r.offset += n
	}
	r.tail = r.tailAt(f)

	more = len(news) >= maxPoll
	latest := min(clock.Now(), written+clock.FileTick)
	for i := range news {
		// A dump's own time stamps count if they are on our clock.
		if a := &news[i]; a.Latest == 0 || a.Latest < r.started || a.Latest > latest {
			a.Earliest, a.Latest = r.polled, latest
			if i == len(news)-1 && r.offset == stamp.Size {
				a.Earliest = max(a.Earliest, min(written, latest))
			}
		}
	}
	if r.seen = (mapped.Stamp{Inode: stamp.Inode}); !more {
		r.seen, r.polled = stamp, now
	}
	return news, more, err
}

func (r *Reader) tailAt(f *os.File) []byte {
	tail := make([]byte, min(r.offset, 256))
	n, _ := f.ReadAt(tail, r.offset-int64(len(tail))) // a short read shows as a difference
	return tail[:n]
}

// parseMap reads whole lines of a perf map, and returns how many bytes they took.
func parseMap(r io.Reader) (news []Announcement, n int64, err error) {
	lines := bufio.NewReaderSize(r, jitmap.MaxLine)
	malformed := 0
	for len(news) < maxPoll {
		line, err := lines.ReadSlice('\n')
		if err == io.EOF {
			break
		} else if err == bufio.ErrBufferFull {
			return news, n, errors.New("it has a line longer than 64 KiB")
		} else if err != nil {
			return news, n, err
		}
		n += int64(len(line))
		if s, ok := jitmap.ParseLine(line); ok {
			news = append(news, Announcement{Symbol: s})
		} else if malformed++; malformed > maxPoll {
			return news, n, errors.New("its lines are not START SIZE NAME")
		}
	}
	return news, n, nil
}
