package perfmap

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"

	"oprof/collector/machine"
	"oprof/internal/jitmap"
)

const (
	// maxPoll bounds one poll's functions, and so its memory.
	maxPoll = 1 << 15
	// maxFile is the largest map or dump that is read. A dump holds the code too.
	maxFile = 4 << 30
)

// announcement is a function that came into being at some time from earliest
// to latest.
type announcement struct {
	jitmap.Symbol
	earliest, latest uint64
	// inSnapshot says that it comes from a list of the code of one moment, which
	// tells nothing of what was there before or came after.
	inSnapshot bool
}

// reader follows one process's file. Its methods may block, and only one may
// run at a time.
type reader struct {
	machine  machine.Machine
	pid, tid int32
	started  uint64 // when the process began
	dumpPath string // empty for a perf map
	// snapshots says that the map is written whole, not as the code is made.
	snapshots bool

	dir   machine.Directory // nil until the first poll; keeps a private /tmp in reach
	name  string
	owner uint32
	dump  dumpParser

	seen   machine.Stamp
	offset int64  // how far the file has been read
	tail   []byte // the bytes before offset, which tell an append from a rewrite
	polled uint64 // when the file was last seen to end at offset
	newest uint64 // the earliest time of the last announcement
}

// polled is what a poll found.
type polled struct {
	functions []announcement
	more      bool // there are more than one poll can take
	// bufferedFrom, unless 0, is the time from which announcements may still lie
	// in the process's buffer.
	bufferedFrom uint64
	err          error
}

// errUnreachable says that the process has gone, or has no /tmp.
var errUnreachable = errors.New("the process is out of reach")

func (r *reader) openDirectory() error {
	who, err := r.machine.Credentials(r.pid, r.tid)
	if err == nil {
		// A map is named with the PID that the process knows itself by.
		dir, name := "/tmp", fmt.Sprintf("perf-%d.map", who.OwnPID)
		if r.dumpPath != "" {
			dir, name = path.Split(r.dumpPath)
		}
		r.owner, r.name = who.UID, name
		r.dir, err = r.machine.Directory(r.pid, r.tid, dir)
	}
	if err != nil && !machine.Transient(err) {
		return errUnreachable
	}
	return err
}

func (r *reader) close() {
	if r.dir != nil {
		r.dir.Close()
	}
}

// poll returns the functions announced since the last call. The file need not exist yet.
func (r *reader) poll() polled {
	if r.dir == nil {
		if err := r.openDirectory(); err != nil {
			return polled{err: err}
		}
	}
	now := r.machine.Now()
	result := r.readChanges()
	if result.err != nil {
		result.err = fmt.Errorf("%s is ignored: %w", r.name, result.err)
	} else if !result.more {
		r.polled = now
	}
	// A buffer is flushed when it is full, which is in the middle of a record.
	if r.dumpPath != "" && (r.offset == 0 || r.offset != r.seen.Size) {
		result.bufferedFrom = max(r.newest, 1)
	}
	return result
}

func (r *reader) readChanges() polled {
	f, err := r.dir.File(r.name)
	if errors.Is(err, fs.ErrNotExist) {
		return polled{}
	} else if err != nil {
		return polled{err: err}
	}
	defer f.Close()
	stamp, err := f.Stamp()
	switch {
	case err != nil || stamp == r.seen:
		return polled{err: err}
	case stamp.UID != r.owner:
		return polled{err: fmt.Errorf("it belongs to user %d and the process to user %d", stamp.UID, r.owner)}
	case stamp.Size > maxFile:
		return polled{err: errors.New("it is larger than 4 GiB")}
	}
	tail, err := r.readTail(f)
	if err != nil {
		return polled{err: err}
	}
	if stamp.Inode != r.seen.Inode && r.seen.Inode != 0 || !bytes.Equal(tail, r.tail) {
		r.offset, r.snapshots = 0, r.dumpPath == ""
	}

	var (
		result polled
		n      int64
	)
	written := r.machine.FromWall(stamp.Modified)
	rest := io.NewSectionReader(f, r.offset, stamp.Size-r.offset)
	switch {
	case written+machine.FileTick < r.started: // left by an earlier process with this PID
		n = rest.Size()
	case r.dumpPath != "":
		result.functions, n, result.err = r.dump.parse(rest, r.offset == 0)
	default:
		result.functions, n, result.err = parseMap(rest)
	}
	r.offset += n
	r.tail, _ = r.readTail(f) // a failure shows as a rewrite
	r.date(result.functions, written, r.offset == stamp.Size)
	if n := len(result.functions); n > 0 {
		r.newest = result.functions[n-1].earliest
	}

	result.more = len(result.functions) >= maxPoll
	r.seen = stamp
	if result.more {
		r.seen = machine.Stamp{Inode: stamp.Inode}
	}
	return result
}

// date bounds the times of functions that were read from a file last written at
// the given time. A jitdump's own time stamps count if they are on our clock.
func (r *reader) date(functions []announcement, written uint64, atEnd bool) {
	latest := min(r.machine.Now(), written+machine.FileTick)
	for i := range functions {
		a := &functions[i]
		a.inSnapshot = r.snapshots
		if a.latest != 0 && r.started <= a.latest && a.latest <= latest {
			continue
		}
		a.earliest, a.latest = r.polled, latest
		if atEnd && i == len(functions)-1 {
			a.earliest = max(a.earliest, min(written, latest))
		}
	}
}

func (r *reader) readTail(f io.ReaderAt) ([]byte, error) {
	tail := make([]byte, min(r.offset, 256))
	n, err := f.ReadAt(tail, r.offset-int64(len(tail)))
	if err == io.EOF {
		err = nil // a short read shows as a difference
	}
	return tail[:n], err
}

// parseMap reads whole lines of a perf map, and returns how many bytes they took.
func parseMap(r io.Reader) (functions []announcement, n int64, err error) {
	lines := bufio.NewReaderSize(r, jitmap.MaxLine)
	malformed := 0
	for len(functions) < maxPoll {
		line, err := lines.ReadSlice('\n')
		if err == io.EOF {
			break
		} else if err == bufio.ErrBufferFull {
			return functions, n, errors.New("it has a line longer than 64 KiB")
		} else if err != nil {
			return functions, n, err
		}
		n += int64(len(line))
		if s, ok := jitmap.ParseLine(line); ok {
			functions = append(functions, announcement{Symbol: s})
			continue
		}
		malformed++
		if malformed > maxPoll {
			return functions, n, errors.New("its lines are not START SIZE NAME")
		}
	}
	return functions, n, nil
}
