package hotspot

import (
	"cmp"
	"maps"
	"slices"

	"oprof/collector/code"
	"oprof/collector/machine"
	"oprof/internal/sample"
)

const (
	// maxSiteBytes bounds each of a process's two generations of sites.
	maxSiteBytes = 3 << 20
	// maxBatch bounds the keys in one request.
	maxBatch = 1024
)

// names holds the sites of one process. When it is full it begins a new
// generation, into which those that are still in use move.
type names struct {
	current, previous map[key]site
	bytes             int
	wanted            map[key]bool
}

func (n *names) lookup(k key) (site, bool) {
	s, ok := n.current[k]
	if ok {
		return s, true
	}
	s, ok = n.previous[k]
	if ok {
		n.keep(k, s)
	}
	return s, ok
}

func (n *names) keep(k key, s site) {
	if n.current == nil || n.bytes > maxSiteBytes {
		n.current, n.previous, n.bytes = map[key]site{}, n.current, 0
	}
	n.current[k] = s
	n.bytes += s.size()
}

func (n *names) want(k key) {
	if n.wanted == nil {
		n.wanted = map[key]bool{}
	}
	if len(n.wanted) < maxBatch {
		n.wanted[k] = true
	}
}

// askForSites reads what is wanted. If a request is under way it drops that
// instead, since the held samples will want again whatever they still lack.
func (k *Kind) askForSites(vm *jvm) {
	keys, l, from := slices.Collect(maps.Keys(vm.wanted)), vm.layout, vm.memory
	vm.wanted = nil
	read := func() []site { return readSites(l, newMemory(from), keys) }
	machine.Ask(k.env.Queue, &vm.request, machine.Lane{PID: vm.pid}, read, func(sites []site) {
		for i, s := range sites {
			vm.keep(keys[i], s)
		}
	})
}

// unreadLine is for code that was gone before it could be read.
var unreadLine = sample.Line{Function: "[unread Java method]"}

// addSite appends a site's frames. bci counts only for an interpreted one.
func addSite(out *code.Stack, s site, bci int32) {
	if m := s.interpreted; m != nil {
		addPosition(out, position{m.function, m.line(bci)})
	} else if len(s.positions) == 0 {
		out.AddNamed(sample.Image{Kind: sample.Java, Path: sample.JVMPath}, 0, unreadLine)
	}
	for _, p := range s.positions {
		addPosition(out, p)
	}
}

func addPosition(out *code.Stack, p position) {
	f := p.function.Value()
	line := uint16(p.line) // as in a class file
	// The first line is part of the offset, as two versions of a class may differ in nothing else.
	offset := mix(f.hash, uint64(f.firstLine))>>17<<16 | uint64(line)
	out.AddNamed(sample.Image{Kind: sample.Java, Path: cmp.Or(f.file, sample.JVMPath)}, offset,
		sample.Line{Function: f.name, File: f.file, Line: int32(line), StartLine: f.firstLine})
}
