package segment

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	bolt "go.etcd.io/bbolt"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// content makes records of every shape: inline, one page, and trees of their own.
func content(n int) (key string, values []Value) {
	for i := range []int{1, 3, 40}[n%3] {
		values = append(values, Value{fmt.Sprintf("v%03d", i), bytes.Repeat([]byte{byte(n)}, n*i*37%3000)})
	}
	return fmt.Sprintf("p%040d", n), values
}

func create(t *testing.T) (*Appender, *os.File) {
	f, err := os.Create(filepath.Join(t.TempDir(), "segment"))
	check(t, err)
	a, err := Create(f, AtClose)
	check(t, err)
	t.Cleanup(func() { a.Close() })
	return a, f
}

func wantRecords(t *testing.T, f *File, n int) {
	t.Helper()
	if f.Damage != nil || f.Version != Format || len(f.Records) != n {
		t.Fatalf("%d records of format %d, want %d: %v", len(f.Records), f.Version, n, f.Damage)
	}
	for i, record := range f.Records {
		key, values := content(i)
		for _, v := range values {
			if data, err := record.Get(v.Name); err != nil || record.Key != key || !bytes.Equal(data, v.Data) {
				t.Fatalf("record %d, value %s: %v", i, v.Name, err)
			}
		}
	}
}

func TestOurReaderAndBboltAgree(t *testing.T) {
	const records = 300
	a, f := create(t)
	for n := range records {
		check(t, a.Commit(content(n)))
	}
	wantRecords(t, Read(f), records)
	check(t, a.db.View(func(tx *bolt.Tx) error { return <-tx.Check() }))
}

// racingReader lets a writer commit before some of its reads.
type racingReader struct {
	*os.File
	reads, from int
	commit      func()
}

func (r *racingReader) ReadAt(p []byte, offset int64) (int, error) {
	if r.reads++; r.reads == r.from {
		for range 5 { // enough to reuse every page that was freed
			r.commit()
		}
	}
	return r.File.ReadAt(p, offset)
}

func TestCommitsBetweenAnyTwoReadsAreHarmless(t *testing.T) {
	a, f := create(t)
	n := 0
	commit := func() { check(t, a.Commit(content(n))); n++ }
	for range 20 {
		commit()
	}
	for from := 1; from < 25; from++ {
		before := n
		got := Read(&racingReader{File: f, from: from, commit: commit})
		if len(got.Records) != before {
			before = n
		}
		wantRecords(t, got, before)
	}
}

func TestPageThatIsItsOwnChild(t *testing.T) {
	a, f := create(t)
	for n := range 60 {
		check(t, a.Commit(content(n)))
	}
	m, _ := latestMeta(f)
	root, err := m.node(f, m.root)
	if check(t, err); root.leaf {
		t.Fatal("the tree has no branch")
	}
	_, err = f.WriteAt(le.AppendUint64(nil, m.root), root.start+pageHeaderSize+8)
	check(t, err)
	if got := Read(f); got.Damage == nil || len(got.Records) == 0 || len(got.Records) >= 60 {
		t.Errorf("%d records, and the damage is %v", len(got.Records), got.Damage)
	}
}
