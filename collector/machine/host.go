package machine

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/internal/elffile"
	"oprof/internal/kallsyms"
	"oprof/internal/safefile"
	"oprof/internal/sample"
)

// Host is the machine that the collector runs on.
type Host struct {
	facts   Facts
	cgroups cgroupMounts
	inotify inotify
	roots   roots
}

// OpenHost learns what it can of this machine.
func OpenHost() (*Host, error) {
	if err := checkProc(); err != nil {
		return nil, err
	}
	h := &Host{cgroups: findCgroupMounts(), roots: hostRoots()}
	h.facts = Facts{
		Host:         describeHost(),
		PIDNamespace: inPIDNamespace(),
		KernelHidden: h.kernelHidden(),
		SplitCgroups: h.cgroups.split,
	}
	h.inotify.open()
	return h, nil
}

// Close ends all watches.
func (h *Host) Close() { h.inotify.close() }

// Facts implements [Machine].
func (h *Host) Facts() Facts { return h.facts }

// describeHost leaves empty what cannot be learnt.
func describeHost() sample.Host {
	var uts unix.Utsname
	_ = unix.Uname(&uts)
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	online, _ := perf.OnlineCPUs()
	host := sample.Host{
		Name:      hostName(unix.ByteSliceToString(uts.Nodename[:])),
		Kernel:    unix.ByteSliceToString(uts.Release[:]),
		Arch:      runtime.GOARCH,
		BootID:    strings.TrimSpace(string(boot)),
		MachineID: machineID(),
		CPUs:      len(online),
		CPUModel:  unix.ByteSliceToString(uts.Machine[:]),
	}
	cpuinfo, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return host
	}
	defer cpuinfo.Close()
	// The first CPU stands for all.
	for lines := bufio.NewScanner(cpuinfo); lines.Scan() && lines.Text() != ""; {
		key, value, _ := strings.Cut(lines.Text(), ":")
		value = strings.TrimSpace(value)
		switch strings.TrimSpace(key) {
		case "model name":
			host.CPUModel = value
		case "cpu MHz":
			host.MHz, _ = strconv.ParseFloat(value, 64)
		}
	}
	return host
}

// hostName returns the name of the machine whose processes are in view. In a
// container that shares the host's PIDs, nodename is the container's. Entering
// init's UTS namespace would take CAP_SYS_ADMIN, so init's /etc/hostname serves.
func hostName(nodename string) string {
	const initsFile = "/proc/1/root/etc/hostname"
	if sameFile("/proc/1/ns/uts", "/proc/self/ns/uts") || sameFile(initsFile, "/etc/hostname") {
		return nodename
	}
	text, _ := safefile.ReadFile(initsFile, 4096) // empty without CAP_SYS_PTRACE
	for line := range strings.Lines(string(text)) {
		if name := strings.TrimSpace(line); name != "" && name[0] != '#' {
			return name
		}
	}
	return nodename
}

// machineID returns init's machine-id(5), which in a container is still the host's.
func machineID() string {
	text, err := safefile.ReadFile("/proc/1/root/etc/machine-id", 4096)
	if errors.Is(err, fs.ErrPermission) { // an ordinary user
		text, _ = safefile.ReadFile("/etc/machine-id", 4096)
	}
	return strings.TrimPrefix(strings.TrimSpace(string(text)), "uninitialized")
}

func sameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

func inPIDNamespace() bool {
	const initialNamespace = 0xEFFFFFFC // the kernel's PROC_PID_INIT_INO
	var st unix.Stat_t
	return unix.Stat("/proc/self/ns/pid", &st) == nil && st.Ino != initialNamespace
}

// Kallsyms implements [Machine].
func (*Host) Kallsyms() (io.ReadCloser, error) { return os.Open(kallsyms.Path) }

func (h *Host) kernelHidden() bool {
	symbols, err := h.Kallsyms()
	if err != nil {
		return true
	}
	defer symbols.Close()
	return kallsyms.Check(symbols) != nil
}

// Kernel implements [Machine].
func (h *Host) Kernel() sample.Image {
	modules, _ := os.ReadFile("/proc/modules") // absent from kernels without modules
	hash := sha256.New()
	for line := range strings.Lines(string(modules)) {
		// Name, size, users, dependents, state, address: users come and go.
		if f := strings.Fields(line); len(f) > 5 {
			_, _ = fmt.Fprintln(hash, f[0], f[1], f[4], f[5])
		}
	}
	notes, _ := os.ReadFile("/sys/kernel/notes") // the build ID only serves to check --vmlinux
	return sample.Image{
		Kind:    sample.Kernel,
		Key:     fmt.Sprintf("kernel-%s-%x", h.facts.BootID, hash.Sum(nil)[:6]),
		Path:    sample.KernelPath,
		BuildID: elffile.NotedBuildID(notes, binary.NativeEndian),
	}
}
