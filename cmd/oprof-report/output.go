package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// output is where a report goes. A report that fails leaves an existing file as
// it was, and one that is interrupted while it reads leaves nothing behind.
type output struct {
	path    string
	inPlace bool     // path is a link, pipe or device, which is written through
	file    *os.File // nil until the first write
	pending *renameio.PendingFile
	before  func() // runs before each write
}

// openOutput prepares to write to path, or to standard output for "" and "-".
func openOutput(path string) (*output, error) {
	if path == "" || path == "-" {
		return &output{file: os.Stdout}, nil
	}
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		return nil, fmt.Errorf("cannot write %s: it is a directory", path)
	} else if err == nil && !info.Mode().IsRegular() {
		return &output{path: path, inPlace: true}, nil
	}
	// Find out now, and not after the work, that the file cannot be made.
	trial := &output{path: path}
	defer trial.discard()
	return &output{path: path}, trial.create()
}

func (o *output) create() (err error) {
	if o.inPlace {
		o.file, err = os.OpenFile(o.path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
	} else if o.pending, err = renameio.NewPendingFile(o.path, renameio.WithTempDir(filepath.Dir(o.path)), renameio.WithPermissions(0o666), renameio.WithExistingPermissions()); err == nil {
		o.file = o.pending.File
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot write %s: %w", o.path, pathErr.Err)
	}
	return err
}

func (o *output) Write(p []byte) (int, error) {
	o.before()
	if o.file == nil {
		if err := o.create(); err != nil {
			return 0, err
		}
	}
	return o.file.Write(p)
}

// keep completes the file.
func (o *output) keep() error {
	if _, err := o.Write(nil); o.path != "" && err != nil { // an empty report is a file too
		return err
	}
	switch {
	case o.pending != nil:
		return o.pending.CloseAtomicallyReplace()
	case o.inPlace:
		return o.file.Close()
	}
	return nil
}

// discard removes a file that was not kept.
func (o *output) discard() {
	if o.pending != nil {
		_ = o.pending.Cleanup() // the report's own error matters more
	}
}
