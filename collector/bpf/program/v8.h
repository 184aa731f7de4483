// SPDX-License-Identifier: MIT OR GPL-2.0
//
// The walk of V8's frames. They lie on the native stack and keep frame pointers,
// but their functions are heap objects, which move and die. So each function is
// described to the daemon before the first sample that needs it.

// Offsets that are the same in every version.
enum {
	MAP_TYPE = 12,
	STRING_LENGTH = 12,
	ARRAY_LENGTH = 8,
	ELEMENTS = 16, // of arrays and sequential strings
	SCRIPT_NAME = 16,
	SCRIPT_ID = 64,
	STREAM_CODE = 8,
	CODE_STREAM = 32,
	// Below an entry frame's record, the exit frame of the JavaScript further out.
	NEXT_EXIT_FRAME = ARM ? 24 : 64,
};
// The words below a frame record, in the order of their addresses.
enum { BYTECODE_OFFSET, BYTECODE, ARGUMENT_COUNT, FUNCTION, CONTEXT_OR_TYPE, FIXED_SLOTS };
// StackFrame::Type, doubled as it is in a frame.
enum { ENTRY_FRAME = 2, CONSTRUCT_ENTRY_FRAME = 4, LAST_FRAME_TYPE = 64 };
// A string's instance type.
enum { FIRST_NONSTRING = 128, ONE_BYTE = 8, UNCACHED = 16, NO_TYPE = 0xffff };
enum { SEQUENTIAL = 0, CONS = 1, EXTERNAL = 2, SLICED = 3, THIN = 5 };
enum { NO_CODE, BASELINE_CODE, OPTIMIZED_CODE };
// The instruction of code that has inlined functions, but no table that says where.
enum { UNKNOWN_INLINING = -2 };
enum { V8_UNASKED, V8_ABSENT, V8_PRESENT };

INLINE bool is_object(u64 word)
{
	return word % 8 == 1 && word > PAGE && word >> 48 == 0;
}

INLINE u64 member(u64 object, u64 offset)
{
	return read_word(object - 1 + offset);
}

// map_type returns the instance type of the objects with this map.
INLINE u32 map_type(struct state *s, u64 map)
{
	u16 type;

	if (!is_object(map))
		return NO_TYPE;
	u64 *known = &s->v8.maps[map / 8 % V8_MAP_SLOTS];
	if (*known << 16 == map << 16)
		return *known >> 48;
	if (!read_user(&type, sizeof(type), map - 1 + MAP_TYPE))
		return NO_TYPE;
	*known = map | (u64)type << 48;
	return type;
}

// read_object puts an object's first bytes in v8.object, and returns its type.
// An object that the collector is moving has no map, and so no type.
VERIFIED_ALONE u32 read_object(struct state *s, u64 object, u32 size)
{
	if (!s || size > sizeof(s->v8.object) || !is_object(object) || !read_user(s->v8.object, size, object - 1))
		return NO_TYPE;
	return map_type(s, s->v8.object[0]);
}

INLINE u64 word_at(struct v8_walk *v, u8 offset)
{
	return v->object[offset / 8 % V8_OBJECT_WORDS];
}

INLINE u32 int_at(struct v8_walk *v, u8 offset)
{
	return word_at(v, offset) >> (offset & 4) * 8;
}

// runs_v8 reports whether the task executed a program that has V8. It is asked
// only once a walk has met code that may be V8's, so other samples pay nothing.
VERIFIED_ALONE int runs_v8(struct state *s)
{
	if (!s)
		return false;
	struct v8_walk *v = &s->v8;
	if (v->presence != V8_UNASKED)
		return v->presence == V8_PRESENT;
	v->presence = V8_ABSENT;
	struct v8s *all = element(&v8s, 0);
	u32 number = all ? layout_number(s, all->programs) : 0;
	if (!all || !number || s->narrow)
		return false;
	v->presence = V8_PRESENT;
	v->layout = all->layouts[number % MAX_LAYOUTS];
	v->seed = mix(mix(mix(all->seed, s->incarnation.start_time), s->incarnation.mm), s->incarnation.exec_id);
	v->notes_epoch = all->notes_epoch;
	v->fp = v->script = 0;
	__builtin_memset(v->maps, 0, sizeof(v->maps));
	return true;
}

