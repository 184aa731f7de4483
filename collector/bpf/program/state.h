// SPDX-License-Identifier: MIT OR GPL-2.0
//
// The program's settings, maps and working memory.

const volatile u32 depth;
const volatile u32 events; // a CPU's rings have consecutive numbers, one for each event
const volatile u32 pid_namespace; // the inode of the daemon's
const volatile u64 copies_per_ring, copy_size;
const volatile u64 address_mask;
const volatile bool always_copy; // for tests that compare the two unwinders

// These put the enumerations in the type information, where a test reads them.
const enum cut cut_type SECTION(".rodata");
const enum code_kind code_kind_type SECTION(".rodata");

enum { CACHE_BITS = 11, WINDOW = 4096, PROLOGUE_SEARCH = 2048 };

struct cached_rule {
	u64 pc;
	u32 serial;
	// For a plain rule, how far below the CFA its lowest slot is; otherwise 0.
	u32 reach;
	struct rule rule;
};

// One run of one program by one process.
struct incarnation {
	u64 start_time, mm;
	u32 exec_id, tgid;
};

struct sighting {
	u64 first_seen;
	u32 pid; // in the daemon's namespace; 0 outside it
	// How often it has woken the daemon, and process.serial when it last did.
	u32 wakeups, woke_at_serial;
};

struct python_text {
	u64 object, data, hash;
	u32 size, width;
};

struct known_code {
	u64 key, id;
};

enum { KNOWN_SETS = 512, SENT_SETS = 512 };

// See python.h.
struct python_walk {
	struct python_layout layout;
	u64 seed, sent_salt;
	u64 frame, cframe; // the next to visit
	u64 id;            // of the last frame's code
	struct python_text texts[3];
	u8 object[256 + 8];    // the frame or code object that was read last
	struct code_note note; // and room to read into
	struct known_code known[KNOWN_SETS][2];
	u64 sent[SENT_SETS][4];
};

// See hotspot_arm64.h.
enum { SCANNED_INSTRUCTIONS = 32 };
struct code_scan {
	u64 sp, highest_sp; // as the instructions so far would leave it
	u64 end;
	bool called, in_adapter;
	u32 code[SCANNED_INSTRUCTIONS];
};

// See hotspot.h.
struct java_walk {
	struct jvm vm;
	u32 serial; // of the process that vm belongs to
	// The record's user words up to the last Java frame, and up to the first of its run.
	u16 end, sure;
	u64 method, stamp, bytecode, bytecode_size; // of the last interpreted frame
	u64 blob;                                   // whose header this is, or 0
	u8 header[MAX_BLOB_HEADER + 8];
	u64 fp_slot;           // where the frame pointer was loaded from
	u64 chunk, chunk_end;  // the StackChunk that the walk is in, or 0
	u64 entry_end;         // of the frame that its continuation was entered from
	u64 calling_native[2]; // the first two return addresses, unless the walk began in Java
	bool after_stub; // the last frame was a stub's
	struct code_scan scan;
};

// How far before an address its code starts.
enum { NO_START = 0xffffffff };
struct code_start {
	u32 key, back;
};

struct known_script {
	u64 address, key;
};

// What a function's frame with one return address was recorded as.
struct known_call {
	u64 key, id, stamp;
	s32 instruction;
};

enum { V8_OBJECT_WORDS = 16, V8_PIECES = 8, V8_MAP_SLOTS = 32, V8_SCRIPT_SLOTS = 16 };
enum { V8_BLOCKS = 16, V8_BLOCK = 512 };
enum { V8_START_SLOTS = 1024, V8_CALL_SLOTS = 512, V8_SENT_SLOTS = 2048 };

// See v8.h.
struct v8_walk {
	u8 presence;
	bool exact, in_javascript, describing, builtin, maglev;
	struct v8_layout layout;
	u64 seed, notes_epoch, sent_salt, walks;
	u64 fp, sp, pc;  // the next frame to visit
	u64 leaf_return; // see the function of that name
	u64 slots[5];    // of the frame that was read last
	u64 object[V8_OBJECT_WORDS];
	u64 maps[V8_MAP_SLOTS]; // each below its instance type
	struct known_script scripts[V8_SCRIPT_SLOTS];
	u64 block_numbers[V8_BLOCKS], blocks[V8_BLOCKS][V8_BLOCK / 8];
	// The function that was identified last, and its script.
	u64 name_or_scope, script, script_key;
	// The code that was found last.
	u64 code, start, owner, leaf, optimization, positions, inlinings, literals, inlined_count;
	u64 exits, instruction_size, body_size, relocations;
	// While code is being described: the frame's place in it, and the bytes sent and still allowed.
	u64 instruction, maglev_sent, allowance;
	u64 chunk, instructions[128];
	u64 pieces, pending[V8_PIECES]; // of the string that is being read
	// What the last step has left to be sent.
	u64 new_function, maglev_bytes, positions_bytes;
	struct function_note function;
	struct maglev_note maglev_note;
	struct positions_note positions_note;
	struct known_call calls[V8_CALL_SLOTS];
	struct code_start starts[V8_START_SLOTS];
	u64 sent[V8_SENT_SLOTS][2];
};

