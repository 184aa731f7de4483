package hotspot

import "math"

// enterSpecial is the native method that runs a continuation.
var enterSpecial = newFunction("jdk/internal/vm/Continuation", "enterSpecial", "(Ljdk/internal/vm/Continuation;ZZ)V",
	"Continuation.java", nil)

// readContinuations finds the Java fields that lead to a virtual thread's frames on the
// heap. Without them such stacks are cut, and all else works: hence a reader of its own.
// It reports whether the JVM has loaded its first classes.
func (l *layout) readContinuations(m *memory, all *structs) (loaded bool) {
	s, r := &structs{values: all.values}, &reader{layout: l, memory: newMemory(m.from)}
	continuation := r.fieldOffsets(s, r.vmClass(s, "jdk/internal/vm/Continuation"))
	class := r.vmClass(s, "jdk/internal/vm/StackChunk")
	chunk, size := r.fieldOffsets(s, class), r.u32(class+s.get("Klass::_layout_helper"))&^7
	l.OopBase = r.u64(s.get("CompressedOops::_base", "CompressedOops::_narrow_oop._base"))
	l.OopShift = uint8(r.u32(s.get("CompressedOops::_shift", "CompressedOops::_narrow_oop._shift")))
	l.ChunkParent, l.ChunkSP, l.ChunkBottom, l.ChunkStack = chunk["parent"], chunk["sp"], chunk["bottom"], uint8(size)
	if !r.failed && s.missing == "" && size <= math.MaxUint8 && min(l.ChunkParent, l.ChunkSP, l.ChunkBottom) != 0 {
		l.Tail = continuation["tail"]
	}
	return class != 0 || s.missing != ""
}

// vmClass returns one of the classes that the JVM loads first, or 0.
func (r *reader) vmClass(s *structs, name string) uint64 {
	const maxClasses = 256
	first := s.get("vmClasses::_klasses[static_cast<int>(vmClassID::Object_klass_knum)]")
	for i := range uint64(maxClasses) {
		if class := r.u64(first + 8*i); class != 0 && r.symbol(r.u64(class+uint64(r.ClassName))) == name {
			return class
		}
	}
	return 0
}

// fieldOffsets decodes a class's FieldInfoStream. It leaves out offsets that need more than a byte.
func (r *reader) fieldOffsets(s *structs, class uint64) map[string]uint8 {
	const maxStream, lengthSize = 4096, 4
	const initialized, generic, contended = 1 << 0, 1 << 2, 1 << 4 // each adds a number
	array, pool := r.u64(class+s.get("InstanceKlass::_fieldinfo_stream")), r.u64(class+s.get("InstanceKlass::_constants"))
	in := r.stream(r.bytes(array+lengthSize, int(min(r.u32(array), maxStream))))
	declared, _ := in.unsigned(), in.unsigned() // the injected ones come last
	offsets := map[string]uint8{}
	for i := uint32(0); i < declared && !in.short; i++ {
		name, _, offset, _, flags := in.unsigned(), in.unsigned(), in.unsigned(), in.unsigned(), in.unsigned()
		for _, optional := range []uint32{initialized, generic, contended} {
			if flags&optional != 0 {
				in.unsigned()
			}
		}
		if offset <= math.MaxUint8 {
			offsets[r.symbol(r.u64(pool+uint64(r.PoolSize)+8*uint64(name)))] = uint8(offset)
		}
	}
	return offsets
}
