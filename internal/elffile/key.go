package elffile

import (
	"crypto/sha256"
	"debug/elf"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"io"
	"strings"
)

const (
	// MaxHashedSize is the largest file that can be known by its content.
	MaxHashedSize = 4 << 30
	// maxSummedNames is how much of the symbols' names goes into a key.
	maxSummedNames = 256 << 20

	contentPrefix = "sha256"
)

// Key returns the identity of the file's bytes, as sample.Image defines it:
// its build ID, else a hash of all its content.
//
// GNU ld leaves the symbol table out of a build ID, so renaming a function
// may not change it. The key of a file that has that table is therefore its
// build ID, "-" and a checksum of the symbols' names.
func (f *File) Key() (string, error) {
	// Shorter IDs were typed by someone, not hashed from the content.
	const minBuildID = 2 * 8
	if id := f.BuildID(); len(id) >= minBuildID {
		symbols := f.SectionByType(elf.SHT_SYMTAB)
		if symbols == nil || uint64(symbols.Link) >= uint64(len(f.Sections)) {
			return id, nil
		}
		names, h := f.Sections[symbols.Link], crc32.NewIEEE()
		if _, err := io.Copy(h, io.NewSectionReader(f.Reader, int64(names.Offset), int64(min(names.FileSize, maxSummedNames)))); err != nil {
			return "", err
		}
		return id + "-" + hex.EncodeToString(h.Sum(nil)), nil
	}
	if f.Size > MaxHashedSize {
		return "", errors.New("the file has no build ID and is larger than 4 GiB")
	}
	h := sha256.New()
	if _, err := io.Copy(h, io.NewSectionReader(f.Reader, 0, f.Size)); err != nil {
		return "", err
	}
	return contentPrefix + "-" + hex.EncodeToString(h.Sum(nil)[:20]), nil
}

// KeyBuildID returns the build ID in an ELF file's key, or "" if it has none.
func KeyBuildID(key string) string {
	if id, _, _ := strings.Cut(key, "-"); id != contentPrefix {
		return id
	}
	return ""
}

// SameBuild reports whether two keys are equal, or those of one build before
// and after stripping.
func SameBuild(a, b string) bool {
	return a != "" && b != "" && (a == b || a == KeyBuildID(b) || b == KeyBuildID(a))
}
