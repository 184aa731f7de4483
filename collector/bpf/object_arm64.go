package bpf

import _ "embed"

//go:embed program/arm64.o
var object string

//go:embed program/sweep_arm64.o
var sweepObject string
