package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// output is where a report goes. A report that fails leaves an existing file as it was.
type output struct {
	path    string
	file    *os.File // nil until the first write to a link, pipe or device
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
		return &output{path: path}, nil
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o666), renameio.WithExistingPermissions())
	if pathErr := new(*fs.PathError); errors.As(err, pathErr) {
		return nil, fmt.Errorf("cannot write %s: %w", path, (*pathErr).Err)
	} else if err != nil {
		return nil, err
	}
	return &output{path: path, file: pending.File, pending: pending}, nil
}

func (o *output) Write(p []byte) (n int, err error) {
	o.before()
	if o.file == nil {
		if o.file, err = os.OpenFile(o.path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666); err != nil {
			return 0, err
		}
	}
	return o.file.Write(p)
}

// keep completes the file.
func (o *output) keep() error {
	switch {
	case o.pending != nil:
		return o.pending.CloseAtomicallyReplace()
	case o.path != "" && o.file != nil:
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
