package main

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/term"

	"oprof/internal/printable"
)

const (
	progressDelay    = 500 * time.Millisecond // quicker work shows nothing
	progressInterval = 200 * time.Millisecond
	eraseLine        = "\r\x1b[K"
)

// progress keeps one line on a terminal that says what a long report is doing.
type progress struct {
	out   *os.File
	mu    sync.Mutex
	timer *time.Timer // nil when stopped, or when out is no terminal
	began time.Time
	doing string
	shown bool
}

func showProgress(out *os.File) *progress {
	p := &progress{out: out, began: time.Now(), doing: "reading samples"}
	p.mu.Lock()
	defer p.mu.Unlock()
	if term.IsTerminal(int(p.out.Fd())) && os.Getenv("TERM") != "dumb" {
		p.timer = time.AfterFunc(progressDelay, p.draw)
	}
	return p
}

func (p *progress) draw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer == nil {
		return
	}
	// A line that wrapped could not be erased.
	width, _, err := term.GetSize(int(p.out.Fd()))
	if err != nil || width < 2 {
		width = 80
	}
	fmt.Fprintf(p.out, "%s%.*s", eraseLine, width-1, fmt.Sprintf("%.0fs: %s", time.Since(p.began).Seconds(), p.doing))
	p.shown = true
	p.timer.Reset(progressInterval)
}

func (p *progress) naming(image string, done, total int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		p.doing = fmt.Sprintf("naming addresses in %s, %d of %d", printable.Text(filepath.Base(image)), done, total)
	}
}

// above erases the line and runs do, which may print; the line returns below that.
func (p *progress) above(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shown {
		p.shown = false
		fmt.Fprint(p.out, eraseLine)
	}
	do()
}

func (p *progress) stop() {
	p.above(func() {
		if p.timer != nil {
			p.timer.Stop()
			p.timer = nil
		}
	})
}
