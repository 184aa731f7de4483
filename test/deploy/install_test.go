package deploy

import (
	"debug/elf"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"oprof/internal/testenv"
	"oprof/internal/version"
	"oprof/test/harness"
	"oprof/test/workloads"
)

var commands = []string{"oprof", "oprofd", "oprof-report"}

func runMake(t *testing.T, args ...string) {
	t.Helper()
	testenv.Run(t, "make", append([]string{"-C", testenv.Source()}, args...)...)
}

// checkLifeCycle installs oprof in a sandbox, does the main job with it, and
// checks that the data outlives an upgrade and the removal. The three steps are
// shell scripts that get source as $1.
func checkLifeCycle(t *testing.T, source, install, upgrade, remove string) {
	workload := workloads.Shares.Path(t)
	b := newSandbox(t)
	b.run(root, install, source)

	selector := "tgid:" + strings.Fields(b.run(root, `oprof start >&2; sh -c 'echo $$; exec "$0" 1s' "$1"; oprof stop >&2`, workload))[0]
	report := b.run(root, `oprof-report --layout oprofile -l "$1"`, selector)
	harness.Contains(t, report, "main.sixty", "main.thirty")
	profile := filepath.Join(t.TempDir(), "cpu.pb.gz")
	b.run(root, `oprof-report pprof -o "$1" "$2"`, profile, selector)
	harness.Contains(t, testenv.Run(t, "go", "tool", "pprof", "-top", "-cum", profile), "main.sixty", "runtime.main")

	checkKept := func(when string) {
		t.Helper()
		if got := b.run(member, `oprof-report --layout oprofile -l "$1"`, selector); got != report {
			t.Errorf("%s, a member of the group reads\n%s\nand root read\n%s", when, got, report)
		}
		if files := b.run(outsider, `find /var/lib/oprof -type f -readable 2>/dev/null || true`); files != "" {
			t.Errorf("%s, anyone can read\n%s", when, files)
		}
		if files := b.run(member, `find /var/lib/oprof -writable ! -type s 2>/dev/null || true`); files != "" {
			t.Errorf("%s, the group can change\n%s", when, files)
		}
	}
	checkKept("beside the daemon")
	checkRights(t, b)
	checkManual(t, b)

	b.run(root, upgrade, source)
	checkKept("after an upgrade")
	b.run(root, "oprof start")

	b.run(root, remove, source)
	if left := b.run(root, `find /run/usr.upper \( -type f -o -type l \) \( -path '*oprof*' -o -lname 'oprof*' \)`); left != "" {
		t.Errorf("the removal left\n%s", left)
	}
	b.run(root, install, source)
	if status := b.try(root, "oprof status"); status.Code != 3 {
		t.Errorf("the daemon outlived the removal:\n%s", status.Stdout)
	}
	checkKept("after a removal")
}

// checkRights checks that only root controls the paused daemon and its data.
func checkRights(t *testing.T, b *sandbox) {
	t.Helper()
	for _, command := range []string{"oprof start", "oprof stop", "oprof dump", "oprof save taken", "oprof reset",
		"oprof shutdown", "oprof setup -F 1", "oprof-report delete current"} {
		for name, as := range map[string]user{"a member": member, "an outsider": outsider} {
			if r := b.try(as, command); r.Code != 1 {
				t.Errorf("%q by %s: exit code %d\n%s%s", command, name, r.Code, r.Stdout, r.Stderr)
			}
		}
	}
	harness.Contains(t, b.run(member, "oprof status"), "paused")
	for _, command := range []string{"oprof status", "oprof-report", "oprof-report sessions"} {
		r := b.try(outsider, command)
		r.Fails(t, 1, "/var/lib/oprof", "sudo")
		if r.Stdout != "" {
			t.Errorf("%q told an outsider:\n%s", command, r.Stdout)
		}
	}
}

func checkManual(t *testing.T, b *sandbox) {
	t.Helper()
	testenv.NeedTool(t, "man")
	for page, phrase := range map[string]string{"oprof": "--session-dir", "oprof-start": "--frequency", "oprofd": "--group", "oprof-report-pprof": "--since"} {
		harness.Contains(t, b.run(outsider, `man "$1"`, page), phrase, "EXAMPLE")
	}
	for _, command := range commands {
		b.run(outsider, `bash -ec '. "$(dirname "$(command -v $0)")/../share/bash-completion/completions/$0"; complete -p $0' "$1"`, command)
	}
	// systemd-analyze exits 0 on settings that it ignores.
	testenv.NeedTool(t, "systemd-analyze")
	if complaints := b.run(root, "systemd-analyze verify oprofd.service oprof-push.service 2>&1"); complaints != "" {
		t.Errorf("systemd-analyze verify:\n%s", complaints)
	}
}

