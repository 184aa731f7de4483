package hotspot

import "oprof/internal/elffile"

// library is a file that holds HotSpot.
type library struct {
	// exports gives the addresses of the variables that lead to its tables,
	// relative to where the file's offset 0 would be if all were mapped as its code is.
	exports map[string]uint64
}

var exportNames = []string{
	"gHotSpotVMStructs", "gHotSpotVMStructEntryArrayStride", "gHotSpotVMStructEntryTypeNameOffset",
	"gHotSpotVMStructEntryFieldNameOffset", "gHotSpotVMStructEntryIsStaticOffset",
	"gHotSpotVMStructEntryOffsetOffset", "gHotSpotVMStructEntryAddressOffset",
	"gHotSpotVMTypes", "gHotSpotVMTypeEntryArrayStride", "gHotSpotVMTypeEntryTypeNameOffset",
	"gHotSpotVMTypeEntrySizeOffset",
}

// recognize goes by exported symbols. It returns nil for any other file.
func recognize(f *elffile.File) *library {
	exports := f.Exports()
	function, ok := exports.Lookup("JNI_CreateJavaVM")
	offset, inFile := f.Offset(function.Value)
	if !ok || !inFile {
		return nil
	}
	lib := &library{exports: map[string]uint64{}}
	for _, name := range exportNames {
		symbol, ok := exports.Lookup(name)
		if !ok {
			return nil
		}
		lib.exports[name] = symbol.Value - function.Value + offset
	}
	return lib
}

// structs is what a JVM says of itself for debuggers: by "Type::field" each
// field's offset, or its address if it is static, and by "Type" each type's size.
type structs struct {
	values  map[string]uint64
	missing string // a name that was asked for in vain
}

// maxEntries bounds each table. A JVM has about a thousand fields, and as many flags.
const maxEntries = 8192

func readStructs(m *memory, lib *library, base uint64) *structs {
	export := func(name string) uint64 { return m.u64(base + lib.exports["gHotSpotVM"+name]) }
	s := &structs{values: map[string]uint64{}}
	for i := range uint64(maxEntries) {
		entry := export("Structs") + i*export("StructEntryArrayStride")
		owner := m.u64(entry + export("StructEntryTypeNameOffset"))
		if owner == 0 {
			break
		}
		value := export("StructEntryOffsetOffset")
		if m.u32(entry+export("StructEntryIsStaticOffset")) != 0 {
			value = export("StructEntryAddressOffset")
		}
		s.values[m.text(owner)+"::"+m.text(m.u64(entry+export("StructEntryFieldNameOffset")))] = m.u64(entry + value)
	}
	for i := range uint64(maxEntries) {
		entry := export("Types") + i*export("TypeEntryArrayStride")
		name := m.u64(entry + export("TypeEntryTypeNameOffset"))
		if name == 0 {
			break
		}
		s.values[m.text(name)] = m.u64(entry + export("TypeEntrySizeOffset"))
	}
	return s
}

func (s *structs) has(name string) bool {
	_, ok := s.values[name]
	return ok
}

// get returns the value of the first name that this JVM has.
func (s *structs) get(names ...string) uint64 {
	for _, name := range names {
		if value, ok := s.values[name]; ok {
			return value
		}
	}
	s.missing = names[0]
	return 0
}

// flags returns which of some boolean -XX options are on.
func (s *structs) flags(m *memory, names ...string) map[string]bool {
	on := map[string]bool{}
	for _, name := range names {
		on[name] = false
	}
	if !s.has("JVMFlag::flags") {
		return on
	}
	first := m.u64(s.get("JVMFlag::flags"))
	for i := range min(m.u64(s.get("JVMFlag::numFlags")), maxEntries) {
		flag := first + i*s.get("JVMFlag")
		name := m.text(m.u64(flag + s.get("JVMFlag::_name")))
		if _, wanted := on[name]; wanted {
			on[name] = m.u8(m.u64(flag+s.get("JVMFlag::_addr"))) != 0
		}
	}
	return on
}
