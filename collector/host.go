package collector

import (
	"bufio"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/internal/sample"
)

// describeHost returns what can be learnt of the machine; the rest is left empty.
func describeHost() sample.Host {
	var uts unix.Utsname
	_ = unix.Uname(&uts)
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	online, _ := perf.OnlineCPUs()
	host := sample.Host{
		Name: unix.ByteSliceToString(uts.Nodename[:]), Kernel: unix.ByteSliceToString(uts.Release[:]),
		Arch: runtime.GOARCH, BootID: strings.TrimSpace(string(boot)), CPUs: len(online),
		CPUModel: unix.ByteSliceToString(uts.Machine[:]),
	}
	cpuinfo, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return host
	}
	defer cpuinfo.Close()
	// The first CPU stands for all.
	for lines := bufio.NewScanner(cpuinfo); lines.Scan() && lines.Text() != ""; {
		key, value, _ := strings.Cut(lines.Text(), ":")
		switch value = strings.TrimSpace(value); strings.TrimSpace(key) {
		case "model name":
			host.CPUModel = value
		case "cpu MHz":
			host.MHz, _ = strconv.ParseFloat(value, 64)
		}
	}
	return host
}

// inPIDNamespace reports whether some processes have no PID for the collector.
func inPIDNamespace() bool {
	const initialNamespace = 0xEFFFFFFC // the kernel's PROC_PID_INIT_INO
	var st unix.Stat_t
	return unix.Stat("/proc/self/ns/pid", &st) == nil && st.Ino != initialNamespace
}
