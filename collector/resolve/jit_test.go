package resolve_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"oprof/collector/machine"
	"oprof/collector/resolve/resolvetest"
)

// compile announces a function at the start of a process's anonymous code.
func compile(r *resolvetest.Rig, pid int32, name string) {
	r.Sleep(20 * time.Millisecond)
	r.Append(fmt.Sprintf("/tmp/perf-%d.map", pid), fmt.Sprintf("%x 100 %s\n", anon, name))
	r.Sleep(20 * time.Millisecond)
}

// sprawl announces functions that cover the given MiB, elsewhere.
func sprawl(r *resolvetest.Rig, pid int32, mebibytes int) {
	for i := range uint64(mebibytes / 64) {
		r.Append(fmt.Sprintf("/tmp/perf-%d.map", pid), fmt.Sprintf("%x %x large\n", (i+1)<<32, 64<<20))
	}
}

func TestPerfMaps(t *testing.T) {
	runScenarios(t, []scenario{
		{
			name: "an address is reused",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/vm")
				compile(r, 1, "first")
				r.Sample(1, anon, text)
				r.Settle()
				r.Sample(1, anon, text)
				compile(r, 1, "second")
				r.Sample(1, anon, text)
			},
			want: counts{"vm: [jit]<first> vm<v1>": 2, "vm: [jit]<second> vm<v1>": 1},
		},
		{
			name: "a map that is written at exit does not name earlier samples",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/vm")
				r.Sample(1, anon)
				r.Settle()
				compile(r, 1, "late")
				r.Exit(1)
				r.Pass(time.Second)
				r.Remove("/tmp/perf-1.map")
			},
			want: counts{"vm: [jit]?": 1},
		},
		{
			name: "an earlier process with that PID left a map",
			run: func(r *resolvetest.Rig) {
				compile(r, 2, "stale")
				r.Run(1, "/bin/vm")
				r.Fork(1, 2)
				r.Sample(2, anon)
			},
			want: counts{"vm: [jit]?": 1},
		},
		{
			name: "the log leaves the image cache",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/vm")
				compile(r, 1, "first")
				r.Sample(1, anon)
				r.Flush()
				clear(r.Cache)
				compile(r, 1, "second")
				r.Flush()
				r.Sample(1, anon)
			},
			want: counts{"vm: [jit]<second>": 1},
		},
		{
			name: "the map cannot be read for a moment",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/vm")
				f := r.Write("/tmp/perf-1.map", fmt.Appendf(nil, "%x 100 hot\n", anon))
				f.ReadError = unix.EMFILE
				r.Sample(1, anon)
				r.Round()
				r.Round()
				f.ReadError = nil
				r.Flush()
				r.Sample(1, anon)
			},
			want: counts{"vm: [jit]<hot>": 1},
		},
		{
			name: "a JIT's shared memory",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/vm")
				r.Write("/memfd:doublemapper", []byte("machine code"))
				r.Tell(r.Mmap(1, anon, "/memfd:doublemapper"))
				compile(r, 1, "hot")
				r.Sample(1, anon)
			},
			want: counts{"vm: [jit]<hot>": 1},
		},
	})
}

func TestTheLimitOnFollowedProcessesLifts(t *testing.T) {
	const limit, last = 512, 1000
	for name, makeRoom := range map[string]func(*resolvetest.Rig){
		"the others exit": func(r *resolvetest.Rig) {
			for pid := range int32(limit) {
				r.Exit(1 + pid)
			}
			r.Pass(time.Second)
		},
		"the others go idle": func(r *resolvetest.Rig) { r.Pass(10 * time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			r := resolvetest.New(t, nil)
			r.Run(last, "/bin/vm")
			compile(r, last, "hot")
			for pid := range int32(limit) {
				r.Exec(1+pid, "/bin/vm")
				r.Sample(1+pid, anon)
			}
			r.Settle()
			r.Sample(last, anon)
			r.Expect(counts{"vm: [jit]?": limit + 1})
			makeRoom(r)
			r.Sample(last, anon)
			r.Expect(counts{"vm: [jit]<hot>": 1})
		})
	}
}

func TestTheLimitOnFunctionsFallsOnTheLargest(t *testing.T) {
	r := resolvetest.New(t, nil)
	for pid, mebibytes := range []int{3 << 10, 3 << 9} { // of 4 GiB for all
		pid := int32(pid + 1)
		r.Run(pid, fmt.Sprint("/bin/vm", pid))
		compile(r, pid, "hot")
		sprawl(r, pid, mebibytes)
		r.Sample(pid, anon)
		r.Expect(counts{fmt.Sprintf("vm%d: [jit]<hot>", pid): 1})
	}
	r.Sample(1, anon)
	r.Expect(counts{"vm1: [jit]?": 1})
	if lines := r.Warnings.Lines(); len(lines) != 1 || !strings.Contains(lines[0], "process 1 ") {
		t.Errorf("warnings: %q", lines)
	}

	r.Exit(2)
	r.Pass(2 * time.Minute)
	r.Sample(1, anon)
	r.Expect(counts{"vm1: [jit]<hot>": 1})
}

func TestABufferedJitdumpLetsTheCollectorSleep(t *testing.T) {
	r := resolvetest.New(t, nil)
	r.Run(1, "/bin/vm")
	r.Write("/tmp/jit-1.dump", nil) // even its header is still in the buffer
	r.Tell(r.Mmap(1, anon+1<<30, "/tmp/jit-1.dump"))
	r.Sleep(time.Second)
	r.Sample(1, anon)
	holding := 0
	for range 500 {
		r.Sleep(10 * time.Millisecond)
		if activity := r.Round(); activity.Holding {
			holding++
		} else if !activity.Polling {
			t.Fatal("the sample is not held")
		}
	}
	if holding > 50 {
		t.Errorf("%d of 500 rounds wait for the machine", holding)
	}
	r.Pass(time.Duration(machine.Timeout))
	r.Expect(counts{"vm: [jit]?": 1})
}
