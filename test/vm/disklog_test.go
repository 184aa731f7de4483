package vm

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"oprof/internal/testenv"
	"oprof/test/vm/powercut"
)

// A request is one entry of a disk's log: a write, or else a flush of the disk's cache.
type request struct {
	offset int64
	data   []byte
}

func (r request) isFlush() bool { return r.data == nil }

// loggedDrive returns QEMU's options for a disk whose requests go to a log.
func loggedDrive(disk, log string) []string {
	escape := strings.NewReplacer(",", ",,").Replace
	return []string{
		"-blockdev", "file,node-name=disk,cache.no-flush=on,filename=" + escape(disk),
		"-blockdev", "file,node-name=log,cache.no-flush=on,filename=" + escape(log),
		"-blockdev", "blklogwrites,node-name=logged,file=disk,log=log,log-sector-size=512",
		"-device", "virtio-blk-pci,drive=logged,write-cache=on,discard=off,write-zeroes=off",
	}
}

// readDiskLog reads the format of Linux's dm-log-writes: a superblock, then for each
// request a sector with its struct log_write_entry, and its data.
func readDiskLog(t *testing.T, path string) (requests []request) {
	const (
		sectorSize = 512
		flushFlag  = 1
	)
	log, err := os.ReadFile(path)
	check(t, err)
	for log = log[sectorSize:]; len(log) > 0; {
		field := func(i int) int64 { return int64(binary.LittleEndian.Uint64(log[8*i:])) }
		offset, size, flags := field(0)*sectorSize, field(1)*sectorSize, field(2)
		log = log[sectorSize:]
		switch {
		case flags == flushFlag:
			requests = append(requests, request{})
		case flags == 0 && size > 0:
			requests = append(requests, request{offset, log[:size]})
			log = log[size:]
		default:
			t.Fatalf("request %d has the flags %#x and %d bytes", len(requests), flags, size)
		}
	}
	return requests
}

// A replay is a disk with a volatile cache, on its way through a log.
type replay struct {
	requests []request
	medium   string // the file that holds what has been flushed
	flushed  int    // the requests before this one are in it
}

// cutPower returns the disk after a power cut that follows the first n requests. Each
// block that was only in the cache survives with a given probability. n may not fall.
func (r *replay) cutPower(t *testing.T, n int, survival float64, random *rand.Rand) string {
	cached := n
	for cached > r.flushed && !r.requests[cached-1].isFlush() {
		cached--
	}
	writeBlocks(t, r.medium, r.requests[r.flushed:cached], func() bool { return true })
	r.flushed = cached

	disk := filepath.Join(t.TempDir(), "disk")
	testenv.Run(t, "cp", "--sparse=always", r.medium, disk)
	writeBlocks(t, disk, r.requests[cached:n], func() bool { return random.Float64() < survival })
	return disk
}

func writeBlocks(t *testing.T, path string, requests []request, survives func() bool) {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	check(t, err)
	defer f.Close()
	for _, r := range requests {
		for at := 0; at < len(r.data); at += powercut.BlockSize {
			if survives() {
				_, err := f.WriteAt(r.data[at:min(at+powercut.BlockSize, len(r.data))], r.offset+int64(at))
				check(t, err)
			}
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
