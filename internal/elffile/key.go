package elffile

import (
	"cmp"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash"
	"hash/crc32"
	"io"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

const (
	// MaxHashedSize is the largest file that can be known by its content.
	MaxHashedSize = 4 << 30

	// A key's sums read at most this much of one section of data, of all
	// sections, and of the symbols' names. Data is limited so that a gigabyte
	// of embedded assets, which no name depends on, is not read from disk.
	maxSummedData  = 4 << 20
	maxSummed      = 512 << 20
	maxSummedNames = 256 << 20

	// minBuildID is in hex digits. Shorter IDs were typed by someone.
	minBuildID = 16

	contentPrefix = "sha256"
)

// Key returns the identity of the file's bytes, as sample.Image defines it:
//
//	BUILDID-CODE           a stripped file
//	BUILDID-CODE-SYMBOLS   a file with a symbol table
//	sha256-CONTENT         a file without a build ID
//
// A build ID alone proves nothing: some builds fix it, and patching a file
// leaves it as it was. CODE is a hash of what is loaded, in 16 digits. SYMBOLS
// is a checksum of the symbols' names, in 8, as GNU ld leaves those out of a
// build ID. Both guard against accidents, not against forgery.
//
// Stores hold keys that have no CODE too, and [File.Matches] accepts them.
func (f *File) Key() (string, error) {
	id := f.BuildID()
	if len(id) < minBuildID {
		return f.contentKey()
	}
	code, err := f.codeSum()
	if err != nil {
		return "", err
	}
	symbols, err := f.symbolsSum()
	if err != nil {
		return "", err
	}
	return keyParts{id, code, symbols}.String(), nil
}

// Matches reports whether f is the file with a key, or that file before or
// after stripping. It reads only as much as the key speaks of.
func (f *File) Matches(key string) (bool, error) {
	want := parseKey(key)
	if want.buildID == contentPrefix {
		content, err := f.contentKey()
		return content == key, err
	}
	if want.buildID == "" || want.buildID != f.BuildID() {
		return false, nil
	}
	if want.symbols != "" {
		symbols, err := f.symbolsSum()
		if err != nil || symbols != "" && symbols != want.symbols {
			return false, err
		}
	}
	if want.code == "" {
		return true, nil
	}
	code, err := f.codeSum()
	return code == want.code, err
}

// KeyBuildID returns the build ID in an ELF file's key, or "" if it has none.
func KeyBuildID(key string) string {
	if id := parseKey(key).buildID; id != contentPrefix {
		return id
	}
	return ""
}

// KeyWithoutCode returns a key that [File.Matches] checks without reading code:
// for a debug file, which has none, or a copy whose code has been checked.
func KeyWithoutCode(key string) string {
	parts := parseKey(key)
	if parts.code == "" {
		return key
	}
	parts.code = ""
	return parts.String()
}

// IsStrippedKey reports whether a key is that of a file with a build ID and no symbol table.
func IsStrippedKey(key string) bool {
	parts := parseKey(key)
	return parts.buildID != contentPrefix && parts.symbols == ""
}

// IsUnstrippedKeyOf reports whether a file with key can be one with the stripped
// key as it was before stripping.
func IsUnstrippedKeyOf(key, stripped string) bool {
	sum, ok := strings.CutPrefix(key, stripped)
	return ok && len(sum) == len("-")+2*crc32.Size && sum[0] == '-'
}

type keyParts struct{ buildID, code, symbols string }

func parseKey(key string) keyParts {
	var parts keyParts
	parts.buildID, key, _ = strings.Cut(key, "-")
	for sum := range strings.SplitSeq(key, "-") {
		if len(sum) == 16 {
			parts.code = sum
		} else {
			parts.symbols = sum
		}
	}
	return parts
}

func (p keyParts) String() string {
	key := p.buildID
	for _, sum := range []string{p.code, p.symbols} {
		if sum != "" {
			key += "-" + sum
		}
	}
	return key
}

func (f *File) contentKey() (string, error) {
	if f.Size > MaxHashedSize {
		return "", errors.New("the file has no build ID and is larger than 4 GiB")
	}
	h := sha256.New()
	if err := f.feed(h, 0, uint64(f.Size)); err != nil {
		return "", err
	}
	return contentPrefix + "-" + hex.EncodeToString(h.Sum(nil)[:20]), nil
}

// symbolsSum returns "" for a file without a symbol table.
func (f *File) symbolsSum() (string, error) {
	symbols := f.SectionByType(elf.SHT_SYMTAB)
	if symbols == nil || uint64(symbols.Link) >= uint64(len(f.Sections)) {
		return "", nil
	}
	names := f.Sections[symbols.Link]
	h := crc32.NewIEEE()
	err := f.feed(h, names.Offset, min(names.FileSize, maxSummedNames))
	return hex.EncodeToString(h.Sum(nil)), err
}

func (f *File) codeSum() (string, error) {
	h := xxhash.New()
	left := uint64(maxSummed)
	for _, piece := range f.loaded() {
		layout := []uint64{piece.address, piece.size}
		size := min(piece.size, maxSummedData, left)
		if piece.executable {
			layout = append(layout, piece.offset) // frames are stored as offsets
			size = min(piece.size, left)
		}
		left -= size
		if err := binary.Write(h, binary.LittleEndian, layout); err != nil {
			return "", err
		}
		if err := f.feed(h, piece.offset, size); err != nil {
			return "", err
		}
	}
	return hex.EncodeToString(h.Sum(nil)), nil
}

// piece is a part of a file that is loaded into memory.
type piece struct {
	address, offset, size uint64
	executable            bool
}

// loaded returns the file's allocated sections by address, or else its
// segments. strip keeps sections as they are, but rewrites the headers and the
// padding that segments also hold.
func (f *File) loaded() []piece {
	var pieces []piece
	for _, s := range f.Sections {
		if s.Flags&elf.SHF_ALLOC != 0 && s.Type != elf.SHT_NOBITS && s.FileSize != 0 {
			pieces = append(pieces, piece{s.Addr, s.Offset, s.FileSize, s.Flags&elf.SHF_EXECINSTR != 0})
		}
	}
	if slices.ContainsFunc(pieces, func(p piece) bool { return p.executable }) {
		slices.SortStableFunc(pieces, func(a, b piece) int { return cmp.Compare(a.address, b.address) })
		return pieces
	}
	pieces = nil
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD {
			pieces = append(pieces, piece{p.Vaddr, p.Off, p.Filesz, p.Flags&elf.PF_X != 0})
		}
	}
	return pieces
}

// feed writes to h as many of size bytes at an offset as the file has.
func (f *File) feed(h hash.Hash, offset, size uint64) error {
	if offset >= uint64(f.Size) {
		return nil
	}
	size = min(size, uint64(f.Size)-offset)
	_, err := io.CopyN(h, io.NewSectionReader(f.Reader, int64(offset), int64(size)), int64(size))
	return err
}
