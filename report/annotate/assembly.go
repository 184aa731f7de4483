package annotate

import (
	"bufio"
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"oprof/internal/ehframe"
	"oprof/internal/elffile"
	"oprof/internal/gotable"
	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/report/internal/opreport"
)

const (
	// maxGap is the most unsampled code that one run of objdump passes through
	// to reach the next function; starting it again costs about as much.
	maxGap = 64 << 10
	// unknownTail is how much is shown after the last sample of a function
	// whose end nothing gives.
	unknownTail = 64
	// maxSymbolBytes bounds the symbol table that is read for sizes.
	maxSymbolBytes = 128 << 20
	maxLineBytes   = 1 << 20
)

// binary is the sampled functions of one image.
type binary struct {
	image     sample.Image
	total     tally
	functions []*routine // by address
}

// routine is a function's code and samples.
type routine struct {
	name       string
	start, end uint64
	total      tally
	at         map[uint64]tally
}

// binaries groups the hits, and lists the images that have no code to show.
func (a *annotator) binaries() (binaries []*binary, codeless []string) {
	routines := map[sample.ImageID]map[uint64]*routine{}
	for _, h := range a.hits {
		if h.Frame.Kind == sample.JIT || !h.Named {
			if path := a.profile.ImagePath(h.Site); path != "" && !slices.Contains(codeless, path) {
				codeless = append(codeless, path)
			}
			continue
		}
		if routines[h.Frame.Image] == nil {
			routines[h.Frame.Image] = map[uint64]*routine{}
		}
		start := min(cmp.Or(h.Entry, h.Address), h.Address)
		r := routines[h.Frame.Image][start]
		if r == nil {
			r = &routine{name: a.name(h.function()), start: start, at: map[uint64]tally{}}
			routines[h.Frame.Image][start] = r
		}
		r.end, r.total, r.at[h.Address] = max(r.end, h.Address+1), plus(r.total, h.tally), h.tally
	}
	for id, byStart := range routines {
		b := &binary{image: a.profile.Images[id]}
		for _, start := range slices.Sorted(maps.Keys(byStart)) {
			if r := byStart[start]; a.reaches(r.total) {
				b.functions, b.total = append(b.functions, r), plus(b.total, r.total)
			}
		}
		if len(b.functions) > 0 {
			binaries = append(binaries, b)
		}
	}
	slices.SortFunc(binaries, func(x, y *binary) int {
		return cmp.Or(opreport.HeavierFirst(x.total, y.total), cmp.Compare(x.image.Path, y.image.Path), cmp.Compare(x.image.Key, y.image.Key))
	})
	return binaries, codeless
}

func (a *annotator) writeAssembly(out *bufio.Writer) error {
	binaries, codeless := a.binaries()
	left := "generated and unnamed code cannot be disassembled, which leaves out samples in " + some(codeless)
	switch {
	case len(binaries) == 0 && len(codeless) > 0 && a.options.Threshold == 0:
		return errors.New(left)
	case len(binaries) == 0:
		return errors.New("no function that can be disassembled reaches --threshold")
	case len(codeless) > 0:
		a.warn(left)
	}
	l := &listing{annotator: a, out: out}
	var failures []error
	for _, b := range binaries {
		if err := l.writeBinary(b); err != nil {
			failures = append(failures, fmt.Errorf("cannot disassemble %s: %s", b.image.Path, strings.TrimPrefix(err.Error(), printable.Text(b.image.Path)+": ")))
		}
	}
	if len(failures) == len(binaries) {
		return failures[0]
	}
	for _, err := range failures {
		a.warn(err.Error())
	}
	return nil
}

// listing merges the samples into objdump's output.
type listing struct {
	*annotator
	out     *bufio.Writer
	begun   bool
	binary  *binary
	titled  bool   // the binary's title line is out
	section string // the last section heading that was printed
}

func (l *listing) writeBinary(b *binary) error {
	file, err := l.images.OpenImage(b.image)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	parsed, err := elffile.New(file, info.Size())
	if err != nil {
		return err
	}
	objdump, err := findObjdump(parsed.Machine)
	if err != nil {
		return err
	}
	findEnds(parsed, b.functions)
	l.binary, l.titled, l.section = b, false, ""
	for rest := b.functions; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].start <= rest[n-1].end+maxGap {
			n++
		}
		if err := l.disassemble(objdump, file, rest[:n]); err != nil {
			return err
		}
		rest = rest[n:]
	}
	return nil
}

