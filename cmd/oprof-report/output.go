package main

import (
	"path/filepath"

	"oprof/internal/safefile"
	"oprof/report/query"
)

// output is where a report goes. It is created at the first write, so that a
// report that is interrupted while it reads leaves nothing behind.
type output struct {
	path        string
	stores      []string // what the report is made from
	file        *safefile.Output
	beforeWrite func()
}

// newOutput prepares to write to path, or to standard output for "" and "-".
func newOutput(path string, r *query.Request) (*output, error) {
	if path == "" || path == "-" {
		path = "/dev/stdout"
	}
	stores, readsDir := r.Archives()
	if readsDir {
		// The directory may have been there before oprof, with any mode.
		stores = append(stores, r.Dir, filepath.Join(r.Dir, "sessions"))
	}
	return &output{path: path, stores: stores}, safefile.CheckOutput(path)
}

func (o *output) begin() error {
	o.beforeWrite()
	if o.file != nil {
		return nil
	}
	file, err := safefile.CreateOutput(o.path)
	if err != nil {
		return err
	}
	file.ShareLike(o.stores...)
	o.file = file
	return nil
}

func (o *output) Write(p []byte) (int, error) {
	if err := o.begin(); err != nil {
		return 0, err
	}
	return o.file.Write(p)
}

// commit completes the output. An empty report is a file too.
func (o *output) commit() error {
	if err := o.begin(); err != nil {
		return err
	}
	return o.file.Commit()
}

// close leaves an existing file as it was, unless the output was committed.
func (o *output) close() {
	if o.file != nil {
		_ = o.file.Close() // the report's own error matters more
	}
}
