package perfdata

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"oprof/collector/perf"
	"oprof/internal/elffile"
	"oprof/internal/kallsyms"
	"oprof/internal/safefile"
	"oprof/internal/sample"
)

// kernelName begins the name of the kernel's mapping. The rest is the symbol whose
// address is the mapping's offset.
const kernelName = "[kernel.kallsyms]"

// kernelFinder makes the recorded boot's kallsyms from that of any boot of the same kernel.
type kernelFinder struct {
	machine *recordedMachine
	image   sample.Image
	text    mapping           // the kernel proper
	modules map[string]uint64 // their starts, by name as kallsyms spells it

	sought    bool
	symbols   []byte // nil if they were not found
	running   bool   // they are the running kernel's
	generated map[uint64]string
}

func newKernelFinder(m *recordedMachine) *kernelFinder {
	k := &kernelFinder{machine: m, modules: map[string]uint64{}, generated: map[uint64]string{}}
	for _, mapped := range m.kernelMaps {
		if strings.HasPrefix(mapped.Path, kernelName) {
			k.text = mapped
			continue
		}
		name, _, _ := strings.Cut(strings.Trim(path.Base(mapped.Path), "[]"), ".ko")
		k.modules["["+strings.ReplaceAll(name, "-", "_")+"]"] = mapped.Start
	}
	k.image = sample.Image{Kind: sample.Kernel, Key: "kernel-" + m.facts.BootID, Path: sample.KernelPath, BuildID: k.text.buildID}
	if ids := m.buildIDs[kernelName]; len(ids) == 1 && ids[0] != "" {
		k.image.BuildID = ids[0]
	}
	return k
}

// announce notes the code that the kernel generates before its symbols are first needed.
func (k *kernelFinder) announce(s perf.Ksymbol) {
	if s.Removed {
		delete(k.generated, s.Start)
	} else if !k.sought {
		k.generated[s.Start] = strings.Join(strings.Fields(s.Name), "_")
	}
}

func (k *kernelFinder) open() (io.ReadCloser, error) {
	k.seek()
	if k.symbols == nil {
		return nil, errNotRecorded
	}
	return io.NopCloser(bytes.NewReader(k.symbols)), nil
}

// isRunning reports whether the recorded kernel is the one that runs here.
func (k *kernelFinder) isRunning() bool {
	if k.image.BuildID != "" {
		notes, _ := os.ReadFile("/sys/kernel/notes") // without it, nothing is known
		return elffile.NotedBuildID(notes, binary.NativeEndian) == k.image.BuildID
	}
	if host := k.machine.host; host.Kernel != "" {
		var uts unix.Utsname
		return unix.Uname(&uts) == nil && host.Kernel == unix.ByteSliceToString(uts.Release[:]) && k.machine.mayBeHere
	}
	k.seek()
	return k.running
}

func (k *kernelFinder) seek() {
	if k.sought {
		return
	}
	k.sought = true
	if k.text.Offset == 0 { // perf could not see the kernel's addresses
		return
	}
	if k.image.BuildID != "" {
		k.symbols = k.byBuildID()
	} else if k.machine.host.Kernel == "" || k.isRunning() {
		k.symbols = k.ofThisBoot()
		k.running = k.symbols != nil
	}
	if k.symbols == nil {
		return
	}
	for address, name := range k.generated {
		k.symbols = fmt.Appendf(k.symbols, "%016x t %s\t%s\n", address, cmp.Or(name, "bpf_prog"), sample.BPFPath)
	}
	k.machine.cache.bytes[k.image.Key] = k.symbols
}

func readKallsyms(path string) []byte {
	const limit = 256 << 20
	text, _ := safefile.ReadFile(path, limit) // then the next place is tried
	return text
}

// ofThisBoot returns the running kernel's symbols, if that lies exactly where the
// recorded one did. Without a build ID, nothing less shows it to be the same.
func (k *kernelFinder) ofThisBoot() []byte {
	text, end := readKallsyms(kallsyms.Path), k.text.Start+k.text.Size
	sameEnd := end == addressOf(text, "_etext") || end == addressOf(text, "_edata")
	if addressOf(text, k.reference()) != k.text.Offset || !sameEnd && k.machine.host.Kernel == "" {
		return nil
	}
	return k.relocate(text)
}

