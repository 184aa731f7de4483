package resolve_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"oprof/collector/code"
	"oprof/collector/files"
	"oprof/collector/machine/machinetest"
	"oprof/collector/perf"
	"oprof/collector/resolve"
	"oprof/collector/resolve/resolvetest"
)

// withLibrary starts process 1 with version v1 of lib.so, and counts one sample in it.
func withLibrary(r *resolvetest.Rig) {
	r.Run(1, "/bin/app")
	r.Install("/lib.so", "v1")
	r.Tell(r.Mmap(1, library, "/lib.so"))
	r.Sample(1, library)
	r.Settle()
}

// overwriteLagging writes version v2 now, with the time stamp of a timer tick 4 ms ago.
func overwriteLagging(r *resolvetest.Rig, path string) {
	const lag = uint64(4 * time.Millisecond)
	r.Time -= lag
	r.Write(path, machinetest.ELF("<v2>"))
	r.Time += lag
}

func TestFileTrust(t *testing.T) {
	runScenarios(t, []scenario{
		{
			name: "replaced before it was read",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/app")
				r.Sample(1, text)
				r.Remove("/bin/app")
				r.Install("/bin/app", "v2")
			},
			want: counts{"app: app?": 1},
		},
		{
			name: "overwritten before it was read",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/app")
				r.Sample(1, text)
				r.Install("/bin/app", "v2")
			},
			want: counts{"app: app?": 1},
		},
		{
			name: "overwritten as soon as it had run, under a time stamp that lags",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/app")
				r.Sample(1, text)
				r.Exit(1)
				overwriteLagging(r, "/bin/app")
			},
			want: counts{"app: app?": 1},
		},
		{
			name: "the same, after it had called exec",
			run: func(r *resolvetest.Rig) {
				r.Install("/bin/next", "next")
				r.Run(1, "/bin/app")
				r.Sample(1, text)
				r.Exec(1, "/bin/next")
				overwriteLagging(r, "/bin/app")
			},
			want: counts{"app: app?": 1},
		},
		{
			name: "the same, with a library whose process runs on",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/app")
				r.Install("/lib.so", "v1")
				r.Tell(r.Mmap(1, library, "/lib.so"))
				r.Sample(1, library)
				overwriteLagging(r, "/lib.so")
			},
			want: counts{"app: lib.so?": 1},
		},
		{
			name: "overwritten while its check waited for a worker",
			run: func(r *resolvetest.Rig) {
				r.Hanging[r.Install("/bin/app", "v1").Device] = true
				r.Exec(1, "/bin/app")
				r.Sample(1, text)
				r.Pass(100 * time.Millisecond)
				r.Sample(1, text)
				r.Exit(1)
				r.Install("/bin/app", "v2")
				clear(r.Hanging)
			},
			want: counts{"app: app?": 2},
		},
		{
			name: "run as soon as it was written, and read while it ran",
			run: func(r *resolvetest.Rig) {
				r.Write("/bin/app", machinetest.ELF("<v1>"))
				r.Exec(1, "/bin/app")
				r.Sample(1, text)
				r.Round()
				r.Round()
				r.Exit(1)
			},
			want: counts{"app: app<v1>": 1},
		},
		{
			name: "deleted after it was read",
			run: func(r *resolvetest.Rig) {
				withLibrary(r)
				r.Remove("/lib.so")
				r.Pass(time.Minute / 3)
				r.Sample(1, library)
			},
			want: counts{"app: lib.so<v1>": 2},
		},
		{
			name: "overwritten between two runs",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/app")
				r.Sample(1, text)
				r.Settle()
				r.Sample(1, text)
				r.Exit(1)
				r.Install("/bin/app", "v2")
				r.Exec(2, "/bin/app")
				r.Sample(2, text)
			},
			want: counts{"app: app<v1>": 2, "app: app<v2>": 1},
		},
		{
			name: "overwritten under a process that runs on",
			run: func(r *resolvetest.Rig) {
				withLibrary(r)
				r.Sample(1, library)
				r.Install("/lib.so", "v2")
				r.Sample(1, library)
			},
			want: counts{"app: lib.so<v1>": 2, "app: lib.so<v2>": 1},
		},
		{
			name: "overwritten and then deleted",
			run: func(r *resolvetest.Rig) {
				withLibrary(r)
				r.Install("/lib.so", "v2")
				r.Sample(1, library)
				r.Remove("/lib.so")
			},
			want: counts{"app: lib.so<v1>": 1, "app: lib.so?": 1},
		},
		{
			name:      "overwritten where inotify sees nothing",
			configure: func(m *machinetest.Machine, _ *resolve.Config) { m.NoInotify = true },
			run: func(r *resolvetest.Rig) {
				withLibrary(r)
				r.Install("/lib.so", "v2")
				r.Pass(7 * time.Second)
				r.Sample(1, library)
			},
			want: counts{"app: lib.so<v1>": 1, "app: lib.so<v2>": 1},
		},
		{
			name: "two libraries take turns at one address",
			run: func(r *resolvetest.Rig) {
				withLibrary(r)
				r.Install("/other.so", "other")
				r.Tell(r.Mmap(1, library, "/other.so"))
				r.Sample(1, library, text)
			},
			want: counts{"app: lib.so<v1>": 1, "app: other.so<other> app<v1>": 1},
		},
		{
			name: "text moved to huge pages, and other code in a library's place",
			run: func(r *resolvetest.Rig) {
				withLibrary(r)
				r.Memories[1] = machinetest.Memory{text: machinetest.ELF("<v1>"), library: machinetest.ELF("<v2>")}
				r.Tell(r.Mmap(1, text, "//anon"))
				r.Tell(r.Mmap(1, library, "//anon"))
				r.Sample(1, library, text)
				r.Settle()
				r.Fork(1, 2)
				r.Sample(2, library, text)
			},
			want: counts{"app: lib.so<v1>": 1, "app: [jit]? app<v1>": 2},
		},
		{
			name: "the image cache lets a file go",
			run: func(r *resolvetest.Rig) {
				withLibrary(r)
				clear(r.Cache)
				r.Pass(2 * time.Minute)
				r.Exec(1, "/lib.so")
				r.Sample(1, text)
			},
			want: counts{"app: lib.so<v1>": 1, "lib.so: lib.so<v1>": 1},
		},
	})
}

