package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"oprof/internal/sample"
)

var corruptions = flag.Int("corruptions", 100, "how many damaged segments TestCorruption tries")

func corrupt(r *rand.Rand, data []byte) []byte {
	data = bytes.Clone(data)
	i := r.IntN(len(data))
	switch r.IntN(6) {
	case 0:
		data[i] ^= 1 << r.IntN(8)
	case 1:
		for j := i; j < min(i+r.IntN(3000), len(data)); j++ {
			data[j] = byte(r.Uint32())
		}
	case 2:
		clear(data[i&^511 : min(i&^511+4096, len(data))])
	case 3:
		data = data[:i]
	case 4: // a page's header or first elements, where the page numbers are
		data[i&^1023+r.IntN(64)] = byte(r.IntN(24))
	case 5: // a write that went to the wrong place
		copy(data[i&^1023:], data[r.IntN(len(data))&^1023:][:1024])
	}
	return data
}

func TestCorruption(t *testing.T) {
	model, v := quickDir(t), view{allDetail, 1}
	var contents []profile // of each segment
	for segment := range int64(3) {
		var batches []*sample.Batch
		for i := range int64(4) {
			batches = append(batches, makeBatch(uint64(segment*4+i), epoch+segment*10000+i, 1, 2+int(i*i*8)))
		}
		writeSegment(t, model, batches...)
		if contents = append(contents, profileOf(v, batches...)); segment < 2 {
			maintainAt(t, model, 0, Policy{})
		}
	}
	r, noticed, dir := rand.New(rand.NewPCG(1, 1)), 0, filepath.Join(quickDir(t), "store")
	for range *corruptions {
		check(t, os.RemoveAll(dir))
		check(t, os.CopyFS(dir, os.DirFS(model)))
		victim := r.IntN(len(contents))
		path := segmentPaths(t, dir, Current)[victim]
		data, err := os.ReadFile(path)
		check(t, err)
		data = corrupt(r, data)
		check(t, os.WriteFile(path, data, 0o600))

		s := openStore(t, dir)
		batches, result := scanAll(t, s, Query{Keep: allDetail, Step: time.Second})
		got, unexplained := profileOf(v, batches...), profileOf(v, batches...)
		for segment, want := range contents {
			for key := range want {
				if got[key] != want[key] && (segment != victim || result.Problems == nil || got[key] != [2]uint64{}) {
					t.Fatalf("%s is %v, want %v; problems: %v", key, got[key], want[key], result.Problems)
				}
				delete(unexplained, key)
			}
		}
		wantSame(t, unexplained, profile{})
		if _, err = s.Next(Cursor{}, End, 1e6); err == nil {
			_, err = s.Sessions()
		}
		check(t, err)
		if result.Problems == nil {
			continue // the damage fell on unused bytes
		}
		noticed++
		maintainAt(t, dir, 0, Policy{})
		checked, err := s.Check(true)
		if err != nil || len(checked.Repairs) != 1 || checked.Repairs[0].Path != path || checked.Problems != nil || checked.Samples != got.samples() {
			t.Fatalf("repair gave %+v, %v; %d samples can be read", checked, err, got.samples())
		}
		if aside, err := os.ReadFile(checked.Repairs[0].SetAside); err != nil || !bytes.Equal(aside, data) {
			t.Fatalf("the damaged file was not set aside as it was: %v", err)
		}
		wantHealthy(t, dir)
		maintainAt(t, dir, 0, Policy{}) // finds the names that were lost, or never written
		wantStored(t, s, Current, v, batches...)
		batches, _ = scanAll(t, s, Query{Keep: Stacks})
		wantNamed(t, batches)
	}
	if t.Logf("%d of %d corruptions hit bytes in use", noticed, *corruptions); noticed < *corruptions/4 {
		t.Error("too few to test anything")
	}
}

