// Prints the fields of bpf.PythonLayout as an interpreter's own headers give them.
#define Py_BUILD_CORE 1
#define NDEBUG
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif

#define VALUE(name, value) printf(#name " %d\n", (int)(value))
#define FIELD(name, type, field) VALUE(name, offsetof(type, field))

int main(void)
{
	VALUE(Minor, PY_MINOR_VERSION);
	FIELD(ThreadID, PyThreadState, thread_id);
#if PY_MINOR_VERSION <= 10
	FIELD(Frame, PyThreadState, frame);
	FIELD(Previous, PyFrameObject, f_back);
	FIELD(Code, PyFrameObject, f_code);
	FIELD(Instruction, PyFrameObject, f_lasti);
	FIELD(Name, PyCodeObject, co_name);
#else
	FIELD(Previous, _PyInterpreterFrame, previous);
	FIELD(Name, PyCodeObject, co_qualname);
	FIELD(Bytecode, PyCodeObject, co_code_adaptive);
#endif
#if PY_MINOR_VERSION == 9
	FIELD(Lines, PyCodeObject, co_lnotab);
#else
	FIELD(Lines, PyCodeObject, co_linetable);
#endif
#if PY_MINOR_VERSION == 10
	FIELD(CFrame, PyThreadState, cframe);
	FIELD(CFramePrevious, CFrame, previous);
#elif PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
	FIELD(CFrame, PyThreadState, cframe);
	FIELD(Frame, _PyCFrame, current_frame);
	FIELD(Code, _PyInterpreterFrame, f_code);
	FIELD(Instruction, _PyInterpreterFrame, prev_instr);
#elif PY_MINOR_VERSION >= 13
	FIELD(Frame, PyThreadState, current_frame);
	FIELD(Code, _PyInterpreterFrame, f_executable);
	FIELD(Instruction, _PyInterpreterFrame, instr_ptr);
#endif
#if PY_MINOR_VERSION == 11
	FIELD(CFramePrevious, _PyCFrame, previous);
	FIELD(Entry, _PyInterpreterFrame, is_entry);
#elif PY_MINOR_VERSION >= 12
	FIELD(Entry, _PyInterpreterFrame, owner);
	FIELD(Version, PyCodeObject, co_version);
#endif
#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
	FIELD(Copy, _PyInterpreterFrame, tlbc_index);
	FIELD(Copies, PyCodeObject, co_tlbc);
#endif
	FIELD(FirstLine, PyCodeObject, co_firstlineno);
	FIELD(File, PyCodeObject, co_filename);
	VALUE(ObjectSize, sizeof(PyObject));
	VALUE(ASCIISize, sizeof(PyASCIIObject));
	VALUE(CompactSize, sizeof(PyCompactUnicodeObject));
	PyASCIIObject text = {.state.kind = 1};
	unsigned state;
	memcpy(&state, &text.state, sizeof state);
	VALUE(KindShift, __builtin_ctz(state));
	return 0;
}
