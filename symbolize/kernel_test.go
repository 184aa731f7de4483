package symbolize_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"oprof/internal/jitmap"
	"oprof/internal/sample"
)

// Modules are listed in no order, and their data lies among their code.
const kallsyms = `0000000000000000 A fixed_percpu_data
ffffffff81000000 T _stext
ffffffff81000000 T startup_64
ffffffff81000100 t __do_sys_getpid
ffffffff81000100 T __ia32_sys_getpid
ffffffff81000100 T __x64_sys_getpid
ffffffff81000200 T __sched_text_start
ffffffff81000200 t __schedule
ffffffff81000300 T _etext
ffffffff82000000 D jiffies
ffffffffc0002000 t xfs_read	[xfs]
ffffffffc0001100 t ext4_write	[ext4]
ffffffffc0001200 d ext4_table	[ext4]
ffffffffc0001000 t ext4_read	[ext4]
ffffffffc0200000 t bpf_prog_6deef7357e7b4530_filter	[bpf]
`

func kernelImage(path string) sample.Image {
	return sample.Image{Kind: sample.Kernel, Key: "kernel-1", Path: path}
}

func TestKallsyms(t *testing.T) {
	want := map[string]map[uint64]string{
		sample.KernelPath: {
			0x10: "", 0xffffffff81000000: "startup_64", 0xffffffff810000ff: "startup_64", 0xffffffff81000108: "__x64_sys_getpid",
			0xffffffff81000208: "__schedule", 0xffffffff81000308: "", 0xffffffff82000008: "", 0xffffffffc0001008: "",
		},
		"[ext4]":       {0xffffffffc0001008: "ext4_read", 0xffffffffc0001108: "ext4_write", 0xffffffffc0001208: "", 0xffffffffc0002008: ""},
		"[xfs]":        {0xffffffffc0002008: "xfs_read", 0xffffffffc0102008: ""},
		"[later]":      {0xffffffffc0003000: ""},
		sample.BPFPath: {0xffffffffc0200010: "bpf_prog_6deef7357e7b4530_filter"},
	}
	for _, text := range []string{kallsyms, strings.ReplaceAll(kallsyms, "\n", "\r\n\r\n")} {
		for path, functions := range want {
			var addresses []uint64
			for address := range functions {
				addresses = append(addresses, address)
			}
			for i, got := range name(t, setup{Cached: cacheOf(t, []byte(text))}, kernelImage(path), addresses) {
				if chain(got) != functions[addresses[i]] || got.Address != addresses[i] || got.Lines != nil && got.Entry != addresses[i]&^0xff {
					t.Errorf("%s %#x is named %+v, want %q", path, addresses[i], got, functions[addresses[i]])
				}
			}
		}
	}
}

// The running kernel's own symbols must never stand in for the sampled boot's.
func TestKernelWithoutItsSymbols(t *testing.T) {
	hidden := kernelImage(sample.KernelPath)
	hidden.Key = ""
	_, err := try(setup{}, hidden, []uint64{0})
	warns(t, err, "kptr_restrict")
	for _, c := range []struct {
		img    sample.Image
		cached func(string) (*os.File, error)
		want   string
	}{
		{hidden, nil, "no module"},
		{kernelImage(sample.KernelPath), cacheOf(t, []byte("0000000000000000 T _stext\n0000000000000000 T schedule\n")), "kptr_restrict"},
		{kernelImage(sample.KernelPath), nil, "no copy of the sampled boot's symbols"},
		{kernelImage(sample.KernelPath), cacheOf(t, nil), "no symbols"},
		{kernelImage(sample.KernelPath), cacheOf(t, []byte(kallsyms+"ffff\x00\x00\n")), "line 16"},
		{kernelImage(sample.KernelPath), cacheOf(t, make([]byte, 1<<20)), "too long"},
	} {
		names, err := try(setup{Cached: c.cached}, c.img, []uint64{0xffffffff81000108})
		wantChains(t, names, "")
		warns(t, err, c.want)
	}
}

func TestVmlinux(t *testing.T) {
	const slide = 0xffffffff9a000000
	vmlinux := load(compileC(t, "-no-pie"))
	var text strings.Builder
	for _, s := range vmlinux.functions() {
		fmt.Fprintf(&text, "%x T %s\n", s.Value+slide, s.Name)
	}
	var addresses []uint64
	for mill, i := vmlinux.function(t, "mill"), uint64(0); i < mill.Size; i++ {
		addresses = append(addresses, mill.Value+slide+i)
	}
	n := len(addresses)
	addresses = append(addresses, vmlinux.function(t, "main").Value+slide)
	img, cached := kernelImage(sample.KernelPath), cacheOf(t, []byte(text.String()))
	stored := name(t, setup{Cached: cached}, img, addresses)
	other := compileC(t, "-no-pie", "-O0")

	for _, img.BuildID = range []string{"", vmlinux.Image.BuildID} {
		names := name(t, setup{Cached: cached, Vmlinux: vmlinux.Path}, img, addresses)
		wantMill(t, names[:n])
		if names[0].Address != addresses[0]-slide {
			t.Errorf("the first address is %#x, which is not the linker's", names[0].Address)
		}

		entry := names[0].Entry
		names[1] = sample.Name{}
		names, err := setup{Cached: cached}.name(img, addresses, names)
		if err != nil || names[1].Entry != entry {
			t.Errorf("beside names stored with a vmlinux, a new one is %+v, %v", names[1], err)
		}

		// The kallsyms text may have left the cache since sealing.
		names, err = setup{Vmlinux: vmlinux.Path}.name(img, addresses, stored)
		if err != nil {
			t.Error(err)
		}
		wantMill(t, names[:n])

		for path, want := range map[string]string{other: "ignored", "/nonexistent": "does not exist", "testdata/mill.c": "uncompressed kernel"} {
			names, err := try(setup{Cached: cached, Vmlinux: path}, img, addresses)
			wantChains(t, names, "main", "mill")
			warns(t, err, want, path)
		}
	}

	root := t.TempDir()
	move(t, vmlinux.Path, buildIDPath(root, vmlinux))
	s := setup{Cached: cached, ImagePaths: []string{root}}
	wantMill(t, name(t, s, img, addresses)[:n])
	f := must(s.open(img))
	defer f.Close()
	if filepath.Ext(f.Name()) != ".debug" {
		t.Errorf("Open gives %s", f.Name())
	}
}

func TestJIT(t *testing.T) {
	img := sample.Image{Kind: sample.JIT, Key: "jit-1", Path: sample.JITPath}
	offsets := []uint64{jitmap.Offset(0x1008, 1), jitmap.Offset(0x1008, 0), jitmap.Offset(0x2000, 0)}
	got := name(t, setup{Cached: cacheOf(t, []byte("1000 20 first\n1004 20 second\n"))}, img, offsets)
	if chain(got[0]) != "second" || got[0].Address != 0x1008 || got[0].Entry != 0x1004 || chain(got[1]) != "first" || got[2].Lines != nil {
		t.Errorf("the names are %+v", got)
	}
	wantChains(t, name(t, setup{}, img, offsets), "")

	got, err := try(setup{Cached: cacheOf(t, []byte("10\x0000 20 first\n1004 20 second\n"))}, img, offsets)
	wantChains(t, got, "")
	warns(t, err, "JIT map", "line 1")
}