// identify_function returns the identity of a SharedFunctionInfo, or 0 if it is
// none or has no script, as builtins have none. No two functions of a process share
// one: an isolate never reuses a script's ID, and isolates share no addresses.
VERIFIED_ALONE u64 identify_function(struct state *s, u64 shared)
{
	if (!s)
		return 0;
	struct v8_walk *v = &s->v8;
	v->builtin = false;
	if (read_object(s, shared, v->layout.literal_id + 4) != v->layout.shared_type)
		return 0;
	u64 script = word_at(v, v->layout.script), literal = int_at(v, v->layout.literal_id);
	v->name_or_scope = word_at(v, v->layout.name_or_scope);
	if (script != v->script) {
		u32 type = read_object(s, script, SCRIPT_ID + 8);
		v->builtin = type != v->layout.script_type && type != NO_TYPE;
		if (type != v->layout.script_type)
			return 0;
		v->script = script;
		v->script_id = word_at(v, SCRIPT_ID) >> 32;
		v->script_name = word_at(v, SCRIPT_NAME);
		v->script_key = mix(mix(v->seed, script), v->script_id);
	}
	return mix(mix(mix(v->script_key, shared), literal), v->name_or_scope) | 1;
}

// take_piece appends the next flat piece of a string to the function's note. It
// returns true when there is none left.
INLINE int take_piece(struct state *s)
{
	if (!s->v8.pieces)
		return true;
	struct v8_walk *v = &s->v8;
	u64 string = v->pending[--v->pieces % V8_PIECES], skip = 0;
	u32 type = read_object(s, string, ELEMENTS);
	u64 length = int_at(v, STRING_LENGTH);

	if (type < FIRST_NONSTRING && (type % 8 == CONS || type % 8 == THIN) && v->pieces < V8_PIECES - 1) {
		if (type % 8 == CONS)
			v->pending[v->pieces++ % V8_PIECES] = member(string, ELEMENTS + 8);
		v->pending[v->pieces++ % V8_PIECES] = member(string, ELEMENTS);
		return false;
	}
	if (type < FIRST_NONSTRING && type % 8 == SLICED) {
		skip = member(string, ELEMENTS + 8) >> 32;
		string = member(string, ELEMENTS);
		type = read_object(s, string, ELEMENTS);
	}
	u64 data = string - 1 + ELEMENTS, wide = !(type & ONE_BYTE), size = length << wide, at = v->function.size;
	if (type % 8 == EXTERNAL)
		data = member(string, ELEMENTS + 8);
	OPAQUE(size);
	OPAQUE(at);
	if (size > MAX_NAME)
		size = MAX_NAME;
	if (type >= FIRST_NONSTRING || (type % 8 != SEQUENTIAL && type % 8 != EXTERNAL) || type & UNCACHED ||
	    at > 2 * MAX_NAME || !read_user(&v->function.bytes[at + 2], size, data + (skip << wide))) {
		v->pieces++; // the string is not whole
		return true;
	}
	v->function.bytes[at] = size;
	v->function.bytes[at + 1] = size >> 8 | wide << 7;
	v->function.size = at + 2 + size;
	return false;
}

static long each_piece(u32 index, struct state **s)
{
	return take_piece(*s) != 0;
}

// take_string appends a string to the function's note, and reports whether it could.
// Anything else, such as undefined, counts as empty.
VERIFIED_ALONE int take_string(struct state *s, u64 string)
{
	enum { MAX_STEPS = 64 };

	if (!s)
		return false;
	u32 type = read_object(s, string, 8);
	if (type >= FIRST_NONSTRING)
		return type != NO_TYPE || string % 2 == 0;
	struct state *argument = s;
	s->v8.pending[0] = string;
	s->v8.pieces = 1;
	loop(MAX_STEPS, each_piece, &argument, 0);
	return !s->v8.pieces;
}