// findObjdump prefers a cross objdump, since the plain one often knows only the
// machine it runs on.
func findObjdump(machine elf.Machine) (string, error) {
	prefix := map[elf.Machine]string{elf.EM_X86_64: "x86_64-linux-gnu-", elf.EM_386: "x86_64-linux-gnu-", elf.EM_AARCH64: "aarch64-linux-gnu-", elf.EM_ARM: "arm-linux-gnueabihf-"}[machine]
	if chosen := os.Getenv("OBJDUMP"); chosen != "" {
		return exec.LookPath(chosen)
	}
	for _, name := range []string{prefix + "objdump", "objdump"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("objdump is not installed: install binutils, or name one in OBJDUMP")
}

// findEnds extends each function from its last sample to its end, as the symbol
// table, the unwind data or Go's own table gives it.
func findEnds(f *elffile.File, functions []*routine) {
	ends := map[uint64]uint64{}
	ranges, _ := ehframe.Ranges(f) // without them the listing is only shorter
	for _, r := range ranges {
		ends[r.Start] = r.End
	}
	for _, s := range functionSymbols(f) {
		ends[s.Value] = s.Value + s.Size
	}
	if table, _ := gotable.Open(f); table != nil {
		for _, r := range functions {
			if function, ok := table.Find(r.start); ok && ends[r.start] == 0 {
				ends[function.Entry] = function.End
			}
		}
	}
	for i, r := range functions {
		if end := ends[r.start]; end >= r.end {
			r.end = end
		} else {
			r.end += unknownTail
		}
		if i+1 < len(functions) {
			r.end = min(r.end, functions[i+1].start)
		}
	}
}

func functionSymbols(f *elffile.File) []elf.Symbol {
	var ignored error
	defer elffile.Recover(&ignored)
	table := f.SectionByType(elf.SHT_SYMTAB)
	if table == nil || table.Size > maxSymbolBytes || f.Sections[table.Link].Size > maxSymbolBytes {
		return nil
	}
	symbols, _ := f.Symbols()
	return slices.DeleteFunc(symbols, func(s elf.Symbol) bool { return elf.ST_TYPE(s.Info) != elf.STT_FUNC || s.Size == 0 })
}

// disassemble runs objdump once over neighbouring functions. It reads the open
// file, so that the path cannot be swapped after the bytes were verified.
func (l *listing) disassemble(objdump string, file *os.File, functions []*routine) error {
	args := []string{"-d", "--no-show-raw-insn",
		fmt.Sprintf("--start-address=%#x", functions[0].start), fmt.Sprintf("--stop-address=%#x", functions[len(functions)-1].end)}
	if !strings.EqualFold(l.options.Demangle, "none") {
		args = append(args, "--demangle")
	}
	if l.options.Source {
		args = append(args, "--source")
		for _, dir := range l.options.SearchDirs {
			args = append(args, "--include="+dir)
		}
	}
	for _, params := range l.options.ObjdumpArgs {
		args = append(args, strings.Fields(params)...)
	}
	cmd := exec.Command(objdump, append(args, passedFile)...)
	cmd.ExtraFiles, cmd.Env = []*os.File{file}, append(os.Environ(), "LC_ALL=C")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	readErr := l.copy(stdout, functions)
	stdout.Close()
	if err := cmd.Wait(); err != nil && readErr == nil {
		reason, _, _ := strings.Cut(strings.TrimSpace(stderr.String()), "\n")
		return fmt.Errorf("%s (%w)", reason, err)
	}
	return readErr
}

const passedFile = "/proc/self/fd/3"

// copy prints the instructions that lie in the functions, each behind the source
// lines and headings that objdump put before it.
func (l *listing) copy(objdump io.Reader, functions []*routine) error {
	var format, section string
	var before []string
	var current *routine
	lines := bufio.NewScanner(objdump)
	lines.Buffer(nil, maxLineBytes)
	for lines.Scan() {
		line := lines.Text()
		address, isInstruction := instructionAddress(line)
		if !isInstruction {
			switch {
			case strings.HasPrefix(line, passedFile):
				format = strings.TrimPrefix(line, passedFile)
			case strings.HasPrefix(line, "Disassembly of section"):
				section = line
			case isSymbolLine(line):
				before = before[:0]
			case line != "":
				before = append(before, line)
			}
			continue
		}
		for len(functions) > 0 && address >= functions[0].end {
			functions = functions[1:]
		}
		if len(functions) > 0 && address >= functions[0].start {
			if current != functions[0] {
				current = functions[0]
				l.writeTitles(format, section, current)
			}
			for _, text := range before {
				l.writeLine(l.out, nil, text)
			}
			l.writeLine(l.out, current.at[address], line)
		}
		before = before[:0]
	}
	return lines.Err()
}

func (l *listing) writeTitles(format, section string, r *routine) {
	if !l.begun {
		l.begun = true
		l.writeHeading(l.out, "Output annotated assembly listing with samples")
	}
	titles := []string{""}
	if !l.titled {
		l.titled = true
		titles = append(titles, l.binary.image.Path+format, "", "")
	}
	if section != l.section {
		l.section = section
		titles = append(titles, section, "")
	}
	for _, title := range titles {
		l.writeLine(l.out, nil, title)
	}
	fmt.Fprintf(l.out, "%016x <%s>:%s\n", r.start, r.name, l.totalComment(r.name, r.total))
}

// instructionAddress reads a line such as "    1139:\tpush   %rbp".
func instructionAddress(line string) (uint64, bool) {
	field, _, ok := strings.Cut(line, ":\t")
	address, err := strconv.ParseUint(strings.TrimLeft(field, " "), 16, 64)
	return address, ok && err == nil
}

// isSymbolLine recognises "0000000000001139 <leaf>:".
func isSymbolLine(line string) bool {
	field, _, ok := strings.Cut(line, " <")
	_, err := strconv.ParseUint(field, 16, 64)
	return ok && err == nil && strings.HasSuffix(line, ">:")
}
