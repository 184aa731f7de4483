// Package kernel learns where the running kernel's code lies: the kernel
// proper, its modules, and code made at run time such as BPF programs.
package kernel

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sort"
	"strconv"
	"strings"

	"oprof/internal/elffile"
	"oprof/internal/sample"
)

const (
	symbolList = "/proc/kallsyms"
	// maxSymbolBytes is ten times the list of a distribution's kernel with
	// hundreds of modules.
	maxSymbolBytes = 256 << 20
	// maxGenerated bounds the pieces of run-time code that are tracked.
	maxGenerated = 1 << 16
	// maxFunction is the size assumed for a function whose end nothing marks.
	maxFunction = 1 << 20
)

// ErrHidden says that the kernel shows no addresses to this process.
var ErrHidden = errors.New("the kernel hides its symbols; run as root (or with CAP_SYSLOG) and set kernel.kptr_restrict to 0 or 1")

// Region is a stretch of kernel code.
type Region struct {
	Start, End uint64
	Image      sample.Image
	// Symbols is the image's kallsyms text if it is run-time code that has not
	// been put in the image cache yet.
	Symbols string
}

// Map is the layout of the kernel's code while one set of modules is loaded.
type Map struct {
	// Key names the symbol list of this boot and these modules.
	Key string

	boot      string
	regions   []Region // the kernel and modules
	generated []Region // sorted and disjoint
	// transit holds the functions under which a thread has no user context.
	transit []Region
}

// Image returns the kernel's image, whose key names the symbols of the given
// boot and the modules loaded now.
func Image(boot string) sample.Image {
	modules, _ := os.ReadFile("/proc/modules") // absent from kernels without modules
	h := sha256.New()
	for line := range strings.Lines(string(modules)) {
		// Name, size, users, dependents, state, address: users come and go.
		if f := strings.Fields(line); len(f) > 5 {
			_, _ = fmt.Fprintln(h, f[0], f[1], f[4], f[5])
		}
	}
	notes, _ := os.ReadFile("/sys/kernel/notes") // the build ID only serves to check --vmlinux
	return sample.Image{
		Kind: sample.Kernel, Key: fmt.Sprintf("kernel-%s-%x", boot, h.Sum(nil)[:6]),
		Path: sample.KernelPath, BuildID: elffile.NotedBuildID(notes, binary.NativeEndian),
	}
}

// Hidden reports, from the start of the list alone, whether Read would find no
// addresses.
func Hidden() bool {
	f, err := os.Open(symbolList)
	if err != nil {
		return true
	}
	defer f.Close()
	// The per-CPU variables that may come first take a few dozen KiB.
	_, err = Parse(io.LimitReader(f, 64<<10), "", sample.Image{})
	return err != nil
}

// Read reads the running kernel's symbols and copies their text to w.
func Read(boot string, core sample.Image, w io.Writer) (*Map, error) {
	f, err := os.Open(symbolList)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return Parse(io.TeeReader(f, w), boot, core)
}

// Parse reads kallsyms text for the kernel image core.
func Parse(r io.Reader, boot string, core sample.Image) (*Map, error) {
	m := &Map{Key: core.Key, boot: boot}
	text := Region{Image: core}
	type symbol struct {
		address     uint64
		name, owner string
	}
	var outside []symbol // code that is not the kernel proper's
	owner := ""

	lines := bufio.NewScanner(io.LimitReader(r, maxSymbolBytes))
	lines.Buffer(make([]byte, 64<<10), 64<<10)
	for lines.Scan() {
		digits, rest, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		if len(rest) < 3 || strings.IndexByte("tTwW", rest[0]) < 0 {
			continue
		}
		address, err := strconv.ParseUint(string(digits), 16, 64)
		if err != nil {
			continue
		}
		if address == 0 && text.Start == 0 {
			return nil, ErrHidden
		}
		name, module, inModule := bytes.Cut(rest[2:], []byte("\t"))
		if inModule {
			if string(module) != owner {
				owner = string(module)
			}
			s := symbol{address: address, owner: owner}
			if isGenerated(owner) {
				s.name = string(name)
			}
			outside = append(outside, s)
			continue
		}
		// The kernel's own symbols come sorted.
		text.Start, text.End = cmp.Or(text.Start, address), address
		if n := len(m.transit); n > 0 && m.transit[n-1].End <= m.transit[n-1].Start {
			m.transit[n-1].End = address
		}
		if base, _, _ := bytes.Cut(name, []byte(".")); string(base) == "do_exit" || string(base) == "load_elf_binary" {
			m.transit = append(m.transit, Region{Start: address})
		}
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("reading kernel symbols: %w", err)
	}
	if text.Start == 0 {
		return nil, ErrHidden
	}

	m.regions = []Region{text}
	slices.SortFunc(outside, func(a, b symbol) int { return cmp.Compare(a.address, b.address) })
	for i, s := range outside {
		end := s.address + maxFunction
		if i+1 < len(outside) {
			end = min(end, outside[i+1].address)
		}
		if last := &m.regions[len(m.regions)-1]; isGenerated(s.owner) {
			m.Generated(s.address, end-s.address, s.name)
		} else if last.Image.Path == s.owner && last.End == s.address {
			last.End = end
		} else {
			m.regions = append(m.regions, Region{Start: s.address, End: end, Image: sample.Image{Kind: sample.Kernel, Key: core.Key, Path: s.owner}})
		}
	}
	return m, nil
}

func isGenerated(owner string) bool {
	return owner == sample.BPFPath || strings.HasPrefix(owner, "[__builtin__")
}

func search(regions []Region, address uint64) int {
	return sort.Search(len(regions), func(i int) bool { return regions[i].End > address })
}

// Generated notes that the kernel made code called name, or with an empty name
// that it removed it.
func (m *Map) Generated(start, size uint64, name string) {
	if start+size <= start {
		return
	}
	first := search(m.generated, start)
	end := first
	for end < len(m.generated) && m.generated[end].Start < start+size {
		end++
	}
	// An earlier piece overlaps only where its size was a guess.
	if first < end && m.generated[first].Start < start {
		m.generated[first].End = start
		first++
	}
	m.generated = slices.Delete(m.generated, first, end)
	if name == "" || len(m.generated) >= maxGenerated {
		return
	}
	symbols := fmt.Sprintf("%016x t %s\t%s\n", start, name, sample.BPFPath)
	sum := sha256.Sum256([]byte(symbols))
	m.generated = slices.Insert(m.generated, first, Region{
		Start: start, End: start + size, Symbols: symbols,
		Image: sample.Image{Kind: sample.Kernel, Key: fmt.Sprintf("kernel-%s-bpf-%x", m.boot, sum[:8]), Path: sample.BPFPath},
	})
}

// Find returns the region that holds address, or nil, and whether it is the
// kernel proper, which never moves.
func (m *Map) Find(address uint64) (r *Region, core bool) {
	if text := &m.regions[0]; text.Start <= address && address < text.End {
		return text, true
	}
	for _, regions := range [...][]Region{m.generated, m.regions[1:]} {
		if i := search(regions, address); i < len(regions) && regions[i].Start <= address {
			return &regions[i], false
		}
	}
	return nil, false
}

// InTransit reports whether a call chain is inside exec or exit, where the
// thread's user registers belong to a program that is no more.
func (m *Map) InTransit(chain []uint64) bool {
	for i := range m.transit {
		r := &m.transit[i]
		for _, address := range chain {
			if r.Start < address && address <= r.End {
				return true
			}
		}
	}
	return false
}
