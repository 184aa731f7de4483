package perfdata

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"oprof/collector/machine"
	"oprof/internal/safefile"
)

// localFile is a [machine.File] of this machine. It is open only from a read until
// Close, so that a recording may have more files than a process has descriptors.
type localFile struct {
	path string
	info fs.FileInfo // when it was found
	file *os.File
}

func statFile(path string) (*localFile, error) {
	if err := safefile.Probe(path); err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	return &localFile{path: path, info: info}, nil
}

func sameContent(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

// reopen opens the file, unless it has changed since it was found.
func (f *localFile) reopen() (*os.File, error) {
	file, err := safefile.Open(f.path)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !sameContent(info, f.info) {
		file.Close()
		return nil, &fs.PathError{Op: "open", Path: f.path, Err: fs.ErrNotExist}
	}
	return file, nil
}

func (f *localFile) ReadAt(p []byte, offset int64) (n int, err error) {
	if f.file == nil {
		if f.file, err = f.reopen(); err != nil {
			return 0, err
		}
	}
	return f.file.ReadAt(p, offset)
}

func (f *localFile) Stamp() (machine.Stamp, error) { return machine.Stamp{Size: f.info.Size()}, nil }
func (*localFile) Watch() machine.Watch            { return 0 }

func (f *localFile) Keep(cache machine.ImageCache, key string) {
	f.Close()
	cache.(*imageCache).files[key] = f
}

func (f *localFile) Close() {
	if f.file != nil {
		f.file.Close()
		f.file = nil
	}
}

// imageCache is a [machine.ImageCache] that copies no file: it remembers where each
// is, and keeps in memory the bytes that are in none. The replay alone changes it.
type imageCache struct {
	files map[string]*localFile
	bytes map[string][]byte
}

func newImageCache() *imageCache {
	return &imageCache{files: map[string]*localFile{}, bytes: map[string][]byte{}}
}

func (c *imageCache) Has(key string) bool { return c.files[key] != nil || c.bytes[key] != nil }

func (*imageCache) KeepFile(_ string, f *os.File) { f.Close() }
func (*imageCache) Append(string, []byte) error   { return errors.ErrUnsupported }
func (*imageCache) Read(string, int64) []byte     { return nil }

func (c *imageCache) Keep(key string, r io.Reader) (err error) {
	c.bytes[key], err = io.ReadAll(r)
	return err
}

func (c *imageCache) open(key string) (*os.File, error) {
	if f := c.files[key]; f != nil {
		return f.reopen()
	}
	if c.bytes[key] == nil {
		return nil, &fs.PathError{Op: "open image", Path: key, Err: fs.ErrNotExist}
	}
	fd, err := unix.MemfdCreate("oprof-image", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), key)
	if _, err := io.Copy(io.NewOffsetWriter(file, 0), bytes.NewReader(c.bytes[key])); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