// take_name puts a function's name and start in its note, from the ScopeInfo in v8.object.
INLINE int take_name(struct state *s, u64 scope)
{
	enum { LOCAL_COUNT = 24, MAX_INLINED_NAMES = 75 };
	enum { SAVED_CLASS = 1 << 10, FUNCTION_VARIABLE = 3 << 12, INFERRED_NAME = 1 << 14 };

	struct v8_walk *v = &s->v8;
	u32 flags = int_at(v, v->layout.scope_flags);
	u64 locals = word_at(v, LOCAL_COUNT) >> 32;
	u64 at = v->layout.scope_locals + 8 * (locals + (locals < MAX_INLINED_NAMES ? locals : 1));

	at += (flags % 16 == v->layout.module_scope ? 8 : 0) + (flags & SAVED_CLASS ? 8 : 0);
	u64 name = flags & FUNCTION_VARIABLE ? member(scope, at) : 0;
	at += flags & FUNCTION_VARIABLE ? 16 : 0;
	u64 inferred = flags & INFERRED_NAME ? member(scope, at) : 0;
	at += flags & INFERRED_NAME ? 8 : 0;
	v->function.start = member(scope, v->layout.scope_start ?: at) >> 32;
	u64 last; // a failed read must not pass for a function without a name
	if (!read_user(&last, sizeof(last), scope - 1 + at - 8) || !take_string(s, name))
		return false;
	return v->function.size > 2 || take_string(s, inferred);
}

// describe_function writes the note for what identify_function has just read.
// It returns the note's size, or 0.
VERIFIED_ALONE u64 describe_function(struct state *s, u64 id)
{
	if (!s)
		return 0;
	struct v8_walk *v = &s->v8;
	struct function_note *note = &v->function;

	note->size = 0;
	if (read_object(s, v->name_or_scope, 32) != v->layout.scope_type || !take_name(s, v->name_or_scope))
		return 0;
	note->name_size = note->size;
	if (!take_string(s, v->script_name))
		return 0;
	note->mark = FUNCTION_NOTE;
	note->id = id;
	note->script_key = v->script_key;
	note->script = v->script;
	note->script_id = v->script_id;
	note->script_type = v->layout.script_type;
	return __builtin_offsetof(struct function_note, bytes) + note->size;
}

// stream_code returns the Code whose instructions start at an address, or 0. It
// leaves that in v8.object.
INLINE u64 stream_code(struct state *s, u64 start)
{
	struct v8_walk *v = &s->v8;
	u64 stream = start - v->layout.stream_header + 1;

	if (read_object(s, stream, STREAM_CODE + 8) != v->layout.stream_type)
		return 0;
	u64 code = word_at(v, STREAM_CODE);
	return read_object(s, code, 64) == v->layout.code_type && word_at(v, CODE_STREAM) == stream ? code : 0;
}

enum { CODE_ALIGNMENT = ARM ? 32 : 64 };

// try_start looks at the next lower place where instructions may start. It returns
// true if they do, or if there is no memory.
INLINE int try_start(struct state *s)
{
	enum { CHUNK = sizeof(s->v8.instructions) };

	struct v8_walk *v = &s->v8;
	v->start -= CODE_ALIGNMENT;
	u64 header = v->start - v->layout.stream_header;
	if (header / CHUNK != v->chunk && !read_user(v->instructions, CHUNK, header / CHUNK * CHUNK))
		return true;
	v->chunk = header / CHUNK;
	if (is_object(v->instructions[header % CHUNK / 8]))
		v->code = stream_code(s, v->start);
	return v->code != 0;
}

static long each_start(u32 index, struct state **s)
{
	return try_start(*s) != 0;
}

INLINE bool code_holds(struct v8_walk *v, u64 pc)
{
	return v->code && pc - v->start < int_at(v, v->layout.instruction_size);
}

