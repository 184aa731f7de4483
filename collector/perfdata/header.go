package perfdata

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"oprof/internal/safefile"
	"oprof/internal/sample"
)

const (
	pipeHeaderSize = 16
	maxAttrSize    = 4096
	maxEvents      = 4096
	maxIDs         = 1 << 22
	maxFeatureSize = 256 << 20
	maxDataFiles   = 4096
)

// section is struct perf_file_section.
type section struct{ Offset, Size uint64 }

// fileHeader is struct perf_file_header.
type fileHeader struct {
	Magic                   [8]byte
	Size, AttrSize          uint64
	Attrs, Data, EventTypes section
	Features                [4]uint64
}

func (h *fileHeader) has(feature uint64) bool { return h.Features[feature/64]>>(feature%64)&1 != 0 }

// recording is an open perf.data, and what its header says. In pipe mode that
// comes among the records, and is known after the survey.
type recording struct {
	file *os.File
	size uint64
	// parts hold the records: the data section, and with --threads the files beside it.
	parts   []*io.SectionReader
	besides []*os.File
	// unfinished says that perf did not complete the header; piped, that it never does.
	unfinished, piped bool

	events []*event
	byID   map[uint64]*event
	host   sample.Host
	// buildIDs holds, by path, those of the files that perf found samples in.
	buildIDs map[string][]string
	// wallOffset, unless 0, turns a record's time into Unix nanoseconds.
	wallOffset int64
}

func openRecording(file *os.File) (*recording, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	r := &recording{file: file, size: uint64(info.Size()), byID: map[uint64]*event{}, buildIDs: map[string][]string{}}
	if err := r.readHeader(); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *recording) close() {
	for _, f := range r.besides {
		f.Close()
	}
}

func (r *recording) readHeader() error {
	var h fileHeader
	raw := make([]byte, binary.Size(h))
	n, err := r.file.ReadAt(raw, 0)
	if err != nil && err != io.EOF {
		return err
	}
	_, _ = binary.Decode(raw, binary.LittleEndian, &h) // the sizes are equal
	switch {
	case string(h.Magic[:]) == swappedMagic:
		return errors.New("it was recorded on a big-endian machine, whose files oprof cannot read; fold its stacks there")
	case string(h.Magic[:]) != magic:
		return errors.New("it is in the format of perf before Linux 3.3; fold its stacks with that perf")
	case h.Size == pipeHeaderSize:
		r.piped = true
		return r.addPart(section{pipeHeaderSize, r.size - min(r.size, pipeHeaderSize)})
	case n < len(raw):
		return r.cutShort(uint64(len(raw)))
	case h.Size < uint64(len(raw)) || h.Size > maxAttrSize:
		return damaged("its header claims %d bytes", h.Size)
	}
	if err := r.readAttrs(&h); err != nil {
		return err
	}
	if h.Data.Size == 0 {
		r.unfinished = true
		h.Data.Size = r.size - min(r.size, h.Data.Offset)
	} else if err := r.readFeatures(&h); err != nil {
		return err
	}
	if err := r.addPart(h.Data); err != nil || !h.has(featureDirFormat) {
		return err
	}
	return r.openDataFiles()
}

func (r *recording) cutShort(need uint64) error {
	return fmt.Errorf("this perf.data is cut short or damaged: it has %d bytes, and its header speaks of %d; copy it again",
		r.size, need)
}

func (r *recording) check(s section) error {
	if s.Offset > r.size || s.Size > r.size-s.Offset {
		return r.cutShort(max(s.Offset+s.Size, s.Offset, s.Size))
	}
	return nil
}

// read returns the bytes of a section, which may have at most limit.
func (r *recording) read(what string, s section, limit uint64) ([]byte, error) {
	if err := r.check(s); err != nil {
		return nil, err
	}
	if s.Size > limit {
		return nil, damaged("its %s take %d bytes, and the limit is %d", what, s.Size, limit)
	}
	data := make([]byte, s.Size)
	_, err := r.file.ReadAt(data, int64(s.Offset))
	return data, err
}

func (r *recording) addPart(s section) error {
	r.parts = append(r.parts, io.NewSectionReader(r.file, int64(s.Offset), int64(s.Size)))
	return r.check(s)
}

func sectionAt(b []byte) section {
	return section{binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:])}
}

const sectionSize = 16

// readAttrs reads each struct perf_file_attr: an attribute, and where its IDs are.
func (r *recording) readAttrs(h *fileHeader) error {
	if h.AttrSize < minAttrSize+sectionSize || h.AttrSize > maxAttrSize || h.Attrs.Size%h.AttrSize != 0 {
		return damaged("its events claim %d bytes each and %d in all", h.AttrSize, h.Attrs.Size)
	}
	attrs, err := r.read("events", h.Attrs, maxEvents*h.AttrSize)
	for ; err == nil && len(attrs) > 0; attrs = attrs[h.AttrSize:] {
		var ids []byte
		attr := attrs[:h.AttrSize-sectionSize]
		if ids, err = r.read("event IDs", sectionAt(attrs[len(attr):]), 8*maxIDs); err == nil {
			err = r.addEvent(attr, ids)
		}
	}
	return err
}

// readFeatures reads the sections that follow the data, one for each bit in the header.
func (r *recording) readFeatures(h *fileHeader) error {
	if err := r.check(h.Data); err != nil {
		return err
	}
	next := h.Data.Offset + h.Data.Size
	for feature := range uint64(64 * len(h.Features)) {
		if !h.has(feature) {
			continue
		}
		where, err := r.read("features", section{next, sectionSize}, sectionSize)
		if err != nil {
			return err
		}
		next += sectionSize
		if featureReaders[feature] == nil {
			if err := r.check(sectionAt(where)); err != nil {
				return err
			}
			continue
		}
		data, err := r.read("features", sectionAt(where), maxFeatureSize)
		if err != nil {
			return err
		}
		if err := r.applyFeature(feature, data); err != nil {
			return err
		}
	}
	return nil
}

// openDataFiles adds data.0, data.1 and so on, which lie beside the header's file.
func (r *recording) openDataFiles() error {
	for n := range maxDataFiles {
		f, err := safefile.Open(fmt.Sprintf("%s.%d", r.file.Name(), n))
		if errors.Is(err, os.ErrNotExist) && n > 0 {
			return nil
		}
		if err != nil {
			return fmt.Errorf("perf recorded it with --threads, so its whole folder is needed: %w", err)
		}
		r.besides = append(r.besides, f)
		info, err := f.Stat()
		if err != nil {
			return err
		}
		r.parts = append(r.parts, io.NewSectionReader(f, 0, info.Size()))
	}
	return fmt.Errorf("its folder has %d data files or more, which is past the limit", maxDataFiles)
}
