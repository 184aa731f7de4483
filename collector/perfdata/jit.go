package perfdata

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"oprof/collector/code"
	"oprof/collector/process"
	"oprof/internal/jitmap"
	"oprof/internal/safefile"
	"oprof/internal/sample"
)

// jitKind is the kind of code in anonymous memory. A finished perf-PID.map does not
// say when its lines were written, so it names only the addresses that one function
// has had. A JVM's map lists the code of one moment, and names none.
type jitKind struct {
	code.Base
	machine *recordedMachine
	maps    map[*process.Process]*jitmap.Index[string]
}

func (m *recordedMachine) newJITKind(*code.Env) code.Kind {
	return &jitKind{machine: m, maps: map[*process.Process]*jitmap.Index[string]{}}
}

// Resolve implements [code.Kind].
func (k *jitKind) Resolve(s *code.Sample, f *code.Frame, out *code.Stack) code.Result {
	if !f.Anonymous {
		return code.Declined
	}
	p := s.Thread.Process
	if k.maps[p] == nil {
		k.maps[p] = k.read(p)
	}
	var function string
	for turn, name := range k.maps[p].Turns(f.Address) {
		if turn > 0 && *name != function {
			function = ""
			break
		}
		function = *name
	}
	if function == "" {
		out.Add(sample.Image{Kind: sample.JIT, Path: sample.JITPath}, jitmap.Offset(0, jitmap.Unsure))
	} else {
		image := sample.Image{Kind: sample.Imported, Path: sample.JITPath}
		out.AddNamed(image, xxhash.Sum64String(function), sample.Line{Function: function})
	}
	return code.Volatile // a forked child shares its parent's mappings, but not its map
}

// Detach implements [code.Kind].
func (k *jitKind) Detach(p *process.Process) { delete(k.maps, p) }

// read returns the functions in a process's map: none, if it is missing or cannot be read whole.
func (k *jitKind) read(p *process.Process) *jitmap.Index[string] {
	none, functions := &jitmap.Index[string]{}, &jitmap.Index[string]{}
	if slices.ContainsFunc(p.Space.Mappings, func(m process.Mapping) bool { return path.Base(m.Path()) == "libjvm.so" }) {
		return none
	}
	file := k.open(p)
	if file == nil {
		return none
	}
	defer file.Close()
	limited := &io.LimitedReader{R: file, N: jitmap.MaxLogBytes}
	lines := bufio.NewScanner(limited)
	for lines.Scan() {
		if s, ok := jitmap.ParseLine(lines.Bytes()); ok && !functions.Add(s.Start, s.Size, s.Name) {
			return none
		}
	}
	if lines.Err() != nil || limited.N == 0 {
		return none
	}
	return functions
}

// open returns the map that the user has brought, or else the one in /tmp if it was
// made before the recording ended and written to after the process began.
func (k *jitKind) open(p *process.Process) *os.File {
	// slack covers the time that perf takes to finish its file.
	const slack = 10 * time.Second
	m, name := k.machine, fmt.Sprintf("perf-%d.map", p.PID)
	for _, dir := range m.cfg.ImagePaths {
		if file, err := safefile.Open(filepath.Join(dir, name)); err == nil {
			return file
		}
	}
	file, err := safefile.Open(filepath.Join("/tmp", name))
	if err != nil {
		return nil
	}
	var stat unix.Statx_t
	err = unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_MTIME|unix.STATX_BTIME, &stat)
	begun, ended := m.latestWall(p.Started).Add(-slack), m.latestWall(m.last)
	if err != nil || !m.mayBeHere || stat.Mtime.Sec < begun.Unix() || stat.Btime.Sec > ended.Unix() {
		file.Close()
		return nil
	}
	return file
}
