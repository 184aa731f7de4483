package safefile

import (
	"fmt"
	"os"
)

// CreateNameless makes a private temporary file that goes when it is closed,
// however the process ends.
func CreateNameless() (*os.File, error) {
	f, err := os.CreateTemp("", "oprof-")
	if err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a folder that you can write", err)
	}
	if err := os.Remove(f.Name()); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}