// locate_code finds the Code that holds pc by searching back for its header, and
// leaves it in v8.object. A function's own Code is not always the one that runs.
VERIFIED_ALONE int locate_code(struct state *s, u64 pc)
{
	enum { LARGEST = 256 << 10, LARGEST_UNPUBLISHED = 16 << 10 };

	if (!s)
		return false;
	struct v8_walk *v = &s->v8;
	struct code_start *known = &v->starts[mix(v->seed, pc / CODE_ALIGNMENT) % V8_START_SLOTS];
	u32 key = pc / CODE_ALIGNMENT + v->seed;
	u64 line = pc / CODE_ALIGNMENT * CODE_ALIGNMENT;

	if (known->key == key && known->back == NO_START)
		return false;
	if (known->key == key) {
		v->start = line - known->back;
		v->code = stream_code(s, v->start);
		if (code_holds(v, pc))
			return true;
	}
	u32 kind = s->process.serial ? kind_at(s, pc) : UNMAPPED;
	if (kind == TABLED) {
		*known = (struct code_start){key, NO_START};
		return false;
	}
	struct state *argument = s;
	v->start = line + CODE_ALIGNMENT;
	v->code = v->chunk = 0;
	loop((kind == ANONYMOUS ? LARGEST : LARGEST_UNPUBLISHED) / CODE_ALIGNMENT, each_start, &argument, 0);
	if (!code_holds(v, pc))
		return false;
	*known = (struct code_start){key, line - v->start};
	return true;
}

// find_code says what kind of compiled JavaScript holds pc. It sets v8.owner to the
// SharedFunctionInfo of optimized code, or the bytecode of baseline code.
INLINE int find_code(struct state *s, u64 pc)
{
	if (!locate_code(s, pc))
		return NO_CODE;
	struct v8_walk *v = &s->v8;
	u64 data = word_at(v, v->layout.deoptimization);

	v->positions = word_at(v, v->layout.deoptimization + 8);
	v->owner = data;
	u32 type = read_object(s, data, v->layout.optimized + 16);
	if (type == v->layout.bytecode_type)
		return BASELINE_CODE;
	if (type != v->layout.deoptimization_type || word_at(v, ARRAY_LENGTH) >> 32 <= v->layout.optimized / 8)
		return NO_CODE;
	// The optimization ID comes before the function, and the inlining positions after it.
	v->optimization = word_at(v, v->layout.optimized - 8);
	v->owner = word_at(v, v->layout.optimized);
	v->inlinings = word_at(v, v->layout.optimized + 8);
	v->inlined_count = word_at(v, ELEMENTS + 8) >> 32;
	v->literals = word_at(v, v->layout.literals);
	if (v->layout.wraps_function)
		v->owner = member(v->owner, 8);
	return OPTIMIZED_CODE;
}

// read_frame fills v8.slots from the frame at fp, and returns its function's
// SharedFunctionInfo, or 0. Slots below sp have not been written yet.
VERIFIED_ALONE u64 read_frame(struct state *s, u64 fp, u64 sp)
{
	if (!s)
		return 0;
	struct v8_walk *v = &s->v8;

#pragma unroll
	for (int i = 0; i < FIXED_SLOTS; i++) {
		u64 at = fp - 8 * (FIXED_SLOTS - i);
		if (at < sp || !load(s, at, &v->slots[i]))
			v->slots[i] = 0;
	}
	if (!is_object(v->slots[CONTEXT_OR_TYPE]) || !is_object(v->slots[FUNCTION]))
		return 0;
	return member(v->slots[FUNCTION], v->layout.shared);
}

// owns reports whether the code that find_code found is that of the frame just read.
INLINE bool owns(struct v8_walk *v, int kind, u64 shared)
{
	return shared && kind != NO_CODE && v->owner == (kind == BASELINE_CODE ? v->slots[BYTECODE] : shared);
}

// is_v8_frame reports whether V8 built the frame that the walk's frame pointer leads to.
VERIFIED_ALONE int is_v8_frame(struct state *s)
{
	if (!s || !has(s, REG_FP) || s->values[REG_FP] - s->values[REG_SP] > MAX_FRAME)
		return false;
	u64 shared = read_frame(s, s->values[REG_FP], s->values[REG_SP]), type = s->v8.slots[CONTEXT_OR_TYPE];

	if (type && type % 2 == 0 && type <= LAST_FRAME_TYPE)
		return true;
	return read_object(s, shared, 8) == s->v8.layout.shared_type;
}