func TestOnlyAParseFailureIsRemembered(t *testing.T) {
	for _, failure := range []struct {
		err    error
		lasts  time.Duration
		during string
	}{
		{unix.EWOULDBLOCK, 3 * time.Second, "app: app<v1>"}, // a lease
		{unix.EMFILE, 50 * time.Millisecond, "app: app<v1>"},
		{unix.EWOULDBLOCK, 20 * time.Second, "app: app?"},
		{unix.EIO, 3 * time.Second, "app: app?"},
	} {
		t.Run(fmt.Sprint(failure.err, " for ", failure.lasts), func(t *testing.T) {
			r := resolvetest.New(t, nil)
			f := r.Install("/bin/app", "v1")
			f.ReadError = failure.err
			r.Exec(1, "/bin/app")
			r.Sample(1, text)
			r.Pass(failure.lasts)
			f.ReadError = nil
			r.Expect(counts{failure.during: 1})
			r.Sample(1, text)
			r.Expect(counts{"app: app<v1>": 1})
		})
	}

	r := resolvetest.New(t, nil)
	f := r.Write("/bin/junk", []byte("no ELF file"))
	r.Exec(1, "/bin/junk")
	r.Sample(1, text)
	r.Settle()
	f.Reads = 0
	r.Pass(10 * time.Second)
	r.Sample(1, text)
	r.Expect(counts{"junk: junk?": 2})
	if f.Reads > 0 {
		t.Error("a malformed file was read again")
	}
}

func TestAHungMountCostsOnlyItsOwnNames(t *testing.T) {
	const device = 7
	r := resolvetest.New(t, nil)
	r.Hanging[device] = true
	start := func(pid int32) {
		exe := fmt.Sprint("/mnt/fuse/", pid)
		r.Install(exe, "remote").Device = device
		r.Exec(pid, exe)
		r.Sample(pid, text)
	}
	want := counts{"local: local<v1>": 1}
	for pid := int32(1); pid <= 8; pid++ {
		start(pid)
		want[fmt.Sprintf("%d: %d?", pid, pid)] = 1
	}
	r.Round()
	r.Run(100, "/bin/local")
	r.Sample(100, text)
	r.Expect(want)
	if lines := r.Warnings.Lines(); len(lines) != 1 || !strings.Contains(lines[0], "/mnt/fuse does not answer") {
		t.Errorf("warnings: %q", lines)
	}

	start(9)
	r.Settle()
	if r.Round().Holding || !r.Resolver.Flushed(r.Time) || r.Resolver.Busy() {
		t.Error("a mount that is known to hang was waited for again")
	}
	r.Expect(counts{"9: 9?": 1})

	clear(r.Hanging)
	r.Settle()
	r.Sample(1, text)
	r.Sample(9, text)
	r.Expect(counts{"1: 1<remote>": 1, "9: 9<remote>": 1})
	if lines := r.Warnings.Lines(); len(lines) > 0 {
		t.Errorf("warnings once it answers: %q", lines)
	}
}

// fileCounter is a kind of code that only keeps count of the files it has read.
type fileCounter struct {
	code.Base
	known map[*files.Content]bool
	reads int
}

func (*fileCounter) Resolve(*code.Sample, *code.Frame, *code.Stack) code.Result { return code.Declined }
func (c *fileCounter) Wants(content *files.Content) bool                        { return !c.known[content] }
func (c *fileCounter) Forget(content *files.Content)                            { delete(c.known, content) }

