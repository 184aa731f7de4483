package symbolize

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/ulikunitz/xz/lzma"

	"oprof/internal/elffile"
)

const (
	// maxMiniDebugInfo bounds the embedded file once it is decompressed.
	maxMiniDebugInfo = 128 << 20
	// maxMiniRatio bounds it by its compressed size, with 1 MiB to spare.
	// Symbol tables shrink to between a quarter and a twentieth.
	maxMiniRatio = 100
)

// miniDebugInfo returns the symbol file that Fedora and its relatives embed in
// stripped images, or nil.
func miniDebugInfo(f *elffile.File) (*elffile.File, error) {
	s := f.Section(".gnu_debugdata")
	if s == nil {
		return nil, nil
	}
	data, err := f.Bytes(s.Offset, s.FileSize)
	if err == nil {
		data, err = unxz(data, min(maxMiniDebugInfo, 1<<20+maxMiniRatio*s.FileSize))
	}
	var mini *elffile.File
	if err == nil {
		mini, err = elffile.FromBytes(data)
	}
	if err != nil {
		return nil, fmt.Errorf("section .gnu_debugdata: %w", err)
	}
	return mini, nil
}

// unxz decompresses an xz stream block by block, taking their sizes from its
// index. xz.Reader cannot be used: it allocates whatever dictionary a block
// asks for, up to 4 GiB.
func unxz(data []byte, limit uint64) ([]byte, error) {
	const headerSize, footerSize = 12, 12
	malformed := errors.New("it is not a whole xz stream")
	hasMagic := bytes.HasPrefix(data, []byte("\xfd7zXZ\x00")) && bytes.HasSuffix(data, []byte("YZ"))
	if len(data) < headerSize+footerSize || !hasMagic {
		return nil, malformed
	}
	blocks, footer := data[headerSize:len(data)-footerSize], data[len(data)-footerSize:]
	indexSize := 4 * (uint64(binary.LittleEndian.Uint32(footer[4:])) + 1)
	if indexSize > uint64(len(blocks)) {
		return nil, malformed
	}
	index := bytes.NewReader(blocks[len(blocks)-int(indexSize)+1:])
	count, err := binary.ReadUvarint(index)
	if err != nil || count > 1<<10 {
		return nil, malformed
	}
	var out bytes.Buffer
	for range count {
		stored, err1 := binary.ReadUvarint(index)
		size, err2 := binary.ReadUvarint(index)
		if err1 != nil || err2 != nil || stored == 0 || stored > uint64(len(blocks)) || 4*(uint64(blocks[0])+1) > stored {
			return nil, malformed
		}
		if size > limit-uint64(out.Len()) {
			return nil, fmt.Errorf("it expands to more than its limit of %d bytes", limit)
		}
		packed := blocks[4*(int(blocks[0])+1) : stored] // after the block's header
		r, err := lzma.Reader2Config{DictCap: max(int(size), lzma.MinDictCap)}.NewReader2(bytes.NewReader(packed))
		if err != nil {
			return nil, err
		}
		if _, err := io.CopyN(&out, r, int64(size)); err != nil {
			return nil, err
		}
		blocks = blocks[min((stored+3)&^3, uint64(len(blocks))):]
	}
	return out.Bytes(), nil
}