// What an interrupted function's frame is like.
enum { NOT_JAVASCRIPT, HAS_FRAME, BUILDS_FRAME, LACKS_FRAME };

// inspect_leaf looks at the function that was interrupted at pc. Unless it has a
// frame, v8.leaf is its SharedFunctionInfo, or 0 if that is not known.
INLINE int inspect_leaf(struct state *s, u64 pc, u64 fp, u64 sp)
{
	int kind = find_code(s, pc);

	if (kind == NO_CODE)
		return NOT_JAVASCRIPT;
	struct v8_walk *v = &s->v8;
	if (owns(v, kind, read_frame(s, fp, sp)))
		return HAS_FRAME;
	v->leaf = kind == OPTIMIZED_CODE ? v->owner : 0;
	// A caller's frame has a type or a function, and then a return address, above sp.
	return fp - sp < 16 ? BUILDS_FRAME : LACKS_FRAME;
}

// return_slot returns where code that lacks a frame has its return address.
INLINE u64 return_slot(u64 fp, u64 sp)
{
	return read_word(sp) == fp ? sp + 8 : sp;
}

// may_be_v8 picks out generated code, and code without a description, as V8's builtins are.
INLINE bool may_be_v8(const struct rule *r)
{
	return r->kind == FRAME_POINTER || r->kind == NO_RULE || r->flags & CHECKED;
}

enum { FOLLOW_RULE = HAND_OVER + 1 };

// step_v8 moves to the caller where V8's conventions say more than the rule does.
// It returns what step would, or FOLLOW_RULE.
VERIFIED_ALONE int step_v8(struct state *s, u32 rule_kind, u32 derived)
{
	if (!s || !runs_v8(s) || !has(s, REG_FP))
		return FOLLOW_RULE;
	struct v8_walk *v = &s->v8;
	u64 fp = s->values[REG_FP], sp = s->values[REG_SP];
	int leaf = s->exact && rule_kind == FRAME_POINTER ? inspect_leaf(s, s->pc, fp, sp) : NOT_JAVASCRIPT;

	if (!v->fp) {
		if (!s->exact && !is_v8_frame(s))
			return FOLLOW_RULE;
		v->fp = fp;
		v->sp = sp;
		v->pc = s->pc;
		v->exact = s->exact;
	}
	if (leaf == LACKS_FRAME) {
		u64 slot = return_slot(fp, sp), ra = read_word(slot);
		if (follows_call(ra) != GO_ON)
			return FOLLOW_RULE;
		s->values[REG_SP] = slot + 8;
		s->pc = ra;
		s->exact = false;
		s->known = 1u << REG_FP | 1u << REG_SP;
		return GO_ON;
	}
	if (leaf == NOT_JAVASCRIPT && (!(rule_kind == NO_RULE || (rule_kind == FRAME_POINTER && derived && s->exact)) || !is_v8_frame(s)))
		return FOLLOW_RULE;
	s->exact = false; // no function is skipped, as they are found by their frames
	return step_frame_pointer(s);
}

// Notes are sent through each ring that needs them. A slot holds the last two.
INLINE u64 *v8_sent_slot(struct v8_walk *v, u64 id)
{
	return v->sent[(id + v->sent_salt) >> 8 & (V8_SENT_SLOTS - 1)];
}

INLINE bool v8_was_sent(struct v8_walk *v, u64 id)
{
	u64 *slot = v8_sent_slot(v, id);
	return slot[0] == id + v->sent_salt || slot[1] == id + v->sent_salt;
}

INLINE void v8_mark_sent(struct v8_walk *v, u64 id)
{
	u64 *slot = v8_sent_slot(v, id);
	slot[1] = slot[0];
	slot[0] = id + v->sent_salt;
}

// stage_function returns a function's identity, and asks for its note if it is new.
INLINE u64 stage_function(struct state *s, u64 shared)
{
	u64 id = identify_function(s, shared);

	if (id && !v8_was_sent(&s->v8, id))
		s->v8.new_function = id;
	return id;
}

