package pprof

import (
	"bufio"
	"bytes"
	"io"
	"maps"
	"slices"

	"github.com/google/pprof/profile"
	"github.com/klauspost/compress/gzip"
	"google.golang.org/protobuf/encoding/protowire"

	"oprof/internal/sample"
	"oprof/report/query"
)

// The numbers of profile.proto's fields.
const (
	profileSample = 2
	profileString = 6

	sampleLocations = 1
	sampleValues    = 2
	sampleLabel     = 3

	labelKey    = 1
	labelText   = 2
	labelNumber = 3
	labelUnit   = 4
)

// Export writes what [Convert] returns, gzipped, and holds one sample at a time.
func Export(w io.Writer, p *query.Profile) error {
	header, locations := newHeader(p)
	e, err := newExporter(w, header)
	if err != nil {
		return err
	}
	e.writeSamples(p, locations, newLabeler(p.Tasks), sampleValuer(p))
	return e.close()
}

// exporter appends samples to a profile that has none. Protocol buffers allow
// that: a repeated field continues wherever it appears.
type exporter struct {
	zipped  *gzip.Writer
	out     *bufio.Writer // keeps the first error
	strings map[string]uint64
	next    uint64 // the index of the next string
}

func newExporter(w io.Writer, header *profile.Profile) (*exporter, error) {
	var encoded bytes.Buffer
	if err := header.WriteUncompressed(&encoded); err != nil {
		return nil, err
	}
	zipped, err := gzip.NewWriterLevel(w, zipLevel)
	if err != nil {
		return nil, err
	}
	e := &exporter{zipped: zipped, out: bufio.NewWriterSize(zipped, 256<<10), strings: map[string]uint64{}}
	for rest := encoded.Bytes(); len(rest) > 0; {
		field, _, n := protowire.ConsumeField(rest)
		if n < 0 {
			return nil, protowire.ParseError(n)
		}
		if field == profileString {
			e.next++
		}
		rest = rest[n:]
	}
	_, err = encoded.WriteTo(e.out)
	return e, err
}

func (e *exporter) close() error {
	if err := e.out.Flush(); err != nil {
		return err
	}
	return e.zipped.Close()
}

func (e *exporter) writeField(field protowire.Number, value []byte) {
	head := protowire.AppendTag(e.out.AvailableBuffer(), field, protowire.BytesType)
	_, _ = e.out.Write(protowire.AppendVarint(head, uint64(len(value))))
	_, _ = e.out.Write(value)
}

// intern returns a string's index, and writes it if it is new.
func (e *exporter) intern(s string) uint64 {
	index, known := e.strings[s]
	if !known {
		index = e.next
		e.next++
		e.strings[s] = index
		e.writeField(profileString, []byte(s))
	}
	return index
}

// writeSamples writes a sample for each count, unless values returns nil for it.
func (e *exporter) writeSamples(p *query.Profile, locations []*profile.Location, l *labeler, values valuer) {
	ids := make([]uint64, len(locations))
	for site, location := range locations {
		if location != nil {
			ids[site] = location.ID
		}
	}
	labels := map[taskOnCPU][]byte{}
	var path []query.SiteID
	var message, packed []byte
	for c := range p.Counts {
		figures := values(c)
		if figures == nil {
			continue
		}
		path = p.Path(path[:0], c.Stack)
		packed = packed[:0]
		for _, site := range path {
			packed = protowire.AppendVarint(packed, ids[site])
		}
		message = appendField(message[:0], sampleLocations, packed)
		packed = packed[:0]
		for _, figure := range figures {
			packed = protowire.AppendVarint(packed, uint64(figure))
		}
		message = appendField(message, sampleValues, packed)

		key := taskOnCPU{c.Task, c.CPU}
		encoded, known := labels[key]
		if !known {
			encoded = e.encodeLabels(l, c)
			labels[key] = encoded
		}
		message = append(message, encoded...)
		e.writeField(profileSample, message)
	}
}

func (e *exporter) encodeLabels(l *labeler, c *sample.Count) (encoded []byte) {
	text := l.textOf(c.Task)
	for _, key := range slices.Sorted(maps.Keys(text)) {
		for _, value := range text[key] {
			label := appendNumber(nil, labelKey, e.intern(key))
			encoded = appendField(encoded, sampleLabel, appendNumber(label, labelText, e.intern(value)))
		}
	}
	for _, n := range l.numbersOf(c) {
		label := appendNumber(appendNumber(nil, labelKey, e.intern(n.name)), labelNumber, uint64(n.value))
		encoded = appendField(encoded, sampleLabel, appendNumber(label, labelUnit, e.intern(numberUnit)))
	}
	return encoded
}

func appendField(message []byte, field protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, field, protowire.BytesType), value)
}

func appendNumber(message []byte, field protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(message, field, protowire.VarintType), value)
}
