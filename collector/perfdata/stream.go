package perfdata

import (
	"bufio"
	"errors"
	"io"
	"math"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"oprof/collector/perf"
)

// The records that perf adds to the kernel's: enum perf_user_event_type.
const (
	recordHeaderAttr    = 64
	recordTracingData   = 66
	recordBuildID       = 67
	recordFinishedRound = 68
	recordAuxtraceInfo  = 70
	recordAuxtrace      = 71
	recordStat          = 76
	recordEventUpdate   = 78
	recordFeature       = 80
	recordCompressed    = 81
	recordFinishedInit  = 82
	recordCompressed2   = 83

	firstUserRecord = recordHeaderAttr
	// maxRecordType is far above any that is in use. A greater one shows damage.
	maxRecordType = 255
)

const (
	headerSize = 8
	// maxWindow is the window of zstd's highest level.
	maxWindow = 1 << 27
	// maxTime keeps the sum of a time and the wall clock from overflowing.
	maxTime = 1 << 61
)

// errPartial says that a stream of records ends inside one, and errPartialCompressed
// that the compressed stream within it does.
var (
	errPartial           = errors.New("it ends inside a record")
	errPartialCompressed = errors.New("its compressed data ends inside a record")
)

// recordReader splits bytes into records.
type recordReader struct {
	from io.Reader
	buf  [math.MaxUint16/8 + 1]uint64
}

func sizeOf(rec perf.Record) int { return int(rec[0] >> 48) }

// body returns the bytes of a record after its header.
func body(rec perf.Record) []byte { return rec.Bytes()[headerSize:sizeOf(rec)] }

// next returns a record, padded to whole words, that is valid until the next call.
func (r *recordReader) next() (perf.Record, error) {
	rec := perf.Record(r.buf[:1])
	if n, err := io.ReadFull(r.from, rec.Bytes()); err != nil {
		return nil, endOfStream(err, n > 0)
	}
	size := sizeOf(rec)
	if size < headerSize || rec.Type() == 0 || rec.Type() > maxRecordType {
		return nil, damaged("a record has the type %d and the size %d", rec.Type(), size)
	}
	rec = r.buf[:(size+7)/8]
	if size%8 != 0 {
		rec[len(rec)-1] = 0
	}
	_, err := io.ReadFull(r.from, body(rec))
	return rec, endOfStream(err, true)
}

func endOfStream(err error, partial bool) error {
	switch {
	case err != io.EOF && err != io.ErrUnexpectedEOF:
		return err
	case partial:
		return errPartial
	}
	return io.EOF
}

// demultiplexer hands plain records to visit as it meets them, and gives the
// payloads of the compressed ones to its reader. Those form one zstd stream, and
// the records within it straddle them.
type demultiplexer struct {
	records recordReader
	visit   func(perf.Record) error
	payload []byte
	unused  int // bytes given since the last record came out of them
	err     error
}

func (d *demultiplexer) Read(p []byte) (int, error) {
	for len(d.payload) == 0 && d.err == nil {
		d.err = d.advance()
	}
	if d.err != nil {
		return 0, d.err
	}
	n := copy(p, d.payload)
	d.payload = d.payload[n:]
	d.unused += n
	return n, nil
}

func (d *demultiplexer) advance() error {
	rec, err := d.records.next()
	if err != nil {
		return err
	}
	c := cursor{rest: body(rec)}
	var follows uint64 // the bytes after the record that its size leaves out
	switch rec.Type() {
	case recordCompressed:
		d.payload = c.rest
		return nil
	case recordCompressed2:
		d.payload = c.take(c.u64())
		if c.short {
			return damaged("a compressed record is longer than its size")
		}
		return nil
	case recordTracingData:
		follows = c.u32()
	case recordAuxtrace:
		follows = c.u64()
	}
	if follows > 0 {
		if _, err := io.CopyN(io.Discard, d.records.from, int64(min(follows, math.MaxInt64))); err != nil {
			return endOfStream(err, true)
		}
	}
	return d.visit(rec)
}

// eachRecord visits the records of a part as perf wrote them, but decompressed.
func eachRecord(part *io.SectionReader, visit func(perf.Record) error) error {
	const bufferSize = 128 << 10
	outer := &demultiplexer{visit: visit}
	outer.records.from = bufio.NewReaderSize(io.NewSectionReader(part, 0, part.Size()), bufferSize)
	decoder, err := zstd.NewReader(outer, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return err
	}
	defer decoder.Close()
	inner := &recordReader{from: zstdReader{decoder}}
	for {
		rec, err := inner.next()
		switch {
		case err == nil:
		case outer.err != nil && outer.err != io.EOF:
			return outer.err
		case err == errPartial, err == io.EOF && outer.unused > 0:
			return errPartialCompressed
		case err == io.EOF: // perf never ends its zstd frame
			return nil
		default:
			return err
		}
		outer.unused = 0
		if err := visit(rec); err != nil {
			return err
		}
	}
}

// zstdReader words a decoder's errors.
type zstdReader struct{ decoder *zstd.Decoder }

func (z zstdReader) Read(p []byte) (int, error) {
	n, err := z.decoder.Read(p)
	if err != nil && err != io.EOF && err != io.ErrUnexpectedEOF {
		err = damaged("its compressed records cannot be read (%v)", err)
	}
	return n, err
}

// entry is a record and its time.
type entry struct {
	perf.Record
	// time is 0 for perf's own records, and for those of the kernel's types with
	// which perf describes what was there before it began.
	time  uint64
	event *event // nil for perf's own records
}

// untimed is the time of every record in a recording without times.
const untimed = 1

// eachEntry visits the records of a part. One without a time gets that of the one before.
func (r *recording) eachEntry(part *io.SectionReader, visit func(entry) error) error {
	var last uint64
	if part != r.parts[0] {
		last = untimed
	}
	return eachRecord(part, func(rec perf.Record) error {
		kind := rec.Type()
		isExec := kind == unix.PERF_RECORD_COMM && rec.Misc()&unix.PERF_RECORD_MISC_COMM_EXEC != 0
		if kind == unix.PERF_RECORD_SAMPLE || kind == recordFinishedInit || isExec {
			last = max(last, untimed)
		}
		if kind >= firstUserRecord {
			return visit(entry{Record: rec})
		}
		e := r.eventOf(rec)
		if e == nil {
			return damaged("a record of type %d belongs to none of its events", kind)
		}
		t, timed := e.timeOf(rec)
		if !timed || t == 0 && kind == unix.PERF_RECORD_SAMPLE {
			t = last
		}
		last = max(last, t)
		return visit(entry{rec, t, e})
	})
}
