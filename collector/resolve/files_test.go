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
	"oprof/collector/resolve"
)

// withLibrary starts process 1 with version v1 of lib.so, and counts one sample in it.
func (r *rig) withLibrary() {
	r.run(1, "/bin/app")
	r.install("/lib.so", "v1")
	r.tell(r.Mmap(1, library, "/lib.so"))
	r.sample(1, library)
	r.settle()
}

func TestFileTrust(t *testing.T) {
	runScenarios(t, []scenario{
		{
			name: "replaced before it was read",
			run: func(r *rig) {
				r.run(1, "/bin/app")
				r.sample(1, text)
				r.Remove("/bin/app")
				r.install("/bin/app", "v2")
			},
			want: counts{"app: app?": 1},
		},
		{
			name: "overwritten before it was read",
			run: func(r *rig) {
				r.run(1, "/bin/app")
				r.sample(1, text)
				r.install("/bin/app", "v2")
			},
			want: counts{"app: app?": 1},
		},
		{
			name: "deleted after it was read",
			run: func(r *rig) {
				r.withLibrary()
				r.Remove("/lib.so")
				r.pass(time.Minute / 3)
				r.sample(1, library)
			},
			want: counts{"app: lib.so<v1>": 2},
		},
		{
			name: "overwritten between two runs",
			run: func(r *rig) {
				r.run(1, "/bin/app")
				r.sample(1, text)
				r.settle()
				r.sample(1, text)
				r.exit(1)
				r.install("/bin/app", "v2")
				r.exec(2, "/bin/app")
				r.sample(2, text)
			},
			want: counts{"app: app<v1>": 2, "app: app<v2>": 1},
		},
		{
			name: "overwritten under a process that runs on",
			run: func(r *rig) {
				r.withLibrary()
				r.sample(1, library)
				r.install("/lib.so", "v2")
				r.sample(1, library)
			},
			want: counts{"app: lib.so<v1>": 2, "app: lib.so<v2>": 1},
		},
		{
			name: "overwritten and then deleted",
			run: func(r *rig) {
				r.withLibrary()
				r.install("/lib.so", "v2")
				r.sample(1, library)
				r.Remove("/lib.so")
			},
			want: counts{"app: lib.so<v1>": 1, "app: lib.so?": 1},
		},
		{
			name:      "overwritten where inotify sees nothing",
			configure: func(m *machinetest.Machine, _ *resolve.Config) { m.NoInotify = true },
			run: func(r *rig) {
				r.withLibrary()
				r.install("/lib.so", "v2")
				r.pass(7 * time.Second)
				r.sample(1, library)
			},
			want: counts{"app: lib.so<v1>": 1, "app: lib.so<v2>": 1},
		},
		{
			name: "two libraries take turns at one address",
			run: func(r *rig) {
				r.withLibrary()
				r.install("/other.so", "other")
				r.tell(r.Mmap(1, library, "/other.so"))
				r.sample(1, library, text)
			},
			want: counts{"app: lib.so<v1>": 1, "app: other.so<other> app<v1>": 1},
		},
		{
			name: "text moved to huge pages, and other code in a library's place",
			run: func(r *rig) {
				r.withLibrary()
				r.Memories[1] = machinetest.Memory{text: machinetest.ELF("<v1>"), library: machinetest.ELF("<v2>")}
				r.tell(r.Mmap(1, text, "//anon"))
				r.tell(r.Mmap(1, library, "//anon"))
				r.sample(1, library, text)
				r.settle()
				r.fork(1, 2)
				r.sample(2, library, text)
			},
			want: counts{"app: lib.so<v1>": 1, "app: [jit]? app<v1>": 2},
		},
		{
			name: "the image cache lets a file go",
			run: func(r *rig) {
				r.withLibrary()
				clear(r.cache)
				r.pass(2 * time.Minute)
				r.exec(1, "/lib.so")
				r.sample(1, text)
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
			r := newRig(t, nil)
			f := r.install("/bin/app", "v1")
			f.ReadError = failure.err
			r.exec(1, "/bin/app")
			r.sample(1, text)
			r.pass(failure.lasts)
			f.ReadError = nil
			r.expect(counts{failure.during: 1})
			r.sample(1, text)
			r.expect(counts{"app: app<v1>": 1})
		})
	}

	r := newRig(t, nil)
	f := r.Write("/bin/junk", []byte("no ELF file"))
	r.exec(1, "/bin/junk")
	r.sample(1, text)
	r.settle()
	f.Reads = 0
	r.pass(10 * time.Second)
	r.sample(1, text)
	r.expect(counts{"junk: junk?": 2})
	if f.Reads > 0 {
		t.Error("a malformed file was read again")
	}
}

func TestAHungMountCostsOnlyItsOwnNames(t *testing.T) {
	const device = 7
	r := newRig(t, nil)
	r.hanging[device] = true
	start := func(pid int32) {
		exe := fmt.Sprint("/mnt/fuse/", pid)
		r.install(exe, "remote").Device = device
		r.exec(pid, exe)
		r.sample(pid, text)
	}
	want := counts{"local: local<v1>": 1}
	for pid := int32(1); pid <= 8; pid++ {
		start(pid)
		want[fmt.Sprintf("%d: %d?", pid, pid)] = 1
	}
	r.round()
	r.run(100, "/bin/local")
	r.sample(100, text)
	r.expect(want)
	if lines := r.warnings.Lines(); len(lines) != 1 || !strings.Contains(lines[0], "/mnt/fuse does not answer") {
		t.Errorf("warnings: %q", lines)
	}

	start(9)
	r.settle()
	if r.round().Holding || !r.resolver.Flushed(r.Time) || r.resolver.Busy() {
		t.Error("a mount that is known to hang was waited for again")
	}
	r.expect(counts{"9: 9?": 1})

	clear(r.hanging)
	r.settle()
	r.sample(1, text)
	r.sample(9, text)
	r.expect(counts{"1: 1<remote>": 1, "9: 9<remote>": 1})
	if lines := r.warnings.Lines(); len(lines) > 0 {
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

func TestTheLeastUsedFilesMakeWay(t *testing.T) {
	counter := &fileCounter{known: map[*files.Content]bool{}}
	r := newRig(t, func(_ *machinetest.Machine, cfg *resolve.Config) {
		cfg.Kinds = slices.Insert(cfg.Kinds, 0, func(env *code.Env) code.Kind {
			env.Files.Register(counter)
			return counter
		})
	})
	r.run(1, "/bin/server")
	const others = files.MaxFiles + 100
	for i := range others {
		exe := fmt.Sprint("/tmp/", i)
		r.Write(exe, machinetest.ELF(exe))
		r.exec(2, exe)
		r.sample(2, text)
		if i%512 == 0 {
			r.sample(1, text)
			r.flush()
		}
	}
	r.flush()
	if counter.reads != others+1 {
		t.Errorf("%d files were read %d times", others+1, counter.reads)
	}
	if n := len(counter.known); n > files.MaxFiles || n < files.MaxFiles*3/4 {
		t.Errorf("what was learnt is kept for %d files, with a limit of %d", n, files.MaxFiles)
	}
}