// The memory of one walk at a time. The kernel never runs two perf_event programs
// on a CPU at once, but one of them may interrupt a program of another type.
struct state {
	// The frame that the walk has reached; see walker in package unwind.
	u64 pc;
	u32 known;
	bool exact, narrow, unsure, in_scheduler;
	bool unchecked;     // pc came from a CHECKED rule
	bool chain_is_long; // it reaches beyond what any copy holds
	u8 skipped;
	u64 last_call; // the return address that this walk has last found to follow a call
	u32 outcome;
	u32 depth; // the most user frames
	u32 words; // of record.addresses that are in use, once the record has been ended
	// Where it began. first_pc is 0 for a thread without user registers.
	u64 first_pc, first_sp, first_fp;

	u32 first_mapping;
	u64 epoch;
	struct process process;

	// What the last walk on this CPU found, as the next is mostly of the same thread.
	struct incarnation incarnation;
	struct sighting sighting; // first_seen is 0 until it has been looked up
	u64 leader_pid;           // the address of the process's struct pid
	u64 program_inode;
	u64 last_top; // the stack pointer of its outermost frame

	// window holds window_size bytes of user memory from window_start.
	u64 window_start, window_size;
	u64 values[32];
	u64 saved[PT_WORDS]; // registers on their way to values
	u8 window[WINDOW + 8];
	u8 jit_code[PROLOGUE_SEARCH + 8];

	struct cached_rule cache[1 << CACHE_BITS] __attribute__((aligned(64)));
	struct record record;
	u32 stack_pointers[MAX_USER_DEPTH + 1]; // of the user frames
	struct python_walk python;
	struct java_walk java;
	struct v8_walk v8;
};

// The daemon reaches the MAP_MMAPABLE arrays through memory mappings: during a
// bpf system call, the kernel would drop that CPU's samples without a word.
//
// Each loaded copy of the program serves some of the CPUs, and has its own of these.
MAP(states, MAP_ARRAY, 0, u32, struct state);
MAP(outputs, MAP_PERF_EVENT_ARRAY, 0, u32, u32);
MAP(rings, MAP_ARRAY, MAP_MMAPABLE, u32, struct ring);
MAP(chains, MAP_ARRAY, MAP_MMAPABLE, u32, struct chain);
// All copies share these. The daemon raises the epoch before it reuses memory
// that a walk may be reading.
MAP(sightings, MAP_LRU_HASH, 0, struct incarnation, struct sighting);
struct {
	int (*type)[MAP_RINGBUF];
	int (*max_entries)[1];
} wakeups SECTION(".maps");
MAP(epoch, MAP_ARRAY, MAP_MMAPABLE, u32, u64);
MAP(directory, MAP_ARRAY, MAP_MMAPABLE, u32, struct bucket);
MAP(mappings, MAP_ARRAY, MAP_MMAPABLE, u32, struct mapping);
MAP(tables, MAP_ARRAY, MAP_MMAPABLE, u32, union cell);
MAP(pythons, MAP_ARRAY, MAP_MMAPABLE, u32, struct pythons);
MAP(v8s, MAP_ARRAY, MAP_MMAPABLE, u32, struct v8s);

INLINE void *element(void *array, u32 index)
{
	return map_lookup_elem(array, &index);
}

// read_user is the only way in which a walk reads the task's memory. The task
// must be the current one.
INLINE bool read_user(void *dst, u32 size, u64 address)
{
	return !probe_read_user(dst, size, address);
}

// output_extra writes a record that is no sample, and reports whether it could.
// The kernel counts a failure among the lost samples, so the daemon is told of it.
INLINE bool output_extra(void *ctx, u32 number, void *data, u64 size)
{
	if (!perf_event_output(ctx, &outputs, number, data, size))
		return true;
	struct ring *ring = element(&rings, number);
	if (ring)
		ring->extras_lost++;
	return false;
}

// fence keeps the loads and stores before it ahead of those after it.
INLINE void fence(struct state *s)
{
	if (ARM) {
		u64 old = __sync_fetch_and_add(&s->epoch, 0);
		OPAQUE(old);
	}
	asm volatile("" ::: "memory");
}

INLINE u64 current_epoch(void)
{
	volatile u64 *value = element(&epoch, 0);
	return value ? *value : 0;
}

// still_valid reports whether all that has been read from the daemon's maps
// during this sample was intact.
INLINE bool still_valid(struct state *s)
{
	fence(s);
	return current_epoch() == s->epoch;
}
