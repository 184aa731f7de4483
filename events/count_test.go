package events_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"oprof/events"
	"oprof/internal/testenv"
)

// count returns each spec's count over block.
func count(t *testing.T, block func(), specs ...string) []uint64 {
	t.Helper()
	var list []events.Event
	for _, spec := range specs {
		e, err := events.Parse(spec, events.Options{})
		if err != nil {
			t.Fatal(err)
		}
		list = append(list, e)
	}
	readings, err := events.Count(block, list...)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.ENOENT) {
		testenv.Missing(t, "%v", err)
	}
	if err != nil {
		t.Fatal(err)
	}
	counts := make([]uint64, len(readings))
	for i, r := range readings {
		counts[i] = r.Count
	}
	return counts
}

func freshPages(t *testing.T, pages int) []byte {
	t.Helper()
	memory, err := unix.Mmap(-1, 0, pages*os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	_ = unix.Madvise(memory, unix.MADV_NOHUGEPAGE) // It fails only where there are none.
	return memory
}

func touch(memory []byte) {
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = 1
	}
}

func near(t *testing.T, what string, got, want uint64) {
	t.Helper()
	if got < want || got > want+10 {
		t.Errorf("%d %s, want %d to within 10", got, what, want)
	}
}

func TestCountSeesOnlyTheCallingThread(t *testing.T) {
	own, others := freshPages(t, 3000), freshPages(t, 5000)
	begin, done := make(chan struct{}), make(chan struct{})
	go func() {
		<-begin
		touch(others)
		close(done)
	}()
	counts := count(t, func() {
		close(begin)
		touch(own)
		<-done
	}, "page-faults")
	near(t, "page faults", counts[0], 3000)
}

func TestCountTellsKernelFromUser(t *testing.T) {
	byUser, byKernel := freshPages(t, 1000), freshPages(t, 2000)
	counts := count(t, func() {
		touch(byUser)
		for rest := byKernel; len(rest) > 0; rest = rest[os.Getpagesize():] {
			if _, err := unix.Getcwd(rest[:os.Getpagesize()]); err != nil {
				t.Error(err)
			}
		}
	}, "page-faults:u", "page-faults:k", "page-faults")
	near(t, "faults in user mode", counts[0], 1000)
	near(t, "faults in the kernel", counts[1], 2000)
	near(t, "faults in all", counts[2], 3000)
}

func TestBreakpointCountsWrites(t *testing.T) {
	word := (*uint32)(unsafe.Pointer(&freshPages(t, 1)[0]))
	counts := count(t, func() {
		for range 123 {
			atomic.StoreUint32(word, atomic.LoadUint32(word)+1)
		}
	}, fmt.Sprintf("mem:%p:w:u", word))
	if counts[0] != 123 {
		t.Errorf("%d writes, want 123", counts[0])
	}
}

func TestExampleProgram(t *testing.T) {
	count(t, func() {}, "page-faults")
	out := testenv.Output(t, exec.Command(testenv.NeedTool(t, "go"), "run", "./example", "page-faults"))
	var faults uint64
	if _, err := fmt.Sscanf(strings.TrimSpace(out), "%d page-faults", &faults); err != nil {
		t.Fatalf("%q: %v", out, err)
	}
	near(t, "page faults", faults, 1000)
}

func TestAnEventMustBeParsed(t *testing.T) {
	var e events.Event
	_, openErr := e.Open(&unix.PerfEventAttr{}, 0, -1)
	_, countErr := events.Count(func() { t.Error("the block ran") }, e)
	if openErr == nil || countErr == nil || e.Trial() == nil || e.CheckPeriod(1) == nil {
		t.Error("the zero Event was accepted")
	}
}
