package perfdata

import (
	"debug/elf"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/collector/perf/perftest"
	"oprof/internal/elffile"
	"oprof/internal/sample"
	"oprof/internal/testenv"
)

// twoPrograms has a PID run one program and then another. Its records are out of
// order within and between neighbouring rounds, as those of two CPUs are.
func twoPrograms() *testFile {
	f := newTestFile()
	f.add(perftest.Sideband(0, perf.Comm{PID: 5, TID: 5, Name: "old"}))
	f.mmap(0, unix.PERF_RECORD_MISC_USER, perf.Mmap{PID: 5, Start: 0x1000, Size: 0x1000, Inode: 3, Path: "/lib/libold.so.1"})
	f.mmap(0, unix.PERF_RECORD_MISC_USER, perf.Mmap{PID: 5, Start: textStart, Size: 0x1000, Inode: 4, Path: "/old"})
	f.sample(start+1, 7, textStart+0x10, textStart+0x21)
	f.sample(start+3*second, 7, textStart+0x30)
	f.exec(start, 7, "/first", 1)
	f.raw(recordFinishedRound, 0)
	f.exec(start+2*second, 7, "/second", 2)
	f.sample(start+second, 5, 0x1040)
	f.add(perftest.Sideband(start+second, perf.Lost{Records: 9}))
	f.raw(recordFinishedRound, 0)
	f.sample(start+90*second, 9, 0x50)
	return f
}

