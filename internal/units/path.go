package units

import (
	"os"
	"strings"
)

// ExpandHome replaces a leading ~/ with the home directory. A shell does that
// neither in --flag=~/x nor after a comma, and nothing does it in a file.
func ExpandHome(path string) string {
	if path != "~" && !strings.HasPrefix(path, "~/") {
		return path
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return path
	}
	return home + path[1:]
}
