package bpf

import _ "embed"

//go:embed program/arm64.o
var object string
