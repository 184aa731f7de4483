package bpf

import (
	"bytes"
	"os"
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/internal/sample"
)

// TestWalkOnRequest enters the walk without a perf event, on this very thread.
func TestWalkOnRequest(t *testing.T) {
	r := &rig{T: t, Unwinder: load(t, Config{onRequest: true}), pid: uint32(os.Getpid())}
	cpu := stayOnOneCPU(t)
	attr := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_BPF_OUTPUT, Size: uint32(unsafe.Sizeof(unix.PerfEventAttr{})),
		Sample: 1, Sample_type: outputLayout.Fields,
	}
	output := must(unix.PerfEventOpen(&attr, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC))
	defer unix.Close(output)
	records := must(perf.Map(output, 64<<10))
	defer records.Close()
	ring := must(r.setOutput(testEvent, cpu, output))
	r.publish(1, later)

	// request returns the walk, and the return addresses of its own callers.
	request := func(kernelSP int64) (walked Sample, callers []uint64) {
		must(ring.instance.Programs["on_request"].Run(&ebpf.RunOptions{Context: []int64{int64(ring.number), kernelSP}}))
		var s perf.Sample
		records.Refresh()
		if records.Empty() || !records.Next(new(perf.Scratch)).Sample(outputLayout, &s) || !Decode(bytes.Clone(s.Raw), &walked) {
			t.Fatal("the program emitted no record")
		}
		pcs := make([]uintptr, 16)
		for _, pc := range pcs[:runtime.Callers(2, pcs)] {
			callers = append(callers, uint64(pc-1))
		}
		return walked, callers
	}
	const belowTaskRegs = -512
	request(belowTaskRegs) // the first sighting of this process
	walked, callers := request(belowTaskRegs)
	// The runtime leaves its wrappers out.
	shared := slices.DeleteFunc(slices.Clone(walked.User), func(pc uint64) bool { return !slices.Contains(callers, pc) })
	if walked.Cut != sample.Whole || !slices.Equal(shared, callers) {
		t.Errorf("the walk gave %x, %q; want it to include %x", walked.User, walked.Cut, callers)
	}

	if runtime.GOARCH != "amd64" {
		return
	}
	// No PMU is to be had that would interrupt the kernel's entry.
	for where, kernelSP := range map[string]int64{
		"before the first push": 21 * 8, "before rbp is pushed": 5 * 8, "on the user's stack": 1 << 62,
	} {
		if walked, _ := request(kernelSP); walked.Cut != sample.CutSwitching || len(walked.User) > 0 {
			t.Errorf("%s: the walk gave %x, %q", where, walked.User, walked.Cut)
		}
	}
}

// stayOnOneCPU ties the test to a thread, which ends with it, and that to a CPU.
func stayOnOneCPU(t *testing.T) (cpu int) {
	runtime.LockOSThread()
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		t.Fatal(err)
	}
	for !set.IsSet(cpu) {
		cpu++
	}
	set.Zero()
	set.Set(cpu)
	must(0, unix.SchedSetaffinity(0, &set))
	return cpu
}

// mapMemory returns the bytes of the values in all of the program's maps.
func mapMemory(u *Unwinder) (total int) {
	for i, instance := range u.instances {
		for name, m := range instance.Maps {
			if i == 0 || u.shared[name] == nil {
				total += int(m.MaxEntries() * m.ValueSize())
			}
		}
	}
	return total
}

func TestMemoryFollowsTheCPUsInUse(t *testing.T) {
	const mebibyte = 1 << 20
	u := load(t, Config{OnlineCPUs: 2})
	output := must(unix.PerfEventOpen(&unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_BPF_OUTPUT, Size: uint32(unsafe.Sizeof(unix.PerfEventAttr{})),
	}, 0, -1, -1, unix.PERF_FLAG_FD_CLOEXEC))
	defer unix.Close(output)
	for _, cpu := range []int{0, 1023, 1023} {
		must(u.setOutput(testEvent, cpu, output))
	}
	first := mapMemory(u)
	if first > 10*mebibyte {
		t.Errorf("two CPUs take %d bytes", first)
	}
	const later = 6
	for cpu := range later {
		must(u.setOutput(testEvent, 100+cpu, output))
	}
	if grown := mapMemory(u) - first; grown <= 0 || grown > later*mebibyte/2 {
		t.Errorf("%d CPUs that came later took %d bytes", later, grown)
	}
}