// take_bytes appends a byte array, or as much as there is room for, to the code's
// note. It returns the array's length.
VERIFIED_ALONE u64 take_bytes(struct state *s, u64 array)
{
	if (!s)
		return 0;
	struct v8_walk *v = &s->v8;
	u32 type = read_object(s, array, ELEMENTS);
	u64 length = word_at(v, ARRAY_LENGTH) >> 32, size = length, at = v->positions_note.size;

	OPAQUE(size);
	OPAQUE(at);
	if (size > MAX_POSITIONS)
		size = MAX_POSITIONS;
	if ((type != v->layout.bytes_type && type != v->layout.trusted_bytes_type) || at > MAX_INLINING ||
	    !read_user(&v->positions_note.bytes[at], size, array - 1 + ELEMENTS))
		return 0;
	v->positions_note.size += size;
	return length;
}

// stage_code returns the identity of a function with the tables in v8. If it is
// new, it begins its note, to which next_inlined adds the inlined functions.
VERIFIED_ALONE u64 stage_code(struct state *s, u64 function)
{
	if (!s || !function)
		return 0;
	struct v8_walk *v = &s->v8;
	struct positions_note *note = &v->positions_note;
	u64 id = mix(mix(function, v->optimization), v->start) | 1;

	if (v8_was_sent(v, id))
		return id;
	note->size = 0;
	u64 inlinings = v->inlined_count ? take_bytes(s, v->inlinings) : 0;
	u64 positions = take_bytes(s, v->positions);
	if (!positions || (v->inlined_count && !inlinings) || v->inlined_count > MAX_INLINED)
		return function;
	note->mark = POSITIONS_NOTE;
	note->id = id;
	note->function = function;
	note->inlinings_size = inlinings;
	note->truncated = positions > MAX_POSITIONS;
	note->inlined = 0;
	v->describing = true;
	return id;
}

// next_inlined adds an inlined function to the code's note, or completes that.
VERIFIED_ALONE int next_inlined(struct state *s)
{
	enum { WEAK = 2 };

	if (!s)
		return 0;
	struct v8_walk *v = &s->v8;
	struct positions_note *note = &v->positions_note;
	u64 at = note->size;

	OPAQUE(at);
	if (note->inlined >= v->inlined_count || at > sizeof(note->bytes) - 8) {
		v->describing = false;
		v->positions_bytes = __builtin_offsetof(struct positions_note, bytes) + at;
		return 0;
	}
	u64 id = stage_function(s, member(v->literals, ELEMENTS + 8 * note->inlined) & ~WEAK);
	if (!id && !v->builtin)
		v->describing = false;
	__builtin_memcpy(&note->bytes[at], &id, sizeof(id));
	note->size += 8;
	note->inlined++;
	return 0;
}

INLINE void stage_frame(struct state *s, u64 id, s32 instruction, u64 marker)
{
	*staged_frame(s, s->record.runtime_frames++) = (struct runtime_frame){id, instruction, marker | 1};
}

// stage_javascript records the frame just read, unless a builtin runs in it.
INLINE int stage_javascript(struct state *s, u64 shared)
{
	struct v8_walk *v = &s->v8;
	u64 id = stage_function(s, shared), pc = v->pc - !v->exact;
	if (!id)
		return 0;

	int kind = find_code(s, pc);
	if (v->exact && !owns(v, kind, shared)) { // a builtin without a frame was interrupted
		pc = read_word(v->sp) - 1;
		kind = pc > PAGE && pc >> 48 == 0 ? find_code(s, pc) : NO_CODE;
	}
	s32 instruction = -1;
	u64 bytecode = v->slots[BYTECODE], offset = v->slots[BYTECODE_OFFSET];
	if (kind == OPTIMIZED_CODE && owns(v, kind, shared)) {
		u64 function = id;
		id = stage_code(s, function);
		instruction = id == function && v->inlined_count ? UNKNOWN_INLINING : pc - v->start;
	} else if (kind == NO_CODE && !v->exact && (u32)offset == 0 &&
		   read_object(s, bytecode, 40) == v->layout.bytecode_type) {
		// The innermost frame's offset is in a register, and V8 makes this table only on demand.
		v->positions = word_at(v, v->layout.bytecode_positions);
		v->optimization = v->positions;
		v->start = v->inlined_count = 0;
		instruction = (offset >> 32) + 1 - v->layout.bytecode_header;
		id = stage_code(s, id);
	}
	stage_frame(s, id, instruction, v->fp);
	return 0;
}

