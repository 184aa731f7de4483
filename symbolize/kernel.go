package symbolize

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"oprof/internal/kallsyms"
	"oprof/internal/sample"
	"oprof/symbolize/internal/symtab"
)

var errKernelHidden = errors.New("the kernel's symbols were hidden or not yet read when it was sampled; " +
	"if hidden, set kernel.kptr_restrict to 1 or 0, as 'oprof doctor' advises")

// nameKernel names frames from the sampled boot's kallsyms, and then adds
// lines to those of the kernel proper if its vmlinux can be found.
func (l *lookup) nameKernel(frames []*frame) error {
	if l.image.Path == sample.GuestPath {
		return nil // it stands for all of a guest's code, and has no symbols to miss
	}
	if l.image.Key == "" {
		// Where the symbols were not known, the addresses were not stored either.
		if frames[0].offset != 0 {
			return errors.New("some addresses were in no module or generated code that the kernel listed")
		}
		return errKernelHidden
	}
	failure := l.nameKallsyms(below(sample.HasSymbol, frames))
	if l.image.Path != sample.KernelPath || l.SymbolsOnly && l.Vmlinux == "" {
		return failure
	}
	vmlinux, err := l.findVmlinux()
	if vmlinux != nil {
		err = l.addVmlinux(vmlinux, frames)
	}
	return cmp.Or(failure, err)
}

func (l *lookup) nameKallsyms(frames []*frame) error {
	if len(frames) == 0 {
		return nil
	}
	for _, fr := range frames {
		fr.Address = fr.offset
	}
	text, err := l.cached()
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("the image cache has no copy of the sampled boot's symbols; " +
			"raise --image-cache-size if it is full")
	} else if err != nil {
		return err
	}
	defer text.Close()
	symbols, err := symtab.Kallsyms(addressesOf(frames), text, func(module []byte) bool {
		if l.image.Path == sample.KernelPath {
			// ftrace's and kprobes' trampolines count as the kernel's own.
			return len(module) == 0 || bytes.HasPrefix(module, []byte("[__builtin__"))
		}
		return l.image.Path == sample.BPFPath || l.image.Path == string(module)
	})
	if errors.Is(err, kallsyms.ErrHidden) {
		return errKernelHidden
	} else if err != nil {
		return fmt.Errorf("the copy of the kernel's symbols: %w", err)
	}
	for i, s := range symbols {
		l.names.set(frames[i], s)
	}
	return nil
}

// findVmlinux returns the kernel's ELF file, or nil. Where the sampled kernel
// had no build ID, addVmlinux is what checks it.
func (l *lookup) findVmlinux() (*opened, error) {
	id := l.image.BuildID
	check := func(o *opened) error {
		if !hasSymbols(o.File) {
			return errors.New("has no symbol table, and was ignored")
		}
		if id != "" && o.BuildID() != id {
			return fmt.Errorf("is not the kernel that was sampled, whose build ID is %s, and was ignored", id)
		}
		return nil
	}
	if l.Vmlinux == "" {
		return l.first(append(l.at(l.buildIDPaths(id)...), l.remote(id, "debuginfo")...), check)
	}
	found, err := l.first(l.at(l.Vmlinux), check)
	if found == nil {
		err = cmp.Or(err, fmt.Errorf("%s does not exist", l.Vmlinux))
		return nil, fmt.Errorf("--vmlinux takes the uncompressed kernel with its debug data: %w", err)
	}
	return found, nil
}

// addVmlinux moves frames to the addresses that the linker gave them, and adds their lines.
func (l *lookup) addVmlinux(vmlinux *opened, frames []*frame) error {
	frames = filter(frames, func(fr *frame) bool { return fr.Quality() != sample.Unnamed })
	if len(frames) == 0 {
		return nil
	}
	slide, err := l.slide(vmlinux, frames)
	if err != nil {
		return fmt.Errorf("%s %w", vmlinux.file.Name(), err)
	}
	for _, fr := range frames {
		fr.unslide(slide)
	}
	if l.SymbolsOnly || !hasDWARF(vmlinux.File) {
		return nil
	}
	return l.addSource(vmlinux, frames)
}

// sampledEntry returns where a kernel frame's function began in the sampled
// boot, whichever scale its name is on.
func (f *frame) sampledEntry() uint64 { return f.offset - (f.Address - f.Entry) }

// slide returns how far KASLR moved the kernel from where it was linked. It is
// taken from the names that frames already have, so it outlasts the kallsyms text.
func (l *lookup) slide(vmlinux *opened, frames []*frame) (uint64, error) {
	entries := map[string][]uint64{}
	sampled := 0
	for _, fr := range frames {
		outer := fr.Lines[len(fr.Lines)-1]
		if name := cmp.Or(outer.SystemName, outer.Function); !slices.Contains(entries[name], fr.sampledEntry()) {
			entries[name] = append(entries[name], fr.sampledEntry())
			sampled++
		}
	}
	symbols, err := symtab.Functions(vmlinux.File)
	if err != nil {
		return 0, fmt.Errorf("is malformed: %w", err)
	}
	// Static functions may share a name, so each match is only a vote.
	votes := map[uint64]int{}
	for s := range symbols {
		for _, entry := range entries[string(s.Name)] {
			const pageSize = 4 << 10
			if (entry-s.Start)%pageSize == 0 {
				votes[entry-s.Start]++
			}
		}
	}
	var best uint64
	most, tied := 0, false
	for slide, n := range votes {
		if n >= most {
			best, most, tied = slide, n, n == most
		}
	}
	// Without a build ID, the layout is the only evidence.
	if most == 0 || tied || l.image.BuildID == "" && most < sampled {
		return 0, errors.New("does not have the sampled kernel's layout, and was ignored")
	}
	return best, nil
}

// alignKernel puts all names on the linker's scale if any is, as when only
// some were stored with a vmlinux at hand. A function then has one Entry.
func alignKernel(frames []frame) {
	i := slices.IndexFunc(frames, func(fr frame) bool { return len(fr.Lines) > 0 && fr.Address != fr.offset })
	if i < 0 {
		return
	}
	slide := frames[i].offset - frames[i].Address
	for i := range frames {
		if frames[i].Quality() != sample.Unnamed {
			frames[i].unslide(slide)
		}
	}
}

func (f *frame) unslide(slide uint64) { f.Address, f.Entry = f.offset-slide, f.sampledEntry()-slide }
