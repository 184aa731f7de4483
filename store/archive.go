package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"oprof/internal/elffile"
	"oprof/internal/safefile"
	"oprof/internal/sample"
	"oprof/store/internal/part"
	"oprof/store/internal/segment"
)

// An archive is a sealed segment with more records after its parts: the
// session's name, and the sampled binaries in compressed pieces.
const (
	archiveSessionKey = "session"
	archiveImageKey   = "x-image/" // then the image's key, a slash, and the piece's number
	archiveValue      = "data"
	archivePiece      = 4 << 20
)

// Archive writes the samples that q selects, with all the detail they have, to
// one file that needs nothing else. name, which may be nil, completes and
// improves their names. The cached binaries go in too, for annotation.
//
// Nothing is written if the selection is empty, or if any of it cannot be read:
// the archive would pass for whole.
func (s *Store) Archive(path string, q Query, name NameFunc) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; an archive needs one", path)
	}
	snap, err := s.snapshot(q.Session)
	if err != nil {
		return err
	}
	defer s.release(snap)
	pending, err := safefile.CreateOutput(path)
	if err != nil {
		return err
	}
	defer pending.Close()
	out, err := createBeside(pending.File)
	if err != nil {
		return err
	}
	if err := errors.Join(s.fillArchive(out, snap, q, name), out.Close()); err != nil {
		return err
	}
	return pending.Commit()
}

// createBeside makes a segment of an empty file, which stays open when the segment is closed.
func createBeside(f *os.File) (*segment.Appender, error) {
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return segment.Create(os.NewFile(uintptr(fd), f.Name()), segment.AtClose)
}

// copyParts writes the selected samples with their names, and returns the keys of their binaries.
func (s *Store) copyParts(out *segment.Appender, snap snapshot, q Query, name NameFunc) ([]string, error) {
	images := map[string]bool{}
	var samples uint64
	rw := &rewriter{
		sel: q.selection(), width: secondWidth, rename: true, noArguments: q.NoArguments,
		name: func(img sample.Image, offsets []uint64, stored []sample.Name) []sample.Name {
			if img.Kind == sample.Native {
				images[img.Key] = true
			}
			if name == nil {
				return stored
			}
			return name(img, offsets, stored)
		},
		emit: func(p *part.Part) error {
			samples += p.Samples
			return out.Commit(p.Key(), p.Values)
		},
	}
	for _, seg := range snap {
		seg.load()
	}
	// Runs of bounded size keep the memory that of sealing.
	for rest := snap; len(rest) > 0; {
		n, size := 1, rest[0].size()
		for ; n < len(rest) && size+rest[n].size() <= maxSegmentBytes; n++ {
			size += rest[n].size()
		}
		if err := rw.run(rest[:n]); err != nil {
			return nil, err
		}
		rest = rest[n:]
	}
	if problems := snap.problems(); problems != nil {
		return nil, s.explainProblem(problems[0])
	}
	if samples == 0 {
		return nil, errors.New("no samples are selected, so there is nothing to archive")
	}
	return slices.Collect(maps.Keys(images)), nil
}

func (s *Store) fillArchive(out *segment.Appender, snap snapshot, q Query, name NameFunc) error {
	images, err := s.copyParts(out, snap, q, name)
	if err != nil {
		return err
	}
	session := cmp.Or(q.Session, Current)
	if s.archive != nil {
		session = s.archive.session
	}
	if err := out.Commit(archiveSessionKey, []segment.Value{{Name: archiveValue, Data: []byte(session)}}); err != nil {
		return err
	}
	return s.archiveImages(out, images)
}

func (s *Store) explainProblem(p Problem) error {
	switch {
	case errors.Is(p, ErrTooNew), errors.Is(p, fs.ErrPermission):
		return p
	case s.archive != nil:
		return fmt.Errorf("the archive %s is damaged: %w; copy it again, or write it anew", p.Path, p.Err)
	}
	return fmt.Errorf("a segment is damaged: %w; 'oprof-report check --repair' keeps what can be read", p)
}

func pieceKey(key string, n int) string { return fmt.Sprintf("%s%s/%06d", archiveImageKey, key, n) }

