package unwind

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"oprof/internal/elffile"
	"oprof/internal/sample"
	"oprof/internal/testenv"
)

// TestEveryInstruction steps through whole processes and requires, at each
// instruction, exactly the callers that it saw make calls.
func TestEveryInstruction(t *testing.T) {
	for name, flags := range map[string][]string{
		"GNU ld": {"-Wl,-z,lazy"}, "gold": {"-fuse-ld=gold", "-no-pie"}, "lld": {"-fuse-ld=lld"},
		"branch tracking": {"-fcf-protection", "-Wl,-z,ibtplt"}, "static": {"-static"},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "gold" || name == "lld" {
				testenv.NeedTool(t, "ld."+name)
			}
			program := testenv.Compile(t, "gcc", "tour", append([]string{"-O2", "testdata/tour.c"}, flags...)...)
			// The dynamic linker's start is long, and the same for all.
			if marked := stepThrough(t, program, name == "GNU ld"); marked > 0 {
				t.Errorf("%d stacks are marked as switching", marked)
			}
		})
	}
}

// Derived rules are held to the same standard.
func TestEveryInstructionWithoutRules(t *testing.T) {
	for _, build := range []string{"musl-gcc -O2", "musl-gcc -Os -static", "gcc -O0 -no-pie", "clang-16 -O2"} {
		t.Run(build, func(t *testing.T) {
			words := append(strings.Fields(build), "-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "testdata/tour.c")
			stepThrough(t, testenv.Compile(t, words[0], "tour", words[1:]...), false)
		})
	}
}

// While an exception lands, a stack has its true callers or is marked.
func TestEveryInstructionOfAnException(t *testing.T) {
	for _, flag := range []string{"-fomit-frame-pointer", "-fno-omit-frame-pointer"} {
		program := testenv.Compile(t, "g++", "throw", "-O2", flag, "-Wl,-z,now", "testdata/throw.cc")
		if marked := stepThrough(t, program, false); marked == 0 {
			t.Errorf("%s: no stack is marked as switching", flag)
		}
	}
}

// tracee is a stopped process, and its Space.
type tracee struct {
	*testing.T
	pid    int
	memory *os.File
	maps   []*procfs.ProcMap
	tables map[string]*Table
}

func (p *tracee) check(err error) {
	if err != nil {
		p.Helper()
		p.Fatal(err)
	}
}

func (p *tracee) mapping(pc uint64) *procfs.ProcMap {
	holds := func(m *procfs.ProcMap) bool {
		return m.Perms.Execute && pc >= uint64(m.StartAddr) && pc < uint64(m.EndAddr)
	}
	if !slices.ContainsFunc(p.maps, holds) {
		process, err := procfs.NewProc(p.pid)
		p.check(err)
		p.maps, err = process.ProcMaps()
		p.check(err)
	}
	if i := slices.IndexFunc(p.maps, holds); i >= 0 {
		return p.maps[i]
	}
	return nil
}

func (p *tracee) Code(pc uint64) (*Table, uint64, CodeKind) {
	m := p.mapping(pc)
	if m == nil {
		return nil, 0, Unmapped
	}
	if p.tables[m.Pathname] == nil && m.Pathname == "[vdso]" {
		content := make([]byte, m.EndAddr-m.StartAddr)
		_, err := p.memory.ReadAt(content, int64(m.StartAddr))
		p.check(err)
		f, err := elffile.New(bytes.NewReader(content), int64(len(content)))
		p.check(err)
		p.tables[m.Pathname] = compile(p, f)
	} else if p.tables[m.Pathname] == nil {
		p.tables[m.Pathname] = compile(p, openELF(p, m.Pathname))
	}
	return p.tables[m.Pathname], pc - uint64(m.StartAddr) + uint64(m.Offset), Tabled
}

// advance resumes the process in some way, and reports whether it stopped again.
func (p *tracee) advance(err error) bool {
	p.check(err)
	var status syscall.WaitStatus
	_, err = syscall.Wait4(p.pid, &status, 0, nil)
	p.check(err)
	return status.Stopped()
}

// runToEntry lets the dynamic linker finish.
func (p *tracee) runToEntry() {
	const atEntry, breakpoint = 9, 0xcc
	vector, err := os.ReadFile(fmt.Sprintf("/proc/%d/auxv", p.pid))
	p.check(err)
	for binary.LittleEndian.Uint64(vector) != atEntry {
		vector = vector[16:]
	}
	entry, original := uintptr(binary.LittleEndian.Uint64(vector[8:])), make([]byte, 1)
	second := func(_ int, err error) error { return err }
	p.check(second(syscall.PtracePeekText(p.pid, entry, original)))
	p.check(second(syscall.PtracePokeText(p.pid, entry, []byte{breakpoint})))
	p.advance(syscall.PtraceCont(p.pid, 0))
	p.check(second(syscall.PtracePokeText(p.pid, entry, original)))
	var regs syscall.PtraceRegs
	p.check(syscall.PtraceGetRegs(p.pid, &regs))
	regs.Rip--
	p.check(syscall.PtraceSetRegs(p.pid, &regs))
}

// stepThrough returns the number of stacks that end, rightly, at a switch.
func stepThrough(t *testing.T, program string, fromStart bool) (marked int) {
	runtime.LockOSThread() // only the thread that started it may trace it
	defer runtime.UnlockOSThread()
	cmd := exec.Command(program)
	cmd.Env, cmd.SysProcAttr = []string{}, &syscall.SysProcAttr{Ptrace: true}
	if err := cmd.Start(); err != nil {
		testenv.Missing(t, "cannot trace a process: %v", err)
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	p := &tracee{T: t, pid: cmd.Process.Pid, tables: map[string]*Table{}}
	p.advance(nil)
	var err error
	p.memory, err = os.Open(fmt.Sprintf("/proc/%d/mem", p.pid))
	p.check(err)
	defer p.memory.Close()
	if !fromStart {
		p.runToEntry()
	}

	var (
		last, now    syscall.PtraceRegs
		callers, got []uint64 // innermost first
		slots        []uint64 // of the callers' return addresses
		steps, wrong int
		stack        = make([]byte, 32<<10)
	)
	for running := true; running; running, last = p.advance(syscall.PtraceSingleStep(p.pid)), now {
		p.check(syscall.PtraceGetRegs(p.pid, &now))
		n, _ := p.memory.ReadAt(stack, int64(now.Rsp)) // it ends early at the stack's top
		const longestInstruction = 15
		if top := binary.LittleEndian.Uint64(stack); now.Rsp == last.Rsp-8 && top-last.Rip-1 < longestInstruction && top != now.Rip {
			callers = slices.Insert(callers, 0, top-1)
			slots = slices.Insert(slots, 0, now.Rsp)
		}
		for len(slots) > 0 && slots[0] < now.Rsp {
			callers, slots = callers[1:], slots[1:]
		}
		regs := Regs{arch: &amd64, PC: now.Rip, values: [armPC]uint64{
			now.Rax, now.Rdx, now.Rcx, now.Rbx, now.Rsi, now.Rdi, now.Rbp, now.Rsp,
			now.R8, now.R9, now.R10, now.R11, now.R12, now.R13, now.R14, now.R15,
		}}
		var cut sample.Cut
		got, cut, _ = Walk(got[:0], regs, stack[:n], p, 100)
		steps++
		if cut == sample.CutSwitching && slices.Equal(got[1:], callers[:min(len(got)-1, len(callers))]) {
			marked++
		} else if cut != sample.Whole || !slices.Equal(got[1:], callers) {
			if _, offset, _ := p.Code(now.Rip); wrong < 10 {
				t.Errorf("at %s+%#x: callers %x (%v), want %x", p.mapping(now.Rip).Pathname, offset, got[1:], cut, callers)
			}
			wrong++
		}
	}
	t.Logf("%d instructions, %d wrong, %d marked", steps, wrong, marked)
	if steps < 1000 {
		t.Errorf("the process ran only %d instructions", steps)
	}
	return marked
}
