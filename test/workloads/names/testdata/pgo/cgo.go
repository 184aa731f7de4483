package main

// With cgo, C code comes before Go's in the text section.

// int from_c(int n) { return n + 1; }
import "C"

var _ = C.from_c(1)