func (s *Store) archiveImages(out *segment.Appender, keys []string) error {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	defer encoder.Close()
	slices.SortFunc(keys, func(a, b string) int { return strings.Compare(pieceKey(a, 0), pieceKey(b, 0)) })
	piece := make([]byte, archivePiece)
	for _, key := range keys {
		f, err := s.OpenImage(key)
		if errors.Is(err, fs.ErrNotExist) {
			continue // evicted; its names remain
		} else if err != nil {
			return err
		}
		// A piece that is not full, even if empty, ends the image.
		for n, size := 0, archivePiece; size == archivePiece && err == nil; n++ {
			size, err = io.ReadFull(f, piece)
			if err == nil || err == io.EOF || err == io.ErrUnexpectedEOF {
				packed := encoder.EncodeAll(piece[:size], nil)
				err = out.Commit(pieceKey(key, n), []segment.Value{{Name: archiveValue, Data: packed}})
			}
		}
		f.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

// archive is an open archive.
type archive struct {
	file    *os.File
	info    fs.FileInfo
	session string
	// images, if set, takes the place of the images in the file.
	images func(key string) (*os.File, error)

	mu     sync.Mutex // records load their pages on demand
	pieces map[string]*segment.Record
}

// OpenArchive opens a file that [Store.Archive] wrote. It holds one session.
func OpenArchive(path string) (*Store, error) {
	f, err := safefile.Open(path)
	if errors.Is(err, safefile.ErrNotRegular) {
		return nil, fmt.Errorf("%s is not an archive, which is one file written by 'oprof-report archive'", path)
	} else if err != nil {
		return nil, err
	}
	a := &archive{file: f, session: Current, pieces: map[string]*segment.Record{}}
	s := &Store{archive: a}
	a.info, err = f.Stat()
	seg := a.segment()
	seg.load()
	switch {
	case err != nil:
	case seg.fault != nil && !errors.Is(seg.fault, segment.ErrNotBolt):
		err = s.explainProblem(Problem{path, seg.fault})
	case len(seg.parts) == 0:
		err = fmt.Errorf("%s is not an archive written by 'oprof-report archive', or is damaged or cut short", path)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	for _, record := range seg.records {
		if record.Key == archiveSessionKey {
			if name, err := record.Get(archiveValue); err == nil && checkName(string(name)) == nil {
				a.session = string(name)
			}
		} else if strings.HasPrefix(record.Key, archiveImageKey) {
			a.pieces[record.Key] = record
		}
	}
	return s, nil
}

func (a *archive) segment() *segmentFile {
	return &segmentFile{segmentID: segmentID{generation: 1}, path: a.file.Name(), file: a.file, info: a.info}
}

func (a *archive) snapshot(session string) (snapshot, error) {
	if session != "" && session != Current && session != a.session {
		return nil, fmt.Errorf("%w: the archive holds %q, not %q", ErrNoSession, a.session, session)
	}
	return snapshot{a.segment()}, nil
}

// openImage unpacks an image into a file that has no name.
func (a *archive) openImage(key string) (*os.File, error) {
	if a.images != nil {
		return a.images(key)
	}
	if a.pieces[pieceKey(key, 0)] == nil {
		return nil, &fs.PathError{Op: "open image", Path: key, Err: fs.ErrNotExist}
	}
	f, err := safefile.CreateNameless()
	if err != nil {
		return nil, err
	}
	if err := a.unpack(io.NewOffsetWriter(f, 0), key); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (a *archive) unpack(w io.Writer, key string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(2*archivePiece))
	if err != nil {
		return err
	}
	defer decoder.Close()
	var piece []byte
	for n := 0; n == 0 || len(piece) == archivePiece; n++ {
		record := a.pieces[pieceKey(key, n)]
		if record == nil || n > elffile.MaxHashedSize/archivePiece {
			return fmt.Errorf("image %s has no piece %d", key, n)
		}
		packed, err := record.Get(archiveValue)
		if err == nil {
			piece, err = decoder.DecodeAll(packed, piece[:0])
		}
		if err == nil {
			_, err = w.Write(piece)
		}
		if err != nil {
			return fmt.Errorf("image %s: %w", key, err)
		}
	}
	return nil
}

func (a *archive) verifyImages() error {
	for name := range a.pieces {
		if key, ok := strings.CutSuffix(strings.TrimPrefix(name, archiveImageKey), "/000000"); ok {
			if err := a.unpack(io.Discard, key); err != nil {
				return err
			}
		}
	}
	return nil
}
