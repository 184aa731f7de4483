// Package demangle spells out C++ and Rust names that anyone may have crafted.
//
// Substitutions let a name of 250 bytes stand for an exponentially large one,
// on which the demangling library works for minutes, and the library cannot be
// cancelled. But it reads its input as it goes, so the input is kept in pages of
// its own, which a watchdog makes unreadable when time is up. Its last step
// reads no input; if that is the slow one, it is left to run on alone.
package demangle

import (
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ianlancetaylor/demangle"
	"golang.org/x/sys/unix"

	"oprof/internal/elffile"
)

const (
	// maxMangled is the longest name that is demangled, in bytes.
	maxMangled = 8 << 10
	// outputBits cuts a demangled name at 16 KiB.
	outputBits = 14

	// Each name earns perName of CPU time, of which maxCredit can be saved up.
	// A long real name takes tens of microseconds.
	perName   = 2 * time.Millisecond
	maxCredit = 300 * time.Millisecond
	tick      = 20 * time.Millisecond

	// maxStrays is the number of abandoned calls at which all demangling stops.
	maxStrays = 2
)

// strays counts the abandoned calls that still run.
var strays atomic.Int32

// Demangler demangles one image's names, for one goroutine. The zero Demangler
// is ready for use, and must be closed.
type Demangler struct {
	input      []byte
	busy       atomic.Bool
	names      atomic.Int64 // since the last tick
	gaveUp     atomic.Bool
	stop, done chan struct{}
}

// Name returns a name's source form, with parameters and without Rust's hash.
// It returns "" if the name is malformed or too long, or once it has given up.
func (d *Demangler) Name(mangled []byte) string {
	if strays.Load() >= maxStrays {
		d.gaveUp.Store(true)
	}
	if len(mangled) > maxMangled || d.gaveUp.Load() {
		return ""
	}
	if d.input == nil {
		var err error
		if d.input, err = unix.Mmap(-1, 0, maxMangled, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err != nil {
			d.gaveUp.Store(true)
			return ""
		}
		d.stop, d.done = make(chan struct{}), make(chan struct{})
		go d.watch()
	}
	d.names.Add(1)
	d.busy.Store(true)
	defer d.busy.Store(false)
	name := unsafe.String(&d.input[0], copy(d.input, mangled))
	// Only a pack expansion makes the last step slow, and a goroutine costs as
	// much as an ordinary name.
	if !strings.Contains(name, "Dp") && !strings.Contains(name, "sp") {
		return run(name)
	}
	return d.runApart(name)
}

// runApart is run, but returns "" as soon as the watchdog gives up.
func (d *Demangler) runApart(name string) string {
	answer := make(chan string, 1)
	go func() { answer <- run(name) }()
	select {
	case plain := <-answer:
		return plain
	case <-d.done:
	}
	strays.Add(1)
	go func(input []byte) {
		<-answer
		_ = unix.Munmap(input) // fails only for a range that is not ours
		strays.Add(-1)
	}(d.input)
	d.input = nil
	return ""
}

// run returns "" for a name that is malformed or has become unreadable.
func run(name string) (plain string) {
	var err error
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer elffile.Recover(&err)
	// The result is built afresh, and holds nothing of the input.
	plain, _ = demangle.ToString(name, demangle.MaxLength(outputBits))
	return plain
}

// watch charges for each tick that finds a name in progress. It charges CPU
// time, so that a loaded machine demangles all that an idle one does.
func (d *Demangler) watch() {
	defer close(d.done)
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for credit, before := maxCredit, cpuTime(); credit > 0; {
		select {
		case <-d.stop:
			return
		case <-ticker.C:
		}
		now := cpuTime()
		if d.busy.Load() {
			credit -= min(now-before, tick)
		}
		credit, before = min(credit+perName*time.Duration(d.names.Swap(0)), maxCredit), now
	}
	d.gaveUp.Store(true)
	_ = unix.Mprotect(d.input, unix.PROT_NONE) // fails only for a range that is not ours
}

func cpuTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t) // fails only for an unknown clock
	return time.Duration(t.Nano())
}

// GaveUp says whether names have been left mangled for want of time.
func (d *Demangler) GaveUp() bool { return d.gaveUp.Load() }

// Close stops the watchdog.
func (d *Demangler) Close() {
	if d.input != nil {
		close(d.stop)
		<-d.done
		_ = unix.Munmap(d.input) // fails only for a range that is not ours
	}
}
