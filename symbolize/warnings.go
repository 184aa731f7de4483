package symbolize

import (
	"fmt"
	"regexp"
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
	cause  string // as it was for the first path
	kind   string // the cause without its paths and build IDs
	images []sample.Image
	share  string   // of the samples that they affect, if known
	paths  []string // of the images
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

// WeighWarnings has each warning that is being held say how much its images matter.
func (s *Symbolizer) WeighWarnings(share func([]sample.Image) string) {
	w := &s.warnings
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, held := range w.held {
		if held.share == "" {
			held.share = share(held.images)
		}
	}
}

var particulars = regexp.MustCompile(`\S*/[^\s:]*|\b(0x[0-9a-f]+|[0-9a-f]{16,})\b`)

func (w *warnings) add(img sample.Image, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.warn == nil || w.told[img] {
		return
	}
	w.told[img] = true
	kind := particulars.ReplaceAllString(strings.ReplaceAll(err.Error(), img.Path, ""), "")
	i := slices.IndexFunc(w.held, func(other *warning) bool { return other.kind == kind })
	if i < 0 {
		i = len(w.held)
		w.held = append(w.held, &warning{cause: err.Error(), kind: kind})
	}
	w.held[i].images = append(w.held[i].images, img)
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
		line := subject + ": " + held.cause
		if held.share != "" {
			line += " (" + held.share + ")"
		}
		w.warn(printable.Text(line))
	}
	w.held = nil
}
