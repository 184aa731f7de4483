// Package perfdata reads a file that "perf record" wrote. The file is both the
// source of the resolver's records and the machine that the resolver asks, so its
// samples are unwound and counted as live ones are.
//
// It reads the file twice. The first pass, the survey, checks it and gathers what
// holds for all of it. The second, the replay, feeds the resolver in order of time.
// docs/internals/import.md has the rules for which files may name a sample.
package perfdata

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"oprof/internal/sample"
)

// Config says where the recorded files may be found.
type Config struct {
	// Written is when perf finished the file. It dates the samples, unless the file has a wall clock.
	Written time.Time
	// ImagePaths are files, and folders that hold files by path, by name or as
	// perf's build-ID cache does.
	ImagePaths []string
	Vmlinux    string
	// Debuginfod, unless nil, fetches the "executable" or the "debuginfo" with a build ID.
	Debuginfod func(buildID, artifact string) (*os.File, error)
}

// Result is what is left of a recording once its batches have been handed over.
type Result struct {
	// Notes are sentences on what the file lacks, or holds and oprof cannot use.
	Notes []string
	// OpenImage opens the bytes that have an image's key, or gives fs.ErrNotExist.
	OpenImage func(key string) (*os.File, error)
}

// Read hands a recording's samples to emit, in batches of bounded size.
func Read(file *os.File, cfg Config, emit func(*sample.Batch) error) (*Result, error) {
	rec, err := openRecording(file)
	if err != nil {
		return nil, err
	}
	defer rec.close()
	s, err := newSurvey(rec)
	if err != nil {
		return nil, err
	}
	m := newRecordedMachine(s, cfg)
	if err := replay(s, m, emit); err != nil {
		return nil, err
	}
	return &Result{Notes: s.notes, OpenImage: m.cache.open}, nil
}

// The first bytes of a file: today's, a big-endian machine's, and those from before Linux 3.3.
const magic, swappedMagic, oldMagic = "PERFILE2", "2ELIFREP", "PERFFILE"

// HasMagic reports whether a file that begins with head is one of perf's.
func HasMagic(head []byte) bool {
	start := string(head[:min(len(head), len(magic))])
	return start == magic || start == swappedMagic || start == oldMagic
}

// HeaderPath returns the file that holds a recording's header. That is path itself,
// unless it is the folder that perf's --threads or --kcore makes.
func HeaderPath(path string) string {
	inside := filepath.Join(path, "data")
	if info, err := os.Stat(inside); err == nil && info.Mode().IsRegular() {
		return inside
	}
	return path
}

// BuildIDCache returns the folder in which perf keeps copies of the files that it has sampled.
func BuildIDCache() string {
	home, _ := os.UserHomeDir() // without one, perf uses the working directory too
	return cmp.Or(os.Getenv("PERF_BUILDID_DIR"), filepath.Join(home, ".debug"))
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("this perf.data is damaged: %s; copy it again, or record anew", fmt.Sprintf(format, args...))
}

// cString returns the text before the first NUL.
func cString(b []byte) string {
	text, _, _ := bytes.Cut(b, []byte{0})
	return string(text)
}
