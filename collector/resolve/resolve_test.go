package resolve_test

import (
	"slices"
	"testing"
	"time"

	"oprof/collector/code"
	"oprof/collector/files"
	"oprof/collector/machine/machinetest"
	"oprof/collector/perf"
	"oprof/collector/record"
	"oprof/collector/resolve"
	"oprof/collector/resolve/resolvetest"
	"oprof/internal/sample"
)

func TestProcesses(t *testing.T) {
	runScenarios(t, []scenario{
		{
			name: "exec",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/first")
				r.Sample(1, text)
				r.Run(1, "/bin/second")
				r.Sample(1, text)
			},
			want: counts{"first: first<v1>": 1, "second: second<v1>": 1},
		},
		{
			name: "fork, and a sample after the exit",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/sh")
				r.Fork(1, 2)
				r.Run(1, "/bin/other")
				r.Exit(2)
				r.Sample(2, text)
			},
			want: counts{"sh: sh<v1>": 1},
		},
		{
			name: "a PID is reused",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/sh")
				r.Run(2, "/bin/first")
				r.Sample(2, text)
				r.Exit(2)
				r.Fork(1, 2)
				r.Sample(2, text)
				r.Pass(time.Second)
				r.Sample(2, text)
			},
			want: counts{"first: first<v1>": 1, "sh: sh<v1>": 2},
		},
		{
			name: "a program is started through the dynamic linker",
			run: func(r *resolvetest.Rig) {
				r.Install("/bin/app", "v1")
				r.Run(1, "/lib64/ld-linux-x86-64.so.2")
				r.Tell(r.Mmap(1, library, "/bin/app"))
				r.Sample(1, library)
			},
			want: counts{"app: app<v1>": 1},
		},
		{
			name: "a program executes itself through a detached mount",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/runc")
				self := r.Mmap(1, text, "/bin/runc")
				self.Path = "/"
				r.Tell(perf.Comm{PID: 1, TID: 1, Name: "6", Exec: true})
				r.Tell(self)
				r.Sample(1, text)
			},
			want: counts{"runc: runc<v1>": 1},
		},
		{
			name: "records are lost about others",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/app")
				r.LoseRecords(func() {})
				r.Sample(1, text)
			},
			want: counts{"app: app<v1>": 1},
		},
		{
			name: "an exec is lost",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/old")
				r.Sample(1, text)
				r.LoseRecords(func() { r.Run(1, "/bin/missed") })
				r.Sample(1, text)
				r.Settle()
				r.Sample(1, text)
			},
			want: counts{"old: old<v1>": 1, "[unknown]: [unknown]? [cut: unknown mapping]": 1, "missed: missed<v1>": 1},
		},
		{
			name: "records are lost and the process has gone",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/app")
				r.LoseRecords(func() { r.Exit(1) })
				r.Sample(1, text)
			},
			want: counts{"[unknown]: [unknown]? [cut: unknown mapping]": 1},
		},
		{
			name: "a process was running before",
			run: func(r *resolvetest.Rig) {
				r.Install("/bin/app", "v1")
				r.Start(1, "/bin/app", r.Mmap(1, text, "/bin/app"))
				snapshot, _ := r.Process(1)
				r.Resolver.Apply(r.Time, snapshot)
				r.Sample(1, text, 0x10)
			},
			want: counts{"app: app<v1> [cut: unknown mapping]": 1},
		},
	})
}

