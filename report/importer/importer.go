// Package importer makes a store of another profiler's file: perf.data, pprof or
// folded stacks. Reports then read it as they read an archive.
// docs/internals/import.md has the design and the limits.
package importer

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/klauspost/compress/gzip"

	"oprof/collector/perfdata"
	"oprof/internal/printable"
	"oprof/internal/safefile"
	"oprof/internal/sample"
	"oprof/store"
	"oprof/symbolize"
)

// maxSpooled bounds a perf.data that comes through a pipe or gzip, and so must
// be copied to a temporary file before it is read.
const maxSpooled = 64 << 30

var errNoSamples = errors.New("it holds no samples")

// input is a file that has been opened and recognised.
type input struct {
	file *os.File
	info fs.FileInfo
	// content is the file from its start, out of gzip if need be.
	content *bufio.Reader
	zipped  bool
	format  format
}

// openInput opens a file, a pipe, or for "-" standard input.
func openInput(path string) (*input, error) {
	if path == "-" {
		path = "/dev/stdin"
	}
	file, err := os.Open(perfdata.HeaderPath(path))
	if errors.Is(err, fs.ErrPermission) {
		return nil, errors.New("permission denied; use sudo, or have its owner give it to you with chown")
	} else if err != nil {
		return nil, errors.Unwrap(err)
	}
	in := &input{file: file, content: bufio.NewReaderSize(file, headSize)}
	if err := in.recognise(); err != nil {
		file.Close()
		return nil, err
	}
	return in, nil
}

func (in *input) recognise() (err error) {
	if in.info, err = in.file.Stat(); err != nil {
		return err
	}
	if magic, _ := in.content.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(in.content)
		if err != nil {
			return damagedGzip(err)
		}
		in.content, in.zipped = bufio.NewReaderSize(unzipped, headSize), true
	}
	head, err := in.content.Peek(headSize)
	if err != nil && err != io.EOF {
		if in.zipped {
			return damagedGzip(err)
		}
		return cmp.Or(errors.Unwrap(err), err)
	}
	in.format = formatOf(head)
	return nil
}

func damagedGzip(err error) error {
	return fmt.Errorf("its gzip data is damaged or cut short (%w); copy it again", err)
}

// seekable reports whether the content can be read from the file at any offset.
func (in *input) seekable() bool { return in.info.Mode().IsRegular() && !in.zipped }

// written returns when the file was last written to. For a pipe that is now.
func (in *input) written() time.Time {
	if in.info.Mode().IsRegular() {
		return in.info.ModTime()
	}
	return time.Now()
}

// limited returns the content, or an error as soon as it is known to exceed a limit.
func (in *input) limited(limit int64) (io.Reader, error) {
	tooLarge := fmt.Errorf("it holds more than the %s that oprof reads of such a file", humanize.IBytes(uint64(limit)))
	if in.seekable() && in.info.Size() > limit {
		return nil, tooLarge
	}
	return &limitedReader{in: in, left: limit, tooLarge: tooLarge}, nil
}

type limitedReader struct {
	in       *input
	left     int64
	tooLarge error
}

func (r *limitedReader) Read(p []byte) (int, error) {
	n, err := r.in.content.Read(p)
	r.left -= int64(n)
	switch {
	case r.left < 0:
		return 0, r.tooLarge
	case err != nil && err != io.EOF && r.in.zipped:
		return n, damagedGzip(err)
	}
	return n, err
}

// Open reads a file of any format that oprof knows, an archive included. It tells
// names.Warn of what it cannot use, and adds to names the places that the file implies.
func Open(path string, names *symbolize.Options) (*store.Store, error) {
	in, err := openInput(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", printable.Text(path), err)
	}
	defer in.file.Close()
	if in.format == archiveFormat && in.seekable() {
		return store.OpenArchive(path)
	}
	st, err := in.convert(path, names)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", printable.Text(path), err)
	}
	return st, nil
}

func (in *input) convert(path string, names *symbolize.Options) (st *store.Store, err error) {
	scratch, err := store.NewScratch()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			scratch.Close()
		}
	}()
	var images func(key string) (*os.File, error)
	switch in.format {
	case perfFormat:
		images, err = in.readPerf(path, names, scratch.Append)
	case pprofFormat:
		err = in.read(readPprof, maxPprofBytes, scratch.Append)
	case foldedFormat:
		err = in.read(readFolded, maxFoldedBytes, scratch.Append)
	default:
		err = in.format.refusal()
	}
	if err != nil {
		return nil, err
	}
	return scratch.Open(filepath.Base(path), images)
}

// emitFunc takes each batch of a file in turn.
type emitFunc = func(*sample.Batch) error

func (in *input) read(parse func(io.Reader, time.Time, emitFunc) error, limit int64, emit emitFunc) error {
	content, err := in.limited(limit)
	if err != nil {
		return err
	}
	return parse(content, in.written(), emit)
}

func (in *input) readPerf(path string, names *symbolize.Options, emit emitFunc) (func(string) (*os.File, error), error) {
	file := in.file
	if !in.seekable() {
		spooled, err := in.spool()
		if err != nil {
			return nil, err
		}
		defer spooled.Close()
		file = spooled
	}
	names.ImagePaths = append(slices.Clone(names.ImagePaths), perfdata.BuildIDCache())
	result, err := perfdata.Read(file, perfdata.Config{
		Written: in.written(), ImagePaths: names.ImagePaths, Vmlinux: names.Vmlinux, Debuginfod: names.Debuginfod,
	}, emit)
	if err != nil {
		return nil, err
	}
	if names.Warn != nil {
		for _, note := range result.Notes {
			names.Warn(printable.Text(path + ": " + note))
		}
	}
	return result.OpenImage, nil
}

// spool copies the content to a temporary file.
func (in *input) spool() (*os.File, error) {
	content, err := in.limited(maxSpooled)
	if err != nil {
		return nil, err
	}
	spooled, err := safefile.CreateNameless()
	if err != nil {
		return nil, err
	}
	if _, err := io.Copy(spooled, content); err != nil {
		spooled.Close()
		return nil, err
	}
	return spooled, nil
}
