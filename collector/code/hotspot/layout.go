package hotspot

import (
	"errors"
	"fmt"
	"slices"

	"oprof/collector/bpf"
)

// versions are those whose frames have been checked. The JVM's tables give
// offsets, but not what its code does with the stack.
var versions = []uint64{11, 17, 21, 25}

// layout is all that is known of one JVM. It does not change once it has been read.
type layout struct {
	bpf.JVM
	spans   []bpf.Span
	witness bpf.Witness
	version uint64
	// everyInstruction says that compiled code is described between safepoints too.
	everyInstruction bool

	// Offsets in an nmethod. From 25 on its tables lie outside it.
	method, code, pcs, pcsEnd, scopes, metadata, immutable, relocationSize uint64
	// PcDesc's size, and offsets in it.
	pcDescSize, pcOffset, pcScope uint64
	// Offsets in ConstMethod, and that of the source file's index: in InstanceKlass
	// in 11, and later in ConstantPool.
	flags, signature, sourceFile uint64
}

var (
	errStarting   = errors.New("it has not finished starting")
	errUnreadable = errors.New("its memory cannot be read") // mostly because it has exited
)

// readLayout also reports whether compiled code keeps frame pointers, which it
// can for a version that is not known.
func readLayout(m *memory, s *structs, arch *architecture) (l *layout, framePointers bool, err error) {
	switch {
	case m.failed:
		return nil, false, errUnreadable
	case len(s.values) == 0 || s.has("AbstractInterpreter::_code") && m.u64(s.get("AbstractInterpreter::_code")) == 0:
		return nil, false, errStarting
	}
	on := s.flags(m, "PreserveFramePointer", "DebugNonSafepoints", "UseG1GC", "UseZGC", "UseShenandoahGC",
		"UseCompressedOops")
	l = &layout{version: m.u32(s.get("Abstract_VM_Version::_vm_major_version")), everyInstruction: on["DebugNonSafepoints"]}
	framePointers = on["PreserveFramePointer"]
	if arch == nil {
		return nil, framePointers, errors.New("oprof reads them only on x86-64 and arm64")
	}
	if !slices.Contains(versions, l.version) {
		return nil, framePointers, fmt.Errorf("it is version %d, and oprof reads HotSpot 11, 17, 21 and 25", l.version)
	}
	switch {
	case on["UseZGC"] || on["UseShenandoahGC"]:
		l.Barriers = bpf.BarriersAny
	case on["UseG1GC"] && l.version >= 25:
		l.Barriers = bpf.BarriersPassThread
	}
	l.takeBlobOffsets(s)
	l.takeMethodOffsets(s)
	err = errors.Join(l.readCodeCache(m, s), l.readInterpreter(m, s, arch))
	l.NarrowOops = on["UseCompressedOops"]
	// ZGC and Shenandoah move a virtual thread's frames at any time.
	if err == nil && l.version >= 21 && l.Barriers != bpf.BarriersAny && !l.readContinuations(m, s) {
		err = errStarting
	}
	switch {
	case s.missing != "":
		err = fmt.Errorf("its tables lack %s", s.missing)
	case err == nil && (m.failed || l.pcDescSize == 0):
		err = errors.New("its tables make no sense")
	}
	if err != nil {
		return nil, framePointers, err
	}
	return l, framePointers, nil
}

