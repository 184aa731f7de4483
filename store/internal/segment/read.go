package segment

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// ErrNotBolt is the damage of a file that may be no segment at all.
var ErrNotBolt = errors.New("not a bbolt file, or both its meta pages are damaged")

// File is a segment as of one commit.
type File struct {
	Version int       // of the format; 0 if unreadable
	Records []*Record // by key; none if Version is above Format
	// Damage is why Records may be incomplete, or nil.
	Damage error

	r    io.ReaderAt
	meta meta
}

// Record is a set of named values, which are read on demand.
type Record struct {
	Key string

	file   *File
	bucket []byte
	root   *node
}

// Read lists the records in r, which must stay open while they are in use. A
// writer may be appending to it meanwhile.
func Read(r io.ReaderAt) *File {
	const attempts = 1000
	for range attempts {
		if f, settled := read(r); settled {
			return f
		}
	}
	return &File{Damage: errors.New("the file keeps changing")}
}

func read(r io.ReaderAt) (f *File, settled bool) {
	m, valid := latestMeta(r)
	f = &File{r: r, meta: m}
	w := &walk{File: f, seen: map[uint64]bool{}, unchanged: func() bool {
		again, validAgain := latestMeta(r)
		return again == m && validAgain == valid
	}}
	switch valid {
	case 0:
		f.Damage = ErrNotBolt
		return f, true
	case 1:
		f.Damage = errors.New("a meta page is damaged")
	}
	// A commit writes its pages before the meta page that counts them.
	size := int64(m.pages) * m.pageSize
	if _, err := r.ReadAt(make([]byte, 1), size-1); err != nil {
		f.Damage = fmt.Errorf("%w: it should have %d bytes", truncated(err), size)
	}
	w.visit(m.root, 0)
	if w.stale {
		return nil, false
	}
	slices.SortFunc(f.Records, func(a, b *Record) int { return strings.Compare(a.Key, b.Key) })
	f.Records = slices.CompactFunc(f.Records, func(a, b *Record) bool { return a.Key == b.Key })
	// bbolt numbers the transaction that makes a file 1.
	if want := m.transaction - 1; uint64(len(f.Records)) != want {
		w.fail(fmt.Errorf("%d of %d records were found", len(f.Records), want))
	}
	if i := slices.IndexFunc(f.Records, func(r *Record) bool { return r.Key == formatKey }); i >= 0 {
		text, err := f.Records[i].Get(formatValue)
		if err == nil {
			f.Version, err = strconv.Atoi(string(text))
		}
		w.fail(err)
		f.Records = slices.Delete(f.Records, i, i+1)
	} else {
		w.fail(errors.New("no format is recorded"))
	}
	if f.Version > Format {
		f.Records, f.Damage = nil, nil
	}
	// A meta page that was being written looks damaged, once.
	return f, valid == 2 || w.unchanged()
}

// walk reads the top-level tree from right to left. An append rewrites only
// the path to the rightmost leaf, and the next one reuses that path's pages.
// So once that path has been read within one commit, the rest cannot change.
type walk struct {
	*File
	seen           map[uint64]bool
	unchanged      func() bool
	checked, stale bool
}

func (w *walk) fail(err error) { w.Damage = cmp.Or(w.Damage, err) }

func (w *walk) visit(id uint64, depth int) {
	n, err := w.meta.node(w.r, id)
	switch {
	case err != nil:
		w.fail(err)
	case w.seen[id] || depth > maxDepth:
		w.fail(fmt.Errorf("page %d is reached twice, or too deep", id))
	case n.leaf:
		w.seen[id] = true
		for i := range n.count {
			w.fail(w.add(n, i))
		}
	default:
		w.seen[id] = true
		for i := n.count - 1; i >= 0 && !w.stale; i-- {
			w.visit(n.child(i), depth+1)
		}
	}
	if !w.checked {
		w.checked, w.stale = true, !w.unchanged()
	}
}

func (w *walk) add(leaf *node, i int) error {
	stored, err := leaf.key(i)
	if err != nil {
		return err
	}
	key, ok := verified(stored, "")
	if !ok {
		return errors.New("a record's key fails its checksum")
	}
	bucket, err := leaf.value(i, w.meta.pageSize)
	if err != nil {
		return err
	}
	w.Records = append(w.Records, &Record{Key: string(key), file: w.File, bucket: bucket})
	return nil
}

// Get returns a value, verified against its checksum.
func (r *Record) Get(name string) ([]byte, error) {
	stored, err := r.find(name)
	if err != nil {
		return nil, fmt.Errorf("value %q: %w", name, err)
	}
	data, ok := verified(stored, r.Key+name)
	if !ok {
		return nil, fmt.Errorf("value %q fails its checksum", name)
	}
	return data, nil
}

func (r *Record) find(name string) (stored []byte, err error) {
	f := r.file
	if r.root == nil {
		r.root, err = f.meta.bucket(f.r, r.bucket)
		if err != nil {
			return nil, err
		}
	}
	for n, depth := r.root, 0; depth <= maxDepth; depth++ {
		last := 0 // the last element whose key is not above name
		for i := range n.count {
			key, err := n.key(i)
			if err != nil {
				continue // the damage may spare this value
			}
			if n.leaf && string(key) == name {
				return n.value(i, MaxValueSize+checksumSize)
			}
			if string(key) <= name {
				last = i
			}
		}
		if n.leaf {
			break
		}
		n, err = f.meta.node(f.r, n.child(last))
		if err != nil {
			return nil, err
		}
	}
	return nil, errors.New("it is missing")
}
