// Package demangle spells out C++ and Rust names that anyone may have crafted.
//
// Substitutions let a name of 250 bytes stand for an exponentially large one,
// on which the demangling library works for minutes, and a call of it cannot
// be cancelled. So it runs in a child process, which exits when one name takes
// too long. That name stays mangled, and a new child goes on with the next.
//
// Both ways, the pipes carry strings that end in NUL. An empty answer means
// that the name is malformed.
package demangle

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

const (
	// maxMangled is the longest name that is demangled, in bytes.
	maxMangled = 8 << 10
	// outputBits cuts a demangled name at 16 KiB.
	outputBits = 14
	// maxSlowNames bounds the time that one image can take.
	maxSlowNames = 16
)

// Demangler demangles one image's names, for one goroutine. The zero Demangler
// is ready for use, and must be closed.
type Demangler struct {
	child     *exec.Cmd
	requests  io.WriteCloser
	answers   *bufio.Reader
	slowNames int
	err       error
}

// IsMangled reports whether a name has the form of a C++ or Rust one.
func IsMangled[T string | []byte](name T) bool {
	return len(name) > 2 && name[0] == '_' && (name[1] == 'Z' || name[1] == 'R')
}

// Names returns the source form of each name, with parameters and without
// Rust's hash. It is "" for a name that is malformed, too long or too slow.
func (d *Demangler) Names(mangled []string) []string {
	plain := make([]string, 0, len(mangled))
	if !canStartChild {
		for _, name := range mangled {
			plain = append(plain, one(name))
		}
		return plain
	}
	for len(plain) < len(mangled) && d.slowNames < maxSlowNames {
		if err := d.start(); err != nil {
			d.err = fmt.Errorf("names stay mangled: starting the demangler: %w", err)
			break
		}
		plain = append(plain, d.exchange(mangled[len(plain):])...)
		if len(plain) < len(mangled) {
			d.err = fmt.Errorf("some names stay mangled: %.40s... takes too long to demangle", mangled[len(plain)])
			d.slowNames++
			plain = append(plain, "")
		}
	}
	return plain[:len(mangled)]
}

// Err says why names that may be well formed were left mangled.
func (d *Demangler) Err() error { return d.err }

// Close ends the child, if there is one.
func (d *Demangler) Close() {
	if d.child != nil {
		d.requests.Close()
		_ = d.child.Wait() // its answers have told how it fared
		d.child = nil
	}
}

func (d *Demangler) start() error {
	if d.child != nil {
		return nil
	}
	child := &exec.Cmd{Path: "/proc/self/exe", Args: []string{childName}, Env: []string{"GOMAXPROCS=1"}}
	requests, err := child.StdinPipe()
	if err != nil {
		return err
	}
	answers, err := child.StdoutPipe()
	if err != nil {
		requests.Close()
		return err
	}
	if err := child.Start(); err != nil {
		return err
	}
	d.child, d.requests, d.answers = child, requests, bufio.NewReaderSize(answers, pipeSize)
	return nil
}

// exchange returns the answers that the child gave before it exited, if it did.
func (d *Demangler) exchange(mangled []string) []string {
	sent := make(chan struct{})
	defer func() { <-sent }()
	w := bufio.NewWriterSize(d.requests, pipeSize)
	go func() {
		defer close(sent)
		// Writing fails only once the child has exited, which the reader sees.
		for _, name := range mangled {
			if acceptable(name) {
				_, _ = w.WriteString(name)
			}
			_ = w.WriteByte(0)
		}
		_ = w.Flush()
	}()
	plain := make([]string, 0, len(mangled))
	for range mangled {
		answer, err := d.answers.ReadString(0)
		if err != nil {
			d.Close()
			break
		}
		plain = append(plain, answer[:len(answer)-1])
	}
	return plain
}

func acceptable(name string) bool { return len(name) <= maxMangled && !strings.Contains(name, "\x00") }

// one demangles a name in this process, however long that takes.
func one(name string) string {
	defer func() { _ = recover() }() // the library is not hardened; the name stays mangled
	if !acceptable(name) {
		return ""
	}
	plain, err := demangle.ToString(name, demangle.MaxLength(outputBits))
	if err != nil || strings.Contains(plain, "\x00") {
		return ""
	}
	return plain
}
