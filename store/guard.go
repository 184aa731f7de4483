package store

import (
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"

	"oprof/internal/sample"
)

const (
	// maxDeaths is how often naming one image may end the process.
	maxDeaths = 3
	// maxSuspects bounds the list of the images that did.
	maxSuspects = 64
)

// guardNaming keeps one image from stopping retention for good. Any user can
// run a file whose debug data exhausts the memory of whoever reads it. So the
// key being named is noted in a file, where it stays if the process dies, and
// an image that has been there too often is sealed without names.
func guardNaming(notes *os.File, name NameFunc, log *slog.Logger) NameFunc {
	if name == nil {
		return nil
	}
	// The guard does what it can: a full disk must not keep names from being found.
	text, _ := io.ReadAll(io.NewSectionReader(notes, 0, maxSuspects*(maxKeyLength+1)))
	suspects := strings.Fields(string(text))
	note := func(keys []string) {
		text := strings.Join(keys[max(len(keys)-maxSuspects, 0):], "\n")
		if _, err := notes.WriteAt([]byte(text), 0); err == nil {
			_ = notes.Truncate(int64(len(text)))
		}
	}
	return func(img sample.Image, offsets []uint64, stored []sample.Name) []sample.Name {
		others := slices.DeleteFunc(slices.Clone(suspects), func(key string) bool { return key == img.Key })
		if len(suspects)-len(others) >= maxDeaths {
			log.Warn("sealing an image without names, as reading it keeps ending the process", "path", img.Path, "key", img.Key)
			return nil
		}
		note(append(suspects, img.Key))
		names := name(img, offsets, stored)
		suspects = others
		note(suspects)
		return names
	}
}