func TestInstallFromClone(t *testing.T) {
	testenv.NeedRoot(t)
	clone := filepath.Join(t.TempDir(), "clone")
	testenv.Run(t, "git", "clone", "-q", "file://"+testenv.Source(), clone)
	testenv.Run(t, "make", "-C", clone)
	// As under sudo, Go is not on the PATH. Between the steps the clone is out of reach.
	step := func(target string) string {
		return `umount "$1" 2>/dev/null || true; make -C "$1" ` + target + `; mount -t tmpfs tmpfs "$1"`
	}
	checkLifeCycle(t, clone, step("install-compat")+"; opcontrol --help; opreport --help", step("install"), step("uninstall"))
}

func TestPackages(t *testing.T) {
	type arch struct {
		goarch, deb, rpm string
		machine          elf.Machine
	}
	testenv.NeedTool(t, "dpkg")
	testenv.NeedTool(t, "rpm")
	runMake(t, "deb", "rpm")
	for _, a := range []arch{
		{"amd64", "amd64", "x86_64", elf.EM_X86_64},
		{"arm64", "arm64", "aarch64", elf.EM_AARCH64},
		{"arm", "armhf", "armv7hl", elf.EM_ARM},
	} {
		t.Run(a.goarch, func(t *testing.T) {
			deb := testenv.Source("dist", "oprof_"+version.Number+"_"+a.deb+".deb")
			rpm := testenv.Source("dist", "oprof-"+version.Number+"-1."+a.rpm+".rpm")
			if got := testenv.Run(t, "dpkg-deb", "--field", deb, "Architecture"); got != a.deb+"\n" {
				t.Errorf("the .deb is for %s", got)
			}
			harness.Contains(t, testenv.Run(t, "rpm", "-qp", "--qf", "%{ARCH}\n[%{FILEMODES:perms} %{FILENAMES}\n]", rpm),
				a.rpm+"\n", "-rwxr-xr-x /usr/bin/oprofd\n", "-rw-r--r-- /usr/lib/systemd/system/oprofd.service\n")
			files := t.TempDir()
			testenv.Run(t, "dpkg-deb", "--extract", deb, files)
			for _, command := range commands {
				checkStatic(t, filepath.Join(files, "usr/bin", command), a.machine)
			}
			if a.goarch != runtime.GOARCH {
				return
			}
			// Some container images tell dpkg to leave manuals out.
			const dpkgInstall = `dpkg --path-include='*' -i "$1"`
			t.Run("deb", func(t *testing.T) { checkLifeCycle(t, deb, dpkgInstall, dpkgInstall, "dpkg --purge oprof") })
			t.Run("rpm", func(t *testing.T) {
				checkLifeCycle(t, rpm, `rpm -i --nodeps "$1"`, `rpm --reinstall --nodeps "$1"`, "rpm -e oprof")
			})
		})
	}
}

func checkStatic(t *testing.T, path string, machine elf.Machine) {
	t.Helper()
	f, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if f.Machine != machine || f.Section(".interp") != nil {
		t.Errorf("%s is for %v; want a static program for %v", path, f.Machine, machine)
	}
}

func TestStagedInstall(t *testing.T) {
	stage := filepath.Join(t.TempDir(), "a stage")
	where := []string{"DESTDIR=" + stage, "PREFIX=/opt/oprof"}
	runMake(t, append(where, "install")...)
	unit, err := os.ReadFile(filepath.Join(stage, "opt/oprof/lib/systemd/system/oprofd.service"))
	if err != nil {
		t.Fatal(err)
	}
	harness.Contains(t, string(unit), `ExecStart="/opt/oprof/bin/oprofd"`)

	// OProfile's own programs are neither replaced nor removed.
	theirs := filepath.Join(stage, "opt/oprof/bin/opreport")
	if err := os.WriteFile(theirs, nil, 0o755); err != nil {
		t.Fatal(err)
	}
	harness.Try(t, exec.Command("make", append(where, "-C", testenv.Source(), "install-compat")...)).Fails(t, 2, theirs, "OProfile")
	runMake(t, append(where, "uninstall")...)
	var left []string
	err = filepath.WalkDir(stage, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			left = append(left, path)
		}
		return err
	})
	if err != nil || len(left) != 1 || left[0] != theirs {
		t.Errorf("uninstall left %q (%v), want only %s", left, err, theirs)
	}
}
