package perfdata

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/collector/perf/perftest"
	"oprof/internal/sample"
)

// testFile writes a recording of one event, whose side-band records are perftest's.
type testFile struct {
	attr     unix.PerfEventAttr
	features map[uint64][]byte
	data     []byte
}

const (
	second = uint64(time.Second)
	start  = 100 * second
)

var written = time.Unix(1_700_000_000, 0)

func newTestFile() *testFile {
	f := &testFile{features: map[uint64][]byte{featureHostname: headerString("elsewhere")}}
	f.attr = unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Sample: 1000, Sample_type: perftest.ChainLayout.Fields, Bits: unix.PerfBitSampleIDAll,
	}
	f.attr.Size = uint32(binary.Size(f.attr))
	return f
}

func encode(values ...any) (b []byte) {
	for _, v := range values {
		var err error
		if b, err = binary.Append(b, binary.LittleEndian, v); err != nil {
			panic(err)
		}
	}
	return b
}

func headerString(s string) []byte { return encode(uint32(len(s)+1), []byte(s+"\x00")) }

func rawRecord(kind uint32, misc uint16, values ...any) []byte {
	fields := encode(values...)
	return encode(kind, misc, uint16(headerSize+len(fields)), fields)
}

func (f *testFile) raw(kind uint32, misc uint16, values ...any) {
	f.data = append(f.data, rawRecord(kind, misc, values...)...)
}

func (f *testFile) add(records ...perf.Record) {
	for _, r := range records {
		f.data = append(f.data, r.Bytes()...)
	}
}

func (f *testFile) mmap(t uint64, mode uint16, m perf.Mmap) {
	rec := perftest.Sideband(t, m)
	rec[0] |= uint64(mode) << 32
	f.add(rec)
}

const textStart = 0x400000

// exec has a process run a program, of which it maps a megabyte.
func (f *testFile) exec(t uint64, pid int32, path string, inode uint64) {
	f.add(perftest.Sideband(t, perf.Comm{PID: pid, TID: pid, Name: filepath.Base(path), Exec: true}))
	f.mmap(t, unix.PERF_RECORD_MISC_USER, perf.Mmap{PID: pid, Start: textStart, Size: 1 << 20, Inode: inode, Path: path})
}

func (f *testFile) sample(t uint64, pid int32, chain ...uint64) {
	f.add(perftest.Sample(t, pid, pid, 0, chain...))
}

func (f *testFile) buildID(path, id string) {
	bytes, _ := hex.DecodeString(id)
	var padded [buildIDSize + 4]byte
	padded[buildIDSize] = byte(copy(padded[:], bytes))
	entry := rawRecord(0, unix.PERF_RECORD_MISC_USER|miscBuildIDSize, int32(-1), padded, []byte(path+"\x00"))
	f.features[featureBuildID] = append(f.features[featureBuildID], entry...)
}

// compress turns the records into compressed ones of a kind, which they straddle.
func (f *testFile) compress(kind uint32) {
	var stream bytes.Buffer
	encoder, _ := zstd.NewWriter(&stream)
	_, _ = encoder.Write(f.data)
	_ = encoder.Flush() // as perf does, it never ends the frame
	f.data = nil
	for piece := range slices.Chunk(stream.Bytes(), 21) {
		if kind == recordCompressed2 {
			f.raw(kind, 0, uint64(len(piece)), piece, make([]byte, -len(piece)&7))
		} else {
			f.raw(kind, 0, piece)
		}
	}
}

func (f *testFile) bytes() []byte {
	h := fileHeader{Magic: [8]byte([]byte(magic)), AttrSize: uint64(f.attr.Size) + sectionSize}
	h.Size = uint64(binary.Size(h))
	h.Attrs, h.Data = section{h.Size, h.AttrSize}, section{h.Size + h.AttrSize, uint64(len(f.data))}
	var table, contents []byte
	for _, feature := range slices.Sorted(maps.Keys(f.features)) {
		h.Features[0] |= 1 << feature
		at := h.Data.Offset + h.Data.Size + uint64(sectionSize*len(f.features)+len(contents))
		table = append(table, encode(section{at, uint64(len(f.features[feature]))})...)
		contents = append(contents, f.features[feature]...)
	}
	return encode(h, f.attr, section{}, f.data, table, contents)
}

func (f *testFile) piped() []byte {
	b := encode([]byte(magic), uint64(pipeHeaderSize), rawRecord(recordHeaderAttr, 0, f.attr))
	for feature, data := range f.features {
		b = append(b, rawRecord(recordFeature, 0, feature, data)...)
	}
	return append(b, f.data...)
}

// reading is all that Read gave.
type reading struct {
	*Result
	batches []*sample.Batch
}

func tryRead(t testing.TB, data []byte, imagePaths ...string) (r reading, err error) {
	path := filepath.Join(t.TempDir(), "perf.data")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	r.Result, err = Read(file, Config{Written: written, ImagePaths: imagePaths}, func(b *sample.Batch) error {
		r.batches = append(r.batches, b)
		return nil
	})
	return r, err
}

func read(t testing.TB, data []byte, imagePaths ...string) reading {
	t.Helper()
	r, err := tryRead(t, data, imagePaths...)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// stacks returns the samples of each program and stack, innermost frame first.
func (r reading) stacks() map[string]uint64 {
	stacks := map[string]uint64{}
	for _, b := range r.batches {
		for _, slice := range b.Slices {
			for _, c := range slice.Counts {
				words := []string{b.Tasks[c.Task].Exe}
				for _, f := range b.Frames(nil, c.Stack) {
					if f.Kind == sample.Marker {
						words = append(words, "cut")
					} else {
						words = append(words, fmt.Sprintf("%s+%x", filepath.Base(b.Images[f.Image].Path), f.Offset))
					}
				}
				stacks[strings.Join(words, " ")] += c.Samples
			}
		}
	}
	return stacks
}

func (r reading) ledger() (total sample.Ledger) {
	for _, b := range r.batches {
		for _, slice := range b.Slices {
			for i := range slice.Ledgers {
				total.Add(&slice.Ledgers[i])
			}
		}
	}
	return total
}