func (c *fileCounter) Read(content *files.Content, _ *files.Opened) func() {
	return func() {
		c.known[content] = true
		c.reads++
	}
}

func countingRig(t *testing.T) (*resolvetest.Rig, *fileCounter) {
	counter := &fileCounter{known: map[*files.Content]bool{}}
	return resolvetest.New(t, func(_ *machinetest.Machine, cfg *resolve.Config) {
		cfg.Kinds = slices.Insert(cfg.Kinds, 0, func(env *code.Env) code.Kind {
			env.Files.Register(counter)
			return counter
		})
	}), counter
}

func TestTheLeastUsedFilesMakeWay(t *testing.T) {
	r, counter := countingRig(t)
	r.Run(1, "/bin/server")
	const others = files.MaxFiles + 100
	for i := range others {
		exe := fmt.Sprint("/tmp/", i)
		r.Write(exe, machinetest.ELF(exe))
		r.Exec(2, exe)
		r.Sample(2, text)
		if i%512 == 0 {
			r.Sample(1, text)
			r.Flush()
		}
	}
	r.Flush()
	if counter.reads != others+1 {
		t.Errorf("%d files were read %d times", others+1, counter.reads)
	}
	if n := len(counter.known); n > files.MaxFiles || n < files.MaxFiles*3/4 {
		t.Errorf("what was learnt is kept for %d files, with a limit of %d", n, files.MaxFiles)
	}
}

func TestRemovedTestBinariesAreForgottenSoon(t *testing.T) {
	r, counter := countingRig(t)
	for pid, exe := range map[int32]string{1: "/tmp/kept", 2: "/tmp/removed", 3: "/tmp/running"} {
		r.Install(exe, exe)
		r.Exec(pid, exe)
		r.Sample(pid, text)
		r.Settle()
	}
	r.Exit(1)
	r.Exit(2)
	r.Remove("/tmp/removed")
	r.Remove("/tmp/running")
	r.Pass(15 * time.Second)
	if len(counter.known) != 2 || counter.reads != 3 {
		t.Errorf("%d files are known after %d reads, want 2 after 3", len(counter.known), counter.reads)
	}
}

// A container's file is in reach only through its processes, so each of them must be met alive.
func TestKnownProgramIsUnreadInANewContainer(t *testing.T) {
	r := resolvetest.New(t, nil)
	r.Run(1, "/bin/app")
	r.Sample(1, text)
	r.Settle()
	r.Exec(2, "/bin/app")
	if activity := r.Round(); activity.Unread || activity.ContainerStarting {
		t.Errorf("on the host: %+v", activity)
	}
	r.Tell(perf.Cgroup{ID: 7, Path: "/docker/" + strings.Repeat("a", 64)})
	r.Exec(3, "/bin/app")
	if activity := r.Round(); !activity.Unread || !activity.ContainerStarting {
		t.Errorf("in a new container: %+v", activity)
	}
	r.Sample(3, text)
	if activity := r.Round(); activity.Unread {
		t.Errorf("once it has been sampled: %+v", activity)
	}
}

func TestKnownProgramIsUnreadOnceItHasBeenMissed(t *testing.T) {
	r := resolvetest.New(t, nil)
	r.Run(1, "/bin/app")
	r.Sample(1, text)
	r.Settle()
	r.Exit(1)
	again := r.Mmap(3, text, "/bin/app")
	r.Exec(2, "/bin/app")
	r.Sample(2, text)
	r.Exit(2)
	r.Remove("/bin/app")
	r.Settle()
	r.Tell(perf.Comm{PID: 3, TID: 3, Name: "app", Exec: true})
	r.Tell(again)
	if activity := r.Round(); !activity.Unread || !activity.Fleeting {
		t.Errorf("%+v", activity)
	}
}

func TestOnlyNewProgramsThatAreRemovedAreFleetingForLong(t *testing.T) {
	r := resolvetest.New(t, nil)
	run := func(pid int32, exe string) {
		r.Exec(pid, exe)
		r.Sample(pid, text)
		r.Round()
		r.Round()
	}
	expect := func(want bool, after string) {
		t.Helper()
		if r.Round().Fleeting != want {
			t.Errorf("after %s, Fleeting is not %v", after, want)
		}
	}
	r.Install("/bin/old", "v1")
	r.Pass(time.Minute)
	run(1, "/bin/old")
	r.Remove("/bin/old")
	expect(false, "an old program")
	r.Install("/tmp/a.test", "v2")
	run(2, "/tmp/a.test")
	expect(true, "a new one")
	r.Pass(2 * time.Second)
	expect(false, "it has stayed")
	r.Remove("/tmp/a.test")
	r.Pass(30 * time.Second)
	expect(true, "it has gone")
}