func (k *kernelFinder) byBuildID() []byte {
	id, files := k.image.BuildID, k.machine.files
	paths := files.inCaches(id, "kallsyms")
	if k.isRunning() {
		paths = append(paths, kallsyms.Path)
	}
	var fullest []byte // a copy from another boot may lack the modules
	for _, path := range paths {
		if fullest != nil && len(k.modules) == 0 {
			break
		}
		if symbols := k.relocate(readKallsyms(path)); len(symbols) > len(fullest) {
			fullest = symbols
		}
	}
	if fullest != nil {
		return fullest
	}
	debugFile := filepath.Join("/usr/lib/debug/.build-id", id[:2], id[2:]+".debug")
	for _, path := range slices.Concat([]string{k.machine.cfg.Vmlinux, debugFile}, files.inCaches(id, "elf")) {
		if symbols := k.relocate(symbolsOf(path, id)); symbols != nil {
			return symbols
		}
	}
	return k.relocate(symbolsOf(files.fetch(id, "debuginfo"), id))
}

func (k *kernelFinder) reference() string { return strings.TrimPrefix(k.text.Path, kernelName) }

// addressOf returns the address of one of the kernel's own symbols in kallsyms text, or 0.
func addressOf(text []byte, name string) uint64 {
	at := bytes.Index(text, []byte(" "+name+"\n"))
	if at < 0 {
		return 0
	}
	digits, _, _ := bytes.Cut(text[bytes.LastIndexByte(text[:at], '\n')+1:at], []byte(" "))
	address, _ := strconv.ParseUint(string(digits), 16, 64)
	return address
}

// relocate returns the functions in kallsyms text at the recorded boot's addresses,
// or nil. It keeps the modules that lay in the same place in both boots.
func (k *kernelFinder) relocate(text []byte) []byte {
	reference := addressOf(text, k.reference())
	if reference == 0 {
		return nil
	}
	// The kernel's own symbols come first, and only the others have a tab.
	split := len(text)
	if tab := bytes.IndexByte(text, '\t'); tab >= 0 {
		split = bytes.LastIndexByte(text[:tab], '\n') + 1
	}
	own := text[:split:split]
	if slide := k.text.Offset - reference; slide != 0 {
		own = nil
		for s, err := range kallsyms.All(bytes.NewReader(text[:split])) {
			if err == nil && s.IsText() {
				own = fmt.Appendf(own, "%016x %c %s\n", s.Address+slide, s.Type, s.Name)
			}
		}
	}
	return append(own, k.unmovedModules(text[split:])...)
}

func (k *kernelFinder) unmovedModules(text []byte) (kept []byte) {
	const padding = 64 // before a module's first function
	lines, first := map[string][]byte{}, map[string]uint64{}
	for s, err := range kallsyms.All(bytes.NewReader(text)) {
		if module := string(s.Module); err == nil && s.IsText() && k.modules[module] != 0 {
			lines[module] = fmt.Appendf(lines[module], "%016x %c %s\t%s\n", s.Address, s.Type, s.Name, module)
			first[module] = min(cmp.Or(first[module], s.Address), s.Address)
		}
	}
	for module, address := range first {
		if address-k.modules[module] <= padding {
			kept = append(kept, lines[module]...)
		}
	}
	return kept
}

// symbolsOf returns the functions of the vmlinux at a path as kallsyms text, if it has a build ID.
func symbolsOf(path, buildID string) (text []byte) {
	file, err := statFile(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	vmlinux, err := elffile.New(file, file.info.Size())
	if err != nil || vmlinux.BuildID() != buildID {
		return nil
	}
	symbols, _ := vmlinux.Symbols() // none if it is stripped
	slices.SortStableFunc(symbols, func(a, b elf.Symbol) int { return cmp.Compare(a.Value, b.Value) })
	for _, s := range symbols {
		inCode := int(s.Section) < len(vmlinux.Sections) && vmlinux.Sections[s.Section].Flags&elf.SHF_EXECINSTR != 0
		if !inCode || s.Name == "" || s.Name[0] == '$' { // Arm's mapping symbols
			continue
		}
		kind := 'T'
		if elf.ST_BIND(s.Info) == elf.STB_LOCAL {
			kind = 't'
		}
		text = fmt.Appendf(text, "%016x %c %s\n", s.Value, kind, s.Name)
	}
	return text
}
