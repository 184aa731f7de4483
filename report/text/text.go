// Package text prints oprof's own plain reports: folded stacks, differences,
// timelines, and what a store holds. Every name in them is printable.
package text

import (
	"encoding/json"
	"io"

	"oprof/internal/printable"
	"oprof/internal/sample"
)

// eventLabel names an event in a header.
func eventLabel(e *sample.Event) string {
	if e.KernelDenied {
		return printable.Text(e.Name) + " (without the kernel)"
	}
	return printable.Text(e.Name)
}

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
