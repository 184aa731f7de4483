// Package powercut holds what the two halves of the power-cut test share.
//
// A guest works on a store while QEMU logs every write and flush of its disk.
// Whenever oprof acknowledges something, the guest writes to a block beyond the
// file system, which puts a mark in that log. The host then makes the disk as it
// could have been at any instant, and compares the store with the marks.
package powercut

import (
	"slices"
	"strings"

	"github.com/google/pprof/profile"

	"oprof/test/harness"
)

const (
	// BlockSize is that of the file system. A block is written whole or not at all.
	BlockSize = 4096
	// MarkOffset is the size of the file system, and the place of the marks.
	MarkOffset = 128 << 20
	// MarkSize is the size of a mark, which is JSON padded with spaces.
	MarkSize = 2 * BlockSize
	// StoreDir is the session directory, below the file system's root.
	StoreDir = "/lib/oprof"
)

// A Mark is written twice for each acknowledgement: without Contents at once,
// and with them when the guest has read them.
type Mark struct {
	Command  string
	Contents *Contents
}

// Contents is what reports show of a store.
type Contents struct {
	Settings string
	Saved    []string         // the sessions other than current
	Samples  map[string]int64 // of all sessions, by [Count]'s keys
}

// Count adds a profile's samples in the functions of workloads.Round to counts, by
// thread and function. A sample that has lost its name is left out.
func Count(counts map[string]int64, p *profile.Profile) {
	for _, s := range p.Sample {
		thread, leaf := harness.Label(s, "comm"), harness.Leaf(s)
		switch {
		case strings.HasPrefix(leaf, "round") && (strings.HasSuffix(leaf, "_native") || strings.HasSuffix(leaf, "_jit")):
			counts[thread+" "+leaf] += s.Value[0]
		case slices.Contains(harness.Stack(s), "read_zero"):
			counts[thread+" read_zero"] += s.Value[0]
		}
	}
}
