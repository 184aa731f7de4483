package bpf

import _ "embed"

//go:embed program/amd64.o
var object string
