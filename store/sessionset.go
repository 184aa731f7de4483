package store

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// snapshotSessions opens the sessions that choose picks, all as of one instant.
// Saving moves segments from one session to another by renaming a folder, so
// sessions opened one after another could miss them, or have them twice.
func (s *Store) snapshotSessions(choose func(existing []string) ([]string, error)) (snapshot, error) {
	const attempts = 100
	for range attempts {
		before, err := s.sessionFolders()
		if err != nil {
			return nil, err
		}
		snap, openErr := s.openChosen(choose, slices.Sorted(maps.Keys(before)))
		after, err := s.sessionFolders()
		if err == nil && maps.EqualFunc(before, after, sameFolder) {
			return snap, openErr
		}
		s.release(snap)
	}
	return nil, fmt.Errorf("%s keeps changing; try again", filepath.Join(s.dir, sessionsDir))
}

// sessionFolders returns each session's folder, or nil where there is none to see.
func (s *Store) sessionFolders() (map[string]fs.FileInfo, error) {
	names, err := s.sessionNames()
	if err != nil {
		return nil, err
	}
	folders := map[string]fs.FileInfo{}
	for _, name := range names {
		folders[name] = nil
		if s.archive != nil {
			continue
		}
		info, err := os.Lstat(filepath.Join(s.dir, sessionsDir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, explainDenied(err)
		}
		folders[name] = info
	}
	return folders, nil
}

func sameFolder(a, b fs.FileInfo) bool { return a == nil && b == nil || os.SameFile(a, b) }

func (s *Store) openChosen(choose func([]string) ([]string, error), existing []string) (snapshot, error) {
	names, err := choose(existing)
	if err != nil {
		return nil, err
	}
	var all snapshot
	for _, name := range names {
		snap, err := s.snapshot(name)
		if err != nil {
			s.release(all)
			return nil, err
		}
		all = append(all, snap...)
	}
	return all, nil
}
