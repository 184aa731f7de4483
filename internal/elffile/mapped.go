package elffile

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// Map is [New] for a file that will be read at random. [File.Bytes] then
// copies nothing, and only the pages that are touched take memory.
//
// Touching a page that the file has meanwhile lost is a fault, so the caller
// needs debug.SetPanicOnFault and [Recover]. It must call [File.Unmap], and
// keep no bytes of the file beyond that.
//
// [File.Reader] reads from file, which must stay open. So a pass over all the
// bytes does not count towards this process's memory.
func Map(file *os.File) (*File, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	switch {
	case info.Size() == 0:
		return nil, errors.New("the file is empty")
	case info.Size() > math.MaxInt:
		return nil, errors.New("the file is too large for a 32-bit program")
	}
	data, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	f, err := FromBytes(data)
	if err != nil {
		return nil, errors.Join(err, unix.Munmap(data))
	}
	f.Reader, f.mapped = file, true
	return f, nil
}

// FromBytes is [New] for a file that is already in memory.
func FromBytes(data []byte) (*File, error) {
	f, err := New(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, err
	}
	f.data = data
	return f, nil
}

// Unmap releases what [Map] took. It does nothing to other Files.
func (f *File) Unmap() {
	if f.mapped {
		_ = unix.Munmap(f.data) // fails only for a range that is not ours
		f.mapped, f.data = false, nil
	}
}

// Bytes returns size bytes of the file, which the caller must not change.
// Unless the file is mapped they are a copy, so the caller bounds size.
func (f *File) Bytes(offset, size uint64) ([]byte, error) {
	if offset > uint64(f.Size) || size > uint64(f.Size)-offset || size > math.MaxInt {
		return nil, fmt.Errorf("%d bytes at offset %#x lie beyond the end of the file", size, offset)
	}
	if f.data != nil {
		return f.data[offset : offset+size : offset+size], nil
	}
	data := make([]byte, size)
	if n, err := f.Reader.ReadAt(data, int64(offset)); n < len(data) {
		return nil, err
	}
	return data, nil
}