func TestRepairKeepsTheUndamagedBlocksOfAPart(t *testing.T) {
	dir, b := quickDir(t), makeBatch(1, epoch, 3000, 1) // three blocks
	writeSegment(t, dir, b)
	maintainAt(t, dir, 0, Policy{})
	path := segmentPaths(t, dir, Current)[0]
	data, err := os.ReadFile(path)
	check(t, err)
	data[bytes.Index(data, []byte("counts000001"))+100]++
	check(t, os.WriteFile(path, data, 0o600))
	s := openStore(t, dir)
	result, err := s.Check(true)
	check(t, err)
	b.Slices = append(b.Slices[:1024], b.Slices[2048:]...)
	wantStored(t, s, Current, view{Stacks, 0}, b)
	if len(result.Repairs) != 1 || result.Repairs[0].Kept != profileOf(view{}, b).samples() {
		t.Errorf("%+v", result)
	}
	got, _ := scanAll(t, s, Query{Keep: Stacks})
	wantNamed(t, got)
}

func TestNewerFormatIsRefusedAndLeftAlone(t *testing.T) {
	dir, readable := t.TempDir(), makeBatch(2, epoch+5, 1, 20)
	writeSegment(t, dir, makeBatch(1, epoch, 1, 20))
	path := segmentPaths(t, dir, Current)[0]
	data, err := os.ReadFile(path)
	check(t, err)
	version := func(n string) []byte {
		return binary.LittleEndian.AppendUint32([]byte("version"+n), crc32.ChecksumIEEE([]byte("formatversion"+n)))
	}
	data = bytes.ReplaceAll(data, version("1"), version("7"))
	check(t, os.WriteFile(path, data, 0o600))
	writeSegment(t, dir, readable)

	s := openStore(t, dir)
	got, result := scanAll(t, s, Query{})
	wantSame(t, profileOf(view{}, got...), profileOf(view{}, readable))
	checked, err := s.Check(true)
	check(t, err)
	_, nextErr := s.Next(Cursor{}, End, 100)
	_, archiveErr := OpenArchive(path)
	for _, err := range []error{result.Problems[0], checked.Problems[0], nextErr, archiveErr} {
		if !errors.Is(err, ErrTooNew) || !strings.Contains(err.Error(), "format 7") || !strings.Contains(err.Error(), path) {
			t.Errorf("the refusal is %v", err)
		}
	}
	maintainAt(t, dir, 400*day, Policy{MaxSize: 1, MaxAge: day})
	if after, err := os.ReadFile(path); err != nil || !bytes.Equal(after, data) {
		t.Errorf("the segment was touched: %v", err)
	}
}

func TestStrangeFilesInASession(t *testing.T) {
	dir, b := t.TempDir(), makeBatch(1, epoch, 1, 20)
	writeSegment(t, dir, b)
	data, err := os.ReadFile(segmentPaths(t, dir, Current)[0])
	check(t, err)
	in := func(name string) string { return filepath.Join(dir, currentDir, name) }
	check(t, errors.Join(
		os.WriteFile(in("copy of one.db"), data, 0o600), os.WriteFile(in("1.db"), nil, 0o600), unix.Mkfifo(in("2.db"), 0o600),
		os.Mkdir(in("3.db"), 0o700), os.Symlink("nowhere", in("4.db")), os.WriteFile(in("notes.txt"), []byte("mine"), 0o600),
	))
	maintainAt(t, dir, 0, Policy{MaxSize: 1 << 30, MaxAge: 1000 * day})
	s := openStore(t, dir)
	got, result := scanAll(t, s, Query{})
	wantSame(t, profileOf(view{}, got...), profileOf(view{}, b))
	checked, err := s.Check(true)
	if len(result.Problems) != 5 || err != nil || len(checked.Repairs) != 5 {
		t.Fatalf("problems: %v\nrepair: %+v, %v", result.Problems, checked, err)
	}
	wantStored(t, s, Current, view{}, b)
}

func TestOpenSegmentIsNotRepairedUnderItsWriter(t *testing.T) {
	dir := t.TempDir()
	check(t, newWriter(t, dir, Options{}).Append(makeBatch(1, epoch, 1, 200)))
	path := segmentPaths(t, dir, Current)[0]
	data, err := os.ReadFile(path)
	check(t, err)
	check(t, os.WriteFile(path, bytes.ReplaceAll(data, []byte("totals"), []byte("totalz")), 0o600))
	result, err := openStore(t, dir).Check(true)
	if err != nil || result.Repairs != nil || len(result.Problems) != 1 || !strings.Contains(result.Problems[0].Error(), "oprof shutdown") {
		t.Errorf("%+v, %v", result, err)
	}
}