func TestCgroups(t *testing.T) {
	sampleIn := func(r *resolvetest.Rig, cgroup uint64) {
		r.Tell(&record.Sample{PID: 1, TID: 1, Cgroup: cgroup, User: []uint64{text}})
	}
	runScenarios(t, []scenario{
		{
			name: "announced, listed and unknown IDs",
			run: func(r *resolvetest.Rig) {
				r.Cgroups[5] = "/listed"
				r.Tell(perf.Cgroup{ID: 6, Path: "/announced"})
				r.Run(1, "/bin/app")
				for id := range uint64(3) {
					sampleIn(r, 5+id)
				}
			},
			want: counts{"app/listed: app<v1>": 1, "app/announced: app<v1>": 1, "app: app<v1>": 1},
		},
		{
			name:      "--cgroup",
			configure: func(_ *machinetest.Machine, cfg *resolve.Config) { cfg.Cgroup = "/a" },
			run: func(r *resolvetest.Rig) {
				r.Cgroups = map[uint64]string{1: "/a", 2: "/a/b", 3: "/ab"}
				r.Run(1, "/bin/app")
				for id := range r.Cgroups {
					sampleIn(r, id)
				}
			},
			want: counts{"app/a: app<v1>": 1, "app/a/b: app<v1>": 1},
		},
		{
			name:      "version 1 hierarchies, and a move",
			configure: func(m *machinetest.Machine, _ *resolve.Config) { m.Known.SplitCgroups = true },
			run: func(r *resolvetest.Rig) {
				r.Cgroups[1], r.ProcCgroups[1] = "", []string{"/before"}
				r.Run(1, "/bin/app")
				sampleIn(r, 1)
				r.Settle()
				r.ProcCgroups[1] = []string{"/after"}
				r.Pass(10 * time.Second)
				sampleIn(r, 1)
			},
			want: counts{"app/before: app<v1>": 1, "app/after: app<v1>": 1},
		},
		{
			name:      "a short process is where its parent is",
			configure: func(_ *machinetest.Machine, cfg *resolve.Config) { cfg.CgroupIDs = false },
			run: func(r *resolvetest.Rig) {
				r.ProcCgroups[9] = []string{"/job"}
				r.Run(9, "/bin/sh")
				r.Fork(9, 1)
				sampleIn(r, 0)
			},
			want: counts{"sh/job: sh<v1>": 1},
		},
		{
			name:      "or where its siblings were, if the parent has ended too",
			configure: func(_ *machinetest.Machine, cfg *resolve.Config) { cfg.CgroupIDs = false },
			run: func(r *resolvetest.Rig) {
				short := func(pid int32) {
					r.Fork(9, pid)
					r.Sample(pid, text)
					r.Exit(pid)
				}
				r.ProcCgroups[9] = []string{"/job"}
				r.Run(9, "/bin/sh")
				short(1)
				r.Settle()
				r.Pass(2 * time.Duration(files.CheckEvery))
				short(2)
				r.Exit(9)
				delete(r.ProcCgroups, 9)
			},
			want: counts{"sh/job: sh<v1>": 2},
		},
	})
}

const kallsyms = `1000 T _stext
1100 T do_exit
1200 t do_idle
1300 t handle_softirqs
1400 T __irqentry_text_start
1400 T asm_common_interrupt
1500 T __irqentry_text_end
1500 t work
1600 T _etext
9000 t ext4_read	[ext4]
`

const doExit, doIdle, softirq, hardirq, work, ext4 = 0x1110, 0x1210, 0x1310, 0x1410, 0x1510, 0x9010

func sampleKernel(r *resolvetest.Rig, pid int32, chain ...uint64) {
	r.Tell(&record.Sample{PID: pid, TID: pid, Kernel: chain, User: []uint64{text}})
}

func TestKernel(t *testing.T) {
	visible := func(m *machinetest.Machine, _ *resolve.Config) { m.Symbols = kallsyms }
	withoutPID := func(r *resolvetest.Rig) {
		sampleKernel(r, 0, work, doIdle)
		sampleKernel(r, 0, work, softirq, doIdle)
		sampleKernel(r, 0, work, hardirq, doIdle)
		sampleKernel(r, 0, softirq)
	}
	runScenarios(t, []scenario{
		{
			name: "system calls, modules and exit", configure: visible,
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/app")
				sampleKernel(r, 1, ext4, work)
				sampleKernel(r, 1, work, doExit)
			},
			want: counts{"app: [ext4] [kernel] app<v1>": 1, "app: [kernel] [kernel]": 1},
		},
		{
			name: "interrupts on an idle CPU", configure: visible, run: withoutPID,
			want: counts{
				"swapper: [kernel] [kernel]": 1, "[interrupts]: [kernel] [kernel] [kernel]": 2, "[interrupts]: [kernel]": 1,
			},
		},
		{
			name: "the same in a PID namespace, without stacks", run: withoutPID,
			configure: func(m *machinetest.Machine, cfg *resolve.Config) {
				m.Symbols, m.Known.PIDNamespace, cfg.Depth = kallsyms, true, 0
			},
			want: counts{"swapper: [kernel]": 1, "[interrupts]: [kernel]": 2, "[outside]: [kernel]": 1},
		},
		{
			name: "hidden symbols",
			configure: func(m *machinetest.Machine, _ *resolve.Config) {
				m.Symbols, m.Known.KernelHidden = "0000 T _stext\n", true
			},
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/app")
				sampleKernel(r, 1, ext4, work, work)
			},
			want: counts{"app: [kernel]? app<v1>": 1},
		},
		{
			name: "a BPF program comes and goes", configure: visible,
			run: func(r *resolvetest.Rig) {
				const program = 0x800000
				r.Run(1, "/bin/app")
				r.Tell(perf.Ksymbol{Start: program, Size: 0x40, Name: "bpf_prog"})
				sampleKernel(r, 1, work)
				r.Settle()
				r.Tell(perf.Ksymbol{Start: program, Size: 0x40, Name: "bpf_prog"})
				sampleKernel(r, 1, program)
				r.Settle()
				r.Tell(perf.Ksymbol{Start: program, Size: 0x40, Removed: true})
				sampleKernel(r, 1, program)
			},
			want: counts{"app: [kernel] app<v1>": 1, "app: [bpf] app<v1>": 1, "app: [kernel]? app<v1>": 1},
		},
		{
			name: "a guest",
			run: func(r *resolvetest.Rig) {
				r.Run(1, "/bin/qemu")
				r.Sample(1, text)
				r.Tell(&record.Sample{PID: 1, TID: 1, Guest: true, User: []uint64{text}})
				r.Sample(1, text)
			},
			want: counts{"qemu: [guest]? qemu<v1>": 1, "qemu: qemu<v1>": 2},
		},
	})
}

