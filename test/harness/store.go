package harness

import (
	"errors"
	"fmt"

	"oprof/internal/sample"
	"oprof/store"
)

// OnDisk is what a session holds, read without asking the daemon for a dump.
type OnDisk struct {
	Host    string
	Samples uint64
	ByComm  map[string]uint64
	Ledgers map[string]*sample.Ledger // by event name
	Events  map[string]sample.Event
}

func (s *Session) openStore() *store.Store {
	s.t.Helper()
	st, err := store.Open(s.Dir)
	if err != nil {
		s.t.Fatal(err)
	}
	return st
}

// OnDisk reads a session, without its waiting; one that does not exist is empty. Damage fails the test.
func (s *Session) OnDisk(session string) OnDisk {
	s.t.Helper()
	st := s.openStore()
	defer st.Close()
	d := OnDisk{ByComm: map[string]uint64{}, Ledgers: map[string]*sample.Ledger{}, Events: map[string]sample.Event{}}
	runs := func(t *sample.Task) bool { return !t.Waits() }
	result, err := st.Scan(store.Query{Session: session, Tasks: runs}, func(b *sample.Batch) error {
		d.Host = b.Host.Name
		for _, slice := range b.Slices {
			for _, c := range slice.Counts {
				d.Samples += c.Samples
				d.ByComm[b.Tasks[c.Task].Comm] += c.Samples
			}
			for _, l := range slice.Ledgers {
				e := b.Events[l.Event]
				if e.Measure == sample.WaitTime {
					continue
				}
				d.Events[e.Name] = e
				if d.Ledgers[e.Name] == nil {
					d.Ledgers[e.Name] = &sample.Ledger{}
				}
				d.Ledgers[e.Name].Add(&l)
			}
		}
		return nil
	})
	if err != nil && !errors.Is(err, store.ErrNoSession) || len(result.Problems) > 0 {
		s.t.Fatalf("reading session %s: %v %v", session, err, result.Problems)
	}
	return d
}

// StoredStacks returns the CPU samples of the current session by PID, and then by their frames as those are stored.
func (s *Session) StoredStacks() map[string]map[string]uint64 {
	s.t.Helper()
	st := s.openStore()
	defer st.Close()
	stacks := map[string]map[string]uint64{}
	runs := func(t *sample.Task) bool { return !t.Waits() }
	_, err := st.Scan(store.Query{Keep: store.Threads | store.Stacks, Tasks: runs}, func(b *sample.Batch) error {
		for _, slice := range b.Slices {
			for _, c := range slice.Counts {
				pid := fmt.Sprint(b.Tasks[c.Task].PID)
				if stacks[pid] == nil {
					stacks[pid] = map[string]uint64{}
				}
				var key []byte
				for _, f := range b.Frames(nil, c.Stack) {
					key = fmt.Appendln(key, f.Kind, b.Images[f.Image].Path, b.Images[f.Image].Key, f.Offset)
				}
				stacks[pid][string(key)] += c.Samples
			}
		}
		return nil
	})
	if err != nil {
		s.t.Fatal(err)
	}
	return stacks
}

// CheckSealed checks that no segment of any session still needs the image cache.
func (s *Session) CheckSealed() {
	s.t.Helper()
	st := s.openStore()
	defer st.Close()
	sessions, err := st.Sessions()
	if err != nil || len(sessions) == 0 {
		s.t.Fatalf("there are %d sessions: %v", len(sessions), err)
	}
	for _, session := range sessions {
		if session.Unsealed > 0 {
			s.t.Errorf("session %s has %d unsealed segments", session.Name, session.Unsealed)
		}
	}
}
