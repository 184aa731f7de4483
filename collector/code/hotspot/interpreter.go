package hotspot

import (
	"errors"
	"strings"

	"oprof/collector/bpf"
)

// The interpreter is generated at start-up, as a queue of codelets. It keeps a
// frame pointer except while it enters and leaves a method, where trusting that
// would skip callers. Those stretches are found by their instructions.

// architecture finds them in one codelet. Both functions return spans in order,
// at offsets in the codelet.
type architecture struct {
	entry func(code []byte) []bpf.Span // nil if it makes no frame
	exits func(code []byte) []bpf.Span
}

var architectures = map[string]*architecture{
	"amd64": {amd64Entry, amd64Exits},
	"arm64": {arm64Entry, arm64Exits},
}

func (l *layout) readInterpreter(m *memory, s *structs, arch *architecture) error {
	variable := s.get("AbstractInterpreter::_code")
	queue := m.u64(variable)
	l.witness = bpf.Witness{Address: variable, Value: uint32(queue)} // both are random
	l.Interpreter = m.u64(queue + s.get("StubQueue::_stub_buffer"))
	l.InterpreterSize = m.u32(queue + s.get("StubQueue::_queue_end"))
	// The queue gives back its unused end once it is complete.
	if m.u32(queue+s.get("StubQueue::_buffer_limit")) != l.InterpreterSize {
		return errStarting
	}
	senseless := errors.New("its interpreter is not as expected")
	if l.InterpreterSize >= bpf.MaxInterpreterSize {
		return senseless
	}
	code := m.bytes(l.Interpreter, int(l.InterpreterSize))
	l.spans = []bpf.Span{{}}
	var entries, exits int
	for at := m.u32(queue + s.get("StubQueue::_queue_begin")); at < l.InterpreterSize; {
		size := m.u32(l.Interpreter + at + s.get("InterpreterCodelet::_size"))
		if size < 16 || size > l.InterpreterSize-at {
			return senseless
		}
		codelet := code[at:][:size]
		description := m.text(m.u64(l.Interpreter + at + s.get("InterpreterCodelet::_description")))
		var spans []bpf.Span
		if strings.Contains(description, "method entry") {
			spans = arch.entry(codelet)
			if spans == nil {
				l.addSpans(at, size, []bpf.Span{{Kind: bpf.SpanUnknown}})
				at += size
				continue
			}
			l.SenderSP = spans[0].SP
			entries++
		}
		leaving := arch.exits(codelet)
		exits += len(leaving)
		l.addSpans(at, size, append(spans, leaving...))
		at += size
	}
	if entries == 0 || exits == 0 || len(l.spans) > bpf.MaxSpans {
		return senseless
	}
	return nil
}

// addSpans appends those of a codelet, after which there is a frame again.
func (l *layout) addSpans(at, size uint64, spans []bpf.Span) {
	for _, span := range append(spans, bpf.Span{Offset: uint32(size)}) {
		span.Offset += uint32(at)
		last := &l.spans[len(l.spans)-1]
		switch {
		case span.Offset == last.Offset:
			*last = span
		case span.Offset > last.Offset && (span.Kind != bpf.SpanFramed || last.Kind != bpf.SpanFramed):
			l.spans = append(l.spans, span)
		}
	}
}