func TestEveryContainerGivesTheSameSamples(t *testing.T) {
	want := map[string]uint64{
		"/first first+10 first+20 cut": 1, "/second second+30 cut": 1, "/old libold.so.1+40 cut": 1,
		"[unknown] [unknown]+50 cut": 1,
	}
	compressed := func(kind uint32) *testFile {
		f := twoPrograms()
		f.compress(kind)
		return f
	}
	killed := twoPrograms()
	killed.features = nil
	killed.sample(start, 7, textStart)
	unfinished := killed.bytes()
	clear(unfinished[48:56])
	for name, data := range map[string][]byte{
		"file": twoPrograms().bytes(), "pipe": twoPrograms().piped(), "killed": unfinished[:len(unfinished)-9],
		"compressed": compressed(recordCompressed).bytes(), "compressed2": compressed(recordCompressed2).piped(),
	} {
		r := read(t, data)
		if diff := cmp.Diff(want, r.stacks()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
		if l := r.ledger(); l.Taken != 13 || l.TotalLost() != 9 || l.Sampled != 90*time.Second {
			t.Errorf("%s has the ledger %+v", name, l)
		}
		if first := r.batches[0].Slices[0].Start; first != written.Unix()-90 {
			t.Errorf("%s begins at %d", name, first)
		}
		if (len(r.Notes) > 0) != (name == "killed") {
			t.Errorf("%s has the notes %q", name, r.Notes)
		}
	}
}

func TestWallClockDatesTheSamples(t *testing.T) {
	f := twoPrograms()
	f.features[featureClockData] = encode(uint32(1), uint32(unix.CLOCK_MONOTONIC), 1_600_000_000*second, start-5*second)
	if first := read(t, f.bytes()).batches[0].Slices[0].Start; first != 1_600_000_005 {
		t.Errorf("it begins at %d", first)
	}
}

func TestWhatIsNotUsedIsNamed(t *testing.T) {
	f := newTestFile()
	f.attr.Sample_type = perf.CommonFields | unix.PERF_SAMPLE_BRANCH_STACK | unix.PERF_SAMPLE_DATA_SRC | unix.PERF_SAMPLE_CGROUP
	f.attr.Branch_sample_type = unix.PERF_SAMPLE_BRANCH_HW_INDEX
	f.add(perftest.Sideband(0, perf.Cgroup{ID: 77, Path: "/shop"}))
	f.exec(start, 7, "/first", 1)
	f.raw(recordAuxtraceInfo, 0, uint64(1))
	f.raw(recordAuxtrace, 0, uint64(16), [4]uint64{})
	f.data = append(f.data, make([]byte, 16)...) // the trace
	onlyTrace := f.bytes()
	branches := []uint64{1, 0, 10, 20, 0}
	f.raw(unix.PERF_RECORD_SAMPLE, unix.PERF_RECORD_MISC_USER, []uint64{0, textStart + 8, 7<<32 | 7, start}, branches, []uint64{0, 77})

	r := read(t, f.bytes())
	if r.stacks()["/first first+8"] != 1 || r.batches[0].Tasks[0].Cgroup != "/shop" {
		t.Errorf("the samples are %v, of %+v", r.stacks(), r.batches[0].Tasks)
	}
	if len(r.Notes) != 2 || !strings.Contains(r.Notes[0], "branch stacks") || !strings.Contains(r.Notes[1], "hardware trace") {
		t.Errorf("the notes are %q", r.Notes)
	}
	if _, err := tryRead(t, onlyTrace); err == nil || !strings.Contains(err.Error(), "--itrace") {
		t.Errorf("a trace alone gives %v", err)
	}
}

func TestRefusals(t *testing.T) {
	whole := twoPrograms().bytes()
	patched := func(at int, value any) []byte {
		data := slices.Clone(whole)
		copy(data[at:], encode(value))
		return data
	}
	with := func(change func(*testFile)) []byte {
		f := twoPrograms()
		change(f)
		return f.bytes()
	}
	for cause, data := range map[string][]byte{
		"cut short":          whole[:len(whole)-3],
		"header speaks of":   whole[:50],
		"big-endian":         patched(0, []byte(swappedMagic)),
		"events claim":       patched(16, uint64(1)<<40),
		"the size 0":         with(func(f *testFile) { f.data = append(f.data, make([]byte, 64)...) }),
		"inside a record":    with(func(f *testFile) { f.data = f.data[:len(f.data)-8] }),
		"shorter than its":   with(func(f *testFile) { f.raw(unix.PERF_RECORD_SAMPLE, 0, uint64(0)) }),
		"times span":         with(func(f *testFile) { f.sample(1<<60, 7, 1) }),
		"compressed records": with(func(f *testFile) { f.raw(recordCompressed, 0, []byte("no zstd at all")) }),
		"feature 3":          with(func(f *testFile) { f.features[featureHostname] = encode(uint32(99)) }),
		"whole folder":       with(func(f *testFile) { f.features[featureDirFormat] = encode(uint64(1)) }),
		"no samples":         with(func(f *testFile) { f.data = rawRecord(recordFinishedRound, 0) }),
	} {
		if _, err := tryRead(t, data); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}

// arm64Program returns a program whose _start calls outer, which calls leaf; its
// build ID; and the file offsets of those functions.
func arm64Program(t *testing.T) (path, buildID string, offsets map[string]uint64) {
	source := filepath.Join(t.TempDir(), "calls.s")
	const text = `	.globl _start
	.type _start, %function; .type outer, %function; .type leaf, %function
_start:	.cfi_startproc; .cfi_undefined x30
	bl outer
	b _start
	.cfi_endproc
outer:	.cfi_startproc
	str x30, [sp, -32]!; .cfi_def_cfa_offset 32; .cfi_offset x30, -32
	bl leaf
	b outer
	.cfi_endproc
leaf:	.cfi_startproc
	b leaf
	.cfi_endproc
`
	if err := os.WriteFile(source, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	path = testenv.Compile(t, "aarch64-linux-gnu-gcc", "calls", "-nostdlib", "-static", "-Wl,--build-id", source)
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	file, err := elffile.FromBytes(data)
	if err != nil {
		t.Fatal(err)
	}
	symbols, _ := file.Symbols()
	offsets = map[string]uint64{}
	for _, s := range symbols {
		if elf.ST_TYPE(s.Info) == elf.STT_FUNC {
			offsets[s.Name] = s.Value - file.Progs[0].Vaddr
		}
	}
	return path, file.BuildID(), offsets
}

func TestAnotherArchitectureIsUnwoundOnlyWithTheFileThatRan(t *testing.T) {
	path, buildID, at := arm64Program(t)
	const lr, sp, pc, vg = 30, 31, 32, 46
	f := newTestFile()
	f.features[featureArch] = headerString("aarch64")
	f.attr.Sample_type = perf.CommonFields | unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER
	f.attr.Sample_regs_user = 1<<(pc+1) - 1 | 1<<vg
	f.buildID("/opt/calls", buildID)
	f.exec(start, 7, "/opt/calls", 1)
	var regs [pc + 2]uint64
	regs[lr], regs[sp], regs[pc] = textStart+at["outer"]+8, 0x7000, textStart+at["leaf"]
	f.raw(unix.PERF_RECORD_SAMPLE, unix.PERF_RECORD_MISC_USER,
		[]uint64{0, regs[pc], 7<<32 | 7, start, unix.PERF_SAMPLE_REGS_ABI_64}, regs,
		[]uint64{32, textStart + at["_start"] + 4, 0, 0, 0, 32})

	frame := func(offset uint64) string { return " calls+" + strconv.FormatUint(offset, 16) }
	whole := "/opt/calls" + frame(at["leaf"]) + frame(at["outer"]+7) + frame(at["_start"]+3)
	r := read(t, f.bytes(), filepath.Dir(path))
	if r.stacks()[whole] != 1 || r.batches[0].Host.Arch != "arm64" {
		t.Errorf("want %q, got %v on %+v", whole, r.stacks(), r.batches[0].Host)
	}
	r = read(t, f.bytes())
	if image := r.batches[0].Images[0]; r.stacks()[whole] != 0 || image.Key != buildID {
		t.Errorf("without the file, the image is %+v and the stacks are %v", image, r.stacks())
	}

	// Nothing says which of two files at one path has the header's build ID.
	f.exec(start+second, 8, "/opt/calls", 2)
	r = read(t, f.bytes(), filepath.Dir(path))
	if image := r.batches[0].Images[0]; image.Key != sample.UnidentifiedKey {
		t.Errorf("a file that was replaced is %+v", image)
	}
}

func TestKernelSymbolsOfAnotherBootAreMoved(t *testing.T) {
	const buildID, text, module = "0123456789abcdef0123456789abcdef01234567", 0xffffffff9a000000, 0xffffffffc0100000
	const cached = "ffffffff81000000 T _text\nffffffff81000100 T schedule\nffffffff81000200 T _etext\n" +
		"ffffffffc0100000 t here\t[snd_pcm]\nffffffffc0200000 t moved\t[ext4]\nffffffffc0300000 t old\t[bpf]\n"
	cache := t.TempDir()
	entry := filepath.Join(cache, ".build-id", buildID[:2], buildID[2:])
	if err := os.MkdirAll(entry, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(entry, "kallsyms"), []byte(cached), 0o600); err != nil {
		t.Fatal(err)
	}
	f := newTestFile()
	f.buildID(kernelName, buildID)
	for path, address := range map[string]uint64{
		kernelName + "_text": text, "/lib/modules/snd-pcm.ko.xz": module, "[ext4]": module + 0x500000,
	} {
		f.mmap(0, unix.PERF_RECORD_MISC_KERNEL, perf.Mmap{PID: -1, Start: address, Size: 0x200, Offset: address, Path: path})
	}
	f.exec(start, 7, "/first", 1)
	f.raw(unix.PERF_RECORD_SAMPLE, unix.PERF_RECORD_MISC_KERNEL, []uint64{0, text + 0x110, 7<<32 | 7, start, 0, 0})

	r := read(t, f.bytes(), cache)
	symbols, err := r.OpenImage(r.batches[0].Images[0].Key)
	if err != nil {
		t.Fatal(err)
	}
	defer symbols.Close()
	const want = "ffffffff9a000000 T _text\nffffffff9a000100 T schedule\nffffffff9a000200 T _etext\n" +
		"ffffffffc0100000 t here\t[snd_pcm]\n"
	if got, _ := io.ReadAll(symbols); string(got) != want {
		t.Errorf("the symbols are:\n%s", got)
	}
	if image := read(t, f.bytes()).batches[0].Images[0]; image.Key != sample.UnidentifiedKey {
		t.Errorf("without its symbols, the kernel is %+v", image)
	}
}

func TestPerfMapNamesOnlyAddressesWithOneFunction(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "perf-7.map"), []byte("9000 10 hot\n9100 10 early\n9100 10 late\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	f := newTestFile()
	f.exec(start, 7, "/node", 1)
	f.mmap(start, unix.PERF_RECORD_MISC_USER, perf.Mmap{PID: 7, Start: 0x9000, Size: 0x1000, Path: "//anon"})
	f.sample(start, 7, 0x9004, 0x9105)
	b := read(t, f.bytes(), dir).batches[0]
	frames := b.Frames(nil, b.Slices[0].Counts[0].Stack)
	if len(b.Names) != 1 || b.Names[frames[0]].Lines[0].Function != "hot" || frames[1].Kind != sample.JIT {
		t.Errorf("the frames %v have the names %v", frames, b.Names)
	}
}

func FuzzRead(f *testing.F) {
	compressed, copies := twoPrograms(), newTestFile()
	compressed.compress(recordCompressed)
	compressed.buildID("/first", "0123456789abcdef")
	copies.attr.Sample_type |= unix.PERF_SAMPLE_READ | unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER
	copies.attr.Sample_regs_user, copies.attr.Read_format = 0xff0fff, unix.PERF_FORMAT_ID
	copies.raw(unix.PERF_RECORD_SAMPLE, unix.PERF_RECORD_MISC_USER, []uint64{0, 1, 7, start, 5, 0, 0, 2}, [24]uint64{})
	for _, seed := range [][]byte{twoPrograms().bytes(), twoPrograms().piped(), compressed.bytes(), copies.piped()} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := tryRead(t, data)
		if err != nil {
			return
		}
		var stored uint64
		for _, n := range r.stacks() {
			stored += n
		}
		if l := r.ledger(); l.Taken != stored+l.TotalLost() {
			t.Errorf("%d samples are stored, and the ledger is %+v", stored, l)
		}
	})
}
