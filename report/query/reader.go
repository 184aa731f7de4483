package query

import (
	"errors"
	"fmt"
	"io/fs"

	"oprof/daemon/control"
	"oprof/report/importer"
	"oprof/store"
	"oprof/symbolize"
)

// Reader answers queries on a session directory or an archive.
// It is safe for concurrent use.
type Reader struct {
	Store *store.Store

	dir, archive string // one is set
	names        namer
}

// Open opens a session directory.
func Open(dir string, opts symbolize.Options) (*Reader, error) {
	st, err := store.Open(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, &EmptyError{Reason: fmt.Sprintf("there are no sessions in %s: "+
			"take samples with 'oprof start' or 'oprof record', or name another directory with --session-dir", dir)}
	case err != nil:
		return nil, err
	}
	return &Reader{Store: st, dir: dir, names: namer{namer: symbolize.New(st.OpenImage, opts)}}, nil
}

// OpenSelection opens the archive or the other profiler's file that sel names, or else dir.
func OpenSelection(dir string, sel Selection, opts symbolize.Options) (*Reader, error) {
	if sel.Archive == "" {
		return Open(dir, opts)
	}
	open := store.OpenArchive
	if sel.anyFormat {
		open = func(path string) (*store.Store, error) { return importer.Open(path, &opts) }
	}
	st, err := open(sel.Archive)
	if err != nil {
		return nil, err
	}
	return &Reader{Store: st, archive: sel.Archive, names: namer{namer: symbolize.New(st.OpenImage, opts)}}, nil
}

// Close releases the store.
func (rd *Reader) Close() error { return rd.Store.Close() }

// Refresh asks the directory's daemon to write out what it holds. It is no
// error that there is none, or that this user may not ask.
func (rd *Reader) Refresh() error {
	if rd.dir == "" {
		return nil
	}
	err := control.Dump(rd.dir)
	if errors.Is(err, control.ErrNoDaemon) || errors.Is(err, control.ErrHungUp) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}