func (l *layout) takeBlobOffsets(s *structs) {
	l.BlockSize, l.NMethodSize = uint16(s.get("HeapBlock")), uint16(s.get("nmethod"))
	l.Used = uint16(s.get("HeapBlock::Header::_used"))
	inBlock := func(names ...string) uint16 { return l.BlockSize + uint16(s.get(names...)) }
	l.BlobSize, l.HeaderSize = inBlock("CodeBlob::_size"), inBlock("CodeBlob::_header_size")
	l.FrameSize, l.BlobName = inBlock("CodeBlob::_frame_size"), inBlock("CodeBlob::_name")
	l.CompileID, l.OrigPC = inBlock("nmethod::_compile_id"), inBlock("nmethod::_orig_pc_offset")
	l.Stubs = inBlock("nmethod::_stub_offset")
	l.Deopt = inBlock("CompiledMethod::_deopt_handler_begin", "nmethod::_deopt_handler_offset")
	l.DeoptMH = inBlock("CompiledMethod::_deopt_mh_handler_begin", "nmethod::_deopt_mh_handler_offset")

	l.method, l.pcs = s.get("CompiledMethod::_method", "nmethod::_method"), s.get("nmethod::_scopes_pcs_offset")
	l.RelativeHandlers = l.version >= 25
	if l.version >= 25 {
		l.code, l.immutable = s.get("CodeBlob::_code_offset"), s.get("nmethod::_immutable_data")
		l.scopes = s.get("nmethod::_scopes_data_offset")
		l.pcsEnd = l.scopes
		l.metadata, l.relocationSize = s.get("CodeBlob::_mutable_data"), s.get("CodeBlob::_relocation_size")
	} else {
		l.code, l.scopes = s.get("CodeBlob::_code_begin"), s.get("CompiledMethod::_scopes_data_begin")
		l.pcsEnd, l.metadata = s.get("nmethod::_dependencies_offset"), s.get("nmethod::_metadata_offset")
	}
	l.pcDescSize, l.pcOffset, l.pcScope = s.get("PcDesc"), s.get("PcDesc::_pc_offset"), s.get("PcDesc::_scope_decode_offset")
}

func (l *layout) takeMethodOffsets(s *structs) {
	small := func(name string) uint8 { return uint8(s.get(name)) }
	l.ConstMethod, l.ConstMethodSize = small("Method::_constMethod"), small("ConstMethod")
	l.Constants, l.TotalSize = small("ConstMethod::_constants"), small("ConstMethod::_constMethod_size")
	l.CodeSize, l.NameIndex = small("ConstMethod::_code_size"), small("ConstMethod::_name_index")
	l.PoolSize, l.PoolHolder, l.ClassName = small("ConstantPool"), small("ConstantPool::_pool_holder"), small("Klass::_name")
	l.SymbolLength, l.SymbolBody = small("Symbol::_length"), small("Symbol::_body")
	// From 17 on the count of references is the low half of _hash_and_refcount.
	l.SymbolMask = ^(uint64(0xffff) << (8 * s.get("Symbol::_refcount", "Symbol::_hash_and_refcount")))
	l.flags, l.signature = s.get("ConstMethod::_flags", "ConstMethod::_flags._flags"), s.get("ConstMethod::_signature_index")
	l.sourceFile = s.get("ConstantPool::_source_file_name_index", "InstanceKlass::_source_file_name_index")
}

func (l *layout) readCodeCache(m *memory, s *structs) error {
	const maxCodeCache = 1 << 31
	l.Start = m.u64(s.get("CodeCache::_low_bound"))
	l.Size = m.u64(s.get("CodeCache::_high_bound")) - l.Start
	l.CallStubReturn = m.u64(s.get("StubRoutines::_call_stub_return_address"))
	if s.has("MetaspaceObj::_shared_metaspace_base") {
		l.Shared = m.u64(s.get("MetaspaceObj::_shared_metaspace_base"))
		l.SharedSize = m.u64(s.get("MetaspaceObj::_shared_metaspace_top")) - l.Shared
	}

	heaps := m.u64(s.get("CodeCache::_heaps"))
	count := m.u32(heaps + s.get("GrowableArrayBase::_len", "GenericGrowableArray::_len"))
	if count == 0 || count > uint64(len(l.Heaps)) || l.Size > maxCodeCache || l.CallStubReturn-l.Start >= l.Size {
		return errors.New("its code cache makes no sense")
	}
	for i := range count {
		heap, low := m.u64(m.u64(heaps+s.get("GrowableArray<int>::_data"))+8*i), s.get("VirtualSpace::_low")
		l.Heaps[i].Start = m.u64(heap + s.get("CodeHeap::_memory") + low)
		l.Heaps[i].Segmap = m.u64(heap + s.get("CodeHeap::_segmap") + low)
		l.SegmentShift = uint8(m.u32(heap + s.get("CodeHeap::_log2_segment_size")))
	}
	return nil
}
