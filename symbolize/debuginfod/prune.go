package debuginfod

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"oprof/internal/safefile"
)

// The files in the cache that elfutils takes its limits from, and their defaults.
// The first one's modification time is when the cache was last pruned.
const (
	intervalFile    = "cache_clean_interval_s"
	maxUnusedFile   = "max_unused_age_s"
	defaultInterval = 24 * time.Hour
	defaultUnused   = 7 * 24 * time.Hour
)

func isBuildID(s string) bool { return s != "" && strings.Trim(s, "0123456789abcdef") == "" }

// openCached opens a download and marks it as used, which a noatime mount would not.
func openCached(path string) (*os.File, error) {
	_ = os.Chtimes(path, time.Now(), time.Time{}) // another user's cache may be read-only
	return os.Open(path)
}

// prune removes the downloads that have not been used for long, if that is due.
// What it cannot remove stays.
func prune(cache string) {
	stamp := filepath.Join(cache, intervalFile)
	info, err := os.Stat(stamp)
	if err != nil {
		seconds := strconv.Itoa(int(defaultInterval.Seconds()))
		if f, err := os.OpenFile(stamp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
			_, _ = f.WriteString(seconds) // an empty file means the default too
			f.Close()
		}
	} else if time.Since(info.ModTime()).Abs() < readSeconds(stamp, defaultInterval) {
		return
	}
	root, err := os.OpenRoot(cache)
	if err != nil {
		return
	}
	defer root.Close()
	_ = root.Chtimes(intervalFile, time.Time{}, time.Now())
	maxUnused := readSeconds(filepath.Join(cache, maxUnusedFile), defaultUnused)
	entries, _ := os.ReadDir(cache)
	for _, entry := range entries {
		if !entry.IsDir() || !isBuildID(entry.Name()) {
			continue
		}
		for _, artifact := range []string{"debuginfo", "executable"} {
			name := filepath.Join(entry.Name(), artifact)
			var st unix.Stat_t
			if unix.Lstat(filepath.Join(cache, name), &st) != nil || time.Since(time.Unix(st.Atim.Unix())) <= maxUnused {
				continue
			}
			_ = root.Remove(name)
			_ = root.Remove(entry.Name()) // if it is empty
		}
	}
}

func readSeconds(path string, otherwise time.Duration) time.Duration {
	text, _ := safefile.ReadFile(path, 64)
	seconds, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 32)
	if err != nil {
		return otherwise
	}
	return time.Duration(seconds) * time.Second
}