func TestImageFilter(t *testing.T) {
	const vdso = 0x7f0000 << (^uint(0) >> 63 * 24) // as high as this word size allows
	for image, want := range map[string]counts{
		"/bin/wanted": {"wanted: wanted<v1>": 1},
		"/lib.so":     {"other: lib.so<v1>": 1},
		"[vdso]":      {"other: [vdso]<vdso>": 1},
		"[jit]":       {"other: [jit]?": 1},
		"[ext4]":      {"other: [ext4] other<v1>": 1},
		"[kernel]":    {"other: [ext4] other<v1>": 1, "other: [kernel] other<v1>": 1},
	} {
		t.Run(image, func(t *testing.T) {
			r := resolvetest.New(t, func(m *machinetest.Machine, cfg *resolve.Config) { m.Symbols, cfg.Images = kallsyms, []string{image} })
			r.Run(1, "/bin/wanted")
			r.Run(2, "/bin/other")
			r.Install("/lib.so", "v1")
			r.Tell(r.Mmap(2, library, "/lib.so"))
			r.Tell(r.Mmap(2, vdso, "[vdso]"))
			r.Sample(1, text)
			for _, address := range []uint64{text, library, vdso, anon} {
				r.Sample(2, address)
			}
			sampleKernel(r, 2, work)
			sampleKernel(r, 2, ext4)
			r.Expect(want)
			if filtered := 7 - uint64(len(want)); r.Ledger.Filtered != filtered {
				t.Errorf("%d samples were filtered, want %d", r.Ledger.Filtered, filtered)
			}
		})
	}
}

func TestHeldSamplesMoveToTheNextBatch(t *testing.T) {
	r := resolvetest.New(t, nil)
	r.Run(1, "/bin/slow")
	r.Sample(1, text)
	r.Round()
	r.TakeBatch()
	if r.Ledger.Taken != 0 {
		t.Errorf("the first batch took %d samples", r.Ledger.Taken)
	}
	r.Expect(counts{"slow: slow<v1>": 1})
}

func TestEachSecondKnowsHowLongItWasSampled(t *testing.T) {
	r := resolvetest.New(t, nil)
	const ms = uint64(time.Millisecond)
	r.Resolver.Apply(r.Time+1500*ms, &record.Clock{Since: r.Time + 750*ms, Until: r.Time + 1500*ms})
	r.Resolver.Apply(r.Time+4000*ms, &record.Clock{Since: r.Time + 1500*ms, Until: r.Time + 3100*ms})
	var got []int64
	for _, s := range r.TakeBatch().Slices {
		got = append(got, s.Ledgers[0].Sampled.Milliseconds())
	}
	if want := []int64{250, 1000, 1000, 100, 0}; !slices.Equal(got, want) {
		t.Errorf("got %v ms, want %v", got, want)
	}
}

// interpreter is a kind of code whose frames are no addresses.
type interpreter struct {
	code.Base
	script  string
	version uint64
}

func (k *interpreter) Version() uint64 { return k.version }

func (k *interpreter) Resolve(_ *code.Sample, f *code.Frame, out *code.Stack) code.Result {
	if f.Language != sample.Python {
		return code.Declined
	}
	out.Add(sample.Image{Path: k.script}, f.ID)
	return code.Resolved
}

func TestAKindOfCodeSaysWhenItsFramesGoStale(t *testing.T) {
	kind := &interpreter{script: "a.script"}
	r := resolvetest.New(t, func(_ *machinetest.Machine, cfg *resolve.Config) {
		cfg.Kinds = append(cfg.Kinds, func(*code.Env) code.Kind { return kind })
	})
	r.Run(1, "/bin/app")
	sample := func() {
		runtime := record.Runtime{
			Language: sample.Python, Frames: []record.RuntimeFrame{{ID: 7, Marker: 0x110}}, SPs: []uint32{0x80, 0x100, 0x200},
		}
		r.Tell(&record.Sample{PID: 1, TID: 1, User: []uint64{text, text, text}, Runtime: runtime})
		r.Settle()
	}
	sample()
	kind.script = "b.script"
	sample() // from the cache
	kind.version++
	sample()
	r.Expect(counts{"app: app<v1> a.script? app<v1> app<v1>": 2, "app: app<v1> b.script? app<v1> app<v1>": 1})
}
