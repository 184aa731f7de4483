// SPDX-License-Identifier: MIT OR GPL-2.0
//
// What the program shares with the daemon. The Go side has the same layouts and
// numbers, and a test compares them.

// sample.Cut
enum cut {
	WHOLE,
	CUT_DEPTH,
	CUT_COPY,
	CUT_BUDGET,
	CUT_NO_MAPPING,
	CUT_NO_TABLE,
	CUT_NO_RULE,
	CUT_BAD_STACK,
	CUT_FRAME_POINTERS,
	CUT_STALE,
	CUT_SWITCHING,
	// Not reasons, but the other outcomes of a step.
	GO_ON = 0x100,
	HAND_OVER, // only the daemon can walk this stack
};

// unwind.CodeKind
enum code_kind { UNMAPPED, TABLED, UNTABLED, ANONYMOUS, PENDING, TRAMPOLINE, HOTSPOT, FRAMED };

// The fields of a rule are explained in package unwind.
enum rule_kind {
	NO_RULE,
	OFFSETS,
	OUTERMOST,
	SIGNAL_RETURN,
	FRAME_POINTER,
	LOADED_CFA,
	RED_ZONE,
	EXPRESSIONS,
	PLANTED,
	SWITCHING,
	LANDING,
	GO_CGO_CALL,
	GO_CALLBACK,
	GO_MCALL,
	GO_MORESTACK,
	GO_SCHEDULER,
	NO_RETURN,
	CODE_CACHE = 0xff, // only in the cache; see hotspot.h
};
enum {
	RA_IN_REGISTER = 1 << 0,
	FP_AT_FP = 1 << 1,
	INTERRUPTED = 1 << 2,
	SWITCHES_STACK = 1 << 3,
	CHILD_IF_ZERO = 1 << 4,
	KEEPS_OTHERS = 1 << 5,
	CHECKED = 1 << 6,
	IN_UNTABLED = 1 << 7, // only in the cache
};
// Only in the cache, as the CFA of a FRAME_POINTER rule for ANONYMOUS code; see jit.h.
enum { JIT_UNCHECKED = 1, JIT_FRAMED, JIT_UNPROVEN };
enum { LOST_FP = -0x7fffffff - 1, LOST_BX = -128 };

struct rule {
	s32 cfa, ra, fp;
	s8 bx;
	u8 base, kind, flags;
} __attribute__((aligned(8)));

// A table is a run of cells, as unwind.Table.Encode writes them.
union cell {
	struct {
		u32 pages, pages_at, rows_at;
	} header;
	struct rule rule;
	u32 words[4];
};

// A process is a header followed by its mappings, in order of address.
struct process {
	u64 as_of;
	u32 serial; // tells this publication's rules from others in the cache
	u32 generation, count;
	u32 witness_value; // see bpf.Witness
	u64 witness;
};

struct mapping {
	u64 start, end, offset;
	u32 table; // the position of its first cell
	u32 kind;
};

// A slot of the directory holds a PID above the position of its process.
enum { BUCKETS = 2048, WAYS = 8 };
struct bucket {
	u64 slots[WAYS];
};

// What is counted for each ring.
struct ring {
	u64 issued, drained; // stack copies
	u64 chained;
	u64 extras_lost; // records that were no samples, and found the ring full
};

// A frame-pointer chain that goes with a stack copy. Each ring has CHAINS of
// them, written in turn, and ring.chained counts those that are complete.
enum { CHAINS = 64, CHAIN_DEPTH = 126 };
struct chain {
	u64 sp, count;
	u64 addresses[CHAIN_DEPTH];
};

// The kernel's usual limit is 127 frames, and a marker may come first.
enum { MAX_KERNEL_DEPTH = 128, MAX_USER_DEPTH = 2048, MAX_RUNTIME_DEPTH = 1024 };

// sample.Kind
enum language { PYTHON = 4, JAVA = 5, JAVASCRIPT = 6 };

// The top 24 bits of an address that begins a frame of two words; see package resolve.
enum { ESCAPE = 0xfffffe };

// record.RuntimeFrame
struct runtime_frame {
	u64 id;
	s32 instruction;
	u32 marker;
};

// What the daemon needs to finish a walk: the frame that was reached. As much of
// the stack from there up as could be read follows.
struct rest {
	u64 pc;
	u32 known, exact;
	u64 values[32];
};
// It may be as large as this many stack copies, and counts as that.
enum { REST_COPIES = 2 };

// A perf record's size has 16 bits.
enum { PAGE = 4096, MAX_RECORD_PAGES = 15, MAX_RECORD_WORDS = MAX_RECORD_PAGES * PAGE / 8 };

