package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Nodes returns the Node programs to test, by major version: the one on PATH, and
// those that OPROF_TEST_NODES lists as PATH does. It skips the test if oprof reads none of them.
func Nodes(t testing.TB) map[string]string {
	t.Helper()
	nodes := map[string]string{}
	for _, node := range append([]string{NeedTool(t, "node")}, filepath.SplitList(os.Getenv("OPROF_TEST_NODES"))...) {
		version, err := exec.Command(node, "--version").Output()
		if err != nil {
			t.Fatalf("%s --version: %v", node, err)
		}
		major, _, _ := strings.Cut(strings.TrimPrefix(string(version), "v"), ".")
		if slices.Contains([]string{"20", "22", "24"}, major) {
			nodes[major] = node
		}
	}
	if len(nodes) == 0 {
		t.Skip("oprof reads Node 20, 22 and 24, and neither PATH nor OPROF_TEST_NODES has one")
	}
	return nodes
}
