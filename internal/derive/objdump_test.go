package derive

import (
	"encoding/hex"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"oprof/internal/testenv"
)

// listed is a line of objdump's.
type listed struct {
	code []byte
	text string
}

func disassemble(t *testing.T, tool string, args ...string) (lines []listed) {
	t.Helper()
	seen := map[string]bool{}
	for line := range strings.Lines(testenv.Run(t, tool, append(args, "-dw", "--no-addresses", "--show-raw-insn")...)) {
		fields := strings.SplitN(strings.TrimSpace(line), "\t", 2)
		code, err := hex.DecodeString(strings.ReplaceAll(fields[0], " ", ""))
		if err == nil && len(fields) == 2 && !seen[fields[0]] {
			seen[fields[0]] = true
			lines = append(lines, listed{code, fields[1]})
		}
	}
	if len(lines) < 10_000 {
		t.Fatalf("objdump listed only %d different instructions", len(lines))
	}
	return lines
}

func (in *instruction) writes(register uint8) bool {
	return in.clobbers>>register&1 != 0 || slices.ContainsFunc(in.effects[:in.count], func(e effect) bool {
		return e.register == register && e.op != opStore && e.op != opCompareSP
	})
}

// x264 has compiled code, and assembly for every vector extension up to AVX-512.
func TestX86AgainstObjdump(t *testing.T) {
	const folder = "/usr/lib/x86_64-linux-gnu/"
	openFile(t, folder+"libx264.so.164")
	names := []string{"ax", "dx", "cx", "bx", "si", "di", "bp", "sp", "8", "9", "10", "11", "12", "13", "14", "15"}
	destination := regexp.MustCompile(`[ ,]%[re]?([a-d]x|[sd]i|[bs]p|\d+)[dw]?(?: +#.*)?$`)
	onlyReads := regexp.MustCompile(`^(notrack )?(cmp|test|bt|push|call|jmp|i?div|mul|xchg|incssp\w|imul +%\w+$)\b`)
	var in instruction
	for _, l := range disassemble(t, "objdump", folder+"libx264.so.164") {
		decodeX86(&in, l.code, 0)
		// objdump joins fwait to the instruction after it.
		if in.size != len(l.code) && l.code[0] != 0x9b {
			t.Errorf("%x (%s) has size %d", l.code, l.text, in.size)
		}
		m := destination.FindStringSubmatch(l.text)
		if m != nil && !onlyReads.MatchString(l.text) && !in.writes(uint8(slices.Index(names, m[1]))) && l.code[0] != 0x9b {
			t.Errorf("%x (%s) does not write its destination", l.code, l.text)
		}
	}
}

func TestARMAgainstObjdump(t *testing.T) {
	const folder = "/usr/aarch64-linux-gnu/lib/"
	openFile(t, folder+"libc.so.6")
	destination := regexp.MustCompile(`^(\w+)\t(?:[xw](\d+)|sp),`)
	onlyReads := regexp.MustCompile(`^(st|c?cm[pn]|tst|[ct]bn?z|ld(add|set|clr|eor)|swp)`)
	var in instruction
	for _, l := range disassemble(t, "aarch64-linux-gnu-objdump", folder+"libc.so.6") {
		slices.Reverse(l.code)
		decodeARM(&in, l.code, 0)
		m := destination.FindStringSubmatch(l.text)
		if m == nil || onlyReads.MatchString(m[1]) {
			continue
		}
		register, err := strconv.Atoi(m[2])
		if err != nil {
			register = armSP
		}
		if !in.writes(uint8(register)) {
			t.Errorf("%x (%s) does not write its destination", l.code, l.text)
		}
	}
}