// What is emitted, from generation on: perf puts a 32-bit size before it, and
// so the addresses lie aligned in the ring.
struct record {
	u32 unsent, generation;
	u64 period, cgroup;
	u16 kernel, user; // numbers of addresses
	u16 cut;
	u16 rest; // the number of words in a struct rest and its stack
	u16 runtime_frames, runtime_cut;
	u16 language;      // of the runtime frames
	u16 precedes_copy; // this is no sample, but the user and the runtime's frames for the next
	u32 uid, unused;
	// After the addresses come any runtime frames, and with them the low halves
	// of the user frames' stack pointers. Any struct rest begins at the next word.
	u64 addresses[MAX_RECORD_WORDS];
};

// A code object's name, file and line table. Its mark is no record's generation.
enum { NOTE_MARK = 0xffffffff, MAX_NAME = 1024, MAX_LINES = 8192 };
struct code_note {
	u32 mark;
	s32 first_line;
	u64 id;
	u16 sizes[3];
	u8 widths; // bytes a character: the name's, and in the upper half the file's
	u8 minor;
	u8 bytes[2 * MAX_NAME + MAX_LINES];
};

// PythonLayout
struct python_layout {
	u8 minor;
	u8 thread_id, cframe, frame, frame_in_cframe, cframe_previous;
	u8 frame_size, previous, code, instruction, entry, copy;
	u8 code_size, first_line, version, file, name, lines, copies, bytecode;
	u8 object_size, ascii_size, compact_size, kind_shift;
};

// A slot of programs holds an executable's inode above the number of a layout.
enum { PROGRAM_BUCKETS = 256, PROGRAM_WAYS = 4, MAX_LAYOUTS = 16 };
struct pythons {
	u64 seed;
	u64 notes_epoch; // raised to have all notes sent again
	u64 programs[PROGRAM_BUCKETS][PROGRAM_WAYS];
	struct python_layout layouts[MAX_LAYOUTS];
};

// JVM. It lies among the tables, and is followed by the spans of its interpreter.
enum { CODE_HEAPS = 3, MAX_BLOB_HEADER = 512, NO_JVM = 0x7fffffff };
enum barriers { BARRIERS_NONE, BARRIERS_PASS_THREAD, BARRIERS_ANY };
enum span_kind { SPAN_FRAMED, SPAN_UNKNOWN, SPAN_ENTERING, SPAN_PUSHED_FP, SPAN_LEAVING, SPAN_SHIFT = 13 };
struct jvm {
	u64 start, size, interpreter, interpreter_size, shared, shared_size, call_stub_return, symbol_mask, oop_base;
	struct {
		u64 start, segmap;
	} heaps[CODE_HEAPS];
	u16 spans, block_size, nmethod_size;
	u16 used, blob_size, header_size, frame_size, blob_name, compile_id, orig_pc, deopt, deopt_mh, stubs;
	u8 const_method, const_method_size, constants, total_size, code_size, name_index;
	u8 pool_size, pool_holder, class_name, symbol_length, symbol_body;
	u8 segment_shift, relative_handlers, barriers, sender_sp;
	u8 narrow_oops, oop_shift, tail, chunk_parent, chunk_sp, chunk_bottom, chunk_stack;
};

// V8Layout
struct v8_layout {
	u16 shared_type, script_type, scope_type, stream_type, code_type;
	u16 bytecode_type, deoptimization_type, bytes_type, trusted_bytes_type;
	u8 shared, name_or_scope, script, literal_id;
	u8 scope_flags, scope_locals, scope_start, module_scope;
	u8 stream_header, deoptimization, instruction_size;
	u8 literals, optimized, wraps_function;
	u8 bytecode_positions, bytecode_header;
	u8 maglev_kind;
};

struct v8s {
	u64 seed, notes_epoch;
	u64 programs[PROGRAM_BUCKETS][PROGRAM_WAYS];
	struct v8_layout layouts[MAX_LAYOUTS];
};

// FunctionNote. Its bytes are the name, then the script's name.
enum { FUNCTION_NOTE = 0xfffffffe, POSITIONS_NOTE = 0xfffffffd, MAGLEV_NOTE = 0xfffffffc };
struct function_note {
	u32 mark;
	s32 start;
	u64 id, script_key, script;
	s32 script_id;
	u16 script_type, name_size;
	u32 size;
	u8 bytes[3 * MAX_NAME + 4];
};

// PositionsNote. Its bytes are the inlinings, the positions, then the inlined functions.
enum { MAX_INLINING = 4096, MAX_POSITIONS = 16384, MAX_INLINED = 256 };
struct positions_note {
	u32 mark, size;
	u64 id, function;
	u32 inlinings_size;
	u16 inlined, truncated;
	u32 exits, instruction_size, body_size, maglev_size;
	u8 bytes[MAX_INLINING + MAX_POSITIONS + 8 * MAX_INLINED];
};

// MaglevNote
struct maglev_note {
	u32 mark, size;
	u64 id, offset;
	u8 bytes[8192];
};
