package deploy

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coreos/go-systemd/v22/unit"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

// mainTests are the tests of test/e2e that do the main job with a daemon.
var mainTests = []string{"TestAccuracyOfKnownShares", "TestControlLifeCycle", "TestControlUnderSystemd", "TestFaultsSIGTERMDumpsFirst"}

// unitCapabilities returns the daemon's capabilities, less their "CAP_".
func unitCapabilities(t *testing.T) []string {
	f, err := os.Open(testenv.Source("deploy", "systemd", "oprofd.service"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	options, err := unit.DeserializeOptions(f)
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, option := range options {
		if option.Name == "CapabilityBoundingSet" {
			names = append(names, strings.Fields(strings.ReplaceAll(option.Value, "CAP_", ""))...)
		}
	}
	return names
}

// confined returns a folder of the binaries, whose oprofd has only the given capabilities.
func confined(t *testing.T, capabilities []string) string {
	dir := testenv.PublicDir(t)
	testenv.Run(t, "cp", testenv.Source("bin", "oprof"), testenv.Source("bin", "oprof-report"), dir)
	daemon := filepath.Join(dir, "real", "oprofd")
	testenv.Run(t, "install", "-D", testenv.Source("bin", "oprofd"), daemon)
	script := fmt.Sprintf("#!/bin/sh\nexec %s --no-new-privs --inh-caps=-all --bounding-set=-all,+%s %s \"$@\"\n",
		testenv.NeedTool(t, "setpriv"), strings.ToLower(strings.Join(capabilities, ",+")), daemon)
	if err := os.WriteFile(filepath.Join(dir, "oprofd"), []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestMainJobWithTheUnitsCapabilities(t *testing.T) {
	testenv.NeedRoot(t)
	capabilities := unitCapabilities(t)
	if harness.Paranoid(t) > 2 {
		capabilities = append(capabilities, "SYS_ADMIN") // as debian.conf does
	}
	runMake(t, "build")
	cmd := exec.Command("go", "test", "-count=1", "-v", "-run", "^("+strings.Join(mainTests, "|")+")$", "./test/e2e")
	cmd.Dir = testenv.Source()
	cmd.Env = append(os.Environ(), "OPROF_TEST_BIN="+confined(t, capabilities))
	out := testenv.Output(t, cmd)
	for _, name := range mainTests {
		harness.Contains(t, out, "--- PASS: "+name+" ")
	}
}
