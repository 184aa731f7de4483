package machine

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

	"oprof/collector/perf"
	"oprof/collector/process"
	"oprof/internal/safefile"
	"oprof/internal/sample"
)

// checkProc verifies that /proc shows the caller's own PID namespace, in which
// samples name their processes.
func checkProc() error {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc does not show this PID namespace; mount it afresh (unshare --mount-proc)")
	}
	return nil
}

// PIDs returns the PIDs of all processes.
func PIDs() ([]int32, error) { return numbersIn("/proc") }

// Threads returns the TIDs of a process, oldest first.
func Threads(pid int32) ([]int32, error) { return numbersIn(fmt.Sprintf("/proc/%d/task", pid)) }

// waysInto yields threads through whose /proc entries a process may be reached:
// tid, and then a few of the oldest others. Any thread, the main one too, may
// have ended since it was sampled, and its entries then lead nowhere.
func waysInto(pid, tid int32) iter.Seq[int32] {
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

// Exists implements [Machine].
func (*Host) Exists(pid, tid int32) bool {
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

// userTick is the unit of times in /proc: USER_HZ is 100 on all our architectures.
const userTick = uint64(10 * time.Millisecond)

func startOf(stat procfs.ProcStat) uint64 { return fromBootTime(stat.Starttime * userTick) }

// Process implements [Machine].
func (*Host) Process(pid int32) (*process.Snapshot, error) {
	s := &process.Snapshot{PID: pid, Begun: Now(), Threads: map[int32]string{}}
	stat, err := statOf(int(pid))
	if err != nil {
		return nil, err
	}
	s.ParentPID, s.Started = int32(stat.PPID), startOf(stat)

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
			s.Exe, s.Mappings = process.WithoutDeleted(exe), readMaps(dir+"maps")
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
	return parseMaps(f)
}

// parseMaps returns the executable mappings in the text of /proc/PID/maps.
// (procfs's parser folds the spaces in paths and keeps every line in memory.)
//
// Memory with no name that closely follows a file may be that file's text, moved
// to huge pages. It comes after the mapping that it would have replaced, as it
// would have in the side-band records.
func parseMaps(r io.Reader) []perf.Mmap {
	const maxPadding = 2 << 20 // up to a huge page's boundary
	var (
		mappings []perf.Mmap
		before   perf.Mmap
	)
	for lines := bufio.NewScanner(r); lines.Scan() && len(mappings) < process.MaxMappings; {
		m, executable := parseMapsLine(lines.Text())
		if executable {
			nameless := m.Inode == 0 && m.Path != sample.VDSOPath || strings.HasSuffix(m.Path, " (deleted)")
			if nameless && before.Inode != 0 && before.Inode != m.Inode && m.Start-before.Start-before.Size <= maxPadding {
				original := before
				original.Start, original.Size, original.Offset = m.Start, m.Size, before.Offset+m.Start-before.Start
				mappings = append(mappings, original)
			}
			mappings = append(mappings, m)
		}
		before = m
	}
	return mappings
}

// parseMapsLine reads one line of /proc/PID/maps. A malformed one gives zeros.
func parseMapsLine(line string) (m perf.Mmap, executable bool) {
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

// Credentials implements [Machine].
func (*Host) Credentials(pid, tid int32) (c Credentials, err error) {
	var status procfs.ProcStatus
	for tid := range waysInto(pid, tid) {
		status, err = statusOf(tid)
		if err == nil {
			break
		}
	}
	if err != nil {
		return c, err
	}
	c = Credentials{UID: uint32(status.UIDs[3]), OwnPID: pid}
	if leader, err := statusOf(pid); err == nil && len(leader.NSpids) > 0 {
		c.OwnPID = int32(leader.NSpids[len(leader.NSpids)-1])
	}
	return c, nil
}

func statusOf(tid int32) (procfs.ProcStatus, error) {
	proc, err := procfs.NewProc(int(tid))
	if err != nil {
		return procfs.ProcStatus{}, err
	}
	return proc.NewStatus()
}

// Memory implements [Machine].
func (*Host) Memory(pid, tid int32) (Memory, error) {
	var err error
	for tid := range waysInto(pid, tid) {
		var memory *os.File
		if memory, err = openMemory(tid); err == nil {
			return memory, nil
		}
	}
	return nil, err
}

func openMemory(tid int32) (*os.File, error) { return safefile.Open(fmt.Sprintf("/proc/%d/mem", tid)) }

// MountPoint implements [Machine].
func (*Host) MountPoint(pid int32, device uint64) string {
	number := fmt.Sprintf("%d:%d", unix.Major(device), unix.Minor(device))
	for _, pid := range []int{int(pid), os.Getpid()} {
		mounts, _ := procfs.GetProcMounts(pid) // none if the process has gone
		for _, m := range mounts {
			if m.MajorMinorVer == number {
				return m.MountPoint
			}
		}
	}
	return ""
}
