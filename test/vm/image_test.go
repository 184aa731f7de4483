package vm

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"oprof/internal/testenv"
	"oprof/test/workloads"
)

// An image is the initial file system of one architecture's guests: oprof as
// "make install" lays it out, the tests, their workloads and BusyBox.
type image struct {
	goarch string
	build  string // the Makefile's build folder
	dir    string
	// contents, unless nil, adds the tests and what they need in place of addTests.
	contents func(*testing.T, *image)

	once  sync.Once
	built bool
}

// fetched returns the path of a file that fetch-guests downloaded.
func (img *image) fetched(name string) string {
	return filepath.Join(img.build, "guests", img.goarch, name)
}

// path returns where the guest's file is on the host.
func (img *image) path(name string) string { return filepath.Join(img.dir, "root", name) }

// archive returns the image as a cpio file, built by the first test that asks.
func (img *image) archive(t *testing.T) string {
	img.once.Do(func() {
		img.addProduct(t)
		if img.contents != nil {
			img.contents(t, img)
		} else {
			img.addTests(t)
		}
		if img.goarch == "amd64" {
			img.addSystemd(t)
		}
		pack := exec.Command("sh", "-ec", "chmod -R a+rX . && find . | cpio -o -H newc -R 0:0 --quiet >../root.cpio")
		pack.Dir = img.path("")
		testenv.NeedTool(t, "cpio")
		testenv.Output(t, pack)
		img.built = true
	})
	if !img.built {
		t.Fatalf("the image for %s could not be built", img.goarch)
	}
	return filepath.Join(img.dir, "root.cpio")
}

func (img *image) copy(t *testing.T, from, to string) {
	testenv.Run(t, "install", "-D", from, img.path(to))
}

func (img *image) write(t *testing.T, name, text string) {
	if err := os.MkdirAll(filepath.Dir(img.path(name)), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(img.path(name), []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func (img *image) addProduct(t *testing.T) {
	noManual := t.TempDir()
	install := exec.Command(testenv.Source("deploy", "install"), "files", filepath.Join(img.build, img.goarch, "bin"), noManual)
	install.Env = append(os.Environ(), "PREFIX=/usr", "DESTDIR="+img.path(""), "DEBIAN=yes")
	testenv.Output(t, install)

	img.copy(t, "testdata/init", "init")
	img.copy(t, img.fetched("busybox"), "bin/busybox")
	img.write(t, "etc/passwd", "root:x:0:0::/tmp:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
	img.write(t, "etc/group", "root:x:0:\noprof:x:990:\n")
	modules, _ := filepath.Glob(img.fetched("*.ko"))
	for _, module := range modules {
		img.copy(t, module, "modules/"+filepath.Base(module))
	}
}

func (img *image) addTests(t *testing.T) {
	packages := []string{"./guest"}
	programs := []workloads.Program{workloads.Shares}
	// The stack tests are for the BPF unwinder, which 32-bit Arm lacks.
	if img.goarch != "arm" {
		packages = append(packages, "oprof/test/e2e", "oprof/collector/bpf")
		programs = append(programs, workloads.Stacks...)
		programs = append(programs, workloads.Crowd)
		img.addCLibrary(t)
	}
	if img.goarch == "amd64" {
		programs = append(programs, workloads.Round, workloads.Tenant("glibc"), workloads.Tenant("musl").OnMusl())
		img.addRunc(t)
	}
	if img.goarch == "arm64" {
		programs = append(programs, workloads.FixedLoop)
		defer img.addPython(t)
	}
	for _, pkg := range packages {
		img.addTestsOf(t, pkg)
	}
	if err := os.Mkdir(img.path("workloads"), 0o755); err != nil {
		t.Fatal(err)
	}
	for _, program := range programs {
		program.Build(t, img.goarch, img.path("workloads"))
	}
}

func (img *image) addTestsOf(t *testing.T, pkg string) {
	cmd := exec.Command("go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-o", img.path("tests/"+filepath.Base(pkg)), pkg)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+img.goarch, "GOARM=7")
	testenv.Output(t, cmd)
}

// addFetched lays one of fetch-guests' folders over the root.
func (img *image) addFetched(t *testing.T, name string) {
	testenv.Run(t, "cp", "-a", img.fetched(name)+"/.", img.path(""))
}

func (img *image) addPython(t *testing.T) {
	img.addFetched(t, "python")
	testenv.Run(t, "ln", "-s", "python3.11", img.path(testenv.SystemPython))
	img.copy(t, testenv.Source("test", "workloads", "python", "work.py"), "workloads/work.py")
}

// addCLibrary copies the libraries that the C compiler links against.
func (img *image) addCLibrary(t *testing.T) {
	loader := map[string]string{"amd64": "lib64/ld-linux-x86-64.so.2", "arm64": "lib/ld-linux-aarch64.so.1"}[img.goarch]
	for _, name := range []string{loader, "lib/libc.so.6", "lib/libm.so.6", "lib/libgcc_s.so.1"} {
		found := testenv.Run(t, workloads.Compiler(img.goarch), "-print-file-name="+filepath.Base(name))
		img.copy(t, strings.TrimSpace(found), name)
	}
}

var libraryPath = regexp.MustCompile(`=> (/\S+)`)

// addProgram copies one of the host's programs, and its libraries.
func (img *image) addProgram(t *testing.T, from, to string) {
	img.copy(t, testenv.NeedTool(t, from), to)
	for _, library := range libraryPath.FindAllStringSubmatch(testenv.Run(t, "ldd", img.path(to)), -1) {
		img.copy(t, library[1], library[1])
	}
}

// addRunc copies the host's runc, and musl for a container's root file system.
func (img *image) addRunc(t *testing.T) {
	const musl = "/lib/ld-musl-x86_64.so.1"
	img.addProgram(t, "runc", "usr/bin/runc")
	img.copy(t, testenv.NeedTool(t, musl), musl)
}

// addSystemd copies the host's systemd, with just enough units for it to run ours.
func (img *image) addSystemd(t *testing.T) {
	for _, program := range []string{"/lib/systemd/systemd", "/bin/systemctl"} {
		img.addProgram(t, program, program)
	}
	const units = "etc/systemd/system/"
	for _, target := range []string{"sysinit", "basic", "multi-user"} {
		img.write(t, units+target+".target", "[Unit]\n")
	}
	testenv.Run(t, "cp", "testdata/tests.service", img.path(units))
	for _, service := range []string{"oprofd", "oprof-push"} { // there is no journal
		img.write(t, units+service+".service.d/log.conf", "[Service]\nStandardOutput=append:/tmp/services.log\n")
	}
	img.write(t, "etc/os-release", "ID=debian\n")
}
