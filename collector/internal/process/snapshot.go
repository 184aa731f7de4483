package process

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"oprof/collector/internal/clock"
	"oprof/collector/perf"
)

// Snapshot is a process as /proc showed it.
type Snapshot struct {
	PID, ParentPID int32
	Begun          uint64 // when reading began
	Started        uint64
	Exe            string
	Threads        map[int32]string // names by TID
	Mappings       []perf.Mmap
}

// CheckProc verifies that /proc shows the caller's own PID namespace, in which
// samples name their processes.
func CheckProc() error {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc does not show this PID namespace; mount it afresh (unshare --mount-proc)")
	}
	return nil
}

// List returns the PIDs of all processes.
func List() ([]int32, error) { return numbersIn("/proc") }

// Threads returns the TIDs of a process, oldest first.
func Threads(pid int32) ([]int32, error) { return numbersIn(fmt.Sprintf("/proc/%d/task", pid)) }

// WaysInto yields threads through whose /proc entries a process may be reached:
// tid, and then a few of the oldest others. Any thread, the main one too, may
// have ended since it was sampled, and its entries then lead nowhere.
func WaysInto(pid, tid int32) iter.Seq[int32] {
	const oldest = 4
	return func(yield func(int32) bool) {
		if !yield(tid) {
			return
		}
		tids, _ := Threads(pid) // none if the process has gone
		for _, other := range tids[:min(len(tids), oldest)] {
			if other != tid && !yield(other) {
				return
			}
		}
	}
}

// Exists reports whether a thread exists. It opens no file.
func Exists(pid, tid int32) bool {
	err := unix.Tgkill(int(pid), int(tid), 0)
	return err == nil || err == unix.EPERM
}

func numbersIn(dir string) ([]int32, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(0) // in the kernel's order
	var numbers []int32
	for _, name := range names {
		if n, err := strconv.ParseInt(name, 10, 32); err == nil {
			numbers = append(numbers, int32(n))
		}
	}
	return numbers, err
}

// Read takes a snapshot of a process. It may block.
func Read(pid int32) (*Snapshot, error) {
	s := &Snapshot{PID: pid, Begun: clock.Now(), Threads: map[int32]string{}}
	proc, err := procfs.NewProc(int(pid))
	if err != nil {
		return nil, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return nil, err
	}
	const tick = uint64(10 * time.Millisecond) // USER_HZ is 100 on all our architectures
	s.ParentPID, s.Started = int32(stat.PPID), clock.FromBoot(stat.Starttime*tick)

	tids, err := Threads(pid)
	if err != nil {
		return nil, err
	}
	for _, tid := range tids {
		dir := fmt.Sprintf("/proc/%d/task/%d/", pid, tid)
		comm, err := os.ReadFile(dir + "comm")
		if err != nil {
			continue // it has just ended
		}
		s.Threads[tid] = strings.TrimSuffix(string(comm), "\n")
		// A main thread that has exited shows no mappings, so ask each in turn.
		if len(s.Mappings) == 0 {
			exe, _ := os.Readlink(dir + "exe") // kernel threads have none
			s.Exe, s.Mappings = WithoutDeleted(exe), readMaps(dir+"maps")
		}
	}
	const kernelThread = 0x00200000 // PF_KTHREAD
	if stat.Flags&kernelThread == 0 && len(s.Mappings) == 0 {
		return nil, fmt.Errorf("process %d has ended or hides its mappings", pid)
	}
	return s, nil
}

func readMaps(path string) []perf.Mmap {
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	return ParseMaps(f)
}

// ParseMaps returns the executable mappings in the text of /proc/PID/maps.
// (procfs's parser folds the spaces in paths and keeps every line in memory.)
func ParseMaps(r io.Reader) []perf.Mmap {
	var mappings []perf.Mmap
	for lines := bufio.NewScanner(r); lines.Scan() && len(mappings) < maxMappings; {
		if m, executable := ParseMapsLine(lines.Text()); executable {
			mappings = append(mappings, m)
		}
	}
	return mappings
}

// ParseMapsLine reads one line of /proc/PID/maps. A malformed one gives zeros.
func ParseMapsLine(line string) (m perf.Mmap, executable bool) {
	f := strings.SplitN(line, " ", 6)
	if len(f) < 5 || len(f[1]) != 4 {
		return m, false
	}
	malformed := false
	number := func(s string, base int) uint64 {
		n, err := strconv.ParseUint(s, base, 64)
		malformed = malformed || err != nil
		return n
	}
	start, end, _ := strings.Cut(f[0], "-")
	major, minor, _ := strings.Cut(f[3], ":")
	m = perf.Mmap{
		Start: number(start, 16), Offset: number(f[2], 16), Inode: number(f[4], 10),
		Device: unix.Mkdev(uint32(number(major, 16)), uint32(number(minor, 16))),
	}
	m.Size = number(end, 16) - m.Start
	if malformed {
		return perf.Mmap{}, false
	}
	if len(f) == 6 {
		m.Path = strings.ReplaceAll(strings.TrimLeft(f[5], " "), `\012`, "\n")
	}
	return m, f[1][2] == 'x'
}
