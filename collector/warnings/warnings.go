// Package warnings keeps what has gone wrong during a collection, for the log
// and for "oprof status".
package warnings

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"
)

// maxPerKind bounds the messages of one kind that are remembered and logged.
const maxPerKind = 64

// List holds warnings by kind, so that many of one kind hide none of another.
// A warning's kind is its format. A List is safe for concurrent use.
type List struct {
	log *slog.Logger

	mu    sync.Mutex
	kinds []*kind
}

type kind struct {
	format   string
	messages []string
}

// New returns an empty list that also logs each new warning.
func New(log *slog.Logger) *List { return &List{log: log} }

func (l *List) kind(format string) *kind {
	for _, k := range l.kinds {
		if k.format == format {
			return k
		}
	}
	k := &kind{format: format}
	l.kinds = append(l.kinds, k)
	return k
}

// Add records a warning, unless it is there already.
func (l *List) Add(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	l.mu.Lock()
	defer l.mu.Unlock()
	k := l.kind(format)
	switch {
	case slices.Contains(k.messages, message):
	case len(k.messages) == maxPerKind:
		k.messages[maxPerKind-1] = message
	default:
		k.messages = append(k.messages, message)
		go l.log.Warn(message) // the log may be a file on a disk that hangs
	}
}

// Remove withdraws a warning whose cause has passed.
func (l *List) Remove(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	l.mu.Lock()
	defer l.mu.Unlock()
	k := l.kind(format)
	k.messages = slices.DeleteFunc(k.messages, func(m string) bool { return m == message })
}

// Lines returns one line for each kind: its latest warning, and how many others there are.
func (l *List) Lines() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var lines []string
	for _, k := range l.kinds {
		switch others := len(k.messages) - 1; {
		case others == 0:
			lines = append(lines, k.messages[0])
		case others == maxPerKind-1:
			lines = append(lines, fmt.Sprintf("%s (and at least %d more like it)", k.messages[others], others))
		case others > 0:
			lines = append(lines, fmt.Sprintf("%s (and %d more like it)", k.messages[others], others))
		}
	}
	return lines
}
