package machine

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"unique"
	"unsafe"

	"golang.org/x/sys/unix"

	"oprof/collector/process"
	"oprof/internal/safefile"
	"oprof/internal/testenv"
)

// noThread is above the kernel's highest possible PID.
const noThread = 1 << 23

// mapHere maps a new file into the test's process, as if seen in a thread that
// has since ended.
func mapHere(t *testing.T) Mapped {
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
	device, inode, err := (&hostFile{file: f, opened: true}).whenMapped()
	if err != nil {
		t.Fatal(err)
	}
	start := uint64(uintptr(unsafe.Pointer(&page[0])))
	return Mapped{
		Mapping: process.Mapping{
			Backing: process.FileBacked, File: unique.Make(process.File{Path: path, Device: device, Inode: inode}),
			Start: start, End: start + uint64(len(page)),
		},
		PID: int32(os.Getpid()), TID: noThread, ParentPID: noThread,
	}
}

func TestDeletedFileIsFoundThroughAnotherThread(t *testing.T) {
	testenv.NeedRoot(t)
	place := mapHere(t)
	if err := os.Remove(place.Path()); err != nil {
		t.Fatal(err)
	}
	h, err := new(Host).MappedFile(place, Stamp{})
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	if stamp, _ := h.Stamp(); !stamp.Unlinked {
		t.Errorf("found %+v, which is not the deleted file", stamp)
	}
}

func TestFileOfAnEndedProcessIsFoundUntilItIsReplaced(t *testing.T) {
	place := mapHere(t)
	place.PID = noThread
	h, err := new(Host).MappedFile(place, Stamp{})
	if err != nil {
		t.Fatal(err)
	}
	h.Close()

	if err := errors.Join(os.Remove(place.Path()), os.WriteFile(place.Path(), []byte("another"), 0o644)); err != nil {
		t.Fatal(err)
	}
	if h, err := new(Host).MappedFile(place, Stamp{}); !errors.Is(err, ErrGone) {
		t.Errorf("found %+v, %v; want ErrGone", h, err)
	}
}

func TestALeaseIsATransientError(t *testing.T) {
	place := mapHere(t)
	holder, err := os.Create(filepath.Join(filepath.Dir(place.Path()), "leased"))
	if err != nil {
		t.Fatal(err)
	}
	defer holder.Close()
	if _, err := unix.FcntlInt(holder.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		testenv.Missing(t, "cannot take a lease: %v", err)
	}
	dir, err := new(Host).Directory(place.PID, place.TID, filepath.Dir(place.Path()))
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	f, err := dir.File("leased")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := f.ReadAt(make([]byte, 1), 0); !Transient(err) {
		t.Errorf("reading under a lease gave %v", err)
	}
}

func TestOnlyARegularFileIsFoundInADirectory(t *testing.T) {
	path := t.TempDir()
	if err := errors.Join(unix.Mkfifo(path+"/fifo", 0o644), os.Symlink("/proc/self/exe", path+"/link")); err != nil {
		t.Fatal(err)
	}
	dir, err := new(Host).Directory(int32(os.Getpid()), noThread, path)
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	for _, name := range []string{"fifo", "link"} {
		if _, err := dir.File(name); !errors.Is(err, safefile.ErrNotRegular) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestCredentialsAreReadAfterTheSampledThreadHasEnded(t *testing.T) {
	want := Credentials{UID: uint32(os.Geteuid()), OwnPID: int32(os.Getpid())}
	if got, err := new(Host).Credentials(want.OwnPID, noThread); got != want || err != nil {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestAWriteToAWatchedFileIsReported(t *testing.T) {
	host, err := OpenHost()
	if err != nil {
		t.Fatal(err)
	}
	defer host.Close()
	place := mapHere(t)
	f, err := host.MappedFile(place, Stamp{})
	if err != nil {
		t.Fatal(err)
	}
	watch := f.Watch()
	f.Close()
	if watch == 0 {
		testenv.Missing(t, "no inotify watch is to be had")
	}
	if got, _ := host.Modified(); len(got) > 0 {
		t.Errorf("before the write: %v", got)
	}
	if err := os.WriteFile(place.Path(), []byte("other code"), 0o644); err != nil {
		t.Fatal(err)
	}
	if got, ended := host.Modified(); len(got) != 1 || got[0] != watch || len(ended) != 1 {
		t.Errorf("got %v, want %v", got, watch)
	}
}
