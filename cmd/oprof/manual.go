//go:build manual

package main

import "oprof/internal/manual"

func init() { manual.Main(rootCommand()) }
