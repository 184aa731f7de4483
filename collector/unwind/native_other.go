//go:build !amd64 && !arm64

package unwind

// RegsMask is zero: only the kernel's frame-pointer chains serve on this processor.
const RegsMask uint64 = 0

const isARM = false

var native = &amd64
