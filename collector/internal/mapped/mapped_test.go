package mapped

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"oprof/collector/internal/process"
	"oprof/internal/testenv"
)

// noThread is above the kernel's highest possible PID.
const noThread = 1 << 23

// mapHere maps a new file into the test's process, as if seen in a thread that
// has since ended.
func mapHere(t *testing.T) Place {
	path := filepath.Join(t.TempDir(), "library.so")
	f, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	page, err := unix.Mmap(int(f.Fd()), 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(page) })
	device, inode := Handle{fd: int(f.Fd())}.whenMapped()
	start := uint64(uintptr(unsafe.Pointer(&page[0])))
	return Place{
		File:  process.File{Path: path, Device: device, Inode: inode},
		Start: start, End: start + uint64(len(page)),
		PID: int32(os.Getpid()), TID: noThread, ParentPID: noThread,
	}
}

func TestDeletedFileIsFoundThroughAnotherThread(t *testing.T) {
	testenv.NeedRoot(t)
	place := mapHere(t)
	if err := os.Remove(place.File.Path); err != nil {
		t.Fatal(err)
	}
	h, err := Find(place, Stamp{})
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	if !h.Stamp.Unlinked {
		t.Errorf("found %+v, which is not the deleted file", h.Stamp)
	}
}

func TestFileOfAnEndedProcessIsFoundUntilItIsReplaced(t *testing.T) {
	place := mapHere(t)
	place.PID = noThread
	h, err := Find(place, Stamp{})
	if err != nil {
		t.Fatal(err)
	}
	h.Close()

	if err := errors.Join(os.Remove(place.File.Path), os.WriteFile(place.File.Path, []byte("another"), 0o644)); err != nil {
		t.Fatal(err)
	}
	if h, err := Find(place, Stamp{}); !errors.Is(err, ErrGone) {
		t.Errorf("found %+v, %v; want ErrGone", h.Stamp, err)
	}
}
