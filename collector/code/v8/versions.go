package v8

import (
	"encoding/binary"

	"oprof/collector/bpf"
	"oprof/internal/elffile"
)

// offsets holds the layouts, less their instance types, by V8's major version.
// V8's own description of itself lacks half of these.
var offsets = map[uint32]bpf.V8Layout{
	11: { // Node 20
		Shared: 24, NameOrScope: 16, Script: 32, LiteralID: 52,
		ScopeFlags: 12, ScopeLocals: 32, ModuleScope: 0xff,
		StreamHeader: 16, Deoptimization: 16, InstructionSize: 56, Literals: 32, Optimized: 64,
		BytecodePositions: 32, BytecodeHeader: 54,
	},
	12: { // Node 22
		Shared: 32, NameOrScope: 16, Script: 32, LiteralID: 52,
		ScopeFlags: 12, ScopeLocals: 32, ModuleScope: 3,
		StreamHeader: 32, Deoptimization: 8, InstructionSize: 52, Literals: 32, Optimized: 64,
		BytecodePositions: 24, BytecodeHeader: 64,
	},
	13: { // Node 24
		Shared: 32, NameOrScope: 24, Script: 40, LiteralID: 60,
		ScopeFlags: 8, ScopeLocals: 48, ScopeStart: 32, ModuleScope: 5,
		StreamHeader: 32, Deoptimization: 8, InstructionSize: 56, Literals: 40, Optimized: 72, WrapsFunction: true,
		BytecodePositions: 24, BytecodeHeader: 64, MaglevKind: 11,
	},
}

// minors holds the minor version that each layout is for.
var minors = map[uint32]uint32{11: 3, 12: 4, 13: 6}

// recognize goes by exported symbols, whatever the file is called. It returns
// false for a file that holds no V8 of a known version and build.
func recognize(f *elffile.File) (bpf.V8Layout, bool) {
	exports := f.Exports()
	constant := func(name string) uint32 {
		if symbol, ok := exports.Lookup(name); ok {
			offset, inFile := f.Offset(symbol.Value)
			if data, err := f.Bytes(offset, 4); inFile && err == nil {
				return binary.LittleEndian.Uint32(data)
			}
		}
		return 0
	}
	major := constant("_ZN2v88internal7Version6major_E")
	l, known := offsets[major]
	// With compressed pointers, small integers are not shifted and every offset differs.
	if !known || constant("v8dbg_SmiShiftSize") != 31 ||
		constant("_ZN2v88internal7Version6minor_E") != minors[major] {
		return bpf.V8Layout{}, false
	}
	typeOf := func(name string) uint16 { return uint16(constant("v8dbg_type_" + name + "_TYPE")) }
	l.SharedType = typeOf("SharedFunctionInfo__SHARED_FUNCTION_INFO")
	l.ScriptType, l.ScopeType = typeOf("Script__SCRIPT"), typeOf("ScopeInfo__SCOPE_INFO")
	l.StreamType, l.CodeType = typeOf("InstructionStream__INSTRUCTION_STREAM"), typeOf("Code__CODE")
	l.BytecodeType, l.BytesType = typeOf("BytecodeArray__BYTECODE_ARRAY"), typeOf("ByteArray__BYTE_ARRAY")
	l.TrustedBytesType = typeOf("TrustedByteArray__TRUSTED_BYTE_ARRAY")
	switch major {
	case 11:
		l.DeoptimizationType, l.TrustedBytesType = typeOf("FixedArray__FIXED_ARRAY"), l.BytesType
	case 12:
		l.DeoptimizationType = typeOf("TrustedFixedArray__TRUSTED_FIXED_ARRAY")
	default:
		l.DeoptimizationType = typeOf("ProtectedFixedArray__PROTECTED_FIXED_ARRAY")
	}
	return l, l.SharedType != 0
}
