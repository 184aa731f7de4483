package main

import (
	"os"

	"oprof/internal/launch"
)

// The command of "record" and "stat" begins as this program, on its main thread.
func init() {
	if launch.IsHolder(os.Args) {
		os.Exit(launch.RunHolder(os.Args))
	}
}
