package hotspot

import (
	"sort"
	"strings"
	"unicode"
	"unique"
)

// A frame from the BPF program is an ID and an instruction, whose top two bits give its form.
const (
	// The ID is the nmethod's offset in the code cache above its compile ID. The
	// instruction is an offset in it: of a return address, or of the next to run.
	formCaller = iota
	formInterrupted
	// The ID is a Method's address below half of its stamp. The instruction is the
	// rest of the stamp above a bytecode index.
	formInterpreted
	// The ID is the address of a stub's name, or one of those below.
	formStub

	stubInterpreter, stubCall, stubContinuation = 0, 1, 2

	formShift  = 30
	offsetMask = 1<<formShift - 1
	stampMask  = offsetMask
)

// key is a frame without what makes no difference to its site.
type key struct {
	id          uint64
	instruction uint32
}

func (k key) form() uint32 { return k.instruction >> formShift }

func (l *layout) keyOf(id uint64, instruction uint32) key {
	k := key{id, instruction}
	switch {
	case k.form() == formInterpreted:
		k.instruction &^= 0xffff
	case k.form() == formInterrupted && !l.everyInstruction:
		k.instruction &^= offsetMask
	}
	return k
}

// site is what a key stands for. It is empty if that was gone before it could be read.
type site struct {
	positions   []position // innermost first
	interpreted *method
}

type position struct {
	function unique.Handle[function]
	line     int32
}

// size estimates the bytes that keeping s takes, as if it shared no names.
func (s site) size() int {
	size := 96
	for _, p := range s.positions {
		size += 16 + len(p.function.Value().name)/2
	}
	if m := s.interpreted; m != nil {
		size += 128 + 8*len(m.lines) + len(m.function.Value().name)
	}
	return size
}

// readSites reads each key's site. A JVM frees and reuses memory meanwhile, so a
// site counts only if its code still has the sample's identity afterwards.
func readSites(l *layout, m *memory, keys []key) []site {
	r := &reader{l, m, map[uint64]*method{}}
	sites := make([]site, len(keys))
	for i, k := range keys {
		m.failed = false
		switch k.form() {
		case formStub:
			sites[i].positions = r.stub(k.id)
		case formInterpreted:
			sites[i].interpreted = r.interpreted(k)
		default:
			sites[i].positions = r.compiled(k)
		}
	}
	m.forget()
	m.left = budget
	clear(r.methods)
	for i, k := range keys {
		m.failed = false
		if k.form() == formInterpreted && r.interpreted(k) == nil || k.form() < formInterpreted && r.nmethod(k) == 0 {
			sites[i] = site{}
		}
	}
	return sites
}

func (r *reader) stub(address uint64) []position {
	if address == stubContinuation {
		return []position{{function: unique.Make(enterSpecial)}}
	}
	name := "Interpreter"
	if address != stubInterpreter {
		name = r.text(address)
	}
	if name == "" || strings.ContainsFunc(name, func(c rune) bool { return c > unicode.MaxASCII || !unicode.IsPrint(c) }) {
		return nil
	}
	f := newFunction("", name, "", "", nil)
	f.name = "[" + name + "]"
	return []position{{function: unique.Make(f)}}
}

func (r *reader) interpreted(k key) *method {
	m := r.readMethod(k.id & (1<<48 - 1))
	if m == nil || m.stamp != k.instruction&stampMask|uint32(k.id>>48) {
		return nil
	}
	return m
}

// nmethod returns the address of a key's compiled method, or 0 if it has gone.
func (r *reader) nmethod(k key) uint64 {
	blob := r.Start + k.id>>32
	block := blob - uint64(r.BlockSize)
	if r.u8(block+uint64(r.Used)) != 1 || r.u16(block+uint64(r.HeaderSize)) != uint64(r.NMethodSize) ||
		r.u32(block+uint64(r.CompileID)) != uint64(uint32(k.id)) || r.u64(blob+r.method) == 0 {
		return 0
	}
	return blob
}

// tables are the addresses of an nmethod's parts.
type tables struct{ code, pcs, pcsEnd, scopes, metadata uint64 }

func (r *reader) tables(blob uint64) tables {
	if r.version < 25 {
		return tables{
			code: r.u64(blob + r.code), pcs: blob + r.u32(blob+r.pcs), pcsEnd: blob + r.u32(blob+r.pcsEnd),
			scopes: r.u64(blob + r.scopes), metadata: blob + r.u32(blob+r.metadata),
		}
	}
	data := r.u64(blob + r.immutable)
	return tables{
		code: blob + r.u32(blob+r.code), pcs: data + r.u32(blob+r.pcs), pcsEnd: data + r.u32(blob+r.pcsEnd),
		scopes: data + r.u32(blob+r.scopes), metadata: r.u64(blob+r.metadata) + r.u32(blob+r.relocationSize),
	}
}

// compiled gives the compiled method alone, with no line, unless the JVM describes that very place.
func (r *reader) compiled(k key) []position {
	const maxInlining = 256
	blob := r.nmethod(k)
	if blob == 0 {
		return nil
	}
	outermost := r.u64(blob + r.method)
	t := r.tables(blob)
	var positions []position
	var last uint64
	for scope := r.scopeAt(t, k, blob); scope != 0; {
		s := r.stream(r.some(t.scopes+scope, 15))
		caller, index, bci := s.unsigned(), s.unsigned(), int32(s.unsigned())-1
		last = r.u64(t.metadata + 8*(uint64(index)-1))
		m := r.readMethod(last)
		if m == nil || s.short || index == 0 || len(positions) == maxInlining {
			return nil
		}
		positions, scope = append(positions, position{m.function, m.line(bci)}), uint64(caller)
	}
	m := r.readMethod(outermost)
	switch {
	case m == nil || r.failed || positions != nil && last != outermost:
		return nil
	case positions == nil:
		return []position{{function: m.function}}
	}
	return positions
}

// scopeAt returns the offset of the innermost scope, or 0. A PcDesc describes the
// call that returns to its address, or with DebugNonSafepoints all since the one before.
func (r *reader) scopeAt(t tables, k key, blob uint64) uint64 {
	const maxPcDescs = 1 << 20
	if k.form() == formInterrupted && !r.everyInstruction {
		return 0
	}
	offset := int32(blob + uint64(k.instruction&offsetMask) - t.code)
	if k.form() == formInterrupted {
		offset++
	}
	count := int(min((t.pcsEnd-t.pcs)/r.pcDescSize, maxPcDescs))
	field := func(i int, at uint64) uint64 { return r.u32(t.pcs + uint64(i)*r.pcDescSize + at) }
	i := sort.Search(count, func(i int) bool { return int32(field(i, r.pcOffset)) >= offset })
	if i == count || int32(field(i, r.pcOffset)) != offset && !r.everyInstruction {
		return 0
	}
	return field(i, r.pcScope)
}
