//go:build manual

package main

import "oprof/cmd/internal/manual"

func init() { manual.Main(rootCommand()) }
