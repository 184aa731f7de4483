package resolve_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// compile announces a function at the start of a process's anonymous code.
func (r *rig) compile(pid int32, name string) {
	r.Sleep(20 * time.Millisecond)
	r.Append(fmt.Sprintf("/tmp/perf-%d.map", pid), fmt.Sprintf("%x 100 %s\n", anon, name))
	r.Sleep(20 * time.Millisecond)
}

// sprawl announces functions that cover the given MiB, elsewhere.
func (r *rig) sprawl(pid int32, mebibytes int) {
	for i := range uint64(mebibytes / 64) {
		r.Append(fmt.Sprintf("/tmp/perf-%d.map", pid), fmt.Sprintf("%x %x large\n", (i+1)<<32, 64<<20))
	}
}

func TestPerfMaps(t *testing.T) {
	runScenarios(t, []scenario{
		{
			name: "an address is reused",
			run: func(r *rig) {
				r.run(1, "/bin/vm")
				r.compile(1, "first")
				r.sample(1, anon, text)
				r.settle()
				r.sample(1, anon, text)
				r.compile(1, "second")
				r.sample(1, anon, text)
			},
			want: counts{"vm: [jit]<first> vm<v1>": 2, "vm: [jit]<second> vm<v1>": 1},
		},
		{
			name: "the map is written at exit",
			run: func(r *rig) {
				r.run(1, "/bin/vm")
				r.sample(1, anon)
				r.settle()
				r.compile(1, "late")
				r.exit(1)
				r.pass(time.Second)
				r.Remove("/tmp/perf-1.map")
			},
			want: counts{"vm: [jit]<late>": 1},
		},
		{
			name: "an earlier process with that PID left a map",
			run: func(r *rig) {
				r.compile(2, "stale")
				r.run(1, "/bin/vm")
				r.fork(1, 2)
				r.sample(2, anon)
			},
			want: counts{"vm: [jit]?": 1},
		},
		{
			name: "the log leaves the image cache",
			run: func(r *rig) {
				r.run(1, "/bin/vm")
				r.compile(1, "first")
				r.sample(1, anon)
				r.flush()
				clear(r.cache)
				r.compile(1, "second")
				r.flush()
				r.sample(1, anon)
			},
			want: counts{"vm: [jit]<second>": 1},
		},
		{
			name: "the map cannot be read for a moment",
			run: func(r *rig) {
				r.run(1, "/bin/vm")
				f := r.Write("/tmp/perf-1.map", fmt.Appendf(nil, "%x 100 hot\n", anon))
				f.ReadError = unix.EMFILE
				r.sample(1, anon)
				r.round()
				r.round()
				f.ReadError = nil
				r.flush()
				r.sample(1, anon)
			},
			want: counts{"vm: [jit]<hot>": 1},
		},
		{
			name: "a JIT's shared memory",
			run: func(r *rig) {
				r.run(1, "/bin/vm")
				r.Write("/memfd:doublemapper", []byte("machine code"))
				r.tell(r.Mmap(1, anon, "/memfd:doublemapper"))
				r.compile(1, "hot")
				r.sample(1, anon)
			},
			want: counts{"vm: [jit]<hot>": 1},
		},
	})
}

func TestTheLimitOnFollowedProcessesLifts(t *testing.T) {
	const limit, last = 512, 1000
	for name, makeRoom := range map[string]func(*rig){
		"the others exit": func(r *rig) {
			for pid := range int32(limit) {
				r.exit(1 + pid)
			}
			r.pass(time.Second)
		},
		"the others go idle": func(r *rig) { r.pass(10 * time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, nil)
			r.run(last, "/bin/vm")
			r.compile(last, "hot")
			for pid := range int32(limit) {
				r.exec(1+pid, "/bin/vm")
				r.sample(1+pid, anon)
			}
			r.settle()
			r.sample(last, anon)
			r.expect(counts{"vm: [jit]?": limit + 1})
			makeRoom(r)
			r.sample(last, anon)
			r.expect(counts{"vm: [jit]<hot>": 1})
		})
	}
}

func TestTheLimitOnFunctionsFallsOnTheLargest(t *testing.T) {
	r := newRig(t, nil)
	for pid, mebibytes := range []int{3 << 10, 3 << 9} { // of 4 GiB for all
		pid := int32(pid + 1)
		r.run(pid, fmt.Sprint("/bin/vm", pid))
		r.compile(pid, "hot")
		r.sprawl(pid, mebibytes)
		r.sample(pid, anon)
		r.expect(counts{fmt.Sprintf("vm%d: [jit]<hot>", pid): 1})
	}
	r.sample(1, anon)
	r.expect(counts{"vm1: [jit]?": 1})
	if lines := r.warnings.Lines(); len(lines) != 1 || !strings.Contains(lines[0], "process 1 ") {
		t.Errorf("warnings: %q", lines)
	}

	r.exit(2)
	r.pass(2 * time.Minute)
	r.sample(1, anon)
	r.expect(counts{"vm1: [jit]<hot>": 1})
}