// stage_leaf records an interrupted function that has no frame, and moves to its caller.
VERIFIED_ALONE int stage_leaf(struct state *s)
{
	if (!s)
		return 0;
	struct v8_walk *v = &s->v8;
	int leaf = inspect_leaf(s, v->pc, v->fp, v->sp);
	if (leaf != BUILDS_FRAME && leaf != LACKS_FRAME)
		return 0;
	u64 id = stage_function(s, v->leaf);
	if (id)
		stage_frame(s, id, -1, v->sp);
	if (leaf == LACKS_FRAME) {
		v->pc = read_word(return_slot(v->fp, v->sp));
		v->exact = false;
	}
	return 0;
}

// v8_frame records the frame at v8.fp and moves to its caller. It returns true at the end.
VERIFIED_ALONE int v8_frame(struct state *s)
{
	if (!s)
		return true;
	struct v8_walk *v = &s->v8;
	u64 fp = v->fp;

	if (fp % 8 || fp - v->sp > MAX_FRAME)
		return true;
	if (s->record.runtime_frames >= MAX_RUNTIME_DEPTH || s->record.runtime_frames >= depth) {
		s->record.runtime_cut = CUT_DEPTH;
		return true;
	}
	u64 shared = read_frame(s, fp, v->sp), type = v->slots[CONTEXT_OR_TYPE];
	if (shared)
		stage_javascript(s, shared);
	v->exact = false;
	v->sp = fp + 16;
	// The native code between two runs of JavaScript need not keep frame pointers.
	if (v->in_javascript && (type == ENTRY_FRAME || type == CONSTRUCT_ENTRY_FRAME))
		return !load(s, fp - NEXT_EXIT_FRAME, &v->fp);
	v->in_javascript |= shared != 0;
	return !load(s, fp, &v->fp) || !load(s, fp + 8, &v->pc);
}

// v8_step does the next piece of the walk, which leaves at most one note of each
// kind to be sent. It returns true at the end.
INLINE int v8_step(struct state *s, u32 index)
{
	s->v8.new_function = s->v8.positions_bytes = 0;
	if (!index)
		return s->v8.exact && stage_leaf(s);
	return s->v8.describing ? next_inlined(s) : v8_frame(s);
}

static long each_v8_step(u32 index, struct note_output *o)
{
	struct v8_walk *v = &o->state->v8;
	int done = v8_step(o->state, index);
	u64 function = v->new_function ? describe_function(o->state, v->new_function) : 0;

	if (send_note(o, &v->function, function, sizeof(v->function)))
		v8_mark_sent(v, v->function.id);
	else if (v->new_function)
		v->describing = false; // its code's note would refer to nothing
	if (send_note(o, &v->positions_note, v->positions_bytes, sizeof(v->positions_note)))
		v8_mark_sent(v, v->positions_note.id);
	return done != 0;
}

// walk_v8 stages the task's JavaScript frames. It follows the native walk, which
// has found the innermost of V8's frames unless it had to give up before that.
INLINE void walk_v8(void *ctx, struct state *s, u32 ring)
{
	enum { MAX_STEPS = 4 * MAX_RUNTIME_DEPTH };
	struct v8_walk *v = &s->v8;

	if ((v->presence != V8_PRESENT && s->outcome != HAND_OVER) || s->record.runtime_frames || !runs_v8(s))
		return;
	if (!v->fp && s->outcome == HAND_OVER) {
		v->fp = s->values[REG_FP];
		v->sp = s->values[REG_SP];
		v->pc = s->pc;
		v->exact = s->exact;
	}
	if (!v->fp)
		return;
	s->record.language = JAVASCRIPT;
	v->sent_salt = mix(v->notes_epoch, ring + 1);
	v->describing = v->in_javascript = false;

	struct note_output output = {s, ctx, ring};
	loop(MAX_STEPS, each_v8_step, &output, 0);
}
