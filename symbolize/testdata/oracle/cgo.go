package main

// __attribute__((noinline)) int from_c(int n) { return 3 * n + 1; }
import "C"

var _ = C.from_c(1)
