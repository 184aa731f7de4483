package symbolize

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"oprof/internal/printable"
	"oprof/internal/sample"
)

// warnings tells of each image once, and of images with one cause together.
type warnings struct {
	warn func(string) // nil to say nothing

	mu      sync.Mutex
	told    map[sample.Image]bool
	holders int
	held    []*warning
}

type warning struct {
	cause string   // as it was for the first path
	kind  string   // the cause without that path
	paths []string // of the images
}

// FoldWarnings holds warnings back until done is called, and then gives one line
// for each cause.
func (s *Symbolizer) FoldWarnings() (done func()) {
	w := &s.warnings
	w.mu.Lock()
	defer w.mu.Unlock()
	w.holders++
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.holders--
		w.flush()
	}
}

func (w *warnings) add(img sample.Image, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.warn == nil || w.told[img] {
		return
	}
	w.told[img] = true
	kind := strings.ReplaceAll(err.Error(), img.Path, "")
	i := slices.IndexFunc(w.held, func(other *warning) bool { return other.kind == kind })
	if i < 0 {
		i = len(w.held)
		w.held = append(w.held, &warning{cause: err.Error(), kind: kind})
	}
	if !slices.Contains(w.held[i].paths, img.Path) {
		w.held[i].paths = append(w.held[i].paths, img.Path)
	}
	if w.holders == 0 {
		w.flush()
	}
}

func (w *warnings) flush() {
	for _, held := range w.held {
		subject := held.paths[0]
		if others := len(held.paths) - 1; others == 1 {
			subject += " and " + held.paths[1]
		} else if others > 1 {
			subject += fmt.Sprintf(" and %d more files", others)
		}
		w.warn(printable.Text(subject + ": " + held.cause))
	}
	w.held = nil
}
