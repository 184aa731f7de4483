package bpf

import _ "embed"

//go:embed program/amd64.o
var object string

//go:embed program/sweep_amd64.o
var sweepObject string
