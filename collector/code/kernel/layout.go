package kernel

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"sort"
	"strings"

	"oprof/collector/code"
	"oprof/internal/kallsyms"
	"oprof/internal/sample"
)

const (
	// maxGenerated bounds the pieces of run-time code that are tracked.
	maxGenerated = 1 << 16
	// maxFunction is the size assumed for a function whose end nothing marks.
	maxFunction = 1 << 20
)

// region is a stretch of kernel code.
type region struct {
	start, end uint64
	image      sample.Image
	// symbols is the image's kallsyms text if it is run-time code that has not
	// been put in the image cache yet.
	symbols string
}

// layout is where the kernel's code lies while one set of modules is loaded:
// the kernel proper, its modules, and code made at run time such as BPF programs.
type layout struct {
	boot      string
	text      region
	modules   []region // sorted and disjoint
	generated []region // likewise
	// landmarks holds, for each context, the code that shows it.
	landmarks [code.Interrupt + 1][]region
}

// landmarkFunctions show what a CPU is doing by being in its call chain. Every
// architecture also keeps its interrupt entries in the section .irqentry.text.
var landmarkFunctions = map[string]code.Context{
	"do_exit":           code.InTransit,
	"load_elf_binary":   code.InTransit,
	"do_idle":           code.Idle,
	"cpu_startup_entry": code.Idle,
	"__do_softirq":      code.Interrupt,
	"handle_softirqs":   code.Interrupt,
	"irq_exit":          code.Interrupt,
	"irq_exit_rcu":      code.Interrupt,
	"__irq_exit_rcu":    code.Interrupt,
}

// moduleSymbol is a function that is not the kernel proper's.
type moduleSymbol struct {
	address     uint64
	name, owner string
}

// parseLayout reads kallsyms text for the kernel image core.
func parseLayout(r io.Reader, boot string, core sample.Image) (*layout, error) {
	l := &layout{boot: boot, text: region{image: core}}
	var (
		outside  []moduleSymbol
		owner    string
		open     *region // a landmark whose end is the next symbol
		irqEntry region
	)
	for s, err := range kallsyms.All(r) {
		if err != nil {
			return nil, err
		}
		if !s.IsText() {
			continue
		}
		if len(s.Module) > 0 {
			if string(s.Module) != owner {
				owner = string(s.Module)
			}
			symbol := moduleSymbol{address: s.Address, owner: owner}
			if isGenerated(owner) {
				symbol.name = string(s.Name)
			}
			outside = append(outside, symbol)
			continue
		}

		// The kernel's own symbols come sorted.
		l.text.start, l.text.end = cmp.Or(l.text.start, s.Address), s.Address
		if open != nil && s.Address > open.start {
			open.end, open = s.Address, nil
		}
		name, _, _ := bytes.Cut(s.Name, []byte(".")) // as in do_exit.cold
		switch context, ok := landmarkFunctions[string(name)]; {
		case ok && open == nil:
			l.landmarks[context] = append(l.landmarks[context], region{start: s.Address})
			open = &l.landmarks[context][len(l.landmarks[context])-1]
		case string(name) == "__irqentry_text_start":
			irqEntry.start = s.Address
		case string(name) == "__irqentry_text_end":
			irqEntry.end = s.Address
		}
	}
	if l.text.start == 0 {
		return nil, kallsyms.ErrHidden
	}
	l.landmarks[code.Interrupt] = append(l.landmarks[code.Interrupt], irqEntry)
	l.addModules(outside)
	return l, nil
}

func (l *layout) addModules(symbols []moduleSymbol) {
	slices.SortFunc(symbols, func(a, b moduleSymbol) int { return cmp.Compare(a.address, b.address) })
	for i, s := range symbols {
		end := s.address + maxFunction
		if i+1 < len(symbols) {
			end = min(end, symbols[i+1].address)
		}
		switch last := len(l.modules) - 1; {
		case isGenerated(s.owner):
			l.generate(s.address, end-s.address, s.name)
		case last >= 0 && l.modules[last].image.Path == s.owner && l.modules[last].end == s.address:
			l.modules[last].end = end
		default:
			image := sample.Image{Kind: sample.Kernel, Key: l.text.image.Key, Path: s.owner}
			l.modules = append(l.modules, region{start: s.address, end: end, image: image})
		}
	}
}

func isGenerated(owner string) bool {
	return owner == sample.BPFPath || strings.HasPrefix(owner, "[__builtin__")
}

func search(regions []region, address uint64) int {
	return sort.Search(len(regions), func(i int) bool { return regions[i].end > address })
}

// generate notes that the kernel made code called name, or with an empty name
// that it removed it.
func (l *layout) generate(start, size uint64, name string) {
	if start+size <= start {
		return
	}
	first := search(l.generated, start)
	end := first
	for end < len(l.generated) && l.generated[end].start < start+size {
		end++
	}
	// An earlier piece overlaps only where its size was a guess.
	if first < end && l.generated[first].start < start {
		l.generated[first].end = start
		first++
	}
	l.generated = slices.Delete(l.generated, first, end)
	if name == "" || len(l.generated) >= maxGenerated {
		return
	}
	symbols := fmt.Sprintf("%016x t %s\t%s\n", start, name, sample.BPFPath)
	sum := sha256.Sum256([]byte(symbols))
	l.generated = slices.Insert(l.generated, first, region{
		start: start, end: start + size, symbols: symbols,
		image: sample.Image{Kind: sample.Kernel, Key: fmt.Sprintf("kernel-%s-bpf-%x", l.boot, sum[:8]), Path: sample.BPFPath},
	})
}

// find returns the region that holds address, or nil.
func (l *layout) find(address uint64) *region {
	if l.text.start <= address && address < l.text.end {
		return &l.text
	}
	for _, regions := range [...][]region{l.generated, l.modules} {
		if i := search(regions, address); i < len(regions) && regions[i].start <= address {
			return &regions[i]
		}
	}
	return nil
}

// shows reports whether a call chain passes through a context's landmarks.
func (l *layout) shows(c code.Context, chain []uint64) bool {
	for i := range l.landmarks[c] {
		r := &l.landmarks[c][i]
		for _, address := range chain {
			// A return address may lie just past its function.
			if r.start < address && address <= r.end {
				return true
			}
		}
	}
	return false
}
