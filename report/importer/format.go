package importer

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"oprof/collector/perfdata"
	"oprof/internal/safefile"
)

// headSize is how much of a file decides its format.
const headSize = 256 << 10

type format int

const (
	unknownFormat format = iota
	perfFormat
	pprofFormat
	foldedFormat
	archiveFormat

	// The rest are known only well enough to say what to do instead.
	emptyFormat
	perfScriptFormat
	textPprofFormat
	packedFormat
)

var (
	// perfScriptLine matches the time, period and event with which perf script begins a sample.
	perfScriptLine = regexp.MustCompile(`(?m)^.{0,80} \d+\.\d{6,9}: +(\d+ +)?\S+:\s`)
	textPprofLine  = regexp.MustCompile(`^(\w+ profile: |--- (mutex|contention))`)
	// packedMagic begins zstd, xz, bzip2 and zip files.
	packedMagic = []string{"\x28\xb5\x2f\xfd", "\xfd7zXZ\x00", "BZh91AY&SY", "PK\x03\x04"}
)

// formatOf tells a file's format from its first bytes.
func formatOf(head []byte) format {
	const boltMagicAt, boltMagic = 16, "\xed\xda\x0c\xed"
	const tarMagicAt, tarMagic = 257, "ustar"
	has := func(at int, magic string) bool { return bytes.HasPrefix(head[min(at, len(head)):], []byte(magic)) }
	switch {
	case len(head) == 0:
		return emptyFormat
	case perfdata.HasMagic(head):
		return perfFormat
	case has(boltMagicAt, boltMagic):
		return archiveFormat
	case slices.ContainsFunc(packedMagic, func(magic string) bool { return has(0, magic) }):
		return packedFormat
	case textPprofLine.Match(head):
		return textPprofFormat
	case looksFolded(head):
		return foldedFormat
	case looksLikePprof(head):
		return pprofFormat
	case perfScriptLine.Match(head[:min(len(head), 8<<10)]):
		return perfScriptFormat
	case has(tarMagicAt, tarMagic):
		return packedFormat
	}
	return unknownFormat
}

// looksLikePprof reports whether head is a run of profile.proto's fields, the last
// of which may be cut short.
func looksLikePprof(head []byte) bool {
	const lastMessage, lastField, fewestFields = 6, 15, 3
	fields := 0
	for ; len(head) > 0; fields++ {
		number, kind, size := protowire.ConsumeField(head)
		if size < 0 {
			break
		}
		if number > lastField || kind != protowire.BytesType && (number <= lastMessage || kind != protowire.VarintType) {
			return false
		}
		head = head[size:]
	}
	return fields >= fewestFields
}

// refusal says why a format cannot be read, and what can.
func (f format) refusal() error {
	switch f {
	case emptyFormat:
		return errors.New("it is empty")
	case archiveFormat:
		return errors.New("an archive must be a plain file; save or unzip it first")
	case perfScriptFormat:
		return errors.New("it is the text of 'perf script'; give the perf.data itself, or fold the stacks first")
	case textPprofFormat:
		return errors.New("it is pprof's text form; fetch the profile without ?debug=, " +
			"or convert it with 'go tool pprof -proto'")
	case packedFormat:
		return errors.New("it is a tar, zip, zstd, xz or bzip2 file; unpack it first, since oprof undoes only gzip")
	}
	return errors.New("it is not a perf.data, a pprof profile, folded stacks or an oprof archive")
}

// profileSuffixes end the names that are taken for profiles even if the file is
// missing or damaged, so that the user is told so.
var profileSuffixes = []string{".data", ".data.old", ".pprof", ".prof", ".pb", ".pb.gz", ".folded", ".collapsed"}

// IsProfile reports whether a path stands for a profile, rather than for a program
// or a library. It takes nothing out of a pipe.
func IsProfile(path string) bool {
	if path == "-" {
		return true
	}
	if safefile.Probe(path) != nil {
		return false
	}
	hasSuffix := func(suffix string) bool { return strings.HasSuffix(filepath.Clean(path), suffix) }
	named := slices.ContainsFunc(profileSuffixes, hasSuffix) && !strings.ContainsAny(path, "*?[:")
	info, err := os.Stat(perfdata.HeaderPath(path))
	switch {
	case err != nil:
		return named
	case info.Mode()&fs.ModeNamedPipe != 0:
		return true
	case !info.Mode().IsRegular():
		return false
	}
	in, err := openInput(path)
	if err != nil {
		return named
	}
	defer in.file.Close()
	if in.format == unknownFormat || in.format == emptyFormat {
		return named && info.Mode()&0o111 == 0
	}
	// A short script, which is an image too, can pass for stacks of one frame.
	head, _ := in.content.Peek(headSize)
	return in.format != foldedFormat || named || bytes.Contains(head, []byte(";")) && !bytes.HasPrefix(head, []byte("#!"))
}
