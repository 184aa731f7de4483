// Package segment keeps checksummed records in a bbolt file.
//
// A record is a top-level bucket of named values. Each transaction adds one
// record, under a key above all earlier ones, and nothing is ever changed or
// deleted. [Read] relies on that to read without a lock while a writer
// commits, and to tell when a record is missing.
package segment

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime/debug"
	"strconv"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// Format is the version written, and the newest that is read.
const Format = 1

// The first record of every file gives its format. Other keys sort after it.
const formatKey, formatValue = "format", "version"

// Value is one named piece of a record.
type Value struct {
	Name string
	Data []byte
}

// Durability says when commits reach the disk.
type Durability bool

const (
	// EachCommit syncs in every commit, and uses pages as large as a disk's
	// blocks, so that a torn write cannot harm an earlier commit.
	EachCommit Durability = true
	// AtClose syncs once, and uses small pages, which waste less.
	AtClose Durability = false
)

// Appender adds records to a new file, which it holds locked with flock.
type Appender struct {
	db   *bolt.DB // nil after a panic, which may have left its mutexes locked
	file *os.File
}

// Create makes a segment of the empty file f. It takes f, even on failure.
func Create(f *os.File, durability Durability) (*Appender, error) {
	opts := &bolt.Options{
		OpenFile:     func(string, int, os.FileMode) (*os.File, error) { return f, nil },
		Timeout:      1, // never wait for a lock
		PageSize:     logPageSize,
		NoStatistics: true,
	}
	if durability == AtClose {
		opts.PageSize, opts.NoSync = sealedPageSize, true
	}
	db, err := bolt.Open(f.Name(), 0, opts)
	if err != nil {
		return nil, err
	}
	db.AllocSize = 0 // grow page by page, so that a file's size is what it uses
	a := &Appender{db: db, file: f}
	if err := a.Commit(formatKey, []Value{{formatValue, []byte(strconv.Itoa(Format))}}); err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

// Commit adds a record, whose key must sort after the last one's. After an
// error the record may or may not be in the file, and only Close may be called.
func (a *Appender) Commit(key string, values []Value) (err error) {
	// bbolt trusts its mapping of the file, which others can damage or truncate.
	if _, valid := latestMeta(a.file); valid != 2 {
		return errors.New("the segment was damaged while open")
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			a.db, err = nil, fmt.Errorf("the segment was damaged while open: %v", r)
		}
	}()
	tx, err := a.db.Begin(true)
	if err != nil {
		return err
	}
	if err := fill(tx, key, values); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

func fill(tx *bolt.Tx, key string, values []Value) error {
	tx.Cursor().Bucket().FillPercent = 1
	bucket, err := tx.CreateBucket(withChecksum([]byte(key), ""))
	if err != nil {
		return err
	}
	bucket.FillPercent = 1
	for _, v := range values {
		if err := bucket.Put([]byte(v.Name), withChecksum(v.Data, key+v.Name)); err != nil {
			return err
		}
	}
	return nil
}

// Close syncs the file and releases it.
func (a *Appender) Close() error {
	if a.db == nil {
		// Its mapping stays, and would keep the lock.
		return errors.Join(unix.Flock(int(a.file.Fd()), unix.LOCK_UN), a.file.Close())
	}
	err := a.db.Sync()
	if closeErr := a.db.Close(); err == nil {
		err = closeErr
	}
	return err
}

const checksumSize = 4

// checksum covers the place where data belongs as well as its bytes.
func checksum(data []byte, place string) uint32 {
	return crc32.Update(crc32.ChecksumIEEE([]byte(place)), crc32.IEEETable, data)
}

func withChecksum(data []byte, place string) []byte {
	return binary.LittleEndian.AppendUint32(data[:len(data):len(data)], checksum(data, place))
}

func verified(stored []byte, place string) ([]byte, bool) {
	n := len(stored) - checksumSize
	if n < 0 || binary.LittleEndian.Uint32(stored[n:]) != checksum(stored[:n], place) {
		return nil, false
	}
	return stored[:n], true
}
