package elffile

import (
	"bytes"
	"hash/crc32"
	"io"
	"strings"
)

// DebugLink returns the name and the checksum of the file's separate debug
// file, from .gnu_debuglink. The name is empty if there is no sound link.
func (f *File) DebugLink() (name string, checksum uint32) {
	data, _ := f.SectionData(".gnu_debuglink", 8<<10) // a malformed link is no link
	link, rest, _ := bytes.Cut(data, []byte{0})
	if len(rest) < 4 || strings.Contains(string(link), "/") {
		return "", 0
	}
	return string(link), f.ByteOrder.Uint32(rest[len(rest)-4:])
}

// LinksTo reports whether the file's .gnu_debuglink has debug's checksum.
func (f *File) LinksTo(debug *File) bool {
	name, checksum := f.DebugLink()
	if name == "" || debug.Size > MaxHashedSize {
		return false
	}
	h := crc32.NewIEEE()
	_, err := io.Copy(h, io.NewSectionReader(debug.Reader, 0, debug.Size))
	return err == nil && h.Sum32() == checksum
}
