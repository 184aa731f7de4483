package symbolize

import (
	"errors"
	"fmt"
	"io/fs"

	"oprof/internal/jitmap"
	"oprof/internal/sample"
)

// nameJIT names frames from the log of what their runtime announced.
func (l *lookup) nameJIT(frames []*frame) error {
	frames = below(sample.HasSymbol, frames)
	if len(frames) == 0 {
		return nil
	}
	for _, fr := range frames {
		fr.Address = jitmap.Address(fr.offset)
	}
	if l.image.Key == "" {
		return nil
	}
	file, err := l.cached()
	if errors.Is(err, fs.ErrNotExist) {
		return nil // the runtime offered no names; the cure depends on which it is
	} else if err != nil {
		return err
	}
	defer file.Close()
	log, err := jitmap.Read(file)
	if err != nil {
		return fmt.Errorf("the copy of the JIT map: %w", err)
	}
	for _, fr := range frames {
		if s, ok := log.Lookup(fr.offset); ok {
			fr.Entry, fr.Lines = s.Start, []sample.Line{{Function: s.Name}}
		}
	}
	return nil
}
