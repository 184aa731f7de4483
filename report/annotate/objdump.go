package annotate

import (
	"bufio"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"oprof/internal/sample"
)

const (
	maxLineBytes = 1 << 20
	// passedFile is how objdump reads the open file, so that the path cannot be
	// swapped after the bytes were verified.
	passedFile = "/proc/self/fd/3"
	// sourceContext is how many earlier lines come with a line of source, as in objdump -S.
	sourceContext = 5
)

// disassembler merges the samples into objdump's output.
type disassembler struct {
	*Annotation
	Disassembly
	visit func(*Listing)
	files map[string]*shownSource
}

// shownSource is a source file in a disassembly.
type shownSource struct {
	lines    []string // nil if it cannot be shown
	furthest int      // the highest line number shown so far
}

// findObjdump prefers a cross objdump, since the plain one often knows only the
// machine it runs on.
func findObjdump(machine elf.Machine) (string, error) {
	if chosen := os.Getenv("OBJDUMP"); chosen != "" {
		return exec.LookPath(chosen)
	}
	prefixes := map[elf.Machine]string{
		elf.EM_X86_64:  "x86_64-linux-gnu-",
		elf.EM_386:     "x86_64-linux-gnu-",
		elf.EM_AARCH64: "aarch64-linux-gnu-",
		elf.EM_ARM:     "arm-linux-gnueabihf-",
	}
	for _, name := range []string{prefixes[machine] + "objdump", "objdump"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("objdump is not installed: install binutils, or name one in OBJDUMP")
}

// run runs objdump once over neighbouring functions.
func (d *disassembler) run(objdump string, file *os.File, image *sample.Image, functions []*codeRange) error {
	args := []string{
		"-d", "--no-show-raw-insn",
		fmt.Sprintf("--start-address=%#x", functions[0].start),
		fmt.Sprintf("--stop-address=%#x", functions[len(functions)-1].end),
	}
	if !d.options.Mangled {
		args = append(args, "--demangle")
	}
	if d.Source {
		// Not --source, with which objdump would read any file that the binary names.
		args = append(args, "--line-numbers")
	}
	for _, params := range d.ObjdumpArgs {
		args = append(args, strings.Fields(params)...)
	}
	cmd := exec.Command(objdump, append(args, passedFile)...)
	cmd.ExtraFiles = []*os.File{file}
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	readErr := d.read(stdout, image, functions)
	stdout.Close()
	if err := cmd.Wait(); err != nil && readErr == nil {
		reason, _, _ := strings.Cut(strings.TrimSpace(stderr.String()), "\n")
		return fmt.Errorf("%s (%w)", reason, err)
	}
	return readErr
}

// read keeps the instructions that lie in the functions, each with the remarks
// that objdump put before it.
func (d *disassembler) read(objdump io.Reader, image *sample.Image, functions []*codeRange) error {
	var format, section string
	var remarks []string
	var current *Listing
	lines := bufio.NewScanner(objdump)
	lines.Buffer(nil, maxLineBytes)
	for lines.Scan() {
		line := lines.Text()
		address, isInstruction := instructionAddress(line)
		if !isInstruction {
			switch {
			case strings.HasPrefix(line, passedFile):
				_, format, _ = strings.Cut(line, "file format ")
			case strings.HasPrefix(line, "Disassembly of section "):
				section = strings.TrimSuffix(strings.TrimPrefix(line, "Disassembly of section "), ":")
			case isSymbolLine(line):
				remarks = remarks[:0]
			case line != "":
				remarks = append(remarks, line)
			}
			continue
		}
		for len(functions) > 0 && address >= functions[0].end {
			functions = functions[1:]
		}
		if len(functions) > 0 && address >= functions[0].start {
			f := functions[0]
			if current != nil && current.Address != f.start {
				d.visit(current)
				current = nil
			}
			if current == nil {
				current = &Listing{Function: f.Function, Image: image, Format: format, Section: section, Address: f.start}
			}
			for _, remark := range remarks {
				for _, text := range d.expand(remark) {
					current.Lines = append(current.Lines, Line{Text: text})
				}
			}
			current.Lines = append(current.Lines, Line{Text: line, Values: f.at[address]})
		}
		remarks = remarks[:0]
	}
	if current != nil {
		d.visit(current)
	}
	return lines.Err()
}

// expand replaces the remarks of --line-numbers, "function():" and "FILE:LINE",
// by the source. Others stay as they are.
func (d *disassembler) expand(remark string) []string {
	if !d.Source {
		return []string{remark}
	}
	if strings.HasSuffix(remark, ":") {
		return nil
	}
	position, _, _ := strings.Cut(remark, " (discriminator ")
	colon := strings.LastIndexByte(position, ':')
	number, err := strconv.Atoi(position[colon+1:])
	if colon < 0 || err != nil {
		return []string{remark}
	}
	file := d.source(filepath.Clean(strings.TrimPrefix(position[:colon], "; "))) // LLVM's objdump adds that
	if number < 1 || number > len(file.lines) {
		return nil
	}
	first := min(number, max(file.furthest+1, number-sourceContext))
	file.furthest = max(file.furthest, number)
	return file.lines[first-1 : number]
}

func (d *disassembler) source(path string) *shownSource {
	file := d.files[path]
	if file != nil {
		return file
	}
	file = new(shownSource)
	d.files[path] = file
	text, _, err := d.readSource(path)
	if err == nil {
		file.lines = SplitLines(text)
	} else if !errors.Is(err, fs.ErrNotExist) {
		d.warnOfSource(err)
	}
	return file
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
