// SPDX-License-Identifier: MIT OR GPL-2.0
//
// V8's compiled code: finding it by an address, and describing its tables. See v8.h.

// Offsets in InstructionStream and in Code.
enum { STREAM_CODE = 8, STREAM_RELOCATIONS = 16, CODE_STREAM = 32 };
enum { NO_CODE, BASELINE_CODE, OPTIMIZED_CODE };
// How much of Maglev's code one walk may send, so that a deep stack does not fill a ring.
enum { MAGLEV_ALLOWANCE = 192 << 10 };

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
INLINE_IN_SWEEP int locate_code(struct state *s, u64 pc)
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
VERIFIED_ALONE int find_code(struct state *s, u64 pc)
{
	if (!s || !locate_code(s, pc))
		return NO_CODE;
	struct v8_walk *v = &s->v8;
	u64 data = word_at(v, v->layout.deoptimization);

	v->positions = word_at(v, v->layout.deoptimization + 8);
	v->maglev = v->layout.maglev_kind && int_at(v, v->layout.instruction_size - 4) % 16 == v->layout.maglev_kind;
	v->instruction_size = int_at(v, v->layout.instruction_size);
	v->body_size = v->instruction_size + int_at(v, v->layout.instruction_size + 4);
	v->owner = data;
	u32 type = read_object(s, data, v->layout.optimized + 24);
	if (type == v->layout.bytecode_type)
		return BASELINE_CODE;
	if (type != v->layout.deoptimization_type || word_at(v, ARRAY_LENGTH) >> 32 <= v->layout.optimized / 8)
		return NO_CODE;
	// The optimization ID comes before the function, and the inlining positions and the exits after it.
	v->optimization = word_at(v, v->layout.optimized - 8);
	v->owner = word_at(v, v->layout.optimized);
	v->inlinings = word_at(v, v->layout.optimized + 8);
	v->exits = word_at(v, v->layout.optimized + 16) >> 32;
	v->inlined_count = word_at(v, ELEMENTS + 8) >> 32;
	v->literals = word_at(v, v->layout.literals);
	if (v->layout.wraps_function)
		v->owner = member(v->owner, 8);
	return OPTIMIZED_CODE;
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

// code_id returns the identity of a function's optimized code, or with zeros that of its bytecode.
INLINE u64 code_id(u64 function, u64 optimization, u64 start)
{
	return mix(mix(function, optimization), start) | 1;
}

// plan_maglev_parts reports whether the instructions and relocations of the code
// that was found last can be sent in this walk.
INLINE bool plan_maglev_parts(struct state *s)
{
	struct v8_walk *v = &s->v8;

	v->relocations = member(v->start - v->layout.stream_header + 1, STREAM_RELOCATIONS);
	if (read_object(s, v->relocations, ELEMENTS) != v->layout.trusted_bytes_type)
		return false;
	u64 size = v->body_size + (word_at(v, ARRAY_LENGTH) >> 32);
	if (size > v->allowance)
		return false;
	v->allowance -= size;
	v->positions_note.maglev_size = size;
	return true;
}

// begin_positions begins the note for a function with the tables in v8, and reports
// whether it could. Calls of continue_positions complete it.
VERIFIED_ALONE int begin_positions(struct state *s, u64 id, u64 function)
{
	if (!s)
		return false;
	struct v8_walk *v = &s->v8;
	struct positions_note *note = &v->positions_note;

	note->size = note->maglev_size = 0;
	u64 inlinings = v->inlined_count ? take_bytes(s, v->inlinings) : 0;
	if (v->inlined_count > MAX_INLINED || inlinings > MAX_INLINING || (v->inlined_count && !inlinings))
		return false;
	u64 positions = v->maglev ? 0 : take_bytes(s, v->positions);
	if (v->maglev ? !plan_maglev_parts(s) : !positions)
		return false;
	note->mark = POSITIONS_NOTE;
	note->id = id;
	note->function = function;
	note->inlinings_size = inlinings;
	note->truncated = positions > MAX_POSITIONS;
	note->inlined = 0;
	note->exits = v->exits;
	note->instruction_size = v->instruction_size;
	note->body_size = v->body_size;
	v->maglev_sent = 0;
	v->describing = true;
	return true;
}

// next_inlined adds an inlined function to the note.
INLINE bool next_inlined(struct state *s)
{
	enum { WEAK = 2 };

	struct v8_walk *v = &s->v8;
	struct positions_note *note = &v->positions_note;
	u64 id = stage_function(s, member(v->literals, ELEMENTS + 8 * note->inlined) & ~WEAK);
	u64 at = note->size;

	OPAQUE(at);
	if ((!id && !v->builtin) || at > sizeof(note->bytes) - 8)
		return false;
	__builtin_memcpy(&note->bytes[at], &id, sizeof(id));
	note->size += 8;
	note->inlined++;
	return true;
}

// next_maglev_part reads the next part of the code's body, or else of its relocations.
INLINE bool next_maglev_part(struct state *s)
{
	struct v8_walk *v = &s->v8;
	struct maglev_note *part = &v->maglev_note;
	u64 at = v->maglev_sent, address = v->start + at, size = v->body_size - at;

	if (at >= v->body_size) {
		address = v->relocations - 1 + ELEMENTS + at - v->body_size;
		size = v->positions_note.maglev_size - at;
	}
	CLAMP(size, sizeof(part->bytes));
	if (!read_user(part->bytes, size, address))
		return false;
	part->mark = MAGLEV_NOTE;
	part->size = size;
	part->id = v->positions_note.id;
	part->offset = at;
	v->maglev_sent += size;
	v->maglev_bytes = __builtin_offsetof(struct maglev_note, bytes) + size;
	return true;
}

// continue_positions readies the next of the notes that describe some code: those
// of its inlined functions, any parts of Maglev's code, and last its own.
VERIFIED_ALONE int continue_positions(struct state *s)
{
	if (!s)
		return 0;
	struct v8_walk *v = &s->v8;
	struct positions_note *note = &v->positions_note;

	if (note->inlined < v->inlined_count) {
		v->describing = next_inlined(s);
	} else if (v->maglev_sent < note->maglev_size) {
		v->describing = next_maglev_part(s);
	} else {
		v->describing = false;
		v->positions_bytes = __builtin_offsetof(struct positions_note, bytes) + note->size;
	}
	return 0;
}
