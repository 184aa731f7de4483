//go:build !amd64 && !arm64

package bpf

// There is no program for this processor.
var object, sweepObject string
