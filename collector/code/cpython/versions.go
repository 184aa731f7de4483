package cpython

import (
	"encoding/binary"

	"oprof/collector/bpf"
	"oprof/internal/elffile"
)

// interpreter is a file that holds CPython: its executable, or libpython.
type interpreter struct {
	layout bpf.PythonLayout // zero for a version that is not known
	// The file offsets of _PyEval_EvalFrameDefault.
	evalStart, evalEnd uint64
}

func (i *interpreter) evaluates(offset uint64) bool {
	return i.evalStart <= offset && offset < i.evalEnd
}

// recognize goes by exported symbols, whatever the file is called. It returns nil
// for any other file.
func recognize(f *elffile.File) *interpreter {
	exports := f.Exports()
	runtime, isPython := exports.Lookup("_PyRuntime")
	eval, hasEval := exports.Lookup("_PyEval_EvalFrameDefault")
	if !isPython || !hasEval {
		return nil
	}
	found := &interpreter{}
	found.evalStart, _ = f.Offset(eval.Value)
	found.evalEnd = found.evalStart + eval.Size

	word := func(address uint64) uint64 {
		offset, ok := f.Offset(address)
		if data, err := f.Bytes(offset, 8); ok && err == nil {
			return binary.LittleEndian.Uint64(data)
		}
		return 0
	}
	var v version
	if hex, ok := exports.Lookup("Py_Version"); ok { // from 3.11 on
		v.minor = uint8(word(hex.Value) >> 16)
	} else if _, ok := exports.Lookup("Py_NewRef"); ok {
		v.minor = 10
	} else if _, ok := exports.Lookup("PyCMethod_New"); ok {
		v.minor = 9
	}
	// From 3.13 on, _PyRuntime begins with a cookie, the version and this flag.
	v.freeThreaded = v.minor >= 13 && word(runtime.Value+16) != 0
	found.layout = v.layout()
	return found
}

type version struct {
	minor        uint8
	freeThreaded bool
}

// layout returns the offsets of a 64-bit build, or zero if the version is not
// known. They do not change within a minor version. A test checks them against
// each interpreter's own headers.
func (v version) layout() bpf.PythonLayout {
	l := bpf.PythonLayout{Minor: v.minor, ObjectSize: 16, ASCIISize: 48, CompactSize: 72, KindShift: 2}
	switch v.minor {
	case 9, 10:
		l.ThreadID, l.Frame = 176, 24
		l.FrameSize, l.Previous, l.Code, l.Instruction = 112, 24, 32, 104
		l.FirstLine, l.File, l.Name, l.Lines = 40, 104, 112, 120
		if v.minor == 10 {
			l.CFrame, l.CFramePrevious, l.Instruction = 48, 8, 96
		}
	case 11:
		l.ThreadID, l.CFrame, l.Frame, l.FrameInCFrame, l.CFramePrevious = 152, 56, 8, true, 16
		l.FrameSize, l.Previous, l.Code, l.Instruction, l.Entry = 72, 48, 32, 56, 68
		l.FirstLine, l.File, l.Name, l.Lines, l.Bytecode = 72, 112, 128, 136, 184
	case 12, 13, 14:
		l.ThreadID, l.Frame = 152, 72
		l.FrameSize, l.Previous, l.Code, l.Instruction, l.Entry = 72, 8, 0, 56, 70
		l.FirstLine, l.Version, l.File, l.Name, l.Lines, l.Bytecode = 68, 92, 112, 128, 136, 200
		l.ASCIISize, l.CompactSize = 40, 56
		if v.minor == 12 {
			l.ThreadID, l.CFrame, l.Frame, l.FrameInCFrame, l.Bytecode = 136, 56, 0, true, 192
		}
		if v.minor == 14 {
			l.FrameSize, l.Entry, l.Bytecode = 80, 74, 208
		}
	default:
		return bpf.PythonLayout{}
	}
	if v.freeThreaded {
		// Every object has a larger header.
		for _, offset := range []*uint8{
			&l.ObjectSize, &l.ASCIISize, &l.CompactSize, &l.FirstLine, &l.Version, &l.File, &l.Name, &l.Lines, &l.Bytecode,
		} {
			*offset += 16
		}
		if v.minor == 14 {
			l.Copy, l.Entry, l.Copies, l.Bytecode, l.KindShift = 72, 78, 224, 232, 8
		}
	}
	l.CodeSize = max(l.Lines, l.Copies) + 8
	return l
}
