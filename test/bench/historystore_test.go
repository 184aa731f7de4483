package bench

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"oprof/internal/sample"
	"oprof/store"
)

// historyStore writes and maintains a session directory as the daemon does.
type historyStore struct {
	b      *testing.B
	dir    string
	writer *store.Writer
	name   store.NameFunc
	policy store.Policy

	samples                float64
	appending, maintaining time.Duration // of CPU time
}

func (h *historyHost) newStore(b *testing.B, dir string) *historyStore {
	s := &historyStore{b: b, dir: dir, name: h.name, policy: store.Policy{MaxSize: 512 << 20, MaxAge: 30 * historyDay}}
	var err error
	s.writer, err = store.OpenWriter(s.dir, store.Options{MaxSize: s.policy.MaxSize, MaxAge: s.policy.MaxAge})
	historyCheck(b, err)
	return s
}

func (s *historyStore) timed(total *time.Duration, f func() error) {
	var before, after unix.Timespec
	historyCheck(s.b, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &before))
	historyCheck(s.b, f())
	historyCheck(s.b, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &after))
	*total += time.Duration(after.Nano() - before.Nano())
}

func (s *historyStore) append(batch *sample.Batch) {
	s.timed(&s.appending, func() error { return s.writer.Append(batch) })
	for _, slice := range batch.Slices {
		s.samples += float64(slice.Ledgers[historyClock].Taken + slice.Ledgers[historyWaiting].Taken)
		s.policy.Now = time.Unix(slice.Start+slice.Width, 0)
	}
	if s.writer.Closed() {
		s.maintain()
	}
}

func (s *historyStore) maintain() {
	s.timed(&s.maintaining, func() error { return store.Maintain(s.dir, s.policy, s.name, nil) })
}

func (s *historyStore) seal() {
	s.writer.CloseSegment()
	s.writer.Closed()
	s.maintain()
}
